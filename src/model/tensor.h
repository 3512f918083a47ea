/* Tensors as files hold them: a type, a shape and packed bytes. */
#pragma once

#include "format/formats.h"
#include "support/buffer.h"

typedef enum tj_dtype {
    TJ_DTYPE_OTHER, /* one that no operation reads */
    TJ_DTYPE_U8,
    TJ_DTYPE_I8,
    TJ_DTYPE_F4,
    TJ_DTYPE_F8_E4M3,
    TJ_DTYPE_F8_E8M0,
    TJ_DTYPE_BF16,
    TJ_DTYPE_F16,
    TJ_DTYPE_F32,
    TJ_DTYPE_F64,
    TJ_DTYPE_I32,
    TJ_DTYPE_I64,
    TJ_DTYPE_COUNT
} tj_dtype;

typedef struct tj_dtype_facts {
    const char *name; /* as safetensors spells it */
    int bytes;
    tj_type float_type; /* for one that holds unquantized numbers which the library takes */
} tj_dtype_facts;

extern const tj_dtype_facts tj_dtypes[TJ_DTYPE_COUNT];

/* The unquantized format that has this type, if there is one. */
tilejit_format tj_format_of_dtype(tj_dtype dtype);

/* The types in which a format is written. Elements of less than a byte are written as U8. */
tj_dtype tj_dtype_of_elements(tilejit_format format);
tj_dtype tj_dtype_of_scales(tilejit_format format);

/* Beside those, any one-byte type is read as U8, and FP4 elements as F4. */
bool tj_holds_elements(tj_dtype dtype, tilejit_format format);
bool tj_holds_scales(tj_dtype dtype, tilejit_format format);

/* The elements along a tensor's K dimension of this size. */
int64_t tj_elements_in(int64_t size, tilejit_format format);

enum { TJ_MAX_RANK = 8 };

typedef struct tj_shape {
    int rank;
    int64_t sizes[TJ_MAX_RANK];
} tj_shape;

/* Counting from 1 for the last dimension; 1 for a dimension that the shape lacks. */
static inline int64_t tj_size_from_end(tj_shape shape, int position) {
    return position <= shape.rank ? shape.sizes[shape.rank - position] : 1;
}
static inline tj_shape tj_shape_drop(tj_shape shape, int count) {
    shape.rank = shape.rank > count ? shape.rank - count : 0;
    return shape;
}
/* The shape has room. */
static inline tj_shape tj_shape_append(tj_shape shape, int64_t size) {
    shape.sizes[shape.rank++] = size;
    return shape;
}
bool tj_shape_equal(tj_shape a, tj_shape b);

/* The product of the sizes; -1 if that of the sizes other than zero overflows. */
int64_t tj_shape_count(tj_shape shape);

/* Borrows everything. A tensor that its file lacks has a name and a path, and is not `present`. */
typedef struct tj_tensor {
    const char *path, *name;
    const char *dtype_name;
    tj_shape shape;   /* the last size of an F4 tensor counts bytes */
    const void *data; /* of any alignment */
    int64_t bytes;
    tj_dtype dtype;
    bool present;
} tj_tensor;

/* BF16, F16, F32 or F64. */
bool tj_is_float(tj_dtype dtype);

/* One element of such a tensor. */
double tj_tensor_float(const tj_tensor *tensor, int64_t index);

/* One element of an I32 or I64 tensor. */
int64_t tj_tensor_integer(const tj_tensor *tensor, int64_t index);

bool tj_tensor_is_all_zero(const tj_tensor *tensor);

/* Appends "2, 3", and returns the whole text. */
const char *tj_shape_print(tj_shape shape, tj_buffer *text);

/* Sets the error "PATH: NAME (TYPE [SHAPE]): ...". */
void tj_tensor_set_error(const tj_tensor *tensor, const char *format, ...) TJ_PRINTF(2);
#define TJ_TENSOR_INVALID(...) (tj_tensor_set_error(__VA_ARGS__), TILEJIT_ERROR_INVALID)

tilejit_status tj_tensor_expect_shape(const tj_tensor *tensor, tj_shape shape);

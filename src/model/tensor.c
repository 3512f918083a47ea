#include "model/tensor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const tj_dtype_facts tj_dtypes[TJ_DTYPE_COUNT] = {
    [TJ_DTYPE_U8] = {"U8", .bytes = 1},
    [TJ_DTYPE_I8] = {"I8", .bytes = 1},
    [TJ_DTYPE_F4] = {"F4", .bytes = 1},
    [TJ_DTYPE_F8_E4M3] = {"F8_E4M3", .bytes = 1},
    [TJ_DTYPE_F8_E8M0] = {"F8_E8M0", .bytes = 1},
    [TJ_DTYPE_BF16] = {"BF16", .bytes = 2, .float_type = TJ_BF16},
    [TJ_DTYPE_F16] = {"F16", .bytes = 2, .float_type = TJ_F16},
    [TJ_DTYPE_F32] = {"F32", .bytes = 4, .float_type = TJ_F32},
    [TJ_DTYPE_F64] = {"F64", .bytes = 8},
    [TJ_DTYPE_I32] = {"I32", .bytes = 4},
    [TJ_DTYPE_I64] = {"I64", .bytes = 8},
};

static tj_dtype dtype_of(tj_type type) {
    for (int dtype = TJ_DTYPE_OTHER + 1; type != TJ_NO_TYPE && dtype < TJ_DTYPE_COUNT; dtype++)
        if (strcmp(tj_dtypes[dtype].name, tj_types[type].file_type) == 0) return (tj_dtype)dtype;
    return TJ_DTYPE_OTHER;
}

tj_dtype tj_dtype_of_elements(tilejit_format format) {
    return tj_element_bits(format) < 8 ? TJ_DTYPE_U8 : dtype_of(tj_formats[format].element);
}

tilejit_format tj_format_of_dtype(tj_dtype dtype) {
    return tj_find_format(tj_dtypes[dtype].float_type, TJ_NO_TYPE, 0, 0);
}

tj_dtype tj_dtype_of_scales(tilejit_format format) { return dtype_of(tj_formats[format].scale); }

static bool holds(tj_dtype dtype, tj_dtype written_as) {
    return dtype == written_as || (dtype == TJ_DTYPE_U8 && tj_dtypes[written_as].bytes == 1);
}

bool tj_holds_elements(tj_dtype dtype, tilejit_format format) {
    return holds(dtype, tj_dtype_of_elements(format)) || dtype == dtype_of(tj_formats[format].element);
}

bool tj_holds_scales(tj_dtype dtype, tilejit_format format) {
    if (tj_has_row_scales(format)) return tj_is_float(dtype);
    return tj_has_block_scales(format) && holds(dtype, tj_dtype_of_scales(format));
}

int64_t tj_elements_in(int64_t size, tilejit_format format) {
    const int per_byte = (int)tj_max(8 / tj_element_bits(format), 1);
    return per_byte * tj_min(size, INT64_MAX / per_byte);
}

bool tj_shape_equal(tj_shape a, tj_shape b) {
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof a.sizes[0]) == 0;
}

int64_t tj_shape_count(tj_shape shape) {
    int64_t count = 1;
    bool empty = false;
    for (int i = 0; i < shape.rank; i++) {
        empty |= shape.sizes[i] == 0;
        if (!tj_multiply(count, tj_max(shape.sizes[i], 1), &count)) return -1;
    }
    return empty ? 0 : count;
}

bool tj_is_float(tj_dtype dtype) { return tj_dtypes[dtype].float_type || dtype == TJ_DTYPE_F64; }

double tj_tensor_float(const tj_tensor *tensor, int64_t index) {
    const tj_dtype_facts *type = &tj_dtypes[tensor->dtype];
    const char *element = (const char *)tensor->data + index * type->bytes;
    if (type->float_type) return tj_load_number(type->float_type, element);
    double value = 0;
    memcpy(&value, element, sizeof value);
    return value;
}

int64_t tj_tensor_integer(const tj_tensor *tensor, int64_t index) {
    const char *element = (const char *)tensor->data + index * tj_dtypes[tensor->dtype].bytes;
    int32_t narrow = 0;
    int64_t wide = 0;
    if (tensor->dtype == TJ_DTYPE_I32)
        memcpy(&narrow, element, sizeof narrow);
    else
        memcpy(&wide, element, sizeof wide);
    return narrow + wide;
}

bool tj_tensor_is_all_zero(const tj_tensor *tensor) {
    const uint8_t *bytes = tensor->data;
    for (int64_t i = 0; i < tensor->bytes; i++)
        if (bytes[i]) return false;
    return true;
}

const char *tj_shape_print(tj_shape shape, tj_buffer *text) {
    for (int i = 0; i < shape.rank; i++) tj_buffer_printf(text, "%s%" PRId64, i ? ", " : "", shape.sizes[i]);
    return tj_buffer_text(text);
}

void tj_tensor_set_error(const tj_tensor *tensor, const char *format, ...) {
    char *cause = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&cause, format, arguments) < 0) cause = NULL;
    va_end(arguments);

    tj_buffer sizes = {0}, type = {0};
    if (tensor->present)
        tj_buffer_printf(&type, " (%s [%s]%s)", tensor->dtype_name, tj_shape_print(tensor->shape, &sizes),
                         tensor->dtype == TJ_DTYPE_F4 ? " in bytes" : "");
    tj_set_error("%s: %s%s: %s", tensor->path, tensor->name, tj_buffer_text(&type), cause ? cause : "not valid");
    tj_buffer_free(&type);
    tj_buffer_free(&sizes);
    free(cause);
}

tilejit_status tj_tensor_expect_shape(const tj_tensor *tensor, tj_shape shape) {
    if (tj_shape_equal(tensor->shape, shape)) return TILEJIT_OK;
    tj_buffer sizes = {0};
    tj_tensor_set_error(tensor, "expected the shape [%s]", tj_shape_print(shape, &sizes));
    tj_buffer_free(&sizes);
    return TILEJIT_ERROR_INVALID;
}

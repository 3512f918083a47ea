#include "model/packed.h"

#include "model/table.h"
#include "support/log.h"

#include <inttypes.h>
#include <math.h>

enum { PER_WORD = 8 };

/* Where the values of an N × columns matrix lie. */
typedef struct packing {
    bool transposed, along_n;
    const char *order; /* along N, the row that each nibble of a word holds, as a digit; NULL for their own order */
} packing;

typedef struct extent {
    tj_shape matrices;
    int64_t n, k, groups;
} extent;

static packing packing_of(const json_t *dialect) {
    return (packing){tj_row_flag(dialect, "transposed"), tj_row_says(dialect, "packed_along", "n"),
                     tj_row_text(dialect, "nibble_order")};
}

static tj_shape shape_of(tj_shape matrices, bool transposed, int64_t rows, int64_t columns) {
    return tj_shape_append(tj_shape_append(matrices, transposed ? columns : rows), transposed ? rows : columns);
}

static extent extent_of(packing how, const tj_tensor *elements, const tj_tensor *scales) {
    const int along_n = how.transposed ? 1 : 2, along_k = 3 - along_n;
    const int64_t words = tj_min(tj_size_from_end(elements->shape, along_k), INT64_MAX / PER_WORD);
    return (extent){tj_shape_drop(elements->shape, 2), tj_size_from_end(scales->shape, along_n),
                    words * (how.along_n ? 1 : PER_WORD), tj_size_from_end(scales->shape, along_k)};
}

bool tj_packed_fits(const json_t *dialect, const tj_tensor *elements, const tj_tensor *scales) {
    if (elements->dtype != TJ_DTYPE_I32 || !tj_is_float(scales->dtype) || elements->shape.rank < 2) return false;
    const packing how = packing_of(dialect);
    const extent size = extent_of(how, elements, scales);
    if (!size.groups || !size.k || size.k % size.groups || size.k / size.groups % TJ_LEAST_GROUP) return false;
    if (how.along_n && size.n % PER_WORD) return false;
    const tj_shape words = how.along_n ? shape_of(size.matrices, how.transposed, size.n / PER_WORD, size.k)
                                       : shape_of(size.matrices, how.transposed, size.n, size.k / PER_WORD);
    return tj_shape_equal(elements->shape, words) &&
           tj_shape_equal(scales->shape, shape_of(size.matrices, how.transposed, size.n, size.groups));
}

static int64_t index_in(const tj_tensor *tensor, bool transposed, int64_t matrix, int64_t row, int64_t column) {
    const int64_t outer = matrix * tj_size_from_end(tensor->shape, 2) + (transposed ? column : row);
    return outer * tj_size_from_end(tensor->shape, 1) + (transposed ? row : column);
}

static int nibble_at(const tj_tensor *words, packing how, int64_t matrix, int64_t row, int64_t column) {
    int64_t place = (how.along_n ? row : column) % PER_WORD;
    if (how.along_n && how.order) place = strchr(how.order, (int)('0' + place)) - how.order;
    const int64_t word = how.along_n ? index_in(words, how.transposed, matrix, row / PER_WORD, column)
                                     : index_in(words, how.transposed, matrix, row, column / PER_WORD);
    return (int)((uint32_t)tj_tensor_integer(words, word) >> 4 * place & 15);
}

static tilejit_status read_elements(tj_checkpoint *checkpoint, packing how, extent size, tj_tensor *elements) {
    const tj_tensor words = *elements;
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, elements, TJ_DTYPE_U8, shape_of(size.matrices, false, size.n, size.k / 2),
                                &bytes));
    for (int64_t i = 0; i < 2 * elements->bytes; i++) {
        const int64_t row = i / size.k;
        bytes[i / 2] |= (uint8_t)(nibble_at(&words, how, row / size.n, row % size.n, i % size.k) << 4 * (i % 2));
    }
    return TILEJIT_OK;
}

static tilejit_status read_zeros(tj_checkpoint *checkpoint, const json_t *dialect, extent size, tj_tensor *zeros) {
    packing how = packing_of(dialect);
    how.along_n = true;
    /* Symmetric weights may come with signed zero points that are all 0, and not packed. */
    if (!zeros->present || (zeros->dtype == TJ_DTYPE_I8 && tj_tensor_is_all_zero(zeros))) {
        zeros->present = false;
        return TILEJIT_OK;
    }
    if (zeros->dtype != TJ_DTYPE_I32) return TJ_TENSOR_INVALID(zeros, "expected zero points of the type I32");
    if (tj_tensor_expect_shape(
            zeros, shape_of(size.matrices, how.transposed, tj_ceil_div(size.n, PER_WORD), size.groups)) != TILEJIT_OK)
        return TJ_INVALID("%s, for zero points of 4 bits. Other widths are not supported.", tilejit_last_error());

    const tj_tensor words = *zeros;
    const int64_t offset = tj_row_number(dialect, "zero_offset");
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, zeros, TJ_DTYPE_U8, shape_of(size.matrices, false, size.n, size.groups),
                                &bytes));
    zeros->present = false;
    for (int64_t i = 0; i < zeros->bytes; i++) {
        const int64_t row = i / size.groups;
        bytes[i] = (uint8_t)((nibble_at(&words, how, row / size.n, row % size.n, i % size.groups) + offset) & 15);
        if (bytes[i] != TJ_USUAL_ZERO_POINT) zeros->present = true;
    }
    return TILEJIT_OK;
}

/* The largest share of a scale that is lost in this type. */
static double rounding_error(const tj_tensor *scales, tilejit_format type) {
    double worst = 0;
    for (int64_t i = 0; i < tj_shape_count(scales->shape); i++) {
        const double scale = tj_tensor_float(scales, i);
        uint16_t rounded = 0;
        tj_store_float(type, scale, &rounded);
        if (scale != 0) worst = fmax(worst, fabs(tj_load_float(type, &rounded) / scale - 1));
    }
    return worst;
}

static tj_dtype choose_scale_type(const tj_tensor *scales) {
    if (tj_dtypes[scales->dtype].bytes == 2) return scales->dtype;
    const double in_bf16 = rounding_error(scales, TILEJIT_BF16), in_f16 = rounding_error(scales, TILEJIT_F16);
    const tj_dtype dtype = in_bf16 <= in_f16 ? TJ_DTYPE_BF16 : TJ_DTYPE_F16;
    if (fmin(in_bf16, in_f16) > 0)
        tj_log(TILEJIT_LOG_WARN, "%s: %s: int4 scales have 16 bits, so these are rounded to %s", scales->path,
               scales->name, tj_dtypes[dtype].name);
    return dtype;
}

static tilejit_status read_scales(tj_checkpoint *checkpoint, bool transposed, extent size, tj_tensor *scales) {
    const tj_tensor stored = *scales;
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, scales, choose_scale_type(&stored),
                                shape_of(size.matrices, false, size.n, size.groups), &bytes));
    for (int64_t i = 0; i < scales->bytes / 2; i++) {
        const int64_t row = i / size.groups;
        const int64_t index = index_in(&stored, transposed, row / size.n, row % size.n, i % size.groups);
        tj_store_float(tj_format_of_dtype(scales->dtype), tj_tensor_float(&stored, index), bytes + 2 * i);
    }
    return TILEJIT_OK;
}

static bool holds_integers(const tj_tensor *tensor) {
    return tensor->dtype == TJ_DTYPE_I32 || tensor->dtype == TJ_DTYPE_I64;
}

static tilejit_status check_group_index(const tj_tensor *index, extent size) {
    if (!index->present) return TILEJIT_OK;
    if (!holds_integers(index) || tj_size_from_end(index->shape, 1) != size.k)
        return TJ_TENSOR_INVALID(index, "expected an integer for each of %" PRId64 " columns of 4-bit weights", size.k);
    for (int64_t i = 0; i < tj_shape_count(index->shape); i++)
        if (tj_tensor_integer(index, i) != i % size.k / (size.k / size.groups))
            return TJ_TENSOR_INVALID(index, "it reorders the columns, or its groups are unequal, which is not "
                                            "supported. Quantize the model without activation order (desc_act).");
    return TILEJIT_OK;
}

static tilejit_status check_stated_shape(const tj_tensor *shape, extent size) {
    const int64_t count = tj_shape_count(shape->shape);
    if (!shape->present || !holds_integers(shape) || count < 2) return TILEJIT_OK;
    if (tj_tensor_integer(shape, count - 2) == size.n && tj_tensor_integer(shape, count - 1) == size.k)
        return TILEJIT_OK;
    return TJ_TENSOR_INVALID(shape,
                             "expected the values %" PRId64 " and %" PRId64
                             ", for weights of 4 bits. Other widths are not supported.",
                             size.n, size.k);
}

tilejit_status tj_packed_read(tj_checkpoint *checkpoint, const json_t *dialect, const tj_tensor *group_index,
                              const tj_tensor *shape, tj_operand_tensors *weights) {
    const packing how = packing_of(dialect);
    const extent size = extent_of(how, &weights->elements, &weights->scales);
    TJ_TRY(check_stated_shape(shape, size));
    TJ_TRY(read_zeros(checkpoint, dialect, size, &weights->zeros));
    TJ_TRY(check_group_index(group_index, size));
    TJ_TRY(read_scales(checkpoint, how.transposed, size, &weights->scales));
    return read_elements(checkpoint, how, size, &weights->elements);
}

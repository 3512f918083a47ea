#include "model/operand.h"

#include "support/log.h"
#include "support/numbers.h"

#include <inttypes.h>
#include <math.h>

#define REMEDY "Quantize the layer again."

/* Whether the elements in `bytes` bytes from `first` are all zero, of either sign, or integers that equal `zero`. */
static bool elements_are_zero(const tj_operand_tensors *weights, int64_t first, int64_t bytes, int zero) {
    const double *values =
        tj_has_group_size(weights->format) ? NULL : tj_values_of(tj_formats[weights->format].element);
    const int bits = tj_element_bits(weights->format), mask = (1 << bits) - 1;
    const uint8_t *run = (const uint8_t *)weights->elements.data + first;
    for (int64_t i = 0; i < bytes; i++) {
        for (int shift = 0; shift < 8; shift += bits) {
            const int code = run[i] >> shift & mask;
            if (values ? values[code] != 0 : code != zero) return false;
        }
    }
    return true;
}

/* ---- Block and row scales ---- */

static double scale_at(const tj_operand_tensors *weights, int64_t index) {
    if (tj_is_float(weights->scales.dtype)) return (float)tj_tensor_float(&weights->scales, index);
    return tj_decode(tj_formats[weights->format].scale, ((const uint8_t *)weights->scales.data)[index]);
}

/* Whether the weights that the `index`-th scale covers are all zero. */
static bool covers_only_zeros(const tj_operand_tensors *weights, int64_t index) {
    const tj_shape shape = weights->elements.shape;
    const int64_t n = tj_size_from_end(shape, 2), row_bytes = tj_size_from_end(shape, 1);
    if (tj_has_row_scales(weights->format)) return elements_are_zero(weights, index * row_bytes, row_bytes, 0);

    const int64_t columns = tj_size_from_end(weights->scales.shape, 1),
                  scale_rows = tj_size_from_end(weights->scales.shape, 2);
    const int64_t bytes = tj_has_group_size(weights->format)
                              ? row_bytes / columns
                              : tj_row_bytes(weights->format, tj_block_k(weights->format));
    const int64_t rows = tj_formats[weights->format].scale_rows, matrix = index / columns / scale_rows;
    const int64_t first_row = index / columns % scale_rows * rows, first_byte = index % columns * bytes;
    int zero = tj_has_group_size(weights->format) ? TJ_USUAL_ZERO_POINT : 0;
    if (weights->zeros.present) zero = ((const uint8_t *)weights->zeros.data)[index];
    for (int64_t row = first_row; row < tj_min(first_row + rows, n); row++)
        if (!elements_are_zero(weights, (matrix * n + row) * row_bytes + first_byte,
                               tj_min(bytes, row_bytes - first_byte), zero))
            return false;
    return true;
}

/* Checks `count` scales from `first`, which are those of one matrix. */
static tilejit_status check_matrix(const tj_operand_tensors *weights, int64_t first, int64_t count) {
    const tj_tensor *scales = &weights->scales;
    int64_t zeros = 0, erasing = -1;
    for (int64_t i = first; i < first + count; i++) {
        const double scale = scale_at(weights, i);
        if (!isfinite(scale))
            return TJ_TENSOR_INVALID(scales, "value %" PRId64 " is %s, and a scale must be finite. " REMEDY, i,
                                     isnan(scale) ? "NaN" : "infinite");
        if (scale != 0) continue;
        zeros++;
        if (erasing < 0 && !covers_only_zeros(weights, i)) erasing = i;
    }
    if (erasing < 0) return TILEJIT_OK;
    tj_tensor_set_error(scales, "value %" PRId64 " is 0, which erases weights that are not zero", erasing);
    if (zeros == count || tj_formats[weights->format].scale == TJ_F32)
        return TJ_INVALID("%s. " REMEDY, tilejit_last_error());
    /* A scale of 8 or 16 bits may round to zero where the weights are tiny. */
    tj_log(TILEJIT_LOG_WARN, "%s", tilejit_last_error());
    return TILEJIT_OK;
}

tilejit_status tj_operand_check_scales(const tj_operand_tensors *weights) {
    const int64_t count = weights->scales.present ? tj_shape_count(weights->scales.shape) : 0;
    if (!count) return TILEJIT_OK;
    const int64_t per_matrix = count / tj_shape_count(tj_shape_drop(weights->elements.shape, 2));
    for (int64_t first = 0; first < count; first += per_matrix) TJ_TRY(check_matrix(weights, first, per_matrix));
    return TILEJIT_OK;
}

/* ---- The global scale ---- */

/* Where a row's value lies: at matrix · `per_matrix`, plus the row or the half that it is in. */
typedef struct spread {
    int64_t per_matrix;
    enum { SAME_FOR_ALL_ROWS, BY_ROW, BY_HALF } within;
} spread;

static tilejit_status find_spread(const tj_operand_tensors *weights, tilejit_epilogue epilogue, spread *found) {
    const tj_shape rows = tj_shape_drop(weights->elements.shape, 1), experts = tj_shape_drop(rows, 1);
    const int64_t n = tj_size_from_end(rows, 1);
    tj_shape shape = weights->global_scale.shape;
    while (shape.rank > 1 && tj_size_from_end(shape, 1) == 1) shape = tj_shape_drop(shape, 1);

    /* One for each expert comes before one for each row, which it resembles when E equals N. */
    if (tj_shape_count(shape) == 1) {
        *found = (spread){0, SAME_FOR_ALL_ROWS};
    } else if (tj_shape_equal(shape, experts)) {
        *found = (spread){1, SAME_FOR_ALL_ROWS};
    } else if (tj_shape_equal(shape, rows)) {
        *found = (spread){n, BY_ROW};
    } else if (tj_size_from_end(shape, 1) == n && tj_shape_count(shape) == n) {
        *found = (spread){0, BY_ROW};
    } else if (!tj_shape_equal(shape, tj_shape_append(experts, 2))) {
        return TJ_TENSOR_INVALID(&weights->global_scale, "expected one value, or one for each expert, gate, up or row");
    } else if (tj_is_gated(epilogue)) {
        *found = (spread){2, BY_HALF};
    } else {
        return TJ_TENSOR_INVALID(&weights->global_scale,
                                 "a value each for gate and up needs a layer that holds both, and an epilogue= that "
                                 "says which rows are which");
    }
    return TILEJIT_OK;
}

static int64_t index_of_row(spread how, tilejit_epilogue epilogue, int64_t n, int64_t row) {
    if (how.within == SAME_FOR_ALL_ROWS) return 0;
    if (how.within == BY_ROW) return row;
    if (tj_epilogues[epilogue].gating == TILEJIT_GATED_INTERLEAVED) return row % 2;
    return row < n / 2 ? 0 : 1;
}

tilejit_status tj_operand_spread_global_scale(const tj_operand_tensors *weights, tilejit_epilogue epilogue,
                                              float *multipliers) {
    const tj_tensor *tensor = &weights->global_scale;
    if (!tj_is_float(tensor->dtype)) return TJ_TENSOR_INVALID(tensor, "expected a floating-point type, such as F32");
    spread how = {0};
    TJ_TRY(find_spread(weights, epilogue, &how));
    const tj_shape shape = weights->elements.shape;
    const int64_t n = tj_size_from_end(shape, 2), all_rows = tj_shape_count(tj_shape_drop(shape, 1));
    for (int64_t row = 0; row < all_rows; row++) {
        const int64_t index = row / n * how.per_matrix + index_of_row(how, epilogue, n, row % n);
        const float stored = (float)tj_tensor_float(tensor, index);
        multipliers[row] = weights->global_scale_divides ? 1 / stored : stored;
        if (isfinite(multipliers[row]) && multipliers[row] > 0) continue;
        if (!elements_are_zero(weights, row * tj_size_from_end(shape, 1), tj_size_from_end(shape, 1), 0))
            return TJ_TENSOR_INVALID(tensor,
                                     "value %" PRId64 " is %g, and a global scale must be positive and finite. " REMEDY,
                                     index, stored);
        multipliers[row] = 1;
    }
    return TILEJIT_OK;
}

#include "format/rounding.h"

#include <math.h>

/* A scale is below twice its row's peak. An FP4 element is at most 6, so in units of 2^-5 of the peak a weight is below
 * 384, and fits E4M3. An integer less its zero point is at most 15, so in units of 2^-3 it is below 240. Elements of
 * E4M3 have scales that are powers of two, so they fit in units of the peak itself. */
static int unit_exponent(tilejit_format format) {
    if (tj_element_bits(format) == 8) return 0;
    return tj_has_fp4_elements(format) ? -5 : -3;
}

tj_problem tj_with_rounded_tokens(const tj_problem *problem) {
    tj_problem rounded = *problem;
    if (tj_is_fast(problem) && tj_is_16_bit(tj_product_a(problem))) rounded.quantize_a = TILEJIT_FP8_ROW;
    return rounded;
}

static bool is_nan(double value) { return isnan(value); }
static bool is_not_zero(double value) { return value != 0; }

/* Whether any scaled weight of the row's block number `column` passes the test. */
static bool block_has(bool (*test)(double), const tj_matrix *weights, int64_t row, int64_t column) {
    const int block = tj_block_k(weights->format);
    double values[TJ_RUN];
    tj_matrix_read(weights, row, column * block, block, values);
    for (int i = 0; i < block; i++)
        if (test(values[i])) return true;
    return false;
}

uint8_t tj_row_peak(const tj_matrix *weights, int64_t row, int64_t k) {
    const bool integers = tj_has_group_size(weights->format);
    const tj_type type = integers ? weights->scale_type : tj_formats[weights->format].scale;
    const int64_t columns = integers ? k / weights->group_size : tj_scale_columns(weights->format, k);
    /* Below the smallest normal number, or the smallest of a type that has no subnormals. */
    const uint32_t last_of_lowest_binade = (1U << tj_types[type].mantissa_bits) - 1;
    int peak = ilogb(tj_decode(type, last_of_lowest_binade));
    for (int64_t column = 0; column < columns; column++) {
        const double scale = tj_matrix_scale(weights, row, column);
        if (!isfinite(scale)) return TJ_E8M0_NAN;
        if (tj_element_bits(weights->format) == 8 && block_has(is_nan, weights, row, column)) return TJ_E8M0_NAN;
        if (scale == 0 || ilogb(scale) <= peak) continue;
        if (integers || block_has(is_not_zero, weights, row, column)) peak = ilogb(scale);
    }
    return (uint8_t)(peak + TJ_E8M0_BIAS);
}

void tj_round_weights(tilejit_format format, uint8_t peak, int64_t count, double *values) {
    const double unit = tj_decode(TJ_E8M0, peak) * tj_power_of_two(unit_exponent(format));
    const double *e4m3 = tj_values_of(TJ_E4M3);
    for (int64_t i = 0; i < count; i++) values[i] = e4m3[tj_encode(TJ_E4M3, values[i] / unit)] * unit;
}

/* What precision=fast rounds: 16-bit tokens to fp8-row, and each scaled weight to E4M3 in a unit of its row. */
#pragma once

#include "format/matrix.h"
#include "format/problem.h"

/* Whether products of this a and b have a faster, less exact way, in which one sum runs through all of K. So a has no
 * block scales, and those of b go into its elements as they are decoded. */
static inline bool tj_has_fast_precision(tilejit_format a, tilejit_format b) {
    return !tj_has_block_scales(a) && (!tj_has_block_scales(b) || tj_needs_decoding(b));
}

static inline bool tj_is_fast(const tj_problem *problem) {
    return problem->precision == TILEJIT_PRECISION_FAST && tj_has_fast_precision(tj_product_a(problem), problem->b);
}

static inline bool tj_rounds_weights(const tj_problem *problem) {
    return tj_is_fast(problem) && tj_has_block_scales(problem->b);
}

/* The same product, with the quantize_a that its precision implies. */
tj_problem tj_with_rounded_tokens(const tj_problem *problem);

/* A row's peak, as an E8M0 byte: the power of two of its largest scale, or NaN if a scale or an element is. An infinite
 * scale counts as NaN. Blocks of floats that are all zero do not count, since quantizers give those any scale.
 * Subnormal scales all count as the largest subnormal. */
uint8_t tj_row_peak(const tj_matrix *weights, int64_t row, int64_t k);

/* Rounds scaled weights of a row that has this peak. */
void tj_round_weights(tilejit_format format, uint8_t peak, int64_t count, double *values);

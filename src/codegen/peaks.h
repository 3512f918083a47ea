/* The parameters of templates/formats/peaks.cuh, which both preparing and a pass before a product use. */
#pragma once

#include "format/problem.h"
#include "templates/formats/prepare_parameters.h"
#include "templates/product/product_parameters.h"

_Static_assert((int)TJ_ELEMENTS_KN == TILEJIT_WEIGHTS_KN && (int)TJ_ELEMENTS_AITER == TILEJIT_WEIGHTS_AITER &&
                   (int)TJ_SCALES_128X4 == TILEJIT_SCALES_128X4 && (int)TJ_SCALES_AITER == TILEJIT_SCALES_AITER,
               "layouts are passed to kernels as they are");

/* `b` is the weights of `problem`, which are not prepared. */
static inline tj_peaks_parameters tj_peaks_parameters_of(const tj_problem *problem, const tj_operand *b,
                                                         unsigned char *peaks) {
    static const int types[TJ_TYPE_COUNT] = {[TJ_E4M3] = TJ_PEAKS_OF_E4M3,
                                             [TJ_E8M0] = TJ_PEAKS_OF_E8M0,
                                             [TJ_BF16] = TJ_PEAKS_OF_BF16,
                                             [TJ_F16] = TJ_PEAKS_OF_F16};
    return (tj_peaks_parameters){
        .elements = {b->elements, b->row_stride, b->matrix_stride, (int)problem->b_layout},
        .scales = {b->scales, b->scale_row_stride, b->scale_matrix_stride, (int)problem->b_scales},
        .peaks = peaks,
        .n = (unsigned)problem->n,
        .matrices = (unsigned)tj_b_matrices(problem),
        .blocks = (unsigned)tj_scale_columns_in(problem, problem->b),
        .block_bytes = (unsigned)tj_row_bytes(problem->b, tj_block_k_in(problem, problem->b)),
        .scale_type = types[tj_scale_type_in(problem, problem->b)],
        .element_bits = tj_element_bits(problem->b)};
}

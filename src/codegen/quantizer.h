/* The kernels and grids of a quantizer, whether it is a call of its own or comes before a product with quantize_a. */
#pragma once

#include "codegen/kernel.h"

/* What computing a global scale needs: one partial maximum from each block of the amax kernel. */
enum { TJ_AMAX_WORKSPACE_BYTES = 1024 };

/* The quantizer of a product with quantize_a. It writes packed elements and `rows` scales. */
tj_problem tj_quantize_a_problem(const tj_problem *product);

/* A resolved tile that serves any M well. It depends only on K, the formats and the scale layout. */
tj_tile tj_quantize_default_tile(const tj_problem *problem, const tj_gpu *gpu);

tj_kernel tj_amax_kernel(const tj_problem *problem, const tj_gpu *gpu);

/* Whether a block goes along whole rows, as it must where a scale may cover one. */
static inline bool tj_takes_whole_rows(const tj_problem *problem) {
    return problem->op == TJ_OP_QUANTIZE && (tj_has_row_scales(problem->to) || tj_has_group_size(problem->to));
}

/* The tiles that cover one matrix. */
typedef struct tj_tile_counts {
    int64_t rows, columns;
} tj_tile_counts;

/* Those of a quantizer's or dequantizer's main kernel at `m` rows. They cover the scales' padding too. */
tj_tile_counts tj_quantize_tile_counts(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* The passes that may come before a wgmma product: `arrange` rewrites a, `expand` rewrites b, and `fast` needs the
 * peaks of b's rows. They decide what the main kernel reads, and in which type it multiplies. */
#pragma once

#include "codegen/family_interface.h"

tj_type tj_wgmma_compute_type(const tj_problem *problem, const tj_tile *tile);

/* The problem with the operands that the main kernel reads, which `expand` and `fast` change. */
tj_problem tj_wgmma_as_multiplied(const tj_problem *problem, const tj_tile *tile);

/* The pass over a is round_tokens.cu, reorder_tokens.cu or arrange_fp8.cu, or else arrange.cu. The first also reorders
 * the tokens that it quantizes. */
static inline bool tj_wgmma_reorders_in_pass(const tj_tile *tile) { return tile->arrange && tj_is_on(tile->reorder); }

static inline bool tj_wgmma_rounds_tokens(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return tile->arrange;
    return tj_wgmma_reorders_in_pass(tile) && tj_formats[problem->quantize_a].scale == TJ_F32;
}

static inline bool tj_wgmma_arranges_in_fp8(const tj_problem *problem, const tj_tile *tile) {
    return tile->arrange && !tj_is_fast_tile(tile) && !tj_is_on(tile->reorder) &&
           tj_wgmma_compute_type(problem, tile) == TJ_E4M3;
}

/* Whether the main kernel rounds scaled weights to E4M3. */
static inline bool tj_wgmma_rounds_weights(const tj_problem *problem, const tj_tile *tile) {
    return tj_is_fast_tile(tile) && tj_needs_decoding(problem->b);
}

static inline bool tj_wgmma_finds_peaks(const tj_problem *problem, const tj_tile *tile) {
    return tj_wgmma_rounds_weights(problem, tile) && !problem->prepare;
}

/* Whether the pass over a does quantize_a too. */
static inline bool tj_wgmma_arrange_quantizes(const tj_problem *problem, const tj_tile *tile) {
    return tj_wgmma_rounds_tokens(problem, tile) || (tile->arrange && tj_has_fp4_elements(problem->quantize_a));
}

/* The family's `passes` and `pass_bytes`. */
void tj_wgmma_passes(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                     tj_kernel kernels[TJ_ROLE_COUNT]);
tj_passes tj_wgmma_pass_bytes(const tj_problem *problem, const tj_tile *tile, tj_passes rows);

/* Afterwards the call's product names their results. */
tilejit_status tj_wgmma_launch_passes(tj_product_call *call);

/* What follows from the keys of a wgmma tile, for the files of that family alone. `problem` is the problem as
 * multiplied. */
#pragma once

#include "codegen/families/wgmma_passes.h"
#include "codegen/product.h"

enum {
    STEP = 128, /* elements of K that a team of warps takes at a time */
    PRODUCER_THREADS = 128,
    MOST_HEIGHTS = 8,
    SCALE_WORD_BYTES = 8,  /* FourScales in pipeline.cuh */
    STAGE_STATE_BYTES = 56 /* its barriers, tile and flags */
};

static inline int threads(const tj_tile *tile) { return 32 * tile->warps + PRODUCER_THREADS; }
static inline int row_tiles(const tj_tile *tile) { return tile->block_n / 16 / tile->warps_n; }
static inline int teams(const tj_tile *tile) { return tile->warps / tile->warps_n; }
static inline bool reorders_in_stage(const tj_tile *tile) { return tj_is_on(tile->reorder) && !tile->arrange; }
static inline bool has_halves_apart(const tj_problem *problem) {
    return tj_epilogues[problem->epilogue].gating == TILEJIT_GATED_HALVES;
}
static inline int compute_bits(const tj_problem *problem, const tj_tile *tile) {
    return tj_types[tj_wgmma_compute_type(problem, tile)].bits;
}

static inline bool decodes_to_fp8(const tj_problem *problem, const tj_tile *tile) {
    return compute_bits(problem, tile) == 8 && tj_needs_decoding(problem->b);
}

/* Block scales in fp32 multiply the sums of each step: see token_factors.cuh. */
static inline bool has_token_factors(const tj_problem *problem) {
    return tj_has_f32_block_scales(tj_product_a(problem));
}

/* The equal parts of a step of int4 that each lie in one group. */
static inline int step_groups(const tj_problem *problem) {
    if (tj_groups_are_whole_steps(problem, STEP)) return 1;
    return tj_groups_are_whole_steps(problem, STEP / 2) ? 2 : 4;
}

/* Whether one FMA decodes and scales an int4 weight: see int4_reader.cuh. */
static inline bool fuses_int4(const tj_problem *problem, const tj_tile *tile) {
    return tj_wgmma_compute_type(problem, tile) == TJ_BF16 && !problem->zeros;
}

/* int4's scales may be rounded into the weights. With few tokens it is less work to scale each group's sums
 * instead. That changes the bits, leaves a tile only one height, and decodes whole steps. */
static inline bool scales_int4_sums(const tj_problem *problem, const tj_tile *tile) {
    enum { FEW_TOKENS = 32, FEW_SUMS_TO_A_STEP = 64 };
    const bool decodes_less = tile->decode_k != TJ_UNSET && tile->decode_k < STEP;
    if (problem->batch_invariant || tj_is_on(tile->shrink) || decodes_less) return false;
    const bool has_few_sums = tile->block_m <= FEW_TOKENS && tile->block_m * step_groups(problem) <= FEW_SUMS_TO_A_STEP;
    return has_few_sums && !fuses_int4(problem, tile);
}

/* The kernel's STEPWISE: each step of K is summed from zero, and then added in fp32. That is for scales that multiply
 * sums, and for the FP8 tensor cores, which keep too few bits for a longer sum at full precision. */
static inline bool is_stepwise(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return false;
    if (tj_has_group_size(problem->b)) return scales_int4_sums(problem, tile);
    const tj_type compute = tj_wgmma_compute_type(problem, tile);
    return compute == TJ_E4M3 || tj_scale_place_of(problem->b, compute) == TJ_SCALE_AFTER_STEPS;
}

/* A stepwise tile prepares a batch of instructions while the one before is multiplied, where a stage has several. */
static inline int fragment_sets(const tj_tile *tile) {
    return row_tiles(tile) * tile->block_k / teams(tile) > STEP ? 2 : 1;
}

/* Weights are decoded during a step's first slice of tokens, so a single long slice hides more of that. It needs all of
 * a consumer's registers, and leaves none for the tokens' factors or for several heights. */
static inline bool has_one_long_slice(const tj_problem *problem, const tj_tile *tile) {
    const bool has_plain_tokens = !has_token_factors(problem) && !tj_is_mxfp4(tj_product_a(problem));
    const bool has_registers = tile->warps <= 8 && tile->resident == 1 && row_tiles(tile) == 1 &&
                               tile->block_m <= (fragment_sets(tile) > 1 ? 96 : 160);
    return decodes_to_fp8(problem, tile) && has_plain_tokens && has_registers && !tj_is_on(tile->shrink);
}

/* Other stepwise tiles have registers for two sets of partial sums of up to 64 tokens. */
static inline int wgmma_m(const tj_problem *problem, const tj_tile *tile) {
    if (!is_stepwise(problem, tile) || has_one_long_slice(problem, tile)) return tile->block_m;
    int tokens = (int)tj_min(tile->block_m, 64);
    while (tile->block_m % tokens) tokens -= 8;
    return tokens;
}

/* HEIGHT_GRAIN in heights.cuh. It leaves at most MOST_HEIGHTS. */
static inline int height_grain(const tj_problem *problem, const tj_tile *tile) {
    if (!tj_is_on(tile->shrink)) return tile->block_m;
    if (is_stepwise(problem, tile)) {
        const int slice = wgmma_m(problem, tile);
        return slice * (int)tj_ceil_div(tile->block_m / slice, MOST_HEIGHTS);
    }
    if (tile->block_m > 96) return 32;
    return tile->block_m > 32 ? 16 : 8;
}

static inline int64_t token_bytes(const tj_problem *problem, const tj_tile *tile) {
    return (int64_t)tile->block_m * tile->block_k * compute_bits(problem, tile) / 8;
}

/* ---- Scales in fp32 that multiply each step's sums: see token_factors.cuh ---- */

static inline bool folds_weight_scales(const tj_problem *problem, const tj_tile *tile) {
    if (!has_token_factors(problem) || !tj_has_f32_block_scales(problem->b)) return false;
    return tj_is_on(tile->swap) || tj_formats[problem->b].scale_rows >= tile->block_n;
}

/* The factors of a token in a step. */
static inline int factor_planes(const tj_problem *problem, const tj_tile *tile) {
    if (!has_token_factors(problem)) return 0;
    const bool has_two_blocks = has_halves_apart(problem) || tile->block_n > tj_formats[problem->b].scale_rows;
    return folds_weight_scales(problem, tile) && has_two_blocks ? 2 : 1;
}

/* Whether the producers load the weights' block scales themselves, since TMA does not bring them. */
static inline bool loads_scales(const tj_problem *problem) {
    return tj_has_block_scales(problem->b) && !(problem->prepare && tj_has_byte_scales(problem->b));
}

/* ---- The four producer warps ---- */

/* Whether the work on scales keeps three of them busy. */
static inline bool has_busy_scale_warps(const tj_problem *problem, const tj_tile *tile) {
    if (tile->resident > 1 || reorders_in_stage(tile)) return true;
    if (tj_has_group_size(problem->b)) return !problem->prepare || step_groups(problem) > 1 || tj_is_fast_tile(tile);
    return loads_scales(problem) && tj_has_byte_scales(problem->b);
}

/* Those that move elements, and so not scales. One warp starts a copy only every 20 cycles or so, which is too slow to
 * gather a large tile. Weights that are decoded to FP8 need two warps for their scales. */
static inline int element_warps(const tj_problem *problem, const tj_tile *tile) {
    if (!tj_is_on(tile->gather) || tile->block_m < 32 || has_busy_scale_warps(problem, tile)) return 1;
    return tile->block_m <= 96 || decodes_to_fp8(problem, tile) ? 2 : 3;
}

/* ---- A stage's shared memory ---- */

/* What the producers make of the scales of a row in a step, in words of SCALE_WORD_BYTES. One has room for four scales
 * of one byte, for an fp32 scale or for two groups of int4. A table of rounded int4 takes two. */
static inline int scale_words(const tj_problem *problem, const tj_tile *tile) {
    if (!tj_has_block_scales(problem->b) || folds_weight_scales(problem, tile)) return 0;
    if (tj_has_byte_scales(problem->b)) return STEP / tj_block_k(problem->b) / 4;
    const bool has_four_groups = step_groups(problem) == 4;
    return tj_has_group_size(problem->b) && (has_four_groups || tj_is_fast_tile(tile)) ? 2 : 1;
}

/* What a tile's sums cannot take the place of. Tokens that the producers pass on have a barrier of their own. */
static inline int64_t state_bytes(const tj_problem *problem, const tj_tile *tile) {
    const int64_t factors = (int64_t)factor_planes(problem, tile) * tile->block_m * (tile->block_k / STEP);
    const bool relays = reorders_in_stage(tile) || tj_is_on(tile->gather);
    return STAGE_STATE_BYTES + relays * (int64_t)sizeof(uint64_t) + factors * (int64_t)sizeof(float);
}

static inline int64_t stage_bytes(const tj_problem *problem, const tj_tile *tile) {
    const int64_t row_scales = (int64_t)SCALE_WORD_BYTES * scale_words(problem, tile) * tile->block_k / STEP;
    const int64_t scales = row_scales ? tile->block_n * tj_round_up(row_scales, 16) : 16;
    return token_bytes(problem, tile) + tile->block_n * tj_row_bytes(problem->b, tile->block_k) + scales +
           state_bytes(problem, tile);
}

static inline int64_t result_bytes(const tj_problem *problem, const tj_tile *tile) {
    if (!tile->staged) return 128;
    return tile->block_m * tj_row_bytes(problem->out, tile->block_n / tj_columns_per_output(problem->epilogue));
}

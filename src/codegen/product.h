/* What the families of products share: kinds of formats, and the usual kernel and launch. */
#pragma once

#include "codegen/family_interface.h"

/* ---- The kinds of quantized formats that templates/ has special paths for ---- */

/* Scales of one byte, with a whole number of blocks to the 32 elements that a lane takes. */
static inline bool tj_has_small_blocks(tilejit_format format) {
    return tj_has_byte_scales(format) && (tj_block_k(format) == 16 || tj_block_k(format) == 32);
}

static inline bool tj_has_f32_row_scales(tilejit_format format) {
    return tj_has_row_scales(format) && tj_formats[format].scale == TJ_F32;
}

static inline bool tj_is_fp4_in_blocks(tilejit_format format) {
    return tj_has_fp4_elements(format) && tj_has_small_blocks(format);
}

static inline bool tj_is_mxfp4(tilejit_format format) {
    return tj_has_fp4_elements(format) && tj_has_power_of_two_scales(format);
}

/* The formats of a kernel that takes K by whole steps, a quarter of each step to a lane. */
static inline bool tj_is_read_in_steps(tilejit_format format, int step) {
    if (tj_has_group_size(format)) return tj_formats[format].element == TJ_INT4;
    if (tj_formats[format].element != TJ_E4M3) return tj_is_16_bit(format) || tj_is_fp4_in_blocks(format);
    if (tj_has_f32_block_scales(format)) return tj_block_k(format) == step;
    if (tj_has_byte_scales(format)) return tj_block_k(format) == step / 4;
    return tj_has_f32_row_scales(format) || tj_formats[format].scale == TJ_NO_TYPE;
}

/* Whether no step of K spans two groups. It holds for formats without a group_size. */
static inline bool tj_groups_are_whole_steps(const tj_problem *problem, int step) {
    return problem->group_size % step == 0 || problem->group_size == problem->k;
}

/* Whether a's values have more bits than the type that the pair decodes to, so that each becomes a sum of two. */
static inline bool tj_splits_tokens(const tj_problem *problem) {
    const tilejit_format a = tj_product_a(problem);
    return !tj_type_holds(tj_decoded_type(a, problem->b), tj_formats[a].element);
}

/* ---- Alignment ---- */

/* For a kernel that reads eight elements at once. */
static inline int tj_octet_bytes(tilejit_format format) { return (int)tj_row_bytes(format, 8); }

/* For one that reads at once the block scales of 32 elements. */
static inline int tj_lane_scale_bytes(tilejit_format format) {
    return tj_has_block_scales(format) ? (int)tj_scale_row_bytes(format, 32) : 1;
}

/* ---- The kernel and its launch ---- */

/* The kernel in the template that has the family's name. */
tj_kernel tj_product_kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, tj_method method,
                            tj_resources resources);

/* The tiles along M of one matrix, or a bound on those of all groups together. */
static inline int64_t tj_tiles_along_m(const tj_problem *problem, const tj_tile *tile, int64_t m) {
    if (!tj_is_routed(problem)) return tj_ceil_div(m, tile->block_m);
    /* Each group that has rows can add one partial tile. */
    const int64_t rows = m * problem->batch, busy_groups = tj_min(tj_b_matrices(problem), rows);
    return busy_groups + (rows - busy_groups) / tile->block_m;
}

/* The tiles of all matrices. With groups it is a bound. */
static inline int64_t tj_tile_count(const tj_product_call *call) {
    return (int64_t)call->product.tiles_m * call->product.tiles_n * (call->problem->masked ? 1 : call->problem->batch);
}

/* A block for each tile, or a cluster where K is divided. */
static inline tj_grid tj_grid_of_tiles(const tj_product_call *call) {
    return (tj_grid){.blocks = tj_tile_count(call) * call->product.split, .cluster = call->product.split};
}

/* The `launch` of a family that has that grid, no passes, and no parameter but the product. */
tilejit_status tj_launch_tiles(tj_product_call *call);

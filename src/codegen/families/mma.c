/* The mma family: templates/product/mma.cu. */
#include "codegen/product.h"
#include "codegen/product_work.h"
#include "codegen/tile_checks.h"

#include <math.h>

/* It copies elements and scales as they lie, and leaves what they mean to the format's `decode`. */
static bool reads(tilejit_format format) {
    if (tj_has_byte_scales(format)) return tj_has_small_blocks(format);
    return tj_element_bits(format) <= 16;
}

/* A scale that multiplies sums has a word for each SPAN of K. */
static int64_t panel_scale_bytes(tilejit_format format, int block_k) {
    if (tj_has_byte_scales(format)) return tj_scale_row_bytes(format, block_k);
    if (!tj_has_block_scales(format)) return 0;
    return 4 * (int64_t)block_k / (tj_has_group_size(format) ? TJ_LEAST_GROUP : 64);
}

/* The size of a Panel, whose rows are padded with 32 elements and 4 bytes of scales. */
static int64_t panel_bytes(tilejit_format format, int rows, int block_k) {
    const int64_t scales = panel_scale_bytes(format, block_k);
    const int64_t row = tj_row_bytes(format, block_k + 32) + scales + 4;
    return tj_round_up(rows * row, 16);
}

static int64_t stage_bytes(const tj_problem *problem, const tj_tile *tile) {
    return panel_bytes(tj_product_a(problem), tile->block_m, tile->block_k) +
           panel_bytes(problem->b, tile->block_n, tile->block_k);
}

static bool divides(const tj_tile *tile, int warps_n) {
    return tile->warps % warps_n == 0 && tile->block_n % (16 * warps_n) == 0 &&
           tile->block_m % (8 * (tile->warps / warps_n)) == 0;
}

/* The rows of both operands that each warp decodes. */
static int rows_of_a_warp(const tj_tile *tile, int warps_n) {
    return tile->block_n / warps_n + tile->block_m / (tile->warps / warps_n);
}

/* The division that leaves each warp the fewest rows, or TJ_UNSET if none is even. */
static int best_warps_n(const tj_tile *tile) {
    int best = TJ_UNSET;
    for (int ways = tile->warps; ways > 0; ways--) {
        if (!divides(tile, ways)) continue;
        if (best == TJ_UNSET || rows_of_a_warp(tile, ways) < rows_of_a_warp(tile, best)) best = ways;
    }
    return best;
}

static bool divide_warps(tj_tile *tile, tj_refusal *refusal) {
    const bool given = tile->warps_n != TJ_UNSET;
    if (!given) tile->warps_n = best_warps_n(tile);
    if (tile->warps_n > 0 && divides(tile, tile->warps_n)) return true;
    return tj_refuse(refusal, given ? TJ_KEY(warps_n) : TJ_KEY(warps),
                     "%d warps cannot divide %d×%d into equal parts of whole 8×16 pieces. %s", tile->warps,
                     tile->block_m, tile->block_n, given ? "Leave warps_n out." : "Use a smaller power of two.");
}

static bool resolve(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    tj_default(&tile->block_m, 64);
    tj_default(&tile->block_n, 64);
    tj_default(&tile->block_k, 128);
    tj_default(&tile->stages, 3);
    tj_default(&tile->warps, 4);
    tj_default(&tile->split, 1);
    tj_default(&tile->resident, 1);
    if (!tj_check_multiple(tile, TJ_KEY(block_m), 8, 256, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(block_n), 16, 256, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(block_k), 64, 4096, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(stages), 1, 16, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(warps), 1, 32, refusal) || !tj_check_split(gpu, tile, refusal) ||
        !divide_warps(tile, refusal) || !tj_check_threads(gpu, tile, 32 * tile->warps, refusal) ||
        !tj_check_stages_fit(gpu, tile, 1, stage_bytes(problem, tile), 0, refusal))
        return false;

    const int sums = tile->block_m * tile->block_n;
    if (tile->split > 1 && (int64_t)sizeof(float) * sums > tile->stages * stage_bytes(problem, tile))
        return tj_refuse(refusal, TJ_KEY(split), "the tile's sums do not fit in its stages. Use 1, or more stages.");
    const int fragments = tile->block_n / tile->warps_n / 2, others = 48;
    const int registers = sums / (32 * tile->warps) + fragments + others;
    return tj_check_registers(tile, registers, tj_register_limit(32 * tile->warps, tile->resident), refusal);
}

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    return (tj_method){.compute = tj_decoded_type(tj_product_a(problem), problem->b),
                       .k_block = tile->block_k,
                       .alignments = {.a = 1, .a_scale = 1, .b = 1, .b_scale = 1}};
}

static tj_kernel kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_resources resources = {.threads = 32 * tile->warps,
                                    .shared_bytes = tile->stages * (int)stage_bytes(problem, tile)};
    return tj_product_kernel(problem, gpu, tile, method(problem, tile), resources);
}

static double cost(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_product_work work = tj_product_work_of(costs, problem, gpu, tile, method(problem, tile));

    /* What a block's threads issue for 8 elements of K. */
    const double decoding = costs->mma_decode_instructions * rows_of_a_warp(tile, tile->warps_n) * tile->warps;
    const double copying = costs->mma_copy_instructions * (tile->block_m + tile->block_n);
    const double warp_instructions = work.k / 8 * (decoding + copying) / 32;
    const double issue_us = warp_instructions / costs->mma_instructions_per_cycle / tj_cycles_per_us(gpu);

    const double sm_flops_per_us = costs->mma_tensor_share * 1e6 * gpu->tensor_tflops / gpu->sms;
    const double tensor_us = 2.0 * tile->block_m * tile->block_n * work.k / sm_flops_per_us;
    return costs->mma_start_us + work.launch_us + tj_overlapped(work.memory_us, work.turns * (issue_us + tensor_us));
}

const tj_family tj_mma_family = {
    .keys = TJ_KEY_BIT(split) | TJ_KEY_BIT(warps_n),
    .reads = reads,
    .resolve = resolve,
    .cost = cost,
    .kernel = kernel,
    .method = method,
    .launch = tj_launch_tiles,
};

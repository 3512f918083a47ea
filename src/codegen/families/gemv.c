/* The gemv family: templates/product/gemv.cu. */
#include "codegen/product.h"
#include "codegen/product_work.h"
#include "codegen/tile_checks.h"

#include <math.h>

enum { WARP_K = 1024 }; /* 32 elements to a lane */

/* A team of warps goes along a row together. The teams divide the block's rows of the matrix. */
static int block_rows(const tj_tile *tile) { return tile->block_m * tile->block_n; }
static int teams(const tj_tile *tile) { return tile->warps / (tile->block_k / WARP_K); }

static bool accepts(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal) {
    (void)gpu;
    if (tj_product_a(problem) != problem->b || !tj_has_fp4_elements(problem->b))
        return tj_refuse(refusal, TJ_KEY(kernel), "gemv needs both operands in one FP4 format. Use direct.");
    if (problem->groups || problem->epilogue != TILEJIT_EPILOGUE_NONE)
        return tj_refuse(refusal, TJ_KEY(kernel), "gemv has no groups and no epilogues. Use direct.");
    if (problem->m > 1 && problem->n > 1)
        return tj_refuse(refusal, TJ_KEY(kernel), "gemv needs m=1 or n=1. Use direct for a few rows.");
    return tj_check_whole_pieces(problem, TJ_GEMV, refusal);
}

static bool is_meant(const tj_tile *written) { return written->block_n == 1; }

static bool check_vector(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const bool a_is_vector = tile->block_m == 1;
    if (a_is_vector && problem->m <= 1) return true;
    if (!a_is_vector && tile->block_n == 1 && problem->n <= 1) return true;
    return tj_refuse(refusal, TJ_KEY(block_m),
                     "one side of a gemv tile is the vector. Use BLOCK_M: 1 for m=1, or BLOCK_N: 1 for n=1.");
}

static bool resolve(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    tj_default(&tile->warps, tile->block_k == TJ_UNSET ? 4 : (int)tj_ceil_div(tile->block_k, WARP_K));
    tj_default(&tile->block_k, WARP_K * tile->warps);
    const int usual_rows = (int)tj_round_up(4, tj_max(tile->warps * WARP_K / tile->block_k, 1));
    tj_default(&tile->block_m, problem->m > 1 ? usual_rows : 1);
    tj_default(&tile->block_n, tile->block_m == 1 ? usual_rows : 1);
    tj_default(&tile->stages, 1);
    tj_default(&tile->resident, 1);
    const int rows_key = tile->block_m == 1 ? TJ_KEY(block_n) : TJ_KEY(block_m);
    if (!check_vector(problem, tile, refusal) || !tj_check_multiple(tile, TJ_KEY(warps), 1, 32, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(block_k), WARP_K, 32 * WARP_K, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(warps), tile->block_k / WARP_K, 32, refusal) ||
        !tj_check_multiple(tile, rows_key, teams(tile), 16 * teams(tile), refusal) ||
        !tj_check_multiple(tile, TJ_KEY(stages), 1, 8, refusal) ||
        !tj_check_threads(gpu, tile, 32 * tile->warps, refusal))
        return false;

    /* A stage has four words of elements and one of scales, for each row and for the vector. Each row has one sum. */
    const int rows = block_rows(tile) / teams(tile), others = 20;
    const int registers = 5 * (rows + 1) * tile->stages + rows + others;
    return tj_check_registers(tile, registers, tj_register_limit(32 * tile->warps, tile->resident), refusal);
}

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    const int scales = tj_lane_scale_bytes(problem->b);
    return (tj_method){.compute = tj_decoded_type(tj_product_a(problem), problem->b),
                       .k_block = tile->block_k,
                       .alignments = {.a = TJ_PIECE, .a_scale = scales, .b = TJ_PIECE, .b_scale = scales}};
}

static tj_kernel kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_resources resources = {.threads = 32 * tile->warps};
    return tj_product_kernel(problem, gpu, tile, method(problem, tile), resources);
}

static double cost(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_product_work work = tj_product_work_of(costs, problem, gpu, tile, method(problem, tile));
    const double laps = work.k / tile->block_k, rows = (double)block_rows(tile) / teams(tile);

    /* Warps with no part in a row's last lap skip it. */
    const double busy_laps = (double)tj_ceil_div(problem->k, WARP_K) * WARP_K / tile->block_k;
    const double lap_instructions = costs->gemv_row_lap_instructions * rows + costs->gemv_lap_instructions;
    const double warp_instructions =
        busy_laps * lap_instructions + costs->gemv_row_end_instructions * rows + costs->gemv_setup_instructions;
    const double block_instructions = tile->warps * warp_instructions;
    const double issue_us =
        work.turns * block_instructions / costs->gemv_instructions_per_cycle / tj_cycles_per_us(gpu);

    /* Each lap waits for memory, which only the first blocks hide. */
    const double lap_wait_us = costs->gemv_lap_wait_us + costs->gemv_lap_wait_share * work.memory_us;
    return work.launch_us + costs->gemv_busy_factor * tj_overlapped(work.memory_us, issue_us) +
           laps * lap_wait_us / tile->stages;
}

const tj_family tj_gemv_family = {
    .reads = tj_is_fp4_in_blocks,
    .accepts = accepts,
    .resolve = resolve,
    .cost = cost,
    .kernel = kernel,
    .method = method,
    .launch = tj_launch_tiles,
    .is_meant = is_meant,
};

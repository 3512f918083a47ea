/* The direct family: templates/product/direct.cu. */
#include "codegen/product.h"
#include "codegen/product_work.h"
#include "codegen/tile_checks.h"
#include "templates/product/direct_parameters.h"

#include <inttypes.h>
#include <math.h>

enum { STEP = TJ_DIRECT_STEP, CHUNK = STEP / 4 };

/* A warp multiplies tiles of 16 rows of b by runs of 8 tokens. The warps that do not divide N divide K. */
static int row_tiles(const tj_tile *tile) { return tile->block_n / 16 / tile->warps_n; }
static int runs(const tj_tile *tile) { return (tile->block_m + 7) / 8; }
static int warps_k(const tj_tile *tile) { return tile->warps / tile->warps_n; }

/* The copies of the staged tokens. */
static int planes(const tj_problem *problem) { return tj_splits_tokens(problem) ? 2 : 1; }

/* Every block reads its tokens twice for row scales, which with more of them costs more than a quantizer's launch. */
static bool finds_row_scales(const tj_problem *problem, const tj_tile *tile) {
    return tj_has_row_scales(problem->quantize_a) && tile->block_m <= 16;
}

static bool quantizes(const tj_problem *problem, const tj_tile *tile) {
    if (tj_has_row_scales(problem->quantize_a)) return finds_row_scales(problem, tile);
    return problem->quantize_a != TILEJIT_NO_FORMAT;
}

/* Whether a format's scales are too wide for the decode, and so may multiply the sums of each step. */
static bool scales_steps(tilejit_format format) { return tj_has_block_scales(format) && !tj_has_byte_scales(format); }

/* Whether each step may be summed from zero, in registers of its own. */
static bool has_step_sums(const tj_problem *problem) {
    return scales_steps(tj_product_a(problem)) || scales_steps(problem->b);
}

/* The staged tokens and their StepScales, whose place the sums take at the end, and then the RowScales. */
static int64_t shared_bytes(const tj_problem *problem, const tj_tile *tile) {
    const int64_t token = planes(problem) * (2 * (int64_t)tile->block_k + 128) + 64;
    const int64_t sums = (int64_t)tile->warps * 32 * row_tiles(tile) * runs(tile) * 4 * (int64_t)sizeof(float);
    const int64_t row_scales = finds_row_scales(problem, tile) ? 3 * (int64_t)sizeof(float) * tile->block_m : 0;
    const int64_t steps = scales_steps(tj_product_a(problem)) ? tile->block_k / STEP : 0;
    const int64_t step_scales = steps * tj_max(tile->block_m, 2) * (int64_t)sizeof(float);
    return tj_max(tile->block_m * token + step_scales, sums) + row_scales;
}

/* For addresses, and for staging tokens. Scales beside FP8 elements need more of both. */
static int other_registers(const tj_problem *problem) {
    const bool byte_weights = tj_element_bits(problem->b) == 8;
    const bool two_scales_to_a_chunk = 2 * tj_block_k(problem->b) == CHUNK;
    if (problem->zeros && problem->a == TILEJIT_F16 && tj_has_row_scales(problem->quantize_a)) return 64;
    if (two_scales_to_a_chunk && tj_has_row_scales(problem->quantize_a)) return 52;
    if (scales_steps(tj_product_a(problem)) || (byte_weights && tj_has_block_scales(problem->b))) return 48;
    return byte_weights ? 40 : 24;
}

/* An estimate. A Slice holds 32 elements and a word of scales for each of two rows, and perhaps a zero point. */
static int registers_needed(const tj_problem *problem, const tj_tile *tile) {
    const int slice = 2 * (tj_element_bits(problem->b) + (problem->zeros ? 2 : 1));
    const int zero_addresses = problem->zeros ? 4 : 0;
    const int sums = 4 * runs(tile) * (has_step_sums(problem) ? 2 : 1), fragment = 4;
    const int tokens = 4 * runs(tile), others = other_registers(problem);
    return row_tiles(tile) * (slice * tile->stages + sums + fragment + zero_addresses) + tokens + others;
}

static bool reads(tilejit_format format) { return tj_is_read_in_steps(format, STEP); }

static bool accepts(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal) {
    (void)gpu;
    return tj_check_whole_pieces(problem, TJ_DIRECT, refusal);
}

/* Each warp takes 32 rows of b, if they divide that way. */
static int usual_warps_n(const tj_tile *tile) {
    const int ways = tile->block_n / 32;
    return tile->block_n % 32 == 0 && tile->warps % ways == 0 ? ways : 1;
}

static bool check_warps(const tj_tile *tile, tj_refusal *refusal) {
    if (tile->warps % tile->warps_n || tile->block_n % (16 * tile->warps_n))
        return tj_refuse(refusal, TJ_KEY(warps_n),
                         "%d must divide both the %d warps and the %d runs of 16 rows. Use 1.", tile->warps_n,
                         tile->warps, tile->block_n / 16);
    const int lap = STEP * warps_k(tile) * tile->stages;
    if (tile->block_k % lap == 0) return true;
    return tj_refuse(refusal, TJ_KEY(block_k),
                     "%d warps along K with %d stages take %d at a time. Use a multiple of it.", warps_k(tile),
                     tile->stages, lap);
}

static bool resolve(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    tj_default(&tile->block_m, 16);
    tj_default(&tile->block_n, 32);
    tj_default(&tile->stages, 2);
    tj_default(&tile->warps, 8);
    tj_default(&tile->warps_n, usual_warps_n(tile));
    tj_default(&tile->split, 1);
    tj_default(&tile->resident, 1);
    if (!tj_check_choice(tile, TJ_KEY(block_m), 1, 32, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(block_n), 16, 512, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(stages), 1, 8, refusal) ||
        !tj_check_multiple(tile, TJ_KEY(warps), 1, 32, refusal) || !tj_check_split(gpu, tile, refusal))
        return false;
    tj_default(&tile->block_k, STEP * warps_k(tile) * tile->stages);
    if (!check_warps(tile, refusal) || !tj_check_threads(gpu, tile, 32 * tile->warps, refusal)) return false;

    const int limit = tj_register_limit(32 * tile->warps, tile->resident);
    if (!tj_check_registers(tile, registers_needed(problem, tile), limit, refusal)) return false;
    if (shared_bytes(problem, tile) <= tj_shared_limit(gpu, tile)) return true;
    return tj_refuse(refusal, TJ_KEY(block_k),
                     "%d×%d tokens need %" PRId64 " KiB of shared memory; a block has %d KiB on %s. Use a smaller one.",
                     tile->block_m, tile->block_k, tj_ceil_div(shared_bytes(problem, tile), 1024),
                     tj_shared_limit(gpu, tile) / 1024, gpu->arch);
}

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    return (tj_method){
        .compute = tj_decoded_type(tj_product_a(problem), problem->b),
        .k_block = STEP,
        .quantizing = quantizes(problem, tile) ? TJ_QUANTIZED_BY_MAIN : TJ_QUANTIZED_BY_QUANTIZER,
        .alignments = {
            .a = tj_octet_bytes(problem->a), .a_scale = 1, .b = TJ_PIECE, .b_scale = tj_lane_scale_bytes(problem->b)}};
}

static tj_kernel kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_resources resources = {.threads = 32 * tile->warps, .shared_bytes = (int)shared_bytes(problem, tile)};
    return tj_product_kernel(problem, gpu, tile, method(problem, tile), resources);
}

static double decode_word_cycles(const tj_costs *costs, const tj_problem *problem) {
    if (tj_has_fp4_elements(problem->b)) return costs->direct_decode_fp4_cycles;
    if (tj_has_group_size(problem->b)) {
        const bool whole_steps = tj_groups_are_whole_steps(problem, STEP);
        return costs->direct_decode_int4_cycles + (whole_steps ? 0 : costs->direct_scale_weights_cycles);
    }
    return costs->direct_decode_fp8_cycles + (tj_has_byte_scales(problem->b) ? costs->direct_scale_weights_cycles : 0);
}

/* To decode and multiply one block's weights. */
static double decode_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                            const tj_product_work *work) {
    const double scaling = has_step_sums(problem) ? costs->direct_scale_sums_cycles : 0;
    const double run_cycles = costs->direct_multiply_cycles * planes(problem) + scaling;
    const double word_cycles = decode_word_cycles(costs, problem) + run_cycles * runs(tile);
    /* The scheduler with the most warps decides. */
    const double uneven = (double)tj_round_up(tile->warps, 4) / tile->warps;
    const double words = uneven * tile->block_n * work->k / TJ_WEIGHTS_PER_SM_WORD;
    return words * word_cycles * (1 + costs->direct_stall_warps / work->scheduler_warps);
}

/* To bring one block's tokens into shared memory. */
static double stage_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                           const tj_product_work *work) {
    const double per_1024_elements =
        quantizes(problem, tile) ? costs->direct_stage_quantizing_cycles : costs->direct_stage_cycles;
    return work->tokens * work->k / 1024 * per_1024_elements;
}

/* The pass for the amax of each token, which nothing overlaps. The rate of the L2 bounds it, and so does a block's wait
 * for each batch of loads. */
static double row_scales_us(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                            const tj_product_work *work) {
    if (!finds_row_scales(problem, tile)) return 0;
    const bool shares = tile->split > 1 && work->tokens * (double)problem->k > TJ_MOST_READ_WHOLE;
    const double bytes = 2 * work->tokens * (shares ? work->k : (double)problem->k);
    const double batches = ceil(bytes / (16.0 * TJ_AMAX_LOADS * 32 * tile->warps));
    const double reading_us = work->turns * bytes / costs->direct_amax_bytes_per_us;
    const double batches_us = work->waves * costs->direct_amax_batch_us * batches;
    const double sharing_us = shares ? work->waves * costs->direct_amax_share_us : 0;
    return fmax(reading_us, batches_us) + sharing_us;
}

/* The time in which a block issues nothing. It waits for memory once in each lap of its ring, and in each round of
 * tokens. */
static double waiting_us(const tj_costs *costs, const tj_tile *tile, const tj_product_work *work, double stage_us) {
    const double laps = ceil(work->k / STEP / warps_k(tile) / tile->stages), rounds = ceil(work->k / tile->block_k);
    double us = work->starts_early ? costs->direct_early_start_us : costs->direct_start_us;
    us += costs->direct_lap_wait_us * laps;
    us += costs->direct_round_wait_us * rounds;
    us += costs->direct_stage_stall_warps * stage_us / tile->warps;
    if (tile->split > 1) us += costs->direct_split_us + costs->direct_split_block_us * tile->split;
    return us;
}

static double cost(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_product_work work = tj_product_work_of(costs, problem, gpu, tile, method(problem, tile));
    const double decode_us = decode_cycles(costs, problem, tile, &work) / tj_cycles_per_us(gpu);
    const double stage_us = stage_cycles(costs, problem, tile, &work) / tj_cycles_per_us(gpu);

    double compute_us = work.turns * (decode_us + stage_us) + work.waves * waiting_us(costs, tile, &work, stage_us);
    /* Blocks do not persist, so each later wave of a grouped product waits for the offsets again. The other blocks of
     * the SM hide some of that. */
    if (problem->groups) compute_us += (work.waves - 1) * (costs->direct_later_wave_us / tile->resident);

    const double memory_us = costs->direct_memory_factor * work.memory_us + costs->direct_memory_extra_us;
    return work.launch_us + row_scales_us(costs, problem, tile, &work) + tj_overlapped(memory_us, compute_us);
}

const tj_family tj_direct_family = {
    .keys = TJ_KEY_BIT(split) | TJ_KEY_BIT(warps_n),
    .reads = reads,
    .resolve = resolve,
    .cost = cost,
    .kernel = kernel,
    .method = method,
    .launch = tj_launch_tiles,
    .accepts = accepts,
};

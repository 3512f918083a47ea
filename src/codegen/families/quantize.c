/* The quantizers' family: templates/quantize/. A block takes BLOCK_M rows by BLOCK_K elements, all of which its threads
 * hold in registers at once. */
#include "codegen/product.h"
#include "codegen/quantizer.h"
#include "codegen/tile_checks.h"
#include "templates/quantize/quantize_parameters.h"

#include <math.h>

enum { MOST_WARPS = 32, USUAL_WARPS = 4, LEAST_BLOCK_K = 32, MOST_BLOCK_M = 1024 };

/* Of x, in one thread. The most leaves half of a thread's 64 registers for the work. */
enum { USUAL_THREAD_BYTES = 64, MOST_THREAD_BYTES = 128 };

static int element_bytes(const tj_problem *problem) { return tj_element_bits(problem->a) / 8; }

static int piece(const tj_problem *problem) {
    return problem->op == TJ_OP_QUANTIZE && !tj_takes_whole_rows(problem) ? TJ_BLOCK_PIECE : TJ_ROW_PIECE;
}

/* A quantizer's tile holds whole blocks. */
static int least_block_k(const tj_problem *problem) {
    return piece(problem) == TJ_BLOCK_PIECE ? (int)tj_max(tj_block_k(problem->to), LEAST_BLOCK_K) : LEAST_BLOCK_K;
}

/* Where rows share a scale, it is exactly one block. */
static bool is_one_block(const tj_problem *problem) {
    return problem->op == TJ_OP_QUANTIZE && tj_formats[problem->to].scale_rows > 1;
}

static int most_elements(const tj_problem *problem) {
    return MOST_WARPS * 32 * MOST_THREAD_BYTES / element_bytes(problem);
}

static int default_block_k(const tj_problem *problem) {
    /* A warp that spans several rows fills more of each sector of swizzled scales. */
    int most = problem->a_scales == TILEJIT_SCALES_ROWS ? 512 : 128;
    if (tj_takes_whole_rows(problem)) most = most_elements(problem);
    int block_k = least_block_k(problem);
    while (block_k < problem->k && block_k < most) block_k *= 2;
    return block_k;
}

/* Enough rows to give each thread its usual bytes. */
static int default_block_m(const tj_problem *problem, const tj_tile *tile) {
    const int warps = tile->warps == TJ_UNSET ? USUAL_WARPS : tile->warps;
    const int elements = warps * 32 * USUAL_THREAD_BYTES / element_bytes(problem);
    return (int)tj_max(elements / tile->block_k, 1);
}

static int default_warps(const tj_problem *problem, const tj_tile *tile) {
    const int64_t bytes = (int64_t)tile->block_m * tile->block_k * element_bytes(problem);
    int64_t warps = bytes / USUAL_THREAD_BYTES / 32;
    /* Large blocks take more to a thread, so that an SM has a second one to load while the first computes. */
    if (warps > 8) warps /= 2;
    if (tj_takes_whole_rows(problem)) warps = tj_max(warps, tile->block_m / 32);
    return (int)tj_min(tj_max(warps, 1), MOST_WARPS);
}

static bool check_power_of_two(const tj_tile *tile, int key, int least, int most, tj_refusal *refusal) {
    const int value = tj_tile_get(tile, key);
    if (value == TJ_UNSET || (tj_is_power_of_two(value) && value >= least && value <= most)) return true;
    return tj_refuse(refusal, key, "a quantizer cannot take %d. Use a power of two from %d to %d.", value, least, most);
}

static bool check_share_of_a_thread(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const int64_t elements = (int64_t)tile->block_m * tile->block_k, threads = (int64_t)tile->warps * 32;
    const int most = MOST_THREAD_BYTES / element_bytes(problem);
    const bool too_many = elements > threads * most;
    if (too_many || elements < threads * piece(problem))
        return tj_refuse(refusal, TJ_KEY(warps),
                         "a thread takes %d to %d elements, so %d warps cannot share %d×%d. Use %s.", piece(problem),
                         most, tile->warps, tile->block_m, tile->block_k,
                         too_many ? "more warps or a smaller tile" : "fewer warps or a larger tile");
    if (tj_takes_whole_rows(problem) && tile->block_m > threads)
        return tj_refuse(refusal, TJ_KEY(block_m), "each of %d rows needs a thread of its own. Use %d or fewer.",
                         tile->block_m, (int)threads);
    return true;
}

static bool fit_to_one_block(tilejit_format to, tj_tile *tile, tj_refusal *refusal) {
    const tj_format *format = &tj_formats[to];
    tj_default(&tile->block_m, format->scale_rows);
    tj_default(&tile->block_k, format->scale_k);
    if (tile->block_m == format->scale_rows && tile->block_k == format->scale_k) return true;
    return tj_refuse(refusal, tile->block_m == format->scale_rows ? TJ_KEY(block_k) : TJ_KEY(block_m),
                     "a tile of %s's quantizer is one block of %d×%d. Leave it out.", format->name, format->scale_rows,
                     format->scale_k);
}

static bool resolve(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    (void)gpu;
    if (!check_power_of_two(tile, TJ_KEY(block_m), 1, MOST_BLOCK_M, refusal) ||
        !check_power_of_two(tile, TJ_KEY(block_k), least_block_k(problem), most_elements(problem), refusal) ||
        !check_power_of_two(tile, TJ_KEY(warps), 1, MOST_WARPS, refusal))
        return false;

    const tj_tile given = *tile;
    *tile = tj_tile_unset();
    tile->kernel = TJ_QUANTIZE;
    tile->block_m = given.block_m;
    tile->block_k = given.block_k;
    tile->warps = given.warps;
    if (is_one_block(problem) && !fit_to_one_block(problem->to, tile, refusal)) return false;
    tj_default(&tile->block_k, default_block_k(problem));
    tj_default(&tile->block_m, default_block_m(problem, tile));
    tj_default(&tile->warps, default_warps(problem, tile));
    return check_share_of_a_thread(problem, tile, refusal);
}

static tj_kernel kernel(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem code = {.op = problem->op,
                             .a = problem->a,
                             .to = problem->to,
                             .a_scales = problem->a_scales,
                             .scale_rule = problem->scale_rule,
                             .b_scale_type = problem->b_scale_type,
                             .groups = problem->groups > 0,
                             .masked = problem->masked};
    const char *template_name = problem->op == TJ_OP_QUANTIZE ? "quantize" : "dequantize";
    return tj_kernel_make(template_name, gpu, &code, tile, (tj_resources){.threads = 32 * tile->warps});
}

/* The bytes that an element's share of the scales costs, since memory is written in sectors of 32. */
static double scale_traffic(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    const int block = tj_block_k(problem->to);
    if (!block || problem->op != TJ_OP_QUANTIZE || is_one_block(problem)) return 0;
    const tj_scale_layout *layout = &tj_scale_layouts[problem->a_scales];
    const int warp_elements = 32 * TJ_BLOCK_PIECE, warp_k = (int)tj_min(tile->block_k, warp_elements);
    /* A warp writes a sector for each of its rows, unless the scales are swizzled. */
    int sectors = warp_elements / warp_k;
    if (problem->a_scales != TILEJIT_SCALES_ROWS) sectors = (int)tj_max(warp_k / block * layout->pad_columns / 16, 4);
    return costs->quantize_scale_sector_share * sectors * 32 / warp_elements;
}

/* A row that is longer than the tile is taken one tile's length after another, and all but the last are read twice. */
static double lengths_of_a_row(const tj_problem *problem, const tj_tile *tile) {
    return tj_takes_whole_rows(problem) ? (double)tj_max(tj_ceil_div(problem->k, tile->block_k), 1) : 1;
}

static double memory_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const double reads = 2 - 1 / lengths_of_a_row(problem, tile);
    const double bytes =
        element_bytes(problem) * reads + tj_element_bits(problem->to) / 8.0 + scale_traffic(costs, problem, tile);
    return (double)problem->batch * (double)problem->m * (double)problem->k * bytes / tj_bytes_per_us(gpu);
}

/* The time to issue a thread's instructions, if the part `filled` of its tile's rows exist. */
static double thread_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                        double filled) {
    const double share = (double)tile->block_m * tile->block_k / (tile->warps * 32);
    double instructions = costs->quantize_setup_instructions;
    if (tj_takes_whole_rows(problem))
        instructions += costs->quantize_row_element_instructions * share;
    else
        instructions += costs->quantize_block_element_instructions * (share * filled);
    return instructions * lengths_of_a_row(problem, tile) / tj_cycles_per_us(gpu);
}

/* The fewer blocks an SM holds, the less of the shorter time hides behind the longer. */
static double exposed_share(const tj_costs *costs, const tj_tile *tile) {
    if (tile->warps == MOST_WARPS) return costs->quantize_exposed_32_warps_share;
    return tile->warps > 8 ? costs->quantize_exposed_16_warps_share : costs->quantize_exposed_share;
}

static double cost(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    enum { SCHEDULERS = 4 };
    const double m = (double)tj_max(problem->m, 1);
    const tj_tile_counts counts = tj_quantize_tile_counts(problem, tile, (int64_t)m);
    const double blocks = (double)problem->batch * (double)counts.rows * (double)counts.columns;
    const double mean_thread_us = thread_us(costs, problem, gpu, tile, m / ((double)counts.rows * tile->block_m));
    const double issuing_us = mean_thread_us * ceil(blocks / gpu->sms) * tile->warps / SCHEDULERS;
    const double moving_us = memory_us(costs, problem, gpu, tile);

    /* The way of one warp of the fullest tile, which nothing hides. It reads each further length of a row twice. */
    const double fullest_thread_us = thread_us(costs, problem, gpu, tile, fmin(m / tile->block_m, 1));
    const double latency_us = costs->quantize_lone_warp_cycles * fullest_thread_us +
                              2 * costs->quantize_round_trip_us * (lengths_of_a_row(problem, tile) - 1);
    return costs->quantize_launch_us + latency_us + fmax(moving_us, issuing_us) +
           exposed_share(costs, tile) * fmin(moving_us, issuing_us);
}

const tj_family tj_quantize_family = {
    .keys = TJ_ALL_KEYS /* it ignores a product's, so that one config can serve both */,
    .reads = tj_is_quantized,
    .resolve = resolve,
    .cost = cost,
    .kernel = kernel,
};

#include "codegen/product_work.h"

#include <math.h>

/* With its block scales. */
static double element_bytes(tilejit_format format) {
    const double bytes = tj_element_bits(format) / 8.0;
    if (!tj_has_block_scales(format)) return bytes;
    return bytes + (double)tj_scale_size(format) / (tj_formats[format].scale_rows * tj_block_k(format));
}

/* The blocks that run at once, `per_sm` to an SM. */
static double concurrent_blocks(int sms, int split, int per_sm) {
    /* A cluster of more than two sits within one group of SMs. The groups differ from chip to chip; this gives a little
     * less than the driver reports for a Hopper of 132. */
    enum { GROUP = 16 };
    const int usable = sms - sms / 11;
    int clusters = sms * per_sm / split;
    if (split > 2) {
        const int in_whole_groups = usable / GROUP * (GROUP * per_sm / split);
        const int in_the_rest = usable % GROUP * per_sm / split;
        clusters = in_whole_groups + in_the_rest;
    }
    return (double)tj_max(clusters, 1) * split;
}

/* A group's count of rows is close to normal, with a variance equal to its mean. */
static double tiles_of_a_group(double mean, double busy_share, int block_m) {
    if (mean > 16.0 * block_m) return mean / block_m + 0.5;
    double tiles = busy_share;
    for (int full = block_m; full < mean + 4 * sqrt(mean); full += block_m)
        tiles += erfc((full + 0.5 - mean) / sqrt(2 * mean)) / 2;
    return tiles;
}

/* The number of grouped tiles is only an average, so its last wave is half empty on average. */
static double whole_waves(const tj_problem *problem, double waves) {
    return problem->groups && waves > 1.5 ? waves + 0.5 : fmax(ceil(waves), 1);
}

tj_product_work tj_product_work_of(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu,
                                   const tj_tile *tile, tj_method method) {
    const double rows = (double)problem->m * (double)problem->batch, n = (double)problem->n, k = (double)problem->k;
    double matrices = (double)problem->batch, tiles_m = matrices * (double)tj_ceil_div(problem->m, tile->block_m);
    if (problem->groups) {
        const double groups = (double)problem->groups, busy_share = 1 - pow(1 - 1 / groups, rows);
        matrices = groups * busy_share;
        tiles_m = groups * tiles_of_a_group(rows / groups, busy_share, tile->block_m);
    }
    const int split = (int)tj_max(tile->split, 1), k_block = method.k_block;
    const double blocks = tiles_m * (double)tj_ceil_div(problem->n, tile->block_n) * split;
    const double waves = blocks / concurrent_blocks(gpu->sms, split, tile->resident);
    const double turns = whole_waves(problem, waves * tile->resident);
    const double bytes = matrices * n * k * element_bytes(problem->b) +
                         rows * k * element_bytes(tj_product_a(problem)) +
                         rows * (double)tj_out_columns(problem) * element_bytes(problem->out);

    double launch_us = 0;
    if (problem->groups) launch_us += costs->group_offsets_us;
    if (problem->quantize_a && method.quantizing == TJ_QUANTIZED_BY_QUANTIZER)
        launch_us += costs->quantize_a_launch_us + costs->quantize_a_factor * rows * k / tj_bytes_per_us(gpu);
    return (tj_product_work){.k = (double)(tj_ceil_div(tj_ceil_div(problem->k, k_block), split) * k_block),
                             .tokens = tiles_m > 0 ? rows / tiles_m : 0,
                             .tiles_to_a_matrix = tiles_m > 0 ? tiles_m / matrices : 1,
                             .turns = turns,
                             .mean_turns = blocks / gpu->sms,
                             .waves = whole_waves(problem, waves),
                             .scheduler_warps = tile->warps * fmin(turns, tile->resident) / 4,
                             .memory_us = costs->memory_latency_us + bytes / tj_bytes_per_us(gpu),
                             .launch_us = launch_us,
                             .starts_early = !problem->groups && waves <= 0.5};
}

double tj_overlapped(double a, double b) { return sqrt(sqrt(a * a * a * a + b * b * b * b)); }

#include "codegen/families/wgmma_cost.h"

#include "codegen/families/wgmma_launch.h"
#include "codegen/families/wgmma_shape.h"
#include "codegen/families/wgmma_sharing.h"
#include "codegen/one_method.h"
#include "codegen/product_work.h"
#include "format/prepared.h"

#include <math.h>

static double decode_int4_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return costs->wgmma_fast_decode_int4_cycles;
    const bool is_short = fuses_int4(problem, tile) || is_stepwise(problem, tile);
    const double own = is_short ? costs->wgmma_decode_short_int4_cycles : costs->wgmma_decode_int4_cycles;
    return own + costs->wgmma_decode_int4_group_cycles * (step_groups(problem) - 1);
}

/* The issue slots, in cycles, that turn a word of weights in each lane of a warp into fragments. */
static double decode_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_on(tile->swap)) return costs->wgmma_decode_fp8_cycles * tile->block_m / tile->block_n;
    if (tj_has_group_size(problem->b)) return decode_int4_cycles(costs, problem, tile);
    if (tj_wgmma_rounds_weights(problem, tile) && tj_element_bits(problem->b) == 8)
        return costs->wgmma_fast_decode_mxfp8_cycles;
    const bool is_shuffled = problem->prepare && tj_prepared_is_shuffled(problem->b);
    if (tj_element_bits(problem->b) == 8 && !is_shuffled)
        return compute_bits(problem, tile) == 8 ? costs->wgmma_decode_fp8_cycles : costs->wgmma_widen_fp8_cycles;
    if (tj_wgmma_reorders_in_pass(tile)) return costs->wgmma_decode_after_reorder_pass_cycles;
    if (tj_is_on(tile->reorder))
        return costs->wgmma_decode_reordered_cycles + costs->wgmma_reorder_cycles * tile->block_m / tile->block_n;
    if (tj_is_fast_tile(tile))
        return tile->arrange ? costs->wgmma_fast_decode_arranged_cycles : costs->wgmma_fast_decode_cycles;
    if (is_stepwise(problem, tile))
        return tile->arrange ? costs->wgmma_decode_stepwise_arranged_cycles : costs->wgmma_decode_stepwise_cycles;
    if (tile->arrange || problem->prepare) return costs->wgmma_decode_ordered_cycles;
    return costs->wgmma_decode_stored_cycles;
}

/* The issue slots that multiplying a word takes from decoding: the tensor cores use register bandwidth, and stepwise
 * sums must be added up. */
static double adding_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                            double tensor_cycles) {
    if (tj_is_fast_tile(tile)) return costs->wgmma_fast_issue_factor * tensor_cycles;
    if (!is_stepwise(problem, tile)) return costs->wgmma_tensor_issue_factor * tensor_cycles;
    const int parts = tile->block_m / wgmma_m(problem, tile);
    double factor = compute_bits(problem, tile) == 8 ? costs->wgmma_stepwise_issue_factor
                                                     : costs->wgmma_stepwise_16_bit_issue_factor;
    const bool has_one_factor = folds_weight_scales(problem, tile) || (problem->prepare && tj_is_mxfp4(problem->b));
    if (tj_is_on(tile->swap))
        factor = costs->wgmma_swapped_issue_factor;
    else if (has_token_factors(problem))
        factor += has_one_factor ? costs->wgmma_folded_issue_factor : costs->wgmma_token_issue_factor;
    factor += costs->wgmma_group_issue_factor * (step_groups(problem) - 1);
    return factor * tensor_cycles + costs->wgmma_stepwise_part_cycles * parts;
}

/* What differs between the three ways to use the tensor cores. */
typedef struct pace {
    double tokens_per_cycle, stage_cycles;
} pace;

static pace pace_of(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return (pace){costs->wgmma_fast_tokens_per_cycle, costs->wgmma_fast_stage_cycles};
    if (compute_bits(problem, tile) == 8)
        return (pace){costs->wgmma_fp8_tokens_per_cycle, costs->wgmma_fp8_stage_cycles};
    return (pace){costs->wgmma_16_bit_tokens_per_cycle, costs->wgmma_16_bit_stage_cycles};
}

/* The mean of the tokens that a tile loads and multiplies. With `shrink`, a group's last tile has half a grain to spare
 * on average. */
static double height_of(const tj_problem *problem, const tj_tile *tile, const tj_product_work *work) {
    if (!tj_is_on(tile->shrink)) return tile->block_m;
    const double grain = height_grain(problem, tile);
    return fmin(fmax(work->tokens + grain / 2 / work->tiles_to_a_matrix, grain), tile->block_m);
}

/* Of a stage. */
static double loaded_bytes(const tj_problem *problem, const tj_tile *tile, const tj_product_work *work) {
    const double unloaded = (1 - height_of(problem, tile, work) / tile->block_m) * (double)token_bytes(problem, tile);
    return (double)stage_bytes(problem, tile) - unloaded;
}

/* For one block's part of K. */
static double main_loop_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                               const tj_product_work *work) {
    const pace own = pace_of(costs, problem, tile);
    const double tensor = height_of(problem, tile, work) / own.tokens_per_cycle;
    const double decoding = decode_cycles(costs, problem, tile);
    /* Few warps hide less of their latencies. */
    const double stalling = 1 + costs->wgmma_stall_warps / work->scheduler_warps;
    const double issue = (decoding + adding_cycles(costs, problem, tile, tensor)) * stalling;
    const double word_cycles = tj_overlapped(tensor, issue) + costs->wgmma_decode_power_share * decoding;

    const double words = tile->block_n * work->k / TJ_WEIGHTS_PER_SM_WORD;
    const double stage_cycles =
        own.stage_cycles + costs->wgmma_load_power_cycles * loaded_bytes(problem, tile, work) / 1024;
    return words * word_cycles + stage_cycles * work->k / tile->block_k;
}

/* In tiles of 128 × 128. */
static double area_of(const tj_tile *tile) { return (double)tile->block_m * tile->block_n / (128 * 128); }

/* From a tile's last instruction to its last store. */
static double ending_us(const tj_costs *costs, const tj_tile *tile) {
    const double area = area_of(tile);
    double us = costs->wgmma_tile_end_us + costs->wgmma_store_us_per_area * area;
    if (teams(tile) > 1) us += costs->wgmma_teams_us + costs->wgmma_team_us_per_area * area * teams(tile);
    if (tile->split > 1) {
        const double block_us = costs->wgmma_split_block_us + costs->wgmma_split_block_us_per_area * area;
        us += costs->wgmma_split_us + costs->wgmma_split_us_per_area * area + block_us * tile->split;
    }
    return us;
}

/* Leaving a tile's sums in the workspace between the parts of K, and adding them again. */
static double turns_us(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (!tj_takes_parts_in_turn(problem, tile)) return 0;
    const double area = area_of(tile);
    return (tj_invariant_parts(problem) - 1) * (costs->wgmma_turn_us + costs->wgmma_turn_us_per_area * area);
}

/* The time of the busiest SM, if its stages are always full. */
static double compute_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                         const tj_product_work *work) {
    double turns = work->turns + costs->wgmma_idle_sm_share * (work->mean_turns - work->turns);
    if (tile->arrange && work->turns < tile->resident)
        turns += costs->wgmma_crowding_share * (tile->resident - work->turns);
    const double block_starts = tj_wgmma_persists(tile) ? 1 : work->waves;

    double us = turns * main_loop_cycles(costs, problem, tile, work) / tj_cycles_per_us(gpu);
    us += work->waves * (ending_us(costs, tile) + turns_us(costs, problem, tile));
    if (tile->staged) us -= costs->wgmma_staged_saving_us * (work->waves - 1);
    return us + costs->wgmma_block_start_us * block_starts;
}

/* For a stage's scales that TMA does not bring. */
static double scales_us(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (!loads_scales(problem) || folds_weight_scales(problem, tile)) return 0;
    const double area = (double)tile->block_n * tile->block_k / (128 * 128);
    if (tj_has_byte_scales(problem->b))
        return costs->wgmma_byte_scales_us + area * costs->wgmma_byte_scales_us_per_area;
    return area * (step_groups(problem) > 1 ? costs->wgmma_small_groups_us_per_area : costs->wgmma_scales_us_per_area);
}

/* The time in which the busiest SM can fill all its stages. */
static double loading_us(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                         const tj_product_work *work) {
    const double stages = work->k / tile->block_k;
    const double intake_us = loaded_bytes(problem, tile, work) / costs->wgmma_intake_bytes_per_us;
    const double weight_bytes = (double)(tile->block_n * tj_row_bytes(problem->b, tile->block_k));
    const double memory_us = weight_bytes / work->tiles_to_a_matrix / costs->wgmma_memory_intake_bytes_per_us;
    const double refill_us = fmax(costs->wgmma_refill_us / (tile->stages - 1), scales_us(costs, problem, tile));
    return stages * fmax(work->waves * refill_us, work->turns * fmax(intake_us, memory_us));
}

/* The time in which the L2 delivers the stages of all blocks. Narrow tiles read the same tokens many times over. */
static double l2_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                    const tj_product_work *work) {
    const double column_bits = work->tokens * compute_bits(problem, tile) + tile->block_n * tj_element_bits(problem->b);
    return work->mean_turns * gpu->sms * work->k * column_bits / 8 / costs->wgmma_l2_bytes_per_us;
}

/* The launches before the product. */
static double passes_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const double row_us = (double)problem->batch * (double)problem->k / tj_bytes_per_us(gpu);
    const double tokens_us = (double)problem->m * row_us;
    double us = 0;
    if (tj_wgmma_finds_peaks(problem, tile)) {
        const double scales = (double)(tj_b_matrices(problem) * problem->n * tj_scale_columns(problem->b, problem->k));
        us += costs->wgmma_fast_peaks_us + costs->wgmma_fast_peaks_factor * scales / tj_bytes_per_us(gpu);
    }
    if (tj_wgmma_rounds_tokens(problem, tile))
        us += costs->wgmma_fast_tokens_us + costs->wgmma_fast_tokens_factor * tokens_us;
    else if (tj_wgmma_reorders_in_pass(tile))
        us += costs->wgmma_reorder_pass_us + costs->wgmma_reorder_pass_factor * tokens_us;
    else if (tj_wgmma_arranges_in_fp8(problem, tile))
        us += costs->wgmma_arrange_fp8_us + costs->wgmma_arrange_fp8_factor * tokens_us;
    else if (tile->arrange)
        us += costs->wgmma_arrange_us + costs->wgmma_arrange_factor * tokens_us;
    if (tile->expand) {
        /* A block takes a row, so short rows are bound by latency. */
        const double latency_us = costs->wgmma_expand_row_us * (double)problem->batch;
        us += costs->wgmma_expand_us +
              (double)problem->n * tj_overlapped(costs->wgmma_expand_factor * row_us, latency_us);
    }
    return us;
}

/* What a shared tile reads from memory of an operand that `readers` tiles use. They no longer read it at the same time,
 * so the L2 has lost it in between unless it is small. */
static double missed_bytes(const tj_costs *costs, double own_bytes, double all_bytes, double readers) {
    const double lost = all_bytes / (all_bytes + costs->wgmma_kept_bytes);
    return own_bytes * (lost + (1 - lost) / readers);
}

/* How much longer `tiles` shared tiles take for that. */
static double missing_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                         const tj_product_work *work, double tiles) {
    const double token = work->k * compute_bits(problem, tile) / 8, row = (double)tj_row_bytes(problem->b, problem->k);
    const double tiles_n = (double)tj_ceil_div(problem->n, tile->block_n);
    const double bytes = missed_bytes(costs, work->tokens * token, (double)problem->m * token, tiles_n) +
                         missed_bytes(costs, tile->block_n * row, (double)(tj_b_matrices(problem) * problem->n) * row,
                                      work->tiles_to_a_matrix);
    const double busy_us = main_loop_cycles(costs, problem, tile, work) / tj_cycles_per_us(gpu) / gpu->sms;
    return costs->wgmma_miss_factor * tiles * (tj_overlapped(busy_us, bytes / tj_bytes_per_us(gpu)) - busy_us);
}

/* What the parts of shared tiles cost: a block while loads go on, and the whole call at its end. */
typedef struct sharing {
    double busy_us, last_us;
} sharing;

/* Also evens out the work, if the last wave is empty enough. With many groups it is half empty on average. */
static sharing share_tiles(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                           tj_product_work *work) {
    const double tiles = work->mean_turns * gpu->sms, places = (double)gpu->sms * tile->resident;
    const int64_t blocks = tj_sharing_blocks(problem, tile, (int64_t)ceil(fmin(tiles, places)), (int64_t)places);
    const double waves = tiles / (double)tj_max(blocks, 1);
    const double left =
        problem->groups && waves > 1.5 ? (double)blocks / 2 : round(tiles - floor(waves) * (double)blocks);
    if (left == 0 || left > (double)tj_sharing_most_left(problem, tile, blocks))
        return (sharing){.last_us = costs->wgmma_stream_us};

    const double k_blocks = work->k / tile->block_k, together = (double)tj_ceil_div(blocks, gpu->sms);
    work->waves = ceil(waves * k_blocks) / k_blocks;
    work->turns = work->waves * together;
    work->scheduler_warps = tile->warps * together / 4;
    work->starts_early = work->starts_early && 2 * (double)blocks <= places;

    const double area = area_of(tile), more_parts = fmax(1 / waves - 1, 0);
    sharing cost = {costs->wgmma_part_us + costs->wgmma_part_us_per_area * area * together, costs->wgmma_stream_us};
    cost.busy_us += missing_us(costs, problem, gpu, tile, work, waves > 1 ? left + (double)blocks : left);
    if (waves < 1) cost.last_us += costs->wgmma_late_part_us + costs->wgmma_late_part_us_per_area * area * more_parts;
    return cost;
}

/* What memory loses by reading rows of weights in runs of a stage's length. */
static double run_start_share(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    enum { LINE = 128 };
    const bool cuts_lines = tj_row_bytes(problem->b, problem->k) % LINE != 0;
    const double lost_bytes = cuts_lines ? costs->wgmma_cut_line_bytes : costs->wgmma_run_start_bytes;
    return lost_bytes / (double)tj_row_bytes(problem->b, tile->block_k);
}

double tj_wgmma_cost(const tj_costs *costs, const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile), *problem = &seen;
    tj_product_work work = tj_product_work_of(costs, problem, gpu, tile, tj_wgmma_family.method(given, tile));
    const sharing shared = tj_is_on(tile->stream_k) ? share_tiles(costs, problem, gpu, tile, &work) : (sharing){0};
    const double start_us = work.starts_early ? costs->wgmma_early_start_us : costs->wgmma_start_us;
    const double memory_us = tj_overlapped(work.memory_us * (1 + run_start_share(costs, problem, tile)),
                                           l2_us(costs, problem, gpu, tile, &work));
    const double busy_us = compute_us(costs, problem, gpu, tile, &work) + shared.busy_us;
    const double sm_us = tj_overlapped(busy_us, loading_us(costs, problem, tile, &work));
    const double before_us = work.launch_us + passes_us(costs, given, gpu, tile) + start_us;
    return before_us + tj_overlapped(memory_us, sm_us) + shared.last_us;
}

/* Gathering slows a larger tile by some percent, which grows with N while the copy that it saves does not. It also
 * takes warps from the scales. */
bool tj_wgmma_gathering_pays(const tj_problem *problem, const tj_tile *tile) {
    enum { FEW_TOKENS = 32, MOST_COLUMNS = 2048 };
    return tile->block_m <= FEW_TOKENS || (problem->n <= MOST_COLUMNS && !has_busy_scale_warps(problem, tile));
}

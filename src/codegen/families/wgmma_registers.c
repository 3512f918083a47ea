#include "codegen/families/wgmma_registers.h"

#include "codegen/families/wgmma_shape.h"
#include "codegen/families/wgmma_sharing.h"
#include "codegen/tile_checks.h"

enum {
    OTHER_REGISTERS = 28, /* of a consumer, beside those that grow with the tile */
    MOST_TRADED_REGISTERS = 240
};

static int stepwise_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { OTHERS = 4 };
    const int rows = row_tiles(tile), tokens = wgmma_m(problem, tile), bits = compute_bits(problem, tile);
    const bool has_slices = tokens < tile->block_m;
    const int partial_sets = fragment_sets(tile) > 1 || has_slices ? 2 : 1;
    const int sums = rows * (tile->block_m / 2), partial_sums = partial_sets * tokens / 2;
    const bool in_halves = bits == 16 && tile->resident > 1 && !has_slices; /* see multiply.cuh */
    const int fragments = ((in_halves ? 1 : fragment_sets(tile)) + 1) * 2 * bits;
    const bool has_more_paths = problem->batch_invariant || (tj_is_on(tile->stream_k) && tile->staged);
    const int for_paths = has_more_paths && tj_is_mxfp4(problem->b) ? 8 : 0;
    return sums + partial_sums + fragments + for_paths + factor_planes(problem, tile) * (tokens / 4 + 8) + OTHERS;
}

/* Its own sums, two sets of partial ones, and the tokens of a step. */
static int swapped_registers(const tj_tile *tile) {
    enum { PARTIAL_SUMS = 2 * 32, TOKENS = 16, OTHERS = 16 };
    return tile->block_n / 2 + PARTIAL_SUMS + TOKENS + OTHERS;
}

/* What a reader of fragments.cuh holds from one step's load to its last quarter. */
static int reader_registers(const tj_problem *problem, const tj_tile *tile) {
    if (!tj_needs_decoding(problem->b)) return compute_bits(problem, tile) == 8 ? 4 : 12;
    if (tj_element_bits(problem->b) == 8) return 20;
    if (tj_is_fast_tile(tile)) return tile->arrange || tj_is_on(tile->reorder) ? 16 : 24;
    if (tj_has_group_size(problem->b) && problem->prepare)
        return (fuses_int4(problem, tile) ? 8 : 12) + 4 * step_groups(problem);
    return tile->arrange || (problem->prepare && tj_has_power_of_two_scales(problem->b)) ? 12 : 24;
}

/* An epilogue with limits takes ptxas more registers. Only the estimates for f16 by FP4 lack the room. */
static int limit_registers(const tj_problem *problem, const tj_tile *tile) {
    if (!(tj_epilogues[problem->epilogue].limits.gate > 0) || problem->a != TILEJIT_F16 ||
        !tj_has_fp4_elements(problem->b))
        return 0;
    if (is_stepwise(problem, tile)) return tj_is_on(tile->stream_k) ? 24 : 0;
    return problem->prepare && !tj_has_power_of_two_scales(problem->b) ? 8 : 0;
}

/* An estimate of what a consumer needs. */
static int registers_needed(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_on(tile->swap)) return swapped_registers(tile);
    const int for_options = (tj_is_on(tile->shrink) ? 12 : 0) + limit_registers(problem, tile);
    if (is_stepwise(problem, tile)) return stepwise_registers(problem, tile) + for_options;
    const int sums = tile->block_m / 2, fragments = tile->decode_k * compute_bits(problem, tile) / 32;
    int per_row_tile = sums + fragments + reader_registers(problem, tile);
    if (tile->staged) per_row_tile += 8;
    if (tj_is_routed(problem) && tj_is_on(tile->stream_k)) per_row_tile += 8;
    if (tj_is_routed(problem) && row_tiles(tile) > 1) per_row_tile += 12;
    return row_tiles(tile) * per_row_tile + OTHER_REGISTERS + for_options;
}

/* Loading scales or tokens takes more than driving TMA. */
static int producer_registers(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_on(tile->swap) && !tj_is_on(tile->gather)) return 40;
    const bool has_more_state = tj_is_on(tile->stream_k) || (tj_is_routed(problem) && tj_has_group_size(problem->b));
    if (loads_scales(problem) && has_more_state) return 64;
    return loads_scales(problem) || has_token_factors(problem) || tj_is_on(tile->gather) ? 56 : 40;
}

/* What a consumer has once the producers have given up what they do not need. */
static int registers_after_trade(const tj_problem *problem, const tj_tile *tile) {
    const int each = tj_register_limit(threads(tile), tile->resident);
    const int left = each * threads(tile) - producer_registers(problem, tile) * PRODUCER_THREADS;
    const int traded = left / (32 * tile->warps) / 8 * 8; /* they are handed out by eights */
    return (int)tj_max(each, tj_min(traded, MOST_TRADED_REGISTERS));
}

/* With two factors to a sum and many slices of tokens, ptxas takes every register. Slower decoding, or a loop for each
 * height, then makes it spill a few. */
static bool hoards_factors(const tj_problem *problem, const tj_tile *tile) {
    if (!has_token_factors(problem) || folds_weight_scales(problem, tile)) return false;
    const bool decodes_slowly = tj_needs_decoding(problem->b) && !tj_is_on(tile->reorder);
    return tile->block_m / wgmma_m(problem, tile) + decodes_slowly + tj_is_on(tile->shrink) > 4;
}

/* fp32 results are stored from aligned pairs of registers, so many cannot take the place of their sums. Only fast tiles
 * leave so little room that this counts. */
static bool has_many_wide_results(const tj_problem *problem, const tj_tile *tile) {
    return tj_is_fast_tile(tile) && !tj_is_16_bit(problem->out) && tile->block_m > 128;
}

/* What a consumer needs however small its tile is, where that is more than the estimate gives. */
static int least_registers(const tj_problem *problem, const tj_tile *tile) {
    if (hoards_factors(problem, tile)) return MOST_TRADED_REGISTERS;
    if (has_many_wide_results(problem, tile)) return 168;
    if (has_token_factors(problem) && tj_needs_decoding(problem->b)) return 128;
    if (tj_takes_parts_in_turn(problem, tile)) return 112;
    const bool has_switch =
        tj_is_on(tile->stream_k) || tj_is_on(tile->reorder) || tj_is_on(tile->gather) || tj_is_on(tile->shrink);
    if (tj_is_on(tile->gather) && problem->residual) return 112;
    return has_token_factors(problem) || has_switch ? 104 : 0;
}

/* ptxas holds each wgmma to the count that the kernel starts with, and also two heights whose sums are copied from one
 * to the other. */
static int starting_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { BESIDE_ONE_INSTRUCTION = 30, BESIDE_TWO_HEIGHTS = 24 };
    const int of_one_instruction = wgmma_m(problem, tile) / 2 + BESIDE_ONE_INSTRUCTION;
    if (!tj_is_on(tile->shrink) || is_stepwise(problem, tile)) return of_one_instruction;
    const int grain = height_grain(problem, tile), second_height = (tile->block_m - 1) / grain * grain;
    return row_tiles(tile) * (tile->block_m + second_height) / 2 + BESIDE_TWO_HEIGHTS;
}

bool tj_wgmma_check_registers(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const int needed = (int)tj_max(registers_needed(problem, tile), least_registers(problem, tile));
    return tj_check_registers(tile, starting_registers(problem, tile), tj_register_limit(threads(tile), tile->resident),
                              refusal) &&
           tj_check_registers(tile, needed, registers_after_trade(problem, tile), refusal);
}

/* Whether a consumer can hold the output's scales through its main loop, which saves waiting for them after it. Large
 * tiles cannot, and least need to. Nor can those whose decoded steps leave few registers. */
static bool has_spare_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { SPARE_REGISTERS = 16, FEW_REGISTERS = 96 };
    const int registers = registers_after_trade(problem, tile);
    const bool decodes_steps = is_stepwise(problem, tile) && tj_needs_decoding(problem->b);
    const bool is_hungry = decodes_steps || tj_has_group_size(problem->b) || tj_is_routed(problem);
    if (is_hungry && registers <= FEW_REGISTERS) return false;
    if (tile->block_m > 64 && (row_tiles(tile) > 1 || wgmma_m(problem, tile) < tile->block_m)) return false;
    if (tile->block_m > 64 && tj_is_on(tile->gather) && tile->block_k > STEP) return false;
    const bool may_be_tight = decodes_steps || (problem->a == TILEJIT_F16 && loads_scales(problem));
    return !may_be_tight || registers - registers_needed(problem, tile) >= SPARE_REGISTERS;
}

void tj_wgmma_share_registers(const tj_problem *problem, const tj_tile *tile, tj_resources *resources) {
    const int each = tj_register_limit(threads(tile), tile->resident), traded = registers_after_trade(problem, tile);
    if (traded > each && registers_needed(problem, tile) + 64 > each) {
        resources->registers = traded;
        resources->producer_registers = producer_registers(problem, tile);
    }
    resources->early_scales = has_spare_registers(problem, tile);
}

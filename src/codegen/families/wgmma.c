/* The wgmma family: templates/wgmma/wgmma.cu. Its passes and its launch have files of their own. */
#include "codegen/families/wgmma_launch.h"
#include "codegen/families/wgmma_passes.h"
#include "codegen/product.h"
#include "codegen/product_work.h"
#include "codegen/tile_checks.h"

#include <math.h>

enum {
    STEP = 128, /* elements of K that a team of warps takes at a time */
    PRODUCER_THREADS = 128,
    LEAST_STAGES = 2,
    MOST_STAGES = 16,
    STAGE_STATE_BYTES = 56, /* its barriers, tile and flags */
    OTHER_REGISTERS = 28,   /* of a consumer, beside those that grow with the tile */
    MOST_TRADED_REGISTERS = 240
};

/* The keys that no other family has. */
#define OWN_KEYS                                                                                                       \
    (TJ_KEY_BIT(arrange) | TJ_KEY_BIT(staged) | TJ_KEY_BIT(decode_k) | TJ_KEY_BIT(expand) | TJ_KEY_BIT(fast))

/* ---- A tile's shape and resources. `problem` is the problem as multiplied ---- */

static int threads(const tj_tile *tile) { return 32 * tile->warps + PRODUCER_THREADS; }
static int row_tiles(const tj_tile *tile) { return tile->block_n / 16 / tile->warps_n; }
static int teams(const tj_tile *tile) { return tile->warps / tile->warps_n; }
static int compute_bits(const tj_problem *problem, const tj_tile *tile) {
    return tj_types[tj_wgmma_compute_type(problem, tile)].bits;
}

/* STEPWISE in multiply.cuh: each step of K is summed from zero, and then added in fp32. The FP8 tensor cores keep too
 * few bits for a longer sum at full precision. */
static bool is_stepwise(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return false;
    const tj_type compute = tj_wgmma_compute_type(problem, tile);
    return compute == TJ_E4M3 || tj_scale_place_of(problem->b, compute) == TJ_SCALE_AFTER_STEPS;
}

/* A stepwise tile has registers for two sets of partial sums of up to 64 tokens. */
static int wgmma_m(const tj_problem *problem, const tj_tile *tile) {
    int tokens = is_stepwise(problem, tile) ? (int)tj_min(tile->block_m, 64) : tile->block_m;
    while (tile->block_m % tokens) tokens -= 8;
    return tokens;
}

static int64_t token_bytes(const tj_problem *problem, const tj_tile *tile) {
    return (int64_t)tile->block_m * tile->block_k * compute_bits(problem, tile) / 8;
}

/* A stage's share of the Pipeline: tokens, weights, two bytes to a scale, and its barriers, tile and flags. */
static int64_t stage_bytes(const tj_problem *problem, const tj_tile *tile) {
    const int block = tj_block_k(problem->b);
    const int64_t scales = block ? tile->block_n * tj_round_up(2 * tile->block_k / block, 16) : 16;
    return token_bytes(problem, tile) + tile->block_n * tj_row_bytes(problem->b, tile->block_k) + scales +
           STAGE_STATE_BYTES;
}

static int64_t result_bytes(const tj_problem *problem, const tj_tile *tile) {
    if (!tile->staged) return 128;
    return tile->block_m * tj_row_bytes(problem->out, tile->block_n / tj_columns_per_output(problem->epilogue));
}

/* The rest of the Pipeline, and the table of rounded.cuh after it. */
static int64_t other_bytes(const tj_problem *problem, const tj_tile *tile) {
    enum { ENTRY_BYTES = 8, POWERS_OF_TWO = 32, OTHER_SCALES = 512 };
    const int entries = tj_has_power_of_two_scales(problem->b) ? POWERS_OF_TWO : OTHER_SCALES;
    return result_bytes(problem, tile) + (tj_wgmma_rounds_weights(problem, tile) ? entries * ENTRY_BYTES : 0);
}

/* A batch of instructions is prepared while the one before it is multiplied, where there is more than one. */
static int stepwise_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { OTHERS = 4 };
    const int rows = row_tiles(tile), tokens = wgmma_m(problem, tile);
    const int fragment_sets = rows * tile->block_k / teams(tile) > STEP ? 2 : 1;
    const int partial_sets = fragment_sets > 1 || tokens < tile->block_m ? 2 : 1;
    const int sums = rows * (tile->block_m / 2), partial_sums = partial_sets * tokens / 2;
    const int fragments = (fragment_sets + 1) * 2 * compute_bits(problem, tile);
    return sums + partial_sums + fragments + OTHERS;
}

/* What a reader of fragments.cuh holds from one step's load to its last quarter. */
static int reader_registers(const tj_problem *problem, const tj_tile *tile) {
    if (!tj_needs_decoding(problem->b)) return 4;
    if (tj_is_fast_tile(tile)) return tile->arrange ? 16 : 24;
    return tile->arrange || (problem->prepare && tj_has_power_of_two_scales(problem->b)) ? 12 : 24;
}

/* An estimate of what a consumer needs. */
static int registers_needed(const tj_problem *problem, const tj_tile *tile) {
    if (is_stepwise(problem, tile)) return stepwise_registers(problem, tile);
    const int sums = tile->block_m / 2, fragments = tile->decode_k * compute_bits(problem, tile) / 32;
    int per_row_tile = sums + fragments + reader_registers(problem, tile);
    if (tile->staged) per_row_tile += 8;
    if (problem->groups && row_tiles(tile) > 1) per_row_tile += 12;
    return row_tiles(tile) * per_row_tile + OTHER_REGISTERS;
}

/* Loading scales takes more than driving TMA. */
static int producer_registers(const tj_problem *problem) {
    return tj_has_block_scales(problem->b) && !problem->prepare ? 56 : 40;
}

/* What a consumer has once the producers have given up what they do not need. */
static int registers_after_trade(const tj_problem *problem, const tj_tile *tile) {
    const int each = tj_register_limit(threads(tile), tile->resident);
    const int left = each * threads(tile) - producer_registers(problem) * PRODUCER_THREADS;
    const int traded = left / (32 * tile->warps) / 8 * 8; /* they are handed out by eights */
    return (int)tj_max(each, tj_min(traded, MOST_TRADED_REGISTERS));
}

/* ---- Which tiles are legal ---- */

static bool reads(tilejit_format format) {
    return tj_is_16_bit(format) || tj_is_fp4_in_blocks(format) || tj_is_fp8_in_rows(format);
}

static bool accepts(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal) {
    if (gpu->capability != 90)
        return tj_refuse(refusal, TJ_KEY(kernel), "wgmma runs only on sm_90a, not on %s. Use mma.", gpu->arch);
    if (!tj_check_decodes_to_a(problem, TJ_WGMMA, refusal)) return false;
    if (problem->b_layout != TILEJIT_WEIGHTS_NK)
        return tj_refuse(refusal, TJ_KEY(kernel), "wgmma cannot read b_layout=%s. Use mma, or convert b to nk.",
                         tj_weight_layouts[problem->b_layout].name);
    return true;
}

static bool is_meant(const tj_tile *written) { return (tj_tile_keys_set(written) & OWN_KEYS) != 0; }

/* A fast tile's only pass over a is the one that quantizes it. */
static bool check_fast_arrange(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal) {
    if (tile->arrange && !(tj_is_16_bit(given->a) && tj_needs_decoding(given->b)))
        return tj_refuse(refusal, TJ_KEY(arrange), "a fast tile reads the tokens of %s × %s as stored. Use false.",
                         tj_formats[tj_product_a(given)].name, tj_formats[given->b].name);
    if (!tile->arrange && tj_is_16_bit(tj_product_a(given)))
        return tj_refuse(refusal, TJ_KEY(arrange), "a fast tile must first quantize %s tokens. Use true.",
                         tj_formats[given->a].name);
    return true;
}

static bool check_arrange(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const tilejit_format a = tj_product_a(problem);
    if (!tile->arrange) {
        if (!tj_needs_decoding(a)) return true;
        return tj_refuse(refusal, TJ_KEY(arrange), "the tensor cores cannot read %s tokens as stored. Use true.",
                         tj_formats[a].name);
    }
    if (tj_splits_tokens(problem))
        return tj_refuse(refusal, TJ_KEY(arrange), "%s × %s reads its tokens as stored. Use false.", tj_formats[a].name,
                         tj_formats[problem->b].name);
    if (!tj_needs_decoding(a) && !tj_needs_decoding(problem->b))
        return tj_refuse(refusal, TJ_KEY(arrange), "FP8 weights need no decoding. Use false.");
    return true;
}

static bool check_staged(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tile->staged || (tj_is_16_bit(problem->out) && tj_wgmma_persists(tile))) return true;
    return tj_refuse(refusal, TJ_KEY(staged),
                     "only a 16-bit output is staged, and only where K is not divided. Use false.");
}

static bool check_teams(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (tile->warps % tile->warps_n || !tj_is_power_of_two(teams(tile)))
        return tj_refuse(refusal, TJ_KEY(warps),
                         "%d warps share the rows, and %d do not form 1, 2 or 4 such teams. Use %d.", tile->warps_n,
                         tile->warps, tile->warps_n);
    if (tile->block_k % (STEP * teams(tile)))
        return tj_refuse(refusal, TJ_KEY(block_k), "%d teams of warps take %d each at a time. Use a multiple of %d.",
                         teams(tile), STEP, STEP * teams(tile));
    if (is_stepwise(problem, tile) || tile->decode_k < tile->block_k / teams(tile)) return true;
    return tj_refuse(refusal, TJ_KEY(decode_k), "a warp needs two batches in each stage. Use %d or less.", STEP / 2);
}

static bool check_expand(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tile->expand) return true;
    if (tj_is_fast_tile(tile)) return tj_refuse(refusal, TJ_KEY(expand), "a fast tile decodes its weights. Use false.");
    const tilejit_format a = tj_product_a(problem);
    if (!tj_has_power_of_two_scales(problem->b) || !tj_may_multiply_in_fp8(a))
        return tj_refuse(refusal, TJ_KEY(expand),
                         "only weights with power-of-two scales are expanded, and only for FP8 tensor cores: not those "
                         "of %s × %s. Use false.",
                         tj_formats[a].name, tj_formats[problem->b].name);
    if (problem->groups)
        return tj_refuse(refusal, TJ_KEY(expand), "a grouped product may use few of its weights. Use false.");
    return true;
}

static int usual_warps(const tj_tile *tile) {
    if (tile->block_n == 64) return 4;
    return tile->block_n == 192 ? 12 : 8;
}

static int usual_decode_k(const tj_problem *problem, const tj_tile *tile) {
    if (is_stepwise(problem, tile)) return STEP;
    const bool has_spare_registers = tile->warps <= 8 && tile->block_n <= 16 * tile->warps_n;
    return has_spare_registers ? 64 : 32;
}

static bool usually_arranges(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_fast_tile(tile)) return problem->quantize_a && tj_needs_decoding(problem->b);
    return tj_needs_decoding(tj_product_a(problem));
}

/* All but `expand` and `stages`. */
static void set_defaults(const tj_problem *problem, tj_tile *tile) {
    tj_default(&tile->block_m, 128);
    tj_default(&tile->block_n, 128);
    tj_default(&tile->warps, usual_warps(tile));
    tj_default(&tile->warps_n, (int)tj_min(tile->warps, tj_round_up(tile->block_n, 64) / 16));
    tj_default(&tile->block_k, STEP * (int)tj_max(teams(tile), 1));
    tj_default(&tile->split, 1);
    tj_default(&tile->resident, 1);
    tj_default(&tile->arrange, usually_arranges(problem, tile));
    tj_default(&tile->staged, false);
    tj_default(&tile->decode_k, usual_decode_k(problem, tile));
}

static bool check_shape(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, tj_refusal *refusal) {
    const int least_decode_k = is_stepwise(problem, tile) ? STEP : 32;
    return tj_check_choice(tile, TJ_KEY(decode_k), least_decode_k, STEP, refusal) &&
           tj_check_multiple(tile, TJ_KEY(block_m), 8, 256, refusal) &&
           tj_check_multiple(tile, TJ_KEY(warps), 4, 16, refusal) &&
           tj_check_multiple(tile, TJ_KEY(warps_n), 4, 16, refusal) &&
           tj_check_multiple(tile, TJ_KEY(block_n), 16 * tile->warps_n, 32 * tile->warps_n, refusal) &&
           tj_check_split(gpu, tile, refusal) && check_teams(problem, tile, refusal) &&
           tj_check_choice(tile, TJ_KEY(block_k), STEP, 8 * STEP, refusal) &&
           tj_check_threads(gpu, tile, threads(tile), refusal);
}

/* Left out, they are as many as fit. */
static bool resolve_stages(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    const int64_t stage = stage_bytes(problem, tile);
    const int64_t fitting = (tj_shared_limit(gpu, tile) - other_bytes(problem, tile)) / stage;
    tj_default(&tile->stages, (int)tj_max(tj_min(fitting, MOST_STAGES), LEAST_STAGES));
    if (tile->stages < LEAST_STAGES)
        return tj_refuse(refusal, TJ_KEY(stages), "wgmma loads while it multiplies. Use 2 or more.");
    if (!tj_check_multiple(tile, TJ_KEY(stages), 1, MOST_STAGES, refusal) ||
        !tj_check_stages_fit(gpu, tile, LEAST_STAGES, stage, other_bytes(problem, tile), refusal))
        return false;
    const int64_t sums_bytes = (int64_t)sizeof(float) * teams(tile) * tile->block_m * tile->block_n;
    if (!tj_wgmma_persists(tile) && sums_bytes > tile->stages * (stage - STAGE_STATE_BYTES))
        return tj_refuse(refusal, TJ_KEY(stages),
                         "the sums of the parts of K do not fit in the stages. Use more, or do not divide K.");
    return true;
}

static bool check_registers(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    /* ptxas holds each wgmma to the count that the kernel starts with. */
    const int of_one_instruction = wgmma_m(problem, tile) / 2 + OTHER_REGISTERS;
    return tj_check_registers(tile, of_one_instruction, tj_register_limit(threads(tile), tile->resident), refusal) &&
           tj_check_registers(tile, registers_needed(problem, tile), registers_after_trade(problem, tile), refusal);
}

static bool resolve(const tj_problem *given, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    tj_default(&tile->expand, false);
    if (!check_expand(given, tile, refusal)) return false;
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    set_defaults(&seen, tile);
    const bool arranges_rightly =
        tj_is_fast_tile(tile) ? check_fast_arrange(given, tile, refusal) : check_arrange(&seen, tile, refusal);
    return arranges_rightly && check_staged(&seen, tile, refusal) && check_shape(&seen, gpu, tile, refusal) &&
           resolve_stages(&seen, gpu, tile, refusal) && check_registers(&seen, tile, refusal);
}

/* ---- The kernel ---- */

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    /* arrange.cu decodes tokens eight at a time. */
    const bool reads_octets = tile->arrange && !tj_wgmma_arranges_in_fp8(problem, tile);
    return (tj_method){.compute = tj_wgmma_compute_type(problem, tile),
                       .split_step = tile->block_k,
                       .quantizing =
                           tj_wgmma_arrange_quantizes(problem, tile) ? TJ_QUANTIZED_BY_PASS : TJ_QUANTIZED_BY_QUANTIZER,
                       .alignments = {.a = reads_octets ? tj_octet_bytes(problem->a) : TJ_PIECE,
                                      .a_scale = 1,
                                      .b = TJ_PIECE,
                                      .b_scale = 1},
                       .copies_b = tile->expand};
}

/* Whether a consumer can hold the output's scales through its main loop, which saves waiting for them after it. Large
 * tiles cannot, and least need to. Nor can those whose decoded steps leave few registers. */
static bool has_spare_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { SPARE_REGISTERS = 16 };
    if (tile->block_m > 64 && (row_tiles(tile) > 1 || wgmma_m(problem, tile) < tile->block_m)) return false;
    if (!is_stepwise(problem, tile) || !tj_needs_decoding(problem->b)) return true;
    return registers_after_trade(problem, tile) - registers_needed(problem, tile) >= SPARE_REGISTERS;
}

static tj_resources resources(const tj_problem *problem, const tj_tile *tile) {
    const int64_t shared_bytes = tile->stages * stage_bytes(problem, tile) + other_bytes(problem, tile);
    tj_resources needed = {.threads = threads(tile), .shared_bytes = (int)shared_bytes};
    const int each = tj_register_limit(threads(tile), tile->resident), traded = registers_after_trade(problem, tile);
    if (traded > each && registers_needed(problem, tile) + 64 > each) {
        needed.registers = traded;
        needed.producer_registers = producer_registers(problem);
    }
    needed.early_scales = has_spare_registers(problem, tile);
    return needed;
}

static tj_kernel kernel(const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    tj_kernel made = tj_product_kernel(&seen, gpu, tile, method(given, tile), resources(&seen, tile));
    made.problem.a_scales = TILEJIT_SCALES_ROWS; /* only `arrange` reads block scales of a */
    if (tile->expand) {
        made.problem.b = given->b;
        made.rewritten_b = TJ_E4M3;
    }
    return made;
}

/* C++ cannot spell an asm statement with a computed number of operands. They are, in order: the sums, four registers of
 * weights, the descriptor of the tokens, and whether to add to the sums. */
static void write_instruction(tj_type compute, int tokens, tj_buffer *source) {
    const char *type = tj_types[compute].name;
    const int sums = tokens / 2, k = 256 / tj_types[compute].bits;
    tj_buffer_printf(source, "#define WGMMA_INSTRUCTION \"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {", tokens,
                     k, type, type);
    for (int i = 0; i < sums; i++) tj_buffer_printf(source, "%s%%%d", i ? ", " : "", i);
    tj_buffer_printf(source, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, %%%d", sums, sums + 1, sums + 2, sums + 3, sums + 4,
                     sums + 5);
    /* Neither operand is negated. Only the 16-bit forms can transpose the tokens, and they do not. */
    tj_buffer_printf(source, ", 1, 1%s;\"\n", tj_types[compute].bits == 16 ? ", 0" : "");

    tj_buffer_printf(source, "#define WGMMA_SUMS(d) ");
    for (int i = 0; i < sums; i++) tj_buffer_printf(source, "%s\"+f\"(d[%d])", i ? ", " : "", i);
    tj_buffer_printf(source, "\n");
}

static void write_header(const tj_kernel *made, tj_buffer *source) {
    const int tokens = wgmma_m(&made->problem, &made->tile);
    tj_buffer_printf(source, "enum : int { REGISTERS = %d };\n", made->resources.registers);
    tj_buffer_printf(source, "enum : int { PRODUCER_REGISTERS = %d };\n", made->resources.producer_registers);
    tj_buffer_printf(source, "enum : int { EARLY_SCALES = %d };\n", made->resources.early_scales);
    tj_buffer_printf(source, "enum : int { WGMMA_M = %d };\n", tokens);
    write_instruction(made->compute, tokens, source);
}

/* ---- The cost ---- */

/* The issue slots, in cycles, that turn a word of weights in each lane of a warp into fragments. */
static double decode_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile) {
    if (!tj_needs_decoding(problem->b)) return costs->wgmma_decode_fp8_cycles;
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
    return costs->wgmma_stepwise_issue_factor * tensor_cycles + costs->wgmma_stepwise_part_cycles * parts;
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

/* For one block's part of K. */
static double main_loop_cycles(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                               const tj_product_work *work) {
    const pace own = pace_of(costs, problem, tile);
    const double tensor = tile->block_m / own.tokens_per_cycle;
    const double decoding = decode_cycles(costs, problem, tile);
    /* Few warps hide less of their latencies. */
    const double stalling = 1 + costs->wgmma_stall_warps / work->scheduler_warps;
    const double issue = (decoding + adding_cycles(costs, problem, tile, tensor)) * stalling;
    const double word_cycles = tj_overlapped(tensor, issue) + costs->wgmma_decode_power_share * decoding;

    const double words = tile->block_n * work->k / TJ_WEIGHTS_PER_SM_WORD;
    return words * word_cycles + own.stage_cycles * work->k / tile->block_k;
}

/* From a tile's last instruction to its last store. */
static double ending_us(const tj_costs *costs, const tj_tile *tile) {
    const double area = (double)tile->block_m * tile->block_n / (128 * 128);
    double us = costs->wgmma_tile_end_us + costs->wgmma_store_us_per_area * area;
    if (teams(tile) > 1) us += costs->wgmma_teams_us + costs->wgmma_team_us_per_area * area * teams(tile);
    if (tile->split > 1) {
        const double block_us = costs->wgmma_split_block_us + costs->wgmma_split_block_us_per_area * area;
        us += costs->wgmma_split_us + costs->wgmma_split_us_per_area * area + block_us * tile->split;
    }
    return us;
}

/* The time of the busiest SM, if its stages are always full. */
static double compute_us(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile,
                         const tj_product_work *work) {
    double turns = work->turns + costs->wgmma_idle_sm_share * (work->mean_turns - work->turns);
    if (tile->arrange && work->turns < tile->resident)
        turns += costs->wgmma_crowding_share * (tile->resident - work->turns);
    const double block_starts = tj_wgmma_persists(tile) ? 1 : work->waves;

    double us = turns * main_loop_cycles(costs, problem, tile, work) / tj_cycles_per_us(gpu);
    us += work->waves * ending_us(costs, tile);
    if (tile->staged) us -= costs->wgmma_staged_saving_us * (work->waves - 1);
    return us + costs->wgmma_block_start_us * block_starts;
}

/* The time in which the busiest SM can fill all its stages. */
static double loading_us(const tj_costs *costs, const tj_problem *problem, const tj_tile *tile,
                         const tj_product_work *work) {
    const double stages = work->k / tile->block_k;
    const double bytes = work->turns * stages * (double)stage_bytes(problem, tile);
    const double refill_us = work->waves * stages * costs->wgmma_refill_us / (tile->stages - 1);
    return fmax(refill_us, bytes / costs->wgmma_intake_bytes_per_us);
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
    if (tj_wgmma_rounds_tokens(tile))
        us += costs->wgmma_fast_tokens_us + costs->wgmma_fast_tokens_factor * tokens_us;
    else if (tj_wgmma_arranges_in_fp8(problem, tile))
        us += costs->wgmma_arrange_fp8_us + costs->wgmma_arrange_fp8_factor * tokens_us;
    else if (tile->arrange)
        us += costs->wgmma_arrange_us + costs->wgmma_arrange_factor * tokens_us;
    if (tile->expand) us += costs->wgmma_expand_us + costs->wgmma_expand_factor * (double)problem->n * row_us;
    return us;
}

static double cost(const tj_costs *costs, const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile), *problem = &seen;
    const tj_product_work work = tj_product_work_of(costs, problem, gpu, tile, method(given, tile));
    const double start_us = work.starts_early ? costs->wgmma_early_start_us : costs->wgmma_start_us;
    const double run_bytes = (double)tj_row_bytes(problem->b, tile->block_k);
    const double memory_us = work.memory_us * (1 + costs->wgmma_run_start_bytes / run_bytes);
    const double sm_us =
        tj_overlapped(compute_us(costs, problem, gpu, tile, &work), loading_us(costs, problem, tile, &work));
    return work.launch_us + passes_us(costs, given, gpu, tile) + start_us + tj_overlapped(memory_us, sm_us);
}

const tj_family tj_wgmma_family = {
    .keys = TJ_KEY_BIT(split) | TJ_KEY_BIT(warps_n) | OWN_KEYS,
    .reads = reads,
    .resolve = resolve,
    .cost = cost,
    .kernel = kernel,
    .method = method,
    .launch = tj_wgmma_launch,
    .accepts = accepts,
    .passes = tj_wgmma_passes,
    .pass_bytes = tj_wgmma_pass_bytes,
    .write_header = write_header,
    .is_meant = is_meant,
};

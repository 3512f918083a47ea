/* The wgmma family: templates/wgmma/wgmma.cu. Its pairs, passes, launch and cost have files of their own. */
#include "codegen/families/wgmma_cost.h"
#include "codegen/families/wgmma_launch.h"
#include "codegen/families/wgmma_one_method.h"
#include "codegen/families/wgmma_operands.h"
#include "codegen/families/wgmma_shape.h"
#include "codegen/families/wgmma_sharing.h"
#include "codegen/tile_checks.h"

enum {
    LEAST_STAGES = 2,
    MOST_STAGES = 16,
    OTHER_REGISTERS = 28, /* of a consumer, beside those that grow with the tile */
    MOST_TRADED_REGISTERS = 240
};

/* The keys that no other family has. */
#define OWN_KEYS                                                                                                       \
    (TJ_KEY_BIT(arrange) | TJ_KEY_BIT(staged) | TJ_KEY_BIT(decode_k) | TJ_KEY_BIT(expand) | TJ_KEY_BIT(fast) |         \
     TJ_KEY_BIT(stream_k) | TJ_KEY_BIT(reorder) | TJ_KEY_BIT(gather) | TJ_KEY_BIT(shrink) | TJ_KEY_BIT(swap))

/* ---- A tile's resources. `problem` is the problem as multiplied ---- */

/* The rest of the Pipeline, and the table of rounded.cuh after it. */
static int64_t other_bytes(const tj_problem *problem, const tj_tile *tile) {
    enum { ENTRY_BYTES = 8, POWERS_OF_TWO = 32, OTHER_SCALES = 512 };
    const int entries = tj_has_power_of_two_scales(problem->b) ? POWERS_OF_TWO : OTHER_SCALES;
    const bool has_table = tj_wgmma_rounds_weights(problem, tile) && tj_has_fp4_elements(problem->b);
    return result_bytes(problem, tile) + (has_table ? entries * ENTRY_BYTES : 0);
}

/* A batch of instructions is prepared while the one before it is multiplied, where there is more than one. */
static int stepwise_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { OTHERS = 4 };
    const int rows = row_tiles(tile), tokens = wgmma_m(problem, tile);
    const int fragment_sets = rows * tile->block_k / teams(tile) > STEP ? 2 : 1;
    const int partial_sets = fragment_sets > 1 || tokens < tile->block_m ? 2 : 1;
    const int sums = rows * (tile->block_m / 2), partial_sums = partial_sets * tokens / 2;
    const int fragments = (fragment_sets + 1) * 2 * compute_bits(problem, tile);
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
    if (tj_is_routed(problem) && row_tiles(tile) > 1) per_row_tile += 12;
    return row_tiles(tile) * per_row_tile + OTHER_REGISTERS + for_options;
}

/* Loading scales or tokens takes more than driving TMA. */
static int producer_registers(const tj_problem *problem, const tj_tile *tile) {
    if (tj_is_on(tile->swap) && !tj_is_on(tile->gather)) return 40;
    const bool loads_scales = tj_has_block_scales(problem->b) && !(problem->prepare && tj_has_byte_scales(problem->b));
    const bool has_more_state = tj_is_on(tile->stream_k) || (tj_is_routed(problem) && tj_has_group_size(problem->b));
    if (loads_scales && has_more_state) return 64;
    return loads_scales || has_token_factors(problem) || tj_is_on(tile->gather) ? 56 : 40;
}

/* What a consumer has once the producers have given up what they do not need. */
static int registers_after_trade(const tj_problem *problem, const tj_tile *tile) {
    const int each = tj_register_limit(threads(tile), tile->resident);
    const int left = each * threads(tile) - producer_registers(problem, tile) * PRODUCER_THREADS;
    const int traded = left / (32 * tile->warps) / 8 * 8; /* they are handed out by eights */
    return (int)tj_max(each, tj_min(traded, MOST_TRADED_REGISTERS));
}

/* ---- Which tiles are legal ---- */

static bool is_meant(const tj_tile *written) { return (tj_tile_keys_set(written) & OWN_KEYS) != 0; }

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

static bool check_stream_k(const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_is_on(tile->stream_k) || tj_wgmma_persists(tile)) return true;
    return tj_refuse(refusal, TJ_KEY(stream_k), "teams or `split` divide K already. Use false.");
}

static bool check_shrink(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_is_on(tile->shrink)) return true;
    if (!tj_is_routed(problem)) return tj_refuse(refusal, TJ_KEY(shrink), "it is for groups. Use false.");
    if (tj_wgmma_arranges_in_fp8(problem, tile))
        return tj_refuse(refusal, TJ_KEY(shrink), "it is not for FP4 tokens that a pass rewrites as FP8. Use false.");
    if (height_grain(problem, tile) < tile->block_m) return true;
    return tj_refuse(refusal, TJ_KEY(shrink), "a tile of %d tokens has only one height for this pair. Use false.",
                     tile->block_m);
}

static bool check_swap(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_is_on(tile->swap)) return true;
    if (!has_token_factors(problem) || tj_formats[problem->b].scale_rows != STEP || problem->residual)
        return tj_refuse(refusal, TJ_KEY(swap),
                         "it is for FP8 tokens and weights in blocks, with no residual. Use false.");
    if (!tj_wgmma_persists(tile) || tile->staged || tj_is_on(tile->shrink))
        return tj_refuse(refusal, TJ_KEY(swap), "it excludes teams, `split`, `staged` and `shrink`. Use false.");
    if (tile->block_m == 16 * tile->warps && tile->block_n % STEP == 0 && tile->block_k == STEP) return true;
    return tj_refuse(
        refusal, TJ_KEY(swap),
        "it needs a BLOCK_M of 16 for each warp, a BLOCK_N of 128 or 256, and a BLOCK_K of 128. Use false.");
}

static int usual_warps(const tj_tile *tile) {
    if (tile->block_n == 64) return 4;
    return tile->block_n == 192 ? 12 : 8;
}

static int usual_decode_k(const tj_problem *problem, const tj_tile *tile) {
    if (is_stepwise(problem, tile)) return STEP;
    if (tj_has_group_size(problem->b) && threads(tile) * tile->resident > 512) return 32;
    const bool has_spare_registers = tile->warps <= 8 && tile->block_n <= 16 * tile->warps_n;
    return has_spare_registers ? 64 : 32;
}

/* All but `expand`, `arrange` and `stages`. */
static void set_defaults(const tj_problem *problem, tj_tile *tile) {
    tj_default(&tile->block_m, 128);
    tj_default(&tile->block_n, 128);
    tj_default(&tile->warps, usual_warps(tile));
    tj_default(&tile->warps_n, (int)tj_min(tile->warps, tj_round_up(tile->block_n, 64) / 16));
    tj_default(&tile->block_k, STEP * (int)tj_max(teams(tile), 1));
    tj_default(&tile->split, 1);
    tj_default(&tile->resident, 1);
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
    if (!tj_wgmma_persists(tile) && sums_bytes > tile->stages * (stage - state_bytes(problem, tile)))
        return tj_refuse(refusal, TJ_KEY(stages),
                         "the sums of the parts of K do not fit in the stages. Use more, or do not divide K.");
    return true;
}

/* With two factors to a sum and many slices of tokens, ptxas takes every register. Slower decoding, or a loop for each
 * height, then makes it spill a few. */
static bool hoards_factors(const tj_problem *problem, const tj_tile *tile) {
    if (!has_token_factors(problem) || folds_weight_scales(problem, tile)) return false;
    const bool decodes_slowly = tj_needs_decoding(problem->b) && !tj_is_on(tile->reorder);
    return tile->block_m / wgmma_m(problem, tile) + decodes_slowly + tj_is_on(tile->shrink) > 4;
}

/* What a consumer needs however small its tile is, where that is more than the estimate gives. */
static int least_registers(const tj_problem *problem, const tj_tile *tile) {
    if (hoards_factors(problem, tile)) return MOST_TRADED_REGISTERS;
    if (has_token_factors(problem) && tj_needs_decoding(problem->b)) return 128;
    if (tj_takes_parts_in_turn(problem, tile)) return 112;
    const bool has_switch =
        tj_is_on(tile->stream_k) || tj_is_on(tile->reorder) || tj_is_on(tile->gather) || tj_is_on(tile->shrink);
    return has_token_factors(problem) || has_switch ? 104 : 0;
}

/* ptxas holds each wgmma to the count that the kernel starts with, and also two heights whose sums are copied from one
 * to the other. */
static int starting_registers(const tj_problem *problem, const tj_tile *tile) {
    enum { BESIDE_TWO_HEIGHTS = 24 };
    const int of_one_instruction = wgmma_m(problem, tile) / 2 + OTHER_REGISTERS;
    if (!tj_is_on(tile->shrink) || is_stepwise(problem, tile)) return of_one_instruction;
    const int grain = height_grain(problem, tile), second_height = (tile->block_m - 1) / grain * grain;
    return row_tiles(tile) * (tile->block_m + second_height) / 2 + BESIDE_TWO_HEIGHTS;
}

static bool check_registers(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    const int needed = (int)tj_max(registers_needed(problem, tile), least_registers(problem, tile));
    return tj_check_registers(tile, starting_registers(problem, tile), tj_register_limit(threads(tile), tile->resident),
                              refusal) &&
           tj_check_registers(tile, needed, registers_after_trade(problem, tile), refusal);
}

static bool resolve(const tj_problem *given, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal) {
    tj_default(&tile->expand, false);
    if (!tj_wgmma_check_expand(given, tile, refusal)) return false;
    tj_default(&tile->arrange, tj_wgmma_usually_arranges(given, tile));
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    set_defaults(&seen, tile);
    return check_swap(&seen, tile, refusal) && tj_wgmma_check_operands(given, tile, refusal) &&
           check_staged(&seen, tile, refusal) && check_stream_k(tile, refusal) &&
           check_shape(&seen, gpu, tile, refusal) && check_shrink(&seen, tile, refusal) &&
           tj_wgmma_check_one_method(given, tile, refusal) && resolve_stages(&seen, gpu, tile, refusal) &&
           check_registers(&seen, tile, refusal);
}

/* ---- The kernel ---- */

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    /* arrange.cu decodes tokens eight at a time. */
    const bool reads_octets = tile->arrange && !tj_wgmma_arranges_in_fp8(problem, tile) && !tj_is_on(tile->reorder);
    return (tj_method){.compute = tj_wgmma_compute_type(problem, tile),
                       .split_step = tile->block_k,
                       .quantizing =
                           tj_wgmma_arrange_quantizes(problem, tile) ? TJ_QUANTIZED_BY_PASS : TJ_QUANTIZED_BY_QUANTIZER,
                       .alignments = {.a = reads_octets ? tj_octet_bytes(problem->a) : TJ_PIECE,
                                      .a_scale = 1,
                                      .b = TJ_PIECE,
                                      .b_scale = 1},
                       .copies_b = tile->expand,
                       .pass_gathers = tj_wgmma_rounds_tokens(tile)};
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
    return !decodes_steps || registers - registers_needed(problem, tile) >= SPARE_REGISTERS;
}

static tj_resources resources(const tj_problem *problem, const tj_tile *tile) {
    const int64_t shared_bytes = tile->stages * stage_bytes(problem, tile) + other_bytes(problem, tile);
    tj_resources needed = {.threads = threads(tile), .shared_bytes = (int)shared_bytes};
    const int each = tj_register_limit(threads(tile), tile->resident), traded = registers_after_trade(problem, tile);
    if (traded > each && registers_needed(problem, tile) + 64 > each) {
        needed.registers = traded;
        needed.producer_registers = producer_registers(problem, tile);
    }
    needed.in_parts = tj_takes_parts_in_turn(problem, tile);
    needed.early_scales = has_spare_registers(problem, tile);
    return needed;
}

static tj_kernel kernel(const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    tj_kernel made = tj_product_kernel(&seen, gpu, tile, method(given, tile), resources(&seen, tile));
    made.problem.a_scales = TILEJIT_SCALES_ROWS; /* only `arrange` reads block scales of a */
    /* Only mxfp4 has paths that this changes: tokens in E4M3, and the wide scales of stepwise sums. */
    made.problem.batch_invariant =
        given->batch_invariant && tj_is_mxfp4(seen.b) && (tj_is_mxfp4(made.problem.a) || is_stepwise(&seen, tile));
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
    tj_buffer_printf(source, " \\\n    X(%d, \"wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s {", tokens, tokens, k,
                     type, type);
    for (int i = 0; i < sums; i++) tj_buffer_printf(source, "%s%%%d", i ? ", " : "", i);
    tj_buffer_printf(source, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, %%%d", sums, sums + 1, sums + 2, sums + 3, sums + 4,
                     sums + 5);
    /* Neither operand is negated. Only the 16-bit forms can transpose the tokens, and they do not. */
    tj_buffer_printf(source, ", 1, 1%s;\"", tj_types[compute].bits == 16 ? ", 0" : "");
    for (int i = 0; i < sums; i++) tj_buffer_printf(source, ", \"+f\"(d[%d])", i);
    tj_buffer_printf(source, ")");
}

static void write_header(const tj_kernel *made, tj_buffer *source) {
    const int tokens = wgmma_m(&made->problem, &made->tile), grain = height_grain(&made->problem, &made->tile);
    tj_buffer_printf(source, "enum : int { REGISTERS = %d };\n", made->resources.registers);
    tj_buffer_printf(source, "enum : int { PRODUCER_REGISTERS = %d };\n", made->resources.producer_registers);
    tj_buffer_printf(source, "enum : int { EARLY_SCALES = %d };\n", made->resources.early_scales);
    tj_buffer_printf(source, "enum : int { IN_PARTS = %d };\n", made->resources.in_parts);
    tj_buffer_printf(source, "enum : int { BATCH_INVARIANT = %d };\n", made->problem.batch_invariant);
    tj_buffer_printf(source, "enum : int { WGMMA_TOKENS = %d };\n", tokens);
    tj_buffer_printf(source, "enum : int { HEIGHT_GRAIN = %d };\n", grain);
    tj_buffer_printf(source, "#define EACH_WGMMA(X, d)");
    for (int fewer = grain; fewer < tokens; fewer += grain) write_instruction(made->compute, fewer, source);
    write_instruction(made->compute, tokens, source);
    tj_buffer_printf(source, "\n");
}

const tj_family tj_wgmma_family = {
    .keys = TJ_KEY_BIT(split) | TJ_KEY_BIT(warps_n) | OWN_KEYS,
    .serves_every_m = true,
    .takes_turns = true,
    .reads = tj_wgmma_reads,
    .resolve = resolve,
    .cost = tj_wgmma_cost,
    .kernel = kernel,
    .method = method,
    .launch = tj_wgmma_launch,
    .accepts = tj_wgmma_accepts,
    .passes = tj_wgmma_passes,
    .pass_bytes = tj_wgmma_pass_bytes,
    .main_bytes = tj_turns_bytes,
    .spare_bytes = tj_sharing_bytes,
    .write_header = write_header,
    .is_meant = is_meant,
};

/* The wgmma family: templates/wgmma/wgmma.cu. Its pairs, passes, registers, launch and cost have files of their own. */
#include "codegen/config.h"
#include "codegen/families/wgmma_cost.h"
#include "codegen/families/wgmma_launch.h"
#include "codegen/families/wgmma_one_method.h"
#include "codegen/families/wgmma_operands.h"
#include "codegen/families/wgmma_registers.h"
#include "codegen/families/wgmma_shape.h"
#include "codegen/families/wgmma_sharing.h"
#include "codegen/tile_checks.h"

enum { LEAST_STAGES = 2, MOST_STAGES = 16 };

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
    const bool suits_weights = tj_formats[problem->b].scale_rows == STEP || tile->expand;
    if (!has_token_factors(problem) || !suits_weights || problem->residual)
        return tj_refuse(refusal, TJ_KEY(swap),
                         "it is for FP8 tokens in groups, with weights that are FP8 in blocks or expanded, and no "
                         "residual. Use false.");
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
    if (tj_has_group_size(problem->b)) {
        /* A tile with a loop for each of many heights has no room for wider results or for reshuffling weights. */
        const bool has_many_loops = tj_is_on(tile->shrink) && tile->block_m > 64;
        if (has_many_loops && (!problem->prepare || !tj_is_16_bit(problem->out))) return 32;
        if (threads(tile) * tile->resident > 512) return 32;
    }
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
           tj_wgmma_check_registers(&seen, tile, refusal);
}

/* ---- The kernel ---- */

static tj_method method(const tj_problem *problem, const tj_tile *tile) {
    /* arrange.cu decodes tokens eight at a time. */
    const bool reads_octets = tile->arrange && !tj_wgmma_arranges_in_fp8(problem, tile) && !tj_is_on(tile->reorder);
    return (tj_method){.compute = tj_wgmma_compute_type(problem, tile),
                       .k_block = tile->block_k,
                       .quantizing =
                           tj_wgmma_arrange_quantizes(problem, tile) ? TJ_QUANTIZED_BY_PASS : TJ_QUANTIZED_BY_QUANTIZER,
                       .alignments = {.a = reads_octets ? tj_octet_bytes(problem->a) : TJ_PIECE,
                                      .a_scale = 1,
                                      .b = TJ_PIECE,
                                      .b_scale = 1},
                       .copies_b = tile->expand,
                       .pass_gathers = tj_wgmma_rounds_tokens(problem, tile)};
}

static tj_resources resources(const tj_problem *problem, const tj_tile *tile) {
    const int64_t shared_bytes = tile->stages * stage_bytes(problem, tile) + other_bytes(problem, tile);
    tj_resources needed = {.threads = threads(tile), .shared_bytes = (int)shared_bytes};
    needed.in_parts = tj_takes_parts_in_turn(problem, tile);
    tj_wgmma_share_registers(problem, tile, &needed);
    return needed;
}

/* It does for mxfp4 tokens in E4M3, for mxfp4's wide scales in stepwise sums, and where int4 would be stepwise. */
static bool invariance_changes_code(tj_problem problem, const tj_tile *tile) {
    problem.batch_invariant = false;
    if (tj_is_mxfp4(problem.b) && tj_is_mxfp4(tj_product_a(&problem))) return true;
    return (tj_is_mxfp4(problem.b) || tj_has_group_size(problem.b)) && is_stepwise(&problem, tile);
}

static tj_kernel kernel(const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile) {
    const tj_problem seen = tj_wgmma_as_multiplied(given, tile);
    tj_kernel made = tj_product_kernel(&seen, gpu, tile, method(given, tile), resources(&seen, tile));
    made.problem.a_scales = TILEJIT_SCALES_ROWS; /* only `arrange` reads block scales of a */
    made.problem.batch_invariant = given->batch_invariant && invariance_changes_code(seen, tile);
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

/* What sizes the shared memory and the registers is worked out here alone, so the kernel cannot disagree. */
static void write_header(const tj_kernel *made, tj_buffer *source) {
    const tj_tile *tile = &made->tile;
    const tj_problem seen = tj_wgmma_as_multiplied(&made->problem, tile), *problem = &seen;
    const int tokens = wgmma_m(problem, tile), grain = height_grain(problem, tile);
    tj_write_constant("REGISTERS", made->resources.registers, source);
    tj_write_constant("PRODUCER_REGISTERS", made->resources.producer_registers, source);
    tj_write_constant("ELEMENT_WARPS", element_warps(problem, tile), source);
    tj_write_constant("EARLY_SCALES", made->resources.early_scales, source);
    tj_write_constant("IN_PARTS", made->resources.in_parts, source);
    tj_write_constant("BATCH_INVARIANT", problem->batch_invariant, source);
    tj_write_constant("STEPWISE", is_stepwise(problem, tile), source);
    tj_write_constant("FOLDED", folds_weight_scales(problem, tile), source);
    tj_write_constant("FACTOR_PLANES", (int)tj_max(factor_planes(problem, tile), 1), source);
    tj_write_constant("SCALE_WORDS", scale_words(problem, tile), source);
    tj_write_constant("STEP_GROUPS", step_groups(problem), source);
    tj_write_constant("FUSES_INT4", fuses_int4(problem, tile), source);
    tj_write_constant("WGMMA_TOKENS", tokens, source);
    tj_write_constant("HEIGHT_GRAIN", grain, source);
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
    .gathering_pays = tj_wgmma_gathering_pays,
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

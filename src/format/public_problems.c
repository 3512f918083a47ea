/* Problems from the public structs, and back. */
#include "format/problem.h"

#include "support/sized.h"

#include <inttypes.h>

/* For the initializer of a problem or of a public struct, which all have these fields. */
#define GROUP_KEYS_OF(from) .group_size = (from).group_size, .b_scale_type = (from).b_scale_type, .zeros = (from).zeros

static int64_t first_m(int64_t min_m) { return min_m ? min_m : 1; }
static int64_t last_m(int64_t max_m) { return max_m ? tj_min(max_m, TJ_MAX_DIMENSION) : TJ_MAX_DIMENSION; }

static tilejit_status check_reserved(int32_t reserved) {
    if (!reserved) return TILEJIT_OK;
    return TJ_INVALID("reserved: it is set, but is newer than this library. Upgrade tilejit.");
}

static tilejit_status check_switch(const char *name, int64_t value) {
    return value == 0 || value == 1 ? TILEJIT_OK : TJ_INVALID("%s: %" PRId64 " is neither 0 nor 1", name, value);
}

/* To a caller with a prepared buffer, the layouts describe nothing. */
static tilejit_status normalize_given(tj_problem *problem, int64_t prepared) {
    TJ_TRY(check_switch("prepared", prepared));
    problem->prepare = (int)prepared;
    if (prepared) {
        problem->b_scales = TILEJIT_SCALES_ROWS;
        problem->b_layout = TILEJIT_WEIGHTS_NK;
    }
    return tj_problem_normalize(problem);
}

tilejit_status tj_problem_from_gemm(const tilejit_gemm *gemm, tj_problem *problem) {
    tilejit_gemm given;
    TJ_TRY(tj_sized_copy("tilejit_gemm", gemm, &given, sizeof given));
    TJ_TRY(check_reserved(given.reserved));
    TJ_TRY(check_switch("residual", given.residual));
    *problem = (tj_problem){.op = TJ_OP_GEMM,
                            .m_first = first_m(given.min_m),
                            .m = last_m(given.max_m),
                            .n = given.n,
                            .k = given.k,
                            .batch = given.batch,
                            .groups = given.groups,
                            .a = given.a,
                            .b = given.b,
                            .out = given.out,
                            .quantize_a = given.quantize_a,
                            .scale_rule = given.scale_rule,
                            .a_scales = given.a_scales,
                            .b_scales = given.b_scales,
                            .b_layout = given.b_layout,
                            .epilogue = given.epilogue,
                            .precision = given.precision,
                            .batch_invariant = given.batch_invariant,
                            .masked = given.masked,
                            .residual = (int)given.residual,
                            GROUP_KEYS_OF(given)};
    return normalize_given(problem, given.prepared);
}

tilejit_status tj_problem_from_quantize(const tilejit_quantize *quantize, tj_op op, tj_problem *problem) {
    tilejit_quantize given;
    TJ_TRY(tj_sized_copy("tilejit_quantize", quantize, &given, sizeof given));
    *problem = (tj_problem){.op = op,
                            .m_first = first_m(given.min_m),
                            .m = last_m(given.max_m),
                            .k = given.k,
                            .batch = given.batch,
                            .align = given.align,
                            .a = given.from,
                            .to = given.to,
                            .a_scales = given.scales,
                            .scale_rule = given.scale_rule,
                            GROUP_KEYS_OF(given)};
    return tj_problem_normalize(problem);
}

tilejit_status tj_problem_from_moe(const tilejit_moe *moe, tj_problem *problem) {
    tilejit_moe given;
    TJ_TRY(tj_sized_copy("tilejit_moe", moe, &given, sizeof given));
    TJ_TRY(check_reserved(given.reserved));
    TJ_TRY(check_switch("batch_invariant", given.batch_invariant));
    *problem = (tj_problem){.op = TJ_OP_MOE,
                            .m_first = first_m(given.min_m),
                            .m = last_m(given.max_m),
                            .n = given.n,
                            .k = given.k,
                            .groups = given.groups,
                            .top_k = given.top_k,
                            .a = given.a,
                            .b = given.b,
                            .out = given.out,
                            .quantize_a = given.quantize_a,
                            .scale_rule = given.scale_rule,
                            .b_scales = given.b_scales,
                            .b_layout = given.b_layout,
                            .epilogue = given.epilogue,
                            .precision = given.precision,
                            .batch_invariant = (int)given.batch_invariant,
                            GROUP_KEYS_OF(given)};
    return normalize_given(problem, given.prepared);
}

/* `b` is unchecked: if it has no pair, normalizing says what is wrong with it. */
static tilejit_format any_a_for(tilejit_format b) {
    for (int i = 0; i < tj_pair_count(); i++)
        if (tj_pair_at(i).b == b) return tj_pair_at(i).a;
    return TILEJIT_BF16;
}

tilejit_status tj_problem_from_weights(const tilejit_weights *weights, tj_problem *problem) {
    tilejit_weights given;
    TJ_TRY(tj_sized_copy("tilejit_weights", weights, &given, sizeof given));
    TJ_TRY(check_reserved(given.reserved));
    if (given.matrices < 0 || given.matrices > TJ_MAX_DIMENSION)
        return TJ_INVALID("matrices: %" PRId64 " is out of range. Use 0 to %" PRId64 ".", given.matrices,
                          TJ_MAX_DIMENSION);
    *problem = (tj_problem){.m = 1,
                            .n = given.n,
                            .k = given.k,
                            .batch = given.matrices,
                            .a = any_a_for(given.b),
                            .b = given.b,
                            .b_scales = given.b_scales,
                            .b_layout = given.b_layout,
                            .prepare = 1,
                            GROUP_KEYS_OF(given)};
    TJ_TRY(tj_problem_normalize(problem));
    problem->op = TJ_OP_PREPARE;
    return TILEJIT_OK;
}

tilejit_weights tj_weights_of(const tj_problem *product) {
    const tj_problem original = tj_unprepared(product);
    return (tilejit_weights){.size = sizeof(tilejit_weights),
                             .n = original.n,
                             .k = original.k,
                             .matrices = tj_b_matrices(&original),
                             .b = original.b,
                             .b_scales = original.b_scales,
                             .b_layout = original.b_layout,
                             GROUP_KEYS_OF(original)};
}

tilejit_moe tj_moe_of(const tj_problem *problem) {
    return (tilejit_moe){.size = sizeof(tilejit_moe),
                         .min_m = problem->m_first,
                         .max_m = tj_max(problem->m, 1),
                         .n = problem->n,
                         .k = problem->k,
                         .groups = problem->groups,
                         .top_k = problem->top_k,
                         .a = problem->a,
                         .b = problem->b,
                         .out = problem->out,
                         .quantize_a = problem->quantize_a,
                         .scale_rule = problem->scale_rule,
                         .b_scales = problem->b_scales,
                         .b_layout = problem->b_layout,
                         .epilogue = problem->epilogue,
                         .prepared = problem->prepare,
                         .precision = problem->precision,
                         .batch_invariant = problem->batch_invariant,
                         GROUP_KEYS_OF(*problem)};
}

tilejit_gemm tj_gemm_of(const tj_problem *problem) {
    return (tilejit_gemm){.size = sizeof(tilejit_gemm),
                          .min_m = problem->m_first,
                          .max_m = tj_max(problem->m, 1),
                          .n = problem->n,
                          .k = problem->k,
                          .batch = problem->batch,
                          .groups = problem->groups,
                          .a = problem->a,
                          .b = problem->b,
                          .out = problem->out,
                          .quantize_a = problem->quantize_a,
                          .scale_rule = problem->scale_rule,
                          .a_scales = problem->a_scales,
                          .b_scales = problem->b_scales,
                          .b_layout = problem->b_layout,
                          .epilogue = problem->epilogue,
                          .prepared = problem->prepare,
                          .precision = problem->precision,
                          .batch_invariant = problem->batch_invariant,
                          .masked = problem->masked,
                          .residual = problem->residual,
                          GROUP_KEYS_OF(*problem)};
}

tilejit_quantize tj_quantize_of(const tj_problem *problem) {
    return (tilejit_quantize){.size = sizeof(tilejit_quantize),
                              .min_m = problem->m_first,
                              .max_m = tj_max(problem->m, 1),
                              .k = problem->k,
                              .batch = problem->batch,
                              .align = problem->align,
                              .from = problem->a,
                              .to = problem->to,
                              .scales = problem->a_scales,
                              .scale_rule = problem->scale_rule,
                              GROUP_KEYS_OF(*problem)};
}

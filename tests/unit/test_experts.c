/* Expert layers on the host: the reference, a trial's check, and plans under the fake driver. */
#include "faults.h"
#include "format/reference.h"
#include "problems.h"
#include "runtime/plan.h"
#include "tuning/layer_check.h"

#include <math.h>

enum { M = 5, GROUPS = 3, TOP_K = 2, N = 128, K = 96, ROOM = 1 << 16 };
#define SIZES "op=moe m=5 groups=3 top_k=2 n=128 k=96 "

static const char *const layers[] = {
    SIZES "a=bf16 b=mxfp4 epilogue=swiglu-oss", SIZES "a=f16 b=nvfp4 b_scales=128x4 b_layout=kn out=f32",
    SIZES "a=bf16 b=nvfp4 quantize_a=nvfp4",    SIZES "a=f16 b=mxfp4 b_scales=aiter quantize_a=mxfp4 scale_rule=floor",
    SIZES "a=bf16 b=mxfp4 quantize_a=fp8-row",  SIZES "a=bf16 b=fp8-row quantize_a=fp8-row",
};

/* A trial's operands, whole. */
static struct {
    tj_operands operands;
    tilejit_moe moe;
    tilejit_moe_args args;
    int32_t ids[M][TOP_K];
    float weights[M][TOP_K], out[M * K];
    uint16_t a[M * K];
    _Alignas(256) uint8_t elements[TJ_PROJECTION_COUNT][ROOM], scales[TJ_PROJECTION_COUNT][ROOM], workspace[ROOM];
} call;

static const tj_random_operand *weights_of(tj_projection projection) {
    return projection == TJ_GATE_UP ? &call.operands.b : &call.operands.down;
}

/* The weights from `expert` on. */
static tilejit_gemm_args projection_from(tj_projection projection, int64_t expert) {
    const tj_random_operand *b = weights_of(projection);
    return (tilejit_gemm_args){.size = sizeof(tilejit_gemm_args),
                               .a_global_scale = call.operands.a.global_scale ? &call.operands.a.global_scale : NULL,
                               .b = call.elements[projection] + expert * b->element_bytes,
                               .b_scale = call.scales[projection] + expert * b->scale_bytes,
                               .b_global_scale = b->global_scale ? &b->global_scale : NULL};
}

static const tj_problem *draw(const char *words) {
    const tj_problem layer = problem_of(words);
    ASSERT_OK(tj_operands_describe(&layer, 3, &call.operands));
    call.moe = tj_moe_of(&layer);
    call.moe.min_m = 0;
    call.args = (tilejit_moe_args){.size = sizeof call.args,
                                   .m = M,
                                   .a = call.a,
                                   .topk_ids = call.ids,
                                   .topk_weights = call.weights,
                                   .out = call.out,
                                   .workspace = call.workspace,
                                   .workspace_bytes = ROOM};
    tj_noise_read(&call.operands.a.elements, 0, sizeof call.a, call.a);
    for (int token = 0; token < M; ++token) tj_draw_choices(&layer, token, call.ids[token], call.weights[token]);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; ++projection) {
        tj_noise_read(&weights_of(projection)->elements, 0, ROOM, call.elements[projection]);
        tj_noise_read(&weights_of(projection)->scales, 0, ROOM, call.scales[projection]);
        const tilejit_gemm_args product = projection_from(projection, 0);
        tj_set_projection(&call.args, projection, &product);
    }
    return &call.operands.problem;
}

/* ---- The reference ---- */

/* One token through one expert, as two plain products. */
static void through_expert(const uint16_t *token, int64_t expert, void *out) {
    const tilejit_moe *moe = &call.moe;
    tilejit_gemm gemm = {.size = sizeof gemm,
                         .n = N,
                         .k = K,
                         .a = moe->a,
                         .b = moe->b,
                         .quantize_a = moe->quantize_a,
                         .scale_rule = moe->scale_rule,
                         .b_scales = moe->b_scales,
                         .b_layout = moe->b_layout,
                         .epilogue = moe->epilogue};
    uint16_t hidden[N / 2];
    tilejit_gemm_args up = projection_from(TJ_GATE_UP, expert), down = projection_from(TJ_DOWN, expert);
    up.m = down.m = 1;
    up.a = token;
    down.a = up.out = hidden;
    down.out = out;
    ASSERT_OK(tilejit_reference_gemm(&gemm, &up));
    gemm.n = K;
    gemm.k = N / 2;
    gemm.out = moe->out;
    gemm.epilogue = TILEJIT_EPILOGUE_NONE;
    ASSERT_OK(tilejit_reference_gemm(&gemm, &down));
}

START_TEST(a_layer_is_the_weighted_sum_of_each_choice_on_its_own) {
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        const tilejit_format out = draw(layers[i])->out;
        call.ids[1][1] = call.ids[1][0];
        call.ids[2][0] = call.ids[3][0] = -1;
        call.ids[3][1] = GROUPS;
        call.weights[2][0] = NAN;
        ASSERT_OK(tilejit_reference_moe(&call.moe, &call.args));

        uint8_t wanted[sizeof call.out], term[K * sizeof(float)];
        for (int64_t token = 0; token < M; ++token) {
            double sums[K] = {0};
            for (int j = 0; j < TOP_K; ++j) {
                if (call.ids[token][j] < 0 || call.ids[token][j] >= GROUPS) continue;
                through_expert(call.a + token * K, call.ids[token][j], term);
                for (int c = 0; c < K; ++c)
                    sums[c] += call.weights[token][j] * tj_load_float(out, term + tj_row_bytes(out, c));
            }
            for (int c = 0; c < K; ++c) tj_store_float(out, sums[c], wanted + tj_row_bytes(out, token * K + c));
        }
        ck_assert_double_ne(tj_load_float(out, wanted), 0);
        ck_assert_msg(memcmp((uint8_t *)call.out, wanted, (size_t)tj_row_bytes(out, (int64_t)M * K)) == 0, "%s",
                      layers[i]);
    }
}
END_TEST

START_TEST(strides_other_types_and_an_output_over_the_tokens_give_the_same_bits) {
    draw(layers[0]);
    int64_t ids[M][TOP_K + 1] = {{0}};
    uint16_t weights[M][TOP_K + 3] = {{0}}, tokens[M][K + 1];
    for (int64_t token = 0; token < M; ++token) {
        memcpy(tokens[token], call.a + token * K, K * sizeof *call.a);
        for (int j = 0; j < TOP_K; ++j) {
            ids[token][j] = call.ids[token][j];
            call.weights[token][j] = (float)(token - j) / 4;
            tj_store_float(TILEJIT_BF16, call.weights[token][j], &weights[token][j]);
        }
    }
    ASSERT_OK(tilejit_reference_moe(&call.moe, &call.args));

    tilejit_moe_args args = call.args;
    args.a = args.out = tokens;
    args.a_row_stride = args.out_row_stride = sizeof *tokens;
    args.topk_ids = ids;
    args.topk_ids_row_stride = sizeof *ids;
    args.topk_id_bytes = sizeof **ids;
    args.topk_weights = weights;
    args.topk_weights_row_stride = sizeof *weights;
    args.topk_weights_format = TILEJIT_BF16;
    args.down_a_global_scale = &(float){7}; /* with nothing to quantize, it must change nothing */
    ASSERT_OK(tilejit_reference_moe(&call.moe, &args));
    for (int64_t token = 0; token < M; ++token)
        ck_assert_mem_eq(tokens[token], (uint16_t *)call.out + token * K, K * sizeof **tokens);
}
END_TEST

#define ASSERT_REFUSED(change, words)                                                                                  \
    do {                                                                                                               \
        draw(layers[2]);                                                                                               \
        call.args.change;                                                                                              \
        ASSERT_FAILS(tilejit_reference_moe(&call.moe, &call.args), TILEJIT_ERROR_INVALID, words);                      \
    } while (0)

START_TEST(a_bad_argument_is_named_as_the_layer_spells_it) {
    ASSERT_REFUSED(m = M + 1, "m: 6 is outside");
    ASSERT_REFUSED(topk_ids = NULL, "topk_ids: the pointer is NULL");
    ASSERT_REFUSED(topk_id_bytes = 2, "topk_id_bytes: ");
    ASSERT_REFUSED(topk_weights_format = TILEJIT_NVFP4, "topk_weights_format: ");
    ASSERT_REFUSED(out_row_stride = K, "out_row_stride: ");
    ASSERT_REFUSED(gate_up = NULL, "gate_up: the pointer is NULL");
    ASSERT_REFUSED(down_scale = NULL, "down_scale: the pointer is NULL");
    ASSERT_REFUSED(down_batch_stride = -1, "down_batch_stride: ");
    ASSERT_REFUSED(gate_up_bias = call.workspace + 1, "gate_up_bias: ");
    ASSERT_REFUSED(down_a_global_scale = (const float *)(call.a + 1), "down_a_global_scale: ");
}
END_TEST

/* ---- A trial's check ---- */

static tilejit_status read_output(void *unused, int64_t offset, int64_t bytes, void *to) {
    (void)unused;
    memcpy(to, (uint8_t *)call.out + offset, (size_t)bytes);
    return TILEJIT_OK;
}

static tilejit_status read_workspace(void *unused, int64_t offset, int64_t bytes, void *to) {
    (void)unused;
    memcpy(to, call.workspace + offset, (size_t)bytes);
    return TILEJIT_OK;
}

static tilejit_status check(void) {
    double error = 0;
    const tilejit_precision precisions[] = {call.operands.problem.precision, call.operands.problem.precision};
    return tj_layer_check(&call.operands, precisions, read_output, read_workspace, NULL, &error);
}

START_TEST(a_trial_passes_the_reference_and_fails_one_wrong_weight_or_row) {
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        const tj_problem *layer = draw(layers[i]);
        ASSERT_OK(tj_moe_arguments(layer, &call.args, &call.args));
        const tj_problem gate_up = tj_projection_problem(layer, TJ_GATE_UP);
        const tilejit_gemm gemm = tj_gemm_of(&gate_up);
        const tilejit_gemm_args args = tj_projection_arguments(layer, &call.args, TJ_GATE_UP);
        tj_route_on_host(layer, &call.args);
        ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
        ASSERT_OK(tilejit_reference_moe(&call.moe, &call.args));
        ASSERT_OK(check());

        call.weights[M - 1][1] *= 1.25F;
        ASSERT_OK(tilejit_reference_moe(&call.moe, &call.args));
        ASSERT_FAILS(check(), TILEJIT_ERROR_WRONG_RESULT, "outputs");
        memset(args.out, 0, N);
        ASSERT_FAILS(check(), TILEJIT_ERROR_WRONG_RESULT, "activations");
    }
}
END_TEST

/* ---- Plans ---- */

START_TEST(a_plan_is_four_launches_within_one_workspace_and_leaks_nothing) {
    const fake_cuda *cuda = use_fake_cuda();
    tilejit_context *context = NULL;
    tilejit_plan *plan = NULL;
    tilejit_plan_options options = {.size = sizeof options, .tile = "{kernel: mma, BLOCK_M: 16, BLOCK_N: 32}"};
    draw(layers[0]);
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ASSERT_OK(tilejit_plan_moe(context, &call.moe, &options, &plan));
    ck_assert_ptr_nonnull(strstr(tilejit_plan_tile(plan, M), "BLOCK_M: 16"));
    const size_t needed = call.args.workspace_bytes = tilejit_plan_workspace(plan, M);
    ASSERT_OK(tilejit_execute_moe(plan, &call.args, NULL));
    call.args.workspace_bytes = needed - 1;
    ASSERT_FAILS(tilejit_execute_moe(plan, &call.args, NULL), TILEJIT_ERROR_INVALID, "workspace: ");
    call.args.m = 0;
    ASSERT_OK(tilejit_execute_moe(plan, &call.args, NULL));
    ASSERT_FAILS(tilejit_execute_gemm(plan, NULL, NULL), TILEJIT_ERROR_INVALID, "plan: ");
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), 4);
    tilejit_plan_destroy(plan);

    options.max_workspace = (int64_t)needed - 1;
    ASSERT_FAILS(tilejit_plan_moe(context, &call.moe, &options, &plan), TILEJIT_ERROR_INVALID, "max_workspace: ");
    options.max_workspace = (int64_t)needed;
    for (int after = 0, failed = true; failed; ++after) {
        fail_allocation(after);
        const tilejit_status status = tilejit_plan_moe(context, &call.moe, &options, &plan);
        failed = allocation_failed();
        ck_assert(plan ? status == TILEJIT_OK : failed);
        tilejit_plan_destroy(plan);
    }
    /* The quantizers' room counts towards the limit too. */
    call.moe.quantize_a = TILEJIT_MXFP4;
    ASSERT_FAILS(tilejit_plan_moe(context, &call.moe, &options, &plan), TILEJIT_ERROR_INVALID, "max_workspace: ");
    tilejit_context_destroy(context);
    ck_assert_int_eq(cuda->resources(), 0);
}
END_TEST

START_TEST(a_single_token_takes_two_launches_unless_it_is_misaligned) {
    const fake_cuda *cuda = use_fake_cuda();
    tilejit_context *context = NULL;
    tilejit_plan *plan = NULL;
    draw(layers[0]);
    call.moe.min_m = call.moe.max_m = call.args.m = 1;
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ASSERT_OK(tilejit_plan_moe(context, &call.moe, NULL, &plan));
    call.args.a = call.elements[TJ_DOWN]; /* any aligned address, since nothing runs */
    ASSERT_OK(tilejit_execute_moe(plan, &call.args, NULL));
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), 2);
    call.args.a = call.elements[TJ_DOWN] + sizeof call.a[0];
    ASSERT_OK(tilejit_execute_moe(plan, &call.args, NULL));
    ck_assert_int_ge(cuda->calls("cuLaunchKernelEx"), 2 + 4);
    tilejit_plan_destroy(plan);
    tilejit_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("experts", a_layer_is_the_weighted_sum_of_each_choice_on_its_own,
                    strides_other_types_and_an_output_over_the_tokens_give_the_same_bits,
                    a_bad_argument_is_named_as_the_layer_spells_it,
                    a_trial_passes_the_reference_and_fails_one_wrong_weight_or_row,
                    a_plan_is_four_launches_within_one_workspace_and_leaks_nothing,
                    a_single_token_takes_two_launches_unless_it_is_misaligned);
}

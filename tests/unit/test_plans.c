/* Plans of products and what they launch, against the fake driver and a compiler that takes no time. */
#include "problems.h"

#include "faults.h"
#include "runtime/plan.h"
#include "support/file.h"
#include "tuning/planning.h"

#define LAYER "a=bf16 b=nvfp4 n=4096 k=4096 m=1"
#define WGMMA "{kernel: wgmma, BLOCK_M: 64, BLOCK_N: 128, arrange: false"

static const fake_cuda *cuda;
static tilejit_context *context;
static tilejit_plan *plan;

/* Nothing reads or writes it, so it stands for every buffer. */
static _Alignas(256) unsigned char memory[256];

static void stop(void) {
    tilejit_plan_destroy(plan);
    tilejit_context_destroy(context);
    plan = NULL;
    context = NULL;
}

/* A new context on this test's cache, as a new process would make. `records` may be NULL. */
static void start(bool may_compile, const char *records) {
    stop();
    cuda = use_fake_cuda();
    record_log();
    const char *tuning_file = records ? scratch_path("tuning.yaml") : NULL;
    if (records) ASSERT_OK(tj_file_write(tuning_file, records, strlen(records)));
    context = fake_context(scratch_path("cache"), tuning_file, may_compile);
}

static tilejit_status plan_for(const char *words, int64_t max_m, const char *tile, int64_t max_workspace) {
    tilejit_plan_destroy(plan);
    tj_problem problem = problem_of(words);
    problem.m = max_m;
    const tilejit_plan_options options = {.size = sizeof options, .tile = tile, .max_workspace = max_workspace};
    return plan_as_a_caller(context, &problem, &options, &plan);
}

static tilejit_gemm_args call_of(int64_t m) {
    return (tilejit_gemm_args){.size = sizeof(tilejit_gemm_args),
                               .m = m,
                               .a = memory,
                               .a_scale = memory,
                               .b = memory,
                               .b_scale = memory,
                               .out = memory,
                               .workspace = memory,
                               .workspace_bytes = tilejit_plan_workspace(plan, m)};
}

static fake_launch launch_of(tilejit_gemm_args args) {
    ASSERT_OK(tilejit_execute_gemm(plan, &args, NULL));
    return cuda->last_launch();
}

#define RECORD(m, tile) "- {problem: {a: bf16, b: nvfp4, n: 4096, k: 4096, m: " #m "}, tile: " tile "}\n"
#define RECORDS(list) "version: 1\nrecords:\n" list

/* Four rows with one operand out of line, which the error has to name. */
static const char *misalign(int which, tilejit_gemm_args *args) {
    *args = call_of(4);
    const struct {
        const char *name;
        const void **pointer;
        int64_t *stride, packed, by;
    } operands[] = {{"a: ", &args->a, &args->a_row_stride, 8192, 2},
                    {"b: ", &args->b, &args->b_row_stride, 2048, 8},
                    {"b_scale: ", &args->b_scale, &args->b_scale_row_stride, 256, 1}};
    if (which % 2)
        *operands[which / 2].stride = operands[which / 2].packed + operands[which / 2].by;
    else
        *operands[which / 2].pointer = memory + operands[which / 2].by;
    return operands[which / 2].name;
}

enum { MISALIGNMENTS = 6 };

START_TEST(misaligned_operands_go_to_the_fallback_and_are_an_error_with_an_explicit_tile) {
    tilejit_gemm_args args;
    start(true, RECORDS(RECORD(4, "{kernel: direct}")));
    ASSERT_OK(plan_for(LAYER, 4, NULL, 0));
    ck_assert_str_eq(launch_of(call_of(4)).kernel, "tilejit_direct");
    for (int i = 0; i < MISALIGNMENTS; ++i) {
        misalign(i, &args);
        ck_assert_str_eq(launch_of(args).kernel, "tilejit_mma");
    }

    ASSERT_OK(plan_for(LAYER, 4, "{kernel: direct}", 0));
    const int launches = cuda->calls("cuLaunchKernelEx");
    for (int i = 0; i < MISALIGNMENTS; ++i) {
        const char *operand = misalign(i, &args);
        ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "no tile or an mma tile");
        ck_assert_ptr_eq(strstr(tilejit_last_error(), operand), tilejit_last_error());
    }
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), launches);

    /* A stride that is never applied, and the output, may be anything. */
    args = call_of(1);
    args.a_row_stride = 8194;
    args.out = memory + 2;
    ck_assert_str_eq(launch_of(args).kernel, "tilejit_direct");
    stop();
}
END_TEST

START_TEST(split_shapes_the_launch_of_one_kernel) {
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER, 64, WGMMA "}", 0));
    const fake_launch whole = launch_of(call_of(64));
    ASSERT_OK(plan_for(LAYER, 64, WGMMA ", split: 3}", 0));
    const fake_launch split = launch_of(call_of(64));
    ck_assert(whole.blocks == 32 && whole.cluster == 1 && split.blocks == 96 && split.cluster == 3);
    ck_assert_int_eq(cuda->calls("cuModuleLoadData"), 1);
    stop();
}
END_TEST

START_TEST(a_gpu_with_fewer_sms_needs_the_same_kernels_and_launches_fewer_blocks) {
    const char *records = RECORDS(RECORD(8192, WGMMA "}"));
    start(true, records);
    ASSERT_OK(plan_for(LAYER, 8192, NULL, 0));
    ck_assert_int_eq(launch_of(call_of(8192)).blocks, 132);
    setenv("FAKE_CUDA_SMS", "16", 1);
    start(false, records);
    ASSERT_OK(plan_for(LAYER, 8192, NULL, 0));
    ck_assert_int_eq(launch_of(call_of(8192)).blocks, 16);
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, ""), 0);
    stop();
}
END_TEST

START_TEST(cached_kernels_stand_in_for_missing_ones_with_one_warning) {
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER, 1, "{kernel: mma}", 0));
    start(false, NULL);
    ASSERT_OK(plan_for(LAYER, 8192, NULL, 0));
    for (int64_t m = 1; m <= 8192; m *= 2) {
        ck_assert_str_eq(launch_of(call_of(m)).kernel, "tilejit_mma");
        ck_assert_ptr_nonnull(strstr(tilejit_plan_tile(plan, m), "kernel: mma"));
    }
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, ""), 1);
    ck_assert_int_eq(
        logged(TILEJIT_LOG_WARN, "tilejit warm op=gemm a=bf16 b=nvfp4 out=bf16 m=1..8192 n=4096 k=4096 --gpu h100"), 1);

    /* Nothing stands in for a tile that was asked for. */
    ASSERT_FAILS(plan_for(LAYER, 8, "{kernel: direct}", 0), TILEJIT_ERROR_NOT_CACHED, "--gpu h100 --tile FILE");
    stop();
}
END_TEST

START_TEST(a_layer_that_was_warmed_for_more_tokens_serves_one_with_its_quick_kernels) {
#define EXPERTS "op=moe a=bf16 b=nvfp4 prepare=yes groups=64 top_k=4 n=2048 k=2048 "
    start(true, NULL);
    ASSERT_OK(plan_for(EXPERTS "m=200", 200, NULL, 0));
    start(false, NULL);
    ASSERT_OK(plan_for(EXPERTS "m=1", 200, NULL, 0));
    ck_assert_int_ge(logged(TILEJIT_LOG_WARN, "few_gate_up"), 1);
    ck_assert_ptr_nonnull(strstr(tilejit_plan_tile(plan, 1), "gather: true"));
    stop();
#undef EXPERTS
}
END_TEST

START_TEST(a_batch_invariant_plan_copies_a_misaligned_a_and_refuses_such_a_b) {
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER " batch_invariant=yes", 4, NULL, 0));
    tilejit_gemm_args args;
    for (int i = 0; i < 2; ++i) {
        misalign(i, &args);
        const int launches = cuda->calls("cuLaunchKernelEx");
        ck_assert_str_eq(launch_of(args).kernel, "tilejit_wgmma");
        ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), launches + 2);
    }
    const int launches = cuda->calls("cuLaunchKernelEx");
    args.workspace = NULL;
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "workspace of 32768 bytes");
    misalign(2, &args);
    args.a = memory + 2;
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "b: a wgmma tile needs");
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), launches);

    ASSERT_OK(plan_for(LAYER " batch_invariant=yes", 4, NULL, 1));
    ck_assert_uint_eq(tilejit_plan_workspace(plan, 4), 0);
    ck_assert_str_eq(launch_of(call_of(4)).kernel, "tilejit_wgmma");
    stop();
}
END_TEST

START_TEST(a_masked_call_quantizes_once_and_launches_only_the_rungs_that_its_capacity_allows) {
    start(true, NULL);
    ASSERT_OK(plan_for("a=bf16 quantize_a=fp8-row b=fp8-row masked=yes batch=16 n=4096 k=4096 m=1", 1024, NULL, 0));
    ck_assert_int_ge(plan->count, 3);
    for (int i = 0; i < plan->count; ++i) {
        tilejit_gemm_args args = call_of(plan->rungs[i].m_last);
        ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "counts: a masked product needs");
        args.counts = (const int32_t *)memory;
        const int launches = cuda->calls("cuLaunchKernelEx");
        launch_of(args);
        ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), launches + 2 + i);
    }
    stop();
}
END_TEST

START_TEST(a_residual_or_counts_that_the_plan_does_not_expect_are_refused) {
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER, 4, NULL, 0));
    tilejit_gemm_args args = call_of(4);
    args.residual = memory;
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "planned without one");
    args = call_of(4);
    args.counts = (const int32_t *)memory;
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "not masked");
    stop();
}
END_TEST

START_TEST(a_plan_whose_fallback_is_missing_serves_aligned_operands) {
    const char *records = RECORDS(RECORD(1, "{kernel: direct}") RECORD(4, "{kernel: direct}"));
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER, 4, "{kernel: direct}", 0));
    start(false, records);
    ASSERT_OK(plan_for(LAYER, 4, NULL, 0));
    ck_assert_str_eq(launch_of(call_of(4)).kernel, "tilejit_direct");
    tilejit_gemm_args args;
    misalign(0, &args);
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "warm the cache");
    stop();
}
END_TEST

START_TEST(a_miss_names_all_that_warm_has_to_be_given) {
    start(false, NULL);
    ASSERT_FAILS(plan_for(LAYER, 64, NULL, 4096), TILEJIT_ERROR_NOT_CACHED, "--gpu h100 --max-workspace 4096");

    /* The layer's own kernels are cached, and its products' are not. */
    start(true, NULL);
    ASSERT_OK(plan_for("op=moe a=bf16 b=nvfp4 groups=4 top_k=2 n=256 k=256 m=1", 8, "{kernel: mma}", 0));
    start(false, NULL);
    ASSERT_FAILS(plan_for("op=moe a=bf16 b=mxfp4 groups=4 top_k=2 n=256 k=256 m=1", 8, NULL, 1 << 20),
                 TILEJIT_ERROR_NOT_CACHED, "--gpu h100 --max-workspace 1048576");
    ck_assert_ptr_nonnull(strstr(tilejit_last_error(), "tilejit warm op=moe"));
    stop();
}
END_TEST

START_TEST(the_workspace_never_shrinks_as_m_grows_and_always_suffices) {
    /* Only the first of these needs one. */
    start(true, RECORDS(RECORD(64, "{kernel: wgmma, arrange: true}") RECORD(96, WGMMA "}")));
    const char *const layers[] = {LAYER, "a=bf16 quantize_a=nvfp4 b=nvfp4 n=4096 k=4096 m=1",
                                  "a=bf16 quantize_a=fp8-row b=mxfp4 n=512 k=2880 batch=3 m=1"};
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        ASSERT_OK(plan_for(layers[i], TJ_MAX_DIMENSION, NULL, 0));
        size_t before = tilejit_plan_workspace(plan, 0);
        for (int64_t m = 1; m < 100000; m += 1 + m / 128) {
            tilejit_gemm_args args = call_of(m);
            ck_assert_uint_ge(args.workspace_bytes, before);
            before = args.workspace_bytes;
            launch_of(args);
            args.b = memory + 1;
            ck_assert_str_eq(launch_of(args).kernel, "tilejit_mma");
        }
        tilejit_gemm_args args = call_of(64);
        args.workspace_bytes = 1;
        ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "workspace: ");
    }
    stop();
}
END_TEST

static tilejit_gemm_args call_without_workspace(int64_t m) {
    tilejit_gemm_args args = call_of(m);
    args.workspace = NULL;
    args.workspace_bytes = 0;
    return args;
}

/* The launches of one call. */
static int launches_of(tilejit_gemm_args args) {
    const int before = cuda->calls("cuLaunchKernelEx");
    launch_of(args);
    return cuda->calls("cuLaunchKernelEx") - before;
}

START_TEST(a_call_without_a_workspace_takes_a_tile_that_needs_none) {
    start(true, RECORDS(RECORD(2048, "{kernel: wgmma, arrange: true}")));
    ASSERT_OK(plan_for(LAYER, 2048, NULL, 0));
    ck_assert_int_eq(launches_of(call_of(2048)), 2);
    ck_assert_int_eq(launches_of(call_without_workspace(2048)), 1);
    ck_assert_str_eq(cuda->last_launch().kernel, "tilejit_wgmma");

    /* With no other rung, the fallback is left. */
    ASSERT_OK(plan_for("a=bf16 b=nvfp4 n=4096 k=4096 m=2048", 2048, NULL, 0));
    ck_assert_int_eq(launches_of(call_of(2048)), 2);
    ck_assert_str_eq(launch_of(call_without_workspace(2048)).kernel, "tilejit_mma");

    const char *const layers[] = {"a=bf16 b=nvfp4 n=5760 k=2880 m=1", "a=fp8-row b=mxfp4 n=8192 k=8192 m=1",
                                  "a=nvfp4 b=nvfp4 n=4096 k=4096 m=1", LAYER " precision=fast"};
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        ASSERT_OK(plan_for(layers[i], 8192, NULL, 0));
        ck_assert_uint_gt(tilejit_plan_workspace(plan, 8192), 0);
        for (int64_t m = 1; m <= 8192; m += 1 + m / 16) ck_assert_int_eq(launches_of(call_without_workspace(m)), 1);
    }
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, "gave no workspace"), 1);
    stop();
}
END_TEST

START_TEST(a_call_without_a_workspace_is_refused_if_every_tile_needs_one) {
    start(true, NULL);
    ASSERT_OK(plan_for(LAYER, 64, "{kernel: wgmma, arrange: true}", 0));
    const tilejit_gemm_args args = call_without_workspace(64);
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "workspace: ");
    ASSERT_OK(plan_for("a=bf16 quantize_a=fp8-row b=fp8-row n=4096 k=4096 m=1", 64, NULL, 0));
    ASSERT_FAILS(tilejit_execute_gemm(plan, &args, NULL), TILEJIT_ERROR_INVALID, "workspace: ");
    stop();
}
END_TEST

START_TEST(rows_of_no_elements_still_get_their_row_scales) {
    start(true, NULL);
    ASSERT_OK(plan_for("a=bf16 quantize_a=fp8-row b=fp8-row n=64 k=0 m=1", 8, NULL, 0));
    launch_of(call_of(8));
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), 2);
    stop();
}
END_TEST

/* Here every result is wrong, so a plan that measures fails. */
START_TEST(a_cap_that_rules_out_the_default_leaves_no_record_for_plans_without_one) {
    const char *words = "a=nvfp4 b=nvfp4 n=1024 k=1024 m=2048";
    start(true, NULL);
    ASSERT_OK(plan_for(words, 2048, NULL, 0));
    const size_t needed = tilejit_plan_workspace(plan, 2048);
    ck_assert_uint_gt(needed, 1);
    tilejit_plan_destroy(plan);

    const tj_problem problem = problem_of(words);
    tj_plan_request request = {.effort = TILEJIT_EFFORT_MEASURE, .max_workspace = 1};
    ASSERT_OK(tj_plan_with_effort(context, &problem, &request, &plan));
    ck_assert_int_eq(cuda->calls("cuLaunchKernelEx"), 0);
    tilejit_plan_destroy(plan);
    request.max_workspace = (int64_t)needed;
    ck_assert_int_eq(tj_plan_with_effort(context, &problem, &request, &plan), TILEJIT_ERROR_WRONG_RESULT);
    stop();
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF(
        "plans", misaligned_operands_go_to_the_fallback_and_are_an_error_with_an_explicit_tile,
        a_cap_that_rules_out_the_default_leaves_no_record_for_plans_without_one, split_shapes_the_launch_of_one_kernel,
        a_gpu_with_fewer_sms_needs_the_same_kernels_and_launches_fewer_blocks,
        cached_kernels_stand_in_for_missing_ones_with_one_warning,
        a_layer_that_was_warmed_for_more_tokens_serves_one_with_its_quick_kernels,
        a_batch_invariant_plan_copies_a_misaligned_a_and_refuses_such_a_b,
        a_masked_call_quantizes_once_and_launches_only_the_rungs_that_its_capacity_allows,
        a_residual_or_counts_that_the_plan_does_not_expect_are_refused,
        a_plan_whose_fallback_is_missing_serves_aligned_operands, a_miss_names_all_that_warm_has_to_be_given,
        the_workspace_never_shrinks_as_m_grows_and_always_suffices,
        a_call_without_a_workspace_takes_a_tile_that_needs_none,
        a_call_without_a_workspace_is_refused_if_every_tile_needs_one, rows_of_no_elements_still_get_their_row_scales);
}

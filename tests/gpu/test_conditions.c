/* Products and quantizers under the conditions of a server: huge and empty sizes, threads, captures, two contexts, and
 * plans that come and go. */
#include "cases.h"
#include "problems.h"
#include "product_run.h"
#include "runtime/trial.h"
#include "support/parallel.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 16, PLANS = 10000 };

static const tj_timing only_the_check = {.brief = true, .hopeless_us = 0};

static tilejit_context *create_context(const char *cache_dir) {
    tilejit_context *context = NULL;
    ASSERT_OK(tilejit_context_create(
        &(tilejit_context_options){sizeof(tilejit_context_options), cache_dir, NULL, NULL, 0}, &context));
    return context;
}

static tilejit_plan *plan_for(tilejit_context *context, const tj_problem *problem, tilejit_effort effort) {
    tilejit_plan *plan = NULL;
    ASSERT_OK(tj_plan_create(context, problem, &(tj_plan_request){.effort = effort}, &plan));
    return plan;
}

static product_spec typical_call(const tilejit_plan *plan, int64_t m) {
    return (product_spec){tj_problem_at(&plan->problem, m), 1, VALUES_TYPICAL, ROUTING_UNIFORM, 16, 16, 16,
                          tilejit_plan_workspace(plan, m)};
}

/* ---- Sizes ---- */

static const char *const huge_problems[] = {
    /* Past 2^31 elements, and 2^32 bytes: of a, of b, of both through their batch, of b's groups, and of the output. */
    "a=bf16 b=nvfp4 m=140000 n=64 k=16384",
    "a=bf16 b=nvfp4 m=3 n=540000 k=16384",
    "a=nvfp4 b=nvfp4 scales=128x4 m=540000 n=1 k=16384",
    "a=nvfp4 b=nvfp4 scales=128x4 m=1 n=4096 k=8192 batch=260",
    "a=bf16 b=nvfp4 groups=260 m=1000 n=4096 k=8192",
    "a=bf16 b=nvfp4 m=48000 n=48000 k=128",
    "a=bf16 quantize_a=fp8-row b=fp8-row m=270000 n=16 k=8192",
    "op=quantize a=bf16 to=nvfp4 scales=128x4 m=270000 k=8192",
    /* More rows, tiles and matrices than a grid's y or z can count. */
    "a=bf16 b=nvfp4 m=9000000 n=16 k=64",
    "a=bf16 b=nvfp4 m=2 n=16 k=64 batch=70000",
    "op=quantize a=bf16 to=mxfp4 m=2 k=64 batch=70000",
};

/* Each problem under the default tile of each family. */
typedef struct huge_sizes {
    tilejit_context *context;
    tj_problem problems[TJ_COUNT(huge_problems)];
    tilejit_plan *plans[TJ_COUNT(huge_problems)][TJ_FAMILY_COUNT];
} huge_sizes;

static tilejit_status plan_huge(void *shared, int64_t index) {
    huge_sizes *all = shared;
    const int64_t problem = index / TJ_FAMILY_COUNT;
    tj_tile tile = tj_tile_unset();
    tile.kernel = (int)(index % TJ_FAMILY_COUNT);
    if (!tj_tile_try(&all->problems[problem], tj_context_gpu(all->context), &tile)) return TILEJIT_OK;
    return tj_plan_create(all->context, &all->problems[problem], &(tj_plan_request){.tile = &tile},
                          &all->plans[problem][tile.kernel]);
}

/* Returns how many plans failed. */
static int check_huge(const huge_sizes *all, const tj_rig *rig, int problem) {
    tj_trial *trial = NULL;
    ASSERT_OK(tj_trial_create(rig, &all->problems[problem], 1, &trial));
    int ran = 0, failed = 0;
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family) {
        tilejit_plan *plan = all->plans[problem][family];
        if (!plan) continue;
        tj_score score;
        ++ran;
        if (tj_trial_score(trial, plan, only_the_check, &score) != TILEJIT_OK) {
            printf("FAIL %s, %s: %s\n", huge_problems[problem], tj_family_name((tj_family_id)family),
                   tilejit_last_error());
            ++failed;
        }
        tilejit_plan_destroy(plan);
    }
    tj_trial_destroy(trial);
    ck_assert_int_gt(ran, 0);
    return failed;
}

START_TEST(sizes_past_32_bits_and_past_a_grid_dimension_are_right) {
    if (!in_own_process("huge")) return;
    huge_sizes all = {.context = create_context(NULL)};
    for (int i = 0; i < TJ_COUNT(huge_problems); ++i) all.problems[i] = problem_of(huge_problems[i]);
    ASSERT_OK(tj_parallel_for((int64_t)TJ_COUNT(huge_problems) * TJ_FAMILY_COUNT, 0, plan_huge, &all));
    tj_rig rig;
    ASSERT_OK(tj_rig_open(all.context, &rig));
    int failed = 0;
    for (int i = 0; i < TJ_COUNT(huge_problems); ++i) failed += check_huge(&all, &rig, i);
    tj_rig_close(&rig);
    tilejit_context_destroy(all.context);
    ck_assert_int_eq(failed, 0);
}
END_TEST

START_TEST(empty_products_succeed_and_k_of_0_leaves_the_bias) {
    tilejit_context *context = create_context(NULL);
    const tj_problem usual = problem_of("a=bf16 b=nvfp4 m=5 n=64 k=128");
    tj_problem no_columns = usual;
    no_columns.n = 0;

    tilejit_plan *plan = plan_for(context, &usual, TILEJIT_EFFORT_ESTIMATE);
    tilejit_gemm_args args = {.size = sizeof args, .m = 0, .b = &args, .b_scale = &args};
    ASSERT_OK(tilejit_execute_gemm(plan, &args, NULL));
    tilejit_plan_destroy(plan);

    plan = plan_for(context, &no_columns, TILEJIT_EFFORT_ESTIMATE);
    ck_assert(product_spec_passes(plan, "n=0", typical_call(plan, usual.m)));
    tilejit_plan_destroy(plan);

    static const char *const without_k[] = {"a=bf16 b=nvfp4 m=5 n=64 k=0",
                                            "a=bf16 quantize_a=fp8-row b=fp8-row m=5 n=64 k=0"};
    for (int i = 0; i < TJ_COUNT(without_k); ++i) {
        const tj_problem no_k = problem_of(without_k[i]);
        plan = plan_for(context, &no_k, TILEJIT_EFFORT_ESTIMATE);
        for (product_spec spec = typical_call(plan, no_k.m); spec.seed <= 8; ++spec.seed)
            ck_assert(product_spec_passes(plan, without_k[i], spec));
        tilejit_plan_destroy(plan);
    }
    tilejit_context_destroy(context);
}
END_TEST

/* Runs a drawn call under the default tile of each family that takes it, and returns how many failed. */
static int failures_in_families(tilejit_context *context, const char *words, void (*adjust)(product_data *data)) {
    const tj_problem problem = problem_of(words);
    int ran = 0, failed = 0;
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family) {
        tj_tile tile = tj_tile_unset();
        tile.kernel = family;
        if (!tj_tile_try(&problem, tj_context_gpu(context), &tile)) continue;
        tilejit_plan *plan = NULL;
        ASSERT_OK(tj_plan_create(context, &problem, &(tj_plan_request){.tile = &tile}, &plan));
        const product_spec spec = typical_call(plan, problem.m);
        product_data data;
        product_data_draw(&spec, &data);
        if (adjust) adjust(&data);
        ++ran;
        failed += !product_passes(&(product_run){.plan = plan, .name = words}, &data);
        product_data_free(&data);
        tilejit_plan_destroy(plan);
    }
    ck_assert_int_gt(ran, 0);
    return failed;
}

START_TEST(sizes_of_real_shards_that_no_tile_divides_are_right) {
    tilejit_context *context = create_context(NULL);
    ck_assert_int_eq(failures_in_families(context, "a=bf16 b=mxfp4 m=5 n=2112 k=2880", NULL), 0);
    tilejit_context_destroy(context);
}
END_TEST

static void clear_signs(tilejit_format format, const void *elements, int64_t rows, int64_t k, int64_t row_stride) {
    const uint8_t magnitudes = tj_formats[format].bits == 4 ? 0x77 : 0x7F;
    for (int64_t row = 0; row < rows; ++row)
        for (int64_t i = 0; i < tj_row_bytes(format, k); ++i) ((uint8_t *)elements)[row * row_stride + i] &= magnitudes;
}

static void make_positive(product_data *data) {
    const tj_problem *problem = &data->spec.problem;
    clear_signs(problem->a, data->args.a, problem->m, problem->k, data->args.a_row_stride);
    clear_signs(problem->b, data->args.b, problem->n, problem->k, data->args.b_row_stride);
    data->spec.values = VALUES_EXTREME; /* each output has its bound, but the limit on the norm needs a mean of zero */
}

/* FP8 tensor cores truncate what they add to a large sum, and without signs those losses do not cancel. */
START_TEST(long_sums_of_positive_fp8_values_stay_within_the_bound) {
    tilejit_context *context = create_context(NULL);
    ck_assert_int_eq(failures_in_families(context, "a=fp8-row b=fp8-row out=f32 m=16 n=64 k=32768", make_positive) +
                         failures_in_families(context, "a=fp8-row b=mxfp4 out=f32 m=16 n=64 k=32768", make_positive),
                     0);
    tilejit_context_destroy(context);
}
END_TEST

/* ---- Threads and captures ---- */

typedef struct crowd {
    tilejit_context *context;
    tj_problem problem;
} crowd;

/* Plans, checks, captures and replays on a stream of its own. Threads in pairs ask for the same kernels. */
static tilejit_status serve_alone(void *shared, int64_t thread) {
    const crowd *all = shared;
    const tj_problem problem = tj_problem_at(&all->problem, (int64_t)1 << thread / 2);
    tj_rig rig;
    tj_trial *trial = NULL;
    tj_score score;
    tilejit_status status = tj_rig_open(all->context, &rig);
    if (status == TILEJIT_OK) status = tj_trial_create(&rig, &problem, (uint64_t)thread, &trial);
    for (int i = 0; i < 3 && status == TILEJIT_OK; ++i)
        status = tj_trial_score_tile(trial, NULL, only_the_check, &score);
    tj_trial_destroy(trial);
    tj_rig_close(&rig);
    return status;
}

START_TEST(sixteen_threads_plan_and_execute_on_their_own_streams) {
    crowd all = {create_context(NULL), problem_of("a=bf16 b=nvfp4 m=1 n=2048 k=4096")};
    ASSERT_OK(tj_parallel_for(THREADS, THREADS, serve_alone, &all));
    tilejit_context_destroy(all.context);
}
END_TEST

typedef struct bystander {
    const tilejit_plan *captured;
    tj_problem problem;
    tilejit_status status;
} bystander;

static void *plan_and_measure(void *user) {
    bystander *other = user;
    tilejit_plan *plan = NULL;
    other->status = tj_plan_create(other->captured->context, &other->problem,
                                   &(tj_plan_request){.effort = TILEJIT_EFFORT_MEASURE}, &plan);
    if (other->status != TILEJIT_OK) printf("planning failed: %s\n", tilejit_last_error());
    tilejit_plan_destroy(plan);
    return NULL;
}

/* The global mode is the one that other threads' calls can spoil. */
static tilejit_status capture_while_another_plans(void *user, const tilejit_gemm_args *args, CUstream stream) {
    bystander *other = user;
    pthread_t thread;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    TJ_TRY(TJ_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const tilejit_status executed = tilejit_execute_gemm(other->captured, args, stream);
    if (pthread_create(&thread, NULL, plan_and_measure, other) != 0 || pthread_join(thread, NULL) != 0) abort();
    TJ_TRY(TJ_CUDA(cuStreamEndCapture, stream, &graph));
    TJ_TRY(executed ? executed : other->status);
    TJ_TRY(TJ_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0));
    const tilejit_status status = TJ_CUDA(cuGraphLaunch, executable, stream);
    tj_cuda.cuGraphExecDestroy(executable);
    tj_cuda.cuGraphDestroy(graph);
    return status;
}

static bool has_record(tilejit_context *context, const tj_problem *problem, tj_record *copy) {
    const tj_record *record = tj_records_get(tj_context_lock_records(context), problem, tj_context_gpu(context));
    if (record) *copy = *record;
    tj_context_unlock_records(context);
    return record != NULL;
}

START_TEST(planning_and_measuring_leave_another_threads_capture_whole) {
    if (!in_own_process("capture")) return;
    setenv("TILEJIT_TEST_PATIENCE", "120", 1);
    tilejit_context *context = create_context(scratch_path("capture"));
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 m=5 n=64 k=128");
    tilejit_plan *plan = plan_for(context, &problem, TILEJIT_EFFORT_ESTIMATE);
    bystander other = {plan, problem_of("a=f16 b=nvfp4 m=8 n=1000 k=1024"), TILEJIT_OK};
    const product_spec spec = typical_call(plan, problem.m);
    product_data data;
    product_data_draw(&spec, &data);
    ck_assert(product_passes(&(product_run){plan, "capture", capture_while_another_plans, &other, 0}, &data));
    tj_record record;
    ck_assert(has_record(context, &other.problem, &record));
    product_data_free(&data);
    tilejit_plan_destroy(plan);
    tilejit_context_destroy(context);
}
END_TEST

/* ---- Measuring ---- */

START_TEST(measuring_records_each_range_once_for_every_later_context) {
    static const int64_t ends[] = {1, 8, 12};
    tj_problem problem = problem_of("a=bf16 b=nvfp4 m=12 n=1000 k=2048");
    problem.m_first = 1;
    tj_record records[2][TJ_COUNT(ends)];
    for (int round = 0; round < 2; ++round) {
        tilejit_context *context = create_context(scratch_path("measured"));
        tilejit_plan *plan = plan_for(context, &problem, TILEJIT_EFFORT_MEASURE);
        for (int i = 0; i < TJ_COUNT(ends); ++i) {
            const tj_problem single = tj_problem_at(&problem, ends[i]);
            tj_record *record = &records[round][i];
            ck_assert(has_record(context, &single, record) && record->us > 0);
            ck_assert_mem_eq(&tj_plan_rung_for(plan, ends[i])->loaded.recipe.tile, &record->tile, sizeof(tj_tile));
            ck_assert(product_spec_passes(plan, "measured", typical_call(plan, ends[i])));
            /* The same measurement, to the digits that a file keeps. */
            ck_assert_double_eq_tol(record->us, records[0][i].us, 1e-3);
        }
        tilejit_plan_destroy(plan);
        tilejit_context_destroy(context);
    }
}
END_TEST

/* ---- Contexts and leaks ---- */

static CUcontext current_context(void) {
    CUcontext current = NULL;
    ASSERT_OK(TJ_CUDA(cuCtxGetCurrent, &current));
    return current;
}

START_TEST(two_contexts_keep_their_own_kernels_and_leave_the_callers_current) {
    CUresult (*create)(CUcontext *, unsigned, CUdevice) = NULL;
    CUresult (*destroy)(CUcontext) = NULL;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    *(void **)&create = dlsym(driver, "cuCtxCreate_v2");
    *(void **)&destroy = dlsym(driver, "cuCtxDestroy_v2");
    ck_assert(create && destroy);

    const tj_problem problem = problem_of("a=bf16 b=nvfp4 m=5 n=64 k=128");
    tilejit_context *contexts[2] = {create_context(NULL)};
    CUcontext second = NULL;
    ck_assert_int_eq(create(&second, 0, 0), CUDA_SUCCESS);
    contexts[1] = create_context(NULL);
    for (int i = 0; i < 4; ++i) {
        CUcontext callers = i < 2 ? second : NULL;
        ASSERT_OK(TJ_CUDA(cuCtxSetCurrent, callers));
        tilejit_plan *plan = plan_for(contexts[i % 2], &problem, TILEJIT_EFFORT_ESTIMATE);
        ck_assert(product_spec_passes(plan, "contexts", typical_call(plan, problem.m)));
        tilejit_plan_destroy(plan);
        ck_assert_ptr_eq(current_context(), callers);
    }
    tilejit_context_destroy(contexts[0]);
    tilejit_context_destroy(contexts[1]);
    ck_assert_int_eq(destroy(second), CUDA_SUCCESS);
}
END_TEST

static size_t free_device_bytes(const tilejit_context *context) {
    bool pushed = false;
    size_t available = 0, total = 0;
    ASSERT_OK(tj_context_enter(context, &pushed));
    ASSERT_OK(TJ_CUDA(cuMemGetInfo, &available, &total));
    tj_context_leave(pushed);
    return available;
}

static tilejit_status plan_and_destroy(void *shared, int64_t index) {
    (void)index;
    const crowd *all = shared;
    tilejit_plan *plan = NULL;
    const tilejit_status status = tj_plan_create(all->context, &all->problem, &(tj_plan_request){0}, &plan);
    tilejit_plan_destroy(plan);
    return status;
}

START_TEST(ten_thousand_plans_leak_nothing) {
    crowd all = {create_context(NULL), problem_of("a=bf16 b=nvfp4 m=5 n=64 k=128")};
    ASSERT_OK(tj_parallel_for(10, 1, plan_and_destroy, &all));
    const size_t device_before = free_device_bytes(all.context), host_before = mallinfo2().uordblks;
    ASSERT_OK(tj_parallel_for(PLANS, 1, plan_and_destroy, &all));
    /* Less than a byte to a plan, where the smallest allocation takes 16. */
    ck_assert_uint_lt(mallinfo2().uordblks, host_before + PLANS);
    ck_assert_uint_ge(free_device_bytes(all.context), device_before);
    tilejit_context_destroy(all.context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = SUITE_OF(
        "conditions", empty_products_succeed_and_k_of_0_leaves_the_bias,
        sizes_of_real_shards_that_no_tile_divides_are_right, long_sums_of_positive_fp8_values_stay_within_the_bound,
        sixteen_threads_plan_and_execute_on_their_own_streams,
        measuring_records_each_range_once_for_every_later_context,
        two_contexts_keep_their_own_kernels_and_leave_the_callers_current, ten_thousand_plans_leak_nothing);
    tcase_add_test(add_case(suite, "capture"), planning_and_measuring_leave_another_threads_capture_whole);
    if (first_device().memory_bytes > (size_t)20 << 30)
        tcase_add_test(add_case(suite, "huge"), sizes_past_32_bits_and_past_a_grid_dimension_are_right);
    else
        printf("SKIPPED huge: it needs a GPU with more than 20 GiB\n");
    return suite;
}

/* Products and quantizers at awkward sizes: empty, divided by no tile, and past 32 bits or a grid's dimension. */
#include "cases.h"
#include "chosen_calls.h"
#include "problems.h"
#include "support/parallel.h"
#include "tuning/trial.h"

#include <stdio.h>

/* ---- Empty and odd ---- */

START_TEST(empty_products_succeed) {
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

    tilejit_context_destroy(context);
}
END_TEST

static void assert_passes_without_k(tilejit_context *context, const char *words) {
    const tj_problem problem = problem_of(words);
    tilejit_plan *plan = plan_for(context, &problem, TILEJIT_EFFORT_ESTIMATE);
    for (product_spec spec = typical_call(plan, problem.m); spec.seed <= 8; ++spec.seed)
        ck_assert(product_spec_passes(plan, words, spec));
    tilejit_plan_destroy(plan);
}

/* Prepared weights then have no bytes at all. */
START_TEST(a_product_without_k_leaves_the_bias_in_any_format) {
    tilejit_context *context = create_context(NULL);
    assert_passes_without_k(context, "a=bf16 b=nvfp4 m=5 n=64 k=0");
    assert_passes_without_k(context, "a=bf16 quantize_a=fp8-row b=fp8-row m=5 n=64 k=0");
    for (int b = 0; b < TJ_FORMAT_COUNT; ++b) {
        if (!tj_has_block_scales((tilejit_format)b)) continue;
        char words[80];
        (void)snprintf(words, sizeof words, "a=bf16 b=%s prepare=yes m=5 n=64 k=0", tj_formats[b].name);
        assert_passes_without_k(context, words);
    }
    tilejit_context_destroy(context);
}
END_TEST

START_TEST(sizes_of_real_shards_that_no_tile_divides_are_right) {
    assert_calls_pass(
        &(chosen_calls){.problems = {"a=bf16 b=mxfp4 m=5 n=2112 k=2880", "a=bf16 b=nvfp4 m=5 n=343 k=1376",
                                     "a=nvfp4 b=nvfp4 m=1 n=343 k=1376"}});
}
END_TEST

/* ---- Far apart ----
 *
 * No packed array of scales comes near 2^32 bytes, but a stride takes a small one there. */

enum { FAR_STEPS = 2, FAR_ARRAYS = 5, ARRAY_BYTES = 1 << 16 };

static const int64_t far_stride = (INT64_C(1) << 31) + (INT64_C(1) << 20);

/* An array of the call, whose matrices are moved far apart; or its rows, if it is one matrix. */
typedef struct far_array {
    const void *host;
    int64_t rows, row_bytes, row_stride, batch_stride;
    int64_t *far_row_stride, *far_batch_stride;
    CUdeviceptr far;
} far_array;

static int64_t near_offset(const far_array *array, int64_t row) {
    return row / array->rows * array->batch_stride + row % array->rows * array->row_stride;
}

static CUdeviceptr far_row(const far_array *array, int64_t row) {
    return array->far +
           (CUdeviceptr)(row / array->rows * *array->far_batch_stride + row % array->rows * *array->far_row_stride);
}

static tilejit_status spread_out(far_array *array, int64_t batch, CUdeviceptr far, CUstream stream) {
    if (!array->host) return TILEJIT_OK;
    array->far = far;
    *array->far_row_stride = batch > 1 ? array->row_stride : far_stride;
    *array->far_batch_stride = batch > 1 ? far_stride : 0;
    for (int64_t row = 0; row < batch * array->rows; ++row)
        TJ_TRY(TJ_CUDA(cuMemcpyHtoDAsync, far_row(array, row), (const char *)array->host + near_offset(array, row),
                       (size_t)array->row_bytes, stream));
    return TILEJIT_OK;
}

static tilejit_status bring_back(const far_array *array, int64_t batch, CUdeviceptr near, CUstream stream) {
    char bytes[ARRAY_BYTES];
    for (int64_t row = 0; row < batch * array->rows; ++row) {
        TJ_TRY(TJ_CUDA(cuMemcpyDtoHAsync, bytes, far_row(array, row), (size_t)array->row_bytes, stream));
        TJ_TRY(TJ_CUDA(cuStreamSynchronize, stream));
        TJ_TRY(TJ_CUDA(cuMemcpyHtoDAsync, near + (CUdeviceptr)near_offset(array, row), bytes, (size_t)array->row_bytes,
                       stream));
        TJ_TRY(TJ_CUDA(cuStreamSynchronize, stream));
    }
    return TILEJIT_OK;
}

static tilejit_status execute_in(CUdeviceptr memory, const product_call *call, const tilejit_gemm_args *args,
                                 CUstream stream) {
    const tj_problem *problem = &call->data->spec.problem;
    const tilejit_gemm_args *host = &call->data->args;
    tilejit_gemm_args far = *args;
#define ARRAY(name, rows, bytes)                                                                                       \
    {host->name,                                                                                                       \
     rows,                                                                                                             \
     bytes,                                                                                                            \
     host->name##_row_stride,                                                                                          \
     host->name##_batch_stride,                                                                                        \
     &far.name##_row_stride,                                                                                           \
     &far.name##_batch_stride,                                                                                         \
     0}
    far_array arrays[FAR_ARRAYS] = {
        ARRAY(a, problem->m, tj_row_bytes(problem->a, problem->k)),
        ARRAY(a_scale, problem->m, host->a_scale ? tj_scale_bytes(problem->a, TILEJIT_SCALES_ROWS, 1, problem->k) : 0),
        ARRAY(b, problem->n, tj_row_bytes(problem->b, problem->k)),
        ARRAY(b_scale, problem->n, tj_scale_bytes(problem->b, TILEJIT_SCALES_ROWS, 1, problem->k)),
        ARRAY(out, problem->m, tj_row_bytes(problem->out, problem->n))};
#undef ARRAY
    for (int i = 0; i < FAR_ARRAYS; ++i)
        TJ_TRY(spread_out(&arrays[i], problem->batch, memory + (CUdeviceptr)i * ARRAY_BYTES, stream));
    far.a = tj_device_pointer(arrays[0].far);
    far.a_scale = tj_device_pointer(arrays[1].far);
    far.b = tj_device_pointer(arrays[2].far);
    far.b_scale = tj_device_pointer(arrays[3].far);
    far.out = tj_device_pointer(arrays[4].far);
    TJ_TRY(TJ_CUDA(cuStreamSynchronize, stream)); /* the call may say that its weights are settled */
    TJ_TRY(tilejit_execute_gemm(call->plan, &far, stream));
    return bring_back(&arrays[4], problem->batch, tj_device_address(args->out), stream);
}

static tilejit_status execute_far_apart(void *call, const tilejit_gemm_args *args, CUstream stream) {
    CUdeviceptr memory = 0;
    TJ_TRY(TJ_CUDA(cuMemAlloc, &memory, (size_t)(FAR_STEPS * far_stride) + (size_t)FAR_ARRAYS * ARRAY_BYTES));
    const tilejit_status status = execute_in(memory, call, args, stream);
    tj_cuda.cuMemFree(memory);
    return status;
}

START_TEST(rows_and_matrices_may_lie_past_32_bits_of_stride) {
    if (!in_own_process("far")) return;
    assert_calls_pass(
        &(chosen_calls){.problems = {"a=bf16 b=nvfp4 m=3 n=3 k=256", "a=bf16 b=nvfp4 m=3 n=3 k=256 batch=3",
                                     "a=nvfp4 b=nvfp4 m=3 n=1 k=256", "a=nvfp4 b=nvfp4 m=3 n=1 k=256 batch=3",
                                     "a=fp8-row b=fp8-row m=3 n=3 k=256"},
                        .launch = execute_far_apart});
}
END_TEST

/* ---- Huge ---- */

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
    "a=bf16 b=nvfp4 prepare=yes m=3 n=540000 k=16384",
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

static bool is_wanted(int64_t problem) { return setting_or("TILEJIT_TEST_ONLY", problem) == problem; }

static tilejit_status plan_huge(void *shared, int64_t index) {
    huge_sizes *all = shared;
    const int64_t problem = index / TJ_FAMILY_COUNT;
    if (!is_wanted(problem)) return TILEJIT_OK;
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
        if (tj_trial_score(trial, plan, (tj_timing){.brief = true}, &score) != TILEJIT_OK) {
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
    for (int i = 0; i < TJ_COUNT(huge_problems); ++i)
        if (is_wanted(i)) failed += check_huge(&all, &rig, i);
    tj_rig_close(&rig);
    tilejit_context_destroy(all.context);
    ck_assert_int_eq(failed, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("sizes");
    tcase_add_test(add_case(suite, "empty"), empty_products_succeed);
    tcase_add_test(add_case(suite, "without_k"), a_product_without_k_leaves_the_bias_in_any_format);
    tcase_add_test(add_case(suite, "shards"), sizes_of_real_shards_that_no_tile_divides_are_right);
    if (first_device().memory_bytes > (size_t)20 << 30) {
        tcase_add_test(add_case(suite, "far"), rows_and_matrices_may_lie_past_32_bits_of_stride);
        tcase_add_test(add_case(suite, "huge"), sizes_past_32_bits_and_past_a_grid_dimension_are_right);
    } else {
        printf("SKIPPED far and huge: they need a GPU with more than 20 GiB\n");
    }
    return suite;
}

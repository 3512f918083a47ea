/* Prepared weights on the host, and their plans under the fake driver. */
#include "faults.h"
#include "format/prepared.h"
#include "problems.h"
#include "runtime/plan.h"
#include "support/random.h"

enum { ROOM = 1 << 16, GUARD = 0xA5 };

static _Alignas(256) uint8_t a[ROOM], b[ROOM], scales[ROOM], prepared[ROOM];

static tilejit_prepare_args arguments(void) {
    return (tilejit_prepare_args){
        .size = sizeof(tilejit_prepare_args), .b = b, .b_scale = scales, .prepared = prepared, .prepared_bytes = ROOM};
}

static void assert_all(const uint8_t *bytes, int64_t first, int64_t end, uint8_t value) {
    while (first < end && bytes[first] == value) first++;
    ck_assert_int_eq(first, end);
}

START_TEST(the_layout_is_the_one_that_kernels_read) {
    /* Codes 0 to 15, then 15 to 0, then 0 to 15 in half a chunk. */
    static const uint8_t row[24] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE, 0xEF, 0xCD, 0xAB, 0x89,
                                    0x67, 0x45, 0x23, 0x01, 0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    static const uint32_t words[8] = {0x6E917F80, 0x4CB35DA2, 0x2AD53BC4, 0x08F719E6,
                                      0x00910080, 0x00B300A2, 0x00D500C4, 0x00F700E6};
    memcpy(b + sizeof row, row, sizeof row);
    memcpy(scales, (uint8_t[]){1, 2, 3, 4, 5, 6}, 6);
    memset(prepared, GUARD, ROOM);
    const tilejit_weights weights = {.size = sizeof weights, .n = 2, .k = 48, .b = TILEJIT_NVFP4};
    const tilejit_prepare_args args = arguments();
    int64_t bytes = 0;
    ASSERT_OK(tilejit_prepared_bytes(&weights, &bytes));
    ck_assert_int_eq(bytes, 512);
    ASSERT_OK(tilejit_reference_prepare(&weights, &args));
    ck_assert_mem_eq(prepared + 32, words, sizeof words);
    assert_all(prepared, 64, 256, 0);
    ck_assert_mem_eq(prepared + 256, scales, 3);
    assert_all(prepared, 256 + 3, 272, 3);
    ck_assert_mem_eq(prepared + 272, scales + 3, 3);
    assert_all(prepared, 272 + 3, 288, 6);
    assert_all(prepared, 288, 290, TJ_E8M0_BIAS - 7); /* the peaks of subnormal scales */
    assert_all(prepared, 290, 512, 0);
    assert_all(prepared, 512, ROOM, GUARD);
}
END_TEST

/* What a kernel takes a half of a word for, once it is masked: bf16, times 2^120. */
static double spread_value(uint32_t bits) { return ldexp(tj_decode(TJ_BF16, bits & 0x87F0), 120); }

START_TEST(mxfp8_is_interlaced_and_its_peaks_tell_of_a_nan) {
    enum { N = 128, K = 32, PEAKS = N * K + 16 * N, NAN_ROW = 5 };
    tj_random random = {1, 0};
    for (int i = 0; i < N * K; i++)
        b[i] = (uint8_t)(tj_random_between(&random, 0, 0x7E) | tj_random_between(&random, 0, 1) << 7);
    b[NAN_ROW * K + 9] = 0xFF;
    for (int row = 0; row < N; row++) scales[row] = (uint8_t)row;
    const tilejit_weights weights = {.size = sizeof weights, .n = N, .k = K, .b = TILEJIT_MXFP8};
    const tilejit_prepare_args args = arguments();
    ASSERT_OK(tilejit_reference_prepare(&weights, &args));
    for (int i = 0; i < N * K; i++) {
        uint32_t word;
        memcpy(&word, &prepared[i / 16 * 16 + i % 8 / 2 * 4], sizeof word);
        const uint32_t pair = i % 16 < 8 ? word : word << 4 ^ word >> 4;
        ck_assert(spread_value(pair >> i % 2 * 16) == (b[i] == 0xFF ? -480 : tj_decode(TJ_E4M3, b[i])));
    }
    for (int row = 0; row < N; row++) ck_assert_int_eq(prepared[PEAKS + row], row == NAN_ROW ? TJ_E8M0_NAN : row);
}
END_TEST

START_TEST(wide_scales_and_zero_points_lie_in_strips) {
    enum { N = 2, GROUPS = 9, K = 32 * GROUPS, SCALES = 512, ZEROS = 768 };
    const uint16_t wide[N][GROUPS] = {{1, 2, 3, 4, 5, 6, 7, 8, 0x109}, {11, 12, 13, 14, 15, 16, 17, 18, 0x119}};
    const uint16_t strips[2][N][8] = {{{1, 2, 3, 4, 5, 6, 7, 8}, {11, 12, 13, 14, 15, 16, 17, 18}},
                                      {{0x109, 0x109, 0x109, 0x109, 0x109, 0x109, 0x109, 0x109},
                                       {0x119, 0x119, 0x119, 0x119, 0x119, 0x119, 0x119, 0x119}}};
    uint8_t zeros[N][GROUPS] = {{0, 1, 2, 3, 4, 5, 6, 7, 8}, {15, 14, 13, 12, 11, 10, 9, 8, 7}};
    memcpy(scales, wide, sizeof wide);
    memset(prepared, GUARD, ROOM);
    const tilejit_weights weights = {
        .size = sizeof weights, .n = N, .k = K, .b = TILEJIT_INT4, .group_size = 32, .zeros = 1};
    tilejit_prepare_args args = arguments();
    ASSERT_FAILS(tilejit_reference_prepare(&weights, &args), TILEJIT_ERROR_INVALID, "b_zero: the pointer is NULL");
    args.b_zero = zeros;
    ASSERT_OK(tilejit_reference_prepare(&weights, &args));
    ck_assert_mem_eq(prepared + SCALES, strips, sizeof strips);
    assert_all(prepared, SCALES + sizeof strips, SCALES + sizeof strips + N, 2); /* the largest scales' exponents */
    assert_all(prepared, SCALES + sizeof strips + N, ZEROS, 0);
    ck_assert_mem_eq(prepared + ZEROS, zeros[0], GROUPS);
    assert_all(prepared, ZEROS + GROUPS, ZEROS + 16, 8);
    ck_assert_mem_eq(prepared + ZEROS + 16, zeros[1], GROUPS);
    assert_all(prepared, ZEROS + 32, 1024, 0);
    assert_all(prepared, 1024, ROOM, GUARD);
}
END_TEST

static const char *const products[] = {
    "a=bf16 b=nvfp4 n=37 k=80 batch=2",
    "a=f16 b=nvfp4 n=130 k=272 b_scales=128x4 b_layout=kn epilogue=swiglu",
    "a=bf16 b=mxfp4 n=48 k=576 b_scales=aiter b_layout=aiter batch=3",
    "a=bf16 b=mxfp4 n=5 k=96 quantize_a=fp8-row b_scales=128x4",
    "a=bf16 b=fp8-row n=9 k=48 quantize_a=fp8-row batch=2",
    "a=bf16 b=fp8-row n=9 k=0 quantize_a=fp8-row",
    "a=bf16 b=nvfp4 n=4 k=0",
};

/* Finite values, and zeros in the scales' padding. */
static tj_problem draw(const char *words) {
    tj_problem problem = problem_of(words);
    problem.m_first = problem.m = 3;
    tj_random random = {1, 0};
    for (int i = 0; i < ROOM; i++)
        b[i] = (uint8_t)(tj_random_bits(&random) & (problem.b == TILEJIT_FP8_ROW ? 0xBF : 0xFF));
    for (int i = 0; i < ROOM; i++) a[i] = (uint8_t)(i % 2 ? 0x3C : tj_random_bits(&random));
    memset(scales, 0, ROOM);
    const int64_t bytes = tj_scale_bytes(problem.b, problem.b_scales, problem.n, problem.k);
    for (int64_t matrix = 0; matrix < problem.batch; matrix++) {
        uint8_t rows[4096], *to = scales + matrix * bytes;
        const int least = problem.b == TILEJIT_MXFP4 ? 120 : 0x30;
        for (size_t i = 0; i < sizeof rows; i++) rows[i] = (uint8_t)tj_random_between(&random, least, least + 8);
        if (problem.b_scales)
            ASSERT_OK(tilejit_convert_scales(problem.b, problem.n, problem.k, 0, rows, problem.b_scales, to));
        else
            memcpy(to, rows, (size_t)bytes);
    }
    return problem;
}

START_TEST(the_inverse_gives_the_original_bytes_and_writes_no_others) {
    static uint8_t b_again[ROOM], scales_again[ROOM];
    for (int i = 0; i < TJ_COUNT(products); i++) {
        const tj_problem problem = draw(products[i]);
        const tilejit_weights weights = tj_weights_of(&problem);
        tilejit_prepare_args args = arguments();
        ASSERT_OK(tilejit_reference_prepare(&weights, &args));
        args.b = memset(b_again, GUARD, ROOM);
        args.b_scale = memset(scales_again, GUARD, ROOM);
        ASSERT_OK(tilejit_reference_unprepare(&weights, &args));

        const int64_t bytes = problem.batch * problem.n * tj_row_bytes(problem.b, problem.k);
        const int64_t scale_bytes = problem.batch * tj_scale_bytes(problem.b, problem.b_scales, problem.n, problem.k);
        ck_assert_msg(!memcmp(b_again, b, (size_t)bytes) && !memcmp(scales_again, scales, (size_t)scale_bytes), "%s",
                      products[i]);
        assert_all(b_again, bytes, bytes + 256, GUARD);
        assert_all(scales_again, scale_bytes, scale_bytes + 256, GUARD);
    }
}
END_TEST

START_TEST(a_product_of_prepared_weights_has_the_same_bits) {
    for (int i = 0; i < TJ_COUNT(products); i++) {
        const tj_problem problem = draw(products[i]);
        const tilejit_weights weights = tj_weights_of(&problem);
        const tilejit_prepare_args preparing = arguments();
        ASSERT_OK(tilejit_reference_prepare(&weights, &preparing));

        float outs[2][512] = {{0}};
        tilejit_gemm gemm = tj_gemm_of(&problem);
        tilejit_gemm_args args = {.size = sizeof args, .m = 3, .a = a, .b = b, .b_scale = scales, .out = outs[0]};
        gemm.out = TILEJIT_F32;
        ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
        gemm.prepared = 1;
        args =
            (tilejit_gemm_args){.size = sizeof args, .m = 3, .a = a, .b = prepared, .b_row_stride = -1, .out = outs[1]};
        ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
        ck_assert(outs[0][0] != 0 || !problem.k);
        ck_assert_msg(memcmp((uint8_t *)outs[0], (uint8_t *)outs[1], sizeof outs[0]) == 0, "%s", products[i]);
    }
}
END_TEST

START_TEST(bad_arguments_are_named) {
    tilejit_weights weights = {.size = sizeof weights, .n = 16, .k = 64, .b = TILEJIT_MXFP4};
    tilejit_prepare_args args = arguments();
    args.prepared_bytes = 1023;
    ASSERT_FAILS(tilejit_reference_prepare(&weights, &args), TILEJIT_ERROR_INVALID, "these weights need 1024");
    args.prepared_bytes = 1024;
    args.prepared = prepared + 8;
    ASSERT_FAILS(tilejit_reference_prepare(&weights, &args), TILEJIT_ERROR_INVALID, "aligned to 16");
    args.prepared = b;
    ASSERT_FAILS(tilejit_reference_prepare(&weights, &args), TILEJIT_ERROR_INVALID, "in place");
    args = arguments();
    args.b_row_stride = 16;
    ASSERT_FAILS(tilejit_reference_unprepare(&weights, &args), TILEJIT_ERROR_INVALID, "b_row_stride: 16 bytes make");

    int64_t bytes = 0;
    weights.matrices = -1;
    ASSERT_FAILS(tilejit_prepared_bytes(&weights, &bytes), TILEJIT_ERROR_INVALID, "matrices: -1");
    weights.matrices = 1;
    weights.k = 48;
    ASSERT_FAILS(tilejit_prepared_bytes(&weights, &bytes), TILEJIT_ERROR_INVALID, "k: 48 is not a multiple of 32");
    weights.b = TILEJIT_BF16;
    ASSERT_FAILS(tilejit_prepared_bytes(&weights, &bytes), TILEJIT_ERROR_INVALID, "b: bf16 is not a quantized");
    weights = (tilejit_weights){sizeof weights, TJ_MAX_DIMENSION, 0, TJ_MAX_DIMENSION, .b = TILEJIT_FP8_ROW};
    ASSERT_FAILS(tilejit_prepared_bytes(&weights, &bytes), TILEJIT_ERROR_INVALID, "more than 2^48");
    const tilejit_gemm gemm = {.size = sizeof gemm, .a = TILEJIT_BF16, .b = TILEJIT_MXFP4, .prepared = 2};
    ASSERT_FAILS(tilejit_reference_gemm(&gemm, NULL), TILEJIT_ERROR_INVALID, "prepared: 2");
}
END_TEST

#define LAYER "a=bf16 b=nvfp4 m=16 n=256 k=512 prepare=yes"

START_TEST(the_original_layouts_are_printed_but_share_one_record) {
    const tj_problem plain = problem_of(LAYER), swizzled = problem_of(LAYER " b_scales=128x4 b_layout=kn");
    tj_problem again = swizzled;
    ASSERT_OK(tj_problem_normalize(&again));
    ck_assert_mem_eq(&again, &swizzled, sizeof again);
    ck_assert(swizzled.b_layout == TILEJIT_WEIGHTS_NK && swizzled.b_scales == TILEJIT_SCALES_ROWS);
    tj_buffer words = {0};
    tj_problem_print(&swizzled, &words);
    ck_assert_ptr_nonnull(strstr(tj_buffer_text(&words), "b_scales=128x4 b_layout=kn prepare=yes"));
    tj_buffer_free(&words);

    const tj_gpu *gpu = NULL;
    tj_records *records = NULL;
    const tj_problem stored = tj_unprepared(&plain);
    ASSERT_OK(tj_gpu_by_name("h100", &gpu));
    ASSERT_OK(tj_records_create(NULL, &records));
    ASSERT_OK(tj_records_add(records, &(tj_record){.problem = plain, .tile = tj_tile_unset()}, 1, TJ_KEEP_LATEST));
    ck_assert_ptr_nonnull(tj_records_get(records, &swizzled, gpu));
    ck_assert_ptr_null(tj_records_get(records, &stored, gpu));
    tj_records_free(records);
}
END_TEST

static const tilejit_weights small = {sizeof small, 16, 64, .b = TILEJIT_MXFP4, .b_layout = TILEJIT_WEIGHTS_KN};

START_TEST(a_plan_launches_once_each_way_and_serves_nothing_else) {
    const fake_cuda *fake = use_fake_cuda();
    tilejit_context *context = NULL;
    tilejit_plan *plan = NULL;
    const tilejit_context_options options = {.size = sizeof options, .cache_dir = scratch_path("cache")};
    ASSERT_OK(tilejit_context_create(&options, &context));
    ASSERT_OK(tilejit_plan_prepare(context, &small, NULL, &plan));
    ck_assert_uint_eq(tilejit_plan_workspace(plan, 1), 0);
    ck_assert_ptr_null(tilejit_plan_tile(plan, 1));

    const tilejit_prepare_args args = arguments();
    ASSERT_OK(tilejit_execute_prepare(plan, &args, NULL));
    ASSERT_OK(tilejit_execute_unprepare(plan, &args, NULL));
    ASSERT_FAILS(tilejit_execute_gemm(plan, NULL, NULL), TILEJIT_ERROR_INVALID, "plan: ");
    ASSERT_FAILS(tilejit_execute_quantize(plan, NULL, NULL), TILEJIT_ERROR_INVALID, "plan: ");
    ck_assert_int_eq(fake->calls("cuLaunchKernelEx"), 2);
    tilejit_plan_destroy(plan);
    tilejit_context_destroy(context);
    ck_assert_int_eq(fake->resources(), 0);
}
END_TEST

static void assert_miss_suggests(const char *ending) {
    tilejit_context *context = NULL;
    tilejit_plan *plan = NULL;
    const tilejit_context_options options = {
        .size = sizeof options, .cache_dir = scratch_path("empty"), .nvrtc = "none"};
    ASSERT_OK(tilejit_context_create(&options, &context));
    ASSERT_FAILS(tilejit_plan_prepare(context, &small, NULL, &plan), TILEJIT_ERROR_NOT_CACHED, ending);
    tilejit_context_destroy(context);
}

START_TEST(a_miss_names_a_warm_command_that_works) {
    use_fake_cuda();
    assert_miss_suggests(
        "tilejit warm op=gemm a=bf16 b=mxfp4 out=bf16 b_layout=kn prepare=yes m=1 n=16 k=64 --gpu h100");
    setenv("FAKE_CUDA_CAPABILITY", "87", 1);
    assert_miss_suggests("on a machine with this GPU: tilejit warm op=gemm");
    ck_assert_ptr_null(strstr(tilejit_last_error(), "--arch"));
    unsetenv("FAKE_CUDA_CAPABILITY");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("prepare", the_layout_is_the_one_that_kernels_read, mxfp8_is_interlaced_and_its_peaks_tell_of_a_nan,
                    wide_scales_and_zero_points_lie_in_strips,
                    the_inverse_gives_the_original_bytes_and_writes_no_others,
                    a_product_of_prepared_weights_has_the_same_bits, bad_arguments_are_named,
                    the_original_layouts_are_printed_but_share_one_record,
                    a_plan_launches_once_each_way_and_serves_nothing_else, a_miss_names_a_warm_command_that_works);
}

/* The reference product, where the vectors of tests/data do not reach: strides, zero sizes, bad offsets, the bound. */
#include "testing.h"

#include "format/reference.h"

#include <math.h>
#include <string.h>

enum { K = 32, BF16_ONE = 0x3F80, BF16_SIX = 0x40C0, BF16_HUGE = 0x7F00, E2M1_ONES = 0x22, E4M3_ONE = 0x38 };

static void fill(uint16_t *row, uint16_t value) {
    for (int i = 0; i < K; i++) row[i] = value;
}

START_TEST(strides_are_honoured_and_gaps_left_alone) {
    enum { L = 2, M = 70, N = 2, GAP = 3 };
    static uint16_t a[M][L][K + GAP];
    static float out[L][M + GAP][N + GAP], expected[L][M + GAP][N + GAP];
    uint8_t b[L][N + GAP][K / 2 + GAP], scales[L][N][1 + GAP];
    const float a_global = 0.5F, b_global[L][N] = {{1, 2}, {3, 4}}, bias[N] = {100, 200};
    memset(a, 0xFF, sizeof a);
    memset(b, 0x77, sizeof b);
    memset(scales, 0xFF, sizeof scales);
    for (int i = 0; i < L * M * N; i++) {
        const int l = i % L, m = i / L % M, n = i / L / M;
        for (int k = 0; k < K; k++) tj_store_float(TILEJIT_BF16, m - l, &a[m][l][k]);
        memset(b[l][n], E2M1_ONES, K / 2);
        scales[l][n][0] = (uint8_t)(127 + n);
        expected[l][m][n] = (float)(K * (m - l) * (1 << n)) * a_global * b_global[l][n] + bias[n];
    }
    const tilejit_gemm gemm = {
        .size = sizeof gemm, .a = TILEJIT_BF16, .b = TILEJIT_MXFP4, .out = TILEJIT_F32, .n = N, .k = K, .batch = L};
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = M,
                                    .a = a,
                                    .a_row_stride = sizeof a[0],
                                    .a_batch_stride = sizeof a[0][0],
                                    .a_global_scale = &a_global,
                                    .b = b,
                                    .b_row_stride = sizeof b[0][0],
                                    .b_batch_stride = sizeof b[0],
                                    .b_scale = scales,
                                    .b_scale_row_stride = sizeof scales[0][0],
                                    .b_global_scale = b_global[0],
                                    .b_global_scale_row_stride = sizeof(float),
                                    .b_global_scale_batch_stride = sizeof b_global[0],
                                    .bias = bias,
                                    .out = out,
                                    .out_row_stride = sizeof out[0][0],
                                    .out_batch_stride = sizeof out[0]};
    ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
    ck_assert_mem_eq(out, expected, sizeof out);
}
END_TEST

START_TEST(zero_sizes_succeed_and_no_k_gives_the_bias) {
    const uint16_t bias[2] = {BF16_ONE, BF16_SIX};
    float out[2] = {NAN, NAN};
    tilejit_gemm gemm = {
        .size = sizeof gemm, .a = TILEJIT_BF16, .quantize_a = TILEJIT_NVFP4, .b = TILEJIT_NVFP4, .out = TILEJIT_F32};
    tilejit_gemm_args args = {.size = sizeof args, .m = 1};
    ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
    gemm.n = 2;
    args = (tilejit_gemm_args){.size = sizeof args, .bias = bias, .bias_format = TILEJIT_BF16, .out = out};
    ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
    ck_assert(isnan(out[0]));
    args.m = 1;
    ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
    ck_assert(out[0] == 1 && out[1] == 6);
}
END_TEST

enum { GROUPS = 3, ROWS = 4 };

/* Rows of sixes, and a last one of `last`, times weights of ones: group g gives (g + 1) · 192 for a row of sixes. */
static void multiply_groups(const int32_t *offsets, tilejit_format quantize_a, uint16_t last, void *out) {
    static const float globals[GROUPS] = {1, 2, 3};
    uint16_t a[ROWS][K];
    uint8_t b[GROUPS][K / 2], scales[GROUPS][K / 16];
    for (int row = 0; row < ROWS; row++) fill(a[row], row == ROWS - 1 ? last : BF16_SIX);
    memset(b, E2M1_ONES, sizeof b);
    memset(scales, E4M3_ONE, sizeof scales);
    const tilejit_gemm gemm = {.size = sizeof gemm,
                               .a = TILEJIT_BF16,
                               .quantize_a = quantize_a,
                               .b = TILEJIT_NVFP4,
                               .out = TILEJIT_F32,
                               .n = 1,
                               .k = K,
                               .groups = GROUPS};
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = ROWS,
                                    .a = a,
                                    .b = b,
                                    .b_scale = scales,
                                    .b_global_scale = globals,
                                    .b_global_scale_batch_stride = sizeof(float),
                                    .offsets = offsets,
                                    .out = out};
    ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
}

START_TEST(offsets_are_clamped_to_the_rows_that_exist) {
    static const struct {
        int32_t offsets[GROUPS + 1];
        float out[ROWS + 2]; /* with a guard at each end */
    } cases[] = {
        {{0, 1, 1, 3}, {0, 192, 576, 576, 0, 0}},
        {{INT32_MIN, 2, INT32_MAX, 7}, {0, 192, 192, 384, 384, 0}},
        {{3, 1, 2, -5}, {0, 0, 384, 0, 0, 0}},
    };
    for (int i = 0; i < TJ_COUNT(cases); i++) {
        float out[ROWS + 2] = {0};
        multiply_groups(cases[i].offsets, TILEJIT_NO_FORMAT, BF16_SIX, out + 1);
        ck_assert_mem_eq(out, cases[i].out, sizeof out);
    }
}
END_TEST

START_TEST(unused_rows_do_not_reach_a_computed_global_scale) {
    float out[ROWS] = {0};
    multiply_groups((const int32_t[]){0, 3, 3, 3}, TILEJIT_NVFP4, BF16_HUGE, out);
    ck_assert_float_eq_tol(out[0], 192, 1e-4F);
}
END_TEST

START_TEST(the_bound_admits_nan_and_overflow_only_where_they_are_due) {
    const tj_expected one = {1, 0.25}, large = {-65500, 32}, not_a_number = {NAN, NAN};
    ck_assert(tj_expected_admits(one, TILEJIT_F16, 1.25) && !tj_expected_admits(one, TILEJIT_F16, 0.74));
    ck_assert(!tj_expected_admits(one, TILEJIT_F16, NAN) && !tj_expected_admits(one, TILEJIT_F16, INFINITY));
    ck_assert(tj_expected_admits(large, TILEJIT_F16, -INFINITY) && !tj_expected_admits(large, TILEJIT_F16, INFINITY));
    ck_assert(!tj_expected_admits(large, TILEJIT_F32, -INFINITY));
    ck_assert(tj_expected_admits(not_a_number, TILEJIT_F16, NAN) && !tj_expected_admits(not_a_number, TILEJIT_F16, 0));
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("reference", strides_are_honoured_and_gaps_left_alone, zero_sizes_succeed_and_no_k_gives_the_bias,
                    offsets_are_clamped_to_the_rows_that_exist, unused_rows_do_not_reach_a_computed_global_scale,
                    the_bound_admits_nan_and_overflow_only_where_they_are_due);
}

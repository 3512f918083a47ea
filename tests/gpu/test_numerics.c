/* Products of values that are chosen to show a loss of range or precision which random ones would hide. */
#include "cases.h"
#include "chosen_calls.h"
#include "format/reference.h"
#include "format/types.h"

#include <stdio.h>

/* A bias would widen the bound of a small sum. The limit on the norm needs a mean of zero, so it is dropped too. */
static void judge_each_sum(product_data *data) {
    data->given.bias = data->args.bias = NULL;
    data->spec.values = VALUES_EXTREME;
}

static uint8_t *row_of(const void *array, int64_t row, int64_t stride) { return (uint8_t *)array + row * stride; }

/* ---- Scales ---- */

/* A draw leaves NaN in all padding, and these sizes have some in both rows and columns. */
START_TEST(nan_in_the_padding_of_scales_reaches_no_output) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=mxfp4 b=mxfp4 scales=128x4 m=1 n=70 k=160",
                                                   "a=nvfp4 b=nvfp4 scales=aiter m=1 n=70 k=160",
                                                   "a=bf16 b=mxfp4 scales=128x4 m=5 n=70 k=160"}});
}
END_TEST

/* Each row of b gets one byte. Those at E8M0's ends would take these sums out of fp32's normal range. */
static bool give_each_row_a_scale_byte(product_data *data) {
    const tj_problem *problem = &data->spec.problem;
    for (int64_t row = 0; row < problem->n; ++row)
        memset(row_of(data->args.b_scale, row, data->args.b_scale_row_stride),
               (int)row + (problem->b == TILEJIT_MXFP4 ? 16 : 0),
               (size_t)tj_scale_bytes(problem->b, TILEJIT_SCALES_ROWS, 1, problem->k));
    judge_each_sum(data);
    return true;
}

START_TEST(small_and_large_block_scales_lose_nothing_to_16_bits) {
    assert_calls_pass(
        &(chosen_calls){.problems = {"a=f16 b=nvfp4 out=f32 m=5 n=127 k=128", "a=bf16 b=nvfp4 out=f32 m=5 n=127 k=128",
                                     "a=bf16 b=mxfp4 out=f32 m=5 n=224 k=128", "a=f16 b=mxfp4 out=f32 m=5 n=224 k=128"},
                        .adjust = give_each_row_a_scale_byte});
}
END_TEST

/* Rows that every tile keeps apart, so that one kind of scale does not send the others down a slower path. */
enum { KIND_ROWS = 256 };

/* The scales of a row lie within a few binades, on either side of where kernels change their way of decoding. Large
 * tokens keep the sums normal, and few of them keep errors from cancelling. */
static bool give_groups_scales_of_every_size(product_data *data) {
    static const struct { int lowest, highest; } kinds[] = {{-126, -115}, {-119, 1}, {2, 2}, {0, 90}};
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    tj_random random = {1, 0};
    for (int64_t row = 0; row < problem->m; ++row)
        for (int64_t i = 0; i < problem->k; ++i)
            tj_store_float(TILEJIT_BF16, i % 64 == row ? ldexp(tj_random_normal(&random), 20) : 0,
                           row_of(args->a, row, args->a_row_stride) + 2 * i);
    for (int64_t row = 0; row < problem->n; ++row) {
        const int lowest = kinds[row / KIND_ROWS].lowest, highest = kinds[row / KIND_ROWS].highest;
        const int top = lowest + (int)row % (highest - lowest + 1);
        for (int64_t group = 0; group < problem->k / problem->group_size; ++group) {
            const int exponent = (int)tj_max(top - draw_int(&random, 0, 3), lowest);
            const double size = ldexp(1 + draw_int(&random, 0, 127) / 128.0, exponent);
            tj_store_float(TILEJIT_BF16, one_in(&random, 2) ? size : -size,
                           row_of(args->b_scale, row, args->b_scale_row_stride) + 2 * group);
        }
    }
    judge_each_sum(data);
    return !args->a_global_scale && !args->b_global_scale;
}

START_TEST(small_and_large_int4_scales_lose_nothing_to_bf16) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=bf16 b=int4 prepare=yes out=f32 m=5 n=1024 k=512",
                                                   "a=bf16 b=int4 group_size=512 out=f32 m=5 n=1024 k=512",
                                                   "a=bf16 b=int4 group_size=32 zeros=yes out=f32 m=5 n=1024 k=512"},
                                      .adjust = give_groups_scales_of_every_size});
}
END_TEST

/* A token is a single 1, so each sum is one weight, and the rows bring every code to it. The second kind of rows has
 * scales on either side of where kernels change their way of decoding. A few rows have a NaN, which meets zeros. */
static bool give_each_sum_one_code(product_data *data) {
    enum { NAN_CODE = 0x7F, SIGN = 0x80, ROWS_TO_A_NAN = 37 };
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    for (int64_t row = 0; row < problem->m; ++row)
        for (int64_t i = 0; i < problem->k; ++i)
            tj_store_float(problem->a, i == 27 * row, row_of(args->a, row, args->a_row_stride) + 2 * i);
    for (int64_t row = 0; row < problem->n; ++row) {
        uint8_t *codes = row_of(args->b, row, args->b_row_stride);
        uint8_t *scales = row_of(args->b_scale, row, args->b_scale_row_stride);
        for (int64_t i = 0; i < problem->k; ++i) codes[i] = (row + i) % SIGN == NAN_CODE ? 0 : (uint8_t)(row + i);
        if (row % ROWS_TO_A_NAN == 0) codes[(11 * row + 1) % problem->k] = NAN_CODE | (row % 2 ? SIGN : 0);
        for (int64_t block = 0; block < problem->k / 32; ++block)
            scales[block] = (uint8_t)(TJ_E8M0_BIAS + (row < KIND_ROWS ? 7 - (row + block) % 110 : (row + block) % 100));
    }
    judge_each_sum(data);
    return !args->a_global_scale && !args->b_global_scale;
}

START_TEST(every_mxfp8_code_decodes_under_small_and_large_scales) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=bf16 b=mxfp8 prepare=yes out=f32 m=16 n=512 k=416",
                                                   "a=f16 b=mxfp8 prepare=yes out=f32 m=16 n=512 k=416",
                                                   "a=bf16 b=mxfp8 out=f32 m=16 n=512 k=416"},
                                      .adjust = give_each_sum_one_code});
}
END_TEST

/* The same sums, under scales from the row's peak down to where all rounds to zero. The last block has the largest
 * scale, and no weights. */
static bool give_each_sum_one_code_below_a_peak(product_data *data) {
    enum { BLOCK = 32, DROPS = 41 };
    static const int peaks[] = {-50, 0, 9, 100};
    const tj_problem *problem = &data->spec.problem;
    const int64_t last = problem->k / BLOCK - 1;
    const bool has_no_global_scale = give_each_sum_one_code(data);
    for (int64_t row = 0; row < problem->n; ++row) {
        uint8_t *scales = row_of(data->args.b_scale, row, data->args.b_scale_row_stride);
        for (int64_t block = 0; block < last; ++block)
            scales[block] = (uint8_t)(TJ_E8M0_BIAS + peaks[row % TJ_COUNT(peaks)] - block * row % DROPS);
        scales[last] = TJ_E8M0_NAN - 1;
        memset(row_of(data->args.b, row, data->args.b_row_stride) + last * BLOCK, 0x80, BLOCK);
    }
    return has_no_global_scale;
}

START_TEST(every_mxfp8_code_is_rounded_as_the_reference_does) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=bf16 b=mxfp8 precision=fast prepare=yes out=f32 m=16 n=512 k=448",
                                                   "a=bf16 b=mxfp8 precision=fast out=f32 m=16 n=512 k=448"},
                                      .adjust = give_each_sum_one_code_below_a_peak});
}
END_TEST

/* The first block of a row has its peak, and meets zeros. The second has no weights, under a scale above the peak. So
 * the sums are those of the other blocks, which lie near the peak in the first kind of rows, and far below it in the
 * second. */
static bool hide_a_peak_in_each_row(product_data *data) {
    enum { BLOCK = 32, NEAR = 11 };
    static const int peaks[] = {-80, 0, 14, 15, 100};
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    tj_random random = {1, 0};
    for (int64_t row = 0; row < problem->m; ++row) memset(row_of(args->a, row, args->a_row_stride), 0, BLOCK);
    for (int64_t row = 0; row < problem->n; ++row) {
        const bool near = row < KIND_ROWS;
        const int peak = TJ_E8M0_BIAS + peaks[row % (near ? 3 : TJ_COUNT(peaks))];
        const int top = near ? peak : draw_int(&random, TJ_E8M0_BIAS - 90, peak);
        uint8_t *scales = row_of(args->b_scale, row, args->b_scale_row_stride);
        for (int64_t block = 2; block < problem->k / BLOCK; ++block)
            scales[block] = (uint8_t)(top - draw_int(&random, 0, NEAR));
        scales[0] = (uint8_t)peak;
        scales[1] = (uint8_t)draw_int(&random, peak, near ? peak + NEAR : TJ_E8M0_NAN - 1);
        memset(row_of(args->b, row, args->b_row_stride) + BLOCK / 2, 0, BLOCK / 2);
    }
    judge_each_sum(data);
    return !args->a_global_scale && !args->b_global_scale;
}

START_TEST(prepared_blocks_far_below_their_rows_peak_lose_nothing) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=fp8-row b=mxfp4 prepare=yes out=f32 m=9 n=512 k=512",
                                                   "a=fp8-group b=mxfp4 prepare=yes out=f32 m=9 n=512 k=512"},
                                      .adjust = hide_a_peak_in_each_row,
                                      .short_list = true});
}
END_TEST

/* As where q, k and v are one matrix. No 16-bit type holds these scales, nor f16 their product. */
static bool give_each_third_a_global_scale(product_data *data) {
    static const double scales[] = {0x1.01fp-20, 0x1.7f1p-31, 0x1.3e3p20};
    const tilejit_gemm_args *args = &data->args;
    const int64_t n = data->spec.problem.n;
    if (!args->a_global_scale || !args->b_global_scale || !args->b_global_scale_row_stride) return false;
    tj_store_float(TILEJIT_F32, 0x1.00fp-30, (void *)args->a_global_scale);
    for (int64_t row = 0; row < n; ++row)
        tj_store_float(TILEJIT_F32, scales[row * TJ_COUNT(scales) / n],
                       row_of(args->b_global_scale, row, args->b_global_scale_row_stride));
    judge_each_sum(data);
    return true;
}

START_TEST(each_row_of_b_has_its_own_global_scale_in_fp32) {
    assert_calls_pass(
        &(chosen_calls){.problems = {"a=f16 b=nvfp4 out=f32 m=5 n=99 k=64", "a=nvfp4 b=nvfp4 out=f32 m=1 n=99 k=64"},
                        .adjust = give_each_third_a_global_scale});
}
END_TEST

/* ---- FP8 tensor cores ----
 *
 * They keep about 14 bits of a sum, and truncate what they add to it. */

static void clear_signs(tilejit_format format, const void *elements, int64_t rows, int64_t k, int64_t row_stride) {
    const uint8_t magnitudes = tj_has_fp4_elements(format) ? 0x77 : 0x7F;
    for (int64_t row = 0; row < rows; ++row)
        for (int64_t i = 0; i < tj_row_bytes(format, k); ++i) ((uint8_t *)elements)[row * row_stride + i] &= magnitudes;
}

static bool make_positive(product_data *data) {
    const tj_problem *problem = &data->spec.problem;
    clear_signs(problem->a, data->args.a, problem->m, problem->k, data->args.a_row_stride);
    clear_signs(problem->b, data->args.b, problem->n, problem->k, data->args.b_row_stride);
    judge_each_sum(data);
    return true;
}

/* Without signs, the losses do not cancel. */
START_TEST(long_sums_of_positive_values_stay_within_the_bound) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=fp8-row b=fp8-row out=f32 m=16 n=64 k=32768",
                                                   "a=fp8-row b=mxfp4 out=f32 m=16 n=64 k=32768",
                                                   "a=mxfp4 b=mxfp4 out=f32 m=16 n=64 k=32768"},
                                      .adjust = make_positive});
}
END_TEST

/* Each sum is one large product and many of 2^-15 its size, which are lost wherever they share the tensor cores' sum
 * with it. The bound, 2^-8 of about the large one, has room for the 127 of its own 128 of K, and not for 32 more. */
static bool hide_small_products_behind_a_large_one(product_data *data) {
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    for (int64_t row = 0; row < problem->m; ++row) {
        uint8_t *elements = row_of(args->a, row, args->a_row_stride);
        memset(elements, (int)tj_encode(TJ_E4M3, 0x1p-7), (size_t)problem->k);
        elements[row * 64 % problem->k] = (uint8_t)tj_encode(TJ_E4M3, 0x1p8);
    }
    const bool fp4 = problem->b == TILEJIT_MXFP4;
    const uint32_t ones = fp4 ? 0x11 * tj_encode(TJ_E2M1, 1) : tj_encode(TJ_E4M3, 1);
    for (int64_t row = 0; row < problem->n; ++row) {
        memset(row_of(args->b, row, args->b_row_stride), (int)ones, (size_t)tj_row_bytes(problem->b, problem->k));
        if (fp4)
            memset(row_of(args->b_scale, row, args->b_scale_row_stride), TJ_E8M0_BIAS,
                   (size_t)tj_scale_bytes(problem->b, TILEJIT_SCALES_ROWS, 1, problem->k));
    }
    judge_each_sum(data);
    return true;
}

START_TEST(every_listed_tile_adds_in_fp32_after_each_128_of_k) {
    assert_calls_pass(&(chosen_calls){.problems = {"a=fp8-row b=fp8-row out=f32 m=32 n=32 k=2048",
                                                   "a=fp8-row b=mxfp4 prepare=yes m=32 n=32 k=2048 out=f32"},
                                      .adjust = hide_small_products_behind_a_large_one,
                                      .short_list = true});
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("numerics");
    tcase_add_test(add_case(suite, "padding"), nan_in_the_padding_of_scales_reaches_no_output);
    tcase_add_test(add_case(suite, "scales"), small_and_large_block_scales_lose_nothing_to_16_bits);
    TCase *wide = add_case(suite, "wide");
    tcase_add_test(wide, small_and_large_int4_scales_lose_nothing_to_bf16);
    tcase_add_test(wide, every_mxfp8_code_decodes_under_small_and_large_scales);
    if (first_device().capability == 90)
        tcase_add_test(wide, every_mxfp8_code_is_rounded_as_the_reference_does);
    else
        printf("SKIPPED the rounding of mxfp8: this GPU is not sm_90\n");
    tcase_add_test(wide, prepared_blocks_far_below_their_rows_peak_lose_nothing);
    tcase_add_test(add_case(suite, "globals"), each_row_of_b_has_its_own_global_scale_in_fp32);
    tcase_add_test(add_case(suite, "positive"), long_sums_of_positive_values_stay_within_the_bound);
    tcase_add_test(add_case(suite, "promotion"), every_listed_tile_adds_in_fp32_after_each_128_of_k);
    return suite;
}

/* The sampled check, on results that the CPU makes from a trial's whole operands. */
#include "format/reference.h"
#include "problems.h"
#include "tuning/sample.h"

#include <math.h>
#include <stdlib.h>

typedef struct host_trial {
    tj_operands operands;
    tj_sample *sample;
    uint8_t *result;
} host_trial;

static void *filled(const tj_noise *noise, int64_t bytes) {
    void *array = bytes ? malloc((size_t)bytes) : NULL;
    if (array) tj_noise_read(noise, 0, bytes, array);
    return array;
}

static void run_on_host(const tj_operands *operands, void *result) {
    const tj_random_operand *a = &operands->a, *b = &operands->b;
    void *arrays[] = {filled(&a->elements, a->matrices * a->element_bytes),
                      filled(&a->scales, a->matrices * a->scale_bytes),
                      filled(&b->elements, b->matrices * b->element_bytes),
                      filled(&b->scales, b->matrices * b->scale_bytes), filled(&b->zeros, b->matrices * b->zero_bytes)};
    const float *a_global = a->global_scale > 0 ? &a->global_scale : NULL;
    if (operands->problem.op == TJ_OP_GEMM) {
        const tilejit_gemm gemm = tj_gemm_of(&operands->problem);
        const tilejit_gemm_args args = {.size = sizeof args,
                                        .m = a->rows,
                                        .a = arrays[0],
                                        .a_scale = arrays[1],
                                        .a_global_scale = a_global,
                                        .b = arrays[2],
                                        .b_scale = arrays[3],
                                        .b_zero = arrays[4],
                                        .b_global_scale = b->global_scale > 0 ? &b->global_scale : NULL,
                                        .offsets = gemm.groups ? operands->offsets : NULL,
                                        .out = result};
        ASSERT_OK(tilejit_reference_gemm(&gemm, &args));
    } else {
        const tilejit_quantize quantize = tj_quantize_of(&operands->problem);
        const tilejit_quantize_args args = {.size = sizeof args,
                                            .m = a->rows,
                                            .x = arrays[0],
                                            .q = result,
                                            .scale = (uint8_t *)result + operands->out_bytes,
                                            .global_scale = a_global};
        ASSERT_OK(tilejit_reference_quantize(&quantize, &args));
    }
    for (int i = 0; i < TJ_COUNT(arrays); ++i) free(arrays[i]);
}

static host_trial *start(const char *words) {
    static host_trial trial;
    const tj_problem problem = problem_of(words);
    ASSERT_OK(tj_operands_describe(&problem, 7, &trial.operands));
    ASSERT_OK(tj_sample_create(&trial.operands, trial.operands.problem.precision, &trial.sample));
    trial.result = malloc((size_t)(trial.operands.out_bytes + trial.operands.out_scale_bytes));
    run_on_host(&trial.operands, trial.result);
    return &trial;
}

static int reads;

static tilejit_status read_host(void *source, int64_t offset, int64_t bytes, void *to) {
    memcpy(to, (const uint8_t *)source + offset, (size_t)bytes);
    ++reads;
    return TILEJIT_OK;
}

static double error;

static tilejit_status check(const host_trial *trial) {
    return tj_sample_check(trial->sample, read_host, trial->result, &error);
}

static const char *const products[] = {
    "a=bf16 b=nvfp4 m=1 n=5000 k=272",
    "a=f16 b=mxfp4 b_layout=kn b_scales=aiter m=70 n=101 k=352 batch=2",
    "a=nvfp4 b=nvfp4 out=f16 scales=128x4 m=130 n=131 k=208 batch=2",
    "a=nvfp4 b=nvfp4 out=f16 m=3000 n=1 k=256 batch=2",
    "a=mxfp4 b=mxfp4 scales=aiter b_layout=aiter m=67 n=80 k=320",
    "a=fp8-row b=fp8-row out=f32 m=70 n=70 k=272 batch=2",
    "a=fp8-row b=mxfp4 epilogue=swiglu m=70 n=140 k=256",
    "a=bf16 quantize_a=nvfp4 b=nvfp4 groups=40 epilogue=swiglu-oss m=50 n=200 k=256",
    "a=f16 quantize_a=mxfp4 scale_rule=ceil b=mxfp4 m=70 n=70 k=256 batch=2",
    "a=bf16 quantize_a=fp8-row b=fp8-row groups=3 m=70 n=70 k=256",
    "a=fp8-group b=fp8-block epilogue=swiglu-clamped m=70 n=300 k=272 batch=2",
    "a=bf16 quantize_a=fp8-tensor b=fp8-tensor m=70 n=70 k=256",
    "a=mxfp8 b=mxfp8 scales=128x4 m=70 n=70 k=256",
    "a=f16 b=int4 group_size=96 zeros=yes groups=3 m=70 n=70 k=576",
};

START_TEST(a_right_product_passes_on_enough_outputs_of_a_useful_size) {
    const host_trial *trial = start(products[_i]);
    ASSERT_OK(check(trial));
    ck_assert_int_ge(reads, TJ_SAMPLED_OUTPUTS);
    ck_assert(error > 0 && error <= 0x1p-8);

    const tilejit_format out = trial->operands.problem.out;
    const int64_t width = tj_row_bytes(out, 1), count = trial->operands.out_bytes / width;
    double squares = 0;
    for (int64_t i = 0; i < count; ++i) squares += pow(tj_load_float(out, trial->result + i * width), 2);
    ck_assert_msg(squares / count > 1e-4 && squares / count < 1, "the mean square is %g", squares / count);
}
END_TEST

START_TEST(an_unwritten_corner_is_found) {
    const host_trial *trial = start("a=bf16 b=nvfp4 m=300 n=300 k=64");
    const int64_t corners[] = {0, 299, 299 * 300, 300 * 300 - 1};
    memset(trial->result + 2 * corners[_i], 0xFF, 2);
    ASSERT_FAILS(check(trial), TILEJIT_ERROR_WRONG_RESULT, "1 of 4096 sampled outputs are wrong");
}
END_TEST

START_TEST(a_small_bias_within_every_bound_is_found_by_the_norm) {
    const host_trial *trial = start("a=fp8-row b=fp8-row out=f32 m=64 n=64 k=512");
    for (int i = 0; i < 64 * 64; ++i) ((float *)trial->result)[i] *= 1.002F;
    ASSERT_FAILS(check(trial), TILEJIT_ERROR_WRONG_RESULT, "relative error");
    ck_assert_double_eq_tol(error, 0.002, 1e-5);
}
END_TEST

static const char *const quantizers[] = {
    "op=quantize a=bf16 to=fp8-row m=40 k=1000 align=64 batch=2",
    "op=quantize a=f16 to=mxfp4 scales=aiter scale_rule=floor m=32 k=512 batch=2",
    "op=quantize a=f32 to=nvfp4 scales=128x4 m=128 k=512",
    "op=quantize a=bf16 to=fp8-block m=150 k=272 batch=2",
    "op=quantize a=bf16 to=fp8-tensor m=40 k=272",
    "op=quantize a=f16 to=int4 group_size=64 m=40 k=576",
};

START_TEST(a_quantizer_must_match_to_the_bit) {
    const host_trial *trial = start(quantizers[_i]);
    ASSERT_OK(check(trial));
    ck_assert(error == 0);
    const int64_t places[] = {0, trial->operands.out_bytes + trial->operands.out_scale_bytes - 1};
    for (int i = 0; i < TJ_COUNT(places); ++i) {
        trial->result[places[i]] ^= 1;
        ASSERT_FAILS(check(trial), TILEJIT_ERROR_WRONG_RESULT, "1 of 16 sampled rows");
        ck_assert(error > 0);
        trial->result[places[i]] ^= 1;
    }
}
END_TEST

START_TEST(the_floor_counts_only_groups_that_have_rows) {
    static tj_operands operands;
    const tj_problem problem = problem_of("a=bf16 b=mxfp4 groups=100 m=1 n=64 k=128");
    ASSERT_OK(tj_operands_describe(&problem, 1, &operands));
    ck_assert_int_eq(operands.offsets[100], 1);
    ck_assert_int_eq(tj_operands_traffic(&operands), 128 * 2 + 64 * (64 + 4) + 64 * 2);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = SUITE_OF("sample", a_small_bias_within_every_bound_is_found_by_the_norm,
                            the_floor_counts_only_groups_that_have_rows);
    TCase *tables = tcase_create("tables");
    tcase_add_loop_test(tables, a_right_product_passes_on_enough_outputs_of_a_useful_size, 0, TJ_COUNT(products));
    tcase_add_loop_test(tables, an_unwritten_corner_is_found, 0, 4);
    tcase_add_loop_test(tables, a_quantizer_must_match_to_the_bit, 0, TJ_COUNT(quantizers));
    suite_add_tcase(suite, tables);
    return suite;
}

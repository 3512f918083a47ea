#include "testing.h"

#include "format/arguments.h"

#include <stdalign.h>
#include <string.h>

#define BF16_INT4 .a = TILEJIT_BF16, .b = TILEJIT_INT4
#define BF16_NVFP4 .a = TILEJIT_BF16, .b = TILEJIT_NVFP4
#define ASSERT_REFUSED(call, words) ASSERT_FAILS(call, TILEJIT_ERROR_INVALID, words)

static tj_problem normalized(tj_problem problem) {
    ASSERT_OK(tj_problem_normalize(&problem));
    return problem;
}

START_TEST(defaults_are_filled_in_and_what_does_not_apply_is_zero) {
    const tj_problem plain =
        normalized((tj_problem){.a = TILEJIT_F16, .b = TILEJIT_NVFP4, .quantize_a = TILEJIT_NVFP4, .m = 3, .k = 16});
    ck_assert_int_eq(plain.out, TILEJIT_F16);
    ck_assert_int_eq(plain.batch, 1);
    ck_assert_int_eq(plain.m_first, 3);

    tj_problem noisy = plain;
    noisy.a_scales = TILEJIT_SCALES_AITER;
    noisy.scale_rule = TILEJIT_RULE_CEIL;
    noisy.to = TILEJIT_MXFP4;
    noisy.group_size = 64;
    noisy.zeros = 1;
    noisy.b_scale_type = TILEJIT_F16;
    noisy = normalized(noisy);
    ck_assert_mem_eq(&noisy, &plain, sizeof plain);

    const tj_problem integers = normalized((tj_problem){.a = TILEJIT_F16, .b = TILEJIT_INT4, .k = 256});
    ck_assert(integers.group_size == 128 && integers.b_scale_type == TILEJIT_F16 && !integers.zeros);
    ck_assert_int_eq(normalized((tj_problem){BF16_INT4, .k = 160, .group_size = TILEJIT_WHOLE_ROW}).group_size, 160);
    ck_assert_int_eq(normalized((tj_problem){BF16_NVFP4, .quantize_a = TILEJIT_MXFP8}).scale_rule, TILEJIT_RULE_RCEIL);

    ck_assert_int_eq(normalized((tj_problem){.a = TILEJIT_MXFP4, .b = TILEJIT_MXFP4}).out, TILEJIT_BF16);
    ck_assert_int_eq(
        normalized((tj_problem){.op = TJ_OP_QUANTIZE, BF16_NVFP4, .to = TILEJIT_FP8_ROW, .prepare = 1}).prepare, 0);
    ck_assert_int_eq(normalized((tj_problem){.op = TJ_OP_MOE, BF16_NVFP4, .groups = 4, .top_k = 2}).epilogue,
                     TILEJIT_EPILOGUE_SWIGLU);
}
END_TEST

START_TEST(a_refusal_starts_with_the_key_at_fault) {
    static const struct {
        const char *message;
        tj_problem problem;
    } cases[] = {
        {"a: the activations' format is missing", {.b = TILEJIT_NVFP4}},
        {"a: 99 is out of range", {.a = 99}},
        {"b: f16 is not a quantized format", {.a = TILEJIT_F16, .b = TILEJIT_F16}},
        {"a: there is no product of nvfp4 × fp8-row. Use a=bf16 or", {.a = TILEJIT_NVFP4, .b = TILEJIT_FP8_ROW}},
        {"quantize_a: there is no product of int4 × int4", {BF16_INT4, .quantize_a = TILEJIT_INT4}},
        {"k: 48 is not a multiple of 32, as mxfp8", {BF16_NVFP4, .quantize_a = TILEJIT_MXFP8, .k = 48}},
        {"group_size: 128 does not divide k, which is 2880", {BF16_INT4, .k = 2880}},
        {"group_size: 48 is not a multiple of 32", {BF16_INT4, .k = 96, .group_size = 48}},
        {"group_size: -2 is out of range", {BF16_INT4, .group_size = -2}},
        {"group_size: 128 does not divide n/2",
         {.op = TJ_OP_MOE, BF16_INT4, .groups = 2, .top_k = 1, .n = 128, .k = 128}},
        {"b_scale_type: the scales of int4 cannot be f32", {BF16_INT4, .b_scale_type = TILEJIT_F32}},
        {"b_scales: 128x4 is a layout of one-byte scales", {BF16_INT4, .b_scales = TILEJIT_SCALES_128X4}},
        {"zeros: the quantizer is symmetric", {.op = TJ_OP_QUANTIZE, .a = TILEJIT_F32, .to = TILEJIT_INT4, .zeros = 1}},
        {"scale_rule: fp8-group has no rule floor. Use rceil, or leave it out.",
         {BF16_NVFP4, .quantize_a = TILEJIT_FP8_GROUP, .scale_rule = TILEJIT_RULE_FLOOR}},
        {"quantize_a: there is no product of mxfp4 × nvfp4", {BF16_NVFP4, .quantize_a = TILEJIT_MXFP4}},
        {"quantize_a: a is nvfp4", {.a = TILEJIT_NVFP4, .b = TILEJIT_NVFP4, .quantize_a = TILEJIT_NVFP4}},
        {"out: ", {BF16_NVFP4, .out = TILEJIT_MXFP4}},
        {"k: 40 is not a multiple of 16", {BF16_NVFP4, .k = 40}},
        {"n: -1 is out of range", {BF16_NVFP4, .n = -1}},
        {"m: the range 9..2 is empty", {BF16_NVFP4, .m_first = 9, .m = 2}},
        {"n: 1×1073741824×1073741824 is more than", {BF16_NVFP4, .n = 1 << 30, .k = 1 << 30}},
        {"m: 1073741824×1073741824×1073741824", {BF16_NVFP4, .m = 1 << 30, .k = 1 << 30, .batch = 1 << 30}},
        {"n: 7 is odd", {BF16_NVFP4, .n = 7, .epilogue = TILEJIT_EPILOGUE_SWIGLU}},
        {"groups: 1025 is out of range", {BF16_NVFP4, .groups = 1025}},
        {"groups: a grouped product cannot also", {BF16_NVFP4, .groups = 2, .batch = 2}},
        {"a_scales: ", {.a = TILEJIT_NVFP4, .b = TILEJIT_NVFP4, .groups = 2, .a_scales = TILEJIT_SCALES_128X4}},
        {"b_layout: aiter needs n to be a multiple of 16 and k of 64",
         {BF16_NVFP4, .n = 16, .k = 32, .b_layout = TILEJIT_WEIGHTS_AITER}},
        {"b_layout: kn is a layout of FP4",
         {.a = TILEJIT_FP8_ROW, .b = TILEJIT_FP8_ROW, .b_layout = TILEJIT_WEIGHTS_KN}},
        {"top_k: only", {BF16_NVFP4, .top_k = 2}},
        {"top_k: an expert layer", {.op = TJ_OP_MOE, BF16_NVFP4, .groups = 2}},
        {"n/2: 8 is not a multiple of 16", {.op = TJ_OP_MOE, BF16_NVFP4, .groups = 2, .top_k = 1, .n = 16}},
        {"to: the quantized format is missing", {.op = TJ_OP_QUANTIZE, .a = TILEJIT_F32}},
        {"k: 48 is not a multiple of 32", {.op = TJ_OP_DEQUANTIZE, .a = TILEJIT_F32, .to = TILEJIT_MXFP4, .k = 48}},
        {"align: ", {.op = TJ_OP_QUANTIZE, .a = TILEJIT_F32, .to = TILEJIT_MXFP4, .align = 64}},
    };
    for (int i = 0; i < TJ_COUNT(cases); i++) {
        tj_problem problem = cases[i].problem;
        ASSERT_REFUSED(tj_problem_normalize(&problem), cases[i].message);
        ck_assert_mem_eq(tilejit_last_error(), cases[i].message, strlen(cases[i].message));
    }
}
END_TEST

START_TEST(structs_of_older_and_newer_releases_are_read) {
    struct {
        tilejit_gemm gemm;
        int64_t newer;
    } given = {.gemm = {.size = sizeof given, BF16_NVFP4, .n = 8, .k = 16, .epilogue = TILEJIT_EPILOGUE_SWIGLU}};
    tj_problem problem;
    ASSERT_OK(tj_problem_from_gemm(&given.gemm, &problem));
    ck_assert_int_eq(problem.epilogue, TILEJIT_EPILOGUE_SWIGLU);
    ck_assert(problem.m_first == 1 && problem.m == TJ_MAX_DIMENSION);

    given.newer = 1;
    ASSERT_REFUSED(tj_problem_from_gemm(&given.gemm, &problem), "newer than this library");
    given.gemm.size = offsetof(tilejit_gemm, epilogue);
    ASSERT_OK(tj_problem_from_gemm(&given.gemm, &problem));
    ck_assert_int_eq(problem.epilogue, TILEJIT_EPILOGUE_NONE);
    given.gemm.size = 0;
    ASSERT_REFUSED(tj_problem_from_gemm(&given.gemm, &problem), "sizeof(tilejit_gemm)");
    given.gemm.size = sizeof(tilejit_gemm *);
    ASSERT_REFUSED(tj_problem_from_gemm(&given.gemm, &problem), "sizeof(tilejit_gemm)");
    ASSERT_REFUSED(tj_problem_from_gemm(NULL, &problem), "NULL");
}
END_TEST

/* Arguments are checked, never followed, so every pointer may be the same. */
static alignas(8) char memory[8];

static tilejit_gemm_args some_arguments(void) {
    return (tilejit_gemm_args){.size = sizeof(tilejit_gemm_args),
                               .m = 5,
                               .a = memory,
                               .b = memory + 1,
                               .b_scale = memory + 1,
                               .out = memory + 2};
}

static tilejit_status check(tilejit_gemm_args *args) {
    const tj_problem problem = normalized(
        (tj_problem){BF16_NVFP4, .m_first = 2, .m = 9, .n = 10, .k = 48, .batch = 3, .b_scales = TILEJIT_SCALES_128X4});
    return tj_gemm_arguments(&problem, args, args);
}

START_TEST(strides_default_to_those_of_packed_arrays) {
    tilejit_gemm_args args = some_arguments();
    args.a_row_stride = 100;
    ASSERT_OK(check(&args));
    const int64_t got[] = {args.a_batch_stride,     args.b_row_stride,         args.b_batch_stride,
                           args.b_scale_row_stride, args.b_scale_batch_stride, args.out_row_stride,
                           args.out_batch_stride};
    const int64_t expected[] = {500, 24, 240, 4, 512, 20, 100};
    ck_assert_mem_eq(got, expected, sizeof got);

    tilejit_gemm_args again = args;
    ASSERT_OK(check(&again));
    ck_assert_mem_eq(&again, &args, sizeof args);
}
END_TEST

START_TEST(a_lone_rows_stride_spaces_the_matrices_too) {
    tilejit_gemm_args args = some_arguments();
    args.m = 1;
    args.a_row_stride = 100;
    args.out_row_stride = 24;
    const tj_problem problem = normalized((tj_problem){BF16_NVFP4, .m = 1, .n = 10, .k = 48, .batch = 3});
    ASSERT_OK(tj_gemm_arguments(&problem, &args, &args));
    ck_assert_int_eq(args.a_batch_stride, 100);
    ck_assert_int_eq(args.out_batch_stride, 24);
}
END_TEST

#define ASSERT_FIELD_REFUSED(field, value, words)                                                                      \
    do {                                                                                                               \
        tilejit_gemm_args changed = some_arguments();                                                                  \
        changed.field = value;                                                                                         \
        ASSERT_REFUSED(check(&changed), words);                                                                        \
    } while (0)

START_TEST(bad_arguments_are_named) {
    ASSERT_FIELD_REFUSED(m, 10, "m: 10 is outside the planned 2..9");
    ASSERT_FIELD_REFUSED(m, 1, "m: 1 is outside");
    ASSERT_FIELD_REFUSED(a, memory + 1, "a: the address is not a multiple");
    ASSERT_FIELD_REFUSED(b_scale, NULL, "b_scale: the pointer is NULL");
    ASSERT_FIELD_REFUSED(a_row_stride, -96, "a_row_stride: -96 is negative");
    ASSERT_FIELD_REFUSED(a_row_stride, 97, "Strides are in bytes");
    ASSERT_FIELD_REFUSED(b_batch_stride, INT64_MAX, "larger than any memory");
    ASSERT_FIELD_REFUSED(b_scale_row_stride, 3, "128x4 scales have no row stride");
    ASSERT_FIELD_REFUSED(out_row_stride, 10, "out_row_stride: 10 bytes make the output overlap");
    ASSERT_FIELD_REFUSED(out_batch_stride, 98, "out_batch_stride: 98 bytes make the output overlap");
    ASSERT_FIELD_REFUSED(offsets, (const int32_t *)memory, "offsets: the product has no groups");
    ASSERT_FIELD_REFUSED(flags, 2, "flags: ");
}
END_TEST

START_TEST(an_output_may_interleave_its_matrices) {
    tilejit_gemm_args args = some_arguments();
    args.out_batch_stride = 20;
    args.out_row_stride = 60;
    ASSERT_OK(check(&args));
    args.out_row_stride = 58;
    ASSERT_REFUSED(check(&args), "overlap");
}
END_TEST

START_TEST(empty_arrays_need_no_pointer) {
    tilejit_gemm_args args = some_arguments();
    args.m = 0;
    args.a = args.out = NULL;
    ASSERT_OK(check(&args));
}
END_TEST

START_TEST(a_quantizers_arguments_are_checked) {
    const tj_problem problem = normalized(
        (tj_problem){.op = TJ_OP_QUANTIZE, .a = TILEJIT_F16, .to = TILEJIT_NVFP4, .m = 2, .k = 16, .batch = 6});
    tilejit_quantize_args given = {.size = sizeof given, .m = 2, .x = memory, .q = memory, .scale = memory}, args;
    ASSERT_REFUSED(tj_quantize_arguments(&problem, &given, &args), "global_scale_out");
    given.global_scale = (const float *)memory;
    given.inner_batch = 4;
    ASSERT_REFUSED(tj_quantize_arguments(&problem, &given, &args), "inner_batch");
    given.inner_batch = 3;
    ASSERT_OK(tj_quantize_arguments(&problem, &given, &args));
    ck_assert_int_eq(args.x_outer_stride, 192);
    given.valid_rows = memory;
    ASSERT_REFUSED(tj_quantize_arguments(&problem, &given, &args), "valid_rows");

    tilejit_gemm_args product = some_arguments();
    ASSERT_REFUSED(tj_gemm_arguments(&problem, &product, &product), "plan: ");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("problem", defaults_are_filled_in_and_what_does_not_apply_is_zero,
                    a_refusal_starts_with_the_key_at_fault, structs_of_older_and_newer_releases_are_read,
                    strides_default_to_those_of_packed_arrays, a_lone_rows_stride_spaces_the_matrices_too,
                    bad_arguments_are_named, an_output_may_interleave_its_matrices, empty_arrays_need_no_pointer,
                    a_quantizers_arguments_are_checked);
}

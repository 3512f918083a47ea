/* The number types, the quantizers and the layouts, against values worked out from their definitions. */
#include "tables.h"
#include "testing.h"

#include "format/reference.h"
#include "format/types.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

START_TEST(codes_decode_to_their_defined_values) {
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    for (uint32_t code = 0; code < 8; code++)
        ck_assert(tj_decode(TJ_E2M1, code) == e2m1[code] && tj_decode(TJ_E2M1, code | 8) == -e2m1[code]);
    ck_assert(tj_decode(TJ_E4M3, 0x01) == 0x1p-9 && tj_decode(TJ_E4M3, 0x38) == 1 && tj_decode(TJ_E4M3, 0xFE) == -448);
    ck_assert(isnan(tj_decode(TJ_E4M3, 0x7F)) && isnan(tj_decode(TJ_E4M3, 0xFF)));
    ck_assert(tj_decode(TJ_E8M0, 0) == 0x1p-127 && tj_decode(TJ_E8M0, 254) == 0x1p127 &&
              isnan(tj_decode(TJ_E8M0, 255)));
    ck_assert(tj_decode(TJ_F16, 0x0001) == 0x1p-24 && tj_decode(TJ_F16, 0x7BFF) == 65504);
    ck_assert(tj_decode(TJ_F16, 0xFC00) == -INFINITY && isnan(tj_decode(TJ_F16, 0x7C01)));
}
END_TEST

START_TEST(every_midpoint_rounds_to_the_even_code) {
    const tj_type types[] = {TJ_E2M1, TJ_E4M3, TJ_F16, TJ_BF16};
    int wrong = 0;
    for (int i = 0; i < TJ_COUNT(types); i++)
        for (uint32_t code = 0; code < tj_encode(types[i], tj_types[types[i]].largest); code++) {
            const tj_type type = types[i];
            const double value = tj_decode(type, code), middle = (value + tj_decode(type, code + 1)) / 2;
            wrong += tj_encode(type, value) != code;
            wrong += tj_encode(type, middle) != code + code % 2;
            wrong += tj_encode(type, nextafter(middle, INFINITY)) != code + 1;
            wrong += tj_encode(type, -nextafter(middle, 0)) != (code | 1U << (tj_types[type].bits - 1));
        }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(elements_saturate_and_outputs_overflow) {
    ck_assert_uint_eq(tj_encode(TJ_E2M1, 1e30), 0x7);
    ck_assert_uint_eq(tj_encode(TJ_E4M3, -INFINITY), 0xFE);
    ck_assert_uint_eq(tj_encode(TJ_E4M3, 480), 0x7E);
    ck_assert_uint_eq(tj_encode(TJ_F16, 65519.99), 0x7BFF);
    ck_assert_uint_eq(tj_encode(TJ_F16, 65520), 0x7C00);
    ck_assert_uint_eq(tj_encode(TJ_BF16, -1e300), 0xFF80);
}
END_TEST

static int mxfp4_scale(tilejit_scale_rule rule, float amax) {
    float x[32] = {[7] = -amax};
    uint8_t q[16], scale = 0;
    const tilejit_quantize quantize = {
        .size = sizeof quantize, .k = 32, .from = TILEJIT_F32, .to = TILEJIT_MXFP4, .scale_rule = rule};
    const tilejit_quantize_args args = {.size = sizeof args, .m = 1, .x = x, .q = q, .scale = &scale};
    ASSERT_OK(tilejit_reference_quantize(&quantize, &args));
    return scale;
}

START_TEST(each_scale_rule_rounds_its_own_way) {
    static const float amax[] = {6, 6.5F, 7, 4, 0, 0x1p-149F, FLT_MAX, INFINITY, NAN};
    static const int bytes[TJ_SCALE_RULE_COUNT][TJ_COUNT(amax)] = {
        [TILEJIT_RULE_FLOOR] = {127, 127, 127, 127, 0, 0, 252, 255, 255},
        [TILEJIT_RULE_EVEN] = {127, 127, 128, 127, 0, 0, 255, 255, 255},
        [TILEJIT_RULE_RCEIL] = {127, 128, 128, 127, 0, 0, 253, 255, 255},
        [TILEJIT_RULE_CEIL] = {128, 128, 128, 127, 0, 0, 253, 255, 255},
    };
    for (int rule = 0; rule < TJ_SCALE_RULE_COUNT; rule++)
        for (int i = 0; i < TJ_COUNT(amax); i++)
            ck_assert_int_eq(mxfp4_scale((tilejit_scale_rule)rule, amax[i]), bytes[rule][i]);
}
END_TEST

START_TEST(quantizers_neither_heed_nor_change_the_callers_rounding) {
    ck_assert_int_eq(fesetround(FE_DOWNWARD), 0);
    float x[2] = {448, 1.1F}, scale = 0;
    uint8_t q[2];
    const tilejit_quantize quantize = {.size = sizeof quantize, .k = 2, .from = TILEJIT_F32, .to = TILEJIT_FP8_ROW};
    const tilejit_quantize_args args = {.size = sizeof args, .m = 1, .x = x, .q = q, .scale = &scale};
    ASSERT_OK(tilejit_reference_quantize(&quantize, &args));
    ck_assert_int_eq(fegetround(), FE_DOWNWARD);
    ck_assert_int_eq(fesetround(FE_TONEAREST), 0);
    ck_assert_uint_eq(q[1], 0x39); /* 1.125 */
}
END_TEST

START_TEST(representable_values_survive_a_round_trip_through_strides) {
    enum { OUTER = 2, INNER = 3, M = 2, K = 544, COUNT = OUTER * INNER * M * K, BATCH = OUTER * INNER };
    static const float values[] = {-3, 0.5F, 0, 1.5F, 6, -4, 2};
    static float x[COUNT], back[COUNT], scales[BATCH * 128 * 40 / 4];
    static uint8_t q[2 * COUNT];
    const format_list formats = formats_that(tj_is_quantized);
    static const float global_scale = 0.25F;
    for (int f = 0; f < formats.count; f++) {
        /* x is stored as [K][M][INNER][OUTER]. An amax of 7 gives FP8 a scale that is a power of two, and one of 7.5
         * gives integers a scale of 1, under which -7.5 becomes -8. */
        const bool fp8 = tj_formats[formats.at[f]].scale == TJ_F32, integers = tj_has_group_size(formats.at[f]);
        for (int i = 0; i < COUNT; i++) {
            x[i] = integers ? floorf(values[i % TJ_COUNT(values)]) : values[i % TJ_COUNT(values)];
            if ((fp8 || integers) && i / (BATCH * M) % 32 == 0) x[i] = fp8 ? 7 : -7.5F;
        }
        memset(back, 0xFF, sizeof back);
        const tilejit_quantize quantize = {
            .size = sizeof quantize,
            .k = K,
            .batch = BATCH,
            .align = tj_has_row_scales(formats.at[f]) ? 100 : 0,
            .from = TILEJIT_F32,
            .to = formats.at[f],
            .scales = (tilejit_scale_layout)(tj_has_byte_scales(formats.at[f]) ? (f + 1) % 3 : 0),
            .group_size = 32};
        tilejit_quantize_args args = {.size = sizeof args,
                                      .m = M,
                                      .x = x,
                                      .inner_batch = INNER,
                                      .x_outer_stride = 4,
                                      .x_batch_stride = 8,
                                      .x_row_stride = 24,
                                      .x_element_stride = 48,
                                      .q = q,
                                      .scale = scales,
                                      .global_scale = &global_scale};
        ASSERT_OK(tilejit_reference_quantize(&quantize, &args));
        args.x = back;
        ASSERT_OK(tilejit_reference_dequantize(&quantize, &args));
        for (int i = 0; integers && i < COUNT; i++) x[i] = floorf(x[i]);
        ck_assert_mem_eq(back, x, sizeof x);
    }
}
END_TEST

START_TEST(buffer_sizes_include_padding_and_refuse_overflow) {
    int64_t bytes = 0;
    ASSERT_OK(tilejit_element_bytes(TILEJIT_MXFP4, 3, 2880, &bytes));
    ck_assert_int_eq(bytes, 4320);
    ASSERT_OK(tilejit_scale_bytes(TILEJIT_MXFP4, TILEJIT_SCALES_128X4, 129, 2880, &bytes));
    ck_assert_int_eq(bytes, 23552); /* 256 × 92 */
    ASSERT_OK(tilejit_scale_bytes(TILEJIT_MXFP4, TILEJIT_SCALES_AITER, 33, 2880, &bytes));
    ck_assert_int_eq(bytes, 6144); /* 64 × 96 */
    ASSERT_OK(tilejit_scale_bytes(TILEJIT_FP8_ROW, TILEJIT_SCALES_ROWS, 5, 7, &bytes));
    ck_assert_int_eq(bytes, 20);
    ASSERT_OK(tilejit_scale_bytes(TILEJIT_FP8_BLOCK, TILEJIT_SCALES_ROWS, 576, 2112, &bytes));
    ck_assert_int_eq(bytes, 340); /* 5 × 17 floats */
    ASSERT_FAILS(tilejit_scale_bytes(TILEJIT_INT4, TILEJIT_SCALES_ROWS, 1, 128, &bytes), TILEJIT_ERROR_INVALID,
                 "group_size");
    ASSERT_FAILS(tilejit_element_bytes(TILEJIT_F32, INT64_MAX, 2, &bytes), TILEJIT_ERROR_INVALID, "out of range");
    ASSERT_FAILS(tilejit_element_bytes(TILEJIT_NVFP4, 1, 8, &bytes), TILEJIT_ERROR_INVALID, "k: 8");
}
END_TEST

START_TEST(scales_convert_between_layouts_with_zero_padding) {
    enum { ROWS = 130, COLUMNS = 9, K = COLUMNS * 32 };
    static uint8_t rows[ROWS][COLUMNS], back[ROWS][COLUMNS], blocked[256 * 12], aiter[160 * 16];
    rows[97][6] = 1;
    rows[129][8] = 2;
    memset(blocked, 0xFF, sizeof blocked);
    ASSERT_OK(tilejit_convert_scales(TILEJIT_MXFP4, ROWS, K, TILEJIT_SCALES_ROWS, rows, TILEJIT_SCALES_128X4, blocked));
    static const uint8_t expected[sizeof blocked] = {[512 + 16 + 12 + 2] = 1, [5 * 512 + 16] = 2};
    ck_assert_mem_eq(blocked, expected, sizeof blocked);

    ASSERT_OK(
        tilejit_convert_scales(TILEJIT_MXFP4, ROWS, K, TILEJIT_SCALES_128X4, blocked, TILEJIT_SCALES_AITER, aiter));
    ck_assert(aiter[96 * 16 + 128 + 4 + 2] == 1 && aiter[128 * 16 + 256 + 4] == 2);
    ASSERT_OK(tilejit_convert_scales(TILEJIT_MXFP4, ROWS, K, TILEJIT_SCALES_AITER, aiter, TILEJIT_SCALES_ROWS, back));
    ck_assert_mem_eq(back, rows, sizeof rows);
}
END_TEST

START_TEST(weights_convert_between_layouts) {
    enum { N = 80, BYTES = 96, K = 2 * BYTES };
    static uint8_t nk[N][BYTES], kn[BYTES][N], aiter[N * BYTES], back[N][BYTES];
    for (int i = 0; i < N * BYTES; i++) nk[i / BYTES][i % BYTES] = (uint8_t)(i % 251);
    ASSERT_OK(tilejit_convert_weights(TILEJIT_NVFP4, N, K, TILEJIT_WEIGHTS_NK, nk, TILEJIT_WEIGHTS_KN, kn));
    ck_assert_uint_eq(kn[70][67], nk[67][70]);
    ASSERT_OK(tilejit_convert_weights(TILEJIT_NVFP4, N, K, TILEJIT_WEIGHTS_KN, kn, TILEJIT_WEIGHTS_AITER, aiter));
    ck_assert_uint_eq(aiter[64 * BYTES + 4 * 256 + 3 * 16 + 6], nk[67][70]);
    ASSERT_OK(tilejit_convert_weights(TILEJIT_NVFP4, N, K, TILEJIT_WEIGHTS_AITER, aiter, TILEJIT_WEIGHTS_NK, back));
    ck_assert_mem_eq(back, nk, sizeof nk);
    ASSERT_FAILS(tilejit_convert_weights(TILEJIT_NVFP4, N - 1, K, TILEJIT_WEIGHTS_NK, nk, TILEJIT_WEIGHTS_AITER, aiter),
                 TILEJIT_ERROR_INVALID, "multiple of 16");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("formats", codes_decode_to_their_defined_values, every_midpoint_rounds_to_the_even_code,
                    elements_saturate_and_outputs_overflow, each_scale_rule_rounds_its_own_way,
                    quantizers_neither_heed_nor_change_the_callers_rounding,
                    representable_values_survive_a_round_trip_through_strides,
                    buffer_sizes_include_padding_and_refuse_overflow, scales_convert_between_layouts_with_zero_padding,
                    weights_convert_between_layouts);
}

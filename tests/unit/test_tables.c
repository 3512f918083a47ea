/* The tables of src/format, what follows from them, and the API that gives them out. */
#include "testing.h"

#include "codegen/problem_keys.h"
#include "codegen/tile.h"
#include "format/problem.h"

#include <math.h>

START_TEST(each_types_range_is_that_of_its_codes) {
    for (tj_type type = TJ_NO_TYPE + 1; type < TJ_TYPE_COUNT; type++) {
        const tj_type_facts *facts = &tj_types[type];
        if (facts->bits > 16) continue;
        double smallest = INFINITY, largest = 0;
        for (uint32_t code = 0; code < 1U << facts->bits; code++) {
            const double value = tj_decode(type, code);
            if (!isfinite(value) || value <= 0) continue;
            smallest = fmin(smallest, value);
            largest = fmax(largest, value);
            if (tj_encode(type, value) != code) ck_abort_msg("%s: code %u does not come back", facts->name, code);
        }
        ck_assert_msg(smallest == facts->smallest && largest == facts->largest, "%s", facts->name);
    }
}
END_TEST

START_TEST(the_pairs_are_those_of_the_manual) {
    static const tilejit_format any[] = {TILEJIT_BF16,       TILEJIT_F16,       TILEJIT_FP8_ROW,
                                         TILEJIT_FP8_TENSOR, TILEJIT_FP8_GROUP, TILEJIT_MXFP8};
    static const tilejit_format weights[] = {TILEJIT_NVFP4,     TILEJIT_MXFP4,     TILEJIT_FP8_ROW, TILEJIT_FP8_TENSOR,
                                             TILEJIT_FP8_GROUP, TILEJIT_FP8_BLOCK, TILEJIT_MXFP8,   TILEJIT_INT4};
    for (int a = 0; a < TJ_COUNT(any); a++)
        for (int b = 0; b < TJ_COUNT(weights); b++) ck_assert_int_eq(tilejit_is_pair(any[a], weights[b]), 1);
    ck_assert(tilejit_is_pair(TILEJIT_NVFP4, TILEJIT_NVFP4) && tilejit_is_pair(TILEJIT_MXFP4, TILEJIT_MXFP4));
    const int documented = TJ_COUNT(any) * TJ_COUNT(weights) + 2;
    ck_assert_int_eq(tj_pair_count(), documented);
    ck_assert_int_eq(tilejit_is_pair(TILEJIT_NO_FORMAT, TILEJIT_NVFP4), 0);
    ck_assert_int_eq(tilejit_is_pair(TILEJIT_BF16, (tilejit_format)-1), 0);
}
END_TEST

START_TEST(a_scale_applies_at_decode_only_in_a_type_that_holds_it) {
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_NVFP4, TJ_F16), TJ_SCALE_AT_DECODE);
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_MXFP4, TJ_BF16), TJ_SCALE_AT_DECODE);
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_MXFP4, TJ_F16), TJ_SCALE_AFTER_STEPS);
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_MXFP4, TJ_E4M3), TJ_SCALE_AFTER_STEPS);
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_FP8_ROW, TJ_E4M3), TJ_SCALE_IN_EPILOGUE);
    ck_assert_int_eq(tj_scale_place_of(TILEJIT_FP8_BLOCK, TJ_BF16), TJ_SCALE_AFTER_STEPS);
    ck_assert_int_eq(tj_decoded_type(TILEJIT_MXFP8, TILEJIT_NVFP4), TJ_BF16);
    ck_assert_int_eq(tj_decoded_type(TILEJIT_NVFP4, TILEJIT_NVFP4), TJ_F16);
    ck_assert_int_eq(tj_decoded_type(TILEJIT_BF16, TILEJIT_NVFP4), TJ_BF16);
    ck_assert_int_eq(tj_decoded_type(TILEJIT_F16, TILEJIT_MXFP4), TJ_BF16);
}
END_TEST

START_TEST(a_format_is_described_by_its_properties) {
    tilejit_format_info info = {.size = sizeof info};
    ASSERT_OK(tilejit_describe_format(TILEJIT_NVFP4, &info));
    ck_assert_str_eq(info.name, "nvfp4");
    ck_assert_str_eq(info.element_type, "e2m1");
    ck_assert_str_eq(info.scale_type, "e4m3");
    ck_assert(info.element_bits == 4 && info.scale_bits == 8 && info.scale_rows == 1 && info.scale_k == 16);
    ck_assert(info.unit_scale == 0x38 && info.has_global_scale && !info.has_scale_rules && info.has_scale_layouts);

    ASSERT_OK(tilejit_describe_format(TILEJIT_FP8_ROW, &info));
    ck_assert(info.scale_k == 0 && info.k_multiple == 16 && info.unit_scale == 0x3F800000 && !info.has_weight_layouts);
    ASSERT_OK(tilejit_describe_format(TILEJIT_FP8_BLOCK, &info));
    ck_assert(info.scale_rows == 128 && info.scale_k == 128 && info.k_multiple == 16 &&
              info.scale_rules == 1U << TILEJIT_RULE_RCEIL);
    ASSERT_OK(tilejit_describe_format(TILEJIT_INT4, &info));
    ck_assert(info.has_group_size && info.scale_k == 128 && info.k_multiple == 32 && !info.has_scale_layouts);
    ASSERT_OK(tilejit_describe_format(TILEJIT_F16, &info));
    ck_assert(!info.scale_type && info.scale_bits == 0 && info.k_multiple == 1);
}
END_TEST

START_TEST(counting_up_finds_every_row_and_then_stops) {
    tilejit_format_info format = {.size = sizeof format};
    tilejit_layout_info layout = {.size = sizeof layout};
    tilejit_epilogue_info epilogue = {.size = sizeof epilogue};
    tilejit_scale_rule_info rule = {.size = sizeof rule};
    int value = 0;
    for (value = 1; tilejit_describe_format(value, &format) == TILEJIT_OK; value++) ck_assert(format.name);
    ck_assert_int_eq(value, TJ_FORMAT_COUNT);
    for (value = 0; tilejit_describe_scale_layout(value, &layout) == TILEJIT_OK; value++) ck_assert(layout.name);
    ck_assert_int_eq(value, TJ_SCALE_LAYOUT_COUNT);
    for (value = 0; tilejit_describe_weight_layout(value, &layout) == TILEJIT_OK; value++)
        ck_assert_int_eq(layout.transposed, value == TILEJIT_WEIGHTS_KN);
    ck_assert_int_eq(value, TJ_WEIGHT_LAYOUT_COUNT);
    for (value = 0; tilejit_describe_epilogue(value, &epilogue) == TILEJIT_OK; value++) ck_assert(epilogue.name);
    ck_assert_int_eq(value, TJ_EPILOGUE_COUNT);
    for (value = 0; tilejit_describe_scale_rule(value, &rule) == TILEJIT_OK; value++) ck_assert(rule.name);
    ck_assert_int_eq(value, TJ_SCALE_RULE_COUNT);
}
END_TEST

START_TEST(describing_writes_no_further_than_the_callers_size) {
    tilejit_format_info info = {.size = offsetof(tilejit_format_info, element_type), .element_bits = -1};
    ASSERT_OK(tilejit_describe_format(TILEJIT_MXFP4, &info));
    ck_assert_str_eq(info.name, "mxfp4");
    ck_assert(info.size == offsetof(tilejit_format_info, element_type) && info.element_bits == -1);

    info.size = 0;
    ck_assert_int_eq(tilejit_describe_format(TILEJIT_MXFP4, &info), TILEJIT_ERROR_INVALID);
    ck_assert_int_eq(tilejit_describe_format(TILEJIT_MXFP4, NULL), TILEJIT_ERROR_INVALID);
}
END_TEST

static void assert_help_has(void (*write_help)(int key, tj_buffer *text), int key, const char *words, bool expected) {
    tj_buffer help = {0};
    write_help(key, &help);
    ck_assert_msg((strstr(help.data, words) != NULL) == expected, "'%s' in '%s'", words, help.data);
    tj_buffer_free(&help);
}

START_TEST(the_help_of_a_key_lists_the_rows_that_it_takes) {
    for (tilejit_format format = TILEJIT_NO_FORMAT + 1; format < (int)TJ_FORMAT_COUNT; format++) {
        assert_help_has(tj_problem_key_help, TJ_PROBLEM_A, tj_formats[format].name, tj_can_be_a(format));
        assert_help_has(tj_problem_key_help, TJ_PROBLEM_B, tj_formats[format].name, tj_is_quantized(format));
        assert_help_has(tj_problem_key_help, TJ_PROBLEM_OUT, tj_formats[format].name, !tj_is_quantized(format));
    }
    for (int epilogue = 0; epilogue < TJ_EPILOGUE_COUNT; epilogue++)
        assert_help_has(tj_problem_key_help, TJ_PROBLEM_EPILOGUE, tj_epilogues[epilogue].name, true);
    for (tj_family_id family = 0; family < TJ_FAMILY_COUNT; family++)
        assert_help_has(tj_tile_key_help, TJ_KEY(kernel), tj_family_name(family), true);
    assert_help_has(tj_problem_key_help, TJ_PROBLEM_B_LAYOUT, ": nk (default), kn or aiter", true);
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++) assert_help_has(tj_tile_key_help, key, "(null)", false);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("tables", each_types_range_is_that_of_its_codes, the_pairs_are_those_of_the_manual,
                    a_scale_applies_at_decode_only_in_a_type_that_holds_it, a_format_is_described_by_its_properties,
                    counting_up_finds_every_row_and_then_stops, describing_writes_no_further_than_the_callers_size,
                    the_help_of_a_key_lists_the_rows_that_it_takes);
}

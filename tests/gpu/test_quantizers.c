#include "product_draw.h"
#include "quantizer_case.h"
#include "tables.h"
#include "testing.h"

#include "codegen/family.h"
#include "format/reference.h"
#include "runtime/context.h"
#include "support/numbers.h"
#include "support/random.h"

#include <stdio.h>
#include <string.h>

enum { MOST_CASES = 128 };

typedef struct case_list {
    quantizer_case cases[MOST_CASES];
    int count;
} case_list;

static const tilejit_format types[] = {TILEJIT_BF16, TILEJIT_F16, TILEJIT_F32};

static quantizer_case *add_case(case_list *list, tj_problem problem, element_source source) {
    ck_assert_int_lt(list->count, MOST_CASES);
    quantizer_case *call = &list->cases[list->count++];
    *call = (quantizer_case){.problem = problem, .source = source, .seed = (uint64_t)list->count};
    return call;
}

/* A `generation` of 800 compiles what an A100 would run, and 0 what this GPU runs. */
static void assert_all_match(const case_list *list, int generation) {
    tilejit_context *context = NULL;
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ((tj_gpu *)tj_context_gpu(context))->generation = generation;
    const int failed = run_quantizer_cases(context, list->cases, list->count);
    tilejit_context_destroy(context);
    ck_assert_msg(failed == 0, "%d of %d cases failed", failed, list->count);
}

/* ---- Every value ---- */

enum { PATTERNS = 65536, PATTERN_K = 96 };

/* Row r has the 16 bits r, NaN and infinity included, once in each 16 elements. Each other column lies a fixed number
 * of steps below that, so it too passes through all values as the rows go by. An f32 gets low bits at or near a tie. */
static uint32_t every_pattern(const quantizer_case *call, int64_t row, int64_t k) {
    static const uint32_t low_bits[] = {0, 0, 1, 0xFFFF};
    const tj_problem *problem = &call->problem;
    const uint64_t noise = tj_random_at(call->seed, (uint64_t)(row * PATTERN_K + k));
    const uint64_t reach = (problem->a == TILEJIT_F16 ? 1024U : 128U) * (tj_element_bits(problem->to) == 8 ? 20 : 6);
    const int64_t distance =
        k % 16 == k / 16 * 3 ? 0 : (int64_t)(tj_random_at(call->seed, (uint64_t)k + (row >> 15) * PATTERN_K) % reach);
    const uint32_t bits =
        (uint32_t)tj_max((row & 0x7FFF) - distance, 0) | (uint32_t)((distance ? noise : (uint64_t)row) & 0x8000);
    return problem->a == TILEJIT_F32 ? bits << 16 | (noise & 4 ? low_bits[noise & 3] : (uint32_t)(noise >> 48)) : bits;
}

static void add_every_pattern(case_list *list, tilejit_format type) {
    /* Computed; exact ties; inexact ones; and each side of the range in which dividing takes a short cut. */
    static const float global_scales[] = {0, 1, 0.0123F, 0x1.8p-60F, 0x1.fffffep59F, 0x1.3p-120F, 0x1.4p118F};
    tj_problem problem = {.op = TJ_OP_QUANTIZE, .a = type, .to = TILEJIT_NVFP4, .m = PATTERNS, .k = PATTERN_K};
    for (int i = 0; i < TJ_COUNT(global_scales); i++)
        add_case(list, problem, every_pattern)->global_scale = global_scales[i];

    problem.to = TILEJIT_FP8_ROW;
    add_case(list, problem, every_pattern);
    add_case(list, problem, every_pattern)->scale_ub = 448; /* larger rows are encoded as they are */

    problem.to = TILEJIT_FP8_TENSOR;
    for (int i = 0; i < 3; i++) add_case(list, problem, every_pattern)->global_scale = global_scales[i];

    problem.to = TILEJIT_INT4;
    problem.group_size = 32;
    add_case(list, problem, every_pattern);

    for (problem.to = TILEJIT_NO_FORMAT + 1; problem.to < (int)TJ_FORMAT_COUNT; problem.to++)
        for (int rule = 0; tj_formats[problem.to].rules && rule < TJ_SCALE_RULE_COUNT; rule++) {
            problem.scale_rule = rule_or_default(problem.to, rule);
            if ((int)problem.scale_rule == rule) add_case(list, problem, every_pattern);
        }
}

static void assert_every_pattern_matches(int generation) {
    case_list list = {0};
    for (int i = 0; i < TJ_COUNT(types); i++) add_every_pattern(&list, types[i]);
    assert_all_match(&list, generation);
}

START_TEST(every_16_bit_value_gives_the_bytes_of_the_cpu) { assert_every_pattern_matches(0); }
END_TEST

START_TEST(every_16_bit_value_gives_them_with_the_instructions_of_sm_80) { assert_every_pattern_matches(800); }
END_TEST

/* ---- Shapes, strides and tiles ---- */

/* Heavy-tailed, with runs of zeros and now and then a NaN or an infinity. */
static uint32_t activations(const quantizer_case *call, int64_t row, int64_t k) {
    const int64_t length = call->problem.k;
    tj_random random = {.seed = tj_random_at(call->seed, (uint64_t)(row * length + k))};
    const uint64_t of_run = tj_random_at(call->seed + 1, (uint64_t)(row * length + k / 32));
    double value = of_run % 16 ? (tj_random_fraction(&random) - 0.5) / tj_random_fraction(&random) / 64 : 0;
    const int64_t rarity = (8 * length + 64) * tj_max(tj_formats[call->problem.to].scale_rows, 1);
    if (tj_random_between(&random, 0, rarity) == 0) value = of_run & 16 ? NAN : -INFINITY;
    uint32_t bits = 0;
    tj_store_float(call->problem.a, value, &bits);
    return bits;
}

static uint32_t zeros(const quantizer_case *call, int64_t row, int64_t k) {
    (void)call, (void)row, (void)k;
    return 0;
}

static void draw_tile(tj_random *random, quantizer_case *call) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_arch("sm_80", &gpu));
    tj_tile tile;
    do {
        tile = tj_tile_unset();
        tile.kernel = TJ_QUANTIZE;
        tile.block_m = 1 << tj_random_between(random, 0, 8);
        tile.block_k = 32 << tj_random_between(random, 0, 8);
        tile.warps = 1 << tj_random_between(random, 0, 5);
    } while (!tj_tile_try(&call->problem, gpu, &tile));
    (void)snprintf(call->tile, sizeof call->tile, "{BLOCK_M: %d, BLOCK_K: %d, warps: %d}", tile.block_m, tile.block_k,
                   tile.warps);
}

/* $TILEJIT_TEST_COUNT can lower the count, as far as one case for each format, type and layout. */
static void draw_cases(case_list *list, tj_op op, int most) {
    const format_list formats = formats_that(tj_is_quantized);
    const int64_t count = tj_max(tj_min(setting_or("TILEJIT_TEST_COUNT", most), most),
                                 formats.count * TJ_COUNT(types) * TJ_SCALE_LAYOUT_COUNT);
    tj_random random = {.seed = op};
    for (int i = 0; i < count; i++) {
        const int turn = i / formats.count; /* each turn has every format */
        tj_problem problem = {.op = op, .to = formats.at[i % formats.count], .a = types[turn % TJ_COUNT(types)]};
        const bool by_rows = tj_has_row_scales(problem.to);
        const int unit = !by_rows ? tj_k_multiple(problem.to) : tj_random_between(&random, 0, 2) ? 8 : 1;
        problem.m = tj_random_between(&random, 1, tj_random_between(&random, 0, 2) ? 270 : 3);
        problem.k = unit * tj_random_between(&random, 1, (tj_random_between(&random, 0, 2) ? 600 : 3000) / unit);
        problem.batch = tj_random_between(&random, 0, 1) ? 1 : tj_random_between(&random, 2, 6);
        if (tj_has_group_size(problem.to) && one_in(&random, 4))
            problem.group_size = TJ_WHOLE_ROW;
        else if (tj_has_group_size(problem.to))
            draw_group_keys(&random, &problem);
        if (tj_has_byte_scales(problem.to))
            problem.a_scales = (tilejit_scale_layout)(turn / TJ_COUNT(types) % TJ_SCALE_LAYOUT_COUNT);
        problem.scale_rule = rule_or_default(problem.to, tj_random_between(&random, 0, TJ_SCALE_RULE_COUNT - 1));
        if (by_rows && tj_random_between(&random, 0, 1)) problem.align = 3 << tj_random_between(&random, 0, 8);
        ASSERT_OK(tj_problem_normalize(&problem));

        quantizer_case *call = add_case(list, problem, activations);
        call->gaps = (int)tj_random_between(&random, 0, 2);
        if (tj_random_between(&random, 0, 1)) call->global_scale = (float)tj_random_fraction(&random) / 512;
        if (tj_random_between(&random, 0, 1)) call->scale_ub = (float)tj_random_fraction(&random);
        if (by_rows) call->valid_rows_bytes = 4 * (int)tj_random_between(&random, 0, 2);
        if (tj_random_between(&random, 0, 3)) draw_tile(&random, call);
    }
}

START_TEST(seeded_shapes_strides_layouts_and_tiles_write_only_their_bytes) {
    case_list list = {0};
    draw_cases(&list, TJ_OP_QUANTIZE, 108);
    assert_all_match(&list, 0);
}
END_TEST

START_TEST(dequantizing_any_bytes_rounds_once) {
    case_list list = {0};
    draw_cases(&list, TJ_OP_DEQUANTIZE, 54);
    assert_all_match(&list, 0);
    list.count = formats_that(tj_is_quantized).count * TJ_COUNT(types);
    assert_all_match(&list, 800);
}
END_TEST

START_TEST(rows_of_any_length_get_one_scale) {
    static const int64_t lengths[] = {0, 1, 8, 4096, 7168, 16384, 28672, 65536, 65544, 200000, 200001};
    case_list list = {0};
    for (int i = 0; i < 2 * TJ_COUNT(lengths); i++) {
        const tj_problem problem = {
            .op = TJ_OP_QUANTIZE, .a = types[i % 2 * 2], .to = TILEJIT_FP8_ROW, .m = 5, .k = lengths[i / 2]};
        add_case(&list, problem, activations);
    }
    assert_all_match(&list, 0);
}
END_TEST

START_TEST(a_computed_global_scale_covers_the_batch_up_to_the_row_limit) {
    case_list list = {0};
    for (tilejit_format to = TILEJIT_NO_FORMAT + 1; to < (int)TJ_FORMAT_COUNT; to++) {
        if (!tj_formats[to].global_scale) continue;
        tj_problem problem = {.op = TJ_OP_QUANTIZE, .a = TILEJIT_BF16, .to = to, .m = 300, .k = 2880};
        add_case(&list, problem, zeros);
        add_case(&list, problem, activations)->amax_rows = 1;
        add_case(&list, problem, activations)->amax_rows = 67;
        problem.batch = 6; /* more tiles than the amax kernel has blocks */
        add_case(&list, problem, activations);
    }
    assert_all_match(&list, 0);
}
END_TEST

/* ---- Far rows ---- */

enum { FAR_ROWS = 3, FAR_K = 64 };

typedef struct far_row {
    uint16_t x[FAR_K];
    uint8_t q[FAR_K], scale[16];
} far_row;

static tilejit_quantize_args far_arguments(far_row *first, int64_t stride, const float *global_scale) {
    return (tilejit_quantize_args){.size = sizeof(tilejit_quantize_args),
                                   .m = FAR_ROWS,
                                   .x = first->x,
                                   .x_row_stride = stride,
                                   .q = first->q,
                                   .q_row_stride = stride,
                                   .scale = first->scale,
                                   .scale_row_stride = stride,
                                   .global_scale = global_scale};
}

static void assert_far_rows_match(tilejit_context *context, CUdeviceptr device, int64_t stride, tilejit_format to) {
    const float one = 1;
    const CUdeviceptr device_one = device + sizeof(far_row);
    far_row rows[FAR_ROWS] = {0};
    ASSERT_OK(TJ_CUDA(cuMemcpyHtoD, device_one, &one, sizeof one));
    for (int row = 0; row < FAR_ROWS; row++) {
        for (int k = 0; k < FAR_K; k++) tj_store_float(TILEJIT_BF16, (row + 1) * (k - 20), &rows[row].x[k]);
        ASSERT_OK(TJ_CUDA(cuMemcpyHtoD, device + (CUdeviceptr)(row * stride), &rows[row], sizeof(far_row)));
    }
    const tilejit_quantize quantize = {.size = sizeof quantize,
                                       .min_m = FAR_ROWS,
                                       .max_m = FAR_ROWS,
                                       .k = FAR_K,
                                       .from = TILEJIT_BF16,
                                       .to = to,
                                       .group_size = 32};
    const tilejit_quantize_args on_host = far_arguments(rows, sizeof(far_row), &one);
    tilejit_quantize_args on_device = far_arguments(tj_device_pointer(device), stride, tj_device_pointer(device_one));
    tilejit_plan *plan = NULL;
    ASSERT_OK(tilejit_reference_quantize(&quantize, &on_host));
    ASSERT_OK(tilejit_plan_quantize(context, &quantize, NULL, &plan));
    on_device.workspace = tj_device_pointer(device + 4096);
    on_device.workspace_bytes = tilejit_plan_workspace(plan, FAR_ROWS);
    ASSERT_OK(tilejit_execute_quantize(plan, &on_device, NULL));
    for (int row = 0; row < FAR_ROWS; row++) {
        far_row got;
        ASSERT_OK(TJ_CUDA(cuMemcpyDtoH, &got, device + (CUdeviceptr)(row * stride), sizeof got));
        ck_assert_mem_eq(&got, &rows[row], sizeof got);
    }
    tilejit_plan_destroy(plan);
}

START_TEST(offsets_pass_32_bits) {
    const int64_t stride = (INT64_C(1) << 31) + 4096;
    tilejit_context *context = NULL;
    bool pushed = false;
    CUdeviceptr device = 0;
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ASSERT_OK(tj_context_enter(context, &pushed));
    ASSERT_OK(TJ_CUDA(cuMemAlloc, &device, (size_t)(FAR_ROWS - 1) * (size_t)stride + sizeof(far_row)));
    const format_list formats = formats_that(tj_is_quantized);
    for (int i = 0; i < formats.count; i++) assert_far_rows_match(context, device, stride, formats.at[i]);
    ASSERT_OK(TJ_CUDA(cuMemFree, device));
    tj_context_leave(pushed);
    tilejit_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("quantizers", every_16_bit_value_gives_the_bytes_of_the_cpu,
                    every_16_bit_value_gives_them_with_the_instructions_of_sm_80,
                    seeded_shapes_strides_layouts_and_tiles_write_only_their_bytes, dequantizing_any_bytes_rounds_once,
                    rows_of_any_length_get_one_scale, a_computed_global_scale_covers_the_batch_up_to_the_row_limit,
                    offsets_pass_32_bits);
}

/* Products of every family against the CPU reference, on drawn problems, tiles, shapes, strides and values.
 *
 * $TILEJIT_TEST_SEED picks other draws, and $TILEJIT_TEST_COUNT sets the tiles to a family. A failure's line begins
 * with its case and number: CK_RUN_CASE=wgmma TILEJIT_TEST_ONLY=7 runs that tile alone. */
#include "cases.h"
#include "format/rounding.h"
#include "product_draw.h"
#include "product_run.h"
#include "support/file.h"
#include "survey.h"
#include "testing.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_COUNT = 32 };

/* ---- Explicit tiles ---- */

static void check_drawn_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    tj_problem problem;
    tj_tile tile;
    const tj_family_id family = *(const tj_family_id *)whole->subject;
    const pair_list pairs = pairs_of_family(tj_context_gpu(whole->context), family, NULL);
    draw_legal_tile(random, tj_context_gpu(whole->context), family, pairs.at[index % pairs.count], &problem, &tile);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(drawn_tiles_are_within_the_bound) {
    const tj_family_id family = (tj_family_id)_i;
    survey whole = {.name = tj_family_name(family), .check = check_drawn_tile, .subject = &family};
    const bool takes_every_pair = family == TJ_GENERAL_FAMILY || family == TJ_DIRECT;
    const int usual = takes_every_pair ? (int)tj_max(tj_pair_count(), DEFAULT_COUNT) : DEFAULT_COUNT;
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", usual));
}
END_TEST

static bool has_quantized_a(tilejit_format a, tilejit_format b) {
    (void)b;
    return tj_is_quantized(a);
}

/* Each pair of the family that has a quantized a, from both 16-bit types, with stored and prepared weights. */
static void check_quantizing_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    const pair_list pairs = pairs_of_family(tj_context_gpu(whole->context), TJ_DIRECT, has_quantized_a);
    /* Neighbouring pairs start at different variants, so that one turn through the pairs meets them all. */
    const int place = (int)(index % pairs.count), pair = pairs.at[place], variant = (int)(index / pairs.count) + place;
    tj_problem problem;
    tj_tile tile;
    do draw_legal_tile(random, tj_context_gpu(whole->context), TJ_DIRECT, pair, &problem, &tile);
    while (tj_method_of(&problem, &tile).quantizing != TJ_QUANTIZED_BY_MAIN ||
           problem.a != (variant % 2 ? TILEJIT_F16 : TILEJIT_BF16) || problem.prepare != variant / 2 % 2);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(direct_tiles_quantize_as_the_two_steps_do) {
    survey whole = {.name = "quantizing", .check = check_quantizing_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", 2 * tj_pair_count()));
}
END_TEST

/* mxfp4 weights on the FP8 tensor cores: with both kinds of tokens, expanded or not, stored and prepared. */
static void check_fp8_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    const int pair = pair_index(index % 2 ? TILEJIT_MXFP4 : TILEJIT_FP8_ROW, TILEJIT_MXFP4);
    tj_problem problem;
    tj_tile tile;
    do draw_legal_tile(random, tj_context_gpu(whole->context), TJ_WGMMA, pair, &problem, &tile);
    while (tj_method_of(&problem, &tile).compute != TJ_E4M3 || tile.expand != index / 2 % 2 ||
           problem.prepare != index / 4 % 2);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(mxfp4_in_fp8_is_within_the_bound_for_any_scales) {
    survey whole = {.name = "fp8", .check = check_fp8_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT));
}
END_TEST

/* Each pair that precision=fast changes, with stored and prepared weights. */
static void check_fast_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    const pair_list pairs = pairs_of_family(tj_context_gpu(whole->context), TJ_WGMMA, tj_has_fast_precision);
    tj_problem problem;
    tj_tile tile;
    draw_fast_tile(random, tj_context_gpu(whole->context), pairs.at[index / 2 % pairs.count], index % 2, &problem,
                   &tile);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(fast_tiles_round_as_the_reference_does) {
    survey whole = {.name = "fast", .check = check_fast_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", 2 * DEFAULT_COUNT));
}
END_TEST

/* Tiles that have one of the switches `stream_k`, `reorder`, `gather` and `shrink`, at both precisions. */
static void check_switched_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    static const int keys[] = {TJ_KEY(stream_k), TJ_KEY(reorder), TJ_KEY(reorder),
                               TJ_KEY(gather),   TJ_KEY(shrink),  TJ_KEY(shrink)};
    const int key = keys[index % TJ_COUNT(keys)];
    const bool fast = index / TJ_COUNT(keys) % 2;
    tj_problem problem;
    tj_tile tile;
    const tj_gpu *gpu = tj_context_gpu(whole->context);
    const pair_list pairs = pairs_of_family(gpu, TJ_WGMMA, fast ? tj_has_fast_precision : NULL);
    do {
        draw_legal_tile(random, gpu, TJ_WGMMA, pairs.at[draw_int(random, 0, pairs.count - 1)], &problem, &tile);
        tj_tile_set(&tile, key, true);
        problem.precision = fast ? TILEJIT_PRECISION_FAST : TILEJIT_PRECISION_FULL;
        tile.fast = fast;
        if (key == TJ_KEY(reorder)) tile.arrange = !fast && index % 2 == 0;
        if (fast) tile.decode_k = TJ_UNSET;
    } while (!tj_tile_try(&problem, gpu, &tile));
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(tiles_with_an_optional_switch_are_within_the_bound) {
    survey whole = {.name = "switches", .check = check_switched_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT));
}
END_TEST

/* Few drawn tiles have the shape that `swap` needs. */
static void check_swapped_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    const bool expands = index / 6 % 2;
    const int pair = pair_index(TILEJIT_FP8_GROUP, expands ? TILEJIT_MXFP4 : TILEJIT_FP8_BLOCK);
    const tj_gpu *gpu = tj_context_gpu(whole->context);
    tj_problem problem;
    tj_tile drawn, tile;
    do {
        draw_legal_tile(random, gpu, TJ_WGMMA, pair, &problem, &drawn);
        tile = tj_tile_unset();
        tile.swap = true;
        tile.expand = expands;
        tile.warps = index % 3 ? 8 : 4;
        tile.block_m = 16 * tile.warps;
        tile.block_n = index % 3 == 1 ? 256 : 128;
        tile.stages = drawn.stages;
        tile.stream_k = index % 2;
        tile.gather = drawn.gather;
    } while (!tj_tile_try(&problem, gpu, &tile));
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(swapped_tiles_are_within_the_bound) {
    survey whole = {.name = "swapped", .check = check_swapped_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT));
}
END_TEST

/* Few drawn tiles are low enough to scale the sums of int4's groups where a step has several. */
static void check_small_groups_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    const bool has_f16_tokens = index / 2 % 2;
    const tj_gpu *gpu = tj_context_gpu(whole->context);
    tj_problem problem;
    tj_tile tile;
    do {
        draw_legal_tile(random, gpu, TJ_WGMMA, pair_index(has_f16_tokens ? TILEJIT_F16 : TILEJIT_BF16, TILEJIT_INT4),
                        &problem, &tile);
        tile.block_m = 8 * draw_int(random, 1, index % 2 ? 4 : 2);
        tile.decode_k = 128;
        tile.shrink = false;
    } while (problem.group_size % 128 == 0 || (problem.group_size == 64) != index % 2 ||
             !(problem.zeros || has_f16_tokens) || !tj_tile_try(&problem, gpu, &tile));
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(low_tiles_with_small_groups_of_int4_are_within_the_bound) {
    survey whole = {.name = "small_groups", .check = check_small_groups_tile};
    run_survey(&whole, tj_ceil_div(setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT), 2));
}
END_TEST

/* One pass then both quantizes and reorders the tokens. */
static void check_reordering_quantizer(survey *whole, int64_t index, const char *name, tj_random *random) {
    const int pair = pair_index(index % 2 ? TILEJIT_FP8_ROW : TILEJIT_FP8_GROUP, TILEJIT_MXFP4);
    const tj_gpu *gpu = tj_context_gpu(whole->context);
    tj_problem problem;
    tj_tile tile;
    do {
        draw_legal_tile(random, gpu, TJ_WGMMA, pair, &problem, &tile);
        tile.arrange = tile.reorder = true;
    } while (!problem.quantize_a || !tj_tile_try(&problem, gpu, &tile));
    ck_assert_int_eq(tj_method_of(&problem, &tile).quantizing, TJ_QUANTIZED_BY_PASS);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(tokens_that_one_pass_quantizes_and_reorders_are_within_the_bound) {
    survey whole = {.name = "reordering", .check = check_reordering_quantizer};
    run_survey(&whole, tj_ceil_div(setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT), 2));
}
END_TEST

/* A file's name begins with the format of both operands. */
static void check_example(survey *whole, int64_t index, const char *name, tj_random *random) {
    const char *path = ((const glob_t *)whole->subject)->gl_pathv[index];
    const bool nvfp4 = strstr(path, "/nvfp4-") != NULL;
    tj_problem problem = {.a = nvfp4 ? TILEJIT_NVFP4 : TILEJIT_MXFP4, .m = 256, .n = 256, .k = 1024};
    problem.b = problem.a;
    problem.a_scales = problem.b_scales = nvfp4 ? TILEJIT_SCALES_128X4 : TILEJIT_SCALES_AITER;
    tj_tile tile;
    tj_tile_origin origin;
    if (tj_problem_normalize(&problem) == TILEJIT_OK && tj_tile_load(path, &tile, &origin) == TILEJIT_OK &&
        tj_tile_resolve(&problem, tj_context_gpu(whole->context), &origin, &tile) == TILEJIT_OK) {
        check_tile(whole, name, random, &problem, &tile);
        return;
    }
    printf("FAIL %s %s\n", name, tilejit_last_error());
    count_call(whole, false);
}

START_TEST(example_tiles_run_as_written) {
    glob_t files;
    ck_assert_int_eq(glob("examples/tiles/*fp4-*.yaml", 0, NULL, &files), 0);
    survey whole = {.name = "examples", .check = check_example, .subject = &files};
    run_survey(&whole, (int64_t)files.gl_pathc);
    globfree(&files);
}
END_TEST

/* ---- Plans without a tile ---- */

/* Most have a pair whose plans choose among families. Every third has any. */
static tj_problem draw_layer(const survey *whole, tj_random *random, int64_t index, int64_t most_m) {
    const pair_list pairs = pairs_of_family(tj_context_gpu(whole->context), TJ_DIRECT, NULL);
    tj_problem problem = draw_problem(random, index % 3 == 2 ? draw_int(random, 0, tj_pair_count() - 1)
                                                             : pairs.at[(index - index / 3) % pairs.count]);
    const bool shuffled = tj_weights_of(&problem).b_layout == TILEJIT_WEIGHTS_AITER;
    problem.m_first = 1;
    problem.m = most_m;
    problem.n = tj_round_up(draw_int(random, 100, 600), shuffled ? 16 : tj_columns_per_output(problem.epilogue));
    problem.k = tj_round_up(draw_int(random, 200, 900), shuffled ? 64 : k_multiple_of(&problem));
    return problem;
}

static void check_changing_m(survey *whole, int64_t index, const char *name, tj_random *random) {
    static const int rows[] = {300, 1, 2, 8, 9, 16, 17, 33, 64, 100, 129, 256, 1};
    const tj_problem problem = draw_layer(whole, random, index, rows[0]);
    tilejit_plan *plan = plan_or_fail(whole, name, &problem, NULL);
    for (int i = 0; plan && i < TJ_COUNT(rows); ++i) {
        product_spec spec = draw_conditions(random, &problem, true);
        spec.problem.m_first = spec.problem.m = rows[i];
        count_call(whole, product_spec_passes(plan, name, spec));
    }
    tilejit_plan_destroy(plan);
}

START_TEST(one_plan_serves_changing_m_and_any_alignment) {
    survey whole = {.name = "plans", .check = check_changing_m};
    run_survey(&whole, tj_ceil_div(setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT), 2));
}
END_TEST

/* Another of the plan's tiles stands in for the recorded one, at rows that it was not chosen for. */
static void check_no_workspace(survey *whole, int64_t index, const char *name, tj_random *random) {
    tj_problem problem = {.a = TILEJIT_BF16, .b = TILEJIT_NVFP4, .m_first = 1, .m = 300, .n = 256, .k = 512};
    problem.prepare = index;
    ASSERT_OK(tj_problem_normalize(&problem));
    tilejit_plan *plan = plan_or_fail(whole, name, &problem, NULL);
    if (!plan) return;

    problem.m_first = problem.m;
    product_data data;
    const product_spec spec = draw_conditions(random, &problem, false);
    product_data_draw(&spec, &data);
    count_call(whole, tilejit_plan_workspace(plan, problem.m) > 0 && !data.args.workspace &&
                          product_passes(&(product_run){.plan = plan, .name = name}, &data));
    product_data_free(&data);
    tilejit_plan_destroy(plan);
}

START_TEST(a_call_that_gives_no_workspace_is_still_right) {
    static const char records[] =
        "version: 1\nrecords:\n"
        "- problem: {a: bf16, b: nvfp4, m: 300, n: 256, k: 512}\n  tile: {kernel: wgmma, arrange: true}\n"
        "- problem: {a: bf16, b: nvfp4, m: 300, n: 256, k: 512, prepare: true}\n"
        "  tile: {kernel: wgmma, arrange: true}\n";
    survey whole = {.name = "no_workspace", .check = check_no_workspace, .tuning_file = scratch_path("tuning.yaml")};
    ASSERT_OK(tj_file_write(whole.tuning_file, records, strlen(records)));
    run_survey(&whole, 2);
}
END_TEST

static void replay_routings(survey *whole, const char *name, tj_random *random, const tilejit_plan *plan) {
    const product_spec spec = {plan->problem,
                               tj_random_bits(random),
                               VALUES_TYPICAL,
                               ROUTING_UNIFORM,
                               16,
                               16,
                               16,
                               tilejit_plan_workspace(plan, plan->problem.m)};
    product_data data;
    product_data_draw(&spec, &data);
    captured_call call = {plan, NULL};
    product_run run = {plan, name, capture_and_replay, &call, 0};
    bool pushed = false;
    if (tj_context_enter(whole->context, &pushed) || TJ_CUDA(cuMemAlloc, &run.memory, (size_t)data.bytes)) abort();
    for (int i = 0; i <= ROUTING_KINDS; ++i) {
        product_data_route(&data, (routing_kind)(i % ROUTING_KINDS), random);
        count_call(whole, product_passes(&run, &data));
    }
    if (call.executable) tj_cuda.cuGraphExecDestroy(call.executable);
    tj_cuda.cuMemFree(run.memory);
    tj_context_leave(pushed);
    product_data_free(&data);
}

static void check_routings(survey *whole, int64_t index, const char *name, tj_random *random) {
    tj_problem problem =
        draw_layer(whole, random, index, one_in(random, 2) ? draw_int(random, 4, 60) : draw_int(random, 200, 500));
    problem.m_first = problem.m;
    problem.groups = draw_int(random, 4, 32);
    problem.a_scales = TILEJIT_SCALES_ROWS;
    tilejit_plan *plan = plan_or_fail(whole, name, &problem, NULL);
    if (plan) replay_routings(whole, name, random, plan);
    tilejit_plan_destroy(plan);
}

START_TEST(one_graph_serves_every_routing) {
    survey whole = {.name = "routings", .check = check_routings};
    run_survey(&whole, tj_ceil_div(setting_or("TILEJIT_TEST_COUNT", DEFAULT_COUNT), 2));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("products");
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family) {
        if (!tj_computes_products((tj_family_id)family)) continue;
        if (family == TJ_WGMMA && first_device().capability != 90)
            printf("SKIPPED wgmma, fp8, fast, switches, swapped, small_groups, reordering and no_workspace: this GPU "
                   "is not sm_90\n");
        else
            tcase_add_loop_test(add_case(suite, tj_family_name((tj_family_id)family)), drawn_tiles_are_within_the_bound,
                                family, family + 1);
    }
    if (first_device().capability == 90) {
        tcase_add_test(add_case(suite, "fp8"), mxfp4_in_fp8_is_within_the_bound_for_any_scales);
        tcase_add_test(add_case(suite, "fast"), fast_tiles_round_as_the_reference_does);
        tcase_add_test(add_case(suite, "switches"), tiles_with_an_optional_switch_are_within_the_bound);
        tcase_add_test(add_case(suite, "swapped"), swapped_tiles_are_within_the_bound);
        tcase_add_test(add_case(suite, "small_groups"), low_tiles_with_small_groups_of_int4_are_within_the_bound);
        tcase_add_test(add_case(suite, "reordering"), tokens_that_one_pass_quantizes_and_reorders_are_within_the_bound);
        tcase_add_test(add_case(suite, "no_workspace"), a_call_that_gives_no_workspace_is_still_right);
    }
    tcase_add_test(add_case(suite, "quantizing"), direct_tiles_quantize_as_the_two_steps_do);
    tcase_add_test(add_case(suite, "examples"), example_tiles_run_as_written);
    tcase_add_test(add_case(suite, "plans"), one_plan_serves_changing_m_and_any_alignment);
    tcase_add_test(add_case(suite, "routings"), one_graph_serves_every_routing);
    return suite;
}

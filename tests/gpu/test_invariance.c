/* With batch_invariant, a row's bits must not depend on how many rows come with it, where it lies among them, how it is
 * aligned, or which tile computes it. Each call is compared, bit for bit, with one of all rows. */
#include "cases.h"
#include "codegen/problem_keys.h"
#include "format/matrix.h"
#include "product_draw.h"
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>

enum { OTHER_TILES = 3, JUDGED_ROWS = 9 };

static tj_problem draw_invariant(const survey *whole, tj_random *random, int64_t index) {
    tj_problem problem = draw_problem(random, pair_in_turn(index));
    problem.batch_invariant = true;
    problem.a_scales = TILEJIT_SCALES_ROWS; /* so that a call can start at any row */
    if (!one_in(random, 4)) {
        problem.b_layout = problem.original_layout = TILEJIT_WEIGHTS_NK;
        problem.out = TILEJIT_F32; /* which hides no bit */
    }
    problem.m_first = 1;
    problem.m = has_budget() ? 20 : 1100;
    /* K is then divided in up to four parts. */
    problem.n = has_budget() ? 128 : 128 * draw_int(random, 2, 11);
    problem.k = tj_round_up(draw_int(random, 700, has_budget() ? 1300 : 2600), 2 * k_multiple_of(&problem));
    problem.prepare |= one_in(random, 2);
    ASSERT_OK(tj_problem_normalize(&problem));
    if (one_in(random, 3)) make_fast_if_tiles_are(whole, &problem);
    return problem;
}

typedef struct pieces {
    const tilejit_plan *plan;
    const product_data *data;
    int64_t rows; /* to a call */
} pieces;

static tilejit_status launch_in_pieces(void *user, const tilejit_gemm_args *args, CUstream stream) {
    const pieces *call = user;
    const tilejit_gemm_args *strides = &call->data->args;
    for (int64_t first = 0; first < args->m; first += call->rows) {
        tilejit_gemm_args piece = *args;
        piece.m = tj_min(call->rows, args->m - first);
        piece.a = tj_at(args->a, first * strides->a_row_stride);
        piece.a_scale = tj_at(args->a_scale, first * strides->a_scale_row_stride);
        piece.out = tj_at(args->out, first * strides->out_row_stride);
        piece.residual =
            args->residual == args->out ? piece.out : tj_at(args->residual, first * strides->residual_row_stride);
        TJ_TRY(tilejit_execute_gemm(call->plan, &piece, stream));
    }
    return TILEJIT_OK;
}

typedef struct comparison {
    survey *whole;
    const char *name;
    product_data data;
    uint8_t *wanted; /* the image after one call of all rows */
} comparison;

/* `data` has the values of the comparison's own. */
static void compare(const comparison *with, const char *what, const tilejit_plan *plan, const product_data *data,
                    int64_t rows) {
    const tj_problem *problem = &data->spec.problem;
    pieces call = {plan, data, rows};
    uint8_t *got = product_result(&(product_run){plan, with->name, launch_in_pieces, &call, 0}, data);
    int different = 0;
    for (int64_t row = 0; row < used_rows(data, 0); ++row)
        different += memcmp(got + out_offset(data, 0, row), with->wanted + out_offset(&with->data, 0, row),
                            out_row_bytes(problem)) != 0;
    free(got);
    count_call(with->whole, !different);
    if (!different) return;
    tj_buffer words = {0};
    tj_problem_print(&plan->problem, &words);
    printf("FAIL %s %s: %d rows differ %s, in calls of %d under %s\n", with->name, tj_buffer_text(&words), different,
           what, (int)rows, tilejit_plan_tile(plan, rows));
    tj_buffer_free(&words);
}

static void compare_all(comparison *with, const tilejit_plan *plan, tilejit_plan *const others[OTHER_TILES],
                        product_spec spec) {
    const int64_t m = spec.problem.m;
    product_data_draw(&spec, &with->data);
    with->wanted = product_result(&(product_run){.plan = plan, .name = with->name}, &with->data);
    if (!spec.problem.groups) {
        compare(with, "alone", plan, &with->data, 1);
        for (int i = 0; i < plan->count - 1; ++i) compare(with, "with M", plan, &with->data, plan->rungs[i].m_last);
    }
    for (int i = 0; i < OTHER_TILES; ++i)
        if (others[i]) compare(with, "with the tile", others[i], &with->data, m);

    product_data misaligned;
    spec.element_alignment = 1;
    product_data_draw(&spec, &misaligned);
    compare(with, "with alignment", plan, &misaligned, m);
    product_data_free(&misaligned);
    free(with->wanted);
    product_data_free(&with->data);
}

/* One that is drawn, and others of the short list, which a wider product or a record could bring. */
static void plan_other_tiles(survey *whole, const char *name, tj_random *random, const tj_problem *problem,
                             tilejit_plan *plans[OTHER_TILES]) {
    const tj_gpu *gpu = tj_context_gpu(whole->context);
    tj_tiles listed = {0};
    ASSERT_OK(tj_rank_tiles(problem, gpu, NULL, &listed));
    for (int i = 0; i < OTHER_TILES; ++i) {
        const tj_tile tile =
            i ? listed.tiles[draw_int(random, 0, listed.count - 1)] : draw_tile_for(random, gpu, problem);
        plans[i] = plan_or_fail(whole, name, problem, &tile);
    }
    tj_tiles_free(&listed);
}

static void check_pair(survey *whole, int64_t index, const char *name, tj_random *random) {
    const tj_problem problem = draw_invariant(whole, random, index);
    tilejit_plan *plan = plan_or_fail(whole, name, &problem, NULL), *others[OTHER_TILES];
    if (!plan) return;
    plan_other_tiles(whole, name, random, &problem, others);

    /* The bits must also be right. */
    const tj_problem few = tj_problem_at(&problem, JUDGED_ROWS), all = tj_problem_at(&problem, problem.m);
    count_call(whole, product_spec_passes(plan, name, draw_conditions(random, &few, true)));
    /* Few draws of extreme values have both wide scales and others, which is where tiles could differ. */
    for (int draw = 0; draw < (has_budget() ? 2 : 4); ++draw) {
        product_spec spec = draw_conditions(random, &all, false);
        spec.values = draw ? VALUES_EXTREME : VALUES_TYPICAL;
        spec.routing = ROUTING_SKEWED;
        spec.workspace_bytes = tilejit_plan_workspace(plan, problem.m);
        for (int i = 0; i < OTHER_TILES; ++i)
            spec.workspace_bytes =
                (size_t)tj_max((int64_t)spec.workspace_bytes, (int64_t)tilejit_plan_workspace(others[i], problem.m));
        compare_all(&(comparison){.whole = whole, .name = name}, plan, others, spec);
    }
    for (int i = 0; i < OTHER_TILES; ++i) tilejit_plan_destroy(others[i]);
    tilejit_plan_destroy(plan);
}

START_TEST(a_rows_bits_depend_only_on_it_and_the_weights) {
    survey whole = {.name = "pairs", .check = check_pair};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", tj_pair_count()));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("invariance");
    tcase_add_test(add_case(suite, "pairs"), a_rows_bits_depend_only_on_it_and_the_weights);
    return suite;
}

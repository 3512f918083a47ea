/* Masked products against the CPU reference. Rows past a count hold NaN, and must stay as they are. */
#include "cases.h"
#include "format/rounding.h"
#include "product_draw.h"
#include "survey.h"

#include <stdlib.h>

static tj_problem draw_masked(tj_random *random, int64_t index) {
    tj_problem problem = draw_problem(random, pair_in_turn(index));
    problem.groups = 0;
    problem.batch = 4;
    problem.masked = true;
    if (!one_in(random, 4)) problem.b_layout = problem.original_layout = TILEJIT_WEIGHTS_NK;
    return problem;
}

static void check_masked_tile(survey *whole, int64_t index, const char *name, tj_random *random) {
    tj_problem problem = draw_masked(random, index);
    if (one_in(random, 3)) make_fast_if_tiles_are(whole, &problem);
    const tj_tile tile = draw_tile_for(random, tj_context_gpu(whole->context), &problem);
    check_tile(whole, name, random, &problem, &tile);
}

START_TEST(drawn_tiles_use_and_write_only_counted_rows) {
    survey whole = {.name = "tiles", .check = check_masked_tile};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", tj_pair_count()));
}
END_TEST

/* Gives the matrices `total` rows, as evenly as can be. */
static void deal_out(product_data *data, int64_t total) {
    const int64_t matrices = data->spec.problem.batch;
    for (int64_t i = 0; i < matrices; ++i) ((int32_t *)data->args.counts)[i] = (int32_t)((total + i) / matrices);
}

static void replay_counts(survey *whole, const char *name, tj_random *random, const tilejit_plan *plan) {
    const tj_problem problem = tj_problem_at(&plan->problem, plan->problem.m);
    product_spec spec = draw_conditions(random, &problem, false);
    spec.routing = ROUTING_UNIFORM;
    spec.workspace_bytes = tilejit_plan_workspace(plan, problem.m);
    product_data data;
    product_data_draw(&spec, &data);
    captured_call call = {plan, NULL};
    product_run run = {plan, name, capture_and_replay, &call, 0};
    bool pushed = false;
    if (tj_context_enter(whole->context, &pushed) || TJ_CUDA(cuMemAlloc, &run.memory, (size_t)data.bytes)) abort();
    /* On both sides of each border between two rungs. */
    for (int i = 0; i < 2 * plan->count - 1; ++i) {
        deal_out(&data, plan->rungs[i / 2].m_last * problem.batch + i % 2);
        count_call(whole, product_passes(&run, &data));
    }
    for (int i = 1; i < ROUTING_KINDS; ++i) {
        product_data_route(&data, (routing_kind)i, random);
        count_call(whole, product_passes(&run, &data));
    }
    if (call.executable) tj_cuda.cuGraphExecDestroy(call.executable);
    tj_cuda.cuMemFree(run.memory);
    tj_context_leave(pushed);
    product_data_free(&data);
}

static void check_graph(survey *whole, int64_t index, const char *name, tj_random *random) {
    tj_problem problem = draw_masked(random, index);
    problem.batch = has_budget() ? 2 : draw_int(random, 3, 9);
    problem.m_first = problem.m = has_budget() ? 40 : draw_int(random, 130, 200);
    problem.n = has_budget() ? 128 : 384;
    problem.k = tj_round_up(has_budget() ? 192 : 448, 2 * k_multiple_of(&problem));
    if (one_in(random, 3)) make_fast_if_tiles_are(whole, &problem);
    tilejit_plan *plan = plan_or_fail(whole, name, &problem, NULL);
    if (!plan) return;
    replay_counts(whole, name, random, plan);
    if (!tj_is_fast(&problem))
        count_call(whole, product_spec_passes(plan, name, draw_conditions(random, &problem, true)));
    tilejit_plan_destroy(plan);
}

START_TEST(one_graph_serves_any_counts) {
    survey whole = {.name = "graphs", .check = check_graph};
    run_survey(&whole, setting_or("TILEJIT_TEST_COUNT", tj_pair_count()));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("masked");
    tcase_add_test(add_case(suite, "tiles"), drawn_tiles_use_and_write_only_counted_rows);
    tcase_add_test(add_case(suite, "graphs"), one_graph_serves_any_counts);
    return suite;
}

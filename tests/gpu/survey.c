#include "survey.h"

#include "cases.h"
#include "codegen/problem_keys.h"
#include "product_draw.h"
#include "support/clock.h"
#include "support/parallel.h"

#include <stdio.h>

enum { CALLS_TO_A_TILE = SHAPE_KINDS + 2 };

bool has_budget(void) { return setting_or("TILEJIT_TEST_BUDGET", 0) > 0; }

void count_call(survey *whole, bool passed) {
    ++whole->calls;
    whole->failures += !passed;
}

tilejit_plan *plan_or_fail(survey *whole, const char *name, const tj_problem *problem, const tj_tile *tile) {
    tilejit_plan *plan = NULL;
    if (tj_plan_create(whole->context, problem, &(tj_plan_request){.tile = tile}, &plan) == TILEJIT_OK) return plan;
    tj_buffer line = {0};
    tj_problem_print(problem, &line);
    if (tile) tj_tile_print(tile, &line);
    printf("FAIL %s %s: %.600s\n", name, tj_buffer_text(&line), tilejit_last_error());
    tj_buffer_free(&line);
    count_call(whole, false);
    return NULL;
}

static tilejit_status check_draw(void *shared, int64_t index) {
    survey *whole = shared;
    if (setting_or("TILEJIT_TEST_ONLY", index) != index) return TILEJIT_OK;
    uint64_t seed = (uint64_t)setting_or("TILEJIT_TEST_SEED", 1);
    for (const char *letter = whole->name; *letter; ++letter) seed = tj_random_at(seed, (uint64_t)*letter);
    tj_random random = {tj_random_at(seed, (uint64_t)index), 0};
    char name[64];
    (void)snprintf(name, sizeof name, "%s#%d", whole->name, (int)index);
    whole->check(whole, index, name, &random);
    return TILEJIT_OK;
}

void run_survey(survey *whole, int64_t count) {
    if (!in_own_process(whole->name)) return;
    const double start = tj_seconds();
    const tilejit_context_options options = {.size = sizeof options, .tuning_file = whole->tuning_file};
    ASSERT_OK(tilejit_context_create(&options, &whole->context));
    ASSERT_OK(tj_parallel_for(count, 0, check_draw, whole));
    tilejit_context_destroy(whole->context);
    printf("%s: %d of %d calls passed, in %.1f s\n", whole->name, whole->calls - whole->failures, whole->calls,
           tj_seconds() - start);
    ck_assert_int_gt(whole->calls, 0);
    ck_assert_int_eq(whole->failures, 0);
}

void check_tile(survey *whole, const char *name, tj_random *random, const tj_problem *problem, const tj_tile *tile) {
    for (int i = 0; i < CALLS_TO_A_TILE; ++i) {
        const shape_kind shape = i < SHAPE_KINDS ? (shape_kind)i : SHAPE_RAGGED;
        const product_spec spec =
            draw_call(random, tj_context_gpu(whole->context), problem, tile, shape, tile->kernel == TJ_GENERAL_FAMILY);
        tilejit_plan *plan = plan_or_fail(whole, name, &spec.problem, tile);
        const bool passed = plan && product_spec_passes(plan, name, spec);
        if (plan) count_call(whole, passed);
        tilejit_plan_destroy(plan);
        /* A kernel that gets the easiest call wrong would only fail the others too. */
        if (!plan || (!passed && shape == SHAPE_WHOLE_TILES)) return;
    }
}

void make_fast_if_tiles_are(const survey *whole, tj_problem *problem) {
    problem->precision = TILEJIT_PRECISION_FAST;
    tj_tiles tiles = {0};
    ASSERT_OK(tj_rank_tiles(problem, tj_context_gpu(whole->context), NULL, &tiles));
    if (!tj_is_fast_tile(&tiles.tiles[0])) problem->precision = TILEJIT_PRECISION_FULL;
    tj_tiles_free(&tiles);
}

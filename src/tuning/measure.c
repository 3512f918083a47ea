#include "tuning/measure.h"

#include "support/log.h"
#include "support/parallel.h"
#include "tuning/finals.h"

#include <inttypes.h>
#include <math.h>

enum { ENTRANTS = 6, SEED = 2 };

/* The default comes first. */
typedef struct contest {
    tilejit_context *context;
    tj_problem problem;
    tj_entrant entrants[ENTRANTS];
    int count;
    tj_trial *trial;
    tilejit_status lost; /* the failure of a driver call, after which nothing more is tried */
} contest;

static bool fits(const contest *at, const tj_tile *tile, int64_t max_workspace) {
    return !max_workspace || tj_workspace_of(&at->problem, tile, at->problem.m).bytes <= max_workspace;
}

/* The default is that of a plan with no cap, and the others keep to it. */
static tilejit_status pick_entrants(contest *at, int64_t max_workspace) {
    const tj_gpu *gpu = tj_context_gpu(at->context);
    const tj_selector selector = {.gpu = gpu, .records = tj_context_lock_records(at->context)};
    tilejit_status status = tj_default_tile(&selector, &at->problem, &at->entrants[at->count++].tile);
    tj_context_unlock_records(at->context);

    tj_tiles ranked = {0};
    if (status == TILEJIT_OK) status = tj_rank_tiles(&at->problem, gpu, NULL, &ranked);
    for (int i = 0; status == TILEJIT_OK && i < ranked.count && at->count < ENTRANTS; ++i) {
        const tj_tile *tile = &ranked.tiles[i];
        if (fits(at, tile, max_workspace) && !tj_same_tile(tile, &at->entrants[0].tile))
            at->entrants[at->count++].tile = *tile;
    }
    tj_tiles_free(&ranked);
    return status;
}

/* Only so that the entrants compile in parallel: planning each one reports its failure. */
static tilejit_status load_entrant(void *shared, int64_t index) {
    const contest *at = shared;
    const tj_kernel kernel = tj_main_kernel(&at->problem, tj_context_gpu(at->context), &at->entrants[index].tile);
    CUfunction function = NULL;
    (void)tj_context_function(at->context, &kernel, true, &function);
    return TILEJIT_OK;
}

static tilejit_status score(contest *at, const tj_tile *tile, tj_timing timing, tj_score *result) {
    TJ_TRY(at->lost);
    const tilejit_status status = tj_trial_score_tile(at->trial, tile, timing, result);
    *result = tj_ranked(*result);
    if (status == TILEJIT_ERROR_CUDA) at->lost = status;
    if (status == TILEJIT_ERROR_WRONG_RESULT) tj_log(TILEJIT_LOG_WARN, "dropped a tile: %s", tilejit_last_error());
    return status;
}

static tilejit_status score_fully(void *user, const tj_tile *tile, tj_score *result) {
    return score(user, tile, (tj_timing){.brief = false}, result);
}

/* Heats, finals, and a record of the winner. */
static tilejit_status run_contest(contest *at) {
    TJ_TRY(tj_parallel_for(at->count, 0, load_entrant, at));
    double best_us = INFINITY;
    tilejit_status failure = TILEJIT_ERROR_WRONG_RESULT;
    for (int i = 0; i < at->count; ++i) {
        tj_entrant *entrant = &at->entrants[i];
        const tj_kernel kernel = tj_main_kernel(&at->problem, tj_context_gpu(at->context), &entrant->tile);
        if (i > 0 && tj_context_flaws(at->context, &kernel)) continue;
        const tilejit_status status = score(at, &entrant->tile, tj_brief_timing(best_us), &entrant->score);
        if (status == TILEJIT_OK)
            best_us = fmin(best_us, entrant->score.us);
        else
            failure = status;
    }
    const int winner = tj_run_finals(at->entrants, at->count, score_fully, at);
    TJ_TRY(at->lost);
    if (winner < 0) return failure;
    const tj_record record =
        tj_record_of(&at->problem, tj_context_gpu(at->context), &at->entrants[winner], at->entrants[0].score.us);
    return tj_context_remember(at->context, &record);
}

static tilejit_status measure_at(const tj_rig *rig, const tj_problem *problem, int64_t max_workspace) {
    contest at = {.context = rig->context, .problem = *problem};
    TJ_TRY(pick_entrants(&at, max_workspace));
    /* A record serves plans with no cap too, so a winner that never met their default could slow them down. */
    if (!fits(&at, &at.entrants[0].tile, max_workspace)) return TILEJIT_OK;
    tilejit_status status = tj_trial_create(rig, problem, SEED, &at.trial);
    if (status == TILEJIT_OK) status = run_contest(&at);
    tj_trial_destroy(at.trial);
    if (status != TILEJIT_ERROR_MEMORY) return status;
    tj_log(TILEJIT_LOG_WARN, "m=%" PRId64 " was not measured: %s", problem->m, tilejit_last_error());
    return TILEJIT_OK;
}

static bool has_record(tilejit_context *context, const tj_problem *problem, int64_t m) {
    tj_problem range = *problem;
    range.m_first = tj_ladder_first(m);
    range.m = tj_ladder_last(m);
    const bool found = tj_records_next_m(tj_context_lock_records(context), &range, tj_context_gpu(context)) != 0;
    tj_context_unlock_records(context);
    return found;
}

tilejit_status tj_measure(tilejit_context *context, const tj_problem *problem, int64_t max_workspace) {
    if (tj_check_timeable(problem) != TILEJIT_OK) return TILEJIT_OK;
    const int64_t top = tj_ladder_top(problem); /* the time at this M stands for all above it */
    int64_t done = 0;
    tj_rig rig = {0};
    tilejit_status status = TILEJIT_OK;
    for (int64_t m = problem->m_first; m <= problem->m && status == TILEJIT_OK; m = tj_trial_m(problem, m) + 1) {
        if (m > problem->m_first && m > top) break;
        const tj_problem single = tj_problem_at(problem, tj_recorded_m(problem, tj_min(tj_trial_m(problem, m), top)));
        if (single.m == done || has_record(context, problem, single.m)) continue;
        done = single.m;
        if (!rig.context) status = tj_rig_open(context, &rig);
        if (status == TILEJIT_OK) status = measure_at(&rig, &single, max_workspace);
    }
    tj_rig_close(&rig);
    if (!tj_is_miss(status)) return status;
    tj_log(TILEJIT_LOG_WARN, "measuring has stopped: %s", tilejit_last_error());
    return TILEJIT_OK;
}

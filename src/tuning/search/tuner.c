#include "tuning/search/tuner.h"

#include "runtime/nvrtc.h"
#include "runtime/select.h"
#include "support/clock.h"
#include "tuning/finals.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PROBLEMS_AHEAD = 64 }; /* whose kernels are on order */

/* The most of the remaining budget that one problem may spend waiting for kernels, besides its share. Later problems
 * use the same kernels, so the first ones would otherwise pay for all, and see the fewest. */
static const double share_for_waiting = 1.0 / 32;

/* What a problem's share of the budget is in proportion to: seconds, and calls of its default. */
static const double weight_seconds = 0.3, weight_calls = 1000;

/* The calls that the finals make, at most. */
static const double calls_in_finals = (TJ_FINALISTS + 3) * 320;

/* The default comes first, then the space's tiles as the cost model ranks them. */
typedef struct field {
    tj_entrant *entrants;
    tj_order *orders;
    bool *tried;
    int count;
} field;

typedef struct search {
    const tj_tuner *tuner;
    const tj_problem *problems;
    int count, ordered; /* problems in all, and those whose field is made */
    tj_tile *defaults;
    field *fields;
    double weight_left;
} search;

/* The search at one problem. */
typedef struct contest {
    const tj_tuner *tuner;
    const tj_problem *problem;
    int index;
    field *field;
    double best_us;
    int tried, failed;
    tj_reply reply, first_failure;
} contest;

static void free_field(field *candidates) {
    free(candidates->entrants);
    free(candidates->orders);
    free(candidates->tried);
    *candidates = (field){0};
}

static tilejit_status enter(const search *whole, int index, const tj_tile *tile) {
    field *candidates = &whole->fields[index];
    const tj_recipe recipe = tj_recipe_make(&whole->problems[index], whole->tuner->gpu, tile);
    candidates->entrants[candidates->count].tile = *tile;
    return tj_pool_order(whole->tuner->pool, &recipe, index, &candidates->orders[candidates->count++]);
}

static tilejit_status enter_all(const search *whole, int index, const tj_tiles *ranked) {
    field *candidates = &whole->fields[index];
    const size_t count = (size_t)tj_min(ranked->count, whole->tuner->most_candidates);
    candidates->entrants = calloc(count + 1, sizeof *candidates->entrants);
    candidates->orders = calloc(count + 1, sizeof *candidates->orders);
    candidates->tried = calloc(count + 1, sizeof *candidates->tried);
    if (!candidates->entrants || !candidates->orders || !candidates->tried) return TJ_OUT_OF_MEMORY();
    TJ_TRY(enter(whole, index, &whole->defaults[index]));
    for (size_t i = 0; i < count; ++i)
        if (!tj_same_tile(&ranked->tiles[i], &whole->defaults[index])) TJ_TRY(enter(whole, index, &ranked->tiles[i]));
    return TILEJIT_OK;
}

static tilejit_status make_next_field(search *whole) {
    const int index = whole->ordered++;
    tj_tiles ranked = {0};
    tilejit_status status = tj_rank_tiles(&whole->problems[index], whole->tuner->gpu, whole->tuner->space, &ranked);
    if (status == TILEJIT_OK) status = enter_all(whole, index, &ranked);
    tj_tiles_free(&ranked);
    return status;
}

static tilejit_status ask(contest *at, const tj_tile *tile, tj_timing timing, tj_score *score) {
    const tj_tuner *tuner = at->tuner;
    const tj_request request = {.task = TJ_TASK_SCORE,
                                .problem = *at->problem,
                                .seed = tuner->seed,
                                .has_tile = true,
                                .tile = *tile,
                                .timing = timing};
    const double patience = tj_worker_deadline(tuner->least_patience, tj_tile_cost(at->problem, tuner->gpu, tile));
    const tilejit_status status = tj_worker_ask(tuner->worker, &request, patience, &at->reply);
    *score = tj_ranked(at->reply.score);
    return status;
}

static tilejit_status score_briefly(contest *at, int candidate) {
    tj_entrant *entrant = &at->field->entrants[candidate];
    unsigned flaws = 0;
    entrant->score = (tj_score){.error = NAN};
    TJ_TRY(tj_order_status(&at->field->orders[candidate], &flaws));
    /* The default is timed whatever its flaws, since it is what would run. */
    if (flaws && candidate > 0) return TJ_FAIL(TILEJIT_ERROR_COMPILE, "it %s", tj_flaws_text(flaws));
    return ask(at, &entrant->tile, tj_brief_timing(at->best_us), &entrant->score);
}

/* Counts the failure in at->reply. */
static void count_failure(contest *at) {
    if (at->failed == 0) at->first_failure = at->reply;
    ++at->failed;
}

/* Fails only for what no other candidate could escape. */
static tilejit_status attempt(contest *at, int candidate) {
    const tj_tuner *tuner = at->tuner;
    const tj_entrant *entrant = &at->field->entrants[candidate];
    const tilejit_status status = score_briefly(at, candidate);
    if (status == TILEJIT_ERROR_UNAVAILABLE) return status;
    at->field->tried[candidate] = true;
    ++at->tried;
    if (status == TILEJIT_OK) {
        at->best_us = fmin(at->best_us, entrant->score.us);
    } else {
        (void)snprintf(at->reply.text, sizeof at->reply.text, "%s", tilejit_last_error());
        count_failure(at);
    }
    const tj_attempt report = {
        .finding = {at->problem, &entrant->tile, tuner->device, entrant->score, status ? at->reply.text : NULL},
        .estimated_us = tj_tile_cost(at->problem, tuner->gpu, &entrant->tile),
        .problem = at->index,
        .tried = at->tried,
        .candidates = at->field->count};
    return tuner->attempted(tuner->user, &report);
}

/* The best ranked one that is compiled and untried, but none before the default; or -1. */
static int next_candidate(const field *candidates) {
    const int eligible = candidates->tried[0] ? candidates->count : 1;
    for (int i = 0; i < eligible; ++i)
        if (!candidates->tried[i] && tj_order_is_done(&candidates->orders[i])) return i;
    return -1;
}

/* Whether another heat may start, if the problem's share of the budget ends at `end`. */
static bool has_time_for_a_heat(const contest *at, double now, double end) {
    /* Without a right result there is nothing to keep, so only the whole budget ends the search. */
    if (isinf(at->best_us)) return now < at->tuner->end;
    const double finals_seconds = calls_in_finals * at->best_us * 1e-6;
    return now + finals_seconds < fmin(end, at->tuner->end);
}

/* Takes up to `seconds`, and up to `waiting_seconds` more while no candidate is compiled. */
static tilejit_status run_heats(contest *at, double seconds, double waiting_seconds) {
    const tj_tuner *tuner = at->tuner;
    double end = tj_seconds() + seconds;
    while (at->tried < at->field->count) {
        const double now = tj_seconds();
        if (!has_time_for_a_heat(at, now, end)) break;
        const int64_t compiled = tj_pool_wait(tuner->pool, -1).done;
        const int candidate = next_candidate(at->field);
        if (candidate >= 0) {
            TJ_TRY(attempt(at, candidate));
            continue;
        }
        tj_pool_wait(tuner->pool, compiled);
        const double excused = fmin(tj_seconds() - now, waiting_seconds);
        waiting_seconds -= excused;
        end += excused;
    }
    return TILEJIT_OK;
}

static tilejit_status score_fully(void *user, const tj_tile *tile, tj_score *score) {
    contest *at = user;
    const tilejit_status status = ask(at, tile, (tj_timing){.brief = false}, score);
    if (status != TILEJIT_OK) count_failure(at);
    return status;
}

static tilejit_status decide(contest *at) {
    tj_entrant *entrants = at->field->entrants;
    const int winner = tj_run_finals(entrants, at->field->count, score_fully, at);
    const tj_entrant *shown = &entrants[winner < 0 ? 0 : winner];
    const tj_verdict verdict = {.finding = {at->problem, &shown->tile, at->tuner->device, shown->score,
                                            winner < 0 ? at->first_failure.text : NULL},
                                .default_us = entrants[0].score.us,
                                .tried = at->tried,
                                .failed = at->failed,
                                .candidates = at->field->count};
    return at->tuner->decided(at->tuner->user, &verdict);
}

static double weight_of(const search *whole, int index) {
    return weight_seconds +
           weight_calls * 1e-6 * tj_tile_cost(&whole->problems[index], whole->tuner->gpu, &whole->defaults[index]);
}

static tilejit_status tune_problem(search *whole, int index) {
    const tj_tuner *tuner = whole->tuner;
    tj_pool_drop_before(tuner->pool, index);
    while (whole->ordered < tj_min(index + PROBLEMS_AHEAD, whole->count)) TJ_TRY(make_next_field(whole));

    const double left = tuner->end - tj_seconds(), weight = weight_of(whole, index);
    contest at = {.tuner = tuner,
                  .problem = &whole->problems[index],
                  .index = index,
                  .field = &whole->fields[index],
                  .best_us = INFINITY};
    TJ_TRY(run_heats(&at, left * weight / fmax(whole->weight_left, weight), left * share_for_waiting));
    whole->weight_left -= weight;
    return at.tried ? decide(&at) : TILEJIT_OK;
}

static tilejit_status tune_all(search *whole) {
    const tj_selector untuned = {.gpu = whole->tuner->gpu, .records = whole->tuner->untuned};
    for (int i = 0; i < whole->count; ++i) {
        TJ_TRY(tj_default_tile(&untuned, &whole->problems[i], &whole->defaults[i]));
        whole->weight_left += weight_of(whole, i);
    }
    for (int i = 0; i < whole->count && tj_seconds() < whole->tuner->end; ++i) {
        TJ_TRY(tune_problem(whole, i));
        free_field(&whole->fields[i]);
    }
    return TILEJIT_OK;
}

tilejit_status tj_tune(const tj_tuner *tuner, const tj_problem *problems, int count) {
    if (!count) return TILEJIT_OK;
    search whole = {tuner, problems, count, .defaults = calloc((size_t)count, sizeof(tj_tile)),
                    .fields = calloc((size_t)count, sizeof(field))};
    const tilejit_status status = whole.defaults && whole.fields ? tune_all(&whole) : TJ_OUT_OF_MEMORY();
    for (int i = 0; i < whole.ordered; ++i) free_field(&whole.fields[i]);
    free(whole.fields);
    free(whole.defaults);
    return status;
}

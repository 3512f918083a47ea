#include "tuning/finals.h"

#include <math.h>
#include <string.h>

enum { NOBODY = -1, DEFAULT = 0 }; /* as an entrant's index */

/* A brief time may be this far off, so an entrant within it of the best is still worth a place in the finals. */
static const double brief_noise = 0.05;

/* What a challenger's slower time must gain on the default's faster one. */
static const double margin = 0.015;

tilejit_status tj_default_tile(const tj_selector *selector, const tj_problem *problem, tj_tile *tile) {
    tj_selection selection = {0};
    const tilejit_status status = tj_select(selector, problem, &selection);
    if (status == TILEJIT_OK) *tile = selection.rungs[selection.count - 1].tile;
    tj_selection_free(&selection);
    return status;
}

static double time_of(const tj_entrant *entrant) { return entrant->score.us > 0 ? entrant->score.us : INFINITY; }

/* The fastest of the challengers that have a time, fastest first. Returns how many. */
static int pick_finalists(const tj_entrant *entrants, int count, int finalists[TJ_FINALISTS + 1]) {
    int picked = 0;
    for (int i = 1; i < count; ++i) {
        if (isinf(time_of(&entrants[i]))) continue;
        /* Slower ones move down. One that moves to the spare last place is out. */
        int place = picked;
        while (place > 0 && time_of(&entrants[finalists[place - 1]]) > time_of(&entrants[i])) {
            finalists[place] = finalists[place - 1];
            --place;
        }
        finalists[place] = i;
        if (picked < TJ_FINALISTS) ++picked;
    }
    return picked;
}

/* Times it in full, unless it has failed before. A failure counts as an infinite time. */
static double retime(tj_entrant *entrant, tj_scorer score, void *user) {
    if (isinf(time_of(entrant))) return INFINITY;
    if (score(user, &entrant->tile, &entrant->score) != TILEJIT_OK) entrant->score.us = 0;
    return time_of(entrant);
}

/* Retimes the finalists that have a chance, and returns the fastest of them, or NOBODY. */
static int best_challenger(tj_entrant *entrants, int count, tj_scorer score, void *user) {
    int finalists[TJ_FINALISTS + 1];
    const int picked = pick_finalists(entrants, count, finalists);
    int best = NOBODY;
    double best_us = INFINITY;
    for (int i = 0; i < picked; ++i) {
        tj_entrant *entrant = &entrants[finalists[i]];
        if (time_of(entrant) > (1 + brief_noise) * fmin(time_of(&entrants[DEFAULT]), best_us)) break;
        if (retime(entrant, score, user) < best_us) {
            best = finalists[i];
            best_us = time_of(entrant);
        }
    }
    return best;
}

static bool clearly_beats(double challenger_us, double default_us) { return challenger_us < (1 - margin) * default_us; }

int tj_run_finals(tj_entrant *entrants, int count, tj_scorer score, void *user) {
    const double default_us = retime(&entrants[DEFAULT], score, user);
    const int challenger = best_challenger(entrants, count, score, user);
    if (isinf(default_us)) return challenger;
    if (challenger == NOBODY) return DEFAULT;
    const double challenger_us = time_of(&entrants[challenger]);
    if (!clearly_beats(challenger_us, default_us)) return DEFAULT;

    /* The least of several times is lucky, so the two meet once more. */
    const double default_again_us = retime(&entrants[DEFAULT], score, user);
    const double challenger_again_us = retime(&entrants[challenger], score, user);
    if (isinf(default_again_us)) return isinf(challenger_again_us) ? NOBODY : challenger;
    const bool wins = clearly_beats(fmax(challenger_us, challenger_again_us), fmin(default_us, default_again_us));
    return wins ? challenger : DEFAULT;
}

tj_record tj_record_of(const tj_problem *problem, const tj_gpu *gpu, const tj_entrant *winner, double default_us) {
    tj_record record = {*problem, winner->tile, .us = winner->score.us, .default_us = default_us,
                        .kernels = TJ_KERNELS_VERSION};
    record.problem.original_scales = TILEJIT_SCALES_ROWS;
    record.problem.original_layout = TILEJIT_WEIGHTS_NK;
    memcpy(record.gpu, gpu->name, sizeof record.gpu);
    return record;
}

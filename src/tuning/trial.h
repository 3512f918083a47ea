/* A trial: one problem at one M, with random operands in device memory of its own, on which plans are checked and
 * timed. */
#pragma once

#include "tuning/rig.h"

typedef struct tj_trial tj_trial;

/* Takes the problem's last M, and borrows `rig`. */
tilejit_status tj_trial_create(const tj_rig *rig, const tj_problem *problem, uint64_t seed, tj_trial **trial);
void tj_trial_destroy(tj_trial *trial);

const tj_operands *tj_trial_operands(const tj_trial *trial);

typedef struct tj_timing {
    bool brief;
    double hopeless_us; /* with `brief`: see tj_rig_time_briefly */
} tj_timing;

typedef struct tj_score {
    double error;    /* ‖out − ref‖ / ‖ref‖; NaN if the plan did not run */
    double us;       /* 0 unless the result is right */
    double after_us; /* see tj_rig_time_after; 0 if `us` is, or is hopeless */
} tj_score;

/* The score with one time, by which tiles are ranked: the mean of its two. */
static inline tj_score tj_ranked(tj_score score) {
    return (tj_score){.error = score.error, .us = score.after_us > 0 ? (score.us + score.after_us) / 2 : score.us};
}

/* A score, with what it is the score of. */
typedef struct tj_finding {
    const tj_problem *problem;
    const tj_tile *tile; /* may be NULL */
    const char *device;
    tj_score score;
    const char *failure; /* NULL if there was none */
} tj_finding;

/* Runs the plan over a poisoned output and workspace and checks the result (sample.h); then, if it is right, times the
 * plan. After TILEJIT_ERROR_CUDA the CUDA context may be lost. */
tilejit_status tj_trial_score(tj_trial *trial, const tilejit_plan *plan, tj_timing timing, tj_score *score);

/* The same for a tile, or for the selector's choice if it is NULL. Kernels are compiled if need be. */
tilejit_status tj_trial_score_tile(tj_trial *trial, const tj_tile *tile, tj_timing timing, tj_score *score);

/* The M that stands for the ladder's range from `m` on: its last within the problem. The next range begins after it. */
int64_t tj_trial_m(const tj_problem *problem, int64_t m);

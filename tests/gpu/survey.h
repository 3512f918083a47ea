/* A seeded test that checks many draws, each on a thread. $TILEJIT_TEST_SEED picks other draws, and $TILEJIT_TEST_ONLY
 * one of them. */
#pragma once

#include "product_run.h"

#include <stdatomic.h>

/* One case: `count` draws, each on a thread. */
typedef struct survey {
    const char *name;
    void (*check)(struct survey *whole, int64_t index, const char *name, tj_random *random);
    const void *subject;
    const char *tuning_file; /* may be NULL */
    tilejit_context *context;
    atomic_int calls, failures;
} survey;

/* Runs in a process of its own, and asserts that every call passed. */
void run_survey(survey *whole, int64_t count);

/* The emulator sets one, and then gets smaller problems. */
bool has_budget(void);

void count_call(survey *whole, bool passed);

/* NULL, after a line that says why, if it cannot be made. `tile` may be NULL. */
tilejit_plan *plan_or_fail(survey *whole, const char *name, const tj_problem *problem, const tj_tile *tile);

/* Runs the tile on every kind of shape. */
void check_tile(survey *whole, const char *name, tj_random *random, const tj_problem *problem, const tj_tile *tile);

/* Gives a masked or batch-invariant problem precision=fast if its tiles then round, as the reference always does. */
void make_fast_if_tiles_are(const survey *whole, tj_problem *problem);

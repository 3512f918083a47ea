#include "testing.h"

#include "support/log.h"
#include "support/parallel.h"
#include "unit/faults.h"

#include <pthread.h>

enum { STEPS = 1000, THREADS = 8 };

static tilejit_status visit(void *shared, int64_t index) {
    ++((int *)shared)[index];
    tj_log(TILEJIT_LOG_INFO, "step %d", (int)index);
    return TILEJIT_OK;
}

START_TEST(every_step_runs_once_and_may_log) {
    static int visits[STEPS];
    record_log();
    ASSERT_OK(tj_parallel_for(0, THREADS, visit, NULL));
    ASSERT_OK(tj_parallel_for(STEPS, THREADS, visit, visits));
    for (int i = 0; i < STEPS; ++i) ck_assert_int_eq(visits[i], 1);
    ck_assert_int_eq(logged(TILEJIT_LOG_INFO, "step"), STEPS);
}
END_TEST

static pthread_t caller;

/* The barrier holds each step until all have a thread, so one of them is not the caller's. */
static tilejit_status fail_on_helpers(void *barrier, int64_t index) {
    (void)index;
    pthread_barrier_wait(barrier);
    return pthread_equal(pthread_self(), caller) ? TILEJIT_OK : TJ_FAIL(TILEJIT_ERROR_IO, "from a helper");
}

START_TEST(another_threads_failure_reaches_the_caller_with_its_message) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    caller = pthread_self();
    ASSERT_FAILS(tj_parallel_for(THREADS, THREADS, fail_on_helpers, &barrier), TILEJIT_ERROR_IO, "from a helper");
    pthread_barrier_destroy(&barrier);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("parallel", every_step_runs_once_and_may_log,
                    another_threads_failure_reaches_the_caller_with_its_message);
}

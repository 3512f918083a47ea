/* The tuner's decisions, with a real child process that answers from a script instead of a GPU. */
#include "problems.h"
#include "runtime/nvrtc.h"
#include "support/clock.h"
#include "tuning/search/tuner.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define SCRIPT "TILEJIT_TEST_SCRIPT"

/* Candidate i is the mma tile with i stages, and candidate 0 the default. */
enum { MOST_CANDIDATES = 6, MOST_PROBLEMS = 3, SPACE_BLOCK_K = 64 };

static int candidate_of(const tj_tile *tile) {
    return tile->kernel == TJ_MMA && tile->block_k == SPACE_BLOCK_K ? tile->stages : 0;
}

/* The script has a word for each candidate: its answers in turn, between slashes, with the last one repeated. An answer
 * is a time, or `wrong`, `fault`, `die` or `hang`. A new child or problem begins them anew. */
static tilejit_status answer(void *user, const tj_request *request, tj_reply *reply) {
    static int turns[MOST_CANDIDATES];
    if (request->task == TJ_TASK_SET_UP) memset(turns, 0, sizeof turns);
    if (request->task != TJ_TASK_SCORE) return TILEJIT_OK;
    const char *word = user;
    const int candidate = candidate_of(&request->tile);
    for (int i = 0; i < candidate; ++i) word = strchr(word, ' ') + 1;
    for (int i = turns[candidate]++; i > 0 && word[strcspn(word, "/ ")] == '/'; --i) word = strchr(word, '/') + 1;

    if (word[0] == 'd') (void)raise(SIGKILL);
    while (word[0] == 'h') pause();
    reply->spoiled = word[0] == 'f';
    if (word[0] == 'f') return TJ_FAIL(TILEJIT_ERROR_CUDA, "an illegal address");
    if (word[0] == 'w') return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT, "wrong outputs");
    reply->score = (tj_score){.error = 1e-3, .us = strtod(word, NULL)};
    return TILEJIT_OK;
}

__attribute__((constructor)) static void serve_if_a_child(void) {
    if (getenv(SCRIPT)) _exit((int)tj_worker_serve(answer, getenv(SCRIPT)));
}

typedef struct outcome {
    int winner, tried, failed; /* the winner is -1 if there is none */
    double us, default_us;
} outcome;

static struct {
    double budget, patience;
    int problems, top;
    int spilling, uncompilable; /* candidates */
    tilejit_status storing;
} setting = {INFINITY, 100, 1, MOST_CANDIDATES, -1, -1, TILEJIT_OK};

static outcome outcomes[MOST_PROBLEMS];
static int verdicts;
static char failures[MOST_CANDIDATES][128];
static atomic_int compilations[MOST_CANDIDATES];

static tilejit_status compile(const void *user, const tj_kernel *kernel, unsigned *flaws) {
    (void)user;
    const int candidate = candidate_of(&kernel->tile);
    ++compilations[candidate];
    *flaws = candidate == setting.spilling ? TJ_FLAW_SPILLS : 0;
    return candidate == setting.uncompilable ? TJ_FAIL(TILEJIT_ERROR_COMPILE, "ptxas gave up") : TILEJIT_OK;
}

static tilejit_status attempted(void *user, const tj_attempt *attempt) {
    (void)user;
    const tj_finding *found = &attempt->finding;
    if (found->failure) (void)snprintf(failures[candidate_of(found->tile)], sizeof failures[0], "%s", found->failure);
    ck_assert((found->score.us > 0) == !found->failure);
    return TILEJIT_OK;
}

static tilejit_status decided(void *user, const tj_verdict *verdict) {
    (void)user;
    const tj_finding *found = &verdict->finding;
    outcomes[verdicts++] = (outcome){found->failure ? -1 : candidate_of(found->tile), verdict->tried, verdict->failed,
                                     found->score.us, verdict->default_us};
    return setting.storing;
}

static outcome tune(const char *script) {
    setenv(SCRIPT, script, 1);
    tj_tiles space = {0};
    tj_tile tile = tj_tile_unset();
    tile.kernel = TJ_MMA;
    tile.block_k = SPACE_BLOCK_K;
    tile.stages = 0;
    for (const char *gap = strchr(script, ' '); gap; gap = strchr(gap + 1, ' ')) {
        ++tile.stages;
        ASSERT_OK(tj_tiles_add(&space, &tile));
    }
    tj_problem problems[MOST_PROBLEMS];
    for (int i = 0; i < MOST_PROBLEMS; ++i) {
        problems[i] = problem_of("a=bf16 b=nvfp4 m=16 n=4096 k=4096");
        problems[i].n += 128 * (int64_t)i;
    }

    tj_worker worker = {.argv = {"worker"}};
    tj_tuner tuner = {.worker = &worker,
                      .device = "script",
                      .space = &space,
                      .most_candidates = setting.top,
                      .end = tj_seconds() + setting.budget,
                      .least_patience = setting.patience,
                      .attempted = attempted,
                      .decided = decided};
    ASSERT_OK(tj_gpu_by_name("h100", &tuner.gpu));
    ASSERT_OK(tj_pool_start(compile, NULL, &tuner.pool));
    ck_assert_int_eq(tj_tune(&tuner, problems, setting.problems), setting.storing);
    tj_worker_stop(&worker);
    tj_pool_stop(tuner.pool);
    tj_tiles_free(&space);
    return outcomes[0];
}

static const struct {
    const char *behaviour, *script;
    int winner;
} contests[] = {
    {"the fastest wins", "100 90 80 95 120", 2},
    {"a gain within the margin leaves the default", "100 99", 0},
    {"a lucky heat does not win", "100 70/105", 0},
    {"a lucky final does not win", "100 90/90/101", 0},
    {"an unlucky final does not cost the default its place", "100/120/100 99", 0},
    {"the finals decide between close heats", "100 80/84 81/79", 2},
    {"a fast wrong one does not win", "100 wrong 90", 2},
    {"one that is wrong only in the finals does not win", "100 50/wrong 90", 2},
    {"one that is wrong only in the last round does not win", "100 50/50/wrong", 0},
    {"a wrong default loses to a slower one", "wrong 200 300", 1},
    {"with none right there is no winner", "wrong wrong", -1},
};

START_TEST(the_winner_is_right_and_beats_the_default_by_more_than_the_noise) {
    const int winner = tune(contests[_i].script).winner;
    ck_assert_msg(winner == contests[_i].winner, "%s: candidate %d won", contests[_i].behaviour, winner);
}
END_TEST

START_TEST(the_verdict_gives_the_full_times) {
    const outcome result = tune("110/100 70/80");
    ck_assert(result.us == 80 && result.default_us == 100);
}
END_TEST

START_TEST(a_candidate_that_dies_faults_or_hangs_costs_only_itself) {
    setting.patience = 2;
    const outcome result = tune("100 die fault hang 60 70");
    ck_assert(result.winner == 4 && result.tried == 6 && result.failed == 3);
    ck_assert_ptr_nonnull(strstr(failures[1], "died"));
    ck_assert_ptr_nonnull(strstr(failures[2], "illegal address"));
    ck_assert_ptr_nonnull(strstr(failures[3], "hung"));
}
END_TEST

START_TEST(a_candidate_that_spills_or_does_not_compile_is_dropped) {
    setting.spilling = 1;
    setting.uncompilable = 2;
    ck_assert_int_eq(tune("100 10 10 90").winner, 3);
    ck_assert_ptr_nonnull(strstr(failures[1], "spills"));
    ck_assert_str_eq(failures[2], "ptxas gave up");
}
END_TEST

START_TEST(a_default_that_spills_is_still_timed) {
    setting.spilling = 0;
    ck_assert_int_eq(tune("100 200").winner, 0);
}
END_TEST

START_TEST(problems_share_their_kernels) {
    setting.problems = MOST_PROBLEMS;
    tune("100 90 80");
    ck_assert(verdicts == MOST_PROBLEMS && outcomes[2].tried == 3 && outcomes[2].winner == 2);
    ck_assert(compilations[1] == 1 && compilations[2] == 1);
}
END_TEST

START_TEST(top_limits_the_candidates_besides_the_default) {
    setting.top = 2;
    ck_assert_int_eq(tune("100 90 80 70 60").tried, 3);
}
END_TEST

START_TEST(a_spent_budget_starts_nothing) {
    setting.budget = 0;
    tune("100 90");
    ck_assert_int_eq(verdicts, 0);
}
END_TEST

/* At a quarter of a second to a call, the finals alone would fit the whole budget, but not a third of it. */
START_TEST(a_problem_keeps_to_its_share_and_leaves_time_for_the_finals) {
    setting.budget = 600;
    setting.problems = MOST_PROBLEMS;
    tune("250000 90 80");
    ck_assert_int_eq(verdicts, MOST_PROBLEMS);
    ck_assert(outcomes[0].tried == 1 && outcomes[0].winner == 0);
    /* The script's times do not really pass, so the last problem has nearly all the budget. */
    ck_assert_int_eq(outcomes[2].tried, 3);
}
END_TEST

START_TEST(a_result_that_cannot_be_stored_ends_the_search) {
    setting.problems = MOST_PROBLEMS;
    setting.storing = TILEJIT_ERROR_IO;
    tune("100 90");
    ck_assert_int_eq(verdicts, 1);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = SUITE_OF(
        "tuner", the_verdict_gives_the_full_times, a_candidate_that_dies_faults_or_hangs_costs_only_itself,
        a_candidate_that_spills_or_does_not_compile_is_dropped, a_default_that_spills_is_still_timed,
        problems_share_their_kernels, top_limits_the_candidates_besides_the_default, a_spent_budget_starts_nothing,
        a_problem_keeps_to_its_share_and_leaves_time_for_the_finals, a_result_that_cannot_be_stored_ends_the_search);
    TCase *table = tcase_create("contests");
    tcase_add_loop_test(table, the_winner_is_right_and_beats_the_default_by_more_than_the_noise, 0, TJ_COUNT(contests));
    suite_add_tcase(suite, table);
    return suite;
}

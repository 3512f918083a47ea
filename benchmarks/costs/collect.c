/* Times tiles of the short list on drawn problems, for fitting the cost model. As in `tilejit tune`, all cores compile
 * ahead, and a child process checks and times each tile. */
#include "draw.h"
#include "timings_file.h"

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/work.h"
#include "codegen/family.h"
#include "runtime/nvrtc.h"
#include "support/clock.h"
#include "tuning/search/compile_pool.h"
#include "tuning/search/scratch_cache.h"
#include "tuning/search/worker.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: collect_timings WORK -o FILE [--budget SECONDS] [--problems N] [--seed N] [--dry-run]\n"
    "\n"
    "Draws problems like each of WORK's in turn, and times up to 24 tiles for each. WORK is as for `tilejit bench`:\n"
    "M is drawn from its range, and N, K and groups from a sixteenth of the given size to all of it.\n"
    "\n"
    "  -o FILE           the file of timings, which must not exist\n"
    "  --budget SECONDS  stop after this long (default: 240)\n"
    "  --problems N      stop after this many (default: 900, which take about 1 MB)\n"
    "  --seed N          other sizes (default: 1)\n"
    "  --dry-run         write the rows without times, and compile nothing\n";

enum {
    LEAST_PATIENCE = 5,
    MOST_PROBLEMS = 100000,
    FAILURES_TO_GIVE_UP = 100 /* with no success before them: then the fault is not the tiles' */
};

/* A problem with its tiles' kernels on order. */
typedef struct job {
    drawn_problem drawn;
    tj_order orders[MOST_DRAWN_TILES];
} job;

typedef struct collection {
    double end; /* of the budget, by tj_seconds */
    int64_t seed, job_count;
    bool dry_run, help;
    tj_workload kinds;
    timings_file file;

    tj_cache *cache;
    tj_scratch_cache scratch;
    tj_pool *pool;
    tj_worker worker;
    tj_reply device;

    job *jobs;
    int timed, failed; /* tiles */
} collection;

static tilejit_status read_option(collection *run, int option, double *budget) {
    switch (option) {
    case 'b':
        return tj_parse_real(optarg, budget);
    case 'p':
        return tj_parse_integer(optarg, 1, MOST_PROBLEMS, &run->job_count);
    case 's':
        return tj_parse_integer(optarg, 0, INT32_MAX, &run->seed);
    case 'o':
        run->file.path = optarg;
        return TILEJIT_OK;
    case 'd':
        run->dry_run = true;
        return TILEJIT_OK;
    case 'h':
        run->help = true;
        return TILEJIT_OK;
    default:
        return TJ_INVALID("--help lists the options.");
    }
}

static tilejit_status read_arguments(collection *run, int argc, char **argv) {
    static const struct option options[] = {
        {"budget", required_argument, NULL, 'b'}, {"problems", required_argument, NULL, 'p'},
        {"seed", required_argument, NULL, 's'},   {"dry-run", no_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    double budget = 240;
    for (int option; (option = getopt_long(argc, argv, "o:h", options, NULL)) != -1;)
        TJ_TRY(read_option(run, option, &budget));
    if (run->help) return TILEJIT_OK;
    if (!run->file.path) return TJ_INVALID("-o FILE is missing. --help tells more.");
    run->end = tj_seconds() + budget;
    const tj_work work = {.arguments = (const char *const *)argv + optind, .count = argc - optind};
    TJ_TRY(tj_work_load(&work, &run->kinds));
    return run->kinds.count ? TILEJIT_OK : TJ_INVALID("WORK has no problems.");
}

static tilejit_status compile_nothing(const void *user, const tj_kernel *kernel, unsigned *flaws) {
    (void)user, (void)kernel;
    *flaws = 0;
    return TILEJIT_OK;
}

/* The kinds take turns, so that a run that is cut short has some of each. */
static tilejit_status order_jobs(collection *run) {
    const tj_gpu *gpu = &run->device.gpu;
    run->jobs = calloc((size_t)run->job_count, sizeof *run->jobs);
    if (!run->jobs) return TJ_OUT_OF_MEMORY();
    int tiles = 0;
    for (int i = 0; i < run->job_count; ++i) {
        job *next = &run->jobs[i];
        tj_random random = {.seed = tj_random_at((uint64_t)run->seed, (uint64_t)i)};
        const int kind = i % run->kinds.count;
        const tilejit_status status = draw_problem(&run->kinds.problems[kind], gpu, &random, &next->drawn);
        if (status != TILEJIT_OK) return TJ_FAIL(status, "problem %d of WORK: %s", kind + 1, tilejit_last_error());
        for (int tile = 0; tile < next->drawn.count; ++tile) {
            const tj_recipe recipe = tj_recipe_make(&next->drawn.problem, gpu, &next->drawn.tiles[tile]);
            TJ_TRY(tj_pool_order(run->pool, &recipe, i, &next->orders[tile]));
        }
        tiles += next->drawn.count;
    }
    tj_note("%s as %s: %" PRId64 " problems, %d tiles, %" PRId64 " kernels", run->device.text, gpu->name,
            run->job_count, tiles, tj_pool_wait(run->pool, -1).ordered);
    return TILEJIT_OK;
}

/* False if the budget ends first. */
static bool wait_for_kernels(const collection *run, const tj_order *order) {
    tj_pool_counts counts = tj_pool_wait(run->pool, -1);
    while (!tj_order_is_done(order) && tj_seconds() < run->end) counts = tj_pool_wait(run->pool, counts.done);
    return tj_seconds() < run->end;
}

static tilejit_status time_tile(collection *run, const job *at, int index, double *us) {
    unsigned flaws = 0;
    TJ_TRY(tj_order_status(&at->orders[index], &flaws));
    /* The model knows nothing of flaws, so such a time would only mislead it. */
    if (flaws) return TJ_FAIL(TILEJIT_ERROR_COMPILE, "it %s", tj_flaws_text(flaws));
    const tj_request request = {.task = TJ_TASK_SCORE,
                                .problem = at->drawn.problem,
                                .seed = (uint64_t)run->seed,
                                .has_tile = true,
                                .tile = at->drawn.tiles[index],
                                .timing = {.brief = true, .hopeless_us = INFINITY},
                                .cool = index == 0};
    const double estimate_us = tj_tile_cost(&request.problem, &run->device.gpu, &request.tile);
    tj_reply reply;
    TJ_TRY(tj_worker_ask(&run->worker, &request, tj_worker_deadline(LEAST_PATIENCE, estimate_us), &reply));
    *us = tj_ranked(reply.score).us;
    return TILEJIT_OK;
}

static void note_failure(const tj_problem *problem, const tj_tile *tile) {
    tj_buffer text = {0};
    tj_problem_print(problem, &text);
    tj_buffer_printf(&text, " ");
    tj_tile_print(tile, &text);
    tj_note("no time for %s: %s", tj_buffer_text(&text), tilejit_last_error());
    tj_buffer_free(&text);
}

/* Fails only for what no other tile could escape. */
static tilejit_status collect_tile(collection *run, const job *at, int index) {
    const tj_problem *problem = &at->drawn.problem;
    const tj_tile *tile = &at->drawn.tiles[index];
    if (run->dry_run) return timings_file_add(&run->file, problem, tile, 0);

    double us = 0;
    const tilejit_status status = time_tile(run, at, index, &us);
    if (status == TILEJIT_ERROR_UNAVAILABLE) return status;
    if (status == TILEJIT_OK) {
        ++run->timed;
    } else {
        ++run->failed;
        note_failure(problem, tile);
    }
    return timings_file_add(&run->file, problem, tile, us);
}

static bool has_given_up(const collection *run) { return !run->timed && run->failed >= FAILURES_TO_GIVE_UP; }

static tilejit_status collect_jobs(collection *run) {
    int begun = 0;
    while (begun < run->job_count && tj_seconds() < run->end && !has_given_up(run)) {
        const job *at = &run->jobs[begun++];
        for (int i = 0; i < at->drawn.count && wait_for_kernels(run, &at->orders[i]); ++i)
            TJ_TRY(collect_tile(run, at, i));
        tj_progress("problem %d: %d tiles timed, %d failed, %" PRId64 " kernels compiled", begun, run->timed,
                    run->failed, tj_pool_wait(run->pool, -1).done);
    }
    tj_note("%s: %d problems, %d tiles timed, %d failed", run->file.path, begun, run->timed, run->failed);
    return run->timed || run->dry_run ? TILEJIT_OK : TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT, "no tile was timed");
}

static tilejit_status collect(collection *run, int argc, char **argv) {
    TJ_TRY(read_arguments(run, argc, argv));
    if (run->help) {
        tj_print("%s", usage);
        return TILEJIT_OK;
    }
    TJ_TRY(tj_cache_open(NULL, &run->cache));
    TJ_TRY(tj_scratch_cache_open(run->cache, false, &run->scratch));
    run->worker = (tj_worker){.argv = {argv[0], tj_worker_command.name, tj_buffer_text(&run->scratch.folders)}};
    TJ_TRY(tj_worker_ask(&run->worker, &(tj_request){.task = TJ_TASK_DESCRIBE}, TJ_WORKER_PATIENCE, &run->device));
    TJ_TRY(tj_pool_start(run->dry_run ? compile_nothing : tj_compile_into_cache, &run->scratch.cubins, &run->pool));
    TJ_TRY(order_jobs(run));
    TJ_TRY(timings_file_create(&run->file, run->device.text, &run->device.gpu, run->seed));
    return collect_jobs(run);
}

static tilejit_status run_parent(int argc, char **argv) {
    collection run = {.seed = 1, .job_count = 900};
    const tilejit_status status = collect(&run, argc, argv);
    timings_file_close(&run.file);
    tj_worker_stop(&run.worker);
    tj_pool_stop(run.pool);
    tj_scratch_cache_close(&run.scratch);
    tj_cache_close(run.cache);
    tj_workload_free(&run.kinds);
    free(run.jobs);
    return status;
}

/* A worker is this program started again. */
static tilejit_status run_child(int argc, char **argv) {
    tj_invocation invocation;
    tilejit_status status = tj_invocation_parse(&tj_worker_command, argc, argv, &invocation);
    if (status == TILEJIT_OK) status = tj_worker_command.run(&invocation);
    tj_invocation_free(&invocation);
    return status;
}

int main(int argc, char **argv) {
    const bool is_child = argc > 1 && strcmp(argv[1], tj_worker_command.name) == 0;
    tilejit_status status = tj_output_start();
    if (status == TILEJIT_OK) status = is_child ? run_child(argc, argv) : run_parent(argc, argv);
    if (status == TILEJIT_OK) return EXIT_SUCCESS;
    tj_note("collect_timings: %s", tilejit_last_error());
    return EXIT_FAILURE;
}

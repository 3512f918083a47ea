/* `tilejit bench`: checks and times each problem, beside its floor and cuBLAS. */
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/report.h"
#include "runtime/cubin.h"
#include "runtime/records_file.h"
#include "runtime/select.h"
#include "support/file.h"
#include "tuning/search/compile_pool.h"
#include "tuning/search/worker.h"

#include <stdlib.h>

/* Enough for the worker to compile the kernels itself, as it must where the cache cannot be written. */
enum { LEAST_PATIENCE = 20, SEED = 1 };

typedef struct benchmark {
    bool json, with_cublas, has_tile;
    tj_workload workload;
    tj_tile tile;
    tj_tile_origin origin;
    tj_tile *chosen; /* for each problem; an expert layer's is its gate_up's */

    tj_worker worker;
    tj_reply device;
    tj_cubin_request cubins;
    tj_records *records;
    tj_pool *pool;

    int failures;
    tilejit_status first_failure;
} benchmark;

static tilejit_status order_tile(benchmark *bench, const tj_problem *problem, const tj_tile *tile) {
    const tj_recipe recipe = tj_recipe_make(problem, &bench->device.gpu, tile);
    tj_order order;
    return tj_pool_order(bench->pool, &recipe, 0, &order);
}

/* Orders what the worker's plan will load. A kernel that does not compile is reported when that plan is made. */
static tilejit_status choose_and_order(benchmark *bench, const tj_problem *problem, bool gathers, tj_tile *chosen) {
    const tj_selector selector = {&bench->device.gpu, bench->records, bench->has_tile ? &bench->tile : NULL,
                                  bench->has_tile ? &bench->origin : NULL, .gathers = gathers};
    tj_selection selection = {0};
    tilejit_status status = tj_select(&selector, problem, &selection);
    /* Only a masked problem has more than one rung, and the last is that of its M. */
    for (int i = 0; i < selection.count && status == TILEJIT_OK; i++) {
        *chosen = selection.rungs[i].tile;
        status = order_tile(bench, problem, chosen);
    }
    if (status == TILEJIT_OK && selection.has_fallback) status = order_tile(bench, problem, &selection.fallback);
    tj_selection_free(&selection);
    return status;
}

/* `chosen` becomes gate_up's tile, unless the layer has one of its own. */
static tilejit_status order_projections(benchmark *bench, const tj_problem *layer, tj_tile *chosen) {
    const tj_problem gate_up = tj_projection_problem(layer, TJ_GATE_UP), down = tj_projection_problem(layer, TJ_DOWN);
    tj_tile tile;
    TJ_TRY(tj_projection_status(TJ_DOWN, choose_and_order(bench, &down, false, &tile)));
    TJ_TRY(tj_projection_status(TJ_GATE_UP, choose_and_order(bench, &gate_up, true, &tile)));
    if (chosen->kernel == TJ_UNSET) *chosen = tile;
    return TILEJIT_OK;
}

static void load_cublas(benchmark *bench) {
    tj_reply reply;
    if (tj_worker_ask(&bench->worker, &(tj_request){.task = TJ_TASK_LOAD_CUBLAS}, TJ_WORKER_PATIENCE, &reply)) {
        tj_note("tilejit: going on without cuBLAS: %s", tilejit_last_error());
        bench->with_cublas = false;
    }
}

static tilejit_status compile_all(benchmark *bench) {
    int folder_count = 0;
    TJ_TRY(tj_cache_open(NULL, &bench->cubins.cache));
    const char *const *folders = tj_cache_folders(bench->cubins.cache, &folder_count);
    TJ_TRY(
        tj_records_open(&bench->device.gpu, tj_environment("TILEJIT_TUNING"), folders, folder_count, &bench->records));
    bench->chosen = calloc((size_t)bench->workload.count, sizeof *bench->chosen);
    if (!bench->chosen) return TJ_OUT_OF_MEMORY();

    TJ_TRY(tj_pool_start(tj_compile_into_cache, &bench->cubins, &bench->pool));
    bool has_product = false;
    for (int i = 0; i < bench->workload.count; ++i) {
        const tj_problem *problem = &bench->workload.problems[i];
        TJ_TRY(choose_and_order(bench, problem, false, &bench->chosen[i]));
        if (problem->op == TJ_OP_MOE) TJ_TRY(order_projections(bench, problem, &bench->chosen[i]));
        has_product |= problem->op != TJ_OP_QUANTIZE;
    }
    if (bench->with_cublas && has_product) load_cublas(bench);
    for (tj_pool_counts kernels = tj_pool_wait(bench->pool, -1); kernels.done < kernels.ordered;) {
        tj_progress("kernels ready: %d of %d", (int)kernels.done, (int)kernels.ordered);
        kernels = tj_pool_wait(bench->pool, kernels.done);
    }
    return TILEJIT_OK;
}

/* 0 if it cannot be had. */
static double baseline_us(benchmark *bench, tj_request request, tj_task task, const char *name) {
    tj_reply reply;
    request.task = task;
    if (tj_worker_ask(&bench->worker, &request, TJ_WORKER_PATIENCE, &reply) == TILEJIT_OK) return reply.score.us;
    tj_note("tilejit: no time for %s: %s", name, tilejit_last_error());
    return 0;
}

/* What the time of cuBLAS is the time of. It has no grouped product. */
static const char *cublas_work(const tj_problem *problem) {
    if (problem->op == TJ_OP_MOE) return "two dense bf16 products of all routed rows by one expert, with no routing";
    if (problem->groups) return "one dense bf16 product of all rows by one group's weights";
    return "the same product in bf16";
}

/* Says it once for each kind of problem that cuBLAS does not run as it is. */
static void explain_cublas(const benchmark *bench) {
    bool has_groups = false, has_layers = false;
    for (int i = 0; i < bench->workload.count && bench->with_cublas; ++i) {
        const tj_problem *problem = &bench->workload.problems[i];
        bool *explained = problem->op == TJ_OP_MOE ? &has_layers : &has_groups;
        if (!problem->groups || *explained) continue;
        tj_print("%s, cuBLAS is %s\n", problem->op == TJ_OP_MOE ? "For an expert layer" : "With groups",
                 cublas_work(problem));
        *explained = true;
    }
}

static tilejit_status report(const benchmark *bench, const tj_finding *finding, double floor_us, double cublas_us) {
    if (bench->json)
        return tj_print_finding_json(finding,
                                     json_pack("{so so so ss?}", "after_us", tj_json_us(finding->score.after_us),
                                               "floor_us", tj_json_us(floor_us), "cublas_us", tj_json_us(cublas_us),
                                               "cublas_work", cublas_us > 0 ? cublas_work(finding->problem) : NULL));
    tj_buffer columns = {0};
    tj_add_column(&columns, 2, finding->score.us);
    tj_add_column(&columns, 2, finding->score.after_us);
    tj_add_column(&columns, 2, floor_us);
    tj_add_column(&columns, 2, finding->score.us / floor_us);
    tj_add_column(&columns, 2, cublas_us);
    tj_add_column(&columns, 2, finding->score.us / cublas_us);
    tj_buffer_printf(&columns, "%10.1e", finding->score.error);
    return tj_print_finding(finding, &columns);
}

static tilejit_status bench_problem(benchmark *bench, int index) {
    const tj_problem *problem = &bench->workload.problems[index];
    const tj_tile *tile = &bench->chosen[index];
    const tj_problem largest = problem->op == TJ_OP_MOE ? tj_projection_problem(problem, TJ_GATE_UP) : *problem;
    const tj_request request = {TJ_TASK_SCORE, *problem, SEED, bench->has_tile, bench->tile, .cool = true};
    const double patience = tj_worker_deadline(LEAST_PATIENCE, tj_tile_cost(&largest, &bench->device.gpu, tile));
    tj_reply reply;
    const tilejit_status status = tj_worker_ask(&bench->worker, &request, patience, &reply);
    if (status == TILEJIT_ERROR_UNAVAILABLE) return status;

    tj_finding finding = {problem, tile, bench->device.text, reply.score, .failure = NULL};
    if (status != TILEJIT_OK) {
        if (!bench->failures++) bench->first_failure = status;
        finding.failure = reply.text;
        return report(bench, &finding, 0, 0);
    }
    const double floor_us = baseline_us(bench, request, TJ_TASK_FLOOR, "the floor");
    const bool compared = bench->with_cublas && problem->op != TJ_OP_QUANTIZE;
    return report(bench, &finding, floor_us, compared ? baseline_us(bench, request, TJ_TASK_CUBLAS, "cuBLAS") : 0);
}

static tilejit_status bench_all(benchmark *bench, const tj_invocation *invocation) {
    TJ_TRY(tj_timed_work(invocation, false, &bench->workload));
    if (bench->has_tile) TJ_TRY(tj_tile_load(tj_option_text(invocation, "--tile"), &bench->tile, &bench->origin));
    TJ_TRY(tj_worker_ask(&bench->worker, &(tj_request){.task = TJ_TASK_DESCRIBE}, TJ_WORKER_PATIENCE, &bench->device));
    TJ_TRY(compile_all(bench));

    if (!bench->json) {
        tj_print("%s; microseconds to a call, with a cold L2\n", bench->device.text);
        explain_cublas(bench);
        tj_print("%10s%10s%10s%10s%10s%10s%10s  problem and tile\n", "us", "after", "floor", "us/floor", "cuBLAS",
                 "us/cuBLAS", "error");
    }
    for (int i = 0; i < bench->workload.count; ++i) {
        tj_progress("timing: problem %d of %d", i + 1, bench->workload.count);
        TJ_TRY(bench_problem(bench, i));
    }
    if (bench->failures)
        return TJ_FAIL(bench->first_failure, "%d of %d problems failed", bench->failures, bench->workload.count);
    return TILEJIT_OK;
}

static tilejit_status run_bench(const tj_invocation *invocation) {
    benchmark bench = {.json = invocation->json,
                       .with_cublas = !tj_option_given(invocation, "--no-cublas"),
                       .has_tile = tj_option_given(invocation, "--tile"),
                       .worker.argv = {invocation->argv[0], "worker"},
                       .cubins.policy = TJ_CUBIN_ANY};
    const tilejit_status status = bench_all(&bench, invocation);
    tj_worker_stop(&bench.worker);
    tj_pool_stop(bench.pool);
    tj_records_free(bench.records);
    tj_cache_close(bench.cubins.cache);
    free(bench.chosen);
    tj_workload_free(&bench.workload);
    return status;
}

const tj_command tj_bench_command = {
    .name = "bench",
    .usage = "WORK",
    .summary = "Check and time each problem, beside the memory floor and cuBLAS.",
    .details = TJ_WORK_HELP
    "A range of M stands for one M in each range that shares a tile.\n\n"
    "`us` is for calls that follow each other, and `after` for one that follows another kernel, as in a model.\n"
    "The floor is a plain read of as many bytes as the inputs and outputs hold. cuBLAS multiplies bf16 operands of\n"
    "the same shape; $TILEJIT_CUBLAS may give its path. A wrong result gets no time, and the exit status is then 1.\n",
    .options = (const tj_option[]){{"--tile", "FILE", "use this tile config for every problem", NULL},
                                   {"--no-cublas", NULL, "leave out cuBLAS", NULL},
                                   TJ_MODEL_OPTIONS,
                                   TJ_JSON_OPTION,
                                   {0}},
    .run = run_bench,
};

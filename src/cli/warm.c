/* `tilejit warm`: compiles all that plans for WORK can need, by asking the selector what a plan would ask it. */
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/targets.h"
#include "cli/work.h"
#include "codegen/prepare.h"
#include "format/moe.h"
#include "runtime/cubin.h"
#include "runtime/driver.h"
#include "runtime/records_file.h"
#include "runtime/select.h"
#include "support/array.h"
#include "support/clock.h"
#include "support/file.h"
#include "support/parallel.h"

#include <stdatomic.h>
#include <string.h>
#include <strings.h>

enum { MAX_JOBS = 1024 };

typedef enum outcome { MISSING, CACHED, COMPILED, OUTCOME_COUNT } outcome;

typedef struct needed_kernel {
    tj_kernel kernel;
    tj_problem problem; /* the first that needs it, cut down to the Ms that do */
    const tj_gpu *gpu;
    outcome outcome;
    int compiler;
} needed_kernel;

typedef struct warming {
    tj_workload workload;
    tj_targets targets;
    tj_cache *cache;
    tj_selector selector; /* all but the GPU and the records */
    tj_tile tile;
    tj_tile_origin origin;
    bool check;
    int64_t jobs;
    needed_kernel *needed;
    int count, capacity, first_new;
    atomic_int done;
} warming;

static tilejit_status need_kernel(warming *w, const tj_problem *problem, const tj_gpu *gpu, const tj_kernel *kernel) {
    for (int i = w->count - 1; i >= 0; i--)
        if (memcmp(&w->needed[i].kernel, kernel, sizeof *kernel) == 0) return TILEJIT_OK;
    needed_kernel *grown = tj_reserve(w->needed, sizeof *grown, w->count + 1, &w->capacity);
    if (!grown) return TJ_OUT_OF_MEMORY();
    w->needed = grown;
    w->needed[w->count++] = (needed_kernel){.kernel = *kernel, .problem = *problem, .gpu = gpu};
    return TILEJIT_OK;
}

static tilejit_status need_recipe(warming *w, const tj_problem *served, const tj_gpu *gpu, tj_recipe recipe) {
    for (int role = 0; role < TJ_ROLE_COUNT; role++)
        if (tj_recipe_has(&recipe, role)) TJ_TRY(need_kernel(w, served, gpu, &recipe.kernels[role]));
    return TILEJIT_OK;
}

static tilejit_status need_selection(warming *w, const tj_problem *problem, const tj_gpu *gpu,
                                     const tj_selection *selection) {
    tj_problem served = *problem;
    for (int i = 0; i < selection->count; i++) {
        served.m = tj_min(selection->rungs[i].m_last, problem->m);
        TJ_TRY(need_recipe(w, &served, gpu, tj_recipe_make(problem, gpu, &selection->rungs[i].tile)));
        served.m_first = served.m + 1;
    }
    if (!selection->has_fallback) return TILEJIT_OK;
    return need_recipe(w, problem, gpu, tj_recipe_make(problem, gpu, &selection->fallback));
}

static tilejit_status need_problem(warming *w, const tj_selector *selector, const tj_problem *problem) {
    tj_selection selection = {0};
    tilejit_status status = tj_select(selector, problem, &selection);
    if (!status) status = need_selection(w, problem, selector->gpu, &selection);
    tj_selection_free(&selection);
    if (status == TILEJIT_ERROR_INVALID && w->workload.count * w->targets.count > 1) {
        tj_buffer words = {0};
        tj_problem_print(problem, &words);
        tj_set_error("%s (for %s on %s)", tilejit_last_error(), tj_buffer_text(&words), selector->gpu->name);
        tj_buffer_free(&words);
    }
    return status;
}

static tilejit_status need_projections(warming *w, tj_selector selector, const tj_problem *layer) {
    selector.max_workspace = tj_projection_max_workspace(layer, selector.max_workspace);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        const tj_problem product = tj_projection_problem(layer, projection);
        selector.gathers = projection == TJ_GATE_UP;
        TJ_TRY(tj_projection_status(projection, need_problem(w, &selector, &product)));
    }
    return TILEJIT_OK;
}

/* What a server needs that has this cache, and `tuning_file` (or NULL) in $TILEJIT_TUNING. */
static tilejit_status need_workload(warming *w, const tj_gpu *gpu, const char *tuning_file) {
    tj_records *records = NULL;
    int count = 0;
    const char *const *folders = tj_cache_folders(w->cache, &count);
    tilejit_status status = w->selector.tile ? TILEJIT_OK : tj_records_open(gpu, tuning_file, folders, count, &records);
    tj_selector selector = w->selector;
    selector.gpu = gpu;
    selector.records = records;
    for (int i = 0; !status && i < w->workload.count; i++) {
        const tj_problem *problem = &w->workload.problems[i];
        status = need_problem(w, &selector, problem);
        const tj_kernel prepare = tj_prepare_kernel(gpu);
        if (!status && problem->prepare) status = need_kernel(w, problem, gpu, &prepare);
        if (!status && problem->op == TJ_OP_MOE) status = need_projections(w, selector, problem);
    }
    tj_records_free(records);
    return status;
}

/* The given records replace the folder's own, faster or not: they are what the operator chose to deploy. */
static tilejit_status carry_records(const tj_records *given, const char *folder, const tj_gpu *gpu) {
    const tj_gpu *former = tj_gpu_former(gpu);
    tj_records *own = NULL;
    int count = 0;
    tilejit_status status = tj_records_create(NULL, &own);
    if (!status && former) status = tj_records_adopt(own, given, former, gpu);
    if (!status) status = tj_records_adopt(own, given, gpu, gpu);
    const tj_record *list = status ? NULL : tj_records_list(own, &count);
    if (count) status = tj_records_store_cached(folder, gpu, list, count, TJ_KEEP_LATEST);
    tj_records_free(own);
    return status;
}

static tilejit_status carry_tuning(const warming *w, const char *tuning_file) {
    tj_records *given = NULL;
    const char *folder = NULL;
    tilejit_status status = tj_records_create(NULL, &given);
    if (!status) status = tj_records_load(given, tuning_file);
    if (!status) status = tj_cache_prepare(w->cache, &folder);
    for (int i = 0; !status && i < w->targets.count; i++) status = carry_records(given, folder, &w->targets.gpus[i]);
    tj_records_free(given);
    return status;
}

static tilejit_status obtain(void *shared, int64_t index) {
    warming *w = shared;
    needed_kernel *needed = &w->needed[w->first_new + index];
    const tj_cubin_request request = {.cache = w->cache, .policy = w->check ? TJ_CUBIN_CACHED : TJ_CUBIN_WARM};
    tj_cubin cubin = {0};
    bool compiled = false;
    const tilejit_status status = tj_cubin_get(&request, &needed->kernel, &cubin, &compiled);
    if (!status) {
        needed->outcome = compiled ? COMPILED : CACHED;
        needed->compiler = cubin.compiler;
    }
    tj_cubin_free(&cubin);
    const int done = ++w->done;
    if (compiled) tj_progress("warming: %d of %d kernels", done, w->count);
    if (status != TILEJIT_ERROR_NOT_CACHED) return status;
    return w->check ? TILEJIT_OK : TILEJIT_ERROR_UNAVAILABLE;
}

static tilejit_status cover(warming *w, const char *tuning_file) {
    w->first_new = w->count;
    for (int i = 0; i < w->targets.count; i++) TJ_TRY(need_workload(w, &w->targets.gpus[i], tuning_file));
    return tj_parallel_for(w->count - w->first_new, (int)w->jobs, obtain, w);
}

/* A server may or may not name the tuning file again, so warming covers both. The records go in after their kernels,
 * since a folder that serves already would otherwise choose kernels that it lacks, for good if a compile fails. */
static tilejit_status cover_both(warming *w, const char *given_tuning) {
    const char *tuning_file = given_tuning ? given_tuning : tj_environment("TILEJIT_TUNING");
    TJ_TRY(cover(w, tuning_file));
    if (w->check || !tuning_file) return TILEJIT_OK;
    if (given_tuning) TJ_TRY(carry_tuning(w, given_tuning));
    return cover(w, NULL);
}

static tilejit_status report_miss(const needed_kernel *needed, bool json) {
    tj_buffer kernel = {0}, words = {0};
    tj_kernel_describe(&needed->kernel, &kernel);
    tj_problem_print(&needed->problem, &words);
    tj_note("missing for %s on %s: %s", tj_buffer_text(&words), needed->gpu->name, tj_buffer_text(&kernel));
    const tilejit_status status =
        json ? tj_print_json(json_pack("{ss so ss}", "missing", tj_buffer_text(&kernel), "problem",
                                       tj_problem_json(&needed->problem), "gpu", needed->gpu->name))
             : TILEJIT_OK;
    tj_buffer_free(&kernel);
    tj_buffer_free(&words);
    return status;
}

static void report_driver(int compiler, bool json) {
    tj_buffer line = {0};
    tj_buffer_printf(&line, "oldest driver that loads them: the first for CUDA %d", tj_major(compiler));
    if (tj_oldest_driver(compiler)) tj_buffer_printf(&line, ", release %d", tj_oldest_driver(compiler));
    if (json)
        tj_note("%s", tj_buffer_text(&line));
    else
        tj_print("%s\n", tj_buffer_text(&line));
    tj_buffer_free(&line);
}

static tilejit_status report(const warming *w, bool json, double seconds) {
    int counts[OUTCOME_COUNT] = {0}, newest_compiler = 0;
    for (int i = 0; i < w->count; i++) {
        counts[w->needed[i].outcome]++;
        newest_compiler = (int)tj_max(newest_compiler, w->needed[i].compiler);
        if (w->needed[i].outcome == MISSING) TJ_TRY(report_miss(&w->needed[i], json));
    }
    if (json)
        TJ_TRY(tj_print_json(
            json_pack("{si si si}", "kernels", w->count, "compiled", counts[COMPILED], "cached", counts[CACHED])));
    else
        tj_print("%d kernel%s: %d compiled, %d cached, in %.1f s\n", w->count, w->count == 1 ? "" : "s",
                 counts[COMPILED], counts[CACHED], seconds);
    if (counts[MISSING])
        return TJ_FAIL(TILEJIT_ERROR_NOT_CACHED, "the cache lacks %d of %d kernels. Run this again without --check.",
                       counts[MISSING], w->count);
    if (newest_compiler) report_driver(newest_compiler, json);
    return TILEJIT_OK;
}

/* Python's plans, and any with no max_m, load kernels for more rows than a model's problems have. Under a cap on the
 * workspace such a plan may be impossible. */
static void open_model_ranges(const tj_invocation *invocation, warming *w) {
    if (!tj_option_given(invocation, "--model") || w->selector.max_workspace) return;
    for (int i = 0; i < invocation->count; i++)
        if (strncasecmp(invocation->arguments[i], "m=", 2) == 0) return;
    for (int i = 0; i < w->workload.count; i++) w->workload.problems[i].m = TJ_MAX_DIMENSION;
}

static tilejit_status read_request(const tj_invocation *invocation, warming *w) {
    const char *tile_file = tj_option_text(invocation, "--tile");
    if (tile_file && tj_option_given(invocation, "--tuning"))
        return TJ_INVALID("--tile and --tuning both choose the tiles. Give one of them.");
    TJ_TRY(tj_option_integer(invocation, "--max-workspace", 0, INT64_MAX, &w->selector.max_workspace));
    TJ_TRY(tj_targets_read(invocation, &w->targets));
    TJ_TRY(tj_work_read(invocation, &w->workload));
    open_model_ranges(invocation, w);
    if (tile_file) {
        TJ_TRY(tj_tile_load(tile_file, &w->tile, &w->origin));
        w->selector.tile = &w->tile;
        w->selector.origin = &w->origin;
    }
    if (!w->targets.count && tj_targets_add_present(&w->targets) != TILEJIT_OK)
        return TJ_INVALID("there is no usable GPU here to warm for. Name one with --gpu h100, or give --arch sm_90a.");
    return TILEJIT_OK;
}

static tilejit_status warm_cache(const tj_invocation *invocation, warming *w) {
    const double start = tj_seconds();
    TJ_TRY(tj_option_integer(invocation, "--jobs", 1, MAX_JOBS, &w->jobs));
    TJ_TRY(read_request(invocation, w));
    TJ_TRY(tj_cache_open(NULL, &w->cache));
    TJ_TRY(cover_both(w, tj_option_text(invocation, "--tuning")));
    return report(w, invocation->json, tj_seconds() - start);
}

static tilejit_status warm(const tj_invocation *invocation) {
    warming w = {.check = tj_option_given(invocation, "--check")};
    const tilejit_status status = warm_cache(invocation, &w);
    free(w.needed);
    tj_cache_close(w.cache);
    tj_workload_free(&w.workload);
    return status;
}

const tj_command tj_warm_command = {
    .name = "warm",
    .usage = "WORK",
    .summary = "Compile all that WORK can need into the cache. Needs no GPU.",
    .details = TJ_WORK_HELP "m=1..8192 covers every M in that range, and m=1.. every M there is. The cache folder can\n"
                            "then be moved, mounted read-only, and used with TILEJIT_NVRTC=none.\n",
    .options =
        (const tj_option[]){
            {"--gpu", "LIST", "GPUs, such as h100 or a100,l40s; default: those in this machine", NULL},
            {"--arch", "LIST", "or every known GPU of these architectures, such as sm_80,sm_90a", NULL},
            {"--tuning", "FILE", "tuning records to follow, and to copy into the cache", NULL},
            {"--tile", "FILE", "or one tile config for every problem", NULL},
            {"--max-workspace", "BYTES", "the cap that the server's plans will set", NULL},
            {"--jobs", "N", "kernels to compile at once; default: one to a core", "-j"},
            {"--check", NULL, "compile and write nothing; name each miss, and fail if there is one", NULL},
            TJ_MODEL_OPTIONS,
            TJ_JSON_OPTION,
            {0}},
    .run = warm,
};

/* `tilejit emit`: one problem's main kernel as CUDA, PTX or a cubin. */
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/targets.h"
#include "cli/work.h"
#include "format/moe.h"
#include "runtime/cubin.h"
#include "runtime/records_file.h"
#include "runtime/select.h"
#include "support/file.h"

#include <string.h>
#include <unistd.h>

enum { AS_CUDA, AS_PTX, AS_CUBIN };
static const char *const forms[] = {"cuda", "ptx", "cubin", NULL};

typedef struct emission {
    tj_workload workload;
    tj_cache *cache;
    tj_records *records;
    tj_selection selection;
    tj_buffer source, ptx;
    tj_cubin cubin;
} emission;

static tilejit_status read_gpu(const tj_invocation *invocation, tj_gpu *gpu) {
    tj_targets targets = {0};
    TJ_TRY(tj_targets_read(invocation, &targets));
    const tj_gpu *first = targets.gpus;
    if (!targets.count) TJ_TRY(tj_gpu_by_arch("sm_90a", &first));
    for (int i = 1; i < targets.count; i++)
        if (tj_option_given(invocation, "--gpu") || targets.gpus[i].capability != first->capability)
            return TJ_INVALID("emit prints one kernel. Give one GPU or one architecture.");
    *gpu = *first;
    return TILEJIT_OK;
}

static tilejit_status choose_kernel(const tj_invocation *invocation, emission *e, tj_kernel *kernel) {
    tj_gpu gpu;
    TJ_TRY(read_gpu(invocation, &gpu));
    TJ_TRY(tj_work_read(invocation, &e->workload));
    if (e->workload.count > 1)
        return TJ_INVALID("emit takes one problem, and this is %d. Give one value for each key.", e->workload.count);
    tj_problem *problem = &e->workload.problems[0];
    if (!problem->m) problem->m_first = problem->m = 1; /* no rows launch nothing, so the nearest M stands in */
    const bool is_layer = problem->op == TJ_OP_MOE;
    if (is_layer) *problem = tj_projection_problem(problem, TJ_GATE_UP);

    tj_tile tile;
    tj_tile_origin origin;
    const char *tile_file = tj_option_text(invocation, "--tile");
    int count = 0;
    const char *const *folders = tj_cache_folders(e->cache, &count);
    TJ_TRY(tile_file ? tj_tile_load(tile_file, &tile, &origin)
                     : tj_records_open(&gpu, tj_environment("TILEJIT_TUNING"), folders, count, &e->records));
    const tj_selector selector = {&gpu, e->records, tile_file ? &tile : NULL, tile_file ? &origin : NULL,
                                  .gathers = is_layer};
    TJ_TRY(tj_select(&selector, problem, &e->selection));

    int first = 0; /* a masked problem also has rungs for fewer rows */
    while (first < e->selection.count && e->selection.rungs[first].m_last < problem->m_first) first++;
    for (int i = first; i < e->selection.count; i++) {
        const tj_kernel next = tj_recipe_make(problem, &gpu, &e->selection.rungs[i].tile).kernels[TJ_ROLE_MAIN];
        if (i > first && memcmp(&next, kernel, sizeof next) != 0)
            return TJ_INVALID("m: several kernels serve this range, and emit prints one. Give one M, or --tile.");
        *kernel = next;
    }
    return e->selection.count ? TILEJIT_OK : TJ_INVALID("this problem launches no kernel.");
}

/* Points `result` at one of the emission's buffers. */
static tilejit_status produce(emission *e, const tj_kernel *kernel, int form, const tj_buffer **result) {
    const tj_buffer *const results[] = {[AS_CUDA] = &e->source, [AS_PTX] = &e->ptx, [AS_CUBIN] = &e->cubin.image};
    *result = results[form];
    if (form == AS_CUBIN) {
        const tj_cubin_request request = {.cache = e->cache, .policy = TJ_CUBIN_ANY};
        const tilejit_status status = tj_cubin_get(&request, kernel, &e->cubin, NULL);
        return status == TILEJIT_ERROR_NOT_CACHED ? TILEJIT_ERROR_UNAVAILABLE : status;
    }
    TJ_TRY(tj_kernel_source(kernel, &e->source));
    if (form == AS_CUDA) return TILEJIT_OK;
    const tj_nvrtc *nvrtc = NULL;
    TJ_TRY(tj_nvrtc_load_for(NULL, kernel->arch, &nvrtc));
    return tj_nvrtc_compile(nvrtc, tj_buffer_text(&e->source), kernel->arch, &e->cubin, &e->ptx, NULL);
}

static tilejit_status write_kernel(const tj_invocation *invocation, emission *e) {
    const char *output = tj_option_text(invocation, "-o");
    if (output && strcmp(output, "-") == 0) output = NULL;
    int form = AS_CUDA;
    TJ_TRY(tj_option_choice(invocation, "--as", forms, &form));
    if (form == AS_CUBIN && !output && isatty(STDOUT_FILENO))
        return TJ_INVALID("a cubin is not text. Give -o FILE, or redirect the output.");
    tj_kernel kernel;
    const tj_buffer *result = NULL;
    TJ_TRY(tj_cache_open(NULL, &e->cache));
    TJ_TRY(choose_kernel(invocation, e, &kernel));
    TJ_TRY(produce(e, &kernel, form, &result));
    if (output) return tj_file_write(output, result->data, result->size);
    tj_print_bytes(result->data, result->size);
    return TILEJIT_OK;
}

static tilejit_status emit(const tj_invocation *invocation) {
    emission e = {0};
    const tilejit_status status = write_kernel(invocation, &e);
    tj_cubin_free(&e.cubin);
    tj_buffer_free(&e.ptx);
    tj_buffer_free(&e.source);
    tj_selection_free(&e.selection);
    tj_records_free(e.records);
    tj_cache_close(e.cache);
    tj_workload_free(&e.workload);
    return status;
}

const tj_command tj_emit_command = {
    .name = "emit",
    .usage = "WORK",
    .summary = "Print one problem's main kernel. Needs no GPU.",
    .details = TJ_WORK_HELP "The CUDA is one self-contained file. PTX needs NVRTC; a cubin goes through the cache.\n",
    .options = (const tj_option[]){{"--tile", "FILE", "a tile config; default: what a plan would choose", NULL},
                                   {"--arch", "ARCH", "the architecture; default sm_90a", NULL},
                                   {"--gpu", "NAME", "or a GPU, such as h200", NULL},
                                   {"--as", "FORM", "cuda (default), ptx or cubin", NULL},
                                   TJ_OUTPUT_OPTION("where to write; default: standard output"),
                                   TJ_MODEL_OPTIONS,
                                   {0}},
    .run = emit,
};

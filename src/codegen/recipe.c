#include "codegen/recipe.h"

#include "codegen/few_tokens.h"
#include "codegen/one_method.h"
#include "codegen/quantizer.h"
#include "format/moe.h"

#include <string.h>

enum {
    MOST_ROW_PADDING = 128, /* elements that a pass may add to a row */
    ROUTE_THREADS = 512,
    COMBINE_THREADS = 128
};

static bool computes_global_scale(const tj_problem *problem) {
    return tj_formats[problem->op == TJ_OP_QUANTIZE ? problem->to : problem->quantize_a].global_scale;
}

static void add_layer_kernels(const tj_problem *layer, const tj_gpu *gpu, tj_kernel kernels[TJ_ROLE_COUNT]) {
    const tj_problem code = {.out = layer->out};
    kernels[TJ_ROLE_ROUTE] = tj_kernel_make("route", gpu, NULL, NULL, (tj_resources){.threads = ROUTE_THREADS});
    kernels[TJ_ROLE_COMBINE] = tj_kernel_make("combine", gpu, &code, NULL, (tj_resources){.threads = COMBINE_THREADS});
}

static void add_few_tokens_kernels(const tj_problem *layer, const tj_gpu *gpu, tj_recipe *recipe) {
    const tj_problem gate_up = tj_projection_problem(layer, TJ_GATE_UP);
    recipe->method = tj_method_of(&gate_up, &recipe->tile);
    recipe->kernels[TJ_ROLE_FEW_GATE_UP] = tj_few_tokens_kernel(layer, gpu, TJ_GATE_UP);
    recipe->kernels[TJ_ROLE_FEW_DOWN] = tj_few_tokens_kernel(layer, gpu, TJ_DOWN);
}

tj_recipe tj_recipe_make(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    tj_recipe recipe;
    memset(&recipe, 0, sizeof recipe);
    recipe.tile = *tile;
    if (problem->op == TJ_OP_MOE) {
        add_layer_kernels(problem, gpu, recipe.kernels);
        if (tile->kernel != TJ_UNSET) add_few_tokens_kernels(problem, gpu, &recipe);
        return recipe;
    }
    recipe.method = tj_method_of(problem, tile);
    if (tj_may_realign(problem, &recipe.method)) recipe.kernels[TJ_ROLE_REALIGN] = tj_realign_kernel(gpu);
    const tj_problem quantizer = problem->quantize_a ? tj_quantize_a_problem(problem) : *problem;
    if (computes_global_scale(problem)) recipe.kernels[TJ_ROLE_AMAX] = tj_amax_kernel(&quantizer, gpu);
    if (problem->quantize_a && recipe.method.quantizing == TJ_QUANTIZED_BY_QUANTIZER) {
        const tj_tile quantizer_tile = tj_quantize_default_tile(&quantizer, gpu);
        recipe.kernels[TJ_ROLE_QUANTIZE] = tj_main_kernel(&quantizer, gpu, &quantizer_tile);
    }
    const tj_family *family = tj_family_of(tile);
    if (family->passes) family->passes(problem, gpu, tile, recipe.kernels);
    recipe.kernels[TJ_ROLE_MAIN] = tj_main_kernel(problem, gpu, tile);
    return recipe;
}

static int64_t reserve(tj_workspace *workspace, int64_t bytes) {
    const int64_t offset = workspace->bytes;
    workspace->bytes += tj_round_up(bytes, TJ_WORKSPACE_ALIGNMENT);
    return offset;
}

tj_workspace tj_workspace_of(const tj_problem *problem, const tj_tile *tile, int64_t m) {
    if (problem->op == TJ_OP_MOE) {
        const int64_t bytes = tj_moe_workspace_of(problem, m).bytes;
        return (tj_workspace){.required_bytes = bytes, .bytes = bytes};
    }
    /* A plan with no max_m asks about more rows than any memory holds. */
    const int64_t most_rows = INT64_MAX / 16 / (problem->k + MOST_ROW_PADDING);
    const tj_passes rows = {.a = tj_min(m * problem->batch, most_rows),
                            .b = tj_min(problem->n * problem->batch, most_rows)};

    tj_workspace workspace = {0};
    if (computes_global_scale(problem)) reserve(&workspace, TJ_AMAX_WORKSPACE_BYTES);
    if (problem->quantize_a) {
        const tilejit_format to = problem->quantize_a;
        workspace.global_scale = reserve(&workspace, tj_formats[to].global_scale ? sizeof(float) : 0);
        workspace.quantized = reserve(&workspace, rows.a * tj_row_bytes(to, problem->k));
        workspace.quantized_scales = reserve(&workspace, tj_scale_bytes(to, TILEJIT_SCALES_ROWS, rows.a, problem->k));
    }
    const tj_family *family = tj_family_of(tile);
    if (family->pass_bytes) {
        /* A pass that quantizes for itself takes the room that a plan's fallback would use for that. */
        if (problem->quantize_a && tj_method_of(problem, tile).quantizing == TJ_QUANTIZED_BY_PASS)
            workspace.bytes = workspace.quantized;
        const tj_passes bytes = family->pass_bytes(problem, tile, rows);
        workspace.pass_a = reserve(&workspace, bytes.a);
        workspace.pass_b = reserve(&workspace, bytes.b);
    }
    workspace.main = reserve(&workspace, family->main_bytes ? family->main_bytes(problem, tile, m) : 0);
    workspace.required_bytes = reserve(&workspace, family->spare_bytes ? family->spare_bytes(problem, tile, m) : 0);
    return workspace;
}

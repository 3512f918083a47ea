#include "codegen/kernel.h"

#include <stdio.h>
#include <string.h>

tj_kernel tj_kernel_make(const char *template_name, const tj_gpu *gpu, const tj_problem *problem, const tj_tile *tile,
                         tj_resources resources) {
    tj_kernel kernel;
    memset(&kernel, 0, sizeof kernel);
    (void)snprintf(kernel.template_name, sizeof kernel.template_name, "%s", template_name);
    (void)snprintf(kernel.arch, sizeof kernel.arch, "%s", gpu->arch);
    kernel.generation = gpu->generation;
    if (problem) kernel.problem = *problem;
    kernel.tile = tile ? *tile : tj_tile_unset();
    kernel.resources = resources;
    if (kernel.problem.b) kernel.compute = tj_decoded_type(tj_product_a(&kernel.problem), kernel.problem.b);
    return kernel;
}

/* A switch that is off says nothing on its own. */
static bool is_worth_printing(const tj_tile *tile) {
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++)
        if (tj_tile_get(tile, key) > 0) return true;
    return false;
}

void tj_kernel_describe(const tj_kernel *kernel, tj_buffer *text) {
    const tj_problem *problem = &kernel->problem;
    const struct {
        const char *key, *value;
    } words[] = {
        {"a", tj_formats[problem->a].name},
        {"quantize_a", tj_formats[problem->quantize_a].name},
        {"b", tj_formats[problem->b].name},
        {"out", tj_formats[problem->out].name},
        {"to", tj_formats[problem->to].name},
        {"b_scale_type", tj_formats[problem->b_scale_type].name},
        {"zeros", problem->zeros ? "yes" : NULL},
        {"a_scales", problem->a_scales ? tj_scale_layouts[problem->a_scales].name : NULL},
        {"b_scales", problem->b_scales ? tj_scale_layouts[problem->b_scales].name : NULL},
        {"b_layout", problem->b_layout ? tj_weight_layouts[problem->b_layout].name : NULL},
        {"scale_rule", problem->scale_rule ? tj_scale_rules[problem->scale_rule].name : NULL},
        {"prepare", problem->prepare ? "yes" : NULL},
        {"residual", problem->residual ? "yes" : NULL},
        {"batch_invariant", problem->batch_invariant ? "yes" : NULL},
        {"masked", problem->masked ? "yes" : NULL},
        {"epilogue", problem->epilogue ? tj_epilogues[problem->epilogue].name : NULL},
    };
    tj_buffer_printf(text, "%s %s%s", kernel->template_name, kernel->arch, problem->groups ? " grouped" : "");
    if (kernel->resources.in_parts) tj_buffer_printf(text, " in parts");
    for (size_t i = 0; i < sizeof words / sizeof words[0]; i++)
        if (words[i].value) tj_buffer_printf(text, " %s=%s", words[i].key, words[i].value);
    if (problem->group_size) tj_buffer_printf(text, " group_size=%d", (int)problem->group_size);
    tj_tile tile = kernel->tile;
    tile.kernel = TJ_UNSET;
    if (!is_worth_printing(&tile)) return;
    tj_buffer_printf(text, " ");
    tj_tile_print(&tile, text);
}

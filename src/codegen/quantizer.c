#include "codegen/quantizer.h"

#include "codegen/family.h"
#include "templates/quantize/quantize_parameters.h"

_Static_assert(TJ_AMAX_WORKSPACE_BYTES == TJ_AMAX_PARTIALS * sizeof(float), "a partial maximum is one float");

tj_problem tj_quantize_a_problem(const tj_problem *product) {
    return (tj_problem){.m_first = product->m_first,
                        .m = product->m,
                        .k = product->k,
                        .batch = product->batch,
                        .groups = product->groups,
                        .masked = product->masked,
                        .op = TJ_OP_QUANTIZE,
                        .a = product->a,
                        .to = product->quantize_a,
                        .scale_rule = product->scale_rule};
}

tj_tile tj_quantize_default_tile(const tj_problem *problem, const tj_gpu *gpu) {
    tj_tile tile = tj_tile_unset();
    (void)tj_tile_try(problem, gpu, &tile); /* every default is legal */
    return tile;
}

tj_kernel tj_amax_kernel(const tj_problem *problem, const tj_gpu *gpu) {
    /* TJ_AMAX_PARTIALS blocks of this size have enough loads in flight to fill any GPU's memory bus. */
    tj_tile tile = tj_tile_unset();
    tile.kernel = TJ_QUANTIZER_FAMILY;
    tile.block_m = 64;
    tile.block_k = 256;
    tile.warps = 16;
    const tj_problem formats = {.op = TJ_OP_QUANTIZE,
                                .a = problem->a,
                                .to = problem->to,
                                .groups = problem->groups > 0,
                                .masked = problem->masked};
    return tj_kernel_make("amax", gpu, &formats, &tile, (tj_resources){.threads = 32 * tile.warps});
}

tj_tile_counts tj_quantize_tile_counts(const tj_problem *problem, const tj_tile *tile, int64_t m) {
    int64_t k = problem->k;
    if (problem->op == TJ_OP_QUANTIZE) {
        const tj_scale_layout *layout = &tj_scale_layouts[problem->a_scales];
        const int block = tj_block_k(problem->to);
        m = tj_round_up(m, layout->pad_rows);
        if (block) k = tj_round_up(k, (int64_t)block * layout->pad_columns);
    }
    return (tj_tile_counts){.rows = tj_ceil_div(m, tile->block_m),
                            .columns = tj_takes_whole_rows(problem) ? 1 : tj_ceil_div(k, tile->block_k)};
}

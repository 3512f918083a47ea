#include "codegen/few_tokens.h"

#include "codegen/product.h"
#include "templates/product/direct_parameters.h"

enum {
    ROWS = 16,       /* of b, to a block */
    STAGES = 4,      /* steps that a warp has in flight */
    MOST_WARPS = 16, /* of a block, and as many as an SM has registers for */
    MOST_TOKENS = 4,
    MOST_WEIGHTS = 80000000 /* of all choices. These kernels start sooner than grouped products, but decode slower */
};

tj_tile tj_few_tokens_tile(void) {
    tj_tile tile = tj_tile_unset();
    tile.kernel = TJ_DIRECT;
    tile.block_m = 1;
    tile.block_n = ROWS;
    tile.stages = STAGES;
    tile.warps = 1;
    return tile;
}

/* A warp sees only its own steps of a token, so no scale can depend on more. */
static bool quantizes_by_steps(tilejit_format format) {
    return tj_formats[format].element == TJ_E4M3 && tj_has_block_scales(format) && !tj_formats[format].global_scale;
}

int64_t tj_few_tokens(const tj_problem *layer, const tj_gpu *gpu) {
    if (layer->batch_invariant) return 0; /* these kernels add in an order of their own */
    if ((layer->quantize_a && !quantizes_by_steps(layer->quantize_a)) || layer->top_k > MOST_WARPS) return 0;
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        const tj_problem product = tj_projection_problem(layer, projection);
        tj_tile tile = tj_few_tokens_tile();
        if (!product.n || !tj_tile_try(&product, gpu, &tile) || !tj_takes_packed_operands(&product, &tile)) return 0;
    }
    /* With more choices than experts, too many would decode the same weights again. */
    const int64_t distinct = tj_max(layer->groups / layer->top_k, 1);
    const int64_t expert_weights = (layer->n + tj_out_columns(layer)) * layer->k;
    return tj_min(tj_min(MOST_TOKENS, distinct), MOST_WEIGHTS / layer->top_k / expert_weights);
}

tj_kernel tj_few_tokens_kernel(const tj_problem *layer, const tj_gpu *gpu, tj_projection projection) {
    tj_problem product = tj_projection_problem(layer, projection);
    product.groups = 0;
    tj_tile tile = tj_few_tokens_tile();
    const tj_method method = tj_method_of(&product, &tile);
    tile.warps = MOST_WARPS;
    /* Weights of a byte leave no registers for a token's second plane. */
    if (tj_splits_tokens(&product) && tj_element_bits(product.b) == 8) tile.stages = (int)tj_ceil_div(tile.stages, 2);
    const tj_kernel like = tj_product_kernel(&product, gpu, &tile, method, (tj_resources){0});
    tile.kernel = TJ_UNSET;
    return tj_kernel_make(projection == TJ_GATE_UP ? "few_gate_up" : "few_down", gpu, &like.problem, &tile,
                          (tj_resources){.threads = 32 * MOST_WARPS});
}

tj_grid tj_few_tokens_grid(const tj_problem *layer, tj_projection projection, int64_t m, int sms, int *parts) {
    const tj_problem product = tj_projection_problem(layer, projection);
    const int64_t row_tiles = tj_ceil_div(product.n, ROWS) * m * layer->top_k;
    const int64_t choices = projection == TJ_DOWN ? layer->top_k : 1; /* of a block */
    const int64_t wanted = (int64_t)sms * MOST_WARPS / row_tiles;     /* to fill the GPU once */
    const int64_t most = tj_min(MOST_WARPS / choices, tj_ceil_div(product.k, TJ_DIRECT_STEP));
    *parts = (int)tj_max(tj_min(wanted, most), 1);
    return (tj_grid){.blocks = row_tiles / choices, .threads = (int)(32 * choices * *parts)};
}

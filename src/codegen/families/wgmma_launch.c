#include "codegen/families/wgmma_launch.h"

#include "codegen/families/wgmma_shape.h"
#include "codegen/families/wgmma_sharing.h"
#include "codegen/product.h"

enum { MOST_BOX_BYTES = 128 }; /* of a row, which is as wide as TMA's widest swizzle */

/* The Maps of templates/wgmma/pipeline.cuh, which ends after the maps of tokens that its kernel has. */
typedef struct all_maps {
    tj_tensor_map weights[2], out, tokens[MOST_HEIGHTS];
} all_maps;

/* With `shrink`, a map for each height of a tile. Otherwise one for whole tiles, and one for the last tile's rows. */
static tilejit_status encode_token_maps(const tj_product_call *call, const tj_problem *seen, tj_tensor_map *maps) {
    const tj_tile *tile = call->tile;
    const tj_operand *a = &call->product.a;
    const int bytes = tj_types[call->kernels[TJ_ROLE_MAIN].compute].bits / 8, m = call->product.m;
    tj_tma_view tokens = {.data = a->elements,
                          .element_bytes = bytes,
                          .columns = tile->arrange ? a->row_stride / bytes : seen->k,
                          .rows = m,
                          .matrices = seen->batch,
                          .row_stride = a->row_stride,
                          .matrix_stride = a->matrix_stride,
                          .box_bytes = MOST_BOX_BYTES,
                          .box_rows = tile->block_m};
    if (tj_is_on(tile->shrink)) {
        const int grain = height_grain(seen, tile), highest = (int)tj_min(tile->block_m, m);
        for (int i = 0; i * grain < highest; i++) {
            tokens.box_rows = (int)tj_min((int64_t)(i + 1) * grain, highest);
            TJ_TRY(call->encode_map(tokens, &maps[i]));
        }
        return TILEJIT_OK;
    }
    if (m >= tile->block_m) TJ_TRY(call->encode_map(tokens, &maps[0]));
    tokens.box_rows = m % tile->block_m;
    return tokens.box_rows ? call->encode_map(tokens, &maps[1]) : TILEJIT_OK;
}

/* A thread takes two rows of b, so that a gate meets its up. One map has the first of each two, and one the second.
 * They are neighbours, unless the epilogue has them half of N apart. */
static tilejit_status encode_weight_maps(const tj_product_call *call, const tj_problem *seen, tj_tensor_map maps[2]) {
    const tj_operand *b = &call->product.b;
    const bool apart = has_halves_apart(seen);
    tj_tma_view half = {.data = b->elements,
                        .element_bytes = 1,
                        .columns = tj_round_up(tj_row_bytes(seen->b, seen->k), seen->prepare ? TJ_PIECE : 1),
                        .rows = (seen->n + 1) / 2,
                        .matrices = call->product.matrices,
                        .row_stride = (apart ? 1 : 2) * b->row_stride,
                        .matrix_stride = b->matrix_stride,
                        .box_bytes = (int)tj_min(tj_row_bytes(seen->b, call->tile->block_k), MOST_BOX_BYTES),
                        .box_rows = call->tile->block_n / 2};
    TJ_TRY(call->encode_map(half, &maps[0]));
    if (seen->n > 1) {
        half.data += (apart ? seen->n / 2 : 1) * b->row_stride;
        half.rows = seen->n / 2;
    }
    return call->encode_map(half, &maps[1]);
}

/* An output that TMA cannot write is stored straight from registers. */
static bool is_staged(const tj_product_call *call) {
    const tj_problem *problem = call->problem;
    const tj_product *product = &call->product;
    return call->tile->staged && tj_row_bytes(problem->out, tj_out_columns(problem)) % TJ_PIECE == 0 &&
           tj_is_aligned(product->out, product->m, product->out_row_stride, problem->batch, product->out_matrix_stride,
                         TJ_PIECE);
}

static tilejit_status encode_output_map(const tj_product_call *call, tj_tensor_map *map) {
    const tj_problem *problem = call->problem;
    const tj_product *product = &call->product;
    const int warpgroups = call->tile->warps / 4;
    const int warpgroup_columns = call->tile->block_n / warpgroups / tj_columns_per_output(problem->epilogue);
    const tj_tma_view out = {.data = product->out,
                             .element_bytes = (int)tj_row_bytes(problem->out, 1),
                             .columns = tj_out_columns(problem),
                             .rows = product->m,
                             .matrices = problem->batch,
                             .row_stride = product->out_row_stride,
                             .matrix_stride = product->out_matrix_stride,
                             .box_bytes = (int)tj_min(tj_row_bytes(problem->out, warpgroup_columns), MOST_BOX_BYTES),
                             .box_rows = TJ_OUT_BOX_ROWS};
    return call->encode_map(out, map);
}

tilejit_status tj_wgmma_launch(tj_product_call *call) {
    /* Passes work on a as it lies, which has fewer rows than a product that gathers them. */
    const int m = call->product.m;
    call->product.m = call->a_rows;
    TJ_TRY(tj_wgmma_launch_passes(call));
    call->product.m = m;

    const tj_problem seen = tj_wgmma_as_multiplied(call->problem, call->tile);
    all_maps maps;
    if (!tj_is_on(call->tile->gather))
        TJ_TRY(encode_token_maps(call, &seen, maps.tokens));
    else if (!tj_can_gather(call->a_rows, call->product.a.row_stride))
        return TJ_INVALID("a_row_stride: a tile with `gather` needs it below 2^32. Use another tile.");
    TJ_TRY(encode_weight_maps(call, &seen, maps.weights));
    call->product.staged = is_staged(call);
    if (call->product.staged) TJ_TRY(encode_output_map(call, &maps.out));

    tj_grid grid = tj_grid_of_tiles(call);
    /* More tiles than an int counts are left as blocks, which the launch refuses. */
    if (tj_wgmma_persists(call->tile) && grid.blocks <= INT32_MAX)
        grid.blocks = tj_min(grid.blocks, (int64_t)call->sms * call->tile->resident);
    tj_sharing sharing =
        tj_takes_parts_in_turn(call->problem, call->tile) ? tj_turns_of(call, &grid) : tj_sharing_of(call, &grid);
    return call->launch(call, TJ_ROLE_MAIN, grid, (void *[]){&call->product, &maps, &sharing});
}

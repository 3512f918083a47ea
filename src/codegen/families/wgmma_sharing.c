#include "codegen/families/wgmma_sharing.h"

#include "codegen/one_method.h"
#include "codegen/product.h"

enum {
    MOST_SMS = 144, /* of any Hopper. A workspace's size does not depend on the device */
    MOST_BLOCKS_PER_TILE = 8,
    LEAST_SAVED_K = 384
};

static int64_t k_blocks_of(const tj_problem *problem, const tj_tile *tile) {
    return tj_ceil_div(problem->k, tile->block_k);
}

static int64_t blocks_per_tile(const tj_problem *problem, const tj_tile *tile) {
    return tj_min(k_blocks_of(problem, tile), MOST_BLOCKS_PER_TILE);
}

int64_t tj_sharing_blocks(const tj_problem *problem, const tj_tile *tile, int64_t tiles, int64_t places) {
    return tj_min(tj_min(tiles, places) * blocks_per_tile(problem, tile), places);
}

int64_t tj_sharing_most_left(const tj_problem *problem, const tj_tile *tile, int64_t blocks) {
    /* The kernel multiplies the k-blocks of two waves by a block's index, in 32 bits. */
    if (2 * blocks * k_blocks_of(problem, tile) * blocks > UINT32_MAX) return 0;
    return tj_max(blocks * (problem->k - LEAST_SAVED_K) / problem->k, 0);
}

static int64_t counter_bytes(const tj_tile *tile, int64_t blocks) {
    return tj_round_up(blocks * tile->warps * (int64_t)sizeof(uint64_t), TJ_WORKSPACE_ALIGNMENT);
}

/* The tiles of a call, or at least as many as there are places. */
static int64_t tiles_up_to(const tj_problem *problem, const tj_tile *tile, int64_t m, int64_t places) {
    return tj_min(tj_tiles_along_m(problem, tile, m), places) * tj_min(tj_ceil_div(problem->n, tile->block_n), places) *
           tj_min(problem->batch, places);
}

static int64_t sums_bytes(const tj_tile *tile) { return (int64_t)sizeof(float) * tile->block_m * tile->block_n; }

int64_t tj_sharing_bytes(const tj_problem *problem, const tj_tile *tile, int64_t m) {
    if (!tj_is_on(tile->stream_k)) return 0;
    const int64_t places = (int64_t)MOST_SMS * tile->resident;
    const int64_t blocks = tj_sharing_blocks(problem, tile, tiles_up_to(problem, tile, m, places), places);
    return counter_bytes(tile, blocks) + 2 * blocks * sums_bytes(tile);
}

tj_sharing tj_sharing_of(const tj_product_call *call, tj_grid *grid) {
    const tj_tile *tile = call->tile;
    const int64_t tiles = tj_tile_count(call), places = tj_min(call->sms, MOST_SMS) * tile->resident;
    if (!tj_is_on(tile->stream_k) || !call->spare || tiles > INT32_MAX) return (tj_sharing){0};
    const int64_t blocks = tj_sharing_blocks(call->problem, tile, tiles, places);
    const int64_t most_left = tj_sharing_most_left(call->problem, tile, blocks);
    if (most_left == 0) return (tj_sharing){0};

    grid->blocks = blocks;
    return (tj_sharing){.counters = (unsigned long long *)call->spare,
                        .parts = (float *)(call->spare + counter_bytes(tile, blocks)),
                        .most_left = (unsigned)most_left,
                        .blocks_per_tile = (unsigned)blocks_per_tile(call->problem, tile)};
}

bool tj_takes_parts_in_turn(const tj_problem *problem, const tj_tile *tile) {
    return tile->split == 1 && tj_invariant_parts(problem) > 1;
}

int64_t tj_turns_bytes(const tj_problem *problem, const tj_tile *tile, int64_t m) {
    if (!tj_takes_parts_in_turn(problem, tile)) return 0;
    const int64_t places = (int64_t)MOST_SMS * tile->resident;
    return tj_min(tiles_up_to(problem, tile, m, places), places) * sums_bytes(tile);
}

tj_sharing tj_turns_of(tj_product_call *call, tj_grid *grid) {
    const int parts = tj_invariant_parts(call->problem);
    call->product.k_blocks = (int)(tj_invariant_part(call->problem, parts) / call->tile->block_k);
    if (grid->blocks <= INT32_MAX) grid->blocks = tj_min(grid->blocks, (int64_t)MOST_SMS * call->tile->resident);
    return (tj_sharing){.parts = (float *)call->main, .parts_in_turn = (unsigned)parts};
}

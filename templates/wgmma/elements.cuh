// The producers of elements. The first warp drives TMA, which moves tokens and weights as they are stored. Any others
// only help it to gather tokens.
#pragma once

#include "wgmma/byte_scales.cuh"
#include "wgmma/gather.cuh"
#include "wgmma/units.cuh"

INLINE void produce_elements(const Product &p, const Sharing &sharing, const Maps &maps, Pipeline &pipe, int warp) {
    // The one or two tiles that need a weight run at the same time. A line that two stages share must not leave early.
    const bool whole_lines = BOX_BYTES == 128 && (u64(p.b.elements) | p.b.row_stride) % 128 == 0;
    const bool weights_once =
        whole_lines && (MASKED ? p.most_rows : p.m) <= i64(GROUPED ? p.matrices : 1) * 2 * BLOCK_M;

    const auto load_weights = [&](const Tile &tile, int stage, int k_block) {
        if constexpr (SCALES_BY_TMA) request_scales(p, tile, k_block, pipe, stage);
        const u32 token_bytes = TokenBox(p, tile).rows * STEPS * TOKEN_BYTES;
        if constexpr (REORDERS_IN_STAGE && !GATHER) pipe.tokens_barrier(stage).expect(token_bytes);
        pipe.full[stage].expect(sizeof pipe.weights[0] + (RELAYED ? 0 : token_bytes));
#pragma unroll
        for (int i = 0; i < 2 * STEPS / BOX_STEPS; ++i) {
            const int box = i / 2, half = i % 2;
            load_box(pipe.weights[stage][box][half], maps.weights[half],
                     k_block * STEPS * WEIGHT_BYTES + box * BOX_BYTES, tile.first_pair, tile.b_matrix, pipe.full[stage],
                     weights_once);
        }
    };
    const auto load_tokens = [&](const Tile &tile, int stage, int k_block) {
        constexpr int BOXES = TOKEN_BYTES / 128;
        if constexpr (GATHER) return;
#pragma unroll
        for (int i = 0; i < STEPS * BOXES; ++i)
            load_box(pipe.tokens[stage][i / BOXES][i % BOXES], maps.tokens[TokenBox(p, tile).map],
                     k_block * BLOCK_K + i * (STEP / BOXES), tile.first_token, tile.a_matrix,
                     pipe.tokens_barrier(stage));
    };

    const Scheduler scheduler(p);
    Job job = find_job(p, sharing, scheduler, 0);
    if (!job.exists) return;
    const KBlocks &k_blocks = job.k_blocks;
    Tile tile = find_tile(p, scheduler, job.tile);

    // Settled weights start while earlier kernels still run. TMA works in order, so a block that starts late would keep
    // its first tokens waiting behind a whole ring of them; only `arrange` is sure to leave time for that.
    constexpr int EARLY = ARRANGE || STAGES < 3 ? STAGES : 3;
    const int early = p.settled && !GATHER ? min(EARLY, k_blocks.end - k_blocks.first) : 0;
    if (is_elected())
#pragma unroll 1
        for (int stage = 0; stage < early; ++stage) load_weights(tile, stage, k_blocks.first + stage);
    wait_for_earlier_kernels();
    if (is_elected())
#pragma unroll 1
        for (int stage = 0; stage < early; ++stage) load_tokens(tile, stage, k_blocks.first + stage);
    let_next_kernel_start();
    Gatherer gatherer(warp);
    if constexpr (GATHER) gatherer.aim(p, tile);

    Slot slot = {early % STAGES, early / STAGES};
    bool wide_rows = false; // the consumers find their first tile themselves
#pragma unroll 1
    for (int k_block = k_blocks.first + early, turn = 0;; k_block = k_blocks.first) {
#pragma unroll 1
        for (; k_block < k_blocks.end; ++k_block, slot.advance()) {
            pipe.empty[slot.stage].wait(slot.parity ^ 1);
            if ((ELEMENT_WARPS == 1 || warp == 0) && is_elected()) {
                if (k_block == k_blocks.first) {
                    pipe.tiles[slot.stage] = tile;
                    pipe.wide_rows[slot.stage] = wide_rows;
                }
                load_weights(tile, slot.stage, k_block);
                load_tokens(tile, slot.stage, k_block);
            }
            if constexpr (GATHER) gatherer.load(p, tile, k_block, pipe, slot.stage);
        }
        job = find_job(p, sharing, scheduler, ++turn);
        if (!job.exists) break;
        tile = find_tile(p, scheduler, job.tile);
        if constexpr (GATHER) gatherer.aim(p, tile);
        wide_rows = has_wide_rows(p, tile);
    }
    if constexpr (GATHER) commit_and_wait_for_copies<0>();
}

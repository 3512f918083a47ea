// The consumer warpgroups. Each has ROW_TILES × 64 of the tile's rows of b, and all its tokens. Where there are more
// than the rows need, they form teams, each of which takes its own steps of every stage.
#pragma once

#include "product/reduce.cuh"
#include "wgmma/byte_readers.cuh"
#include "wgmma/fast_readers.cuh"
#include "wgmma/job_loop.cuh"
#include "wgmma/relative.cuh"
#include "wgmma/row_units.cuh"
#include "wgmma/staged_output.cuh"

template <class Format = B>
INLINE auto make_reader() {
    if constexpr (ROUNDED && Format::ANY_GROUP)
        return Int4TableReader();
    else if constexpr (ROUNDED && Format::BITS == 8)
        return RescalingReader<Format>();
    else if constexpr (ROUNDED && (ARRANGE || REORDER))
        return ArrangedTableReader<Format>();
    else if constexpr (ROUNDED)
        return NaturalTableReader<Format>();
    else if constexpr (FAST)
        return LateFP8Reader<Format>();
    else if constexpr (REORDER)
        return ReorderedReader();
    else if constexpr (RELATIVE)
        return RelativeReader();
    else if constexpr (Compute::BITS == 8)
        return FP8Reader<Format>();
    else if constexpr (INTERLACED)
        return InterlacedReader<Format>();
    else if constexpr (Format::BITS == 8 && ARRANGE)
        return ArrangedByteReader<Format>();
    else if constexpr (Format::BITS == 8)
        return NaturalByteReader<Format>();
    else if constexpr (Format::ANY_GROUP && STEPWISE)
        return UnscaledInt4Reader<Format>();
    else if constexpr (Format::ANY_GROUP)
        return Int4Reader<Format>();
    else if constexpr (ARRANGE)
        return ArrangedReader<Format>();
    else
        return NaturalReader<Format>();
}

// The main loop of a tile that is lower than BLOCK_M. ptxas serializes instructions that take the same registers in
// different numbers. So the loop has sums of its own, and a factor that ptxas cannot see through keeps them apart.
template <class Reader, int HEIGHT = HEIGHT_GRAIN>
INLINE void multiply_low_tile(int height, Pipeline &pipe, Slot &slot, int &k_block, int end, Share share, Sums &sums) {
    if constexpr (HEIGHT + HEIGHT_GRAIN < BLOCK_M)
        if (height > HEIGHT)
            return multiply_low_tile<Reader, HEIGHT + HEIGHT_GRAIN>(height, pipe, slot, k_block, end, share, sums);
    float low[ROW_TILES][HEIGHT / 2] = {};
    multiply_until_wide<Reader>(pipe, slot, k_block, end, share, low);
    const float one = end >= 0;
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
#pragma unroll
        for (int i = 0; i < BLOCK_M / 2; ++i) sums[r][i] = i < HEIGHT / 2 ? low[r][i] * one : 0;
}

// `sums` comes as zeros. From its first wide scale on, a tile is multiplied at full height.
template <class Reader>
INLINE void multiply_tile(const Tile &tile, Pipeline &pipe, Slot &slot, KBlocks k_blocks, Share share, Sums &sums) {
    int k_block = k_blocks.first;
    if constexpr (SHRINK) {
        // The shuffle tells ptxas that the whole warp takes one branch.
        if (const int height = __shfl_sync(~0u, height_for(tile.tokens), 0); height < BLOCK_M) {
            multiply_low_tile<Reader>(height, pipe, slot, k_block, k_blocks.end, share, sums);
            if (!MAY_BE_WIDE || k_block == k_blocks.end) return;
        }
    }
    if constexpr (MAY_BE_WIDE && has_scales<B, BF16>) {
        // Int4Reader scales the sums in a wide stage, and ptxas serializes a main loop that could come after that.
        // So the rest of K goes the slow way too.
        multiply_until_wide<Reader>(pipe, slot, k_block, k_blocks.end, share, sums);
        for_each_stage(pipe, slot, k_block, k_blocks.end,
                       [&](int stage, int) { multiply_wide<Reader>(pipe, stage, share, sums); });
    } else {
#pragma unroll 1
        for (;; ++k_block, slot.advance()) {
            multiply_until_wide<Reader>(pipe, slot, k_block, k_blocks.end, share, sums);
            if (!MAY_BE_WIDE || k_block == k_blocks.end) return;
            if constexpr (MAY_BE_WIDE) multiply_wide<Reader>(pipe, slot.stage, share, sums);
        }
    }
}

template <class Reader = decltype(make_reader())>
INLINE void consume(const Product &p, const Sharing &sharing, const Maps &maps, Pipeline &pipe) {
    constexpr float gain = ROUNDED ? rounded_unit() : A::GAIN * B::GAIN;
    int pair = pair_of(warp_index(), lane_index());
    const int first_step = TEAMS > 1 ? warp_index() / WARPS_N * TEAM_STEPS : 0;
    const Share share = {pair, first_step, wgmma_address(pipe.tokens[0][first_step])};
    const Scheduler scheduler(p);
    for_each_job(p, sharing, scheduler, pipe, [&](const Work &work, Slot &slot) {
        const Tile &tile = work.tile;
        PairOutput outputs[ROW_TILES];
        if constexpr (EARLY_SCALES) make_outputs(p, tile, pair, outputs);
        prefetch_residual(p, tile);
        Sums sums = {};
        if constexpr (TOKEN_UNITS || EXPAND) {
            multiply_tile_in_units<Reader>(p, tile, work.wide_rows, pipe, slot, work.k_blocks, share, sums);
            pair = pair_again();
        } else {
            multiply_tile<Reader>(tile, pipe, slot, work.k_blocks, share, sums);
        }

        const Jobs jobs(p, sharing, scheduler);
        const Job done = jobs.at(p, work.turn);
        if (!completes_tile(p, sharing, jobs, done, work.turn, sums)) return;
        if constexpr (!EARLY_SCALES) make_outputs(p, tile, pair, outputs);
        // Staging takes the whole warpgroup, and each of its warps may or may not have come last with its part.
        if (STAGED && p.staged && !(PACKED && tile.foreign) && !done.is_part)
            store_staged(p, tile, maps.out, pipe, pair, outputs, sums, gain);
        else if constexpr (STAGED || STREAM_K || MASKED || IN_PARTS) // which rule out teams and clusters
            store_sums(p, tile, outputs, sums, gain);
        else
            reduce_and_store<TEAMS>(p, tile, outputs, sums, gain, &pipe);
    });
    if constexpr (STAGED) wait_for_stores_to_read();
}

// The producers of scales, which decode each once for the whole block. Prepared scales of one byte arrive through TMA,
// and the warps share each stage's. All others they load themselves, and take turns at the stages.
#pragma once

#include "wgmma/byte_scales.cuh"
#include "wgmma/reorder.cuh"

// The warp has done its part of a stage. `part` is its own byte of the stage's flag.
INLINE void announce_scales(Pipeline &pipe, Slot slot, int part, u32 wide) {
    if constexpr (RELAYED) pipe.tokens_barrier(slot.stage).wait(slot.parity);
    if constexpr (REORDERS_IN_STAGE) reorder_tokens(pipe, slot, part);
    if constexpr (SCALES_BY_TMA || RELAYED) fence_before_tma();
    if constexpr (MAY_BE_WIDE) reinterpret_cast<u8 *>(&pipe.wide[slot.stage])[part] = __any_sync(~0u, wide);
    __syncwarp();
    if (lane_index() == 0) pipe.full[slot.stage].arrive();
}

// This also waits until the stage is empty. It returns whether one of the lane's scales is wide.
template <class Format = B>
INLINE u32 fill_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    if constexpr (BYTE_SCALES) {
        return fill_byte_scales<Format>(p, tile, k_block, pipe, slot);
    } else if constexpr (SCALE_WORDS > 0) {
        return fill_group_scales<Format>(p, tile, k_block, pipe, slot);
    } else {
        pipe.empty[slot.stage].wait(slot.parity ^ 1);
        return 0;
    }
}

template <class Format = B>
INLINE void produce_scales(const Product &p, const Sharing &sharing, Pipeline &pipe, int warp) {
    if constexpr (SCALE_ARRIVALS == 0) return;
    const Scheduler scheduler(p);
    Slot slot;
    u32 turn = warp;
    if (TOKEN_FACTORS || ((!SCALES_BY_TMA || READS_PEAKS) && !p.settled)) wait_for_earlier_kernels();
#pragma unroll 1
    for (u32 done = 0;; ++done) {
        const Job job = find_job(p, sharing, scheduler, done);
        if (!job.exists) return;
        const Tile tile = find_tile(p, scheduler, job.tile);
        const LanePeaks peaks(p, tile);
#pragma unroll 1
        for (int k_block = job.k_blocks.first; k_block < job.k_blocks.end; ++k_block, slot.advance()) {
            if constexpr (!SCALES_BY_TMA) {
                turn = turn == SCALE_WARPS - 1 ? 0 : turn + 1;
                if (turn != 0) continue;
            }
            const int part = SCALES_BY_TMA ? warp : 0;
            const LoadedFactors<SCALES_BY_TMA ? SCALE_WARPS : 1> factors(p, tile, k_block, part);
            u32 wide;
            if constexpr (SCALES_BY_TMA)
                wide = decode_prepared_scales<Format>(rows_in_a_run(p, tile), peaks, k_block, pipe, slot, turn);
            else
                wide = fill_scales(p, tile, k_block, pipe, slot);
            factors.store(pipe, slot.stage);
            announce_scales(pipe, slot, part, wide);
        }
    }
}

// With IN_PARTS, each part of K is summed from zero. Between parts, a thread keeps its total in a place of its own in
// the workspace, since a large tile has no registers for it.
#pragma once

#include "wgmma/parts.cuh"

// Adds the earlier parts to `sums`, and returns whether this was the last.
template <int ROW_TILES, int COUNT>
INLINE bool add_earlier_parts(const Sharing &sharing, u32 turn, float (&sums)[ROW_TILES][COUNT]) {
    constexpr int RUNS = COUNT / 4, QUADS = ROW_TILES * RUNS, LOADS = 8; // in flight
    float4 *totals =
        reinterpret_cast<float4 *>(sharing.parts) + opaque(blockIdx.x * (QUADS * 32 * WARPS) + threadIdx.x);
    const u32 part = turn % sharing.parts_in_turn;
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
        // A test for each batch keeps ptxas from putting more loads in flight than there are registers.
        if (i % LOADS == 0 && opaque(part) == 0) break;
        const float4 earlier = load_from_l2(totals + i * 32 * WARPS);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i / RUNS][i % RUNS * 4 + j] += (&earlier.x)[j];
    }
    if (part + 1 == sharing.parts_in_turn) return true;
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
        const float *quad = &sums[i / RUNS][i % RUNS * 4];
        totals[i * 32 * WARPS] = {quad[0], quad[1], quad[2], quad[3]};
    }
    return false;
}

// Whether the sums of a job that is done are the whole tile's, once those of other jobs have been added.
template <class TileSums>
INLINE bool completes_tile(const Product &p, const Sharing &sharing, const Jobs &jobs, const Job &done, u32 turn,
                           TileSums &sums) {
    if constexpr (IN_PARTS)
        return add_earlier_parts(sharing, turn, sums);
    else if constexpr (STREAM_K)
        return !done.is_part || add_parts(p, sharing, jobs, done.tile, sums);
    else
        return true;
}

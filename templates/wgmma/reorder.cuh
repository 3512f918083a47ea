// With REORDER, FP8 tokens are rewritten so that lane t of a consumer can take all of the prepared weights' chunk t.
// That saves a third of the work of decoding mxfp4. Few tokens are rewritten here, by the producers and where they lie
// in a stage, which needs no launch. With ARRANGE, a pass has done it once for all tiles: reorder_tokens.cu, or
// round_tokens.cu if they were also quantized.
#pragma once

#include "wgmma/pipeline.cuh"
#include "wgmma/transpose.cuh"

static_assert(!REORDER || (PREPARED && same_type<B, MXFP4> && same_type<Compute, E4M3>));

// The warps take turns at each run of 8 tokens of a step.
INLINE void reorder_tokens(Pipeline &pipe, Slot slot, int warp) {
    const u32 token = lane_index() / 4, t = lane_index() % 4, named = lane_index() % 8;
#pragma unroll 2
    for (int run = warp; run < STEPS * BLOCK_M / 8; run += SCALE_WARPS) {
        u8 *lines = pipe.tokens[slot.stage][0][0][0] + run * 8 * 128;
        const uint4 front = *reinterpret_cast<const uint4 *>(lines + token * 128 + swizzled<128>(token, 2 * t));
        const uint4 back = *reinterpret_cast<const uint4 *>(lines + token * 128 + swizzled<128>(token, 2 * t + 1));
        u32 words[2][4];
        words_of_chunk(front, back, words);
#pragma unroll
        for (int i = 0; i < 2; ++i)
            store_matrices(lines + named * 128 + swizzled<128>(named, 4 * i + lane_index() / 8), words[i]);
    }
}

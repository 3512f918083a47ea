// With REORDER, the producers rewrite a stage's FP8 tokens where they lie, so that lane t of a consumer can take all of
// the prepared weights' chunk t. That halves the work of decoding mxfp4, and needs no pass before the product.
#pragma once

#include "wgmma/pipeline.cuh"

static_assert(!REORDER || (PREPARED && !ARRANGE && same_type<B, MXFP4> && same_type<Compute, E4M3>));

// Byte j of result i is byte i of word j.
INLINE void transpose_bytes(u32 first, u32 second, u32 third, u32 fourth, u32 (&results)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const u32 selector = i == 0 ? 0x5140 : 0x7362;
        const u32 front = permute(first, second, selector), back = permute(third, fourth, selector);
        results[i] = permute(front, back, 0x5410);
        results[i + 1] = permute(front, back, 0x7632);
    }
}

// Half h of a chunk's prepared word q holds element 2q + h of each of its octets. So the tokens' elements i of the
// octets of chunk t become word t of piece i. The warps take turns at each run of 8 tokens of a step.
INLINE void reorder_tokens(Pipeline &pipe, Slot slot, int warp) {
    const u32 token = lane_index() / 4, t = lane_index() % 4, named = lane_index() % 8;
#pragma unroll 2
    for (int run = warp; run < STEPS * BLOCK_M / 8; run += SCALE_WARPS) {
        u8 *lines = pipe.tokens[slot.stage][0][0][0] + run * 8 * 128;
        const uint4 front = *reinterpret_cast<const uint4 *>(lines + token * 128 + swizzled<128>(token, 2 * t));
        const uint4 back = *reinterpret_cast<const uint4 *>(lines + token * 128 + swizzled<128>(token, 2 * t + 1));
        u32 words[2][4];
        transpose_bytes(front.x, front.z, back.x, back.z, words[0]);
        transpose_bytes(front.y, front.w, back.y, back.w, words[1]);
#pragma unroll
        for (int i = 0; i < 2; ++i)
            store_matrices(lines + named * 128 + swizzled<128>(named, 4 * i + lane_index() / 8), words[i]);
    }
}

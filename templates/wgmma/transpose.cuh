// Exchanges of words between lanes, and of bytes between words, for reordering tokens.
#pragma once

#include "ptx/bits.cuh"

// Four lanes, STRIDE apart, hold the rows of a 4 × 4 matrix of words, and this one holds `row`. They swap halves and
// then quarters, until each holds a column.
template <int STRIDE>
INLINE void transpose_words(u32 (&words)[4], u32 row) {
#pragma unroll
    for (int bit = 2; bit > 0; bit /= 2) {
#pragma unroll
        for (int low = 0; low < 4; ++low) {
            if (low & bit) continue;
            const u32 swapped = __shfl_xor_sync(~0u, row & bit ? words[low] : words[low + bit], STRIDE * bit);
            words[low] = row & bit ? swapped : words[low];
            words[low + bit] = row & bit ? words[low + bit] : swapped;
        }
    }
}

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

// Half h of a chunk's prepared word q holds element 2q + h of each of its octets. So the FP8 tokens' elements i of the
// octets of chunk t become word t of piece i. This gives those eight words.
INLINE void words_of_chunk(const uint4 &front, const uint4 &back, u32 (&words)[2][4]) {
    transpose_bytes(front.x, front.z, back.x, back.z, words[0]);
    transpose_bytes(front.y, front.w, back.y, back.w, words[1]);
}

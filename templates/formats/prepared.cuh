// Prepared 4-bit weights differ from stored ones within each chunk of 32 elements: word t holds byte t of each of the
// four stored words, with the low nibble of word j's byte in nibble j and its high nibble in nibble j + 4. spread_e2m1
// then gives lane t the pairs that wgmma wants of it, for tokens in their own order.
#pragma once

#include "ptx/bits.cuh"

INLINE u32 prepared_word(const uint4 &stored, int t) {
    const u32 selector = 0x4040 + t * 0x1111;
    const u32 even = permute(stored.x, stored.z, selector), odd = permute(stored.y, stored.w, selector);
    return permute(select_bits<0x0F0F0F0F>(even, odd << 4), select_bits<0x0F0F0F0F>(even >> 4, odd), 0x5410);
}

INLINE u32 stored_word(const uint4 &prepared, int j) {
    const u32 selector = 0x6240 + j / 2 * 0x1111, shift = j % 2 * 4;
    const u32 front = permute(prepared.x, prepared.y, selector), back = permute(prepared.z, prepared.w, selector);
    return select_bits<0x0F0F0F0F>(permute(front, back, 0x5410) >> shift, permute(front, back, 0x7632) << (4 - shift));
}

// Bytes 2(t % 2) and 2(t % 2) + 1 of stored words t / 2 and t / 2 + 2: lane t's share of a chunk in FP8.
INLINE u32 stored_halves(const uint2 &prepared, int t) {
    const u32 shift = t / 2 * 4;
    return select_bits<0x0F0F0F0F>(permute(prepared.x, prepared.y, 0x5140) >> shift,
                                   permute(prepared.x, prepared.y, 0x7362) << (4 - shift));
}

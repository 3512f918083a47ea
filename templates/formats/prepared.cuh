// Prepared weights that need decoding differ from stored ones within each 16 bytes. Word t holds the pairs that wgmma
// wants of lane t, for tokens in their own order.
#pragma once

#include "ptx/bits.cuh"
#include "ptx/registers.cuh"

// ---- E4M3 elements ----
//
// Word t holds pair t of each of the two octets, interlaced. As bf16 that is too small by 2^120, a byte keeps its sign
// on top, and has its other bits where the exponent meets the mantissa. The first pair lies just so. The bits that it
// leaves free are chosen such that two shifts and one logical instruction give the second.

enum : u32 { SPREAD_E4M3_BITS = 0x87F087F0 };

// A NaN comes out as the number 480.
INLINE u32 spread_interlaced(u32 word, int pair) { return (pair ? word << 4 ^ word >> 4 : word) & SPREAD_E4M3_BITS; }

// The same as f16 that is too small by 2^8. The sign stays, and the other bits move up by three.
INLINE u32 spread_interlaced_to_f16(u32 word, int pair) {
    const u32 spread = opaque(spread_interlaced(word, pair)); // or each mask would need an instruction of its own
    return spread + 7 * (spread & 0x07F007F0);
}

// Two pairs of bytes, the first in the low half.
INLINE u32 interlace(u32 bytes) {
    const u32 second = permute(bytes, 0, 0xB3A2) << 4; // the permutes extend each byte's sign
    u32 word = permute(bytes, 0, 0x9180) << 4 & SPREAD_E4M3_BITS;
    // Each wrong bit flips a free one that reaches it. That can spoil one more, in a chain of four.
#pragma unroll
    for (int round = 0; round < 4; ++round) {
        const u32 wrong = spread_interlaced(word, 1) ^ second;
        word ^= (wrong << 4 & 0x70007000) | (wrong >> 4 & 0x080F080F);
    }
    return word;
}

// A pair's bytes, as bytes 0 and 2.
INLINE u32 interlaced_bytes(u32 word, int pair) {
    const u32 spread = spread_interlaced(word, pair);
    return select_bits<0x00800080>(spread >> 8, spread >> 4);
}

INLINE u32 prepared_byte_word(const uint4 &stored, int t) {
    return interlace(permute(t < 2 ? stored.x : stored.y, t < 2 ? stored.z : stored.w, t % 2 ? 0x7632 : 0x5410));
}

INLINE u32 stored_byte_word(const uint4 &prepared, int j) {
    return permute(interlaced_bytes(j % 2 ? prepared.z : prepared.x, j / 2),
                   interlaced_bytes(j % 2 ? prepared.w : prepared.y, j / 2), 0x6420);
}

// ---- Elements of 4 bits ----
//
// Word t holds byte t of each of the four stored words, with the low nibble of word j's byte in nibble j and its high
// nibble in nibble j + 4, which spread_e2m1 makes a pair.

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

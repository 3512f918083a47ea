// E2M1: FP4, a sign and one of the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6. A word holds eight, from its low nibble
// up.
#pragma once

#include "formats/floats.cuh"

struct E2M1 : PlainProperties<E2M1, 4> {};

// Nibbles j and j + 4 of a word as pair j of T, too small by 2^14 for f16 and 2^126 for bf16. A nibble's low three bits
// go where T's exponent meets its mantissa, so that T's subnormals take care of 0.5.
template <class T>
INLINE void spread_e2m1(u32 word, u32 (&pairs)[4]) {
    constexpr int GAP = 13 - T::MANTISSA_BITS; // how far the magnitude moves away from the sign
    constexpr u32 KEEP = (0x8000 | 7 << (T::MANTISSA_BITS - 1)) * 0x10001u;
    // Opening that gap once serves two nibbles, if they are far enough apart not to collide.
    constexpr int NEXT = GAP == 3 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const int top = 3 - i * (3 - NEXT), up = 4 * (3 - top);
        constexpr u32 SIGNS = (0x8000 | 0x8000 >> 4 * NEXT) * 0x10001u;
        const u32 opened = select_bits<SIGNS>(word << up, up >= GAP ? word << (up - GAP) : word >> (GAP - up));
        pairs[top] = opened & KEEP;
        pairs[top - NEXT] = opened << 4 * NEXT & KEEP;
    }
}

// Each nibble of a word as a byte. Its low three bits select one of eight bytes, and its sign flips that byte's. The
// first four nibbles select from `low`, and the others from `high`.
INLINE uint2 look_up_e2m1(u32 word, uint2 low, uint2 high) {
    const u32 codes = word & 0x77777777;
    return {flip_bits<0x80808080>(permute(low.x, low.y, codes), permute(word << 4, word, 0x5140)),
            flip_bits<0x80808080>(permute(high.x, high.y, upper_half(codes)), permute(word << 4, word, 0x7362))};
}

INLINE uint2 look_up_e2m1(u32 word, uint2 magnitudes) { return look_up_e2m1(word, magnitudes, magnitudes); }

// What the FP4 formats share. Format::scale applies a multiplier to a pair from spread_e2m1.
template <class Scale, int K>
struct ScaledE2M1 : ScaledProperties<E2M1, Scale, 1, K> {
    using Format = Scaled<E2M1, Scale, 1, K>;

    template <class T>
    static INLINE void decode(const u32 *words, u32 multiplier, u32 (&pairs)[4]) {
        spread_e2m1<T>(words[0], pairs);
#pragma unroll
        for (u32 &pair : pairs) pair = Format::template scale<T, true>(pair, multiplier);
    }
};

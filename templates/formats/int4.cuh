// int4: a nibble q stands for (q - zero point) · scale, with a 16-bit scale to a group. A word holds eight, from its
// low nibble up.
#pragma once

#include "formats/floats.cuh"

struct INT4 : PlainProperties<INT4, 4> {
    enum : u32 { USUAL_ZERO = 8 }; // where there are no zero points
};

// Each nibble of a word as the byte of `table` that it counts to.
INLINE uint2 look_up_int4(u32 word, const uint4 &table) {
    const auto four = [&](u32 codes, u32 top_bits_selector) {
        const u32 upper = permute(word << 4, word, top_bits_selector);
        return (permute(table.z, table.w, codes) & upper) | (permute(table.x, table.y, codes) & ~upper);
    };
    const u32 codes = word & 0x77777777;
    return {four(codes, 0xD9C8), four(codes >> 16, 0xFBEA)};
}

// Decoding gives the integer q - zero point, which is exact. Its `multipliers` are made from zero points, and are
// added.
template <class ScaleType>
struct Scaled<INT4, ScaleType, 1, GROUP_SIZE_GIVEN> : ScaledProperties<INT4, ScaleType, 1, GROUP_SIZE_GIVEN>, OneRange {
    enum : int { GAIN = 1 };

    // The power of two whose last mantissa bit counts 1, in both halves. A nibble in its low bits is added to it.
    template <class T>
    static INLINE constexpr u32 base() {
        return same_type<T, F16> ? 0x64006400 : 0x43004300;
    }

    template <class T>
    static INLINE u32 multipliers(u32 zero_points) {
        return (permute(zero_points, 0, 0x4140) & 0x000F000F) | base<T>() | T::SIGN_BITS;
    }

    template <class T>
    static INLINE void decode(const u32 *words, u32 multiplier, u32 (&pairs)[4]) {
#pragma unroll
        for (int j = 0; j < 4; ++j) pairs[j] = T::add(select_bits<0x000F000F>(words[0] >> 4 * j, base<T>()), multiplier);
    }
};

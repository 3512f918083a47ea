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
    return {four(codes, 0xD9C8), four(upper_half(codes), 0xFBEA)};
}

// Decoding gives q - zero point, over GAIN and exactly. Its `multipliers` are made from zero points, and are added.
//
// One shift serves two nibbles, since each is converted where it lies in its byte. In bf16 that makes it a subnormal:
// q · 2^-133 or q · 2^-129. In f16 it goes into the mantissa of a power of two: 1024 + q or 64 + q.
template <class ScaleType>
struct Scaled<INT4, ScaleType, 1, GROUP_SIZE_GIVEN> : ScaledProperties<INT4, ScaleType, 1, GROUP_SIZE_GIVEN>, OneRange {
    // bf16 has no factor that is large enough to restore the smaller subnormal.
    enum : int { GAIN = same_type<Compute, BF16> ? 128 : 1 };

    template <class T>
    static INLINE u32 multipliers(u32 zero_points) {
        const u32 two = permute(zero_points, 0, 0x4140) & 0x000F000F;
        if constexpr (same_type<T, F16>) return two | 0xE400E400; // -(1024 + z)
        return multiply_add_bf16(two, 0xFE80FE80, 0);             // -z / GAIN
    }

    template <class T>
    static INLINE void decode(const u32 *words, u32 multiplier, u32 (&pairs)[4]) {
        if constexpr (same_type<T, BF16>) {
            decode_bf16(words[0], BF16_RESTORERS, multiplier, pairs);
        } else {
            const u32 of_high = F16::add(multiplier, 0x63806380); // 1024 - 64
#pragma unroll
            for (int j = 0; j < 4; j += 2) {
                pairs[j] = F16::add(select_bits<0x000F000F>(words[0] >> 4 * j, 0x64006400), multiplier);
                pairs[j + 1] = F16::add(select_bits<0x00F000F0>(words[0] >> 4 * j, 0x54005400), of_high);
            }
        }
    }

    // 2^126 and 2^122, which turn the two subnormals into q / GAIN.
    enum : u32 { BF16_RESTORERS = 0x7C807E80 };

    // The low nibble of each byte times the low half of `factors`, or the high nibble times the high half, plus `term`.
    static INLINE void decode_bf16(u32 word, u32 factors, u32 term, u32 (&pairs)[4]) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const u32 subnormals = word >> j / 2 * 8 & 0x000F000F << j % 2 * 4;
            pairs[j] = multiply_add_bf16(subnormals, half_twice(factors, j % 2), term);
        }
    }
};

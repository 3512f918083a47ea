// mxfp8: E4M3 elements with an E8M0 scale to 32. Of the 16-bit types only bf16 has the range of its scales.
#pragma once

#include "formats/e4m3.cuh"
#include "formats/e8m0.cuh"

template <>
struct Scaled<E4M3, E8M0, 1, 32> : ScaledProperties<E4M3, E8M0, 1, 32> {
    enum : int { GAIN = 1 };

    static INLINE float2 scales_to_floats(u32 bytes) { return {e8m0_to_float(bytes), e8m0_to_float(bytes >> 8)}; }

    template <class T>
    static INLINE u32 multipliers(u32 bytes) {
        static_assert(same_type<T, BF16>);
        const float2 scales = scales_to_floats(bytes);
        return truncate_to_bf16(scales.x, scales.y);
    }

    template <class T>
    static INLINE void decode(const u32 *words, u32 multiplier, u32 (&pairs)[4]) {
        E4M3::decode<T>(words, 0, pairs);
#pragma unroll
        for (u32 &pair : pairs) pair = T::multiply(pair, multiplier);
    }

    // Prepared weights are decoded by spread_interlaced instead, and scaled by Raised. A scale above 2^7 is wide.
    using Raised = RaisedE8M0<120>;
    enum : bool { MAY_BE_WIDE = PREPARED };

    static INLINE u32 wide_bits(u32 multipliers) { return PREPARED ? Raised::wide_bits(multipliers) : 0; }

    // As f16. For prepared weights it is too large by the 2^8 that spread_interlaced_to_f16 loses. After 22 halvings
    // every weight rounds to zero.
    static INLINE u32 over_peak(u32 bytes, u32 peak) {
        const u32 raised = ((15 + 8) * 0x10001 - halvings_below(peak, bytes, 22)) << F16::MANTISSA_BITS;
        return PREPARED ? raised : F16::multiply(raised, 0x1C001C00); // 2^-8
    }
};

using MXFP8 = Scaled<E4M3, E8M0, 1, 32>;

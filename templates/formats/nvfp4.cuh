// nvfp4: E2M1 elements with an E4M3 scale to 16. A scaled element has six significant bits, so f16 and bf16 are exact.
#pragma once

#include "formats/e2m1.cuh"
#include "formats/e4m3.cuh"

template <>
struct Scaled<E2M1, E4M3, 1, 16> : ScaledE2M1<E4M3, 16>, OneRange {
    // A multiplier makes up for all but 2^7 of what spread_e2m1 loses; any more would overflow at the largest scale.
    enum : int { GAIN = 128 };

    static INLINE float2 scales_to_floats(u32 bytes) { return e4m3_to_floats(bytes); }

    template <class T>
    static INLINE u32 multipliers(u32 bytes) {
        if constexpr (same_type<T, F16>) {
            return F16::multiply(e4m3_to_f16(bytes), 0x58005800); // 2^7
        } else {
            static_assert(same_type<T, BF16>);
            const float2 scales = scales_to_floats(bytes);
            return truncate_to_bf16(scales.x * 0x1p119f, scales.y * 0x1p119f);
        }
    }

    // Scales that are positive, normal and not NaN need only a new exponent, which takes a third of the instructions.
    // The first tests four bytes, and leaves a top bit set unless all are such.
    static INLINE u32 unusual_bits(u32 bytes) { return (bytes + 0x01010101) | (bytes - 0x08080808); }

    static INLINE uint2 usual_bf16_multipliers(u32 bytes) {
        constexpr u32 EXPONENT = (127 - 7 + 119) * 0x00800080;
        return {permute(bytes, 0, 0x4140) * 16 + EXPONENT, permute(bytes, 0, 0x4342) * 16 + EXPONENT};
    }

    template <class T, bool WIDE>
    static INLINE u32 scale(u32 pair, u32 multiplier) {
        return T::multiply(pair, multiplier);
    }

    // A scale over its peak is exact in f16, and has only the top nine bits of that set. Those are its index.
    enum : u32 { RELATIVE_SCALES = 512 };

    static INLINE float relative_scale(u32 index) { return F16::to_float(index << 7) * 0x1p-8f; }

    static INLINE u32 over_peak(u32 bytes, u32 peak) {
        const u32 reciprocal = (15 + 8 + 127 - peak) * 0x04000400; // times 2^8, which leaves no subnormal
        return F16::multiply(e4m3_to_f16(bytes), reciprocal) >> 4 & 0x0FF80FF8;
    }
};

using NVFP4 = Scaled<E2M1, E4M3, 1, 16>;

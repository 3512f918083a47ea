// mxfp4: E2M1 elements with an E8M0 scale to 32. Of the 16-bit types only bf16 has the range of its scales.
#pragma once

#include "formats/elements.cuh"

struct MXFP4 : ScaledE2M1<MXFP4> {
    static constexpr int BLOCK = 32;
    static constexpr float GAIN = 1;

    static INLINE float2 scales_to_floats(u32 bytes) { return {e8m0_to_float(bytes), e8m0_to_float(bytes >> 8)}; }

    template <class T>
    static INLINE u32 multipliers(u32 bytes) {
        static_assert(same_type<T, BF16>);
        const float2 scales = scales_to_floats(bytes);
        return truncate_to_bf16(scales.x, scales.y);
    }

    // One multiplier cannot hold both 2^126 and every scale.
    template <class T>
    static INLINE u32 scale(u32 pair, u32 multiplier) {
        return BF16::multiply(BF16::multiply(pair, 0x7E807E80), multiplier);
    }
};

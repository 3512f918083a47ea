// mxfp4: E2M1 elements with an E8M0 scale to 32. Of the 16-bit types only bf16 has the range of its scales.
#pragma once

#include "formats/e2m1.cuh"
#include "formats/e8m0.cuh"

template <>
struct Scaled<E2M1, E8M0, 1, 32> : ScaledE2M1<E8M0, 32> {
    enum : int { GAIN = 1 };

    static INLINE float2 scales_to_floats(u32 bytes) { return {e8m0_to_float(bytes), e8m0_to_float(bytes >> 8)}; }

    using Raised = RaisedE8M0<126>; // what spread_e2m1 loses, so a scale above 2 is wide
    enum : bool { MAY_BE_WIDE = true };

    template <class T>
    static INLINE u32 multipliers(u32 bytes) {
        static_assert(same_type<T, BF16>);
        return Raised::multipliers(bytes);
    }

    static INLINE u32 wide_bits(u32 multipliers) { return Raised::wide_bits(multipliers); }

    template <class T, bool WIDE>
    static INLINE u32 scale(u32 pair, u32 multiplier) {
        static_assert(same_type<T, BF16>);
        return Raised::scale<WIDE>(pair, multiplier);
    }

    // A scale's index is the halvings that it lies below its peak. Long before the last, every weight rounds to zero.
    enum : u32 { RELATIVE_SCALES = 32 };

    static INLINE float relative_scale(u32 index) { return e8m0_to_float(127 - index); }

    static INLINE u32 over_peak(u32 bytes, u32 peak) { return 8 * halvings_below(peak, bytes, RELATIVE_SCALES - 1); }
};

using MXFP4 = Scaled<E2M1, E8M0, 1, 32>;

// E8M0: a byte that stands for a power of two, 2^(byte - 127). Byte 255 is NaN.
#pragma once

#include "formats/floats.cuh"

struct E8M0 : PlainProperties<E8M0, 8> {
    enum : int { NAN_BYTE = 255 };
};

// The low byte. Byte 0 is 2^-127, a subnormal; byte 255 becomes infinity, which times zero is NaN.
INLINE float e8m0_to_float(u32 byte) {
    const float power = __uint_as_float(max((byte & 0xFF) << 23, 0x00400000u));
    return __fmaf_rn(power, 0, power);
}

// How far each of the two low bytes lies below a peak, from 0 to `most`, as two u16.
INLINE u32 halvings_below(u32 peak, u32 bytes, u32 most) {
    const u32 scales = permute(bytes, 0, 0x4140);
    return __vminu2(__vmaxu2(scales, peak * 0x10001) - scales, most * 0x10001);
}

// Scales for elements that become bf16 too small by 2^LOST. A multiplier is the scale times that. Where this is too
// large for bf16, its exponent runs on into the sign bit: the scale is wide.
template <int LOST>
struct RaisedE8M0 {
    enum : u32 { RAISE = LOST * 0x00800080, RESTORE = (127 + LOST) * 0x00800080 };

    static INLINE u32 multipliers(u32 bytes) { return permute(bytes, 0, 0x4140) * 0x80 + RAISE; }
    static INLINE u32 wide_bits(u32 multipliers) { return (multipliers + 0x00800080) & 0x80008000; }

    // WIDE takes any scale, at the price of a second multiplication.
    template <bool WIDE>
    static INLINE u32 scale(u32 pair, u32 multiplier) {
        if constexpr (!WIDE) return BF16::multiply(pair, multiplier);
        const float exact = e8m0_to_float((multiplier - RAISE) >> 7);
        return BF16::multiply(BF16::multiply(pair, RESTORE), truncate_to_bf16(exact, exact));
    }
};

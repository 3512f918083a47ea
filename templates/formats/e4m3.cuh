// E4M3: FP8 with four exponent bits and three of mantissa, up to 448. It has a NaN and no infinity.
#pragma once

#include "formats/floats.cuh"

// The low two bytes, as two f16.
INLINE u32 e4m3_to_f16(u32 bytes) {
#if HAS_E4M3_CONVERSIONS
    return unpack_e4m3(bytes);
#else
    const u32 spread = permute(bytes, 0, 0x1404), magnitudes = spread & 0x7F007F00;
    const u32 nans = permute(magnitudes + 0x01000100, 0, 0xBB99);                     // only 0x7F carries into the sign
    return F16::multiply(magnitudes >> 1 | (spread & 0x80008000) | nans, 0x5C005C00); // 2^8
#endif
}

INLINE float2 e4m3_to_floats(u32 bytes) {
    const u32 pair = e4m3_to_f16(bytes);
    return {F16::to_float(pair), F16::to_float(pair >> 16)};
}

// The low two bytes, as two T.
template <class T>
INLINE u32 widen_e4m3(u32 bytes) {
    if constexpr (same_type<T, F16>) return e4m3_to_f16(bytes);
    const float2 values = e4m3_to_floats(bytes);
    return truncate_to_bf16(values.x, values.y);
}

struct E4M3 : PlainProperties<E4M3, 8>, WithoutBlockScales {
    template <class T>
    static INLINE void decode(const u32 *words, u32, u32 (&pairs)[4]) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
            pairs[j] = widen_e4m3<T>(permute(words[0], words[1], j < 2 ? 0x5140 : 0x7362) >> j % 2 * 16);
    }
};

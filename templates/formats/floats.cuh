// The plain float types. A u32 holds two 16-bit values, the first in its low half.
#pragma once

#include "formats/properties.cuh"
#include "ptx/arithmetic.cuh"
#include "ptx/bits.cuh"

INLINE u32 half_twice(u32 pair, int half) { return half ? high_twice(pair) : low_twice(pair); }

// Two floats that bf16 holds exactly.
INLINE u32 truncate_to_bf16(float low, float high) {
    return permute(__float_as_uint(low), __float_as_uint(high), 0x7632);
}

template <class Number>
struct SixteenBits : PlainProperties<Number, 16>, WithoutBlockScales {
    enum : u32 { SIGN_BITS = 0x80008000 }; // of a word
    using Stored = u16;

    template <class T>
    static INLINE void decode(const u32 *words, u32, u32 (&pairs)[4]) {
        static_assert(same_type<T, Number> || same_type<Number, F16>,
                      "this converts nothing; decode_tokens splits f16");
#pragma unroll
        for (int j = 0; j < 4; ++j) pairs[j] = permute(words[j / 2], words[j / 2 + 2], j % 2 ? 0x7632 : 0x5410);
    }
};

struct BF16 : SixteenBits<BF16> {
    enum : int { MANTISSA_BITS = 7 };

    static INLINE float to_float(u16 bits) { return __uint_as_float(u32(bits) << 16); }
    static INLINE u32 pack(float low, float high) { return pack_bf16(low, high); }
    static INLINE u32 multiply(u32 a, u32 b) { return multiply_bf16(a, b); }
};

struct F16 : SixteenBits<F16> {
    enum : int { MANTISSA_BITS = 10 };

    static INLINE float to_float(u16 bits) { return f16_to_float(bits); }
    static INLINE u32 pack(float low, float high) { return pack_f16(low, high); }
    static INLINE u32 multiply(u32 a, u32 b) { return multiply_f16(a, b); }
    static INLINE u32 add(u32 a, u32 b) { return add_f16(a, b); }
};

struct F32 : PlainProperties<F32, 32> {
    enum : u32 { SIGN_BITS = 0x80000000 };
    using Stored = float;

    static INLINE float to_float(float value) { return value; }
};

// Word `index` of the values, once they are rounded to T.
template <class T>
INLINE u32 packed_word(const float *values, int index) {
    if constexpr (T::BITS == 32)
        return __float_as_uint(values[index]);
    else
        return T::pack(values[2 * index], values[2 * index + 1]);
}

// Quantizing, on registers only. Each step is the fp32 operation that the format defines, or gives the same bits.
//
// Elements arrive as they lie in memory, in words of type From. An amax is the bits of a float: those order as the
// magnitudes do, with infinity and then NaN above all the rest.
#pragma once

#include "formats/formats.cuh"
#include "quantize/quantize_parameters.h"

enum : u32 { INFINITY_BITS = 0x7F800000 };

template <class From>
INLINE float element_of(const u32 *words, int i) {
    if constexpr (From::BITS == 32)
        return __uint_as_float(words[i]);
    else if constexpr (same_type<From, BF16>)
        return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
    else
        return From::to_float(words[i / 2] >> i % 2 * 16);
}

template <class From, int COUNT>
INLINE void multiply_elements(const u32 *words, float multiplier, float (&products)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) products[i] = __fmul_rn(element_of<From>(words, i), multiplier);
}

// ---- The largest magnitude ----

// Of each From in two words, or NaN if either is. The signs of the result mean nothing.
template <class From>
INLINE u32 larger_magnitudes(u32 a, u32 b) {
    if constexpr (same_type<From, F32>)
        return larger_magnitude_f32(a, b);
    else if constexpr (TILEJIT_ARCH >= 860)
        return larger_with_signs<From>(a, b);
    else
        return larger<From>(a & ~From::SIGN_BITS, b & ~From::SIGN_BITS);
}

template <class From, int ELEMENTS>
INLINE u32 amax_of(const u32 *words) {
    u32 largest = words[0];
#pragma unroll
    for (int i = 1; i < ELEMENTS * From::BITS / 32; ++i) largest = larger_magnitudes<From>(largest, words[i]);
    if constexpr (From::BITS == 16) largest = larger_magnitudes<From>(largest, high_twice(largest));
    return __float_as_uint(element_of<From>(&largest, 0)) & 0x7FFFFFFF;
}

// Each warp finishes the amax kernel's work for itself, which costs less than another launch.
INLINE u32 tensor_amax(const u32 *partial_maxima) {
    u32 amax = 0;
#pragma unroll
    for (int i = 0; i < TJ_AMAX_PARTIALS / 4; i += 32) {
        const uint4 four = reinterpret_cast<const uint4 *>(partial_maxima)[i + lane_index()];
        amax = max(max(amax, max(four.x, four.y)), max(four.z, four.w));
    }
    return __reduce_max_sync(~0u, amax);
}

// ---- E4M3 ----

// Adding 2^20 times a number's power of two rounds it to three mantissa bits, and leaves it as a count of those steps.
INLINE u32 encode_e4m3_by_adding(float value) {
    constexpr u32 SMALLEST_NORMAL = 121 << 23;
    const float magnitude = fminf(fabsf(value), 448);
    const u32 power = max(__float_as_uint(magnitude) & INFINITY_BITS, SMALLEST_NORMAL);
    const u32 steps = __float_as_uint(__fmaf_rn(__uint_as_float(power), 0x1p20f, magnitude)) & 0xFF;
    const u32 code = ((power - SMALLEST_NORMAL) >> 20) + steps;
    return value == value ? code | (__float_as_uint(value) >> 24 & 0x80) : 0x7F;
}

// Two bytes.
INLINE u32 encode_e4m3(float low, float high) {
#if HAS_E4M3_CONVERSIONS
    return pack_e4m3(low, high);
#else
    return encode_e4m3_by_adding(low) | encode_e4m3_by_adding(high) << 8;
#endif
}

INLINE uint2 encode_e4m3(const float (&values)[8]) {
    return {permute(encode_e4m3(values[0], values[1]), encode_e4m3(values[2], values[3]), 0x5410),
            permute(encode_e4m3(values[4], values[5]), encode_e4m3(values[6], values[7]), 0x5410)};
}

// The eight magnitudes of E2M1 times a scale, for look_up_e2m1. Zero stays zero under any scale.
INLINE uint2 e2m1_magnitudes_in_e4m3(float scale) {
    return encode_e4m3({0, 0.5f * scale, scale, 1.5f * scale, 2 * scale, 3 * scale, 4 * scale, 6 * scale});
}

// ---- E2M1 ----
//
// The code of a magnitude a below 15 is the least of three lines, each rounded to the nearest even integer:
//
//     2a          exact up to a = 2, where values are 0.5 apart
//     a + 2       exact from there to 4
//     a/10 + 6    passes from 6 to 7 at a = 5, and stays there. Its slope is a hair less, so that the tie goes down
//
// One fused multiply-add evaluates a line and rounds it, if its offset includes the power of two whose last bit is 1.

// Eight values below 15.
INLINE u32 encode_e2m1(const float *values) {
    constexpr float ROUNDER = 0x1p23f, TENTH = 0x1.999998p-4f;
    constexpr u32 ROUNDER_BITS = 0x4B000000;
    u32 codes = 0;
#pragma unroll
    for (int i = 7; i >= 0; --i) {
        const float a = fabsf(values[i]);
        const u32 code = min(min(__float_as_uint(__fmaf_rn(a, 2, ROUNDER)), __float_as_uint(__fadd_rn(a, ROUNDER + 2))),
                             __float_as_uint(__fmaf_rn(a, TENTH, ROUNDER + 6)));
        codes = __funnelshift_l(__float_as_uint(values[i]), codes, 1) * 8 + code;
    }
    return codes - ROUNDER_BITS * 0x11111111; // which came along with each code
}

// Eight bf16 times a power of two, which is exact in bf16 and so works on two at once. The products must be below 15.
INLINE u32 encode_e2m1_in_pairs(const u32 *words, float power_of_two) {
    constexpr u32 BOTH = 0x10001, ONE = 0x3F80 * BOTH, TWO = 0x4000 * BOTH, TENTH = 0x3DCC * BOTH;
    constexpr u32 ROUNDER = 0x4300 * BOTH; // 2^7
    const u32 multiplier = truncate_to_bf16(power_of_two, power_of_two);
    u32 codes[4], quads[2];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
        const u32 a = BF16::multiply(words[j], multiplier);
        const auto line = [a](u32 slope, u32 offset) {
            return multiply_add_magnitude_bf16(a, slope, ROUNDER + offset * BOTH);
        };
        codes[j] = smaller_bf16(smaller_bf16(line(TWO, 0), line(ONE, 2)), line(TENTH, 6));
    }
    // An element to a byte: three bits of code below five copies of the sign.
#pragma unroll
    for (int j = 0; j < 2; ++j)
        quads[j] = select_bits<0x07070707>(permute(codes[2 * j], codes[2 * j + 1], 0x6420),
                                           permute(words[2 * j], words[2 * j + 1], 0xFDB9));
    return select_bits<0x0F0F0F0F>(permute(quads[0], quads[1], 0x6420), permute(quads[0], quads[1], 0x7531) << 4);
}

// The largest value of each LANES neighbouring threads, which all of them get. A warp calls it together. For more than
// 32, the whole block does, and only once.
template <int LANES>
INLINE u32 largest_among(u32 value) {
    if constexpr (LANES < 32) {
#pragma unroll
        for (int distance = 1; distance < LANES; distance *= 2)
            value = max(value, __shfl_xor_sync(~0u, value, distance));
    } else {
        value = __reduce_max_sync(~0u, value);
    }
    if constexpr (LANES > 32) {
        __shared__ u32 of_warp[THREADS / 32];
        if (lane_index() == 0) of_warp[threadIdx.x / 32] = value;
        __syncthreads();
        value = __reduce_max_sync(~0u, of_warp[threadIdx.x / LANES * (LANES / 32) + threadIdx.x % (LANES / 32)]);
    }
    return value;
}

// ---- fp8-row ----

struct RowScale {
    float stored, multiplier;
};

// `bound` is scale_ub, or infinity.
INLINE RowScale scale_of_row(u32 amax, float bound) {
    const float multiplier = __fdiv_rn(448, fminf(fmaxf(__uint_as_float(amax), 1e-12f), bound));
    return {amax < INFINITY_BITS ? __frcp_rn(multiplier) : __uint_as_float(0x7FC00000), multiplier};
}

// Eight elements of a row.
template <class From>
INLINE uint2 quantize_8(const u32 *words, float multiplier) {
    float values[8];
    multiply_elements<From>(words, multiplier, values);
    return encode_e4m3(values);
}

// ---- Block formats ----

// The rules of mxfp4: a finite amax's scale byte, before it is clamped at 0.
struct RuleFloor {
    static INLINE int byte(u32 amax) { return int(amax >> 23) - 2; }
};

struct RuleEven {
    static INLINE int byte(u32 amax) {
        return amax + 0x200000 < INFINITY_BITS ? RuleFloor::byte(amax + 0x200000) : E8M0::NAN_BYTE;
    }
};

struct RuleCeil {
    static INLINE int byte(u32 amax) { return RuleFloor::byte(amax + 0x7FFFFF); }
};

// The least E8M0 byte whose value is not below `scale`.
INLINE int byte_at_least(float scale) {
    const u32 bits = __float_as_uint(scale);
    return bits > 0x400000 ? (bits + 0x7FFFFF) >> 23 : 0; // byte 0 is a subnormal
}

struct RuleRceil {
    static INLINE int byte(u32 amax) { return byte_at_least(__fmul_rn(__uint_as_float(amax), 1 / 6.0f)); }
};

struct Quantized16 {
    uint2 codes;
    u32 scale; // their block's byte
};

// A block format's quantizer is made from the global scale, which it ignores unless it has GLOBAL_SCALE.
// quantize_16<From>(words, amax) takes sixteen elements, and the amax of the block that they belong to.
template <class To, class Rule>
struct BlockQuantizer;

template <class Rule>
struct BlockQuantizer<MXFP4, Rule> {
    enum : bool { GLOBAL_SCALE = false };

    INLINE explicit BlockQuantizer(float) {}

    // Every rule scales the elements to below 8.
    template <class From>
    INLINE Quantized16 quantize_16(const u32 *words, u32 amax) const {
        const int byte = amax < INFINITY_BITS ? max(Rule::byte(amax), 0) : E8M0::NAN_BYTE;
        const float multiplier = __uint_as_float(max((254 - byte) * 0x800000, 0x200000)); // NaN needs a subnormal
        if constexpr (same_type<From, BF16>) {
            return {{encode_e2m1_in_pairs(words, multiplier), encode_e2m1_in_pairs(words + 4, multiplier)}, u32(byte)};
        } else {
            float values[16];
            multiply_elements<From>(words, multiplier, values);
            return {{encode_e2m1(values), encode_e2m1(values + 8)}, u32(byte)};
        }
    }
};

// The last steps of a correctly rounded a / b, which are enough if none of them overflows or underflows.
INLINE float divide_in_range(float a, float b, float reciprocal) {
    const float estimate = __fmul_rn(a, reciprocal);
    return __fmaf_rn(__fmaf_rn(-b, estimate, a), reciprocal, estimate);
}

// Its first steps.
INLINE float reciprocal_in_range(float b) {
    const float estimate = approximate_reciprocal(b);
    return __fmaf_rn(estimate, __fmaf_rn(-b, estimate, 1), estimate);
}

template <class Rule>
struct BlockQuantizer<NVFP4, Rule> {
    enum : bool { GLOBAL_SCALE = true };
    float global, reciprocal;

    // The largest scale that a block may want and take the quick way, on which no element passes 12. Under an extreme
    // global scale no block may; under any other, only a scale that is clamped anyway comes near fp32's limits.
    float quick_limit;

    INLINE explicit BlockQuantizer(float global_scale)
        : global(global_scale), reciprocal(__frcp_rn(global_scale)),
          quick_limit(global_scale >= 0x1p-60f && global_scale <= 0x1p60f ? 2 * 448 : -1) {}

    static INLINE float global_scale_of(u32 tensor_amax) {
        return tensor_amax ? fmaxf(__fdiv_rn(__uint_as_float(tensor_amax), 2688), 0x1p-120f) : 1;
    }

    // A scale is never a subnormal of E4M3.
    static INLINE u32 byte_of(float wanted) { return encode_e4m3(fmaxf(wanted, 0x1p-6f), 0); }
    static INLINE float value_of(u32 byte) { return __uint_as_float((byte << 20) + (120 << 23)); }

    // Returns the block's byte, and gives the values that its elements encode, none above 12.
    template <class From, int COUNT>
    INLINE u32 scale(const u32 *words, u32 amax, float (&values)[COUNT]) const {
        const float largest = __uint_as_float(amax);
        const float wanted = divide_in_range(divide_in_range(largest, 6, 1 / 6.0f), global, reciprocal);
        u32 byte;
        if (__builtin_expect(fabsf(wanted) <= quick_limit, true)) {
            byte = byte_of(wanted);
            const float scale = value_of(byte);
            multiply_elements<From>(words, divide_in_range(reciprocal, scale, reciprocal_in_range(scale)), values);
        } else {
            byte = amax < INFINITY_BITS ? byte_of(__fdiv_rn(__fdiv_rn(largest, 6), global)) : 0x7F;
            multiply_elements<From>(words, __fdiv_rn(reciprocal, value_of(byte)), values);
#pragma unroll
            for (float &value : values) value = fmaxf(fminf(value, 6), -6);
        }
        return byte;
    }

    template <class From>
    INLINE Quantized16 quantize_16(const u32 *words, u32 amax) const {
        float values[16];
        const u32 byte = scale<From>(words, amax, values);
        return {{encode_e2m1(values), encode_e2m1(values + 8)}, byte};
    }
};

// ---- FP8 with scales that cover less than a row, or the whole tensor ----

struct Fp8Scale {
    u32 stored; // its bits
    float multiplier;
};

// Each format's quantizer is made from the global scale, as a BlockQuantizer is. scale_of(amax) takes the amax of a
// block, where there are blocks.
template <class Format, class Rule>
struct Fp8Quantizer;

template <class Rule>
struct Fp8Quantizer<E4M3, Rule> {
    enum : bool { GLOBAL_SCALE = true };
    float reciprocal;

    INLINE explicit Fp8Quantizer(float global_scale) : reciprocal(__frcp_rn(global_scale)) {}

    static INLINE float global_scale_of(u32 amax) { return __fdiv_rn(fmaxf(__uint_as_float(amax), 1e-12f), 448); }
    INLINE Fp8Scale scale_of(u32) const { return {0, reciprocal}; }
};

template <int ROWS, int K, class Rule>
struct Fp8Quantizer<Scaled<E4M3, F32, ROWS, K>, Rule> {
    enum : bool { GLOBAL_SCALE = false };

    INLINE explicit Fp8Quantizer(float) {}

    // Every finite amax is in range. The quick reciprocal can be wrong only for a mantissa of all ones, which no amax
    // of 16 bits leads to.
    template <class From = F32>
    INLINE Fp8Scale scale_of(u32 amax) const {
        u32 bits = __float_as_uint(divide_in_range(fmaxf(__uint_as_float(amax), 1e-4f), 448, 1 / 448.0f));
        if constexpr (same_type<Rule, RuleRceil>) bits = (bits + 0x7FFFFF) & INFINITY_BITS;
        const float scale = __uint_as_float(bits);
        const float multiplier =
            From::BITS == 16 ? divide_in_range(1, scale, reciprocal_in_range(scale)) : __frcp_rn(scale);
        return {amax < INFINITY_BITS ? bits : 0x7FC00000, multiplier};
    }
};

template <class Rule>
struct Fp8Quantizer<MXFP8, Rule> {
    static_assert(same_type<Rule, RuleFloor> || same_type<Rule, RuleRceil>);
    enum : bool { GLOBAL_SCALE = false };

    INLINE explicit Fp8Quantizer(float) {}

    INLINE Fp8Scale scale_of(u32 amax) const {
        const int byte = same_type<Rule, RuleFloor> ? max(int(amax >> 23) - 8, 0)
                                                    : byte_at_least(__fmul_rn(__uint_as_float(amax), 1 / 448.0f));
        return {amax < INFINITY_BITS ? u32(byte) : E8M0::NAN_BYTE, __uint_as_float(u32(254 - byte) << 23)};
    }
};

// For a format with no block scale to turn NaN, where the element does. Encoding would saturate an infinity.
template <class From, int COUNT>
INLINE void multiply_finite_elements(const u32 *words, float multiplier, float (&products)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const float x = element_of<From>(words, i);
        products[i] = isfinite(x) ? __fmul_rn(x, multiplier) : __uint_as_float(0x7FC00000);
    }
}

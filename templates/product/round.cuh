// Rounds tokens to the values that quantizing and then decoding them gives, with no codes in between. Only the sign of
// a zero may differ.
#pragma once

#include "product/operands.cuh"
#include "quantize/encode.cuh"

// The magnitude of each T in a word, raised or lowered to a positive bound. A NaN on either side gives NaN.
template <class T>
INLINE u32 raise_magnitudes(u32 x, u32 bound) {
    if constexpr (TILEJIT_ARCH >= 860) return larger_with_signs<T>(x, bound);
    const u32 signs = x & T::SIGN_BITS;
    return larger<T>(x ^ signs, bound) | signs;
}

template <class T>
INLINE u32 lower_magnitudes(u32 x, u32 bound) {
    if constexpr (TILEJIT_ARCH >= 860) return smaller_with_signs<T>(x, bound);
    const u32 signs = x & T::SIGN_BITS;
    return smaller<T>(x ^ signs, bound) | signs;
}

// ---- E2M1's values times a scale, continued past 6 ----
//
// In a type of p significant bits, the last bit of 2^(p-2)·x is as large as E2M1's step at x. So taking that from x
// rounds x, and adding it again is exact. Ties go to even, since the last bit of a tie is 0. Steps stop shrinking below
// 2, so a smaller x borrows the term of `least`, which is 1.5 times the scale.

INLINE float round_to_e2m1(float x, float least) {
    const float term = __uint_as_float(raise_magnitudes<F32>(__float_as_uint(x), __float_as_uint(least)));
    return __fmaf_rn(term, 0x1p22f, __fmaf_rn(term, -0x1p22f, x));
}

// Of two bf16 below 2^122.
INLINE u32 round_pair_to_e2m1(u32 x, u32 least) {
    const u32 term = raise_magnitudes<BF16>(x, least);
    return multiply_add_bf16(term, 0x42804280, multiply_add_bf16(term, 0xC280C280, x)); // ±2^6
}

// ---- The formats ----

// Sets each word of `out` from the two values that it pairs in the weights' order.
template <int OCTETS, class Pack>
INLINE void pack_in_weight_order(const float *values, TokenPairs (&out)[OCTETS], Pack pack) {
#pragma unroll
    for (int i = 0; i < 4 * OCTETS; ++i) {
        const float *first = values + i / 4 * 8 + i % 4 * (SHUFFLED ? 2 : 1);
        out[i / 4].planes[0][i % 4] = pack(first[0], first[SHUFFLED ? 1 : 4]);
    }
}

// A rounder is made from the global scale, like a quantizer. round<From>(words, key, out) takes whole octets of one
// block or row. `key` is the block's amax, or the bits of the row's multiplier. `out` gets pairs of `Rounded`.
// A scale that multiplies sums is left out of them, and returned.
template <class To, class ScaleRule>
struct Rounder;

template <class ScaleRule>
struct Rounder<MXFP4, ScaleRule> {
    using Rounded = BF16;
    using Quantizer = BlockQuantizer<MXFP4, ScaleRule>;

    INLINE explicit Rounder(float) {}

    template <class From, int OCTETS>
    INLINE void round(const u32 *words, u32 amax, TokenPairs (&out)[OCTETS]) const {
        static_assert(same_type<From, F16> || same_type<From, BF16>);
        constexpr u32 NANS = 0x7FC07FC0;
        if constexpr (same_type<From, F16>) {
            const u32 least = amax < INFINITY_BITS ? least_of(ScaleRule::byte(amax)) : NANS;
            float values[8 * OCTETS];
#pragma unroll
            for (int i = 0; i < 8 * OCTETS; ++i)
                values[i] = round_to_e2m1(element_of<From>(words, i), BF16::to_float(least));
            pack_in_weight_order(values, out,
                                 [=](float x, float y) { return saturate(truncate_to_bf16(x, y), least); });
        } else if (__builtin_expect(amax < (127 + 120) << 23, true)) {
            const u32 least = least_of(ScaleRule::byte(amax));
            map_pairs(words, out, [=](u32 x) { return saturate(round_pair_to_e2m1(x, least), least); });
        } else {
            // The largest blocks are rounded at 2^-8 of their size.
            const int byte = amax < INFINITY_BITS ? ScaleRule::byte(amax) : E8M0::NAN_BYTE;
            const u32 least = byte < E8M0::NAN_BYTE ? least_of(byte - 8) : NANS;
            map_pairs(words, out, [=](u32 x) {
                const u32 rounded = round_pair_to_e2m1(BF16::multiply(x, 0x3B803B80), least);
                return BF16::multiply(saturate(rounded, least), 0x43804380);
            });
        }
    }

  private:
    // 1.5 times the scale, as two bf16. A byte of 0 or less stands for 2^-127, a subnormal.
    static INLINE u32 least_of(int byte) { return max(byte * 0x00800080 + 0x00400040, 0x00600060); }

    // The other rules scale every element to below 7.
    static INLINE u32 saturate(u32 pair, u32 least) {
        if constexpr (!same_type<ScaleRule, RuleFloor>) return pair;
        return lower_magnitudes<BF16>(pair, BF16::multiply(least, 0x40804080)); // 4
    }

    template <int OCTETS, class Map>
    static INLINE void map_pairs(const u32 *words, TokenPairs (&out)[OCTETS], Map map) {
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            u32 pairs[4];
            BF16::decode<BF16>(words + 4 * octet, 0, pairs);
#pragma unroll
            for (int j = 0; j < 4; ++j) out[octet].planes[0][j] = map(SHUFFLED ? words[4 * octet + j] : pairs[j]);
        }
    }
};

// nvfp4 tokens meet only nvfp4 weights, in f16.
template <class ScaleRule>
struct Rounder<NVFP4, ScaleRule> {
    using Rounded = F16;
    using Quantizer = BlockQuantizer<NVFP4, ScaleRule>;

    Quantizer quantizer;

    INLINE explicit Rounder(float global_scale) : quantizer(global_scale) {}

    template <class From, int OCTETS>
    INLINE void round(const u32 *words, u32 amax, TokenPairs (&out)[OCTETS]) const {
        float values[8 * OCTETS];
        const u32 byte = quantizer.template scale<From>(words, amax, values);
        const u32 scale = F16::multiply(low_twice(e4m3_to_f16(byte)), 0x20002000); // 1 / NVFP4::GAIN
        pack_in_weight_order(values, out, [=](float x, float y) {
            const u32 rounded = F16::pack(round_to_e2m1(x, 1.5f), round_to_e2m1(y, 1.5f));
            return F16::multiply(lower_magnitudes<F16>(rounded, 0x46004600), scale); // 6
        });
    }
};

// Two values, rounded to E4M3, as a pair of Compute.
INLINE u32 round_to_e4m3(float x, float y) { return widen_e4m3<Compute>(encode_e4m3(x, y)); }

template <class ScaleRule>
struct Rounder<FP8Row, ScaleRule> {
    using Rounded = Compute;

    INLINE explicit Rounder(float) {}

    template <class From, int OCTETS>
    INLINE void round(const u32 *words, u32 multiplier, TokenPairs (&out)[OCTETS]) const {
        float values[8 * OCTETS];
        multiply_elements<From>(words, __uint_as_float(multiplier), values);
        pack_in_weight_order(values, out, [](float x, float y) { return round_to_e4m3(x, y); });
    }
};

template <class ScaleRule>
struct Rounder<E4M3, ScaleRule> {
    using Rounded = Compute;
    using Quantizer = Fp8Quantizer<E4M3, ScaleRule>;

    Quantizer quantizer;

    INLINE explicit Rounder(float global_scale) : quantizer(global_scale) {}

    template <class From, int OCTETS>
    INLINE void round(const u32 *words, u32 amax, TokenPairs (&out)[OCTETS]) const {
        float values[8 * OCTETS];
        multiply_finite_elements<From>(words, quantizer.scale_of(amax).multiplier, values);
        pack_in_weight_order(values, out, [](float x, float y) { return round_to_e4m3(x, y); });
    }
};

template <int K, class ScaleRule>
struct Rounder<Scaled<E4M3, F32, 1, K>, ScaleRule> {
    using Rounded = Compute;
    using Quantizer = Fp8Quantizer<Scaled<E4M3, F32, 1, K>, ScaleRule>;

    INLINE explicit Rounder(float) {}

    template <class From, int OCTETS>
    INLINE float round(const u32 *words, u32 amax, TokenPairs (&out)[OCTETS]) const {
        const Fp8Scale scale = Quantizer(1).template scale_of<From>(amax);
        float values[8 * OCTETS];
        multiply_elements<From>(words, scale.multiplier, values);
        pack_in_weight_order(values, out, [](float x, float y) { return round_to_e4m3(x, y); });
        return __uint_as_float(scale.stored);
    }
};

template <class ScaleRule>
struct Rounder<MXFP8, ScaleRule> {
    using Rounded = BF16;
    using Quantizer = Fp8Quantizer<MXFP8, ScaleRule>;

    INLINE explicit Rounder(float) {}

    template <class From, int OCTETS>
    INLINE void round(const u32 *words, u32 amax, TokenPairs (&out)[OCTETS]) const {
        const Fp8Scale scale = Quantizer(1).scale_of(amax);
        const u32 restore = low_twice(MXFP8::multipliers<BF16>(scale.stored));
        float values[8 * OCTETS];
        multiply_elements<From>(words, scale.multiplier, values);
        pack_in_weight_order(values, out,
                             [=](float x, float y) { return BF16::multiply(round_to_e4m3(x, y), restore); });
    }
};

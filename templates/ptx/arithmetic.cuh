// Float instructions that CUDA offers only through the toolkit's headers. A pair is two 16-bit values in a u32, the
// first in its low half. Results are rounded to the nearest, with ties to even.
#pragma once

#include "ptx/types.cuh"

// ---- Conversions ----

INLINE float f16_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u32 pack_f16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The next three need HAS_E4M3_CONVERSIONS, from types.cuh.

// Two E4M3 bytes as a pair of f16.
INLINE u32 unpack_e4m3(u16 bytes) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    return pair;
}

// Magnitudes above 448 become 448.
INLINE u16 pack_e4m3(float low, float high) {
    u16 bytes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    return bytes;
}

// The same for two pairs of f16. In one statement, ptxas merges the second conversion's bytes with the first's.
INLINE u32 pack_pairs_to_e4m3(u32 low, u32 high) {
    u32 bytes;
    asm("{ .reg .b16 low, high;\n"
        "cvt.rn.satfinite.e4m3x2.f16x2 low, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f16x2 high, %2;\n"
        "mov.b32 %0, {low, high}; }"
        : "=r"(bytes)
        : "r"(low), "r"(high));
    return bytes;
}

// ---- Approximations, good to about 2^-22. Subnormals count as zero, which leaves one instruction ----

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// ---- Sums and products ----

INLINE u32 add_f16(u32 a, u32 b) {
    u32 sum;
    asm("add.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE u32 multiply_f16(u32 a, u32 b) {
    u32 product;
    asm("mul.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

INLINE u32 multiply_bf16(u32 a, u32 b) {
    u32 product;
#if TILEJIT_ARCH >= 900
    asm("mul.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000)); // adds -0
#endif
    return product;
}

// a · b + c, rounded once.
INLINE u32 multiply_add_bf16(u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// |a| · b + c, rounded once.
INLINE u32 multiply_add_magnitude_bf16(u32 a, u32 b, u32 c) {
    asm("{ .reg .b32 a; abs.bf16x2 a, %0; fma.rn.bf16x2 %0, a, %1, %2; }" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Within one unit in the last place. Subnormals count as zero.
INLINE float approximate_reciprocal(float x) {
    float estimate;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
    return estimate;
}

// ---- Comparisons ----

// Of pairs of bf16 that are not negative.
INLINE u32 smaller_bf16(u32 a, u32 b) {
#if TILEJIT_ARCH >= 900
    asm("min.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); // two of these fuse into one instruction
#else
    asm("min.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
    return a;
}

// The rest take words that hold one F32 or two BF16 or F16, and give NaN where either side is NaN.
#define COMPARE(instruction)                                                                                           \
    u32 result;                                                                                                        \
    if constexpr (same_type<T, F32>) asm(instruction ".f32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));              \
    if constexpr (same_type<T, F16>) asm(instruction ".f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));            \
    if constexpr (same_type<T, BF16>) asm(instruction ".bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));          \
    static_assert(same_type<T, F32> || same_type<T, F16> || same_type<T, BF16>);                                       \
    return result

template <class T>
INLINE u32 larger(u32 a, u32 b) {
    COMPARE("max.NaN");
}

template <class T>
INLINE u32 smaller(u32 a, u32 b) {
    COMPARE("min.NaN");
}

// From sm_86 on: the larger or smaller magnitude, with the product of the two signs.
template <class T>
INLINE u32 larger_with_signs(u32 a, u32 b) {
    COMPARE("max.NaN.xorsign.abs");
}

template <class T>
INLINE u32 smaller_with_signs(u32 a, u32 b) {
    COMPARE("min.NaN.xorsign.abs");
}

#undef COMPARE

INLINE u32 larger_magnitude_f32(u32 a, u32 b) {
    u32 result;
    asm("{ .reg .f32 a, b; abs.f32 a, %1; abs.f32 b, %2; max.NaN.f32 %0, a, b; }" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

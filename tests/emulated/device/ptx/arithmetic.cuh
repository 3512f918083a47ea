// The twin of templates/ptx/arithmetic.cuh.
#pragma once

#include "number_types.cuh"

// ---- Conversions ----

inline float f16_to_float(u16 bits) { return emulator::decode(number_of<F16>, bits); }

inline u32 pack_f16(float low, float high) {
    return emulator::encode(number_of<F16>, low) | emulator::encode(number_of<F16>, high) << 16;
}

inline u32 pack_bf16(float low, float high) {
    return emulator::encode(number_of<BF16>, low) | emulator::encode(number_of<BF16>, high) << 16;
}

inline u32 unpack_e4m3(u16 bytes) {
    using emulator::Number;
    return pack_f16(emulator::decode(Number::E4M3, bytes & 0xFF), emulator::decode(Number::E4M3, bytes >> 8));
}

inline u16 pack_e4m3(float low, float high) {
    using emulator::Number;
    return emulator::encode(Number::E4M3, low) | emulator::encode(Number::E4M3, high) << 8;
}

inline u32 pack_pairs_to_e4m3(u32 low, u32 high) {
    const auto pack = [](u32 pair) -> u32 { return pack_e4m3(f16_to_float(pair), f16_to_float(pair >> 16)); };
    return pack(low) | pack(high) << 16;
}

// ---- Sums and products ----

inline u32 add_f16(u32 a, u32 b) { return emulator::multiply_add(number_of<F16>, a, 0x3C003C00, b); }
inline u32 multiply_f16(u32 a, u32 b) { return emulator::multiply(number_of<F16>, a, b); }
inline u32 multiply_bf16(u32 a, u32 b) { return emulator::multiply(number_of<BF16>, a, b); }
inline u32 multiply_add_bf16(u32 a, u32 b, u32 c) { return emulator::multiply_add(number_of<BF16>, a, b, c); }
inline u32 multiply_add_magnitude_bf16(u32 a, u32 b, u32 c) { return multiply_add_bf16(a & 0x7FFF7FFF, b, c); }

inline float approximate_reciprocal(float x) {
    const auto flushed = [](float value) { return fabsf(value) < 0x1p-126f ? value * 0 : value; };
    return flushed(__frcp_rn(flushed(x)));
}

// ---- Comparisons ----

inline u32 smaller_bf16(u32 a, u32 b) { return min(a & 0xFFFF, b & 0xFFFF) | min(a >> 16, b >> 16) << 16; }

template <class T>
u32 larger(u32 a, u32 b) {
    return emulator::extreme(number_of<T>, a, b, true, false);
}

template <class T>
u32 smaller(u32 a, u32 b) {
    return emulator::extreme(number_of<T>, a, b, false, false);
}

template <class T>
u32 larger_with_signs(u32 a, u32 b) {
    return emulator::extreme(number_of<T>, a, b, true, true);
}

template <class T>
u32 smaller_with_signs(u32 a, u32 b) {
    return emulator::extreme(number_of<T>, a, b, false, true);
}

inline u32 larger_magnitude_f32(u32 a, u32 b) { return larger<F32>(a & 0x7FFFFFFF, b & 0x7FFFFFFF); }

inline float quick_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float quick_reciprocal(float x) { return fabsf(x) > 0x1p126f ? 0 / x : 1 / x; }

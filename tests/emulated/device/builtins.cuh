// What CUDA C++ has without an include, as far as the templates use it.
#pragma once

#include "instructions.hpp"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes)
#define __builtin_assume(condition)

// A kernel has no other variable that outlives a call, so its zeroed data is exactly its static shared memory.
#define __shared__ static

// ---- Vectors and indices ----

#define EMULATED_VECTORS(name, type)                                                                                   \
    struct alignas(2 * sizeof(type)) name##2 {                                                                         \
        type x, y;                                                                                                     \
    };                                                                                                                 \
    struct alignas(4 * sizeof(type)) name##4 {                                                                         \
        type x, y, z, w;                                                                                               \
    };
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(float, float)

// The library launches in one dimension.
struct EmulatedIndex {
    unsigned x;
};
#define threadIdx (EmulatedIndex{emulator::thread_index()})
#define blockDim (EmulatedIndex{emulator::place().threads})
#define blockIdx (EmulatedIndex{emulator::place().block})
#define gridDim (EmulatedIndex{emulator::place().blocks})

// ---- Integers ----

template <class T, class U, class Common = decltype(T() + U())>
constexpr Common min(T a, U b) {
    return Common(a) < Common(b) ? Common(a) : Common(b);
}

template <class T, class U, class Common = decltype(T() + U())>
constexpr Common max(T a, U b) {
    return Common(a) > Common(b) ? Common(a) : Common(b);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::u64(a) * b >> 32; }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (emulator::u64(high) << 32 | low) << shift % 32 >> 32;
}

inline unsigned __vminu2(unsigned a, unsigned b) { return min(a & 0xFFFF, b & 0xFFFF) | min(a >> 16, b >> 16) << 16; }
inline unsigned __vmaxu2(unsigned a, unsigned b) { return max(a & 0xFFFF, b & 0xFFFF) | max(a >> 16, b >> 16) << 16; }

template <class Combine>
unsigned byte_by_byte(unsigned a, unsigned b, Combine combine) {
    unsigned bytes = 0;
    for (int shift = 0; shift < 32; shift += 8)
        bytes |= (combine(a >> shift & 0xFF, b >> shift & 0xFF) & 0xFF) << shift;
    return bytes;
}

inline unsigned __vsub4(unsigned a, unsigned b) {
    return byte_by_byte(a, b, [](unsigned x, unsigned y) { return x - y; });
}

inline unsigned __vminu4(unsigned a, unsigned b) {
    return byte_by_byte(a, b, [](unsigned x, unsigned y) { return min(x, y); });
}

inline unsigned __vabsdiffu4(unsigned a, unsigned b) {
    return byte_by_byte(a, b, [](unsigned x, unsigned y) { return max(x, y) - min(x, y); });
}

// ---- Floats ----

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// A GPU's arithmetic has one NaN, and it is positive.
inline float emulated_result(float value) { return value == value ? value : __uint_as_float(0x7FFFFFFF); }

inline float __fadd_rn(float a, float b) { return emulated_result(a + b); }
inline float __fmul_rn(float a, float b) { return emulated_result(a * b); }
inline float __fmul_rd(float a, float b) { return emulator::multiply_toward(a, b, -__builtin_inff()); }
inline float __fmul_ru(float a, float b) { return emulator::multiply_toward(a, b, __builtin_inff()); }
inline float __fmul_rz(float a, float b) { return (a < 0) == (b < 0) ? __fmul_rd(a, b) : __fmul_ru(a, b); }
inline float __fdiv_rn(float a, float b) { return emulated_result(a / b); }
inline float __frcp_rn(float value) { return emulated_result(1 / value); }
inline float __fmaf_rn(float a, float b, float c) { return emulated_result(__builtin_fmaf(a, b, c)); }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline float rintf(float value) { return __builtin_rintf(value); }
inline float fminf(float a, float b) { return emulated_result(a < b || b != b ? a : b); }
inline float fmaxf(float a, float b) { return emulated_result(a > b || b != b ? a : b); }
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * 0 : a / b; }
inline bool isnan(float value) { return value != value; }
inline bool isfinite(float value) { return __builtin_isfinite(value); }

// ---- Warps and blocks ----

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(mask); }
inline unsigned __ballot_sync(unsigned mask, bool vote) { return emulator::ballot(mask, vote); }
inline bool __any_sync(unsigned mask, bool vote) { return emulator::ballot(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return emulator::ballot(mask, !vote) == 0; }
inline unsigned __match_any_sync(unsigned mask, emulator::u64 value) { return emulator::match(mask, value); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    const int lane = int(threadIdx.x % 32) / width * width + (source & (width - 1));
    if constexpr (sizeof(T) == 8)
        return __builtin_bit_cast(T, emulator::shuffle(mask, __builtin_bit_cast(emulator::u64, value), lane));
    else
        return __builtin_bit_cast(T, unsigned(emulator::shuffle(mask, __builtin_bit_cast(unsigned, value), lane)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ lanes);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <class T>
T __reduce_add_sync(unsigned mask, T value) {
    return emulator::reduce(mask, value, emulator::Reduction::ADD);
}

template <class T>
T __reduce_min_sync(unsigned mask, T value) {
    return emulator::reduce(mask, value, T(-1) < 0 ? emulator::Reduction::SIGNED_MIN : emulator::Reduction::MIN);
}

template <class T>
T __reduce_max_sync(unsigned mask, T value) {
    return emulator::reduce(mask, value, T(-1) < 0 ? emulator::Reduction::SIGNED_MAX : emulator::Reduction::MAX);
}

// ---- Memory. Threads change places only where one waits, so every access is atomic and in order. ----

inline void __threadfence() {}

template <class T, class U>
T atomicAdd(T *address, U value) {
    const T before = *address;
    *address = before + value;
    return before;
}

template <class T, class U>
T atomicMax(T *address, U value) {
    const T before = *address;
    *address = max(before, T(value));
    return before;
}

inline unsigned long __cvta_generic_to_shared(const void *pointer) { return emulator::shared_address(pointer); }
inline void *__cvta_shared_to_generic(unsigned long address) { return emulator::shared_pointer(address); }

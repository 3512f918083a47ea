// Integer types and a few small functions that every template uses.
//
// The other files of this folder hold every asm statement of the kernels, each instruction under a plain name.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// The same by their bits.
template <int BITS>
struct Unsigned {
    using Type = u32;
};
template <>
struct Unsigned<8> {
    using Type = u8;
};
template <>
struct Unsigned<16> {
    using Type = u16;
};
template <>
struct Unsigned<64> {
    using Type = u64;
};

// The float types that instructions work on. formats/floats.cuh defines them.
struct BF16;
struct F16;
struct F32;

// A call that is not inlined would send register arrays to local memory.
#define INLINE __device__ __forceinline__

// Whether to use the instructions of an architecture. A test lowers it, to run older GPUs' code on a newer one.
#ifndef TILEJIT_ARCH
#define TILEJIT_ARCH __CUDA_ARCH__
#endif

// sm_89 has them in hardware, but PTX allows them there only from CUDA 12.1 on.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
#define HAS_E4M3_CONVERSIONS (TILEJIT_ARCH >= 900)
#else
#define HAS_E4M3_CONVERSIONS (TILEJIT_ARCH >= 890)
#endif

template <class T, class U>
constexpr bool same_type = false;
template <class T>
constexpr bool same_type<T, T> = true;

template <class T, class U>
INLINE constexpr auto ceil_div(T a, U b) {
    return (a + b - 1) / b;
}

INLINE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that the value is the same across the warp.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

INLINE u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Hopper's tensor-core instruction, which the four warps of a warpgroup issue together, and which runs in the
// background. Until a wait has seen it end, nothing else may write its registers or read its sums.
#pragma once

#include "config.cuh"
#include "ptx/types.cuh"

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// A place in shared memory for wgmma. Adding 1 moves it on by 16 bytes, and doing so to the whole descriptor takes one
// instruction where making another takes three.
using WgmmaAddress = u64;

// The tokens are in rows of 128 bytes, in the 128-byte swizzle, with 1024 bytes between groups of eight. The shuffle
// lets the result live in uniform registers.
INLINE WgmmaAddress wgmma_address(const void *rows) {
    const u32 start = __shfl_sync(~0u, (shared_address(rows) & 0x3FFFF) / 16, 0);
    u64 descriptor;
    asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(start), "n"(1024 / 16 | 1 << 30));
    return descriptor;
}

// sums = 64 rows of weights, in registers, × 32 bytes of each of 2 · COUNT tokens, + sums if ADD. config.cuh spells the
// instruction for each number of tokens that the kernel uses.
template <bool ADD, int COUNT>
INLINE void wgmma(float (&sums)[COUNT], const u32 (&weights)[4], WgmmaAddress tokens) {
#define IS_OURS(TOKENS, ...) || TOKENS == 2 * COUNT
    static_assert(false EACH_WGMMA(IS_OURS, sums), "config.cuh has no instruction for this many tokens");
#undef IS_OURS
#define ISSUE(TOKENS, INSTRUCTION, ...)                                                                                \
    if constexpr (TOKENS == 2 * COUNT)                                                                                 \
        asm volatile(INSTRUCTION:__VA_ARGS__                                                                           \
                     : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(tokens),                \
                       "n"(int(ADD)));
    EACH_WGMMA(ISSUE, sums)
#undef ISSUE
}

// The same for eight tokens in E4M3, whatever the tile. It never adds.
INLINE void wgmma_eight_e4m3(float (&sums)[4], const u32 (&weights)[4], WgmmaAddress tokens) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 0, 1, 1;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(tokens));
}

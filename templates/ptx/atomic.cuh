// How blocks that share no cluster pass data to each other through global memory.
#pragma once

#include "ptx/types.cuh"

// Later loads see all that was stored before the value that this finds.
INLINE u64 load_acquire(const u64 *address) {
    u64 value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

// Whoever acquires what this thread writes next also sees all that it has stored or seen until now.
INLINE void release_stores() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Stores `value` if it finds `expected`, and returns what it found. It acquires too.
INLINE u64 compare_and_swap(u64 *address, u64 expected, u64 value) {
    u64 found;
    asm volatile("atom.acquire.gpu.global.cas.b64 %0, [%1], %2, %3;"
                 : "=l"(found)
                 : "l"(address), "l"(expected), "l"(value)
                 : "memory");
    return found;
}

// Passes the L1 by.
INLINE float4 load_from_l2(const float4 *address) {
    float4 v;
    asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "l"(address));
    return v;
}

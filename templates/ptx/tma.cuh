// Hopper's tensor memory accelerator (TMA), which copies boxes of a tensor between global and shared memory.
#pragma once

#include "ptx/barrier.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

INLINE void prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Lines that are read once should leave the L2 first, and not push out the others.
INLINE u64 evict_first() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// What lies outside the tensor arrives as zeros, and takes longer than what lies inside.
INLINE void load_box(void *to, const TensorMap &map, int column, int row, int matrix, Barrier &done,
                     bool once = false) {
#define LOAD(hint, policy)                                                                                             \
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" hint                    \
                 " [%0], [%1, {%2, %3, %4}], [%5]" policy ";" ::"r"(shared_address(to)),                               \
                 "l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(shared_address(&done)), "l"(evict_first())         \
                 : "memory")
    if (once)
        LOAD(".L2::cache_hint", ", %6");
    else
        LOAD("", "");
#undef LOAD
}

INLINE void store_box(const TensorMap &map, int column, int row, int matrix, const void *from) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
                 "r"(column), "r"(row), "r"(matrix), "r"(shared_address(from))
                 : "memory");
}

INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
INLINE void wait_for_stores_to_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Addresses and the size are multiples of 16.
INLINE void load_bytes(void *to, const void *from, int bytes, Barrier &done) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&done))
                 : "memory");
}

// Orders this thread's stores to shared memory before what TMA or wgmma then does there.
INLINE void fence_before_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

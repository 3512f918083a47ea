// How a kernel that goes over tokens passes over the unused rows of MASKED matrices, which may be nearly all of them.
#pragma once

#include "config.cuh"

#include "ptx/sync.cuh"

INLINE u32 counted_rows(const int *counts, u32 matrix, u32 capacity) {
    return min(u32(max(counts[matrix], 0)), capacity);
}

// Calls work(share) for the block's shares of the kernel's work. Usually each has a block of its own. But a block that
// only finds its rows unused still takes long to start, so with MASKED one wave of blocks takes turns at the shares.
// The first is always done, since it may also store what all rows have in common.
template <class HasRows, class Work>
INLINE void for_each_share(u32 shares, HasRows has_rows, Work work) {
    if constexpr (MASKED) {
        wait_for_earlier_kernels();
#pragma unroll 1
        for (u32 first = blockIdx.x; first < shares; first += 32 * gridDim.x) {
            // Each lane tests one of the block's next shares.
            const u32 own = first + lane_index() * gridDim.x;
            u32 wanted = __ballot_sync(~0u, own == 0 || (own < shares && has_rows(own)));
#pragma unroll 1
            for (; wanted; wanted &= wanted - 1) {
                work(first + (__ffs(wanted) - 1) * gridDim.x);
                __syncthreads(); // the next may use the same shared memory
            }
        }
    } else {
        work(blockIdx.x);
    }
}

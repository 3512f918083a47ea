// Adds up the sums of the warps and blocks that divided K, and stores the results.
#pragma once

#include "epilogue.cuh"

// Threads that have ended count as arrived.
INLINE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

INLINE float4 load_from_block(int rank, const float4 *address) {
#if __CUDA_ARCH__ >= 900
    float4 v;
    asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %4, %5; ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [a]; }"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "r"(shared_address(address)), "r"(rank));
    return v;
#else
    return *address;
#endif
}

// Leaves out a producer's warps.
INLINE void sync_computing_warps() { asm volatile("bar.sync 1, %0;" ::"n"(32 * WARPS) : "memory"); }

template <int COUNT>
INLINE float4 quad_of(const float (&sums)[COUNT], int run) {
    return {sums[4 * run], sums[4 * run + 1], sums[4 * run + 2], sums[4 * run + 3]};
}

// A thread has sums for ROW_TILES pairs of b's rows. The block's warps form PARTS equal teams, each of which took a
// part of K, as did each block of the cluster. Parts are added in a fixed order, so every run gives the same bits.
// `scratch` is shared memory that the main loop is done with, with room for all the block's sums.
template <int PARTS, int ROW_TILES, int COUNT>
INLINE void reduce_and_store(const Product &p, const Tile &tile, const PairOutput (&outputs)[ROW_TILES],
                             const float (&sums)[ROW_TILES][COUNT], float gain, void *scratch) {
    constexpr int RUNS = COUNT / 4, TEAM = 32 * WARPS / PARTS;
    if (PARTS == 1 && p.split == 1) {
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r)
            outputs[r].template store<RUNS>(p, tile, gain, [&](int run) { return quad_of(sums[r], run); });
        return;
    }

    auto &quads = *static_cast<float4(*)[ROW_TILES][RUNS][PARTS][TEAM]>(scratch);
    const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    sync_computing_warps();
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
#pragma unroll
        for (int run = 0; run < RUNS; ++run) quads[r][run][team][member] = quad_of(sums[r], run);
    if (p.split > 1)
        sync_cluster();
    else
        sync_computing_warps();

    // The teams of the whole cluster take turns at the quads.
    const int teams = PARTS * p.split, turn = blockIdx.x % p.split * PARTS + team;
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        const auto total = [&](int run) {
            float4 sum = {};
            constexpr int TOGETHER = PARTS > 2 ? 1 : 4; // ranks whose loads are in flight at once
#pragma unroll 1
            for (int first = 0; first < p.split; first += TOGETHER) {
                float4 parts[TOGETHER * PARTS] = {};
#pragma unroll
                for (int i = 0; i < TOGETHER * PARTS; ++i)
                    if (const int rank = first + i / PARTS; rank < p.split)
                        parts[i] = load_from_block(rank, &quads[r][run][i % PARTS][member]);
#pragma unroll
                for (const float4 &v : parts) sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
            }
            return sum;
        };
        outputs[r].store(p, tile, gain, total, (turn + r * RUNS * (teams - 1)) % teams, teams);
    }
    if (p.split > 1) sync_cluster(); // the others may still be reading this block's sums
}

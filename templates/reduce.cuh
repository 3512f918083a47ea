// Adds up the sums of the warps and blocks that divided K, and stores the results.
#pragma once

#include "epilogue.cuh"

// Threads that have ended count as arrived. This orders no memory.
INLINE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

// Lets the cluster see this block's shared memory. The plain barrier would also wait on global memory.
INLINE void share_with_cluster() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    meet_cluster();
#elif __CUDA_ARCH__ >= 900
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

// A thread has sums for ROW_TILES pairs of b's rows. The block's warps form PARTS equal teams, each of which took a
// part of K, as did each block of the cluster. Parts are added in a fixed order, so every run gives the same bits.
// `scratch` is shared memory that the main loop is done with, with room for all the block's sums.
template <int PARTS, int ROW_TILES, int COUNT>
INLINE void reduce_and_store(const Product &p, const Tile &tile, const PairOutput (&outputs)[ROW_TILES],
                             const float (&sums)[ROW_TILES][COUNT], float gain, void *scratch) {
    constexpr int RUNS = COUNT / 4, TEAM = 32 * WARPS / PARTS;
    if (PARTS == 1 && p.split == 1) {
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) outputs[r].store(p, tile, sums[r], gain);
        return;
    }

    auto &quads = *static_cast<float4(*)[ROW_TILES][RUNS][PARTS][TEAM]>(scratch);
    const int team = PARTS == 1 ? 0 : warp_index() / (TEAM / 32), member = threadIdx.x % TEAM;
    sync_computing_warps();
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
#pragma unroll
        for (int run = 0; run < RUNS; ++run)
            quads[r][run][team][member] = {sums[r][4 * run], sums[r][4 * run + 1], sums[r][4 * run + 2],
                                           sums[r][4 * run + 3]};
    if (p.split > 1)
        share_with_cluster();
    else
        sync_computing_warps();

    // The teams of the whole cluster take turns at the runs. Each load from another block takes long, so the runs and
    // ranks of a batch are in flight together.
    constexpr int BATCH = PARTS > 1 || RUNS < 4 ? 1 : RUNS < 8 ? 2 : 4, RANKS = PARTS > 4 ? 1 : 2;
    const int teams = PARTS * p.split, turn = rank_in_cluster() * PARTS + team;
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
#pragma unroll 1
        for (int first_run = turn; 8 * first_run < tile.tokens; first_run += BATCH * teams) {
            float totals[4 * BATCH] = {};
#pragma unroll 1
            for (int first_rank = 0; first_rank < p.split; first_rank += RANKS) {
                float4 parts[BATCH][RANKS * PARTS] = {};
#pragma unroll
                for (int i = 0; i < BATCH * RANKS * PARTS; ++i) {
                    const int run = first_run + i % BATCH * teams, part = i / BATCH, rank = first_rank + part / PARTS;
                    if (rank < p.split && run < RUNS)
                        parts[i % BATCH][part] = load_from_block(rank, &quads[r][run][part % PARTS][member]);
                }
#pragma unroll
                for (int i = 0; i < 4 * BATCH; ++i)
#pragma unroll
                    for (const float4 &part : parts[i / 4]) totals[i] += (&part.x)[i % 4];
            }
            outputs[r].store(p, tile, totals, gain, first_run, teams);
        }
    }
    if (p.split > 1) meet_cluster(); // the others may still be reading this block's sums
}

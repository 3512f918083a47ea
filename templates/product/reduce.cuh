// Adds up the sums of the warps and blocks that divided K, and stores the results.
#pragma once

#include "product/epilogue.cuh"
#include "ptx/cluster.cuh"

// Leaves out a producer's warps.
INLINE void sync_computing_warps() { sync_threads_at<32 * WARPS>(1); }

// A block's sums in shared memory. Its warps form TEAMS equal teams, each of which took a part of K, as did each block
// of the cluster. The teams take turns at the runs of 8 tokens, and add their parts in a fixed order, so every run of
// the kernel gives the same bits.
template <int TEAMS, int ROW_TILES, int RUNS>
struct SharedSums {
    enum : int { MEMBERS = 32 * WARPS / TEAMS };
    float4 quads[ROW_TILES][RUNS][TEAMS][MEMBERS];

    static INLINE int team() { return TEAMS == 1 ? 0 : threadIdx.x / MEMBERS; }
    INLINE float4 &at(int r, int run, int of_team) { return quads[r][run][of_team][threadIdx.x % MEMBERS]; }

    INLINE void fill(const float (&sums)[ROW_TILES][4 * RUNS]) {
#pragma unroll
        for (int i = 0; i < ROW_TILES * RUNS; ++i) {
            const float *quad = &sums[i / RUNS][i % RUNS * 4];
            at(i / RUNS, i % RUNS, team()) = {quad[0], quad[1], quad[2], quad[3]};
        }
    }

    // Each load from another block takes long, so those of several runs and several blocks are in flight together.
    static INLINE constexpr int runs_in_flight() {
        if (RUNS < 4 * TEAMS) return 1;
        return RUNS < 8 * TEAMS ? 2 : 4;
    }

    static INLINE constexpr int ranks_in_flight() {
        if (TEAMS > 4) return 1;
        return runs_in_flight() * TEAMS > 1 ? 2 : 4;
    }

    // The thread's share of row tile `r`.
    template <bool CLUSTER>
    INLINE void add_and_store(const Product &p, const Tile &tile, const PairOutput &output, int r, float gain) {
        constexpr int BATCH = runs_in_flight(), RANKS = CLUSTER ? ranks_in_flight() : 1;
        const int blocks = CLUSTER ? p.split : 1, own = CLUSTER ? rank_in_cluster() : 0, step = TEAMS * blocks;
#pragma unroll 1
        for (int first_run = own * TEAMS + team(); 8 * first_run < tile.tokens; first_run += BATCH * step) {
            float totals[4 * BATCH] = {};
#pragma unroll 1
            for (int first_rank = 0; first_rank < blocks; first_rank += RANKS) {
                float4 parts[BATCH][RANKS * TEAMS] = {};
#pragma unroll
                for (int i = 0; i < BATCH * RANKS * TEAMS; ++i) {
                    const int run = first_run + i % BATCH * step, part = i / BATCH, rank = first_rank + part / TEAMS;
                    if (rank >= blocks || (BATCH > 1 && run >= RUNS)) continue;
                    const float4 &place = at(r, run, part % TEAMS);
                    parts[i % BATCH][part] =
                        !CLUSTER || (BATCH > 1 && rank == own) ? place : load_from_block(rank, place);
                }
#pragma unroll
                for (int i = 0; i < 4 * BATCH; ++i)
#pragma unroll
                    for (const float4 &part : parts[i / 4]) totals[i] += (&part.x)[i % 4];
            }
            output.store(p, tile, totals, gain, first_run, step);
        }
    }
};

// A thread has the whole sums of ROW_TILES pairs of b's rows.
template <int ROW_TILES, int COUNT>
INLINE void store_sums(const Product &p, const Tile &tile, const PairOutput (&outputs)[ROW_TILES],
                       const float (&sums)[ROW_TILES][COUNT], float gain) {
    constexpr int RUNS = COUNT / 4;
    constexpr int PIECES = RUNS > 24 && RUNS % 2 == 0 ? 2 : 1; // so that sums and results fit in the registers
#pragma unroll
    for (int i = 0; i < ROW_TILES * PIECES; ++i) {
        const auto pieces = reinterpret_cast<const float(*)[COUNT / PIECES]>(sums[i / PIECES]);
        outputs[i / PIECES].store(p, tile, pieces[i % PIECES], gain, i % PIECES * RUNS / PIECES);
    }
}

// The same where they may be those of a part of K. `scratch` is shared memory that the main loop is done with, with
// room for all the block's sums.
template <int TEAMS, int ROW_TILES, int COUNT>
INLINE void reduce_and_store(const Product &p, const Tile &tile, const PairOutput (&outputs)[ROW_TILES],
                             const float (&sums)[ROW_TILES][COUNT], float gain, void *scratch) {
    constexpr int RUNS = COUNT / 4;
    if (TEAMS == 1 && p.split == 1) return store_sums(p, tile, outputs, sums, gain);

    auto &shared = *static_cast<SharedSums<TEAMS, ROW_TILES, RUNS> *>(scratch);
    sync_computing_warps();
    shared.fill(sums);
    const bool alone = TEAMS > 1 && p.split == 1;
    if (alone)
        sync_computing_warps();
    else
        share_with_cluster();
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        if (alone)
            shared.template add_and_store<false>(p, tile, outputs[r], r, gain);
        else
            shared.template add_and_store<true>(p, tile, outputs[r], r, gain);
    }
    if (!alone) meet_cluster(); // the others may still be reading this block's sums
}

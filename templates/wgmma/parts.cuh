// Adds up the parts of a tile that several blocks shared. No block waits for another: each warp leaves its sums in the
// workspace and counts itself in, and whichever comes last adds them up. The order of that sum is fixed, so every run
// gives the same bits.
#pragma once

#include "ptx/atomic.cuh"
#include "wgmma/jobs.cuh"

INLINE u32 count_in(u64 counter) { return counter >> 8 == TJ_COUNTER_MARK >> 8 ? counter & 0xFF : 0; }

// One warp's share of the job's tile. The warp calls each function together.
template <int QUADS>
class Parts {
  public:
    using Quads = float4[QUADS];

    INLINE Parts(const Product &p, const Sharing &sharing, const Jobs &jobs, u32 tile) : sharing(sharing) {
        const Line line(p, sharing, jobs.shared_tiles);
        const u32 tile_start = (tile - jobs.whole_tiles) * p.k_blocks;
        first = line.block_at(tile_start);
        last = line.block_at(tile_start + p.k_blocks - 1);
    }

    // Returns whether the warp came last. Then `sums` has become the whole tile's.
    INLINE bool add_up(Quads &sums) const {
        // The sum runs from the last block to the first. Its first two terms can change places, so either can stay in
        // its registers.
        const bool may_keep = blockIdx.x + 1 >= last;
        const u32 others = last - first;
        const u64 seen = blockIdx.x == first ? 0 : peek();
        if (!may_keep || count_in(seen) != others) {
            store(sums);
            if (count_self_in(seen) != others) return false;
        }
        if (lane_index() == 0) *counter() = 0;
        if (!may_keep)
#pragma unroll
            for (float4 &quad : sums) quad = nothing();
        add_others(sums, may_keep);
        return true;
    }

  private:
    enum : int { LOADS = THREADS * RESIDENT <= 384 && QUADS <= 24 ? 16 : 8 }; // in flight, as far as the registers go
    enum : int { BLOCKS_AT_ONCE = QUADS < LOADS ? LOADS / QUADS : 1 };

    const Sharing &sharing;
    u32 first, last; // of the blocks that share the tile

    // Adding this changes no value, not even the sign of a zero.
    static INLINE float4 nothing() { return {-0.0f, -0.0f, -0.0f, -0.0f}; }

    INLINE u64 *counter() const { return sharing.counters + first * WARPS + threadIdx.x / 32; }

    // A block has at most two parts: one that begins its tile, and one that does not.
    INLINE float4 *part_of(u32 block) const {
        return reinterpret_cast<float4 *>(sharing.parts) + (2 * block + (block == first)) * (QUADS * 32 * WARPS) +
               threadIdx.x;
    }

    INLINE u64 peek() const {
        const u64 seen = lane_index() == 0 ? load_acquire(counter()) : 0;
        __syncwarp();
        return __shfl_sync(~0u, seen, 0);
    }

    INLINE void store(const Quads &sums) const {
        float4 *part = part_of(blockIdx.x);
#pragma unroll
        for (int i = 0; i < QUADS; ++i) part[i * 32 * WARPS] = sums[i];
    }

    // Returns how many came before. `guess` is what the counter probably holds.
    INLINE u32 count_self_in(u64 guess) const {
        __syncwarp();
        if (lane_index() == 0) release_stores();
        while (true) {
            u64 found = 0;
            if (lane_index() == 0) found = compare_and_swap(counter(), guess, TJ_COUNTER_MARK + count_in(guess) + 1);
            __syncwarp();
            found = __shfl_sync(~0u, found, 0);
            if (__all_sync(~0u, found == guess)) return count_in(found);
            guess = found;
        }
    }

    // A loop of its own for each batch of quads keeps ptxas from putting more loads in flight than there are registers.
    INLINE void add_others(Quads &sums, bool has_own) const {
        const int skipped = has_own ? blockIdx.x : -1, terms = last - first + !has_own;
#pragma unroll
        for (int batch = 0; batch < QUADS; batch += LOADS) {
#pragma unroll 1
            for (int term = 0; term < terms; term += BLOCKS_AT_ONCE) {
#pragma unroll
                for (int i = 0; i < BLOCKS_AT_ONCE; ++i) {
                    const int block = last - (term + i);
                    const float4 *part = part_of(block - (block <= skipped));
                    const bool exists = i == 0 || term + i < terms;
#pragma unroll
                    for (int quad = batch; quad < min(batch + LOADS, QUADS); ++quad)
                        add(sums[quad], exists ? load_from_l2(part + quad * 32 * WARPS) : nothing());
                }
            }
        }
    }

    static INLINE void add(float4 &sum, float4 more) {
        sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
    }
};

// Returns whether the warp has the whole sums of its rows, and so is the one to store them.
template <int ROW_TILES, int COUNT>
INLINE bool add_parts(const Product &p, const Sharing &sharing, const Jobs &jobs, u32 tile,
                      float (&sums)[ROW_TILES][COUNT]) {
    using Own = Parts<ROW_TILES * COUNT / 4>;
    typename Own::Quads quads;
#pragma unroll
    for (int i = 0; i < ROW_TILES * COUNT; ++i) (&quads[i / 4].x)[i % 4] = sums[i / COUNT][i % COUNT];
    const bool came_last = Own(p, sharing, jobs, tile).add_up(quads);
#pragma unroll
    for (int i = 0; i < ROW_TILES * COUNT; ++i) sums[i / COUNT][i % COUNT] = (&quads[i / 4].x)[i % 4];
    return came_last;
}

// Hands out the tiles of a product. To the rest of a kernel, a batch or a grouped product is a list of tiles.
#pragma once

#include "product/operands.cuh"
#include "ptx/cluster.cuh"
#include "ptx/memory.cuh"
#include "ptx/sync.cuh"
#include "quantize/masked.cuh"

// The groups of a GROUPED product are PACKED into one matrix of a, or each has its own, MASKED by a count of rows.
enum : bool { PACKED = GROUPED && !MASKED };

struct Tile {
    int a_matrix, b_matrix;
    int first_token, tokens;
    int foreign;    // the first few of those, which are another group's and are not stored
    int first_pair; // see epilogue.cuh
};

// A grouped product can do nothing until it has its offsets or counts. Settled ones were written by a kernel that has
// ended, but so lately that the L1 may still hold what they were before. A fence drops that.
INLINE void wait_for_offsets(const Product &p) {
    if constexpr (!GROUPED) return;
    if (8 * threadIdx.x < p.matrices + PACKED) prefetch_to_l2((MASKED ? p.counts : p.offsets) + 8 * threadIdx.x);
    if (p.offsets_settled)
        __threadfence();
    else
        wait_for_earlier_kernels();
}

// A masked product has several launches, of which its counts choose one. The others must end quickly, so they let the
// next start at once, and only one block stays until earlier kernels have ended. The whole block calls this.
INLINE bool is_another_launchs_turn(const Product &p) {
    if constexpr (!MASKED) return false;
    wait_for_offsets(p);
    let_next_kernel_start();
    u32 rows = 0;
#pragma unroll 1
    for (int group = lane_index(); group < p.matrices; group += 32) rows += counted_rows(p.counts, group, p.m);
    rows = __reduce_add_sync(~0u, rows);
    if (rows >= p.least_rows && rows <= p.most_rows) return false;
    if (blockIdx.x == 0) wait_for_earlier_kernels();
    return true;
}

INLINE int row_of_token(const Product &p, int token) { return GATHER && p.sources ? p.sources[token] : token; }

// Every lane of a warp makes the same calls. With groups they read `offsets`, and so come after wait_for_offsets().
class Scheduler {
  public:
    INLINE explicit Scheduler(const Product &product) : p(product), tiles_m(product.tiles_m) {
        if constexpr (GROUPED) {
            tiles_through_lane = running_sum(groups_per_lane() == 1 ? tiles_of(lane_index()) : tiles_of_32_groups());
            tiles_m = __shfl_sync(~0u, tiles_through_lane, 31);
        }
    }

    INLINE u32 count() const { return (GROUPED ? 1 : p.matrices) * tiles_m * p.tiles_n; }

    INLINE bool find(u32 index, Tile &tile) const {
        if (index >= count()) return false;
        tile = tile_at(index);
        return true;
    }

    // Where tiles can be lower than BLOCK_M, by multiples of GRAIN, those of a group are about equally high.
    template <u32 GRAIN = BLOCK_M>
    INLINE Tile tile_at(u32 index) const {
        const u32 per_matrix = tiles_m * p.tiles_n;
        const u32 matrix = GROUPED || p.matrices == 1 ? 0 : index / per_matrix;
        index -= matrix * per_matrix;

        // Tiles go down a band of rows before they go across, so that those that run together share operands in the L2.
        u32 tile_m = 0, tile_n = index;
        if (tiles_m > 1) {
            const u32 band = index / p.tiles_n / BAND * BAND, height = min(BAND, tiles_m - band);
            index -= band * p.tiles_n;
            tile_m = band + index % height;
            tile_n = index / height;
        }

        Tile tile;
        tile.first_pair = tile_n * (BLOCK_N / 2);
        tile.a_matrix = tile.b_matrix = matrix;
        int2 rows = {0, p.m};
        if constexpr (GROUPED) {
            tile.b_matrix = find_group(tile_m);
            if constexpr (MASKED) tile.a_matrix = tile.b_matrix;
            rows = rows_of(tile.b_matrix);
        }
        int height = BLOCK_M;
        if (const u32 count = rows.y - rows.x; GRAIN < BLOCK_M && count > BLOCK_M)
            height = min(ceil_div(count, ceil_div(count, u32(BLOCK_M)) * GRAIN) * GRAIN, u32(BLOCK_M));
        tile.first_token = rows.x + tile_m * height;
        tile.tokens = min(height, rows.y - tile.first_token);
        tile.foreign = 0;
        return tile;
    }

  private:
    // The rows of tiles in a band.
    enum : u32 { BAND = BLOCK_M * Compute::BITS > 128 * 16 ? 4 : 8 };

    const Product &p;
    u32 tiles_m;
    u32 tiles_through_lane; // each lane stands for one group, or for 32 where there are more than that

    INLINE int groups_per_lane() const { return p.matrices <= 32 ? 1 : 32; }

    // Clamping keeps offsets that decrease or pass M inside the buffers.
    INLINE int2 rows_of(int group) const {
        if constexpr (MASKED) return {0, int(counted_rows(p.counts, group, p.m))};
        const int begin = min(max(p.offsets[group], 0), p.m);
        return {begin, min(max(p.offsets[group + 1], begin), p.m)};
    }

    INLINE u32 tiles_of(int group) const {
        const int2 rows = rows_of(min(group, p.matrices - 1));
        return group < p.matrices ? ceil_div(u32(rows.y - rows.x), u32(BLOCK_M)) : 0;
    }

    // For lane i, of the groups from 32i on. The warp reads each lane's together, since they are neighbours in memory.
    INLINE u32 tiles_of_32_groups() const {
        constexpr int BATCH = 4; // loads in flight
        u32 own = 0;
#pragma unroll 1
        for (int first = 0; 32 * first < p.matrices; first += BATCH) {
            u32 tiles[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) tiles[i] = tiles_of(32 * (first + i) + lane_index());
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const u32 sum = add_over_warp(tiles[i]);
                if (first + i == lane_index()) own = sum;
            }
        }
        return own;
    }

    INLINE u32 add_over_warp(u32 tiles) const {
        const u64 high = __reduce_add_sync(~0u, tiles >> 16), low = __reduce_add_sync(~0u, tiles & 0xFFFF);
        return min((high << 16) + low, u64(p.tiles_m));
    }

    // Only such offsets can reach the bound.
    INLINE u32 add(u32 a, u32 b) const { return min(a + b, u32(p.tiles_m)); }

    INLINE u32 running_sum(u32 tiles) const {
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const u32 before = __shfl_up_sync(~0u, tiles, distance);
            if (lane_index() >= distance) tiles = add(tiles, before);
        }
        return tiles;
    }

    // The lane that holds `tile_m`, which becomes an index among that lane's tiles.
    static INLINE int find_lane(u32 through_lane, u32 &tile_m) {
        const int lane = __popc(__ballot_sync(~0u, through_lane <= tile_m));
        const u32 before = __shfl_sync(~0u, through_lane, max(lane - 1, 0));
        if (lane > 0) tile_m -= before;
        return lane;
    }

    INLINE int find_group(u32 &tile_m) const {
        const int first = find_lane(tiles_through_lane, tile_m) * groups_per_lane();
        if (groups_per_lane() == 1) return first;
        return first + find_lane(running_sum(tiles_of(first + lane_index())), tile_m);
    }
};

// The blocks of a cluster share a tile and divide its K. These are the k-blocks that this block takes. Each has
// BLOCK_K elements, or one step in `direct`.
struct KBlocks {
    int first, end;

    INLINE explicit KBlocks(const Product &p, int rank = rank_in_cluster()) {
        first = rank * p.k_blocks + min(rank, p.longer_ranks);
        end = first + p.k_blocks + (rank < p.longer_ranks);
    }
};

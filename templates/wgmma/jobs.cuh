// What a block does, one job after another. A job is some k-blocks of one tile, and usually all of them.
//
// A last wave with fewer tiles than blocks leaves SMs idle. With stream-K the blocks share the last tiles instead:
// their k-blocks are laid end to end, and each block takes an equal run of that line. It begins with that run and walks
// it backwards, tile by tile. So a tile's first part is done long before its last, whose sums can then stay in
// registers.
#pragma once

#include "product/scheduler.cuh"
#include "wgmma/wgmma_parameters.h"

using Sharing = tj_sharing;

// The k-blocks of the shared tiles, and which block takes which.
struct Line {
    u32 k_blocks, blocks;

    INLINE Line(const Product &p, const Sharing &sharing, u32 tiles)
        : k_blocks(tiles * p.k_blocks), blocks(min(gridDim.x, tiles * sharing.blocks_per_tile)) {}

    INLINE u32 start_of(u32 block) const { return min(block, blocks) * k_blocks / blocks; }
    INLINE u32 block_at(u32 k_block) const { return ((k_block + 1) * blocks - 1) / k_blocks; }
};

struct Job {
    bool exists;
    bool is_part; // other blocks have the rest of its tile
    u32 tile;     // as the Scheduler counts them
    KBlocks k_blocks;
};

// No role has registers to keep this through a job, so each works it out anew for the next.
class Jobs {
  public:
    u32 whole_tiles, shared_tiles = 0; // in this order

    INLINE Jobs(const Product &p, const Sharing &sharing, const Scheduler &scheduler)
        : whole_tiles(STREAM_K ? opaque(scheduler.count()) : scheduler.count()) {
        if (!STREAM_K || !sharing.parts) return;
        const u32 left = whole_tiles % gridDim.x;
        if (left == 0 || left > sharing.most_left) return;

        // With the last whole wave among them, every run is longer than a tile, and no tile has more than two parts.
        shared_tiles = whole_tiles > gridDim.x ? left + gridDim.x : left;
        whole_tiles -= shared_tiles;
        const Line line(p, sharing, shared_tiles);
        begin = line.start_of(blockIdx.x);
        end = line.start_of(blockIdx.x + 1);
        last_tile = (end - 1) / p.k_blocks;
        shared_jobs = begin < end ? last_tile - begin / p.k_blocks + 1 : 0;
    }

    INLINE Job at(const Product &p, u32 turn) const {
        const u32 whole = cluster_index() + (turn - shared_jobs) * cluster_count();
        Job job = {whole < whole_tiles, false, whole, KBlocks(p)};
        if (turn >= shared_jobs) return job;
        const u32 tile = last_tile - turn, tile_start = tile * p.k_blocks;
        job.k_blocks.first = max(begin, tile_start) - tile_start;
        job.k_blocks.end = min(end - tile_start, u32(p.k_blocks));
        return {true, job.k_blocks.end - job.k_blocks.first < p.k_blocks, whole_tiles + tile, job.k_blocks};
    }

  private:
    u32 begin = 0, end = 0, last_tile = 0, shared_jobs = 0; // of the block's run
};

// With IN_PARTS, a block takes in turn the parts of K that the blocks of a cluster would take, and so gets their bits.
INLINE Job find_job(const Product &p, const Sharing &sharing, const Scheduler &scheduler, u32 turn) {
    if constexpr (IN_PARTS) {
        Job job = Jobs(p, sharing, scheduler).at(p, turn / sharing.parts_in_turn);
        job.k_blocks = KBlocks(p, turn % sharing.parts_in_turn);
        job.k_blocks.end = min(job.k_blocks.end, ceil_div(p.k, BLOCK_K));
        return job;
    }
    return Jobs(p, sharing, scheduler).at(p, turn);
}

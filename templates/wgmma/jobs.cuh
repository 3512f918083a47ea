// What a block does, one job after another. A job is some steps of one tile, and usually all of them.
//
// A last wave with fewer tiles than blocks leaves SMs idle. With stream-K the blocks share the last tiles instead: their
// steps are laid end to end, and each block takes an equal run of that line. It begins with that run and walks it
// backwards, tile by tile. So a tile's first part is done long before its last, and seldom has to be waited for.
#pragma once

#include "product/scheduler.cuh"
#include "wgmma/wgmma_parameters.h"

using Sharing = tj_sharing;

// Teams add up their sums in the ring, so their block takes only one tile.
enum : bool { MAY_SHARE = WARPS == WARPS_N };

// The steps of the shared tiles, and which block takes which.
struct Line {
    u32 steps, blocks;

    INLINE Line(const Product &p, const Sharing &sharing, u32 tiles)
        : steps(tiles * p.steps), blocks(min(gridDim.x, tiles * sharing.blocks_per_tile)) {}

    INLINE u32 first_step_of(u32 block) const { return min(block, blocks) * steps / blocks; }
    INLINE u32 block_at(u32 step) const { return ((step + 1) * blocks - 1) / steps; }
};

class Jobs {
  public:
    u32 index;       // of the tile, for the Scheduler
    Steps steps;     // of that tile
    u32 whole_tiles; // the shared ones come after these

    // This is the first job, if there is any.
    INLINE Jobs(const Product &p, const Sharing &sharing, u32 tiles)
        : index(cluster_index()), steps(p), whole_tiles(tiles) {
        if (!MAY_SHARE || !sharing.parts) return;
        const u32 shared = shared_tiles(sharing, tiles);
        if (shared == 0) return;
        whole_tiles = tiles - shared;
        const Line line(p, sharing, shared);
        const u32 begin = line.first_step_of(blockIdx.x), end = line.first_step_of(blockIdx.x + 1);
        if (begin == end) return;
        const u32 last_tile = (end - 1) / p.steps;
        steps_left = end - begin;
        take_shared(whole_tiles + last_tile, end - last_tile * p.steps);
    }

    INLINE bool has_job() const { return is_shared() || index < whole_tiles; }

    // Whether other blocks have some of this job's tile.
    INLINE bool is_part(const Product &p) const { return is_shared() && steps.end - steps.first < p.steps; }

    INLINE void advance(const Product &p) {
        if (!is_shared()) {
            index += cluster_count();
            return;
        }
        steps_left -= steps.end - steps.first;
        take_shared(index - 1, p.steps);
        if (steps_left > 0) return;
        index = blockIdx.x;
        steps.first = 0;
    }

  private:
    int steps_left = 0; // of the block's run, with this job's

    INLINE bool is_shared() const { return MAY_SHARE && steps_left > 0; }

    // With the last whole wave among them, every run is longer than a tile, and no tile has more than two parts.
    static INLINE u32 shared_tiles(const Sharing &sharing, u32 tiles) {
        const u32 left = tiles % gridDim.x;
        if (left == 0 || left > sharing.most_left) return 0;
        return tiles > gridDim.x && sharing.two_waves ? left + gridDim.x : left;
    }

    INLINE void take_shared(u32 tile, int end) {
        index = tile;
        steps.first = max(end - steps_left, 0);
        steps.end = end;
    }
};

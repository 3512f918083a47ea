// A consumer's loop over its block's jobs.
#pragma once

#include "wgmma/turns.cuh"
#include "wgmma/units.cuh"

struct Work {
    KBlocks k_blocks;
    u32 turn; // how many jobs came before
    const Tile &tile;
    bool wide_rows;
};

// `run(work, slot)` takes a job's stages from `slot` on, and stores the tile if that completes it.
template <class Run>
INLINE void for_each_job(const Product &p, const Sharing &sharing, const Scheduler &scheduler, Pipeline &pipe,
                         Run run) {
    Job job = find_job(p, sharing, scheduler, 0);
    Slot slot;
    Tile tile;
    if (job.exists) tile = find_tile(p, scheduler, job.tile);
    wait_for_earlier_kernels(); // even with no job, since later kernels take this one's end for theirs too
    if (!job.exists) return;
    bool wide_rows = has_wide_rows(p, tile);
    for (u32 turn = 0;; ++turn) {
        run(Work{job.k_blocks, turn, tile, wide_rows}, slot);

        // The tensor cores are idle now, and the producer has found the next tile long ago.
        job = find_job(p, sharing, scheduler, turn + 1);
        if (!job.exists) return;
        pipe.full[slot.stage].wait(slot.parity);
        tile = pipe.tiles[slot.stage];
        wide_rows = __any_sync(~0u, pipe.wide_rows[slot.stage]);
    }
}

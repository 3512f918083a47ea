// The consumer warpgroups. Each has ROW_TILES × 64 of the tile's rows of b, and all its tokens. Where there are more
// than the rows need, they form teams, each of which takes its own steps of every stage.
#pragma once

#include "reduce.cuh"
#include "wgmma/fragments.cuh"
#include "wgmma/staged_output.cuh"

constexpr int TEAMS = WARPS / WARPS_N, TEAM_STEPS = STEPS / TEAMS;
using Sums = float[ROW_TILES][BLOCK_M / 2];

// FP8 tensor cores keep too few bits for a long sum, and relative weights change their meaning at every step. Then a
// step's sums start from zero, and ordinary fp32 arithmetic adds them up.
constexpr bool STEPWISE = RELATIVE || Compute::BITS == 8;

// A thread's part of every stage.
struct Share {
    int pair, first_step;
};

INLINE void release(Pipeline &pipe, int stage) {
    if (lane_index() == 0) pipe.empty[stage].arrive();
}

template <bool ADD>
INLINE void multiply_quarter(float (&sums)[BLOCK_M / 2], const Quarter &fragments, u32 tokens, int quarter) {
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
        const int byte = 32 * (quarter * FRAGMENTS + i);
        const u32 address = tokens + (byte / 128 * BLOCK_M * 128 + byte % 128) / 16;
        if (ADD || i > 0)
            wgmma<true>(sums, fragments[i], address);
        else
            wgmma<false>(sums, fragments[i], address);
    }
}

// Decodes a batch of quarters while the tensor cores work on the batch before. Stage `previous` is released as soon as
// the last wgmma that reads it has ended.
template <class Reader>
INLINE void multiply_overlapped(Pipeline &pipe, int stage, int previous, Share share, Sums &sums) {
    constexpr int BATCH = DECODE_K / 32;
    static_assert(STEPWISE || BATCH < 4 * TEAM_STEPS,
                  "a lone batch would decode into registers that wgmma still reads");
    const u32 tokens = wgmma_address(pipe.tokens[stage][share.first_step]);
    Reader readers[ROW_TILES];
    const auto load = [&](int step) {
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) readers[r].load({pipe, stage, share.first_step + step, share.pair + 8 * r});
    };
    load(0);
#pragma unroll
    for (int first = 0; first < 4 * TEAM_STEPS; first += BATCH) {
        Quarter fragments[BATCH * ROW_TILES];
#pragma unroll
        for (int i = 0; i < BATCH * ROW_TILES; ++i)
            readers[i % ROW_TILES].template read<false>(first % 4 + i / ROW_TILES, fragments[i]);
        pin(fragments);
        if (const int next = first + BATCH; next % 4 == 0 && next < 4 * TEAM_STEPS) load(next / 4);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < BATCH * ROW_TILES; ++i)
            multiply_quarter<true>(sums[i % ROW_TILES], fragments[i], tokens, first + i / ROW_TILES);
        wgmma_commit();
        wgmma_wait<1>();
        if (first == 0 && previous >= 0) release(pipe, previous);
    }
}

// Sums COUNT quarters from zero and adds them to `sums`. Meanwhile the tensor cores serve the other warpgroups.
template <int COUNT, class Reader>
INLINE void add_quarters(const Reader &reader, u32 tokens, int first, float (&sums)[BLOCK_M / 2]) {
    float partial[BLOCK_M / 2];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        Quarter fragments;
        reader.template read<false>(first + i, fragments);
        pin(fragments);
        if (i == 0 || RELATIVE) wgmma_fence();
        if (i == 0)
            multiply_quarter<false>(partial, fragments, tokens, first);
        else
            multiply_quarter<true>(partial, fragments, tokens, first + i);
    }
    wgmma_commit();
    const float factors[2] = {reader.factor(0, first), reader.factor(1, first)};
    wgmma_wait<0>();
    pin(partial);
#pragma unroll
    for (int i = 0; i < BLOCK_M / 2; ++i) sums[i] = __fmaf_rn(partial[i], factors[i / 2 % 2], sums[i]);
}

template <class Reader>
INLINE void multiply_stepwise(Pipeline &pipe, int stage, Share share, Sums &sums) {
#pragma unroll
    for (int step = 0; step < TEAM_STEPS; ++step) {
        const u32 tokens = wgmma_address(pipe.tokens[stage][share.first_step + step]);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
            Reader reader;
            reader.load({pipe, stage, share.first_step + step, share.pair + 8 * r});
            add_quarters<4>(reader, tokens, 0, sums[r]);
        }
    }
    release(pipe, stage);
}

// Wide scales are rare, so this keeps to few registers and instructions instead of overlapping.
template <class Reader>
INLINE void multiply_wide(Pipeline &pipe, int stage, Share share, Sums &sums) {
#pragma unroll 1
    for (int step = share.first_step; step < share.first_step + TEAM_STEPS; ++step) {
        const u32 tokens = wgmma_address(pipe.tokens[stage][step]);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
            Reader reader;
            reader.load({pipe, stage, step, share.pair + 8 * r});
#pragma unroll
            for (int quarter = 0; quarter < 4; ++quarter) {
                if constexpr (RELATIVE) {
                    add_quarters<1>(reader, tokens, quarter, sums[r]);
                } else {
                    Quarter fragments;
                    reader.template read<true>(quarter, fragments);
                    pin(fragments);
                    wgmma_fence();
                    multiply_quarter<true>(sums[r], fragments, tokens, quarter);
                    wgmma_commit();
                    wgmma_wait<0>();
                }
            }
        }
    }
    release(pipe, stage);
}

// Waits for the wgmmas that still read stage `busy`, if there is one.
INLINE void finish_stage(Pipeline &pipe, int &busy, Sums &sums) {
    if constexpr (STEPWISE) return;
    wgmma_wait<0>();
    pin(sums);
    if (busy >= 0) release(pipe, busy);
    busy = -1;
}

template <class Reader = decltype(make_reader())>
INLINE void multiply_tile(Pipeline &pipe, Slot &slot, int stages, Share share, Sums &sums) {
    int busy = -1;
    pin(sums);
#pragma unroll 1
    for (int i = 0; i < stages; ++i, slot.advance()) {
        // When memory is behind, it needs the last stage's room now, not once the next has arrived.
        if (STEPWISE || !pipe.full[slot.stage].has_ended(slot.parity)) {
            finish_stage(pipe, busy, sums);
            pipe.full[slot.stage].wait(slot.parity);
        }
        if (B::MAY_BE_WIDE && __any_sync(~0u, pipe.wide[slot.stage])) {
            finish_stage(pipe, busy, sums);
            if constexpr (B::MAY_BE_WIDE) multiply_wide<Reader>(pipe, slot.stage, share, sums);
        } else if constexpr (STEPWISE) {
            multiply_stepwise<Reader>(pipe, slot.stage, share, sums);
        } else {
            multiply_overlapped<Reader>(pipe, slot.stage, busy, share, sums);
            busy = slot.stage;
        }
    }
    finish_stage(pipe, busy, sums);
}

INLINE void consume(const Product &p, const Maps &maps, Pipeline &pipe) {
    // Two quads that read whole chunks together must take rows whose swizzles lead to different banks.
    const int quad = lane_index() / 4;
    const int pair =
        warp_index() % WARPS_N * 8 * ROW_TILES + (ARRANGE && BOX_BYTES == 128 ? quad / 2 + quad % 2 * 4 : quad);
    const Share share = {pair, TEAMS > 1 ? warp_index() / WARPS_N * TEAM_STEPS : 0};
    const Scheduler scheduler(p);
    const Steps steps(p);
    Slot slot;
    Tile tile;
    u32 index = cluster_index();
    if (!scheduler.find(index, tile)) return;
    wait_for_earlier_kernels();
    while (true) {
        // Large tiles have no registers to spare for loading the output's scales early, and least need to.
        constexpr bool SPARE = ROW_TILES == 1 || BLOCK_M <= 64;
        PairOutput outputs[ROW_TILES];
        if constexpr (SPARE) make_outputs(p, tile, pair, outputs);
        Sums sums = {};
        multiply_tile(pipe, slot, steps.end - steps.first, share, sums);
        if constexpr (!SPARE) make_outputs(p, tile, pair, outputs);
        if (STAGED && p.staged)
            store_staged(p, tile, maps.out, pipe, pair, outputs, sums, A::GAIN * B::GAIN);
        else
            reduce_and_store<TEAMS>(p, tile, outputs, sums, A::GAIN * B::GAIN, &pipe);

        // The tensor cores are idle now, and the producer has found the next tile long ago.
        if ((index += cluster_count()) >= scheduler.count()) break;
        pipe.full[slot.stage].wait(slot.parity);
        tile = pipe.tiles[slot.stage];
    }
    if constexpr (STAGED) wait_for_stores_to_read();
}

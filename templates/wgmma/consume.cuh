// The consumer warpgroups. Each has ROW_TILES × 64 of the tile's rows of b, and all its tokens.
#pragma once

#include "reduce.cuh"
#include "wgmma/fragments.cuh"

constexpr int ROW_TILES = BLOCK_N / 16 / WARPS;
using Sums = float[ROW_TILES][BLOCK_M / 2];
using Reader = decltype(make_reader());

// FP8 tensor cores keep too few bits for a long sum, and relative weights change their meaning at every step. Then a
// step's sums start from zero, and ordinary fp32 arithmetic adds them up.
constexpr bool STEPWISE = RELATIVE || Compute::BITS == 8;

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

// Decodes some quarters while the tensor cores work on those before. Stage `previous` is released as soon as the last
// wgmma that reads it has ended.
template <class Reader>
INLINE void multiply_overlapped(Pipeline &pipe, int stage, int previous, int pair, Sums &sums) {
    constexpr int TOGETHER = DECODE_K / 32;
    static_assert(STEPWISE || DECODE_K < BLOCK_K, "one batch to a loop would decode into registers that wgmma still reads");
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        const u32 tokens = wgmma_address(pipe.tokens[stage][step]);
        Reader readers[ROW_TILES];
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) readers[r].load({pipe, stage, step, pair + 8 * r});
#pragma unroll
        for (int first = 0; first < 4; first += TOGETHER) {
            Quarter fragments[TOGETHER * ROW_TILES];
#pragma unroll
            for (int i = 0; i < TOGETHER * ROW_TILES; ++i)
                readers[i % ROW_TILES].read({pipe, stage, step, pair + i % ROW_TILES * 8}, first + i / ROW_TILES,
                                            fragments[i]);
            pin(fragments);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < TOGETHER * ROW_TILES; ++i)
                multiply_quarter<true>(sums[i % ROW_TILES], fragments[i], tokens, first + i / ROW_TILES);
            wgmma_commit();
            wgmma_wait<1>();
            if (step == 0 && first == 0 && previous >= 0) release(pipe, previous);
        }
    }
}

// Sums QUARTERS quarters from zero and adds them to `sums`. Meanwhile the tensor cores serve the other warpgroups.
template <int QUARTERS, class Reader>
INLINE void add_quarters(const Rows &rows, const Reader &reader, int first, float (&sums)[BLOCK_M / 2]) {
    const u32 tokens = wgmma_address(rows.pipe.tokens[rows.stage][rows.step]);
    Quarter fragments[QUARTERS];
#pragma unroll
    for (int i = 0; i < QUARTERS; ++i) reader.read(rows, first + i, fragments[i]);
    float partial[BLOCK_M / 2];
    pin(fragments);
    wgmma_fence();
    multiply_quarter<false>(partial, fragments[0], tokens, first);
#pragma unroll
    for (int i = 1; i < QUARTERS; ++i) multiply_quarter<true>(partial, fragments[i], tokens, first + i);
    wgmma_commit();
    const float factors[2] = {reader.factor(0, first), reader.factor(1, first)};
    wgmma_wait<0>();
    pin(partial);
#pragma unroll
    for (int i = 0; i < BLOCK_M / 2; ++i) sums[i] = __fmaf_rn(partial[i], factors[i / 2 % 2], sums[i]);
}

template <class Reader>
INLINE void multiply_stepwise(Pipeline &pipe, int stage, int pair, Sums &sums) {
    const bool wide = RELATIVE && __any_sync(~0u, pipe.wide[stage]);
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
            const Rows rows = {pipe, stage, step, pair + 8 * r};
            Reader reader;
            reader.load(rows);
            if (wide) {
#pragma unroll 1
                for (int quarter = 0; quarter < 4; ++quarter) add_quarters<1>(rows, reader, quarter, sums[r]);
            } else {
                add_quarters<4>(rows, reader, 0, sums[r]);
            }
        }
    }
    release(pipe, stage);
}

template <class Reader>
INLINE void multiply_tile(Pipeline &pipe, Slot &slot, int stages, int pair, Sums &sums) {
    int previous = -1;
    pin(sums);
#pragma unroll 1
    for (int i = 0; i < stages; ++i, slot.advance()) {
        pipe.full[slot.stage].wait(slot.parity);
        if constexpr (STEPWISE)
            multiply_stepwise<Reader>(pipe, slot.stage, pair, sums);
        else
            multiply_overlapped<Reader>(pipe, slot.stage, previous, pair, sums);
        previous = slot.stage;
    }
    if constexpr (!STEPWISE) {
        wgmma_wait<0>();
        pin(sums);
        if (previous >= 0) release(pipe, previous);
    }
}

INLINE void consume(const Product &p, Pipeline &pipe) {
    wait_for_earlier_kernels();
    const int pair = warp_index() * 8 * ROW_TILES + lane_index() / 4;
    const Scheduler scheduler(p);
    const Steps steps(p, BLOCK_K);
    Slot slot;
    Tile tile;
    for (u32 index = blockIdx.x / p.split; scheduler.find(index, tile); index += gridDim.x / p.split) {
        // Large tiles have no registers to spare for loading the output's scales early, and least need to.
        constexpr bool EARLY = ROW_TILES == 1 || BLOCK_M <= 64;
        PairOutput outputs[ROW_TILES];
        if constexpr (EARLY) make_outputs(p, tile, pair, outputs);
        Sums sums = {};
        multiply_tile<Reader>(pipe, slot, steps.end - steps.first, pair, sums);
        if constexpr (!EARLY) make_outputs(p, tile, pair, outputs);
        reduce_and_store<1>(p, tile, outputs, sums, A::GAIN * B::GAIN, &pipe);
    }
}

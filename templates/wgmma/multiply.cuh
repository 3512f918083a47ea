// A consumer warpgroup's two main loops: one whose sums run through all of K, and one that adds them up step by step.
#pragma once

#include "ptx/wgmma.cuh"
#include "wgmma/fragments.cuh"
#include "wgmma/token_factors.cuh"

// Teams of warps take the same rows, and each its own steps of a stage.
enum : int { TEAMS = WARPS / WARPS_N, TEAM_STEPS = STEPS / TEAMS };
using Sums = float[ROW_TILES][BLOCK_M / 2];

// A STEPWISE tile's sums start from zero in each step, WGMMA_TOKENS tokens at a time, and ordinary fp32 arithmetic adds
// them up. That is for FP8 tensor cores, which keep too few bits for a long sum, and for scales that multiply sums.
static_assert(STEPWISE || FAST || !(RELATIVE || same_type<Compute, E4M3> || (B::SCALES_SUMS && !B::ANY_GROUP)));
enum : int { SLICES = BLOCK_M / WGMMA_TOKENS, SLICE_ADDRESS = WGMMA_TOKENS * 128 / 16 };
using Partial = float[WGMMA_TOKENS / 2];

// The first of a consumer thread's pairs of rows.
INLINE int pair_of(int warp, int lane) {
    // Two quads that read whole chunks together must take rows whose swizzles lead to different banks.
    constexpr bool INTERLEAVED = ((ARRANGE && !STEPWISE) || REORDER) && BOX_STEPS == 2;
    const int quad = lane / 4;
    return warp % WARPS_N * 8 * ROW_TILES + (INTERLEAVED ? quad / 2 + quad % 2 * 4 : quad);
}

// The same, worked out anew: the largest tiles have no register to keep it in through the main loop.
INLINE int pair_again() {
    const u32 thread = opaque(threadIdx.x);
    return pair_of(thread / 32, thread % 32);
}

// A thread's part of every stage.
struct Share {
    int pair, first_step;
    WgmmaAddress first_tokens; // of that step in stage 0. With SWAP the weights take their place

    INLINE WgmmaAddress tokens(int stage) const {
        return first_tokens + stage * u32((SWAP ? sizeof(Pipeline::weights[0]) : sizeof(Pipeline::tokens[0])) / 16);
    }
};

INLINE void release(Pipeline &pipe, int stage) {
    if (lane_index() == 0) pipe.empty[stage].arrive();
}

INLINE bool has_wide_scales(const Pipeline &pipe, int stage) {
    return MAY_BE_WIDE && __any_sync(~0u, pipe.wide[stage]);
}

template <bool ADD, int COUNT>
INLINE void multiply_quarter(float (&sums)[COUNT], const Quarter &fragments, WgmmaAddress tokens, int quarter) {
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
        const int byte = 32 * (quarter * FRAGMENTS + i);
        const WgmmaAddress address = tokens + (byte / 128 * BLOCK_M * 128 + byte % 128) / 16;
        if (ADD || i > 0)
            wgmma<true>(sums, fragments[i], address);
        else
            wgmma<false>(sums, fragments[i], address);
    }
}

// Decodes a batch of quarters while the tensor cores work on the batch before. Stage `previous` is released as soon as
// the last wgmma that reads it has ended. Returns false, and multiplies nothing, if the stage has a wide scale.
template <class Reader, int COUNT>
INLINE bool multiply_overlapped(Pipeline &pipe, int stage, int previous, Share share, float (&sums)[ROW_TILES][COUNT]) {
    constexpr int BATCH = DECODE_K / 32;
    static_assert(STEPWISE || BATCH < 4 * TEAM_STEPS,
                  "a lone batch would decode into registers that wgmma still reads");
    const WgmmaAddress tokens = share.tokens(stage);
    Reader readers[ROW_TILES];
    const auto load = [&](int step) {
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) readers[r].load({pipe, stage, share.first_step + step, share.pair + 8 * r});
    };
    const int wide = MAY_BE_WIDE ? opaque(pipe.wide[stage]) : 0;
    load(0);
#pragma unroll
    for (int first = 0; first < 4 * TEAM_STEPS; first += BATCH) {
        Quarter fragments[BATCH * ROW_TILES];
#pragma unroll
        for (int i = 0; i < BATCH * ROW_TILES; ++i)
            readers[i % ROW_TILES].template read<false>(first % 4 + i / ROW_TILES, fragments[i]);
        pin(fragments);
        if (MAY_BE_WIDE && first == 0 && __any_sync(~0u, wide)) return false; // only now, so that nothing waits for it
        if (const int next = first + BATCH; next % 4 == 0 && next < 4 * TEAM_STEPS) load(next / 4);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < BATCH * ROW_TILES; ++i)
            multiply_quarter<true>(sums[i % ROW_TILES], fragments[i], tokens, first + i / ROW_TILES);
        wgmma_commit();
        wgmma_wait<1>();
        if (first == 0 && previous >= 0) release(pipe, previous);
    }
    return true;
}

template <class Factors>
INLINE void add_partial(Partial &partial, const float (&factors)[2], const Factors &of_tokens, float *sums) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < WGMMA_TOKENS / 2; ++i) sums[i] = of_tokens.add(sums[i], partial[i], i, factors[i / 2 % 2]);
    pin(*reinterpret_cast<Partial *>(sums));
}

// A batch is one slice of the tokens for one row tile in one step, or in one of the step's groups of int4. Each is
// added up while the next is multiplied. `first` comes loaded for the stage's first batch. It is left loaded for the
// next stage's, if this returns true.
template <class Factors, class Reader, int TILES, int COUNT>
INLINE bool multiply_stepwise(Pipeline &pipe, Slot &slot, Share share, Reader &first, float (&sums)[TILES][COUNT]) {
    constexpr int SLICES = 2 * COUNT / WGMMA_TOKENS, GROUP_QUARTERS = 4 / STEP_GROUPS;
    constexpr int LOADS = TEAM_STEPS * TILES, PER_LOAD = SLICES * STEP_GROUPS, BATCHES = LOADS * PER_LOAD;
    // Fragments of 16 bits take many registers, and blocks that share an SM have few. Where no other batch needs the
    // fragments, waiting for each half of them frees its registers.
    constexpr bool IN_HALVES = Compute::BITS == 16 && RESIDENT > 1 && PER_LOAD == 1;
    const int stage = slot.stage;
    const WgmmaAddress tokens = share.tokens(stage);
    Partial partials[2];

    // An FP8Reader's registers are the very ones that wgmma reads, so no reader is loaded again before the last wait.
    Reader readers[LOADS];
    readers[0] = first;
    Quarter fragments[LOADS][4];
    float factors[BATCHES / SLICES][2];
    const auto token_factors = [&](int batch) {
        return Factors(pipe, stage, share.first_step + batch / PER_LOAD / TILES, batch % SLICES * WGMMA_TOKENS);
    };
    const auto add = [&](int batch, const Factors &of_tokens) {
        add_partial(partials[batch % 2], factors[batch / SLICES], of_tokens,
                    sums[batch / PER_LOAD % TILES] + batch % SLICES * WGMMA_TOKENS / 2);
    };
    const auto commit_and_add_previous = [&](int batch) {
        wgmma_commit();
        if (batch == 0) return;
        const Factors of_tokens = token_factors(batch - 1);
        wgmma_wait<1>();
        add(batch - 1, of_tokens);
    };
#pragma unroll
    for (int batch = 0; batch < BATCHES; ++batch) {
        const int slice = batch % SLICES, group = batch % PER_LOAD / SLICES, rows = batch / PER_LOAD;
        const int step = rows / TILES, first_quarter = group * GROUP_QUARTERS;
        const WgmmaAddress address = tokens + step * sizeof pipe.tokens[0][0] / 16 + slice * SLICE_ADDRESS;
        Reader &reader = readers[rows];
        if (batch % PER_LOAD == 0 && batch > 0)
            reader.load({pipe, stage, share.first_step + step, share.pair + 8 * (rows % TILES)});
#pragma unroll
        for (int i = first_quarter; i < first_quarter + GROUP_QUARTERS; ++i) {
            if (slice == 0) {
                reader.template read<false>(i, fragments[rows][i]);
                pin(fragments[rows][i]);
            }
            // A fence must follow whatever writes the registers that wgmma reads.
            if (i == first_quarter || ((RELATIVE || Compute::BITS == 16) && slice == 0)) wgmma_fence();
            if (i == first_quarter)
                multiply_quarter<false>(partials[batch % 2], fragments[rows][i], address, i);
            else
                multiply_quarter<true>(partials[batch % 2], fragments[rows][i], address, i);
            if (i == (IN_HALVES ? 1 : first_quarter + GROUP_QUARTERS - 1)) commit_and_add_previous(batch);
        }
        if constexpr (IN_HALVES) {
            wgmma_commit();
            wgmma_wait<1>();
        }
        if (slice == 0) { // only int4's reader has more than one group
            factors[batch / SLICES][0] = PEAK_UNITS ? 1 : reader.factor(2 * group);
            factors[batch / SLICES][1] = PEAK_UNITS ? 1 : reader.factor(2 * group + 1);
        }
    }

    // Asking for the next stage and reading its weights take as long as a batch, so both overlap the last.
    const Factors of_tokens = token_factors(BATCHES - 1);
    slot.advance();
    const bool arrived = pipe.full[slot.stage].has_ended(slot.parity);
    const bool ready = MAY_BE_WIDE ? __all_sync(~0u, arrived && !pipe.wide[slot.stage]) : arrived;
    wgmma_wait<0>();
    if (ready) first.load({pipe, slot.stage, share.first_step, share.pair});
    release(pipe, stage);
    add(BATCHES - 1, of_tokens);
    return ready;
}

template <class Reader, class TileSums>
INLINE void overlapped_until_wide(Pipeline &pipe, Slot &slot, int &k_block, int end, Share share, TileSums &sums) {
    int busy = -1; // the stage that wgmmas still read
    const auto finish_stage = [&] {
        wgmma_wait<0>();
        pin(sums);
        if (busy >= 0) release(pipe, busy);
        busy = -1;
    };
    pin(sums);
#pragma unroll 1
    for (; k_block < end; ++k_block, slot.advance()) {
        // When memory is behind, it needs the last stage's room now, not once the next has arrived.
        if (!pipe.full[slot.stage].has_ended(slot.parity)) {
            finish_stage();
            pipe.full[slot.stage].wait(slot.parity);
        }
        if (!multiply_overlapped<Reader>(pipe, slot.stage, busy, share, sums)) break;
        busy = slot.stage;
    }
    finish_stage();
}

template <class Reader, class Factors = TokenFactors, class TileSums>
INLINE void stepwise_until_wide(Pipeline &pipe, Slot &slot, int &k_block, int end, Share share, TileSums &sums) {
    Reader reader;
#pragma unroll 1
    for (bool loaded = false; k_block < end; ++k_block) {
        if (!loaded) {
            pipe.full[slot.stage].wait(slot.parity);
            if (has_wide_scales(pipe, slot.stage)) return;
            reader.load({pipe, slot.stage, share.first_step, share.pair});
        }
        loaded = multiply_stepwise<Factors>(pipe, slot, share, reader, sums);
    }
}

// Multiplies stages from `k_block` on, up to `end` or to one with a wide scale, which has then arrived. It takes as
// many tokens as there are sums for.
template <class Reader, class TileSums>
INLINE void multiply_until_wide(Pipeline &pipe, Slot &slot, int &k_block, int end, Share share, TileSums &sums) {
    if constexpr (STEPWISE)
        stepwise_until_wide<Reader>(pipe, slot, k_block, end, share, sums);
    else
        overlapped_until_wide<Reader>(pipe, slot, k_block, end, share, sums);
}

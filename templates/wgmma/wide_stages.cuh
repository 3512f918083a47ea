// How a consumer warpgroup multiplies a stage in which a scale is wide: outside the range of the quick way to decode.
#pragma once

#include "wgmma/int4_reader.cuh"
#include "wgmma/multiply.cuh"

enum : int { WIDE_TURNS = REORDER ? 16 : 4 }; // to a step: see ReorderedReader

// Waits for each stage from `first` to `end`, and calls multiply(stage, k_block), which releases it.
template <class Multiply>
INLINE void for_each_stage(Pipeline &pipe, Slot &slot, int first, int end, Multiply multiply) {
#pragma unroll 1
    for (int k_block = first; k_block < end; ++k_block, slot.advance()) {
        pipe.full[slot.stage].wait(slot.parity);
        multiply(slot.stage, k_block);
    }
}

// Of a stage.
INLINE WgmmaAddress tokens_of_quarter(Pipeline &pipe, int stage, int quarter) {
    constexpr int BYTES = 32 * FRAGMENTS, PER_BOX = 128 / BYTES;
    return wgmma_address(pipe.tokens[stage][quarter / 4][quarter % 4 / PER_BOX]) + quarter % PER_BOX * BYTES / 16;
}

INLINE void multiply_and_wait(Partial &partial, const Quarter &fragments, WgmmaAddress tokens) {
    wgmma_fence();
    multiply_quarter<false>(partial, fragments, tokens, 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin(partial);
}

// Multiplies the team's part of a stage one quarter at a time, and gives `add` each partial sum with its quarter of the
// stage, its row tile and slice, and the reader's factors. This is rare, so it keeps to few registers and instructions.
template <class Reader, class Add>
INLINE void multiply_quarterwise(Pipeline &pipe, int stage, Share share, int tile_tokens, Add add) {
#pragma unroll 1
    for (int turn = WIDE_TURNS * share.first_step; turn < WIDE_TURNS * (share.first_step + TEAM_STEPS); ++turn) {
        const int quarter = turn / WIDE_TURNS * 4 + turn % 4;
        const WgmmaAddress tokens = tokens_of_quarter(pipe, stage, quarter);
#pragma unroll
        for (int r = 0; r < ROW_TILES; ++r) {
            Reader reader;
            reader.load({pipe, stage, quarter / 4, share.pair + 8 * r});
            reader.bring_first(turn % WIDE_TURNS);
            Quarter fragments;
            reader.template read<false>(0, fragments);
            pin(fragments);
#pragma unroll
            for (int slice = 0; slice < SLICES; ++slice) {
                // Leaving early also keeps ptxas to one set of partial sums.
                if (slice > 0 && slice * WGMMA_TOKENS >= tile_tokens) break;
                Partial partial;
                multiply_and_wait(partial, fragments, tokens + slice * SLICE_ADDRESS);
                const float factors[2] = {reader.factor(0), reader.factor(1)};
                add(quarter, r, slice, partial, factors);
            }
        }
    }
    release(pipe, stage);
}

// One slice of the tokens by one row tile, in a stage with a wide scale. Only where a row's step has one are its blocks
// added apart. Other steps are summed as in any stage, so no bit depends on which rows and steps share one. That takes
// more code than multiply_quarterwise.
template <class Reader>
INLINE void multiply_slice_in_order(Pipeline &pipe, int stage, Share share, int r, int slice, float *sums) {
    Partial partial = {};
#pragma unroll 1
    for (int turn = WIDE_TURNS * share.first_step; turn < WIDE_TURNS * (share.first_step + TEAM_STEPS); ++turn) {
        const int quarter = turn / WIDE_TURNS * 4 + turn % 4;
        Reader reader;
        reader.load({pipe, stage, quarter / 4, share.pair + 8 * r});
        bool ends[2];
        reader.bring_first_in_order(turn % WIDE_TURNS, ends);
        Quarter fragments;
        reader.template read<false>(0, fragments);
        pin(fragments);
        pin(partial);
        wgmma_fence();
        multiply_quarter<true>(partial, fragments, tokens_of_quarter(pipe, stage, quarter) + slice * SLICE_ADDRESS, 0);
        wgmma_commit();
        wgmma_wait<0>();
        pin(partial);
        const TokenFactors of_tokens(pipe, stage, quarter / 4, slice * WGMMA_TOKENS);
#pragma unroll
        for (int i = 0; i < WGMMA_TOKENS / 2; ++i) {
            if (!ends[i / 2 % 2]) continue;
            sums[i] = of_tokens.add(sums[i], partial[i], i, reader.factor(i / 2 % 2));
            partial[i] = 0;
        }
    }
}

// For a stage with a wide scale.
template <class Reader>
INLINE void multiply_wide(Pipeline &pipe, int stage, Share share, Sums &sums) {
    if constexpr (RELATIVE && BATCH_INVARIANT) {
#pragma unroll
        for (int i = 0; i < ROW_TILES * SLICES; ++i)
            multiply_slice_in_order<Reader>(pipe, stage, share, i / SLICES, i % SLICES,
                                            sums[i / SLICES] + i % SLICES * WGMMA_TOKENS / 2);
        release(pipe, stage);
    } else if constexpr (RELATIVE) {
        const auto add = [&](int quarter, int r, int slice, Partial &partial, const float(&factors)[2]) {
            const TokenFactors of_tokens(pipe, stage, quarter / 4, slice * WGMMA_TOKENS);
            add_partial(partial, factors, of_tokens, sums[r] + slice * WGMMA_TOKENS / 2);
        };
        multiply_quarterwise<Reader>(pipe, stage, share, BLOCK_M, add);
    } else {
        constexpr int TURNS = B::ANY_GROUP ? WIDE_INT4_TURNS : 1; // at each step
#pragma unroll 1
        for (int turn = 0; turn < TURNS * TEAM_STEPS; ++turn) {
            const int step = share.first_step + turn / TURNS;
            const WgmmaAddress tokens = wgmma_address(pipe.tokens[stage][step]);
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                Reader reader;
                reader.load({pipe, stage, step, share.pair + 8 * r});
                if constexpr (B::ANY_GROUP) reader.begin_wide_turn(turn % TURNS, sums[r]);
#pragma unroll
                for (int quarter = 0; quarter < 4; ++quarter) {
                    Quarter fragments;
                    reader.template read<true>(quarter, fragments);
                    pin(fragments);
                    wgmma_fence();
                    multiply_quarter<true>(sums[r], fragments, tokens, quarter);
                    wgmma_commit();
                    wgmma_wait<0>();
                }
                if constexpr (B::ANY_GROUP) reader.end_wide_turn(sums[r]);
            }
        }
        release(pipe, stage);
    }
}

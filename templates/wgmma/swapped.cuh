// With SWAP, tokens are wgmma's operand in registers, and E4M3 weights its operand in shared memory. A thread then has
// sums for two tokens, where otherwise it has them for a quarter of the tile's. So each step it loads two of the
// tokens' block scales instead of dozens, which would take as much of shared memory's time as the tokens themselves.
//
// A warp has 16 tokens, and all the tile's rows of b in the order of a stage: the first of each pair, then the second.
#pragma once

#include "wgmma/job_loop.cuh"
#include "wgmma/swapped_output.cuh"
#include "wgmma/wide_stages.cuh"

static_assert(!SWAP || ((FOLDED || EXPAND) && BLOCK_M == 16 * WARPS && STEPS == 1 && WGMMA_TOKENS == 64));

// In place of a reader of weights.
struct SwappedReader : LoadedQuarters {
    // What stands for the pair: where the lane's row for load_matrices begins among a stage's tokens, in bytes. The
    // swizzle makes each next quarter one exclusive or away.
    static INLINE int own_place() {
        const u32 token = threadIdx.x / 32 * 16 + lane_index() % 16;
        return opaque(token * 128 + swizzled<128>(token, lane_index() / 16));
    }

    INLINE void load(const Rows &rows) {
        const u8 *tokens = reinterpret_cast<const u8 *>(rows.pipe.tokens[rows.stage]);
#pragma unroll
        for (int i = 0; i < 4; ++i) load_matrices(quarters[i][0], tokens + (rows.pair ^ 32 * i));
    }

    INLINE float factor(int) const { return 1; }
};

// In place of TokenFactors, for the 64 rows of a stage's weights from `first` on.
class SwappedFactors {
  public:
    INLINE SwappedFactors(Pipeline &pipe, int stage, int, int first) {
        const int plane = Epilogue::HALVES_APART ? first / PAIRS : first % PAIRS / 64;
#pragma unroll
        for (int i = 0; i < 2; ++i)
            factors[i] = factors_of(pipe, stage)[plane % FACTOR_PLANES][first_own_token() + 8 * i];
    }

    INLINE float of_sum(int i) const { return factors[i / 2 % 2]; }
    INLINE float add(float sum, float partial, int i, float) const { return __fmaf_rn(partial, of_sum(i), sum); }

  private:
    float factors[2];
};

// For a stage of expanded weights in a tile with a wide row: see fp8_rows.cuh. Each block of 32 is added with its own
// unit, so the sums have their true size. This is rare, so it keeps to few registers and instructions.
template <class Reader>
INLINE void multiply_swapped_blockwise(const Product &p, const Tile &tile, Pipeline &pipe, int stage, int k_block,
                                       Share share, SwappedSums &sums) {
    const SwappedFactors of_tokens(pipe, stage, 0, 0);
#pragma unroll 1
    for (int quarter = 0; quarter < 4; ++quarter) {
        Reader reader;
        reader.load({pipe, stage, 0, share.pair});
        reader.bring_first(quarter);
        Quarter fragments;
        reader.template read<false>(0, fragments);
        pin(fragments);
#pragma unroll
        for (int first = 0; first < BLOCK_N; first += WGMMA_TOKENS) {
            Partial partial;
            multiply_and_wait(partial, fragments, share.tokens(stage) + (128 * first + 32 * quarter) / 16);
            const auto unit_of = [&](int index) {
                const i64 row = weight_index(p, tile, (first + index) % PAIRS, first / PAIRS);
                return unit_of_block(p, p.b_block_scales, row, 4 * k_block + quarter);
            };
            float *own = sums[0] + first / 2;
            with_units<WGMMA_TOKENS / 2, EXPAND>(unit_of, [&](int i, float unit) {
                own[i] = add_scaled(own[i], partial[i], of_tokens.of_sum(i), unit);
            });
            pin(sums);
        }
    }
    release(pipe, stage);
}

// In place of consume().
template <class Reader = SwappedReader>
INLINE void consume_swapped(const Product &p, const Sharing &sharing, Pipeline &pipe) {
    const Share share = {Reader::own_place(), 0, wgmma_address(pipe.weights[0])};
    const Scheduler scheduler(p);
    for_each_job(p, sharing, scheduler, pipe, [&](const Work &work, Slot &slot) {
        SwappedSums sums = {};
        const bool blockwise = EXPAND && work.wide_rows;
        int k_block = work.k_blocks.first;
        if (blockwise) {
            for_each_stage(pipe, slot, k_block, work.k_blocks.end, [&](int stage, int block) {
                multiply_swapped_blockwise<Reader>(p, work.tile, pipe, stage, block, share, sums);
            });
        } else {
            stepwise_until_wide<Reader, SwappedFactors>(pipe, slot, k_block, work.k_blocks.end, share, sums);
        }

        const Jobs jobs(p, sharing, scheduler);
        if (completes_tile(p, sharing, jobs, jobs.at(p, work.turn), work.turn, sums))
            SwappedOutput(p, work.tile, EXPAND && !blockwise).store(p, work.tile, sums, A::GAIN * B::GAIN);
    });
}

// Weights that go from global memory straight to the registers of mma.sync.
#pragma once

#include "product/warp_mma.cuh"

// One thread's share of a step: a chunk of each of its rows.
template <int ROW_TILES>
struct Slice {
    enum : int { LOADS = B::BITS / 4 };
    uint4 words[2 * ROW_TILES][LOADS];
    u32 scales[2 * ROW_TILES];

    // Past K it reads the row's last chunk again, which meets the tokens' zeros.
    INLINE void load(const Product &p, const MatrixB (&rows)[2 * ROW_TILES], int step) {
        const u32 chunk = 4 * step + lane_index() % 4, last = u32(p.k) / (32 / LOADS) - 1;
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i) words[r][i] = load_once(rows[r].byte(0, 16 * min(LOADS * chunk + i, last)));
            scales[r] = rows[r].chunk_scales(0, min(chunk, last));
        }
    }

    // tokens(run, i) gives the TokenPairs that meet part i of the chunk.
    template <class Tokens, int COUNT>
    INLINE void multiply(Tokens tokens, float (&sums)[ROW_TILES][COUNT]) const {
        u32 multipliers[2 * ROW_TILES], wide = 0;
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r) {
            multipliers[r] = B::multipliers<Compute>(scales[r]);
            wide |= B::wide_bits(multipliers[r]);
        }
        if (B::MAY_BE_WIDE && __any_sync(~0u, wide))
            multiply<B::MAY_BE_WIDE>(multipliers, tokens, sums);
        else
            multiply<false>(multipliers, tokens, sums);
    }

  private:
    template <bool WIDE, class Tokens, int COUNT>
    INLINE void multiply(const u32 *multipliers, Tokens tokens, float (&sums)[ROW_TILES][COUNT]) const {
        constexpr int RUNS = COUNT / 4;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            TokenPairs pairs[RUNS];
#pragma unroll
            for (int run = 0; run < RUNS; ++run) pairs[run] = tokens(run, i);
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                u32 weights[2][4];
#pragma unroll
                for (int half = 0; half < 2; ++half)
                    decode_weights<WIDE>(&words[2 * r + half][0].x, i, multipliers[2 * r + half], weights[half]);
#pragma unroll
                for (int run = 0; run < RUNS; ++run) multiply_octets(&sums[r][4 * run], weights, pairs[run]);
            }
        }
    }
};

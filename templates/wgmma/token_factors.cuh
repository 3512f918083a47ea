// The fp32 block scales of tokens, which multiply each step's sums. Where all of a tile's rows share a scale of b, or
// all its gates one and all its ups another, the producers fold that in. A consumer then has one FMA for each sum.
#pragma once

#include "wgmma/pipeline.cuh"

static_assert(!TOKEN_FACTORS || (has_scales<A, F32> && A::BLOCK == STEP && A::SCALE_ROWS == 1 && !ROUNDED));

// Where there are two planes, they are for the two rows of a pair. With SWAP they may instead be for the two blocks of
// b that a tile spans.
using StageFactors = float[FACTOR_PLANES][STEPS * BLOCK_M];
static_assert(!TOKEN_FACTORS || sizeof(Pipeline) + STAGES * sizeof(StageFactors) <= SHARED_BYTES);

// They lie after the Pipeline.
INLINE StageFactors &factors_of(Pipeline &pipe, int stage) {
    return reinterpret_cast<StageFactors *>(&pipe + 1)[stage];
}

// The steps of a stage that lie past K meet zeros, and take the last step's scales.
INLINE int step_within_k(const Product &p, int k_block, int step) {
    return min(k_block * STEPS + step, (p.k - 1) / STEP);
}

// A producer warp's share of a stage's factors, on its way. SHARES warps take turns at each 32.
template <int SHARES>
class LoadedFactors {
  public:
    INLINE LoadedFactors(const Product &p, const Tile &tile, int k_block, int warp) : first(32 * warp + lane_index()) {
        if constexpr (!TOKEN_FACTORS) return;
        const MatrixA a(p.a, tile.a_matrix);
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const int token = min(int(index(i) % BLOCK_M), tile.tokens - 1);
            const u8 *row = a.scale(row_of_token(p, tile.first_token + token), 0);
            const int step = step_within_k(p, k_block, STEPS == 1 ? 0 : index(i) / BLOCK_M);
            of_tokens[i] = *reinterpret_cast<const float *>(row + step * p.a_scale_column_stride);
        }
        // Lane 2s + i has the scale of step s for plane i.
        if constexpr (FOLDED) {
            const u32 plane = lane_index() % FACTOR_PLANES, step = step_within_k(p, k_block, lane_index() / 2 % STEPS);
            const u32 row = weight_row(p, tile, Epilogue::HALVES_APART ? 0 : plane * PAIRS / 2, plane);
            of_weights =
                *reinterpret_cast<const float *>(MatrixB(p.b, tile.b_matrix).scale(row / B::SCALE_ROWS, 4 * step));
        }
    }

    INLINE void store(Pipeline &pipe, int stage) const {
        if constexpr (!TOKEN_FACTORS) return;
#pragma unroll
        for (int i = 0; i < COUNT * FACTOR_PLANES; ++i) {
            const u32 at = index(i / FACTOR_PLANES), half = i % FACTOR_PLANES;
            float factor = of_tokens[i / FACTOR_PLANES];
            if constexpr (FOLDED) factor *= __shfl_sync(~0u, of_weights, (STEPS == 1 ? 0 : at / BLOCK_M * 2) + half);
            if (at < STEPS * BLOCK_M) factors_of(pipe, stage)[half][at] = factor;
        }
    }

  private:
    enum : int { COUNT = TOKEN_FACTORS ? ceil_div(STEPS * BLOCK_M, 32 * SHARES) : 1 };

    u32 first;
    float of_tokens[COUNT], of_weights;

    INLINE u32 index(int i) const { return first + i * 32 * SHARES; }
};

// A consumer's factors for the sums of one wgmma, from token `first` of a step on. Without TOKEN_FACTORS they are ones.
class TokenFactors {
  public:
    INLINE TokenFactors(Pipeline &pipe, int stage, int step, int first) {
#pragma unroll
        for (int i = 0; TOKEN_FACTORS && i < FACTOR_PLANES * RUNS; ++i) {
            const float *run = &factors_of(pipe, stage)[i / RUNS][step * BLOCK_M + first + i % RUNS * 8];
            factors[i / RUNS][i % RUNS] = reinterpret_cast<const float2 *>(run)[lane_index() % 4];
        }
    }

    // Adds sum i of a partial product, times this and the factor of its row.
    INLINE float add(float sum, float partial, int i, float of_row) const {
        if constexpr (!TOKEN_FACTORS) return __fmaf_rn(partial, of_row, sum);
        const float2 two = factors[i / 2 % FACTOR_PLANES][i / 4];
        const float of_token = i % 2 ? two.y : two.x;
        if constexpr (PEAK_UNITS) return __fmaf_rn(partial * of_row, of_token, sum); // of_row is 1 unless it is wide
        return ROW_FACTORS || RELATIVE ? __fmaf_rn(partial * of_token, of_row, sum) : __fmaf_rn(partial, of_token, sum);
    }

  private:
    enum : int { RUNS = WGMMA_TOKENS / 8 };
    float2 factors[FACTOR_PLANES][RUNS];
};

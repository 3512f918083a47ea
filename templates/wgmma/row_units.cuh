// The main loop where an operand is mxfp4 that fp8_rows.cuh has rewritten. Sums are in units of its rows for as long as
// nothing is wide. From then on they have their true size, and each block of 32 is added with its own scales.
//
// The units and scales of a tile's rows are read whether or not the rows exist: the workspace has room for that.
#pragma once

#include "wgmma/multiply.cuh"

// A thread's first token and its rows of b, among those of all matrices.
struct OwnRows {
    i64 token, weights[ROW_TILES][2];

    INLINE OwnRows(const Product &p, const Tile &tile, int pair)
        : token(i64(tile.a_matrix) * p.m + tile.first_token + opaque(lane_index()) % 4 * 2) {
#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES; ++i)
            weights[i / 2][i % 2] = i64(tile.b_matrix) * p.n + weight_row(p, tile, pair + i / 2 * 8, i % 2);
    }
};

INLINE void apply_units(const Product &p, const OwnRows &rows, Sums &sums) {
    const auto unit = [](const tj_operand &of, i64 row) { return reinterpret_cast<const float *>(of.scales)[row]; };
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        const float weights[2] = {EXPAND ? unit(p.b, rows.weights[r][0]) : 1,
                                  EXPAND ? unit(p.b, rows.weights[r][1]) : 1};
#pragma unroll
        for (int i = 0; i < BLOCK_M / 2; ++i)
            sums[r][i] =
                sums[r][i] * (TOKEN_UNITS ? unit(p.a, rows.token + i / 4 * 8 + i % 2) : 1) * weights[i / 2 % 2];
    }
}

// The smaller factor goes first: that is exact, even among subnormals, and cannot overflow.
INLINE float add_scaled(float sum, float partial, float x, float y) {
    return __fmaf_rn(partial * (x < y ? x : y), x < y ? y : x, sum);
}

template <class Reader>
INLINE void multiply_blockwise(const Product &p, const Tile &tile, Pipeline &pipe, int stage, int k_block, Share share,
                               Sums &sums) {
    const auto unit = [](const u8 *scale) { return e8m0_to_float(*scale) * 0x1p-6f; };
    multiply_quarterwise<Reader>(
        pipe, stage, share, [&](int quarter, int r, int part, Partial &partial, const float(&factors)[2]) {
            const OwnRows rows(p, tile, opaque(share.pair));
            const u32 columns = p.k / 32, column = min(k_block * (BLOCK_K / 32) + quarter, columns - 1);
            float weights[2];
#pragma unroll
            for (int half = 0; half < 2; ++half)
                weights[half] =
                    EXPAND ? unit(p.b_block_scales + rows.weights[r][half] * columns + column) : factors[half];
            const u8 *scale = p.a_block_scales + (rows.token + part * WGMMA_M) * columns + column;
#pragma unroll
            for (int i = 0; i < WGMMA_M / 2; i += i % 2 ? 3 : 1) {
                const float token = TOKEN_UNITS ? unit(scale) : 1;
                scale = opaque(scale + (i % 2 ? 7 * columns : columns));
                float *own = sums[r] + part * WGMMA_M / 2 + i;
#pragma unroll
                for (int half = 0; half < 2; ++half)
                    own[2 * half] = add_scaled(own[2 * half], partial[i + 2 * half], token, weights[half]);
            }
            pin(sums);
        });
}

template <class Reader>
INLINE void multiply_tile_in_units(const Product &p, const Tile &tile, bool wide_rows, Pipeline &pipe, Slot &slot,
                                   Steps steps, Share share, Sums &sums) {
    int k_block = steps.first;
    multiply_until_wide<Reader>(pipe, slot, k_block, wide_rows ? k_block : steps.end, share, sums);
    apply_units(p, OwnRows(p, tile, share.pair), sums);
#pragma unroll 1
    for (; k_block < steps.end; ++k_block, slot.advance()) {
        pipe.full[slot.stage].wait(slot.parity);
        multiply_blockwise<Reader>(p, tile, pipe, slot.stage, k_block, share, sums);
    }
}

// The main loop where an operand is mxfp4 that fp8_rows.cuh has rewritten. Sums are in units of its rows for as long as
// no weight is wide. From then on they have their true size, and each block of 32 is added with its own scales.
#pragma once

#include "wgmma/wide_tokens.cuh"

INLINE void apply_units(const Product &p, const Tile &tile, int pair, Sums &sums) {
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        const auto weight = [&](int half) {
            return EXPAND ? unit_of_row(p.b, weight_index(p, tile, pair + 8 * r, half)) : 1;
        };
        const float weights[2] = {weight(0), weight(1)};
        with_units<BLOCK_M / 2, TOKEN_UNITS>(
            [&](int token) { return unit_of_row(p.a, token_index(p, tile, token)); },
            [&](int i, float unit) { sums[r][i] = sums[r][i] * weights[i / 2 % 2] * unit; });
    }
}

template <class Reader>
INLINE void multiply_blockwise(const Product &p, const Tile &tile, Pipeline &pipe, int stage, int k_block, Share share,
                               Sums &sums) {
    const auto add = [&](int quarter, int r, int slice, Partial &partial, const float(&factors)[2]) {
        const int block = k_block * (BLOCK_K / 32) + quarter, pair = pair_again() + 8 * r;
        const auto weight = [&](int half) {
            return EXPAND ? unit_of_block(p, p.b_block_scales, weight_index(p, tile, pair, half), block)
                          : factors[half];
        };
        const auto token = [&](int index) {
            return unit_of_block(p, p.a_block_scales, token_index(p, tile, slice * WGMMA_TOKENS + index), block);
        };
        const float weights[2] = {weight(0), weight(1)};
        float *own = sums[r] + slice * WGMMA_TOKENS / 2;
        with_units<WGMMA_TOKENS / 2, TOKEN_UNITS>(
            token, [&](int i, float unit) { own[i] = add_scaled(own[i], partial[i], unit, weights[i / 2 % 2]); });
        pin(sums);
    };
    multiply_quarterwise<Reader>(pipe, stage, share, tile.tokens, add);
}

template <class Reader>
INLINE void multiply_tile_in_units(const Product &p, const Tile &tile, bool wide_rows, Pipeline &pipe, Slot &slot,
                                   KBlocks k_blocks, Share share, Sums &sums) {
    const u32 wide_runs = wide_rows ? runs_with_wide_tokens(p, tile) : 0;
    const int end_in_units = wide_rows && has_wide_weights(p, tile) ? k_blocks.first : k_blocks.end;
    WideSums wide_sums;
    wide_sums.clear(wide_runs);

    // With wide tokens, their loop and the main one take turns at each stage.
    int k_block = k_blocks.first;
#pragma unroll 1
    while (k_block < end_in_units) {
        if (wide_runs) {
            pipe.full[slot.stage].wait(slot.parity);
            if (has_wide_scales(pipe, slot.stage)) break;
            wide_sums.add_stage<Reader>(p, tile, wide_runs, pipe, slot.stage, k_block, share);
        }
        multiply_until_wide<Reader>(pipe, slot, k_block, wide_runs ? k_block + 1 : end_in_units, share, sums);
        if (!wide_runs) break;
    }
    apply_units(p, tile, pair_again(), sums);
    if (wide_runs) wide_sums.replace_in(p, tile, wide_runs, sums);
    for_each_stage(pipe, slot, k_block, k_blocks.end,
                   [&](int stage, int block) { multiply_blockwise<Reader>(p, tile, pipe, stage, block, share, sums); });
}

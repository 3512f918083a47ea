// The main loop where an operand is mxfp4 that fp8_rows.cuh has rewritten. Sums are in units of its rows for as long as
// nothing is wide. From then on they have their true size, and each block of 32 is added with its own scales.
#pragma once

#include "wgmma/multiply.cuh"

// Rows among those of all matrices. Past the tile's last token, it is that one.
INLINE i64 token_index(const Product &p, const Tile &tile, int token) {
    return i64(tile.a_matrix) * p.m + tile.first_token + min(token, tile.tokens - 1);
}

INLINE i64 weight_index(const Product &p, const Tile &tile, int pair, int half) {
    return i64(tile.b_matrix) * p.n + weight_row(p, tile, pair, half);
}

INLINE float unit_of_row(const tj_operand &of, i64 index) { return reinterpret_cast<const float *>(of.scales)[index]; }

INLINE float unit_of_block(const Product &p, const u8 *scales, i64 index, int block) {
    const u32 blocks = u32(p.k) / 32;
    return e8m0_to_float(scales[index * blocks + min(block, blocks - 1)]) * 0x1p-6f;
}

// Whether some row of the tile has no unit.
INLINE bool has_wide_rows(const Product &p, const Tile &tile) {
    if constexpr (!TOKEN_UNITS && !EXPAND) return false;
    const int lane = opaque(lane_index());
    bool wide = false;
#pragma unroll
    for (int i = lane; i - lane < BLOCK_M && TOKEN_UNITS; i += 32)
        wide |= unit_of_row(p.a, token_index(p, tile, i)) < 0;
#pragma unroll
    for (int i = lane; i - lane < BLOCK_N && EXPAND; i += 32)
        wide |= unit_of_row(p.b, weight_index(p, tile, i / 2, i % 2)) < 0;
    return __any_sync(~0u, wide);
}

// Calls use(i, unit) for each of a thread's COUNT sums. A lane loads the unit of one token in 32.
template <int COUNT, class Load, class Use>
INLINE void with_token_units(Load load, Use use) {
    const int lane = opaque(lane_index());
    float loaded[ceil_div(COUNT, 16)];
#pragma unroll
    for (int i = 0; i < ceil_div(COUNT, 16); ++i) loaded[i] = TOKEN_UNITS ? load(32 * i + lane) : 1;
#pragma unroll
    for (int i = 0; i < COUNT; i += i % 2 ? 3 : 1) {
        const float unit = TOKEN_UNITS ? __shfl_sync(~0u, loaded[i / 16], i / 4 % 4 * 8 + lane % 4 * 2 + i % 2) : 1;
        use(i, unit), use(i + 2, unit);
    }
}

INLINE void apply_units(const Product &p, const Tile &tile, int pair, Sums &sums) {
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        const auto weight = [&](int half) {
            return EXPAND ? unit_of_row(p.b, weight_index(p, tile, pair + 8 * r, half)) : 1;
        };
        const float weights[2] = {weight(0), weight(1)};
        with_token_units<BLOCK_M / 2>([&](int token) { return unit_of_row(p.a, token_index(p, tile, token)); },
                                      [&](int i, float unit) { sums[r][i] = sums[r][i] * unit * weights[i / 2 % 2]; });
    }
}

// The smaller factor goes first: that is exact, even among subnormals, and cannot overflow.
INLINE float add_scaled(float sum, float partial, float x, float y) {
    return __fmaf_rn(partial * (x < y ? x : y), x < y ? y : x, sum);
}

template <class Reader>
INLINE void multiply_blockwise(const Product &p, const Tile &tile, Pipeline &pipe, int stage, int k_block, Share share,
                               Sums &sums) {
    const auto add = [&](int quarter, int r, int part, Partial &partial, const float(&factors)[2]) {
        const int block = k_block * (BLOCK_K / 32) + quarter, pair = opaque(share.pair) + 8 * r;
        const auto weight = [&](int half) {
            return EXPAND ? unit_of_block(p, p.b_block_scales, weight_index(p, tile, pair, half), block)
                          : factors[half];
        };
        const auto token = [&](int index) {
            return unit_of_block(p, p.a_block_scales, token_index(p, tile, part * WGMMA_M + index), block);
        };
        const float weights[2] = {weight(0), weight(1)};
        float *own = sums[r] + part * WGMMA_M / 2;
        with_token_units<WGMMA_M / 2>(
            token, [&](int i, float unit) { own[i] = add_scaled(own[i], partial[i], unit, weights[i / 2 % 2]); });
        pin(sums);
    };
    multiply_quarterwise<Reader>(pipe, stage, share, tile.tokens, add);
}

template <class Reader>
INLINE void multiply_tile_in_units(const Product &p, const Tile &tile, bool wide_rows, Pipeline &pipe, Slot &slot,
                                   Steps steps, Share share, Sums &sums) {
    int k_block = steps.first;
    multiply_until_wide<Reader>(pipe, slot, k_block, wide_rows ? k_block : steps.end, share, sums);
    apply_units(p, tile, opaque(share.pair), sums);
#pragma unroll 1
    for (; k_block < steps.end; ++k_block, slot.advance()) {
        pipe.full[slot.stage].wait(slot.parity);
        multiply_blockwise<Reader>(p, tile, pipe, slot.stage, k_block, share, sums);
    }
}

// The units of rows and blocks that fp8_rows.cuh has rewritten, as the main kernel reads them.
#pragma once

#include "wgmma/pipeline.cuh"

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

INLINE bool is_wide_token(const Product &p, const Tile &tile, int token) {
    return unit_of_row(p.a, token_index(p, tile, token)) < 0;
}

// The next three look at the whole tile, and a warp calls them together.

INLINE bool has_wide_weights(const Product &p, const Tile &tile) {
    if constexpr (!EXPAND) return false;
    const int lane = opaque(lane_index());
    bool wide = false;
#pragma unroll
    for (int first = 0; first < BLOCK_N; first += 32)
        wide |= unit_of_row(p.b, weight_index(p, tile, (first + lane) / 2, lane % 2)) < 0;
    return __any_sync(~0u, wide);
}

INLINE bool has_wide_rows(const Product &p, const Tile &tile) {
    if constexpr (!TOKEN_UNITS) return has_wide_weights(p, tile);
    const int lane = opaque(lane_index());
    bool wide = false;
#pragma unroll
    for (int first = 0; first < BLOCK_M; first += 32) wide |= is_wide_token(p, tile, first + lane);
    return __any_sync(~0u, wide) | has_wide_weights(p, tile);
}

// Bit i is set if one of the tile's tokens 8i to 8i + 7 is wide.
INLINE u32 runs_with_wide_tokens(const Product &p, const Tile &tile) {
    if constexpr (!TOKEN_UNITS) return 0;
    bool wide = false;
#pragma unroll 1
    for (int token = 8 * lane_index(); token < min(8 * lane_index() + 8, tile.tokens); ++token)
        wide |= token >= tile.foreign && is_wide_token(p, tile, token);
    return __ballot_sync(~0u, wide);
}

// Calls use(i, unit) for each of a thread's COUNT sums, where load(j) gives the unit of row j of wgmma's operand in
// shared memory. A lane loads one in 32. Without HAS_UNITS they are ones.
template <int COUNT, bool HAS_UNITS, class Load, class Use>
INLINE void with_units(Load load, Use use) {
    const int lane = opaque(lane_index());
    float loaded[ceil_div(COUNT, 16)];
#pragma unroll
    for (int i = 0; i < ceil_div(COUNT, 16); ++i) loaded[i] = HAS_UNITS ? load(32 * i + lane) : 1;
#pragma unroll
    for (int run = 0; run < COUNT / 4; ++run) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float unit = HAS_UNITS ? __shfl_sync(~0u, loaded[run / 4], run % 4 * 8 + lane % 4 * 2 + i) : 1;
            use(4 * run + i, unit);     // with the thread's first row of the other operand
            use(4 * run + i + 2, unit); // and its second
        }
    }
}

// The smaller factor goes first: that is exact, even among subnormals, and cannot overflow.
INLINE float add_scaled(float sum, float partial, float x, float y) {
    return __fmaf_rn(partial * (x < y ? x : y), x < y ? y : x, sum);
}

// With STAGED, a warpgroup leaves its results in shared memory, and TMA writes them out while the next tile is
// multiplied. That also makes whole lines of what would be single sectors.
#pragma once

#include "wgmma/pipeline.cuh"

template <int ROW_TILES, int COUNT>
INLINE void store_staged(const Product &p, const Tile &tile, const TensorMap &map, Pipeline &pipe, int pair,
                         const PairOutput (&outputs)[ROW_TILES], const float (&sums)[ROW_TILES][COUNT], float gain) {
    constexpr int GROUP_PAIRS = 32 * ROW_TILES, BOXES = GROUP_PAIRS * PAIR_BYTES / OUT_BOX_BYTES;
    const int group = warp_index() / 4, thread = threadIdx.x % 128;
    const auto sync_group = [&] { sync_threads_at<128>(2 + group); };
    const auto place = [&](u32 token, u32 byte) {
        return &pipe.results[byte / OUT_BOX_BYTES][token]
                            [swizzled<OUT_BOX_BYTES>(token, byte % OUT_BOX_BYTES / 16) + byte % 16];
    };

    float2 results[ROW_TILES][COUNT / 2];
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) outputs[r].finish(p, tile, sums[r], gain, results[r]);
    wait_for_stores_to_read();
    sync_group();
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r) {
        u8 *const first[2] = {place(lane_index() % 4 * 2, (pair + 8 * r) * PAIR_BYTES),
                              place(lane_index() % 4 * 2 + 1, (pair + 8 * r) * PAIR_BYTES)};
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) store_pair(first[i % 2] + i / 2 * 8 * OUT_BOX_BYTES, results[r][i]);
    }
    fence_before_tma();
    sync_group();

    // Issuing a box takes about 25 cycles, whatever its height. TMA knows nothing of where a tile or a group ends, so
    // it takes only whole boxes, and the threads copy the other tokens.
    const int boxes_down = tile.tokens / TJ_OUT_BOX_ROWS;
    const i64 first_byte = i64(tile.first_pair) * PAIR_BYTES;
#pragma unroll 1
    for (int i = warp_index() % 4; i < boxes_down * BOXES; i += 4) {
        const int box = group * BOXES + i % BOXES, token = i / BOXES * TJ_OUT_BOX_ROWS;
        if (is_elected())
            store_box(map, (first_byte + box * OUT_BOX_BYTES) / 2, tile.first_token + token, tile.a_matrix,
                      pipe.results[box][token]);
    }
    commit_stores();

    constexpr int PIECES = BOXES * OUT_BOX_BYTES / 16; // to a token
    static_assert(128 % PIECES == 0 || !STAGED);
    const int byte = 16 * (group * PIECES + thread % PIECES);
    const int end = first_byte + byte < i64(p.n) * PAIR_BYTES / 2 ? tile.tokens : 0;
    u8 *const out = p.out + tile.a_matrix * p.out_matrix_stride + first_byte + byte;
#pragma unroll 1
    for (int token = boxes_down * TJ_OUT_BOX_ROWS + thread / PIECES; token < end; token += 128 / PIECES)
        *reinterpret_cast<uint4 *>(out + (tile.first_token + token) * p.out_row_stride) =
            *reinterpret_cast<const uint4 *>(place(token, byte));
    __syncwarp();
}

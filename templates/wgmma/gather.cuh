// With GATHER, a tile's tokens may be any rows of a, so an expert layer need not copy them into order first. TMA cannot
// follow a list of rows. The producer warp copies them instead, into the places where TMA would put them.
#pragma once

#include "wgmma/pipeline.cuh"

// The warp calls each function together.
class Gatherer {
  public:
    // Lane i keeps the row of one token in every 32. Past the tile's last token, it is that one.
    INLINE void aim(const Product &p, const Tile &tile) {
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            rows[i] = row_of_token(p, tile.first_token + min(32 * i + lane_index(), tile.tokens - 1));
    }

    // Eight lanes take a line of 128 bytes. What lies past the end of a row becomes zeros.
    INLINE void load(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, int stage) const {
        const u32 row_bytes = (ARRANGE ? ceil_div(p.k, STEP) * STEP : p.k) * u32(Compute::BITS / 8);
        const u32 piece = lane_index() % 8, line = lane_index() / 8;
        const u32 first = u32(k_block) * LINES * 128 + 16 * piece;
        const u8 *column = p.a.elements + first;
        u8 *const to[2] = {&pipe.tokens[stage][0][0][line][swizzled<128>(line, piece)],
                           &pipe.tokens[stage][0][0][line + 4][swizzled<128>(line + 4, piece)]};
        if (__all_sync(~0u, first + (LINES - 1) * 128 + 16 <= row_bytes)) {
#pragma unroll
            for (int four = 0; four < BLOCK_M / 4; ++four) {
                if (four % 8 == 0 && 4 * four >= tile.tokens) break;
                const u8 *from = column + offset_of(p, rows[four / 8], four % 8 * 4 + line);
#pragma unroll
                for (int i = 0; i < LINES; ++i)
                    start_copy<16>(to[four % 2] + (i * BLOCK_M + four / 2 * 8) * 128, from + i * 128);
            }
        } else {
            load_end_of_rows(p, tile, row_bytes, first, pipe.tokens[stage][0][0][0]);
        }
        pipe.tokens_barrier(stage).arrive_after_copies();
    }

  private:
    enum : int { HELD = (BLOCK_M + 31) / 32, LINES = STEPS * TOKEN_BYTES / 128 }; // of a token in a stage
    u32 rows[HELD];

    static INLINE u64 offset_of(const Product &p, u32 held, int lane) {
        return u64(__shfl_sync(~0u, held, lane)) * p.a.row_stride;
    }

    // This happens at most once for each tile, so it is kept short.
    INLINE void load_end_of_rows(const Product &p, const Tile &tile, u32 row_bytes, u32 first, u8 *tokens) const {
#pragma unroll
        for (int held = 0; held < HELD; ++held) {
#pragma unroll 1
            for (int token = 32 * held + lane_index() / 8; token < min(32 * held + 32, BLOCK_M); token += 4) {
                const u8 *row = p.a.elements + offset_of(p, rows[held], token % 32);
#pragma unroll
                for (u32 i = 0; i < LINES; ++i) {
                    const u32 at = first + i * 128, bytes = at < row_bytes ? min(row_bytes - at, 16u) : 0;
                    start_short_copy(tokens + (i * BLOCK_M + token) * 128 + swizzled<128>(token, lane_index() % 8),
                                     row + (bytes ? at : 0), bytes);
                }
            }
        }
    }
};

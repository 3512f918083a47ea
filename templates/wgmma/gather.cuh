// With GATHER, a tile's tokens may be any rows of a, so an expert layer need not copy them into order first. TMA cannot
// follow a list of rows. The producer warp copies them instead, into the places where TMA would put them.
#pragma once

#include "wgmma/pipeline.cuh"

// The warp calls each function together.
class Gatherer {
  public:
    // A lane keeps the row of one token in every 32. Past the tile's last token, it is that one.
    INLINE void aim(const Product &p, const Tile &tile) {
        const int lane = opaque(lane_index());
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            rows[i] = row_of_token(p, tile.first_token + min(32 * i + lane, tile.tokens - 1));
    }

    // Eight lanes take a line of 128 bytes. What lies past the end of a row becomes zeros.
    INLINE void load(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, int stage) const {
        const u32 row_bytes = (ARRANGE ? ceil_div(p.k, STEP) * STEP : p.k) * u32(Compute::BITS / 8);
        const u32 lane = opaque(lane_index()), piece = lane % 8, line = lane / 8;
        const u32 first_byte = u32(k_block) * LINES * 128 + 16 * piece;
        const u8 *column = opaque(p.a.elements + first_byte);
        u8 *lines = pipe.tokens[stage][0][0][line];
        Gatherer left = *this;
        __syncwarp();
#pragma unroll 1
        for (int first = 0; first < tile.tokens; first += BATCH, lines += BATCH * 128) {
#pragma unroll
            for (int token = 0; token < BATCH; token += 4) {
                if (token == BLOCK_M % BATCH && token > 0 && first + token == BLOCK_M) break;
                const u32 row = __shfl_sync(~0u, left.rows[0], first + token + line);
                const u8 *from = column + u64(row) * u32(p.a.row_stride); // the host has checked that it fits
                u8 *to = lines + token * 128 + swizzled<128>(token % 8 + line, piece);
#pragma unroll
                for (int i = 0; i < LINES; ++i)
                    start_copy_or_zeros(to + i * BLOCK_M * 128, from + i * 128, first_byte + i * 128 >= row_bytes);
            }
            if ((first + BATCH) % 32 == 0) left.drop_first();
        }
        pipe.tokens_barrier(stage).arrive_after_copies();
    }

  private:
    enum : int { HELD = (BLOCK_M + 31) / 32, LINES = STEPS * TOKEN_BYTES / 128 }; // of a token in a stage
    enum : int { BATCH = LINES < 4 ? 32 / LINES : 8 }; // tokens whose addresses fit the registers
    u32 rows[HELD];

    INLINE void drop_first() {
#pragma unroll
        for (int i = 1; i < HELD; ++i) rows[i - 1] = rows[i];
    }
};

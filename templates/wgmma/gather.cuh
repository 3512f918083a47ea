// With GATHER, a tile's tokens may be any rows of a, so an expert layer need not copy them into order first. TMA cannot
// follow a list of rows. The producers of elements copy them instead, into the places where TMA would put them.
#pragma once

#include "wgmma/pipeline.cuh"

// The warps take turns at runs of eight tokens. Eight lanes copy a line of 128 bytes, so a run takes two passes. A warp
// has little time for a stage, and so every offset that can be is a constant. It calls each function together.
class Gatherer {
  public:
    INLINE explicit Gatherer(int warp) : first_token(ELEMENT_WARPS > 1 ? 8 * warp : 0) {}

    // Of every eight passes, a lane keeps its row in one. Past the tile's last token, it is that one.
    INLINE void aim(const Product &p, const Tile &tile) {
        const int lane = opaque(lane_index());
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const int token = first_token + offset_of(8 * i + lane % 8) + lane / 8;
            rows[i] = row_of_token(p, tile.first_token + min(token, tile.tokens - 1));
        }
    }

    // What lies past the end of a row becomes zeros.
    INLINE void load(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, int stage) const {
        const u32 row_bytes = (ARRANGE ? ceil_div(p.k, STEP) * STEP : p.k) * u32(Compute::BITS / 8);
        const u32 lane = opaque(lane_index()), piece = lane % 8;
        const u32 first_byte = u32(k_block) * LINES * 128 + 16 * piece;
        const u8 *column = opaque(p.a.elements + first_byte);
        const auto place_of = [&](u32 token) {
            return opaque(pipe.tokens[stage][0][0][first_token + token] + swizzled<128>(token, piece));
        };
        u8 *const places[2] = {place_of(lane / 8), place_of(4 + lane / 8)}; // in the first run
        __syncwarp();
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const bool may_leave_the_tile = offset_of(pass) + 8 * ELEMENT_WARPS > BLOCK_M && pass % 2 == 0;
            if ((pass % BATCH == 0 || may_leave_the_tile) && first_token + offset_of(pass) >= tile.tokens) break;
            const u32 row = __shfl_sync(~0u, rows[pass / 8], pass % 8, 8);
            const u8 *from = column + u64(row) * opaque(u32(p.a.row_stride)); // the host has checked that it fits
            u8 *to = places[pass % 2] + offset_of(pass / 2 * 2) * 128;
#pragma unroll
            for (int i = 0; i < LINES; ++i)
                start_copy_or_zeros(to + i * BLOCK_M * 128, from + i * 128, first_byte + i * 128 >= row_bytes);
        }
        pipe.tokens_barrier(stage).arrive_after_copies();
    }

  private:
    enum : int { LINES = STEPS * TOKEN_BYTES / 128 }; // of a token in a stage
    enum : int { PASSES = 2 * ceil_div(BLOCK_M / 8, int(ELEMENT_WARPS)), HELD = ceil_div(int(PASSES), 8) };
    enum : int { BATCH = (LINES < 4 ? 4 : 2) * (ELEMENT_WARPS > 1 ? 2 : 1) }; // passes between two exits

    int first_token;
    u32 rows[HELD];

    // In tokens, from the warp's first.
    static INLINE int offset_of(int pass) { return pass / 2 * 8 * ELEMENT_WARPS + pass % 2 * 4; }
};

// A wide token has no one unit, so the main loop's sums for it mean nothing. Its true ones are added up on the side,
// block by block, for each run of eight tokens that has such a token. The other tokens keep their speed and their bits.
#pragma once

#include "wgmma/units.cuh"
#include "wgmma/wide_stages.cuh"

// A thread's sums, by run. They are indexed at run time, which keeps them in local memory and out of the main loop's
// registers. Only the runs of a mask are ever touched.
struct WideSums {
    float4 quads[ROW_TILES][BLOCK_M / 8];

    INLINE void clear(u32 runs) {
#pragma unroll 1
        for (; runs; runs &= runs - 1)
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) quads[r][__ffs(runs) - 1] = {};
    }

    // Adds the team's part of a stage that has arrived, and whose weights are not wide.
    template <class Reader>
    INLINE void add_stage(const Product &p, const Tile &tile, u32 runs, Pipeline &pipe, int stage, int k_block,
                          Share share) {
#pragma unroll 1
        for (int step = share.first_step; step < share.first_step + TEAM_STEPS; ++step) {
#pragma unroll 1
            for (int r = 0; r < ROW_TILES; ++r) {
                const int pair = pair_again() + 8 * r;
                Reader reader;
                reader.load({pipe, stage, step, pair});
                Quarter fragments[4];
#pragma unroll
                for (int quarter = 0; quarter < 4; ++quarter) reader.template read<false>(quarter, fragments[quarter]);
                pin(fragments);
                const auto unit = [&](int half) {
                    return EXPAND ? unit_of_row(p.b, weight_index(p, tile, pair, half)) : reader.factor(half);
                };
                const float weight_units[2] = {unit(0), unit(1)};
#pragma unroll 1
                for (u32 left = runs; left; left &= left - 1) {
                    const int run = __ffs(left) - 1;
                    const WgmmaAddress tokens = wgmma_address(pipe.tokens[stage][step][0][8 * run]);

                    // Lane 4t + q loads the unit of token t in quarter q.
                    const int lane = opaque(lane_index()), block = 4 * (k_block * STEPS + step) + lane % 4;
                    const i64 token = token_index(p, tile, 8 * run + lane / 4);
                    const float token_unit = unit_of_block(p, p.a_block_scales, token, block);
                    add_step(quads[r][run], fragments, weight_units, tokens, token_unit);
                }
            }
        }
    }

    // `sums` have their true size.
    INLINE void replace_in(const Product &p, const Tile &tile, u32 runs, Sums &sums) const {
        const int first = opaque(lane_index()) % 4 * 2;
#pragma unroll
        for (int run = 0; run < BLOCK_M / 8; ++run) {
            if (!(runs >> run & 1)) continue;
            const bool wide[2] = {is_wide_token(p, tile, 8 * run + first), is_wide_token(p, tile, 8 * run + first + 1)};
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                const float4 quad = quads[r][run];
#pragma unroll
                for (int i = 0; i < 4; ++i) sums[r][4 * run + i] = wide[i % 2] ? (&quad.x)[i] : sums[r][4 * run + i];
            }
        }
    }

  private:
    static INLINE void add_step(float4 &stored, const Quarter (&fragments)[4], const float (&weight_units)[2],
                                WgmmaAddress tokens, float token_unit) {
        float4 quad = stored;
        float partials[4][4];
        wgmma_fence();
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter)
            wgmma_eight_e4m3(partials[quarter], fragments[quarter][0], tokens + 32 * quarter / 16);
        wgmma_commit();
        wgmma_wait<0>();
        pin(partials);
        const int first_token = opaque(lane_index()) % 4 * 2;
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const float unit = __shfl_sync(~0u, token_unit, 4 * (first_token + i) + quarter);
                (&quad.x)[i] = add_scaled((&quad.x)[i], partials[quarter][i], unit, weight_units[0]);
                (&quad.z)[i] = add_scaled((&quad.z)[i], partials[quarter][i + 2], unit, weight_units[1]);
            }
        }
        stored = quad;
    }
};

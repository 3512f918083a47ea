// Weights that go from global memory straight to the registers of mma.sync.
#pragma once

#include "product/direct_parameters.h"
#include "product/epilogue.cuh"
#include "product/warp_mma.cuh"

enum : int { STEP = TJ_DIRECT_STEP };

// An fp32 scale multiplies the sums of one step.
static_assert(!A::SCALES_SUMS || A::BLOCK == int(STEP));
static_assert(!B::SCALES_SUMS || B::ANY_GROUP || B::BLOCK == int(STEP));

// The rows of b that one thread reads: pair `first_pair` of the tile, and every eighth after it.
template <int ROW_TILES>
struct SliceRows {
    MatrixB at[2 * ROW_TILES];
    const u8 *zeros[2 * ROW_TILES]; // with ZEROS

    INLINE SliceRows(const Product &p, const Tile &tile, int first_pair) {
        const MatrixB b(p.b, tile.b_matrix);
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r) {
            const int row = weight_row(p, tile, first_pair + r / 2 * 8, r % 2);
            at[r] = b.from_row(row);
            if constexpr (ZEROS) {
                zeros[r] = opaque(zero_point_of(p, tile.b_matrix, row, 0));
                __builtin_assume(__isGlobal(zeros[r]));
            }
        }
    }
};

// One thread's share of a step: a chunk of each of its rows.
template <int ROW_TILES, class Format = B>
class Slice {
  public:
    // Past K it reads the row's last chunk again, which meets the tokens' zeros.
    INLINE void load(const Product &p, const SliceRows<ROW_TILES> &rows, int step) {
        const u32 chunk = 4 * step + lane_index() % 4, last = u32(p.k) / (32 / LOADS) - 1;
        const u32 stored_chunk = min(chunk, last / LOADS);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const MatrixB &row = rows.at[r];
#pragma unroll
            for (int i = 0; i < LOADS; ++i) words[r][i] = load_once(row.byte(0, 16 * min(LOADS * chunk + i, last)));
            if constexpr (Format::ANY_GROUP) {
                const u32 group = group_of(32 * stored_chunk);
                scales[r] = *reinterpret_cast<const u16 *>(row.scale(0, 2 * group));
                if constexpr (ZEROS) zeros[r] = rows.zeros[r][BScales::offset(0, group, p.b_zeros.stride)];
            } else if constexpr (Format::SCALES_SUMS) {
                scales[r] = *reinterpret_cast<const u32 *>(row.scale(0, 4 * step));
            } else {
                scales[r] = row.chunk_scales(0, stored_chunk);
            }
        }
    }

    // tokens.meeting_part(run, i) gives the TokenPairs that meet part i of the chunk. Where a's scales multiply sums,
    // tokens.scales(run) gives those of the two tokens whose sums this lane holds.
    template <class Tokens, int COUNT>
    INLINE void multiply(const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) const {
        if constexpr (Format::ANY_GROUP)
            multiply_groups(tokens, sums);
        else
            multiply_blocks(tokens, sums);
    }

  private:
    enum : int { ROWS = 2 * ROW_TILES, LOADS = Format::BITS / 4 };
    uint4 words[ROWS][LOADS];
    u32 scales[ROWS], zeros[ROWS];

    template <class Tokens, int COUNT>
    INLINE void multiply_blocks(const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) const {
        u32 multipliers[ROWS], wide = 0;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            multipliers[r] = weight_multipliers<Format>(scales[r]);
            wide |= Format::wide_bits(multipliers[r]);
        }
        const auto decode = [&](int r, int i, u32(&pairs)[4]) {
            decode_weights<false>(&words[r][0].x, i, multipliers[r], pairs);
        };
        const auto decode_wide = [&](int r, int i, u32(&pairs)[4]) {
            decode_weights<true>(&words[r][0].x, i, multipliers[r], pairs);
        };
        if constexpr (Format::SCALES_SUMS)
            add_scaled_step(
                decode, [&](int r) { return __uint_as_float(scales[r]); }, tokens, sums);
        else if (Format::MAY_BE_WIDE && __any_sync(~0u, wide))
            add_step(decode_wide, tokens, sums);
        else
            add_step(decode, tokens, sums);
    }

    // The tensor cores add up the four chunks of a step. If those share a scale it multiplies their sum, which is exact
    // and the least work. Otherwise it has to multiply each weight.
    template <class Tokens, int COUNT>
    INLINE void multiply_groups(const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) const {
        const auto integers = [&](int r, int i, u32(&pairs)[4]) {
            decode_integers((&words[r][0].x)[i], zero_point(r), pairs);
        };
        const auto scaled = [&](int r, int i, u32(&pairs)[4]) {
            integers(r, i, pairs);
            const u32 multiplier =
                has_scales<Format, Compute> ? low_twice(scales[r]) : Compute::pack(group_scale(r), group_scale(r));
#pragma unroll
            for (u32 &pair : pairs) pair = Compute::multiply(pair, multiplier);
        };
        if constexpr (GROUP_SIZE % STEP == 0)
            add_scaled_step(
                integers, [&](int r) { return group_scale(r); }, tokens, sums);
        else if (__any_sync(~0u, has_extreme_scale()))
            add_chunk_by_chunk(tokens, sums);
        else
            add_step(scaled, tokens, sums);
    }

    INLINE float group_scale(int r) const { return Format::Scale::to_float(scales[r]); }
    INLINE u32 zero_point(int r) const { return ZEROS ? zeros[r] : u32(INT4::USUAL_ZERO); }

    static INLINE void decode_integers(u32 word, u32 zero, u32 (&pairs)[4]) {
        Format::template decode<Compute>(&word, low_twice(Format::template multipliers<Compute>(zero)), pairs);
    }

    // In f16 a scaled weight can overflow from 4096 on. With a small bf16 scale it can be a subnormal, and lose bits.
    INLINE bool has_extreme_scale() const {
        constexpr float LEAST = same_type<Compute, F16> ? 0x1p-14f : 0x1p-126f * Format::GAIN;
        bool extreme = false;
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const float size = fabsf(group_scale(r));
            if constexpr (same_type<Compute, F16>) extreme |= size >= 4096;
            if constexpr (has_scales<Format, BF16>) extreme |= size > 0 && size < LEAST;
        }
        return extreme;
    }

    // For any scales. In each turn one lane of a quad brings its weights, and the others bring zeros.
    template <class Tokens, int COUNT>
    INLINE void add_chunk_by_chunk(const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) const {
#pragma unroll 1
        for (int turn = 0; turn < 4; ++turn) {
            const u32 keep = lane_index() % 4 == turn ? ~0u : 0;
            const auto decode = [&](int r, int i, u32(&pairs)[4]) {
                decode_integers((&words[r][0].x)[i] & keep, zero_point(r) & keep, pairs);
            };
            const auto scale = [&](int r) { return __shfl_sync(~0u, group_scale(r), lane_index() / 4 * 4 + turn); };
            add_scaled_step(decode, scale, tokens, sums);
        }
    }

    // decode(r, i, pairs) gives part i of row r.
    template <class Decode, class Tokens, int COUNT>
    static INLINE void add_products(Decode decode, const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) {
        constexpr int RUNS = COUNT / 4;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            TokenPairs pairs[RUNS];
#pragma unroll
            for (int run = 0; run < RUNS; ++run) pairs[run] = tokens.meeting_part(run, i);
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                u32 weights[2][4];
#pragma unroll
                for (int half = 0; half < 2; ++half) decode(2 * r + half, i, weights[half]);
#pragma unroll
                for (int run = 0; run < RUNS; ++run) multiply_octets(&sums[r][4 * run], weights, pairs[run]);
            }
        }
    }

    // For weights that `decode` has scaled.
    template <class Decode, class Tokens, int COUNT>
    static INLINE void add_step(Decode decode, const Tokens &tokens, float (&sums)[ROW_TILES][COUNT]) {
        if constexpr (A::SCALES_SUMS)
            add_scaled_step(
                decode, [](int) { return 1.0f; }, tokens, sums);
        else
            add_products(decode, tokens, sums);
    }

    // scale(r) multiplies the sums of row r. The scales of a and b are applied in turn, as in the epilogue.
    template <class Decode, class Scale, class Tokens, int COUNT>
    static INLINE void add_scaled_step(Decode decode, Scale scale, const Tokens &tokens,
                                       float (&sums)[ROW_TILES][COUNT]) {
        float partial[ROW_TILES][COUNT] = {};
        add_products(decode, tokens, partial);
        float of_rows[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) of_rows[r] = scale(r);
#pragma unroll
        for (int run = 0; run < COUNT / 4; ++run) {
            float2 of_tokens = {1, 1};
            if constexpr (A::SCALES_SUMS) of_tokens = tokens.scales(run);
#pragma unroll
            for (int i = 0; i < 4 * ROW_TILES; ++i) {
                const float term = partial[i / 4][4 * run + i % 4] * (i % 2 ? of_tokens.y : of_tokens.x);
                float &sum = sums[i / 4][4 * run + i % 4];
                sum = __fmaf_rn(term, of_rows[i / 2], sum);
            }
        }
    }
};

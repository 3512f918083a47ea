// How a producer warp loads a stage's weight scales of more than one byte: fp32 ones, and int4's with their zero points.
// A lane takes one row in every 32. There are at most four scales to a step, so this is little work in any layout.
#pragma once

#include "quantize/encode.cuh"
#include "wgmma/int4_reader.cuh"
#include "wgmma/token_factors.cuh"

// Each of these holds one row's scales for one step, from `load` until `store`.

struct F32Scale {
    enum : int { IN_FLIGHT = 8 };
    u32 bits;

    INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
        bits = *reinterpret_cast<const u32 *>(MatrixB(p.b, matrix).scale(row / B::SCALE_ROWS, 4 * step));
    }

    INLINE void store(FourScales *to, u32 &) const { to->x = bits; }
};

template <class Format, class T = Compute>
struct Int4Scales {
    static INLINE const u8 *zero_points(const Product &p, int matrix, u32 row, u32 group) {
        return p.b_zeros.values + matrix * p.b_zeros.matrix_stride + BScales::offset(row, group, p.b_zeros.stride);
    }

    static INLINE uint2 scale_and_zero(const Product &p, int matrix, u32 row, u32 column) {
        const u32 group = column / u32(p.group_size);
        return {*reinterpret_cast<const u16 *>(MatrixB(p.b, matrix).scale(row, 2 * group)),
                p.b_zeros.values ? *zero_points(p, matrix, row, group) : u32(Format::Element::USUAL_ZERO)};
    }

    // Two scales, as Int4Reader multiplies by them.
    static INLINE u32 multipliers(u32 two, u32 &wide) {
        using Scale = typename Format::Scale;
        static_assert(same_type<Compute, BF16> || same_type<Scale, F16>, "f16 lacks the range of bf16 scales");
        if constexpr (MAY_BE_WIDE) wide |= ((two & 0x7FFF7FFF) + (0x8000 - WIDE_F16_SCALE) * 0x10001) & 0x80008000;
        return same_type<Scale, Compute> ? two : T::pack(Scale::to_float(two), Scale::to_float(two >> 16));
    }

    static INLINE void store(FourScales *to, uint2 scales, u32 zeros, u32 &wide) {
        *reinterpret_cast<uint4 *>(to) = {multipliers(scales.x, wide), multipliers(scales.y, wide),
                                          Format::template multipliers<Compute>(zeros),
                                          Format::template multipliers<Compute>(zeros >> 16)};
    }

    // For groups of whole steps.
    struct One {
        enum : int { IN_FLIGHT = 8 };
        uint2 loaded;

        INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
            loaded = scale_and_zero(p, matrix, row, step * STEP);
        }

        INLINE void store(FourScales *to, u32 &wide) const {
            Int4Scales::store(to, {loaded.x * 0x10001, loaded.x * 0x10001}, loaded.y * 0x01010101, wide);
        }
    };

    // The same in a FAST tile, where the step gets a table of the 16 weights that it can have, rounded to E4M3.
    struct Table {
        enum : int { IN_FLIGHT = 4 };
        uint2 loaded;
        u32 peak;

        INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
            loaded = scale_and_zero(p, matrix, row, step * STEP);
            peak = peak_of_row(p, matrix, row);
        }

        INLINE void store(FourScales *to, u32 &) const {
            const float scale = Format::Scale::to_float(loaded.x) * e8m0_to_float(254 - peak) / rounded_unit();
            const float of_zero = -float(loaded.y & 15) * scale;
            float weights[2][8];
#pragma unroll
            for (int q = 0; q < 16; ++q) weights[q / 8][q % 8] = __fmaf_rn(q, scale, of_zero); // exactly
            const uint2 lower = encode_e4m3(weights[0]), upper = encode_e4m3(weights[1]);
            *reinterpret_cast<uint4 *>(to) = {lower.x, lower.y, upper.x, upper.y};
        }
    };

    // For prepared groups of 32, whose strips are aligned, and padded past K.
    struct Four {
        enum : int { IN_FLIGHT = 8 };
        uint2 scales;
        u32 zeros;

        INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
            scales = *reinterpret_cast<const uint2 *>(MatrixB(p.b, matrix).scale(row, 8 * step));
            zeros = p.b_zeros.values ? *reinterpret_cast<const u32 *>(zero_points(p, matrix, row, 4 * step))
                                     : Format::Element::USUAL_ZERO * 0x01010101;
        }

        INLINE void store(FourScales *to, u32 &wide) const { Int4Scales::store(to, scales, zeros, wide); }
    };

    // For any groups.
    struct Each {
        enum : int { IN_FLIGHT = 1 };
        uint2 chunks[4];

        INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
#pragma unroll
            for (int i = 0; i < 4; ++i) chunks[i] = scale_and_zero(p, matrix, row, min(step * STEP + 32 * i, p.k - 1));
        }

        INLINE void store(FourScales *to, u32 &wide) const {
            const uint2 scales = {chunks[0].x | chunks[1].x << 16, chunks[2].x | chunks[3].x << 16};
            Int4Scales::store(to, scales, chunks[0].y | chunks[1].y << 8 | chunks[2].y << 16 | chunks[3].y << 24, wide);
        }
    };
};

// How many of a lane's items it loads together: a divisor of their count, up to what its registers hold.
INLINE constexpr int items_in_flight(int items, int most) {
    if (items <= most) return items;
    if (items % most == 0) return most;
    return items % (most / 2) == 0 ? most / 2 : 2;
}

// Returns whether one of the lane's scales is wide.
template <class Item>
INLINE u32 fill_with(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    constexpr u32 ITEMS = BLOCK_N / 32 * STEPS, BATCH = items_in_flight(ITEMS, Item::IN_FLIGHT);
    const u32 lane = opaque(lane_index());
    u32 wide = 0;
#pragma unroll 1
    for (u32 first = 0; first < ITEMS; first += BATCH) {
        const auto row_of = [&](u32 i) { return (first + i) / STEPS * 32 + lane; };
        const auto step_of = [&](u32 i) { return (BATCH % STEPS ? first + i : i) % STEPS; };
        Item items[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            items[i].load(p, tile.b_matrix, weight_row_at(p, tile, row_of(i)), step_within_k(p, k_block, step_of(i)));
        pipe.empty[slot.stage].wait(slot.parity ^ 1);
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
            const u32 word = step_of(i) * SCALE_WORDS;
            items[i].store(&pipe.scales[slot.stage][word / 2][row_of(i)][word % 2], wide);
        }
    }
    return wide;
}

template <class Format = B>
INLINE u32 fill_group_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    if constexpr (Format::ANY_GROUP && ROUNDED) {
        return fill_with<typename Int4Scales<Format>::Table>(p, tile, k_block, pipe, slot);
    } else if constexpr (Format::ANY_GROUP) {
        using Scales = Int4Scales<Format>;
        if (p.group_size % STEP == 0 || p.group_size == p.k)
            return fill_with<typename Scales::One>(p, tile, k_block, pipe, slot);
        if (PREPARED && p.group_size == 32) return fill_with<typename Scales::Four>(p, tile, k_block, pipe, slot);
        return fill_with<typename Scales::Each>(p, tile, k_block, pipe, slot);
    } else {
        static_assert(has_scales<Format, F32> && Format::BLOCK == STEP);
        return fill_with<F32Scale>(p, tile, k_block, pipe, slot);
    }
}

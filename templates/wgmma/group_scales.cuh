// How a producer warp loads a stage's weight scales of more than one byte: fp32 ones, and int4's with their zero
// points. A lane takes one row in every 32. A step has at most four scales, so any layout is little work.
#pragma once

#include "quantize/encode.cuh"
#include "wgmma/int4_reader.cuh"
#include "wgmma/token_factors.cuh"

// Each of these holds one row's scales for SPAN steps, from `load` until `store` has been called for each step.

struct F32Scale {
    enum : int { SPAN = 1, IN_FLIGHT = 8 };
    u32 bits;

    INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
        bits = *reinterpret_cast<const u32 *>(MatrixB(p.b, matrix).scale(row / B::SCALE_ROWS, 4 * step));
    }

    INLINE void store(int, FourScales *to, u32 &) const { to->x = bits; }
};

// Whether one load can bring several groups of int4. Prepared strips are aligned, and padded past K.
enum : bool { GROUPS_IN_RUNS = PREPARED && GROUP_SIZE * STEP_GROUPS == STEP };

// The scales and zero points of int4, as they are stored.
template <int SPAN>
class StoredGroups {
  public:
    INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const u32 column = step / SPAN * SPAN * STEP + i * STEP / STEP_GROUPS;
            const u32 group = group_of(i ? min(column, u32(p.k) - 1) : column);
            scales[i] = *reinterpret_cast<const Scales *>(MatrixB(p.b, matrix).scale(row, 2 * group));
            if constexpr (ZEROS) zeros[i] = *reinterpret_cast<const Zeros *>(zero_point_of(p, matrix, row, group));
        }
    }

    // Group i is in the low bits. The next one follows, if it was loaded with it.
    INLINE u32 two_scales(int i) const { return u64(scales[i / RUN]) >> i % RUN * 16; }
    INLINE u32 two_zeros(int i) const { return ZEROS ? zeros[i / RUN] >> i % RUN * 8 : INT4::USUAL_ZERO * 0x0101; }

  private:
    enum : int { RUN = GROUPS_IN_RUNS ? SPAN * STEP_GROUPS : 1, LOADS = SPAN * STEP_GROUPS / RUN };
    using Scales = typename Unsigned<16 * RUN>::Type;
    using Zeros = typename Unsigned<8 * RUN>::Type;

    Scales scales[LOADS];
    Zeros zeros[LOADS];
};

// A load has up to four groups, all of one stage.
enum : int { STAGE_GROUPS = STEPS * STEP_GROUPS, LOADED_GROUPS = STAGE_GROUPS < 4 ? STAGE_GROUPS : 4 };
enum : int { STEPS_TO_A_LOAD = GROUPS_IN_RUNS ? LOADED_GROUPS / STEP_GROUPS : 1 };

// For the readers of int4_reader.cuh.
template <class Format>
struct Int4Groups : StoredGroups<STEPS_TO_A_LOAD> {
    enum : int { SPAN = STEPS_TO_A_LOAD, IN_FLIGHT = GROUPS_IN_RUNS || STEP_GROUPS == 1 ? 8 : 2 };

    INLINE void store(int step, FourScales *to, u32 &wide) const {
        using Group = Int4Group<Format>;
        StepGroups<Format> made;
#pragma unroll
        for (int i = 0; i < STEP_GROUPS; ++i) {
            const int group = step * STEP_GROUPS + i, which = GROUPS_IN_RUNS ? group % 2 : 0;
            const u32 scales = Group::converted(two_scales(group - which));
            made.at[i] = Group::of(scales, two_zeros(group - which), which);
            if (!STEPWISE && which == 0) wide |= Group::wide_bits(scales);
        }
        *reinterpret_cast<StepGroups<Format> *>(to) = made;
    }
};

// In a FAST tile a step lies in one group, and gets a table of the 16 weights that it can have, rounded to E4M3.
template <class Format>
struct Int4Table : StoredGroups<1> {
    enum : int { SPAN = 1, IN_FLIGHT = 4 };
    u32 peak;

    INLINE void load(const Product &p, int matrix, u32 row, u32 step) {
        StoredGroups::load(p, matrix, row, step);
        peak = peak_of_row(p, matrix, row);
    }

    INLINE void store(int, FourScales *to, u32 &) const {
        const float unit = Format::Scale::to_float(two_scales(0)) * e8m0_to_float(254 - peak) / rounded_unit();
        const float of_zero = -float(two_zeros(0) & 15) * unit;
        float weights[2][8];
#pragma unroll
        for (int q = 0; q < 16; ++q) weights[q / 8][q % 8] = __fmaf_rn(q, unit, of_zero); // exactly
        const uint2 lower = encode_e4m3(weights[0]), upper = encode_e4m3(weights[1]);
        *reinterpret_cast<uint4 *>(to) = {lower.x, lower.y, upper.x, upper.y};
    }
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
    constexpr u32 ACROSS = STEPS / Item::SPAN, ITEMS = BLOCK_N / 32 * ACROSS;
    constexpr u32 BATCH = items_in_flight(ITEMS, Item::IN_FLIGHT);
    const u32 lane = opaque(lane_index());
    u32 wide = 0;
#pragma unroll 1
    for (u32 first = 0; first < ITEMS; first += BATCH) {
        const auto row_of = [&](u32 i) { return (first + i) / ACROSS * 32 + lane; };
        const auto step_of = [&](u32 i) { return (BATCH % ACROSS ? first + i : i) % ACROSS * Item::SPAN; };
        Item items[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            items[i].load(p, tile.b_matrix, weight_row_at(p, tile, row_of(i)), step_within_k(p, k_block, step_of(i)));
        pipe.empty[slot.stage].wait(slot.parity ^ 1);
#pragma unroll
        for (u32 j = 0; j < BATCH * Item::SPAN; ++j) {
            const u32 i = j / Item::SPAN, step = j % Item::SPAN, word = (step_of(i) + step) * SCALE_WORDS;
            items[i].store(step, &pipe.scales[slot.stage][word / 2][row_of(i)][word % 2], wide);
        }
    }
    return wide;
}

template <class Format = B>
INLINE u32 fill_group_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    if constexpr (Format::ANY_GROUP && ROUNDED) {
        return fill_with<Int4Table<Format>>(p, tile, k_block, pipe, slot);
    } else if constexpr (Format::ANY_GROUP) {
        return fill_with<Int4Groups<Format>>(p, tile, k_block, pipe, slot);
    } else {
        static_assert(has_scales<Format, F32> && Format::BLOCK == STEP);
        return fill_with<F32Scale>(p, tile, k_block, pipe, slot);
    }
}

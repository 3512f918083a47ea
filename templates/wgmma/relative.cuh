// mxfp4 weights in f16 or E4M3, which lack the range of their scales. Each block is decoded some halvings below a
// reference scale, and the reference multiplies the sums.
#pragma once

#include "wgmma/fragments.cuh"

// ---- What the producers make of the scales ----

// E4M3 and f16 both hold an E2M1 value as a normal number this many halvings below the reference.
enum : u32 { MAX_DROP = 11 };

// Nonzero if one of four bytes is above that.
INLINE u32 too_far_bits(u32 drops) { return ((drops + (0x7F - MAX_DROP) * 0x01010101) | drops) & 0x80808080; }

// From a step's four E8M0 bytes: each block's reference scale, and how many halvings below it the block's own is. The
// reference is the largest of the four, unless they are too far apart.
INLINE FourScales relate_scales(u32 bytes, u32 &wide) {
    const u32 even = bytes & 0x00FF00FF, odd = bytes >> 8 & 0x00FF00FF, of_pairs = __vmaxu2(even, odd);
    const u32 tops = max(of_pairs & 0xFF, of_pairs >> 16) * 0x01010101, drops = tops - bytes;
    const u32 too_far = too_far_bits(drops);
    wide |= too_far;
    // Sums of relative tokens can be far above the true ones, and would overflow from here on.
    if constexpr (TOKEN_UNITS) wide |= tops >= (127 + 64) * 0x01010101u;
    return too_far ? FourScales{bytes, 0} : FourScales{tops, drops};
}

// With PEAK_UNITS the reference is the row's peak, so no step needs a factor unless it is wide. A reference is then
// stored relative to the row's unit, for which the byte HIGHEST_UNIT stands. That keeps every one within a byte.
INLINE FourScales relate_to_peak(u32 bytes, u32 peak, u32 &wide) {
    const u32 peaks = peak * 0x01010101;
    const u32 scales = __vminu4(bytes, peaks), drops = peaks - scales; // a block above the peak holds only zeros
    if (!too_far_bits(drops) && peak <= HIGHEST_UNIT) return {HIGHEST_UNIT * 0x01010101, drops};
    wide = true;
    return {scales + (HIGHEST_UNIT - min(peak, u32(HIGHEST_UNIT))) * 0x01010101, 0};
}

// The same in fewer instructions, if `unusual` stays zero. Any drop suits a block of zeros.
INLINE FourScales relate_usual_to_peak(u32 bytes, u32 peak, u32 &unusual) {
    const u32 drops = __vabsdiffu4(peak * 0x01010101, bytes);
    unusual |= too_far_bits(drops) | (peak > HIGHEST_UNIT);
    return {HIGHEST_UNIT * 0x01010101, drops};
}

// ---- The readers: see fragments.cuh ----

// The eight magnitudes as E4M3, `drop` halvings below 64 times their size. A halving takes 8 from a byte.
INLINE uint2 relative_magnitudes(u32 drop) { return {0x6C686000 - drop * 0x08080800, 0x7C787470 - drop * 0x08080808}; }

// What the sums of weights are multiplied by, for the reference scale in the low byte.
INLINE float factor_of_reference(u32 references) {
    return e8m0_to_float(references) * (PEAK_UNITS ? 1.0f / (1 << (HIGHEST_UNIT - 127)) : relative_unit());
}

// A step's four reference scales are one, unless it is wide.
INLINE bool are_unequal(u32 references) { return references != permute(references, 0, 0); }

// For tokens in their own order, or in that of arrange_fp8.cu.
struct RelativeReader {
    static_assert(!RELATIVE || same_type<Compute, F16> || same_type<Compute, E4M3>);

    FourScales related[2];
    u32 words[2][4];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            related[half] = rows.scales<FourScales>(half);
            if constexpr (Compute::BITS == 16) {
                rows.prepared_words(half, words[half]);
            } else if constexpr (ARRANGE) {
                rows.own_words(half, words[half]);
            } else {
                rows.fp8_words(half, words[half]);
            }
        }
    }

    // Makes a quarter the first, for a loop that is not unrolled.
    INLINE void bring_first(int quarter) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            related[half] = {related[half].x >> 8 * quarter, related[half].y >> 8 * quarter};
#pragma unroll
            for (int i = 1; i < 4; ++i) words[half][0] = quarter == i ? words[half][i] : words[half][0];
        }
    }

    // The same for sums that must end only where they do in a stage with no wide scale, unless the row itself has one.
    INLINE void bring_first_in_order(int quarter, bool (&ends)[2]) {
#pragma unroll
        for (int half = 0; half < 2; ++half) ends[half] = quarter == 3 || are_unequal(related[half].x);
        bring_first(quarter);
    }

    // For the sums of a row's first quarter, or of all if none is wide.
    INLINE float factor(int half) const { return factor_of_reference(related[half].x); }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 word = words[half][quarter], drop = permute(related[half].y, 0, 0x4440 + quarter);
            if constexpr (Compute::BITS == 16) {
                u32 pairs[4];
                spread_e2m1<F16>(word, pairs);
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    fragments[j / 2 % FRAGMENTS][j % 2 * 2 + half] =
                        F16::multiply(pairs[j], 0x78007800 - drop * 0x04000400);
            } else {
                set_fragments(fragments, half, look_up_e2m1(word, relative_magnitudes(drop)));
            }
        }
    }
};

// The same in E4M3, for reordered tokens: lane t takes all of chunk t, and so needs one scale.
struct ReorderedReader {
    uint4 chunks[2];
    uint2 magnitudes[2];
    u32 references[2];

    INLINE void load(const Rows &rows) {
        const int t = lane_index() % 4;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const FourScales related = rows.scales<FourScales>(half);
            chunks[half] = rows.chunk(half, t);
            magnitudes[half] = relative_magnitudes(permute(related.y, 0, 0x4440 + t));
            references[half] = related.x;
        }
    }

    // Every quarter has elements of all four blocks. To keep their sums apart, turn 4b + q is quarter q of block b.
    // With IN_ORDER, a row that has no wide scale does all its blocks in the first four turns.
    template <bool IN_ORDER = false>
    INLINE void bring_first(int turn) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int own_block = IN_ORDER && !are_unequal(references[half]) ? 0 : lane_index() % 4;
            references[half] >>= turn / 4 * 8;
#pragma unroll
            for (int i = 1; i < 4; ++i) chunks[half].x = turn % 4 == i ? (&chunks[half].x)[i] : chunks[half].x;
            if (own_block != turn / 4) chunks[half].x = 0;
        }
    }

    INLINE void bring_first_in_order(int turn, bool (&ends)[2]) {
        ends[0] = ends[1] = turn % 4 == 3;
        bring_first<true>(turn);
    }

    INLINE float factor(int half) const { return factor_of_reference(references[half]); }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            set_fragments(fragments, half, look_up_e2m1((&chunks[half].x)[quarter], magnitudes[half]));
    }
};

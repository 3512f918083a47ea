// The readers of E4M3 weights that have to be decoded. See fragments.cuh.
#pragma once

#include "wgmma/fragments.cuh"

// For tokens in their own order, and bytes as they are stored. A lane's pairs lie eight bytes apart, and it loads each
// only when it is read.
template <class Format, class T = Compute>
struct NaturalByteReader : RowFactors {
    static_assert(has_elements<Format, E4M3> && Compute::BITS == 16 && (!BYTE_SCALES || Format::BLOCK == 32));

    const u8 *weights;
    u32 first; // the lane's first pair, in bytes from there. The swizzle makes each next piece one exclusive or away
    FourScales multipliers[2];

    INLINE void load(const Rows &rows) {
        RowFactors::load(rows);
        weights = rows.pipe.weights[0][0][0][0];
        first = opaque(u32(rows.piece(0, rows.pair, 0) - weights) + 2 * (lane_index() % 4));
#pragma unroll
        for (int half = 0; BYTE_SCALES && half < 2; ++half) multipliers[half] = rows.scales<FourScales>(half);
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int half = i % 2, j = i / 2;
            const u8 *piece = weights + (first ^ 16 * (2 * quarter + j / 2)) + half * PAIRS * BOX_BYTES;
            u32 pair = widen_e4m3<T>(*reinterpret_cast<const u16 *>(piece + j % 2 * 8));
            if constexpr (BYTE_SCALES)
                pair = T::multiply(pair, half_twice((&multipliers[half].x)[quarter / 2], quarter % 2));
            fragments[j / 2 % FRAGMENTS][j % 2 * 2 + half] = pair;
        }
    }
};

// A step of mxfp8. A lane's words are what load_matrices gives it. They are loaded ahead of the step where registers
// are plenty, and otherwise when they are read.
template <class Format>
class LoadedBytes {
    static_assert(has_elements<Format, E4M3> && Format::BLOCK == 32);
    enum : bool { AHEAD = RESIDENT == 1 && WARPS <= 8 && ROW_TILES == 1 };

  public:
    INLINE void load(const Rows &rows) {
        weights = rows.pipe.weights[0][0][0][0];
        first = opaque(u32(rows.fp8_matrix_row(0) - weights));
#pragma unroll
        for (int quarter = 0; AHEAD && quarter < 4; ++quarter) load_quarter(quarter);
#pragma unroll
        for (int half = 0; half < 2; ++half) multipliers[half] = rows.scales<FourScales>(half);
    }

    // Of the quarter's first 16 bytes in both rows, then of its second.
    INLINE const u32 *words_of(int quarter) {
        if constexpr (!AHEAD) load_quarter(quarter);
        return words[quarter];
    }

    INLINE u32 multiplier_of(int quarter, int half) const {
        return half_twice((&multipliers[half].x)[quarter / 2], quarter % 2);
    }

  private:
    const u8 *weights;
    u32 first; // as above
    u32 words[4][4];
    FourScales multipliers[2];

    INLINE void load_quarter(int quarter) { load_matrices(words[quarter], weights + (first ^ 32 * quarter)); }
};

// For tokens in their own order, and interlaced bytes.
template <class Format>
struct InterlacedReader : LoadedBytes<Format> {
    static_assert(has_scales<Format, E8M0> && same_type<Compute, BF16>);

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) {
        const u32 *words = this->words_of(quarter);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 multiplier = this->multiplier_of(quarter, half);
            u32 pairs[4];
#pragma unroll
            for (int j = 0; j < 4; ++j)
                pairs[j] = decode_interlaced<WIDE, Format>(words[j / 2 * 2 + half], j % 2, multiplier);
            set_fragments(fragments, half, pairs);
        }
    }
};

// For tokens that arrange.cu has reordered, and bytes as they are stored: lane t takes all of chunk t.
template <class Format>
struct ArrangedByteReader {
    static_assert(has_elements<Format, E4M3> && Compute::BITS == 16 && Format::BLOCK == 32);

    uint4 pieces[2][2];
    u32 multipliers[2];

    INLINE void load(const Rows &rows) {
        const int t = lane_index() % 4;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            pieces[half][0] = rows.chunk(half, 2 * t);
            pieces[half][1] = rows.chunk(half, 2 * t + 1);
            multipliers[half] = low_twice(rows.scales<u16>(half, t));
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            Format::template decode<Compute>(&pieces[half][quarter / 2].x + quarter % 2 * 2, multipliers[half], pairs);
            set_fragments(fragments, half, pairs);
        }
    }
};

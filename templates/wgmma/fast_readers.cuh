// The readers of FAST tiles, whose fragments are E4M3 and whose sums run through all of K. See fragments.cuh.
#pragma once

#include "wgmma/byte_readers.cuh"

// The word of a lane's chunk that meets a quarter of the tokens. It has four elements of the chunk's first 16, and then
// four of the others. With one scale to a chunk any order would do, and reorder.cuh takes the cheapest.
INLINE u32 word_of_quarter(const uint4 &chunk, int quarter) {
    const u32 *words = &chunk.x;
    if constexpr (REORDER) return words[quarter];
    if constexpr (PREPARED) return permute(words[quarter], 0, 0x3120);
    return permute(words[quarter / 2], words[quarter / 2 + 2], quarter % 2 ? 0x7632 : 0x5410);
}

// For tokens that round_tokens.cu or reorder.cuh has reordered: lane t takes all of chunk t, and so needs only its
// entries of the table.
template <class Format>
struct ArrangedTableReader {
    static_assert(has_elements<Format, E2M1> && (Format::BLOCK == 16 || Format::BLOCK == 32));

    enum : int { BLOCKS = 32 / Format::BLOCK }; // to a chunk
    uint4 chunks[2];
    uint2 magnitudes[2][BLOCKS];

    INLINE void load(const Rows &rows) {
        const int t = lane_index() % 4;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 offsets = BLOCKS == 2 ? rows.scales<u32>(half, t) : rows.scales<u16>(half, t);
            chunks[half] = rows.chunk(half, t);
#pragma unroll
            for (int block = 0; block < BLOCKS; ++block)
                magnitudes[half][block] = magnitudes_at(rows.pipe, offsets >> 16 * block & 0xFFFF);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 word = word_of_quarter(chunks[half], quarter);
            set_fragments(fragments, half, look_up_e2m1(word, magnitudes[half][0], magnitudes[half][BLOCKS - 1]));
        }
    }
};

// int4 whose groups are whole steps, for tokens that round_tokens.cu has reordered. The producers make its tables.
struct Int4TableReader {
    uint4 chunks[2], tables[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            chunks[half] = rows.chunk(half, lane_index() % 4);
            tables[half] = rows.scales<uint4>(half);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            set_fragments(fragments, half, look_up_int4(word_of_quarter(chunks[half], quarter), tables[half]));
    }
};

// For tokens in their own order.
template <class Format>
struct NaturalTableReader {
    static_assert(has_elements<Format, E2M1> && Format::BLOCK == 32);

    u32 words[2][4];
    uint2 magnitudes[2][4];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const FourScales offsets = rows.scales<FourScales>(half);
            rows.fp8_words(half, words[half]);
#pragma unroll
            for (int i = 0; i < 4; ++i)
                magnitudes[half][i] = magnitudes_at(rows.pipe, (&offsets.x)[i / 2] >> i % 2 * 16 & 0xFFFF);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            set_fragments(fragments, half, look_up_e2m1(words[half][quarter], magnitudes[half][quarter]));
    }
};

// mxfp8, for tokens that round_tokens.cu has written. A word of weights becomes a word of a fragment: each of its pairs
// is scaled in f16, which holds exactly all that does not round to zero, and is then rounded.
template <class Format>
struct RescalingReader : LoadedBytes<Format> {
    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) {
        const u32 *words = this->words_of(quarter);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const auto scaled = [&](int pair) {
                const u32 elements =
                    INTERLACED ? spread_interlaced_to_f16(words[i], pair) : e4m3_to_f16(words[i] >> 16 * pair);
                return F16::multiply(elements, this->multiplier_of(quarter, i % 2));
            };
            fragments[0][i] = pack_pairs_to_e4m3(scaled(0), scaled(1));
        }
    }
};

// E4M3 weights with no block scales. It loads each quarter only when it is read, since wgmma may still be reading the
// step before's.
template <class Format>
struct LateFP8Reader {
    static_assert(has_elements<Format, E4M3> && Format::BLOCK == 0);

    const u8 *matrix_rows[4];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int i = 0; i < 4; ++i) matrix_rows[i] = rows.fp8_matrix_row(i);
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
        load_matrices(fragments[0], matrix_rows[quarter]);
    }
};

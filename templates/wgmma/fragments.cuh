// From the weights in a stage to wgmma's register operand.
//
// One instruction takes 32 bytes of K. Of each half of those, lane 4g + t brings word t, for both rows of pair g. A
// reader loads what it needs for a step, and then gives the fragments of one quarter at a time: two instructions' worth
// in 16 bits, or one in FP8.
#pragma once

#include "formats/prepared.cuh"
#include "wgmma/rounded.cuh"

enum : int { FRAGMENTS = Compute::BITS / 8 };
using Quarter = u32[FRAGMENTS][4];

// Eight elements of E4M3.
INLINE void set_fragments(Quarter &fragments, int half, uint2 bytes) {
    fragments[0][half] = bytes.x;
    fragments[0][2 + half] = bytes.y;
}

// Four pairs of 16 bits.
INLINE void set_fragments(Quarter &fragments, int half, const u32 (&pairs)[4]) {
#pragma unroll
    for (int j = 0; j < 4; ++j) fragments[j / 2 % FRAGMENTS][j % 2 * 2 + half] = pairs[j];
}

// One thread's pair of rows in one step.
struct Rows {
    const Pipeline &pipe;
    int stage, step, pair;

    // Piece `index` of 16 bytes, found through TMA's swizzle.
    INLINE const u8 *piece(int half, int row, int index) const {
        return &pipe.weights[stage][step / BOX_STEPS][half][row]
                            [swizzled<BOX_BYTES>(row, 4 * (step % BOX_STEPS) + index)];
    }

    template <class T = uint4>
    INLINE T chunk(int half, int index, int part = 0) const {
        return reinterpret_cast<const T *>(piece(half, pair, index))[part];
    }

    // The row that this lane names to load_matrices.
    INLINE int matrix_row() const { return pair / 8 * 8 + lane_index() % 8; }

    // Word t of each of a row's four chunks, as it lies.
    INLINE void own_words(int half, u32 (&words)[4]) const {
        load_matrices(words, piece(half, matrix_row(), lane_index() / 8));
    }

    // Prepared word t of each of a row's four chunks.
    INLINE void prepared_words(int half, u32 (&words)[4]) const {
        if constexpr (PREPARED) {
            own_words(half, words);
        } else {
#pragma unroll
            for (int i = 0; i < 4; ++i) words[i] = prepared_word(chunk(half, i), lane_index() % 4);
        }
    }

    // Of each of a row's four chunks, the elements that lane t brings to an FP8 instruction, in their own order.
    INLINE void fp8_words(int half, u32 (&words)[4]) const {
        const int t = lane_index() % 4;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            words[i] = PREPARED ? stored_halves(chunk<uint2>(half, i, t % 2), t)
                                : chunk<u16>(half, i, t) | chunk<u16>(half, i, t + 4) << 16;
    }

    // Where this lane's row for load_matrices begins, in a quarter of E4M3 weights.
    INLINE const u8 *fp8_matrix_row(int quarter) const {
        return piece(lane_index() / 8 % 2, matrix_row(), 2 * quarter + lane_index() / 16);
    }

    template <class T>
    INLINE T scales(int half, int index = 0) const {
        const u32 word = step * SCALE_WORDS;
        return reinterpret_cast<const T *>(&pipe.scales[stage][word / 2][scale_row(pair, half)][word % 2])[index];
    }
};

// For tokens that arrange.cu has reordered: lane t takes all of chunk t as it is stored.
template <class Format>
struct ArrangedReader {
    static_assert(Format::BITS == 4 && (Format::BLOCK == 16 || Format::BLOCK == 32) && Compute::BITS == 16);

    uint4 words[2];
    u32 multipliers[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int t = lane_index() % 4;
            words[half] = rows.chunk(half, t);
            multipliers[half] = Format::BLOCK == 16 ? rows.scales<u32>(half, t) : rows.scales<u16>(half, t);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            decode_weights<WIDE, Format>(&words[half].x, quarter, multipliers[half], pairs);
            set_fragments(fragments, half, pairs);
        }
    }
};

// For tokens in their own order.
template <class Format>
struct NaturalReader {
    static_assert(has_elements<Format, E2M1> && Format::BLOCK <= 32 && Compute::BITS == 16);

    enum : int { BLOCKS = 32 / Format::BLOCK }; // to a quarter
    u32 words[2][4];

    struct alignas(8 * BLOCKS) Multipliers {
        u32 pairs[2 * BLOCKS];
    } multipliers[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows.prepared_words(half, words[half]);
            multipliers[half] = rows.scales<Multipliers>(half);
        }
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            spread_e2m1<Compute>(words[half][quarter], pairs);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int block = quarter * BLOCKS + j / 2 % BLOCKS;
                const u32 multiplier = half_twice(multipliers[half].pairs[block / 2], block % 2);
                fragments[j / 2 % FRAGMENTS][j % 2 * 2 + half] =
                    Format::template scale<Compute, WIDE>(pairs[j], multiplier);
            }
        }
    }
};

// What the sums of a step are multiplied by, for weights that are not scaled.
struct RowFactors {
    float factors[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) factors[half] = ROW_FACTORS ? rows.scales<float>(half) : 1;
    }

    INLINE float factor(int half) const { return factors[half]; }
};

// E4M3 elements are fragments as they are loaded.
struct LoadedQuarters {
    Quarter quarters[4];

    INLINE void bring_first(int quarter) {
#pragma unroll
        for (int other = 1; other < 4; ++other)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                quarters[0][0][i] = quarter == other ? quarters[other][0][i] : quarters[0][0][i];
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) fragments[0][i] = quarters[quarter][0][i];
    }
};

template <class Format>
struct FP8Reader : RowFactors, LoadedQuarters {
    static_assert(has_elements<Format, E4M3> && !BYTE_SCALES && same_type<Compute, E4M3>);

    INLINE void load(const Rows &rows) {
        RowFactors::load(rows);
#pragma unroll
        for (int i = 0; i < 4; ++i) load_matrices(quarters[i][0], rows.fp8_matrix_row(i));
    }
};

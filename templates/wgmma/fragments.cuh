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

// The eight magnitudes as E4M3, `drop` halvings below 64 times their size. A halving takes 8 from a byte.
INLINE uint2 relative_magnitudes(u32 drop) { return {0x6C686000 - drop * 0x08080800, 0x7C787470 - drop * 0x08080808}; }

// A step's four reference scales are one, unless it is wide.
INLINE bool are_unequal(u32 references) { return references != permute(references, 0, 0); }

// mxfp4 in f16 or E4M3, relative to the reference scales of relate_scales().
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

    // What the sums of a row's first quarter, or of all if none is wide, are multiplied by. A weight at the reference
    // scale decodes to 2 or 64 times its element, the most that a multiplier or E4M3 has room for.
    INLINE float factor(int half) const {
        return e8m0_to_float(related[half].x) * (Compute::BITS == 16 ? 0x1p-1f : 0x1p-6f);
    }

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

    INLINE float factor(int half) const { return e8m0_to_float(references[half]) * 0x1p-6f; }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half)
            set_fragments(fragments, half, look_up_e2m1((&chunks[half].x)[quarter], magnitudes[half]));
    }
};

// What the sums of a step of E4M3 weights are multiplied by.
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

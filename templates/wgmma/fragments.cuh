// From the weights in a stage to wgmma's register operand.
//
// One instruction takes 32 bytes of K. Of each half of those, lane 4g + t brings word t, for both rows of pair g. A
// reader below gives the fragments of one quarter of a step: two instructions' worth in 16 bits, or one in FP8.
#pragma once

#include "wgmma/pipeline.cuh"

constexpr int FRAGMENTS = Compute::BITS / 8;
using Quarter = u32[FRAGMENTS][4];

// One thread's pair of rows in one step.
struct Rows {
    const Pipeline &pipe;
    int stage, step, pair;

    // 16 bytes of an FP4 row, found through TMA's 64-byte swizzle.
    INLINE uint4 chunk(int half, int index) const {
        return *reinterpret_cast<const uint4 *>(&pipe.weights[stage][step][half][pair][16 * (index ^ pair / 2 % 4)]);
    }

    template <class T>
    INLINE T scales(int half, int index = 0) const {
        return reinterpret_cast<const T *>(&pipe.scales[stage][step][half][pair * SCALE_WORDS])[index];
    }
};

// For tokens that arrange.cu has reordered: lane t takes all of chunk t, so it needs only that chunk's scales.
template <class Format>
struct ArrangedReader {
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

    INLINE void read(const Rows &, int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 multiplier = half_twice(multipliers[half], Format::BLOCK == 16 && quarter >= 2);
            u32 pairs[4];
            Format::template decode<Compute>(&words[half].x + quarter, multiplier, pairs);
#pragma unroll
            for (int j = 0; j < 4; ++j) fragments[j / 2 % FRAGMENTS][j % 2 * 2 + half] = pairs[j];
        }
    }
};

// With tokens in their own order, lane t needs byte t of each word of a chunk. This gathers those four bytes so that
// spread_e2m1 gives them as pairs, in the order 0, 2, 1, 3.
INLINE u32 gather_bytes(const uint4 &chunk) {
    const u32 selector = 0x4040 + lane_index() % 4 * 0x1111;
    const u32 front = permute(chunk.x, chunk.y, selector), back = permute(chunk.z, chunk.w, selector);
    return permute(select_bits<0x0F0F0F0F>(front, back << 4), select_bits<0x0F0F0F0F>(front >> 4, back), 0x5410);
}

template <class Format>
struct NaturalReader {
    static constexpr int BLOCKS = 32 / Format::BLOCK; // to a quarter
    u32 words[2][4], multipliers[2][2 * BLOCKS];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int i = 0; i < 8; ++i) words[i % 2][i / 2] = gather_bytes(rows.chunk(i % 2, i / 2));
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; ++i) {
            const FourScales four = rows.scales<FourScales>(i / BLOCKS, i % BLOCKS);
            multipliers[i / BLOCKS][i % BLOCKS * 2] = four.x, multipliers[i / BLOCKS][i % BLOCKS * 2 + 1] = four.y;
        }
    }

    INLINE void read(const Rows &, int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            u32 pairs[4];
            spread_e2m1<Compute>(words[half][quarter], pairs);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int block = quarter * BLOCKS + j % BLOCKS;
                const u32 multiplier = half_twice(multipliers[half][block / 2], block % 2);
                fragments[j % FRAGMENTS][j / 2 * 2 + half] = Format::template scale<Compute>(pairs[j], multiplier);
            }
        }
    }
};

// mxfp4 in f16 or E4M3, relative to the reference scales of relate_scales().
struct RelativeReader {
    FourScales related[2];

    INLINE void load(const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; ++half) related[half] = rows.scales<FourScales>(half);
    }

    // What the sums of a row's quarter are multiplied by. A weight at the reference scale decodes to 2 or 64 times
    // its element, the most that a multiplier or E4M3 has room for.
    INLINE float factor(int half, int quarter) const {
        return e8m0_to_float(related[half].x >> 8 * quarter) * (Compute::BITS == 16 ? 0x1p-1f : 0x1p-6f);
    }

    INLINE void read(const Rows &rows, int quarter, Quarter &fragments) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const uint4 chunk = rows.chunk(half, quarter);
            const u32 drop = permute(related[half].y, 0, 0x4440 + quarter);
            if constexpr (Compute::BITS == 16) {
                u32 pairs[4];
                spread_e2m1<F16>(gather_bytes(chunk), pairs);
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    fragments[j % FRAGMENTS][j / 2 * 2 + half] =
                        F16::multiply(pairs[j], 0x78007800 - drop * 0x04000400);
            } else {
                // The eight magnitudes as E4M3, where a halving takes 8 from a byte.
                const u32 small = 0x6C686000 - drop * 0x08080800, large = 0x7C787470 - drop * 0x08080808;
                const u32 selector = 0x10 + lane_index() % 4 * 0x22;
#pragma unroll
                for (int i = 0; i < 2; ++i) {
                    const u32 nibbles = i ? permute(chunk.z, chunk.w, selector) : permute(chunk.x, chunk.y, selector);
                    const u32 signs = permute(nibbles << 4, nibbles, 0x5140);
                    fragments[0][2 * i + half] =
                        select_bits<0x80808080>(signs, permute(small, large, nibbles & 0x7777));
                }
            }
        }
    }
};

// E4M3 weights are fragments already, in TMA's 128-byte swizzle.
struct FP8Reader {
    INLINE void load(const Rows &) {}
    INLINE float factor(int, int) const { return 1; }

    INLINE void read(const Rows &rows, int quarter, Quarter &fragments) const {
        const int lane = lane_index(), pair = rows.pair / 8 * 8 + lane % 8,
                  chunk = (2 * quarter + lane / 16) ^ lane % 8;
        load_matrices(fragments[0], &rows.pipe.weights[rows.stage][rows.step][lane / 8 % 2][pair][16 * chunk]);
    }
};

template <class Format = B>
INLINE auto make_reader() {
    if constexpr (RELATIVE)
        return RelativeReader();
    else if constexpr (Format::BITS == 8)
        return FP8Reader();
    else if constexpr (ARRANGE)
        return ArrangedReader<Format>();
    else
        return NaturalReader<Format>();
}

// The operands of a product as kernels see them.
//
// Every family puts b, the weights, on the side of the tensor-core instruction that has 16 rows to a warp, and a, the
// tokens, on the side that has 8 columns. So a tile can be as narrow as 8 tokens, and its sums come out transposed.
#pragma once

#include "config.cuh"
#include "formats/formats.cuh"
#include "formats/layouts.cuh"
#include "formats/prepared.cuh"
#include "product/product_parameters.h"
#include "ptx/registers.cuh"

using Product = tj_product;

// Preparing puts block scales in strips, and elements that no tensor core takes as they are become SHUFFLED. Those of
// 8 bits decode a NaN as a number. It would reach all of its row's sums, so the row's peak brings it back.
enum : bool { INTERLACED = SHUFFLED && B::BITS == 8 };
static_assert(!INTERLACED || has_elements<B, E4M3>, "prepared.cuh interlaces only E4M3");

// Under FAST, weights with block scales are ROUNDED to E4M3, in a unit that is this share of their row's peak.
enum : bool { ROUNDED = FAST && B::BLOCK > 0 };
INLINE constexpr float rounded_unit() {
    if (B::BITS == 8) return 1;
    return B::ANY_GROUP ? 0x1p-3f : 0x1p-5f;
}

// Prepared mxfp4 weights meet FP8 tokens in such a unit too, but exactly: see relate_to_peak. The unit stops growing at
// a peak of HIGHEST_UNIT, since small sums would otherwise leave fp32's range.
enum : bool {
    PEAK_UNITS = PREPARED && has_scales<B, E8M0> && same_type<Compute, E4M3> && !FAST && !has_scales<A, E8M0>
};
enum : u32 { HIGHEST_UNIT = 127 + 14 }; // as E8M0

// An mxfp4 weight at its reference scale decodes to 2 or 64 times its element, the most that a multiplier or E4M3 has
// room for.
INLINE constexpr float relative_unit() { return same_type<Compute, E4M3> ? 0x1p-6f : 0x1p-1f; }

// One matrix of an operand.
template <class F, class ElementLayout, class ScaleLayout>
struct Matrix {
    using Format = F;
    using Elements = ElementLayout;
    using Scales = ScaleLayout;

    const u8 *elements, *scales;
    i64 row_stride, scale_row_stride;

    Matrix() = default;

    INLINE Matrix(const tj_operand &operand, int index)
        : elements(operand.elements + index * operand.matrix_stride),
          scales(operand.scales + index * operand.scale_matrix_stride), row_stride(operand.row_stride),
          scale_row_stride(operand.scale_row_stride) {}

    INLINE const u8 *byte(u32 row, u32 index) const { return elements + Elements::offset(row, index, row_stride); }
    INLINE const u8 *scale(u32 row, u32 column) const { return scales + Scales::offset(row, column, scale_row_stride); }

    INLINE const u8 *block_scale(u32 row, u32 block) const {
        static_assert(Format::Scale::BITS == 8, "kernels take a block's scale for one byte");
        return scale(row, block);
    }

    INLINE float row_scale(u32 row) const {
        static_assert(!Format::ROW_SCALE || has_scales<Format, F32>);
        return *reinterpret_cast<const float *>(scale(row, 0));
    }

    // The matrix whose row 0 is `row`. Every layout's offset is a sum of a row's part and a column's, so a loop along
    // the row is left with only the second.
    INLINE Matrix from_row(u32 row) const {
        Matrix moved = *this;
        moved.elements = opaque(byte(row, 0));
        moved.scales = opaque(scale(row / Format::SCALE_ROWS, 0));
        __builtin_assume(__isGlobal(moved.scales));
        return moved;
    }

    INLINE u32 octet_scale(u32 row, u32 octet) const {
        if constexpr (Format::BLOCK == 0)
            return 0;
        else
            return *block_scale(row, octet / (Format::BLOCK / 8));
    }

    // The one or two scales of a chunk, which is 32 elements. Two are read at once, so they must be aligned.
    INLINE u32 chunk_scales(u32 row, u32 chunk) const {
        static_assert(Format::BLOCK == 0 || Format::BLOCK == 16 || Format::BLOCK == 32);
        if constexpr (Format::BLOCK == 0)
            return 0;
        else if constexpr (Format::BLOCK == 32)
            return *block_scale(row, chunk);
        else if constexpr (Scales::RUN >= 2)
            return *reinterpret_cast<const u16 *>(block_scale(row, 2 * chunk));
        else
            return *block_scale(row, 2 * chunk) | *block_scale(row, 2 * chunk + 1) << 8;
    }
};

using MatrixA = Matrix<A, ElementsNK, AScales>;
using MatrixB = Matrix<B, BElements, BScales>;

// The group of b that a column of K lies in. A GROUP_SIZE of 0 stands for all of K.
INLINE u32 group_of(u32 column) {
    constexpr u32 SIZE = GROUP_SIZE ? GROUP_SIZE : 1u << 31;
    return column / SIZE;
}

// With ZEROS.
INLINE const u8 *zero_point_of(const Product &p, int matrix, u32 row, u32 group) {
    return p.b_zeros.values + matrix * p.b_zeros.matrix_stride + BScales::offset(row, group, p.b_zeros.stride);
}

// Eight elements of a row.
template <class Format>
struct alignas(Format::BITS) Octet {
    u32 words[Format::BITS / 4];
};

template <class Format>
INLINE Octet<Format> load_octet(const void *address) {
    return *static_cast<const Octet<Format> *>(address);
}

// An octet of tokens for the tensor cores. bf16 lacks three of f16's bits, so where f16 tokens meet weights that need
// bf16's range, each token is the sum of two planes.
enum : int { PLANES = same_type<A, F16> && same_type<Compute, BF16> ? 2 : 1 };

struct TokenPairs {
    u32 planes[PLANES][4];
};

template <class T = Compute>
INLINE TokenPairs decode_tokens(const Octet<A> &octet, u32 scale) {
    TokenPairs tokens;
    A::decode<T>(octet.words, low_twice(A::multipliers<T>(scale)), tokens.planes[0]);
    if constexpr (PLANES == 2) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 x = {F16::to_float(tokens.planes[0][j]), F16::to_float(tokens.planes[0][j] >> 16)};
            const auto rest = [](float value) {
                return isfinite(value) ? value - __uint_as_float(__float_as_uint(value) & 0xFFFF0000) : 0.0f;
            };
            tokens.planes[0][j] = truncate_to_bf16(x.x, x.y);
            tokens.planes[PLANES - 1][j] = truncate_to_bf16(rest(x.x), rest(x.y));
        }
    }
    return tokens;
}

// Where a lane takes a whole chunk of weights, pair j of its part i meets pair j of the tokens' octet i; or, for
// shuffled weights, word i of octet j as it lies in memory. This turns an octet's pairs into those words.
INLINE TokenPairs in_weight_order(const TokenPairs &tokens) {
    TokenPairs words = tokens;
    if constexpr (SHUFFLED) {
#pragma unroll
        for (int i = 0; i < 4 * PLANES; ++i) {
            const u32 *pairs = tokens.planes[i / 4] + i % 2 * 2;
            words.planes[i / 4][i % 4] = permute(pairs[0], pairs[1], i % 4 < 2 ? 0x5410 : 0x7632);
        }
    }
    return words;
}

// Of two block scales of b.
template <class Format = B>
INLINE u32 weight_multipliers(u32 bytes) {
    if constexpr (INTERLACED)
        return Format::Raised::multipliers(bytes);
    else
        return Format::template multipliers<Compute>(bytes);
}

// One of the two pairs in a word of INTERLACED weights.
template <bool WIDE, class Format>
INLINE u32 decode_interlaced(u32 word, int pair, u32 multiplier) {
    return Format::Raised::template scale<WIDE>(spread_interlaced(word, pair), multiplier);
}

// Part i of the four in a chunk of weights, given the chunk's multipliers.
template <bool WIDE, class Format = B>
INLINE void decode_weights(const u32 *chunk, int i, u32 multipliers, u32 (&pairs)[4]) {
    if constexpr (has_elements<Format, E2M1>) {
        spread_e2m1<Compute>(chunk[i], pairs);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const int block = (PREPARED ? j : i) * 8 / Format::BLOCK;
            pairs[j] = Format::template scale<Compute, WIDE>(pairs[j], half_twice(multipliers, block));
        }
    } else if constexpr (INTERLACED) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
            pairs[j] = decode_interlaced<WIDE, Format>(chunk[j / 2 * 4 + i], j % 2, low_twice(multipliers));
    } else {
        static_assert(Format::BITS >= 8 && Format::BLOCK % 32 == 0, "a chunk is as stored, and has one multiplier");
        Format::template decode<Compute>(chunk + i * Format::BITS / 4, low_twice(multipliers), pairs);
    }
}

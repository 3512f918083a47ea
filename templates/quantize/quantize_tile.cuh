// How the quantize, amax and dequantize kernels share out a tile of BLOCK_M × BLOCK_K elements, and reach its memory.
#pragma once

#include "config.cuh"

#include "formats/layouts.cuh"
#include "ptx/memory.cuh"
#include "ptx/sync.cuh"
#include "quantize/encode.cuh"
#include "quantize/quantize_parameters.h"
#include "quantize/sources.cuh"

using Parameters = tj_quantize_parameters;

// An SM holds 1024 threads, which leaves each 64 registers; from sm_100 on the same code needs a few more. Every GPU
// can hold 16 blocks.
enum : int { RESIDENT_THREADS = __CUDA_ARCH__ >= 1000 && THREADS <= 512 ? 512 : 1024 };
enum : int { RESIDENT_BLOCKS = THREADS < 64 ? 16 : RESIDENT_THREADS / THREADS };

INLINE u32 divide(u32 n, tj_divisor divisor) { return u64(n) * divisor.multiplier >> divisor.shift; }

INLINE u32 valid_rows_of(const Parameters &p, u32 matrix) {
    if (!p.valid_rows) return p.m;
    const i64 count = p.valid_rows_bytes == 8 ? static_cast<const i64 *>(p.valid_rows)[matrix]
                                              : static_cast<const int *>(p.valid_rows)[matrix];
    return min(max(count, 0LL), i64(p.m));
}

INLINE bool has_valid_rows(const Parameters &p, u32 tile) {
    const u32 stripe = divide(tile, p.column_tiles), matrix = divide(stripe, p.row_tiles);
    return (stripe - matrix * p.row_tiles.value) * BLOCK_M < valid_rows_of(p, matrix);
}

// The bits of one element of x.
using Element = Unsigned<A::BITS>::Type;

// A thread's share of a tile: COUNT pieces of ELEMENTS consecutive elements. LANES neighbouring threads lie along a
// row.
template <int ELEMENTS, int LANES = (BLOCK_K / ELEMENTS < THREADS ? BLOCK_K / ELEMENTS : THREADS)>
struct Share {
    enum : int { COUNT = BLOCK_M * BLOCK_K / ELEMENTS / THREADS, ACROSS = BLOCK_K / ELEMENTS / LANES };
    enum : int { BYTES = A::BITS / 8, WORDS = ELEMENTS * BYTES / 4, CODES_TO_A_BYTE = 8 / To::BITS };

    const Parameters &p;
    u32 matrix = 0, first_row, first_k;
    u8 *x_row, *q_row, *first_scale;

    // Tiles are numbered along K first, so that blocks which run together are near each other in memory.
    INLINE Share(const Parameters &parameters, u32 tile) : p(parameters), x_row(p.x), q_row(p.q), first_scale(p.scale) {
        u32 stripe = divide(tile, p.column_tiles);
        first_k = (tile - stripe * p.column_tiles.value) * BLOCK_K + threadIdx.x % LANES * ELEMENTS;
        if (p.batch > 1) {
            matrix = divide(stripe, p.row_tiles);
            stripe -= matrix * p.row_tiles.value;
            const u32 outer = divide(matrix, p.inner_batch), inner = matrix - outer * p.inner_batch.value;
            x_row += outer * p.x_outer_stride + inner * p.x_batch_stride;
            q_row += matrix * p.q_batch_stride;
            first_scale += matrix * p.scale_batch_stride;
        }
        first_row = stripe * BLOCK_M + threadIdx.x / LANES;
        x_row += first_row * p.x_row_stride;
        q_row += first_row * p.q_row_stride;
        first_scale += scale_offset(first_row, first_k);
    }

    // From the first piece to piece i.
    static INLINE constexpr u32 rows_to(u32 i) { return i / ACROSS * (THREADS / LANES); }
    static INLINE constexpr u32 k_to(u32 i) { return i % ACROSS * LANES * ELEMENTS; }

    INLINE u32 k(int i) const { return first_k + k_to(i); }
    INLINE bool within(int i, u32 rows, u32 length) const { return first_row + rows_to(i) < rows && k(i) < length; }
    INLINE bool exists(int i) const { return within(i, p.m, p.k); }

    INLINE u8 *x_row_of(int i) const {
        if constexpr (GROUPED) return p.x + source_of(p, first_row + rows_to(i)) * p.x_row_stride;
        return x_row + rows_to(i) * p.x_row_stride;
    }

    // Only where p.vectors is set.
    INLINE u8 *x(int i) const { return x_row_of(i) + u64(first_k) * BYTES + k_to(i) * BYTES; }

    INLINE Element &element(int i, u32 j) const {
        return *reinterpret_cast<Element *>(x_row_of(i) + (k(i) + j) * p.x_element_stride);
    }

    INLINE u8 *q(int i) const {
        return q_row + first_k / CODES_TO_A_BYTE + rows_to(i) * p.q_row_stride + k_to(i) / CODES_TO_A_BYTE;
    }

    // With a group_size, that of the row's first scale.
    INLINE i64 scale_offset(u32 row, u32 column) const {
        constexpr u32 BLOCK = To::BLOCK && !To::ANY_GROUP ? To::BLOCK : 1;
        const u32 byte = BLOCK > 1 ? column / BLOCK * To::SCALE_BYTES : 0;
        return AScales::offset(row / To::SCALE_ROWS, byte, p.scale_row_stride);
    }

    // A layout gives each bit of a row or column its own weight, and the first piece's place shares no bit with the way
    // from it to piece i. So their offsets add.
    INLINE u8 *scale(int i) const { return first_scale + scale_offset(rows_to(i), k_to(i)); }

    // Requests all pieces of x as vectors. Here and in gather(), what lies past K or from row `rows` on counts as
    // zeros.
    template <bool LAST_USE>
    INLINE void load(u32 rows, u32 (&words)[COUNT * WORDS]) const {
#pragma unroll
        for (u32 &word : words) word = 0;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            if (!within(i, rows, p.k)) continue;
#pragma unroll
            for (int j = 0; j < WORDS; j += 4) load_vector<LAST_USE>(x(i) + j * 4, words + i * WORDS + j);
        }
    }

    // As vectors if they can be.
    template <bool LAST_USE>
    INLINE void read(u32 rows, u32 (&words)[COUNT * WORDS]) const {
        if (p.vectors) {
            load<LAST_USE>(rows, words);
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) gather(i, rows, words + i * WORDS);
        }
    }

    // Reads one whole piece, with any stride.
    INLINE void gather(int i, u32 rows, u32 *words) const {
#pragma unroll
        for (int j = 0; j < WORDS; ++j) words[j] = 0;
        if (!within(i, rows, p.k)) return;
#pragma unroll
        for (int j = 0; j < ELEMENTS; ++j) words[j * A::BITS / 32] |= u32(element(i, j)) << j * A::BITS % 32;
    }
};

// The amax of the format's block that a piece belongs to. The whole warp calls it.
template <class Format>
INLINE u32 amax_of_block(const u32 *piece) {
    static_assert(Format::BLOCK % TJ_BLOCK_PIECE == 0 && Format::BLOCK <= BLOCK_K && Format::SCALE_ROWS == 1);
    return largest_among<Format::BLOCK / TJ_BLOCK_PIECE>(amax_of<A, TJ_BLOCK_PIECE>(piece));
}

// The given one, or the one that follows from the amax kernel's results. 1 if the quantizer has none.
template <class Quantizer>
INLINE float global_scale_for(const Parameters &p) {
    if constexpr (Quantizer::GLOBAL_SCALE) {
        const float global =
            p.global_scale ? *p.global_scale : Quantizer::global_scale_of(tensor_amax(p.partial_maxima));
        if (p.global_scale_out && blockIdx.x == 0 && threadIdx.x == 0) *p.global_scale_out = global;
        return global;
    } else {
        return 1;
    }
}

// Whether piece i is the first of a block that has a scale. The tiles reach into the scales' padding, which is written
// as zeros.
template <class Format, class Pieces>
INLINE bool writes_scale(const Pieces &pieces, int i) {
    constexpr u32 PAD_ROWS = AScales::PAD_ROWS, PAD_K = AScales::PAD_COLUMNS * Format::BLOCK;
    const u32 padded_m = ceil_div(pieces.p.m, PAD_ROWS) * PAD_ROWS, padded_k = ceil_div(pieces.p.k, PAD_K) * PAD_K;
    return threadIdx.x % (Format::BLOCK / TJ_BLOCK_PIECE) == 0 && pieces.within(i, padded_m, padded_k);
}

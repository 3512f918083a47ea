// Rewrites weights into the prepared layout, or back. It runs once for a layer, so formats and layouts are parameters,
// and one kernel serves them all.
//
// Prepared rows are whole chunks of 16 bytes. prepared.cuh gives the order within those that are shuffled. A row's
// elements are padded with zeros, and its block scales and zero points with the last one.

#include "formats/peaks.cuh"
#include "formats/prepare_parameters.h"
#include "formats/prepared.cuh"
#include "ptx/sync.cuh"

using Parameters = tj_prepare_parameters;

enum : int { CHUNK = 16 };

struct Chunk {
    alignas(CHUNK) u32 words[4];
};

template <bool INVERSE>
INLINE Chunk reorder(const Chunk &from, int element_bits) {
    const uint4 words = {from.words[0], from.words[1], from.words[2], from.words[3]};
    Chunk to;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if (element_bits == 4)
            to.words[i] = INVERSE ? stored_word(words, i) : prepared_word(words, i);
        else
            to.words[i] = INVERSE ? stored_byte_word(words, i) : prepared_byte_word(words, i);
    }
    return to;
}

INLINE u64 first_index() { return u64(blockIdx.x) * THREADS + threadIdx.x; }
INLINE u64 all_threads() { return u64(gridDim.x) * THREADS; }

template <class Layout>
INLINE void move_elements(const Parameters &p) {
    const tj_prepare_array &x = p.elements;
    const u32 chunks = x.prepared_row_bytes / CHUNK;
    const u64 per_matrix = u64(x.rows) * chunks;
    const i64 step = Layout::offset(0, 1, x.row_stride);
    for (u64 index = first_index(); index < per_matrix * p.matrices; index += all_threads()) {
        // Neighbouring threads follow the original's order.
        constexpr bool ALONG_N = Layout::RUN == 1;
        const u64 matrix = index / per_matrix, rest = index % per_matrix;
        const u32 row = ALONG_N ? rest % x.rows : rest / chunks,
                  first = CHUNK * u32(ALONG_N ? rest / x.rows : rest % chunks);
        u8 *original = x.original + matrix * x.matrix_stride + Layout::offset(row, first, x.row_stride);
        Chunk *prepared =
            reinterpret_cast<Chunk *>(x.prepared + (matrix * x.rows + row) * x.prepared_row_bytes + first);
        const u32 bytes = min(x.row_bytes - first, u32(CHUNK));
        const bool at_once = !ALONG_N && bytes == CHUNK && reinterpret_cast<u64>(original) % CHUNK == 0;

        Chunk chunk = {};
        if (p.inverse) {
            chunk = *prepared;
            if (p.shuffled) chunk = reorder<true>(chunk, p.element_bits);
            if (at_once) *reinterpret_cast<Chunk *>(original) = chunk;
#pragma unroll
            for (int i = 0; i < CHUNK; ++i)
                if (!at_once && i < bytes) original[i * step] = chunk.words[i / 4] >> i % 4 * 8;
        } else {
            if (at_once) chunk = *reinterpret_cast<Chunk *>(original);
#pragma unroll
            for (int i = 0; i < CHUNK; ++i)
                if (!at_once && i < bytes) chunk.words[i / 4] |= u32(original[i * step]) << i % 4 * 8;
            if (p.shuffled) chunk = reorder<false>(chunk, p.element_bits);
            *prepared = chunk;
        }
    }
}

// A thread takes a byte of the form that is written, padding included.
template <class Layout>
INLINE void move_scales(const Parameters &p, const tj_prepare_array &x) {
    const u32 rows = p.inverse ? ceil_div<u32>(x.rows, Layout::PAD_ROWS) * Layout::PAD_ROWS : x.rows;
    const u32 columns =
        p.inverse ? ceil_div<u32>(x.row_bytes, Layout::PAD_COLUMNS) * Layout::PAD_COLUMNS : x.prepared_row_bytes;
    for (u64 index = first_index(); index < u64(p.matrices) * rows * columns; index += all_threads()) {
        const u32 column = index % columns, row = index / columns % rows;
        const u64 matrix = index / columns / rows;
        u8 *original = x.original + matrix * x.matrix_stride;
        u8 *prepared = x.prepared + matrix * x.rows * x.prepared_row_bytes +
                       (p.in_strips ? ScalesPrepared::offset(row, column, i64(x.rows) * CHUNK)
                                    : ScalesRows::offset(row, column, x.prepared_row_bytes));
        if (p.inverse)
            original[Layout::offset(row, column, x.row_stride)] = row < x.rows && column < x.row_bytes ? *prepared : 0;
        else
            *prepared =
                original[Layout::offset(row, min(column, x.row_bytes - x.unit + column % x.unit), x.row_stride)];
    }
}

INLINE void clear_gap(const tj_prepare_array &x) {
    for (u64 index = x.gap_first + first_index(); index < x.gap_end; index += all_threads()) x.prepared[index] = 0;
}

// The next kernel may read settled weights without waiting. So this one does not let it start early, and a thread's
// writes are visible before it ends.
extern "C" __global__ __launch_bounds__(THREADS) void tilejit_prepare(const __grid_constant__ Parameters p) {
    wait_for_earlier_kernels();
    if (p.elements.layout == TJ_ELEMENTS_NK) move_elements<ElementsNK>(p);
    if (p.elements.layout == TJ_ELEMENTS_KN) move_elements<ElementsKN>(p);
    if (p.elements.layout == TJ_ELEMENTS_AITER) move_elements<ElementsAiter>(p);
    if (p.scales.layout == TJ_SCALES_ROWS) move_scales<ScalesRows>(p, p.scales);
    if (p.scales.layout == TJ_SCALES_128X4) move_scales<Scales128x4>(p, p.scales);
    if (p.scales.layout == TJ_SCALES_AITER) move_scales<ScalesAiter>(p, p.scales);
    move_scales<ScalesRows>(p, p.zeros);
    if (!p.inverse) {
        find_peaks(p.peaks);
        clear_gap(p.elements);
        clear_gap(p.scales);
        clear_gap(p.zeros);
    }
    __threadfence();
}

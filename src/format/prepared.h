/* The private layout of prepared weights. It depends on the weights alone, not on a's format, the epilogue, M or a
 * tile.
 *
 * It has three sections. Each starts at a multiple of 256, and zeros fill the gaps and the end up to the next.
 *   1. The elements, [matrices][N][bytes of a row, padded with zeros to whole chunks].
 *   2. The packed row scales, or the block scales in strips: [matrices][strips][rows of scales][16 bytes], padded with
 *      the row's last scale. So a tile's scales for a stage are one or a few runs of bytes. Those of shuffled
 *      elements are followed by each row's peak, [matrices][N]: see rounding.h.
 *   3. Any zero points, in strips of their own: [matrices][strips][N][16 bytes], padded in the same way.
 *
 * Elements that need decoding are shuffled within each chunk, so that neighbours along K decode into the two halves of
 * one register, and tokens can stay in their own order. Word i has e[8j + 2i] and e[8j + 2i + 1]: of 4-bit elements in
 * nibbles j and j + 4, and of 8-bit ones as pair j of two that are interlaced: see templates/formats/prepared.cuh. */
#pragma once

#include "format/problem.h"

enum { TJ_PREPARED_CHUNK = 16, TJ_PREPARED_SECTION = 256 }; /* bytes */

typedef struct tj_prepared {
    int64_t row_bytes, scale_row_bytes, zero_row_bytes; /* with padding */
    int64_t scale_rows;                                 /* of one matrix */
    int64_t scales, peaks, zeros;                       /* where they start */
    int64_t peak_count;
    int64_t bytes;
} tj_prepared;

/* The bytes of a row's scales that stay together. */
static inline int64_t tj_prepared_strip(tilejit_format format) {
    return tj_has_row_scales(format) ? tj_scale_size(format) : TJ_PREPARED_CHUNK;
}

/* Whether the elements of a chunk change places, as described above. */
static inline bool tj_prepared_is_shuffled(tilejit_format format) {
    return tj_element_bits(format) == 4 || tj_has_power_of_two_scales(format);
}

static inline tj_prepared tj_prepared_of(const tj_problem *problem) {
    const int64_t matrices = tj_b_matrices(problem), rows = matrices * problem->n;
    tj_prepared layout = {
        .row_bytes = tj_round_up(tj_row_bytes(problem->b, problem->k), TJ_PREPARED_CHUNK),
        .scale_row_bytes = tj_round_up(tj_scale_row_bytes_in(problem, problem->b), tj_prepared_strip(problem->b)),
        .zero_row_bytes = tj_round_up(tj_zero_row_bytes(problem), TJ_PREPARED_CHUNK),
        .scale_rows = tj_scale_row_count(problem->b, problem->n),
    };
    layout.scales = tj_round_up(rows * layout.row_bytes, TJ_PREPARED_SECTION);
    layout.peaks = layout.scales + matrices * layout.scale_rows * layout.scale_row_bytes;
    layout.peak_count = tj_prepared_is_shuffled(problem->b) && problem->k ? rows : 0;
    layout.zeros = tj_round_up(layout.peaks + layout.peak_count, TJ_PREPARED_SECTION);
    layout.bytes = tj_round_up(layout.zeros + rows * layout.zero_row_bytes, TJ_PREPARED_SECTION);
    return layout;
}

/* Where a matrix of `rows` rows of scales or zero points keeps a byte of one of them. */
static inline int64_t tj_prepared_scale_offset(tilejit_format format, int64_t rows, int64_t row, int64_t byte) {
    const int64_t strip = tj_prepared_strip(format);
    return (byte / strip * rows + row) * strip + byte % strip;
}

/* Rewrites a row of prepared length, in place. */
void tj_shuffle_row(tilejit_format format, uint8_t *row, int64_t bytes);

/* What `byte` of a prepared row was before. */
uint8_t tj_unprepared_byte(tilejit_format format, const uint8_t *row, int64_t byte);

typedef enum tj_direction { TJ_PREPARE, TJ_UNPREPARE } tj_direction;

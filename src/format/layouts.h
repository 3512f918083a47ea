/* The tables of layouts: where a matrix keeps each byte of its elements and of its block scales. */
#pragma once

#include "format/formats.h"

typedef struct tj_scale_layout {
    const char *name, *device_type;
    int pad_rows, pad_columns;   /* a matrix of scales is padded to multiples of these */
    int atom_rows, atom_columns; /* what rep_m, rep_n and rep_k count */
    /* `columns` is the padded count, or for `rows` the row stride. */
    int64_t (*offset)(int64_t row, int64_t column, int64_t columns);
} tj_scale_layout;

typedef struct tj_weight_layout {
    const char *name, *device_type;
    int row_multiple, byte_multiple; /* what N and the bytes of a row must be multiples of */
    int64_t (*offset)(int64_t row, int64_t byte, int64_t row_stride);
    bool transposed; /* the row stride steps along K, over N bytes */
} tj_weight_layout;

enum { TJ_SCALE_LAYOUT_COUNT = TILEJIT_SCALES_AITER + 1, TJ_WEIGHT_LAYOUT_COUNT = TILEJIT_WEIGHTS_AITER + 1 };

extern const tj_scale_layout tj_scale_layouts[TJ_SCALE_LAYOUT_COUNT];
extern const tj_weight_layout tj_weight_layouts[TJ_WEIGHT_LAYOUT_COUNT];

/* Whether weights of the format can have other layouts than nk. */
static inline bool tj_has_weight_layouts(tilejit_format format) { return tj_has_fp4_elements(format); }

/* The bytes of one packed matrix's scales, padding included; 0 for a format without scales. The first takes the bytes
 * of a row's scales, and so serves any group_size. */
int64_t tj_padded_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t row_bytes);
int64_t tj_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t k);

/* The tables of formats, layouts, scale rules and epilogues, each indexed by its public enum. */
#pragma once

#include <tilejit/tilejit.h>

#include <stdbool.h>

typedef struct tj_format {
    const char *name;        /* as users spell it; NULL for TILEJIT_NO_FORMAT */
    const char *device_type; /* the struct in templates/formats/ that decodes it */
    int bits;                /* of an element */
    int block;               /* elements to a block scale; 0 without block scales */
    int k_multiple;          /* what a product's K must be a multiple of */
    bool row_scale;          /* one fp32 scale to a row */
    bool global_scale;       /* its quantizer takes or computes one */
} tj_format;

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
} tj_weight_layout;

typedef struct tj_variant {
    const char *name, *device_type;
} tj_variant;

enum { TJ_FORMAT_COUNT = 7, TJ_SCALE_LAYOUT_COUNT = 3, TJ_WEIGHT_LAYOUT_COUNT = 3 };
enum { TJ_SCALE_RULE_COUNT = 4, TJ_EPILOGUE_COUNT = 3 };

extern const tj_format tj_formats[TJ_FORMAT_COUNT];
extern const tj_scale_layout tj_scale_layouts[TJ_SCALE_LAYOUT_COUNT];
extern const tj_weight_layout tj_weight_layouts[TJ_WEIGHT_LAYOUT_COUNT];
extern const tj_variant tj_scale_rules[TJ_SCALE_RULE_COUNT];
extern const tj_variant tj_epilogues[TJ_EPILOGUE_COUNT];

static inline bool tj_is_quantized(tilejit_format format) {
    return tj_formats[format].block || tj_formats[format].row_scale;
}
static inline int64_t tj_row_bytes(tilejit_format format, int64_t k) { return k * tj_formats[format].bits / 8; }

/* The bytes of one packed matrix's scales, padding included; 0 for a format without scales. */
int64_t tj_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t k);

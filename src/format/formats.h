/* The table of formats. A format is a row of properties, and code outside this folder asks only for those. */
#pragma once

#include "format/types.h"
#include "support/numbers.h"

#include <tilejit/tilejit.h>

enum { TJ_WHOLE_ROW = TILEJIT_WHOLE_ROW }; /* as a scale_k */
enum { TJ_LEAST_GROUP = 32 };              /* every group_size is a multiple of this */

#define TJ_RULE(name) (1U << TILEJIT_RULE_##name)

/* A value is element · scale · global scale. */
typedef struct tj_format {
    const char *name;        /* as users spell it; NULL for TILEJIT_NO_FORMAT */
    tj_type element, scale;  /* TJ_NO_TYPE without scales */
    int scale_rows, scale_k; /* what one scale covers */
    bool global_scale;       /* its quantizer takes or computes one */
    /* A problem chooses scale and scale_k, whose defaults the row has, and may subtract a zero point from the elements
     * of each scale. The functions here give the defaults, and those in problem.h that end in _in the problem's. */
    bool group_size;
    unsigned rules;                  /* the scale rules that its quantizer has */
    tilejit_scale_rule default_rule; /* what 0 stands for. If that is not among its rules, scales are not rounded */
} tj_format;

static const tj_format tj_formats[] = {
    [TILEJIT_BF16] = {"bf16", .element = TJ_BF16},
    [TILEJIT_F16] = {"f16", .element = TJ_F16},
    [TILEJIT_F32] = {"f32", .element = TJ_F32},
    [TILEJIT_NVFP4] = {"nvfp4", TJ_E2M1, TJ_E4M3, .scale_rows = 1, .scale_k = 16, .global_scale = true},
    [TILEJIT_MXFP4] = {"mxfp4", TJ_E2M1, TJ_E8M0, .scale_rows = 1, .scale_k = 32,
                       .rules = TJ_RULE(EVEN) | TJ_RULE(FLOOR) | TJ_RULE(RCEIL) | TJ_RULE(CEIL)},
    [TILEJIT_FP8_ROW] = {"fp8-row", TJ_E4M3, TJ_F32, .scale_rows = 1, .scale_k = TJ_WHOLE_ROW},
    [TILEJIT_FP8_TENSOR] = {"fp8-tensor", TJ_E4M3, .global_scale = true},
    [TILEJIT_FP8_GROUP] = {"fp8-group", TJ_E4M3, TJ_F32, .scale_rows = 1, .scale_k = 128, .rules = TJ_RULE(RCEIL)},
    [TILEJIT_FP8_BLOCK] = {"fp8-block", TJ_E4M3, TJ_F32, .scale_rows = 128, .scale_k = 128, .rules = TJ_RULE(RCEIL)},
    [TILEJIT_MXFP8] = {"mxfp8", TJ_E4M3, TJ_E8M0, .scale_rows = 1, .scale_k = 32,
                       .rules = TJ_RULE(FLOOR) | TJ_RULE(RCEIL), .default_rule = TILEJIT_RULE_RCEIL},
    [TILEJIT_INT4] = {"int4", TJ_INT4, TJ_BF16, .scale_rows = 1, .scale_k = 128, .group_size = true},
};

enum { TJ_FORMAT_COUNT = TJ_COUNT(tj_formats) };

/* The format that has these properties, or TILEJIT_NO_FORMAT. */
tilejit_format tj_find_format(tj_type element, tj_type scale, int scale_rows, int scale_k);

/* ---- Elements ---- */

static inline int tj_element_bits(tilejit_format format) { return tj_types[tj_formats[format].element].bits; }
static inline int64_t tj_row_bytes(tilejit_format format, int64_t k) { return k * tj_element_bits(format) / 8; }
static inline bool tj_has_fp4_elements(tilejit_format format) { return tj_formats[format].element == TJ_E2M1; }

static inline bool tj_is_quantized(tilejit_format format) {
    return tj_formats[format].scale != TJ_NO_TYPE || tj_formats[format].global_scale;
}
static inline bool tj_is_unquantized(tilejit_format format) {
    return format != TILEJIT_NO_FORMAT && !tj_is_quantized(format);
}
static inline bool tj_is_16_bit(tilejit_format format) { return tj_element_bits(format) == 16; }

/* An element of an unquantized format in memory. Storing rounds once, to nearest even. */
static inline double tj_load_float(tilejit_format format, const void *from) {
    return tj_load_number(tj_formats[format].element, from);
}
static inline void tj_store_float(tilejit_format format, double value, void *to) {
    tj_store_number(tj_formats[format].element, value, to);
}

/* ---- Scales ---- */

static inline bool tj_has_row_scales(tilejit_format format) { return tj_formats[format].scale_k == TJ_WHOLE_ROW; }
static inline bool tj_has_block_scales(tilejit_format format) { return tj_formats[format].scale_k > 0; }

/* The elements along K that share a block scale; 0 without block scales. */
static inline int tj_block_k(tilejit_format format) {
    return tj_has_block_scales(format) ? tj_formats[format].scale_k : 0;
}

/* The bytes of one scale. */
static inline int tj_scale_size(tilejit_format format) { return tj_types[tj_formats[format].scale].bits / 8; }

/* Whether each row has its own block scales of one byte, as swizzled scales must be. */
static inline bool tj_has_byte_scales(tilejit_format format) {
    return tj_has_block_scales(format) && tj_scale_size(format) == 1 && tj_formats[format].scale_rows == 1;
}

/* Whether it has block scales in fp32. These are never rounded, and the last block of either side may be short. */
static inline bool tj_has_f32_block_scales(tilejit_format format) {
    return tj_has_block_scales(format) && tj_formats[format].scale == TJ_F32;
}

static inline bool tj_has_group_size(tilejit_format format) { return tj_formats[format].group_size; }

/* Scaling by a power of two is exact in any type that has the range. */
static inline bool tj_has_power_of_two_scales(tilejit_format format) { return tj_formats[format].scale == TJ_E8M0; }

/* The shape of the scales of `rows` × `k` elements, without padding. */
static inline int64_t tj_scale_row_count(tilejit_format format, int64_t rows) {
    return tj_formats[format].scale_rows > 1 ? tj_ceil_div(rows, tj_formats[format].scale_rows) : rows;
}
static inline int64_t tj_scale_row_of(tilejit_format format, int64_t row) {
    return tj_formats[format].scale_rows > 1 ? row / tj_formats[format].scale_rows : row;
}
static inline int64_t tj_scale_columns(tilejit_format format, int64_t k) {
    if (tj_has_block_scales(format)) return tj_ceil_div(k, tj_block_k(format));
    return tj_has_row_scales(format) ? 1 : 0;
}
static inline int64_t tj_scale_row_bytes(tilejit_format format, int64_t k) {
    return tj_scale_columns(format, k) * tj_scale_size(format);
}

/* ---- In a product ---- */

/* Tokens come and go one by one, so they share no scale. And only b has a group_size. */
static inline bool tj_can_be_a(tilejit_format format) {
    return tj_formats[format].scale_rows <= 1 && !tj_has_group_size(format);
}

/* Whether a kernel must turn elements into other numbers before the tensor cores can take them. */
static inline bool tj_needs_decoding(tilejit_format format) {
    return tj_element_bits(format) < 8 || tj_has_byte_scales(format);
}

/* What a product's K must be a multiple of: whole blocks unless they may be short, and whole tensor-core instructions.
 */
static inline int tj_k_multiple(tilejit_format format) {
    enum { INSTRUCTION_K = 16 };
    if (tj_has_group_size(format)) return TJ_LEAST_GROUP;
    if (tj_has_f32_block_scales(format)) return INSTRUCTION_K;
    return tj_is_quantized(format) ? (int)tj_max(tj_block_k(format), INSTRUCTION_K) : 1;
}

/* ---- In messages ---- */

/* The names of the formats that pass `test`, as "bf16, f16 or f32". */
typedef struct tj_format_names {
    char text[24 * TJ_FORMAT_COUNT];
} tj_format_names;

tj_format_names tj_names_of_formats(bool (*test)(tilejit_format format));

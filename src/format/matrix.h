/* One matrix of any format and layout in host memory, read as doubles. */
#pragma once

#include "format/layouts.h"

typedef struct tj_matrix {
    tilejit_format format;
    tilejit_weight_layout layout;
    tilejit_scale_layout scale_layout;
    bool prepared;
    const uint8_t *elements, *scales;
    int64_t row_stride, scale_row_stride;
    int64_t scale_column_stride; /* 0: packed */

    /* For a format that has a group_size. */
    int64_t group_size;
    tj_type scale_type;
    const uint8_t *zeros; /* NULL without zero points */
    int64_t zero_row_stride;
} tj_matrix;

/* A run of elements that is a whole number of every format's blocks or of TJ_LEAST_GROUP, and short enough for the
 * stack. */
enum { TJ_RUN = 512 };

/* Writes element · scale, which is exact, for `count` columns from `first`. `first` is a whole number of those. */
void tj_matrix_read(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values);

/* The scale of the row's block number `column`, or of the whole row. */
double tj_matrix_scale(const tj_matrix *matrix, int64_t row, int64_t column);

/* `base + offset`, where the base of an empty array may be NULL. */
static inline uint8_t *tj_at(const void *base, int64_t offset) { return base ? (uint8_t *)base + offset : NULL; }

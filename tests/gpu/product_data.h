/* One call of a product, drawn from a seed: all its arrays in one run of host memory, with NaN in every byte between
 * and around them. */
#pragma once

#include "bounds.h"
#include "format/problem.h"
#include "support/random.h"

enum { NAN_BYTE = 0xFF };

typedef enum values_kind {
    VALUES_TYPICAL, /* normal and of zero mean, with scales within a few binades */
    VALUES_EXTREME, /* scales from all of their range, over a narrow or a wide spread within each row */
    VALUES_WITH_NAN,
    VALUES_KINDS
} values_kind;

typedef enum routing_kind {
    ROUTING_UNIFORM,
    ROUTING_SKEWED,
    ROUTING_ONE_GROUP,
    ROUTING_SHORT, /* the last rows belong to no group */
    ROUTING_NO_ROWS,
    ROUTING_HOSTILE, /* offsets that decrease, are negative or pass M; the results mean nothing. Counts are clamped */
    ROUTING_KINDS
} routing_kind;

typedef struct product_spec {
    tj_problem problem; /* of one M */
    uint64_t seed;
    values_kind values;
    routing_kind routing;
    /* What addresses and strides are multiples of, at the least: of a and b, of block scales, and of out and bias. */
    int element_alignment, scale_alignment, out_alignment;
    size_t workspace_bytes;
} product_spec;

typedef struct product_data {
    product_spec spec; /* its problem is never prepared: `given` and `args` have the original weights */
    /* If the drawn problem was: what the CPU prepares, within the image. */
    uint8_t *prepared;
    int64_t prepared_bytes;
    uint8_t *image; /* aligned as device memory is */
    int64_t bytes;
    image_bounds bounds;
    tilejit_gemm_args given; /* points into the image, with some strides left to their defaults */
    tilejit_gemm_args args;  /* the same with every stride spelled out */
    int exponent, spread;    /* of b's scales: the highest, and how far below it the others lie */
} product_data;

void product_data_draw(const product_spec *spec, product_data *data);
void product_data_free(product_data *data);

/* The last step of a draw: the values of arrays that have their places, and a routing. */
void product_data_fill(product_data *data, tj_random random);

/* Draws other offsets or counts. Rows that the first routing left out stay as garbage. */
void product_data_route(product_data *data, routing_kind routing, tj_random *random);

/* How many rows of a matrix of a, and of out, a call may use. */
int64_t used_rows(const product_data *data, int64_t matrix);

/* Where a row of out is in the image. */
int64_t out_offset(const product_data *data, int64_t matrix, int64_t row);

static inline size_t out_row_bytes(const tj_problem *problem) {
    return (size_t)tj_row_bytes(problem->out, tj_out_columns(problem));
}

/* The arguments for a copy of the image at `base`. */
tilejit_gemm_args product_arguments_at(const product_data *data, uint8_t *base);
tilejit_prepare_args prepare_arguments_at(const product_data *data, uint8_t *base);

static inline bool one_in(tj_random *random, int64_t count) { return tj_random_between(random, 1, count) == 1; }
static inline int draw_int(tj_random *random, int low, int high) { return (int)tj_random_between(random, low, high); }

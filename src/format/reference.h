/* The product on the CPU, in double precision. It shares no decode logic with the kernels. */
#pragma once

#include "format/arguments.h"

typedef struct tj_expected {
    double value;     /* before rounding to the output type */
    double tolerance; /* how far a kernel's rounded result may be from it */
} tj_expected;

/* One output, for checks that sample. `args` has passed tj_gemm_arguments and points to host memory; `matrix` is the
 * index in the batch, or the group that `row` belongs to. With quantize_a, `args` holds a already quantized, with
 * `rows` scales and the strides of both. `problem` has been through tj_with_rounded_tokens. */
tj_expected tj_reference_output(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix, int64_t row,
                                int64_t column);

/* Whether `got`, read from an output of type `out`, is within the bound; NaN and overflow to infinity included. */
bool tj_expected_admits(tj_expected expected, tilejit_format out, double got);

/* The most that rounding to a bf16, f16 or f32 changes a normal number by, as a share of it. */
double tj_unit_roundoff(tilejit_format type);

/* Sums of squares, for ‖out − ref‖ / ‖ref‖. */
typedef struct tj_norms {
    double difference, reference;
} tj_norms;

void tj_add_to_norms(tj_norms *sums, double got, double expected);
double tj_relative_error(tj_norms sums);

/* What a kernel may reach on random data of zero mean. */
double tj_most_relative_error(const tj_problem *problem);

typedef struct tj_rows {
    int64_t begin, end;
} tj_rows;

/* A group's rows, clamped to the `m` that exist whatever the offsets hold. */
tj_rows tj_group_rows(const int32_t *offsets, int64_t group, int64_t m);

/* The rows of a that meet one matrix of b. */
tj_rows tj_rows_of_matrix(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix);

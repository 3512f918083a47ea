/* One call of a quantizer or dequantizer on the GPU, whose every byte is compared with the CPU reference's. */
#pragma once

#include "format/problem.h"

typedef struct quantizer_case quantizer_case;

/* The bits of an element of x. `row` counts through the batch. */
typedef uint32_t (*element_source)(const quantizer_case *call, int64_t row, int64_t k);

struct quantizer_case {
    tj_problem problem;    /* of one M */
    char tile[64];         /* as YAML; empty for the selector's choice */
    element_source source; /* a dequantizer gets random bytes instead */
    uint64_t seed;
    int gaps;           /* 0: packed; 1: strides that keep vectors aligned; 2: any stride and address */
    float global_scale; /* 0: none is given */
    float scale_ub;     /* 0: none is given */
    int valid_rows_bytes;
    int64_t amax_rows; /* if not 0, the tensor amax skips the rows from this one on */
};

/* Runs the cases on all cores, prints each failure in full, and returns how many failed. */
int run_quantizer_cases(tilejit_context *context, const quantizer_case *cases, int count);

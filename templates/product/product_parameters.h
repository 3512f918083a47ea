/* What the host passes to every product kernel. Both C and CUDA compile this. Strides are in bytes. */
#pragma once

typedef struct tj_operand {
    const unsigned char *elements, *scales;
    long long row_stride, matrix_stride;
    long long scale_row_stride, scale_matrix_stride;
} tj_operand;

/* One value for each row of b. A null pointer stands for none. */
typedef struct tj_per_column {
    const unsigned char *values;
    long long stride, matrix_stride;
} tj_per_column;

/* Packed matrices of mxfp4 as E4M3: see fp8_rows.cuh. */
typedef struct tj_fp8_rows {
    unsigned char *elements;
    float *units;                /* of each row; negative if it is wide */
    unsigned char *block_scales; /* 64 times each block's unit, as E8M0 */
} tj_fp8_rows;

/* Packed matrices of tokens in fp8-row or fp8-group, and how round_tokens.cu shares the work on them. */
typedef struct tj_rounded_tokens {
    unsigned char *elements;
    float *scales;
    unsigned rows;       /* of all matrices */
    unsigned pieces;     /* of 16 bytes, in a row that is padded with zeros to whole steps */
    unsigned team_warps; /* that take a row: a power of two */
    unsigned last_source;
    const int *sources; /* see quantize/sources.cuh */
} tj_rounded_tokens;

enum { TJ_HELD_PIECES = 4 }; /* that a thread of that kernel reads only once */

enum { TJ_BIAS_BF16, TJ_BIAS_F16, TJ_BIAS_F32 };

typedef struct tj_product {
    tj_operand a, b;
    const float *a_global;
    const unsigned *partial_maxima; /* the amax kernel's, where a kernel quantizes a and has no a_global */
    float *computed_global;         /* where `arrange` then leaves the global scale */
    const float *scale_ub;          /* where a kernel quantizes a to fp8-row; null for no bound */
    const unsigned char *a_block_scales, *b_block_scales; /* of an operand that fp8_rows.cuh has rewritten */
    tj_per_column b_global, bias;
    const int *offsets;
    unsigned char *out;
    long long out_row_stride, out_matrix_stride;

    int m, n, k;
    int matrices;               /* the batch, or the groups */
    int tiles_m, tiles_n;       /* tiles to a matrix; with groups, tiles_m bounds those of all groups together */
    int split;                  /* blocks of a cluster that divide K */
    int k_blocks, longer_ranks; /* each of those takes this many k-blocks, and the first few one more */
    int bias_type;
    int staged;                   /* wgmma: TMA can write this output */
    int settled;                  /* b and its scales may be read before earlier kernels end */
    const unsigned char *b_peaks; /* of each row of all matrices, if weights are shuffled or rounded: see peaks.cuh */
    float gate_limit, up_limit;   /* of an epilogue that has them */
    tj_per_column b_zeros;        /* a row of zero points for each row of b, in the layout of its scales */
    long long a_scale_column_stride; /* of block scales in fp32 */
    const unsigned char *residual;   /* with RESIDUAL: like `out`, which it may be; null for none */
    long long residual_row_stride, residual_matrix_stride;

    /* With MASKED. The launch does nothing unless the rows of all matrices together are within its range. */
    const int *counts;
    unsigned least_rows, most_rows;

    /* Within an expert layer. */
    const int *sources;  /* for a tile that gathers: the row of a that each token is; null for its own */
    int offsets_settled; /* offsets or counts may be read before earlier kernels end */
} tj_product;

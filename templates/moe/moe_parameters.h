/* What the host passes to an expert layer's own kernels. Both C and CUDA compile this. Strides are in
 * bytes. A choice is one of a token's top_k ids, numbered token · top_k + j. */
#pragma once

enum { TJ_MOE_MOST_EXPERTS = 1024, TJ_MOE_PIECE = 16 /* bytes that a thread moves at once */ };
enum { TJ_WEIGHTS_F32, TJ_WEIGHTS_BF16, TJ_WEIGHTS_F16 };

typedef struct tj_moe_parameters {
    const unsigned char *tokens, *ids, *weights;
    unsigned char *out;
    const unsigned char *residual; /* like `out`, which it may be; null for none */
    long long token_stride, id_row_stride, weight_row_stride, out_stride, residual_stride;

    int *offsets;        /* of each expert's rows */
    int *rows;           /* of each choice, or -1 */
    int *sources;        /* the token of each row, where gate_up gathers them; else null */
    unsigned char *wide; /* packed rows of k: what route copies, and later what combine sums */

    unsigned m, k, top_k, experts;
    unsigned choices_per_block; /* route */
    unsigned blocks_per_token;  /* combine */
    int id_bytes, weight_type;
} tj_moe_parameters;

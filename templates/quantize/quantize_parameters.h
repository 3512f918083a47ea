// The parameters of the quantize, amax and dequantize kernels. The host includes this too, so it is plain C.
#pragma once

enum {
    TJ_AMAX_PARTIALS = 256, // the most blocks that the amax kernel runs
    TJ_ROW_PIECE = 8,       // consecutive elements that a thread moves at once: 16 bytes of a 16-bit type
    TJ_BLOCK_PIECE = 16     // the same when quantizing in tiles, where a thread has a whole nvfp4 block
};

// For n below 2^31, n / value is n · multiplier >> shift.
typedef struct tj_divisor {
    unsigned value, multiplier, shift;
} tj_divisor;

// Strides are in bytes. x is [batch / inner_batch, inner_batch, m, k]; q and scale are [batch, m, ...].
typedef struct tj_quantize_parameters {
    unsigned char *x, *q, *scale;
    long long x_element_stride, x_row_stride, x_batch_stride, x_outer_stride;
    long long q_row_stride, q_batch_stride;
    long long scale_row_stride, scale_batch_stride;

    const float *global_scale; // each pointer from here on may be null
    float *global_scale_out;
    unsigned *partial_maxima; // TJ_AMAX_PARTIALS of them, where the global scale is computed
    const int *row_limit;     // the tensor amax skips rows from this one on
    const float *scale_ub;
    const void *valid_rows;    // with MASKED, the product's counts
    const unsigned char *zero; // int4's zero points, which only dequantizing reads
    long long zero_row_stride, zero_batch_stride;
    const int *sources; // with GROUPED: see sources.cuh
    unsigned last_source;

    unsigned m, k, padded_k;
    unsigned batch, tiles;
    tj_divisor inner_batch, group_size;
    tj_divisor row_tiles, column_tiles; // of one matrix
    int valid_rows_bytes;
    int vectors; // whether every piece of x and q is whole, contiguous and aligned for its widest access
} tj_quantize_parameters;

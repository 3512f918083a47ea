/* What the host passes to the kernels that prepare weights and find their peaks. Both C and CUDA compile this. Strides
 * are in bytes. */
#pragma once

/* The values of tilejit_weight_layout and tilejit_scale_layout. */
enum { TJ_ELEMENTS_NK, TJ_ELEMENTS_KN, TJ_ELEMENTS_AITER };
enum { TJ_SCALES_ROWS, TJ_SCALES_128X4, TJ_SCALES_AITER };

typedef struct tj_stored_array {
    const unsigned char *bytes;
    long long row_stride, matrix_stride;
    int layout;
} tj_stored_array;

enum { TJ_PEAKS_OF_E4M3, TJ_PEAKS_OF_E8M0, TJ_PEAKS_OF_BF16, TJ_PEAKS_OF_F16 };

/* See peaks.cuh. */
typedef struct tj_peaks_parameters {
    tj_stored_array elements, scales;
    unsigned char *peaks; /* one for each row of all matrices */
    unsigned n, matrices;
    unsigned blocks, block_bytes; /* of a row */
    int scale_type; /* one of TJ_PEAKS_OF. Elements are floats under a scale of one byte, and otherwise integers */
    int element_bits;
    int marks_nan_elements; /* an E4M3 NaN makes its row's peak NaN, since interlacing loses it */
} tj_peaks_parameters;

/* The elements, the scales or the zero points, in both forms. */
typedef struct tj_prepare_array {
    unsigned char *original, *prepared;
    long long row_stride, matrix_stride; /* of the original */
    long long gap_first, gap_end;        /* the zeros that end its section, from `prepared` */
    unsigned rows;                       /* of one matrix */
    unsigned row_bytes, prepared_row_bytes;
    int layout;    /* of the original */
    unsigned unit; /* the bytes of a scale or a zero point */
} tj_prepare_array;

typedef struct tj_prepare_parameters {
    tj_prepare_array elements, scales, zeros;
    unsigned matrices;
    int element_bits, shuffled, in_strips, inverse;
    tj_peaks_parameters peaks; /* of no matrices, where there are none to find */
} tj_prepare_parameters;

/* One call of a product, as the runtime hands it to a family to launch. The two functions in it are all that a family
 * sees of the driver. */
#pragma once

#include "codegen/kernel.h"
#include "templates/product/product_parameters.h"

enum { TJ_PIECE = 16 }; /* bytes that TMA and the fast families move at once */

/* Strides that are never applied do not count. */
static inline bool tj_is_aligned(const void *data, int64_t rows, int64_t row_stride, int64_t matrices,
                                 int64_t matrix_stride, int alignment) {
    uint64_t low_bits = (uintptr_t)data;
    if (rows > 1) low_bits |= (uint64_t)row_stride;
    if (matrices > 1) low_bits |= (uint64_t)matrix_stride;
    return (low_bits & (uint64_t)(alignment - 1)) == 0;
}

/* A tile that gathers multiplies a row's index by its stride in 32 bits. */
static inline bool tj_can_gather(int64_t rows, int64_t row_stride) {
    return rows <= 1 || (row_stride >= 0 && row_stride <= UINT32_MAX);
}

/* The rows that a pass reads: see quantize/sources.cuh. */
typedef struct tj_sources {
    const int32_t *rows; /* on the device, a row of a for each of the product's; NULL for its own */
    unsigned last;       /* of a's rows */
} tj_sources;

typedef struct tj_grid {
    int64_t blocks; /* along x; more than CUDA allows is an error */
    int cluster;    /* blocks to a cluster; 0 or 1 for none */
    int threads;    /* of a block, if fewer than its kernel's; else 0 */
} tj_grid;

/* The blocks of a pass over masked matrices, which take turns at its work: see quantize/masked.cuh. As many as run at
 * once, less one, so that the same rows of each matrix go to different blocks. */
static inline int64_t tj_masked_blocks(int sms, const tj_kernel *pass) {
    enum { THREADS_TO_AN_SM = 1024 };
    return tj_max((int64_t)sms * (THREADS_TO_AN_SM / pass->resources.threads) - 1, 1);
}

/* Matrices as TMA sees them, and the box that it copies at a time. */
typedef struct tj_tma_view {
    const unsigned char *data;
    int element_bytes;
    int64_t columns, rows, matrices, row_stride, matrix_stride;
    int box_bytes, box_rows;
} tj_tma_view;

/* The driver's encoding of a view: a CUtensorMap. */
typedef struct tj_tensor_map {
    _Alignas(128) uint64_t opaque[16];
} tj_tensor_map;

typedef struct tj_product_call {
    const tj_problem *problem;
    const tj_tile *tile;
    const tj_kernel *kernels; /* one for each tj_role */
    tj_product product;       /* the first parameter of every kernel. A pass changes it to name its result */
    unsigned char *pass_a, *pass_b, *main; /* the workspace that the family asked for */
    unsigned char *spare;                  /* and its `spare_bytes`, or NULL if the caller gave too few */
    int a_rows;                            /* of each matrix: product.m, unless it has `sources` */
    tj_sources pass_sources;               /* for a method with `pass_gathers` */
    int sms;                               /* the device's real count, which may shape a grid but never a kernel */

    tilejit_status (*launch)(const struct tj_product_call *call, tj_role role, tj_grid grid, void **parameters);
    tilejit_status (*encode_map)(tj_tma_view view, tj_tensor_map *map);
    const void *runtime; /* for `launch` */
} tj_product_call;

/* A product as an expert layer runs it. */
#pragma once

#include "runtime/launch.h"

/* What a product knows beyond its arguments. All zeros is a product on its own. */
typedef struct tj_product_setting {
    const int32_t *sources; /* where tj_product_gathers: on the device, the row of a that each of the m rows is */
    int64_t a_rows;         /* that a has, with `sources` */
    bool offsets_settled;   /* the kernel before writes none of b, offsets and counts, and earlier ones have ended */
} tj_product_setting;

tilejit_status tj_execute_product(const tilejit_plan *plan, const tilejit_gemm_args *args, tj_product_setting setting,
                                  void *stream);

/* The next three take arguments that have passed tj_gemm_arguments. */

/* Whether the call would run a tile, or a first pass, that can take `sources`. */
bool tj_product_gathers(const tilejit_plan *plan, const tilejit_gemm_args *args);

/* Whether a method's kernels can read the arrays where they lie. */
bool tj_product_is_aligned(const tj_problem *problem, const tj_method *method, const tilejit_gemm_args *args);

/* What the kernels of a tile are told about a call. */
tj_product tj_describe_product(const tj_problem *problem, const tj_tile *tile, const tj_method *method,
                               const tilejit_gemm_args *args);

/* Checks a call's arguments against its problem, and fills in their defaults. The CPU and the GPU share this. */
#pragma once

#include "format/prepared.h"

/* Copies `given` to `args` with every stride spelled out; the row stride of swizzled scales is their padded column
 * count. The stride of a dimension of one is that of a packed array, and a pointer that the problem does not use is
 * NULL. So may be one to an empty array. Only the workspace is left unchecked. Runs on every execute, so it neither
 * allocates nor takes long. A prepared buffer becomes an ordinary b, b_scale and b_zero with their strides. */
tilejit_status tj_gemm_arguments(const tj_problem *problem, const tilejit_gemm_args *given, tilejit_gemm_args *args);
tilejit_status tj_quantize_arguments(const tj_problem *problem, const tilejit_quantize_args *given,
                                     tilejit_quantize_args *args);
tilejit_status tj_prepare_arguments(const tj_problem *problem, tj_direction direction,
                                    const tilejit_prepare_args *given, tilejit_prepare_args *args);

/* Leaves the fields of the two projections to their products. */
tilejit_status tj_moe_arguments(const tj_problem *problem, const tilejit_moe_args *given, tilejit_moe_args *args);

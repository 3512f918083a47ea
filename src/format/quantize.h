/* The quantizers on the CPU. Each step is one fp32 operation, in the kernels' order, so both give the same bytes. */
#pragma once

#include "format/arguments.h"

/* `args` has passed tj_quantize_arguments. A computed global scale sees only each matrix's first `amax_rows` rows,
 * and of those only its valid_rows, which here any format may have. */
tilejit_status tj_quantize_on_host(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows);

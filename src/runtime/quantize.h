/* Launching the quantizers, on their own or ahead of a product. */
#pragma once

#include "runtime/launch.h"

/* Launches TJ_STEP_AMAX if the global scale must be computed, and then `step` if the recipe has it, in the context that
 * the caller has entered. `args` has every stride spelled out, and its workspace has TJ_AMAX_WORKSPACE_BYTES aligned
 * to 16. `row_limit` is NULL, or on the device the row from which the tensor amax skips. */
tilejit_status tj_launch_quantizer(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_step step,
                                   const tj_problem *quantizer, const tilejit_quantize_args *args,
                                   const int32_t *row_limit, void *stream);

/* Launching the quantizers, on their own or ahead of a product. */
#pragma once

#include "runtime/launch.h"

/* What a grouped product tells its quantizer. All zeros is a quantizer on its own. */
typedef struct tj_product_rows {
    const int32_t *limit; /* on the device, the row from which the tensor amax skips */
    tj_sources sources;
} tj_product_rows;

/* Launches TJ_ROLE_AMAX if the global scale must be computed, and then `role` if the recipe has it, in the context that
 * the caller has entered. `args` has every stride spelled out, and its workspace has TJ_AMAX_WORKSPACE_BYTES aligned
 * to 16. */
tilejit_status tj_launch_quantizer(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_role role,
                                   const tj_problem *quantizer, const tilejit_quantize_args *args, tj_product_rows rows,
                                   void *stream);

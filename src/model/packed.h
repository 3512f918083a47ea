/* Integer weights, which checkpoints pack eight to a 32-bit word, each producer in its own order. */
#pragma once

#include "model/checkpoint.h"
#include "model/operand.h"

/* Whether the elements and scales have the types and shapes of this row of configs/dialects.json. */
bool tj_packed_fits(const json_t *dialect, const tj_tensor *elements, const tj_tensor *scales);

/* Replaces elements, scales and zero points that fit with int4's own. `group_index` and `shape`, which may be absent,
 * are what the checkpoint says of the weights, and must agree with them. */
tilejit_status tj_packed_read(tj_checkpoint *checkpoint, const json_t *dialect, const tj_tensor *group_index,
                              const tj_tensor *shape, tj_operand_tensors *weights);

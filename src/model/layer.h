/* A quantized layer of a checkpoint, in any of the dialects of configs/dialects.json. */
#pragma once

#include "model/checkpoint.h"
#include "model/operand.h"

/* Elements come back as [..., N, bytes], and their scales are checked. Every tensor beside the layer is used, harmless
 * or refused. A missing layer gets the nearest names, and another scheme or layout is named. */
tilejit_status tj_layer_read(tj_checkpoint *checkpoint, const char *layer, tj_operand_tensors *weights);

/* The same for both projections of a module of stacked experts, which may hold nothing else. Down comes second. */
tilejit_status tj_experts_read(tj_checkpoint *checkpoint, const char *module, bool gated, tj_operand_tensors *weights);

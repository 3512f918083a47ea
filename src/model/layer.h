/* A quantized layer of a checkpoint, in any of the dialects of configs/dialects.json. */
#pragma once

#include "model/checkpoint.h"
#include "model/operand.h"

/* Elements come back as [..., N, bytes], and their scales are checked. Every tensor beside the layer is used, harmless
 * or refused. A missing layer gets the nearest names, and another scheme or layout is named. */
tilejit_status tj_layer_read(tj_checkpoint *checkpoint, const char *layer, tj_operand_tensors *weights);

/* The same for a stack of experts whose tokens have `hidden` elements, which may be all that shows it transposed. */
tilejit_status tj_layer_read_of_experts(tj_checkpoint *checkpoint, const char *layer, int64_t hidden,
                                        tj_operand_tensors *weights);

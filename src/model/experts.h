/* A checkpoint's module of stacked experts, as the two projections of an expert layer. */
#pragma once

#include "model/checkpoint.h"
#include "model/operand.h"

/* Reads both projections as tj_layer_read does, and down comes second. The module may hold nothing else but a router.
 * Separate stacks for gate and up are joined. `hidden` is the tokens' length, or 0 if that is not known. */
tilejit_status tj_experts_read(tj_checkpoint *checkpoint, const char *module, tilejit_epilogue epilogue, int64_t hidden,
                               tj_operand_tensors *weights);

/* Experts that a checkpoint stacks under the names, or in the shapes, of a transformers model's own parameters. */
#pragma once

#include "model/checkpoint.h"

/* Starts as {0}, which leaves every tensor as it is. */
typedef struct tj_stack {
    int64_t hidden;   /* the length of the experts' tokens, if the caller knows it */
    bool transposed;  /* its matrices are stored as [E, K, N] */
    tj_buffer turned; /* of tj_tensor: those that were made [E, N, K] so far */
} tj_stack;

/* Finds how the layer is stored. If its elements have the layer's own name, this replaces the suffixes in the `table`
 * of configs/dialects.json with those of such a stack. */
tilejit_status tj_stack_open(tj_checkpoint *checkpoint, const char *layer, json_t *table, tj_stack *stack);
void tj_stack_close(tj_stack *stack);

/* Gives one of the layer's tensors the order of dimensions that a layer usually has. */
tilejit_status tj_stack_turn(tj_stack *stack, tj_checkpoint *checkpoint, tj_tensor *tensor);

/* An expert layer of very few tokens in two launches: templates/moe/few_gate_up.cu and few_down.cu. */
#pragma once

#include "codegen/family.h"
#include "format/moe.h"

/* The most tokens that they serve, and 0 if they cannot run the layer. */
int64_t tj_few_tokens(const tj_problem *layer, const tj_gpu *gpu);

/* The tile of `direct` that is most like what a warp of theirs does. They take the operands that it takes. */
tj_tile tj_few_tokens_tile(void);

tj_kernel tj_few_tokens_kernel(const tj_problem *layer, const tj_gpu *gpu, tj_projection projection);

/* The launch for `m` tokens. Into `parts` goes the count of warps among which each choice divides K. */
tj_grid tj_few_tokens_grid(const tj_problem *layer, tj_projection projection, int64_t m, int sms, int *parts);

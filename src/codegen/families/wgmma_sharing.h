/* The host's side of the two ways in which parts of K pass through the workspace: `stream_k`, where blocks share the
 * last tiles, and the turns of one block. */
#pragma once

#include "codegen/family_interface.h"
#include "templates/wgmma/wgmma_parameters.h"

/* The blocks of a launch that has `tiles`, where the GPU has room for `places`. */
int64_t tj_sharing_blocks(const tj_problem *problem, const tj_tile *tile, int64_t tiles, int64_t places);

/* The most tiles that such blocks share if their last wave has them. A fuller one gains less than its parts cost. */
int64_t tj_sharing_most_left(const tj_problem *problem, const tj_tile *tile, int64_t blocks);

/* Whether one block takes the parts of a batch-invariant product's K in turn. */
bool tj_takes_parts_in_turn(const tj_problem *problem, const tj_tile *tile);

/* The family's `main_bytes`: room for such a block's sums so far. */
int64_t tj_turns_bytes(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* What the kernel is told of those turns. This also sets the call's k-blocks to those of a part, and may shrink the
 * grid. */
tj_sharing tj_turns_of(tj_product_call *call, tj_grid *grid);

/* The family's `spare_bytes`. */
int64_t tj_sharing_bytes(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* The kernel's parameter. It changes the grid if the call's tiles can be shared. */
tj_sharing tj_sharing_of(const tj_product_call *call, tj_grid *grid);

/* The host's side of `stream_k`: how many blocks share the last tiles, and the workspace of their parts. */
#pragma once

#include "codegen/family_interface.h"
#include "templates/wgmma/wgmma_parameters.h"

/* The blocks of a launch that has `tiles`, where the GPU has room for `places`. */
int64_t tj_sharing_blocks(const tj_problem *problem, const tj_tile *tile, int64_t tiles, int64_t places);

/* The most tiles that such blocks share if their last wave has them. A fuller one gains less than its parts cost. */
int64_t tj_sharing_most_left(const tj_problem *problem, const tj_tile *tile, int64_t blocks);

/* The family's `spare_bytes`. */
int64_t tj_sharing_bytes(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* The kernel's parameter. It changes the grid if the call's tiles can be shared. */
tj_sharing tj_sharing_of(const tj_product_call *call, tj_grid *grid);

/* The checks of a tile that the families of products share. */
#pragma once

#include "codegen/family_interface.h"

static inline void tj_default(int *key, int value) {
    if (*key == TJ_UNSET) *key = value;
}

/* Each check returns whether it passed, and otherwise fills in `refusal`. */
bool tj_check_multiple(const tj_tile *tile, int key, int multiple, int most, tj_refusal *refusal);
bool tj_check_choice(const tj_tile *tile, int key, int least, int most, tj_refusal *refusal); /* a power of two */
bool tj_check_split(const tj_gpu *gpu, const tj_tile *tile, tj_refusal *refusal);

/* For the families that read rows of b in pieces of 16 bytes, straight from global memory. */
bool tj_check_whole_pieces(const tj_problem *problem, tj_family_id family, tj_refusal *refusal);

/* The registers that each thread can have when `resident` blocks of `threads` share an SM. */
int tj_register_limit(int threads, int resident);
bool tj_check_threads(const tj_gpu *gpu, const tj_tile *tile, int threads, tj_refusal *refusal);
bool tj_check_registers(const tj_tile *tile, int needed, int limit, tj_refusal *refusal);

/* The dynamic shared memory that each block can have. */
int tj_shared_limit(const tj_gpu *gpu, const tj_tile *tile);

/* The family needs `least_stages`, and `other_bytes` of shared memory besides its stages. */
bool tj_check_stages_fit(const tj_gpu *gpu, const tj_tile *tile, int least_stages, int64_t stage_bytes,
                         int64_t other_bytes, tj_refusal *refusal);

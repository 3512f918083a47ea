/* Two kinds of products must be computed in one way by all their tiles, and resolving refuses every other tile. So the
 * short list, records, the tuner and stand-ins all keep to it.
 *
 * A batch-invariant product adds up each output in one order, whatever M is. That order follows from the family, its
 * passes, and how K is divided, but not from how tiles divide M and N.
 *
 * A masked product launches a tile for each of a few ranges of its counts, and those share one run of the passes. */
#pragma once

#include "codegen/family_interface.h"

static inline bool tj_needs_one_method(const tj_problem *problem) {
    return problem->batch_invariant || problem->masked;
}

/* For a refusal's message. */
static inline const char *tj_one_method_key(const tj_problem *problem) {
    return problem->batch_invariant ? "batch_invariant" : "masked";
}

/* On a GPU with clusters, a batch-invariant product cuts K into this many parts at every M. Each is summed from zero,
 * and then they are added in their order. With few rows the blocks of a cluster take one each. */
int tj_invariant_parts(const tj_problem *problem);

static inline int tj_invariant_split(const tj_problem *problem, const tj_gpu *gpu) {
    return gpu->capability < 90 ? 1 : tj_invariant_parts(problem);
}

/* The elements in each of those parts. The last may reach past K, where it adds zeros. */
int64_t tj_invariant_part(const tj_problem *problem, int parts);

/* Whether a resolved tile divides K so. One block may take the parts in turn if its family `can_take_turns`. */
bool tj_check_invariant_split(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, bool can_take_turns,
                              tj_refusal *refusal);

/* ---- A misaligned a is copied into the workspace, since the general family would add in another order ---- */

/* Whether a batch-invariant product may need that. */
bool tj_may_realign(const tj_problem *problem, const tj_method *method);

static inline int64_t tj_realigned_row_bytes(const tj_problem *problem) {
    return tj_round_up(tj_row_bytes(problem->a, problem->k), TJ_PIECE);
}

tj_kernel tj_realign_kernel(const tj_gpu *gpu);

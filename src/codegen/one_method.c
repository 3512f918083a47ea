#include "codegen/one_method.h"

enum {
    PART_MULTIPLE = 256, /* which the BLOCK_K of most tiles divides */
    LEAST_PART = 512,
    REALIGN_THREADS = 256
};

int64_t tj_invariant_part(const tj_problem *problem, int parts) {
    return tj_round_up(tj_ceil_div(problem->k, parts), PART_MULTIPLE);
}

/* With few rows, a narrow product leaves most SMs idle unless K is divided. With many, each part costs a little. */
static int wanted_parts(int64_t n) {
    if (n <= 2048) return 4;
    return n < 8192 ? 2 : 1;
}

/* Groups bring their own parallelism. */
int tj_invariant_parts(const tj_problem *problem) {
    if (!problem->batch_invariant || tj_is_routed(problem) || problem->k < 2 * (int64_t)LEAST_PART) return 1;
    const int most = (int)tj_min(wanted_parts(problem->n), problem->k / LEAST_PART);
    return (int)tj_ceil_div(problem->k, tj_invariant_part(problem, most));
}

bool tj_check_invariant_split(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, bool can_take_turns,
                              tj_refusal *refusal) {
    const int parts = tj_invariant_split(problem, gpu);
    if (tile->split != parts && !(can_take_turns && tile->split == 1))
        return tj_refuse(refusal, TJ_KEY(split), "batch_invariant fixes it for this N and K. Use %d, or leave it out.",
                         parts);
    if (parts == 1 || tj_invariant_part(problem, parts) % tile->block_k == 0) return true;
    return tj_refuse(refusal, TJ_KEY(block_k), "batch_invariant cuts K at multiples of %d. Use a divisor of that.",
                     PART_MULTIPLE);
}

bool tj_may_realign(const tj_problem *problem, const tj_method *method) {
    return problem->batch_invariant && method->alignments.a > 1 && tj_reads_given_a(problem, method);
}

tj_kernel tj_realign_kernel(const tj_gpu *gpu) {
    return tj_kernel_make("realign", gpu, NULL, NULL, (tj_resources){.threads = REALIGN_THREADS});
}

/* A problem: the one description of an operation that every layer reads. */
#pragma once

#include "format/epilogues.h"
#include "format/layouts.h"
#include "format/pairs.h"
#include "format/scale_rules.h"

typedef enum tj_op {
    TJ_OP_GEMM,
    TJ_OP_QUANTIZE,
    TJ_OP_DEQUANTIZE,
    TJ_OP_MOE,
    TJ_OP_COUNT,
    TJ_OP_PREPARE /* only tj_problem_from_weights gives it: in words, preparing is part of a product */
} tj_op;

/* Kernels index rows and K with 32-bit integers, with room to round up to a tile; byte offsets have 64 bits. */
#define TJ_MAX_DIMENSION ((int64_t)0x7FF00000)
#define TJ_MAX_ELEMENTS ((int64_t)1 << 48) /* of one operand */
enum { TJ_MAX_GROUPS = 1024 };
enum { TJ_WORKSPACE_ALIGNMENT = 256 }; /* bytes, of a workspace and of each array in it */
enum { TJ_PRECISION_COUNT = TILEJIT_PRECISION_FAST + 1 };

/* Once normalized, defaults are filled in and what does not apply is zero. There is no padding, so equal problems have
 * equal bytes. */
typedef struct tj_problem {
    int64_t m_first, m; /* every M from m_first to m; equal for a single M, and m_first defaults to m */
    int64_t n, k, batch, groups, top_k, align;
    int64_t group_size; /* of b or of `to`, as are b_scale_type and zeros. Only an expert layer keeps TJ_WHOLE_ROW */
    tj_op op;
    tilejit_format a, b, out, quantize_a, to;
    tilejit_scale_layout a_scales, b_scales; /* a quantizer writes a_scales */
    tilejit_weight_layout b_layout;
    tilejit_scale_rule scale_rule;
    tilejit_epilogue epilogue;
    tilejit_precision precision;
    tilejit_format b_scale_type;
    int zeros;
    int batch_invariant;
    int masked;   /* each matrix of the batch has a count of rows. A quantizer has this only as such a product's */
    int residual; /* a product's calls may give one. Its code would double the time to compile a large tile */
    /* With `prepare`, normalizing makes b_layout nk and b_scales rows, so a normalized problem is already the problem
     * as multiplied. What they were moves to the two fields below, on which no kernel, record or selection depends. */
    int prepare;
    tilejit_scale_layout original_scales;
    tilejit_weight_layout original_layout;
} tj_problem;
_Static_assert(offsetof(tj_problem, original_layout) + sizeof(int) == sizeof(tj_problem), "add an int as padding");

/* The same product on the weights as they were: `prepare` is 0, and the layouts are the original's. */
tj_problem tj_unprepared(const tj_problem *problem);

/* Fills in defaults, and refuses what tilejit cannot compute with a message that starts with the key at fault. */
tilejit_status tj_problem_normalize(tj_problem *problem);

/* For a scale_rule that the user named: there `even` is that rule, while as an enum's 0 it is any format's default. */
tilejit_status tj_check_named_rule(const tj_problem *problem);

/* Whether n × k weights can have the layout. The keys name the two sizes in the message. */
tilejit_status tj_check_weight_layout(tilejit_format format, tilejit_weight_layout layout, const char *n_key, int64_t n,
                                      const char *k_key, int64_t k);

/* Normalized problems from the public structs, of this release's size or another's. */
tilejit_status tj_problem_from_gemm(const tilejit_gemm *gemm, tj_problem *problem);
tilejit_status tj_problem_from_quantize(const tilejit_quantize *quantize, tj_op op, tj_problem *problem);
tilejit_status tj_problem_from_moe(const tilejit_moe *moe, tj_problem *problem);
/* But for its op, the result is a prepared product of one row with these weights. */
tilejit_status tj_problem_from_weights(const tilejit_weights *weights, tj_problem *problem);

/* The reverse. A problem of no rows becomes one of a single row, since any plan takes M = 0. */
tilejit_gemm tj_gemm_of(const tj_problem *problem);
tilejit_quantize tj_quantize_of(const tj_problem *problem);
tilejit_moe tj_moe_of(const tj_problem *problem);
tilejit_weights tj_weights_of(const tj_problem *product); /* in their original layouts */

static inline bool tj_is_quantizer(const tj_problem *problem) {
    return problem->op == TJ_OP_QUANTIZE || problem->op == TJ_OP_DEQUANTIZE;
}

/* The format in which a enters the product. */
static inline tilejit_format tj_product_a(const tj_problem *problem) {
    return problem->quantize_a ? problem->quantize_a : problem->a;
}
static inline int64_t tj_out_columns(const tj_problem *problem) {
    return problem->n / tj_columns_per_output(problem->epilogue);
}
/* Whether only the device knows which rows meet which matrix of b. */
static inline bool tj_is_routed(const tj_problem *problem) { return problem->groups || problem->masked; }
static inline int64_t tj_b_matrices(const tj_problem *problem) {
    return problem->groups ? problem->groups : problem->batch;
}
/* The elements in a row of a quantizer's q. */
static inline int64_t tj_padded_k(const tj_problem *problem) {
    return problem->align ? tj_round_up(problem->k, problem->align) : problem->k;
}

/* ---- The scales of one of a normalized product's or quantizer's formats. See formats.h ---- */

static inline tj_type tj_scale_type_in(const tj_problem *problem, tilejit_format format) {
    const bool chosen = tj_has_group_size(format) && problem->b_scale_type;
    return chosen ? tj_formats[problem->b_scale_type].element : tj_formats[format].scale;
}
static inline int64_t tj_block_k_in(const tj_problem *problem, tilejit_format format) {
    return tj_has_group_size(format) ? problem->group_size : tj_block_k(format);
}
static inline int64_t tj_scale_columns_in(const tj_problem *problem, tilejit_format format) {
    return tj_has_group_size(format) ? problem->k / problem->group_size : tj_scale_columns(format, problem->k);
}
static inline int64_t tj_scale_row_bytes_in(const tj_problem *problem, tilejit_format format) {
    return tj_scale_columns_in(problem, format) * tj_scale_size(format);
}
static inline int64_t tj_scale_bytes_in(const tj_problem *problem, tilejit_format format, tilejit_scale_layout layout,
                                        int64_t rows) {
    return tj_padded_scale_bytes(format, layout, rows, tj_scale_row_bytes_in(problem, format));
}

/* The zero points of a row, each of one byte; 0 without them. */
static inline int64_t tj_zero_row_bytes(const tj_problem *problem) {
    return problem->zeros ? problem->k / problem->group_size : 0;
}

/* Replaces a group_size of TJ_WHOLE_ROW with the K of a product or a quantizer. */
static inline void tj_spell_out_group_size(tj_problem *problem) {
    if (problem->group_size == TJ_WHOLE_ROW) problem->group_size = tj_max(problem->k, TJ_LEAST_GROUP);
}

/* Masked matrices of problem->m rows on average, as the groups of one matrix. Any other problem stays as it is.
 * The result is still `masked`, since the same tiles are legal, so it is for pricing and cannot be normalized. */
static inline tj_problem tj_as_packed(const tj_problem *problem) {
    tj_problem packed = *problem;
    if (!problem->masked) return packed;
    packed.groups = problem->batch;
    packed.batch = 1;
    packed.m_first = packed.m = tj_min(problem->m * problem->batch, TJ_MAX_DIMENSION);
    return packed;
}

/* The problem at one M. */
static inline tj_problem tj_problem_at(const tj_problem *problem, int64_t m) {
    tj_problem single = *problem;
    single.m_first = single.m = m;
    return single;
}

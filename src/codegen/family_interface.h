/* What a kernel family provides. Each one fills in a tj_family, and no other code knows one family from another. */
#pragma once

#include "codegen/costs.h"
#include "codegen/product_call.h"
#include "codegen/refusal.h"

/* Which kernel does a product's quantize_a. */
typedef enum tj_quantizing { TJ_QUANTIZED_BY_QUANTIZER, TJ_QUANTIZED_BY_PASS, TJ_QUANTIZED_BY_MAIN } tj_quantizing;

/* The powers of two that the address and the strides of each array must be multiples of. */
typedef struct tj_alignments {
    int a, a_scale, b, b_scale;
} tj_alignments;

/* How a family computes a product under one tile. */
typedef struct tj_method {
    tj_type compute;          /* the type in which it multiplies */
    int k_block;              /* the elements of K that the blocks of a cluster deal out at a time */
    tj_quantizing quantizing; /* TJ_QUANTIZED_BY_QUANTIZER also without quantize_a */
    tj_alignments alignments; /* a call that lacks them runs the plan's fallback */
    bool copies_b;            /* into the workspace */
    bool pass_gathers;        /* its pass over a can read any rows: see quantize/sources.cuh */
} tj_method;

/* A quantizer takes any a, and leaves an aligned one. */
static inline bool tj_reads_given_a(const tj_problem *problem, const tj_method *method) {
    return !problem->quantize_a || method->quantizing != TJ_QUANTIZED_BY_QUANTIZER;
}

/* A number for the pass over a, and one for the pass over b. */
typedef struct tj_passes {
    int64_t a, b;
} tj_passes;

/* Functions that take a const tile, but for `is_meant`, are given one that `resolve` has passed. */
typedef struct tj_family {
    unsigned keys;       /* the TJ_KEY_BIT of each key that it has besides TJ_COMMON_KEYS. Others are refused */
    bool serves_every_m; /* well, and its `resolve` keeps to one_method.h. The general family needs no such claim */
    bool takes_turns;    /* one block can add up the parts of a batch-invariant product's K in turn */
    /* Whether its kernels were written for a format, by the format's properties. Others are refused. */
    bool (*reads)(tilejit_format format);
    /* Gives its keys their defaults, unsets hints that it ignores, and says whether the tile can run. */
    bool (*resolve)(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile, tj_refusal *refusal);
    /* Estimated microseconds at problem->m. Every fitted number in it is one of `costs`. */
    double (*cost)(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile);
    tj_kernel (*kernel)(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile);

    /* ---- Every family of products has these two, and the quantizers' has neither ---- */

    tj_method (*method)(const tj_problem *problem, const tj_tile *tile);
    /* Launches its passes and its kernel, each with its grid and its parameters. */
    tilejit_status (*launch)(tj_product_call *call);

    /* ---- These may be NULL ---- */

    /* Whether it can run the problem's sizes, layouts, epilogue and grouping on this GPU. NULL takes all. */
    bool (*accepts)(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal);
    /* Whether an expert layer is quicker if its gate_up's tile gathers the tokens, where that is legal. */
    bool (*gathering_pays)(const tj_problem *problem, const tj_tile *tile);
    /* Fills in the kernels of the passes that the tile has. */
    void (*passes)(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile, tj_kernel kernels[TJ_ROLE_COUNT]);
    /* The workspace that they need, given the rows of all matrices of a and of b. */
    tj_passes (*pass_bytes)(const tj_problem *problem, const tj_tile *tile, tj_passes rows);
    /* The workspace that its main kernel needs for `m` rows. */
    int64_t (*main_bytes)(const tj_problem *problem, const tj_tile *tile, int64_t m);
    /* More workspace, without which a call of `m` rows is only slower. */
    int64_t (*spare_bytes)(const tj_problem *problem, const tj_tile *tile, int64_t m);
    /* Appends its part of its kernel's generated header. */
    void (*write_header)(const tj_kernel *kernel, tj_buffer *source);
    /* Whether a tile that names no family looks written for this one, whose refusal is then the one to show. */
    bool (*is_meant)(const tj_tile *written);
} tj_family;

#define TJ_DECLARE_FAMILY(ID, name) extern const tj_family tj_##name##_family;
TJ_FAMILIES(TJ_DECLARE_FAMILY)
#undef TJ_DECLARE_FAMILY

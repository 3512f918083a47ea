/* A recipe: the kernels that one call launches under one tile. */
#pragma once

#include "codegen/kernel.h"

typedef enum tj_step {
    TJ_STEP_AMAX,     /* the tensor amax for an nvfp4 global scale that the caller does not give */
    TJ_STEP_QUANTIZE, /* quantize_a, into the workspace */
    TJ_STEP_ARRANGE,  /* a, rewritten into the workspace for wgmma */
    TJ_STEP_EXPAND,   /* b, likewise */
    TJ_STEP_MAIN,
    TJ_STEP_ROUTE, /* an expert layer has only these two: its products have recipes of their own */
    TJ_STEP_COMBINE,
    TJ_STEP_COUNT
} tj_step;

/* A step that the call does not have has no template name. */
typedef struct tj_recipe {
    tj_tile tile;
    tj_kernel kernels[TJ_STEP_COUNT];
} tj_recipe;

static inline bool tj_recipe_has(const tj_recipe *recipe, int step) { return recipe->kernels[step].template_name[0]; }

/* `tile` is resolved. */
tj_recipe tj_recipe_make(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile);

/* Where the steps keep their results, as offsets from the workspace's start. The amax's partial maxima are at 0. */
typedef struct tj_workspace {
    int64_t global_scale, quantized, quantized_scales;
    int64_t arranged, arranged_row_bytes;
    int64_t expanded;
    int64_t bytes;
} tj_workspace;

/* Where the parts of a tj_fp8_rows lie, from its elements at 0. */
typedef struct tj_fp8_rows_layout {
    int64_t units, block_scales, bytes;
} tj_fp8_rows_layout;

tj_fp8_rows_layout tj_fp8_rows_layout_of(int64_t rows, int64_t k);

/* The workspace of a resolved tile for `m` rows. */
tj_workspace tj_workspace_of(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* Bytes of workspace for `m` rows. */
static inline int64_t tj_recipe_workspace(const tj_problem *problem, const tj_recipe *recipe, int64_t m) {
    return tj_workspace_of(problem, &recipe->tile, m).bytes;
}

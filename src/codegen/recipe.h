/* A recipe: the kernels that one call launches under one tile. */
#pragma once

#include "codegen/family.h"

/* The kernel of a role that the call lacks has no template name. */
typedef struct tj_recipe {
    tj_tile tile;
    tj_method method;
    tj_kernel kernels[TJ_ROLE_COUNT];
} tj_recipe;

static inline bool tj_recipe_has(const tj_recipe *recipe, int role) { return recipe->kernels[role].template_name[0]; }

static inline bool tj_serves_few_tokens(const tj_recipe *recipe) { return tj_recipe_has(recipe, TJ_ROLE_FEW_DOWN); }

/* `tile` is resolved. */
tj_recipe tj_recipe_make(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile);

/* Where the kernels keep their results, as offsets from the workspace's start. The amax's partial maxima are at 0. */
typedef struct tj_workspace {
    int64_t global_scale, quantized, quantized_scales;
    int64_t pass_a, pass_b, main;
    int64_t required_bytes; /* what lies from here on is spare: a call can do without it */
    int64_t bytes;
} tj_workspace;

/* The workspace of a resolved tile for `m` rows. */
tj_workspace tj_workspace_of(const tj_problem *problem, const tj_tile *tile, int64_t m);

/* Bytes of workspace for `m` rows. */
static inline int64_t tj_recipe_workspace(const tj_problem *problem, const tj_recipe *recipe, int64_t m) {
    return tj_workspace_of(problem, &recipe->tile, m).bytes;
}

/* A plan: for each range of M, a recipe with its kernels loaded. Every operation shares this type. */
#pragma once

#include "format/moe.h"
#include "runtime/context.h"
#include "runtime/select.h"

typedef struct tj_loaded_recipe {
    tj_recipe recipe;
    CUfunction functions[TJ_ROLE_COUNT];
} tj_loaded_recipe;

typedef struct tj_plan_rung {
    int64_t m_last;
    int64_t workspace_below; /* the most that any earlier rung needs */
    tj_loaded_recipe loaded;
    const tj_loaded_recipe *without_workspace; /* of the plan, for a call that gives none; NULL if all need one */
    tj_buffer tile_text;
} tj_plan_rung;

struct tilejit_plan {
    tilejit_context *context;
    tj_problem problem;
    tj_plan_rung *rungs;
    int count;
    bool asks_room_to_realign; /* its workspace also has room for a copy of a misaligned a */
    bool has_fallback;
    bool fallback_missed;                           /* it would have one, were that cached */
    tj_loaded_recipe fallback;                      /* a plan that prepares has this alone, and no rungs */
    tilejit_plan *projections[TJ_PROJECTION_COUNT]; /* an expert layer owns the plans of its products */
};

typedef struct tj_plan_request {
    tilejit_effort effort;
    const tj_tile *tile;          /* as written; may be NULL */
    const tj_tile_origin *origin; /* may be NULL */
    int64_t max_workspace;
    /* For a product of an expert layer: what the caller asked for, and so what `warm` has to be given. */
    const tj_problem *layer;
    int64_t layer_max_workspace;
    bool gathers; /* as in tj_selector */
} tj_plan_request;

/* `problem` is normalized. Nothing is measured here, whatever the effort: tj_plan_with_effort does that first. */
tilejit_status tj_plan_create(tilejit_context *context, const tj_problem *problem, const tj_plan_request *request,
                              tilejit_plan **plan);

/* The workspace that an expert layer's products take in turn, after the layer's own; 0 for other plans. */
int64_t tj_projections_workspace(const tilejit_plan *plan, int64_t m);

/* That room, which follows the tile's own workspace. */
int64_t tj_realigning_workspace(const tj_problem *problem, int64_t m);

/* NULL if the plan does not cover `m`. */
const tj_plan_rung *tj_plan_rung_for(const tilejit_plan *plan, int64_t m);

/* The precision of the tile that serves `m` rows. A plan with precision=fast rounds only where that is quicker. */
static inline tilejit_precision tj_plan_precision(const tilejit_plan *plan, int64_t m) {
    const tj_plan_rung *rung = tj_plan_rung_for(plan, m);
    return rung && tj_is_fast_tile(&rung->loaded.recipe.tile) ? TILEJIT_PRECISION_FAST : TILEJIT_PRECISION_FULL;
}

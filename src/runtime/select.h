/* The one selector: a pure function of the problem, the tuning records and a GPU profile. */
#pragma once

#include "codegen/recipe.h"
#include "codegen/space.h"
#include "runtime/records.h"

/* A run of M, from the rung before it up to m_last, and the tile that serves it. For a masked product they are mean
 * counts, and start at 1. */
typedef struct tj_rung {
    int64_t m_last;
    tj_tile tile;
} tj_rung;

/* All that a plan launches. `warm` compiles the same list, which is why a warmed server never compiles. */
typedef struct tj_selection {
    tj_rung *rungs;
    int count, capacity;
    bool has_fallback;
    tj_tile fallback; /* takes any pointer and stride; an explicit tile has none, nor has a batch-invariant product */
} tj_selection;

typedef struct tj_selector {
    const tj_gpu *gpu;
    const tj_records *records;    /* may be NULL */
    const tj_tile *tile;          /* as written, to use for every M; may be NULL */
    const tj_tile_origin *origin; /* of `tile`; may be NULL */
    int64_t max_workspace;        /* 0 sets no limit */
    bool gathers;                 /* the problem is a layer's gate_up, whose tiles gather their tokens if they can */
} tj_selector;

/* Covers problem->m_first to problem->m. An expert layer gets a rung with no tile, for its own kernels: each of its
 * products is selected for as a problem of its own. Before it may come one with tj_few_tokens_tile. */
tilejit_status tj_select(const tj_selector *selector, const tj_problem *problem, tj_selection *selection);
void tj_selection_free(tj_selection *selection);

/* What `gathers` does to each resolved tile. */
void tj_gather_if_quicker(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile);

/* Appends the distinct legal tiles of `space`, resolved, cheapest first at problem->m. A NULL space is the short list,
 * configs/tiles.yaml. */
tilejit_status tj_rank_tiles(const tj_problem *problem, const tj_gpu *gpu, const tj_tiles *space, tj_tiles *ranked);

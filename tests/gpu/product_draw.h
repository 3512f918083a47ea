/* Draws problems, legal tiles, and calls that stress a tile. */
#pragma once

#include "codegen/family.h"
#include "product_data.h"

/* Formats, layouts, epilogue and grouping; `pair` indexes tj_pairs. The sizes suit every layout. */
tj_problem draw_problem(tj_random *random, int pair);

/* Every pair comes up once before any does again, in an order that spreads a few draws over the table. */
static inline int pair_in_turn(int64_t index) {
    const int stride = tj_pair_count() % 17 ? 17 : 19;
    return (int)(index * stride % tj_pair_count());
}

/* Those of a format that has a group_size. K grows to a multiple of it. */
void draw_group_keys(tj_random *random, tj_problem *problem);

/* What K must be a multiple of, in any layout and family. */
int64_t k_multiple_of(const tj_problem *problem);

/* Indexes of tj_pairs. */
typedef struct pair_list {
    int at[TJ_FORMAT_COUNT * TJ_FORMAT_COUNT];
    int count;
} pair_list;

/* Those that the family takes on this GPU and that pass `test`, which may be NULL. There must be one. */
pair_list pairs_of_family(const tj_gpu *gpu, tj_family_id family, bool (*test)(tilejit_format a, tilejit_format b));

/* For tj_pair_at. The formats must be a pair. */
int pair_index(tilejit_format a, tilejit_format b);

/* A resolved tile of any family. */
tj_tile draw_tile_for(tj_random *random, const tj_gpu *gpu, const tj_problem *problem);

/* A resolved tile of the family, and a problem that it can run, of a pair that it takes. */
void draw_legal_tile(tj_random *random, const tj_gpu *gpu, tj_family_id family, int pair, tj_problem *problem,
                     tj_tile *tile);

/* The same with precision=fast and a tile that rounds, for a pair that has such tiles, on sm_90. */
void draw_fast_tile(tj_random *random, const tj_gpu *gpu, int pair, bool prepare, tj_problem *problem, tj_tile *tile);

typedef enum shape_kind {
    SHAPE_WHOLE_TILES, /* and typical values, aligned: the first thing to get right */
    SHAPE_RAGGED,
    SHAPE_LONG_K,     /* goes round the pipeline several times */
    SHAPE_SHORT_K,    /* fewer steps than stages, or than blocks that split it */
    SHAPE_MANY_TILES, /* more than the GPU holds at once */
    SHAPE_TINY,
    SHAPE_KINDS
} shape_kind;

/* A call of `problem` at other sizes, which the same kernel serves. With `any_alignment`, a and b may lie anywhere. */
product_spec draw_call(tj_random *random, const tj_gpu *gpu, const tj_problem *problem, const tj_tile *tile,
                       shape_kind shape, bool any_alignment);

/* A call that fills one tile, whatever $TILEJIT_TEST_BUDGET says. */
product_spec draw_full_tile(tj_random *random, const tj_problem *problem, const tj_tile *tile);

/* Only the values, routing and alignments. */
product_spec draw_conditions(tj_random *random, const tj_problem *problem, bool any_alignment);

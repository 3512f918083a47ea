/* An expert layer as its two grouped products and the arrays between them. The CPU and the GPU share this.
 *
 * A choice is one of a token's top_k ids, numbered token · top_k + j. Each that names an expert gets a row in the
 * products: by expert, and within an expert by number. */
#pragma once

#include "format/arguments.h"

typedef enum tj_projection { TJ_GATE_UP, TJ_DOWN, TJ_PROJECTION_COUNT } tj_projection;

/* "gate_up" and "down". */
extern const char *const tj_projection_names[TJ_PROJECTION_COUNT];

/* The normalized product of a normalized layer. */
tj_problem tj_projection_problem(const tj_problem *layer, tj_projection projection);

/* Offsets of packed arrays from the workspace's start, each aligned as a workspace is. */
typedef struct tj_moe_workspace {
    int64_t offsets; /* int32 [groups + 1] */
    int64_t rows;    /* int32 [m, top_k]: each choice's row, or -1 */
    int64_t sources; /* int32 [m · top_k]: each row's token, where gate_up gathers them */
    int64_t wide;    /* rows of k: gate_up's input, and then down's output */
    int64_t hidden;  /* gate_up's output */
    int64_t bytes;   /* what follows is the products' */
} tj_moe_workspace;

/* Sizes that no memory holds stop growing, so that they still add up. */
tj_moe_workspace tj_moe_workspace_of(const tj_problem *layer, int64_t m);

/* What a limit on the layer's workspace leaves to either product, as a max_workspace. */
int64_t tj_projection_max_workspace(const tj_problem *layer, int64_t max_workspace);

/* A product's arguments. `args` has passed tj_moe_arguments, and has its workspace. */
tilejit_gemm_args tj_projection_arguments(const tj_problem *layer, const tilejit_moe_args *args,
                                          tj_projection projection);

/* The reverse, for the fields that a projection has. */
void tj_set_projection(tilejit_moe_args *args, tj_projection projection, const tilejit_gemm_args *product);

/* Returns a product's status, having put a failure's message in the layer's terms. */
tilejit_status tj_projection_status(tj_projection projection, tilejit_status status);

/* On host memory: writes the workspace's offsets and rows, and gathers the tokens into `wide`. */
void tj_route_on_host(const tj_problem *layer, const tilejit_moe_args *args);

/* A choice's weight, from host memory. */
double tj_choice_weight(const tilejit_moe_args *args, int64_t token, int64_t j);

/* One call of an expert layer: all its arrays in one run of host memory, with NaN in every byte between them. */
#pragma once

#include "bounds.h"
#include "format/moe.h"
#include "support/buffer.h"
#include "support/random.h"

typedef struct layer_spec {
    tj_problem problem;
    int id_bytes;
    tilejit_format weights, bias; /* no bias format, no biases */
    bool per_row;                 /* global scales for each row, not each expert */
    bool calibrated;              /* the quantizers are given their global scale or bound */
    bool ragged;                  /* rows are padded, and tokens and outputs only as aligned as their elements */
    bool residual;
    const char *tile; /* for both products on sm_90; NULL for the plan's own */
} layer_spec;

typedef enum layer_routing {
    LAYER_UNIFORM,
    LAYER_SKEWED,  /* most choices go to one expert, so a token's ids repeat */
    LAYER_SKIPS,   /* half of the ids are -1 or otherwise no expert's, with NaN weights */
    LAYER_NO_ROWS, /* all are */
    LAYER_ROUTINGS
} layer_routing;

typedef struct layer_data {
    layer_spec spec;                       /* of one M, and never prepared: `args` has the original weights */
    int64_t prepared[TJ_PROJECTION_COUNT]; /* where the image has the prepared ones, if the drawn layer was; else 0 */
    tj_random random;
    uint8_t *image;
    int64_t bytes;
    image_bounds bounds;
    tilejit_moe_args args; /* points into the image, with the strides of all but the weights spelled out */
} layer_data;

/* Draws all but the routing. */
void layer_data_draw(const layer_spec *spec, size_t workspace_bytes, layer_data *data);
void layer_data_route(layer_data *data, layer_routing routing);

/* The arguments for a copy of the image at `base`. */
tilejit_moe_args layer_arguments_at(const layer_data *data, uint8_t *base);

/* The same for a plan, which reads the prepared weights if there are any. */
tilejit_moe_args layer_call_at(const layer_data *data, uint8_t *base);

/* Writes `byte` over the outputs and the workspace of a copy of the image. */
void layer_poison(const layer_data *data, uint8_t *image, uint8_t byte);

/* `first` and `second` are the image after each of two runs, and are overwritten. Appends what is wrong, if anything.
 * `unsorted` says that the kernels for few tokens ran, which leave each choice's activations in the row of its number.
 */
void layer_judge(const layer_data *data, bool unsorted, uint8_t *first, uint8_t *second, tj_buffer *faults);

/* The quantized linear layers of a model, as one rank of a server holds them, from its config.json. */
#pragma once

#include "model/form.h"

enum { TJ_MAX_MODEL_DEGREE = 4096 };

typedef struct tj_model_options {
    const char *path;       /* a folder, or config.json itself */
    int64_t tp, ep;         /* degrees of tensor and expert parallelism; at least 1 */
    tilejit_format weights; /* replaces the config's formats, if given */
} tj_model_options;

/* With both `groups` and an epilogue, this is a gate_up that describes a whole expert layer. */
typedef struct tj_model_shape {
    char name[48];             /* such as "qkv" or "experts' down" */
    int64_t n, k, batch;       /* a batch of 0 is one matrix */
    int64_t groups, top_k;     /* 0 outside routed experts */
    tilejit_epilogue epilogue; /* a gate_up's activation, if tilejit can fuse it */
    tj_form weights;
    bool mixed_layer; /* its layer's experts differ in their forms, so it describes no whole layer */
    bool looked_up;   /* it is no product but embeddings, whose rows are decoded */
} tj_model_shape;

typedef struct tj_model {
    tilejit_format activations; /* the model's 16-bit type */
    tj_input_rule input_rule;
    tj_model_shape *shapes;
    int count, capacity; /* at least one shape */
} tj_model;

/* Free the model even after a failure. */
tilejit_status tj_model_read(const tj_model_options *options, tj_model *model);
void tj_model_free(tj_model *model);

/* How the layers of one model differ: in their type of attention, in having experts, and in their own sizes. */
#pragma once

#include "model/architecture.h"

enum { TJ_MAX_MODEL_LAYERS = 1024, TJ_MAX_MODEL_EXPERTS = 4096 };

typedef enum tj_mlp_kind { TJ_NO_MLP, TJ_DENSE_MLP, TJ_EXPERT_MLP, TJ_BOTH_MLPS } tj_mlp_kind; /* a set of two bits */

/* It borrows from the config and the architecture. */
typedef struct tj_layer_type {
    const char *name; /* as transformers' `layer_types` has it; "" where the architecture has one type */
    tj_mlp_kind mlp;
    bool shares_kv;      /* it takes the keys and values of an earlier layer */
    tj_json_section own; /* its entry in `per_layer_config`, if it has one */
} tj_layer_type;

typedef struct tj_layer_types {
    int64_t count;
    int64_t experts; /* in each layer that has them */
    tj_json_section per_layer_config;
    tj_layer_type each[TJ_MAX_MODEL_LAYERS];
} tj_layer_types;

/* `layers` starts as {0}. */
tilejit_status tj_layer_types_read(const tj_architecture *architecture, const tj_json_section *config,
                                   tj_layer_types *layers);

bool tj_has_mlp(const tj_layer_types *layers, tj_mlp_kind kind);

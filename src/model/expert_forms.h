/* How a config quantizes the routed experts of one layer, which have to agree with each other to run together. */
#pragma once

#include "model/scheme.h"

enum { TJ_MAX_EXPERT_PARTS = 3 }; /* gate, up and down */

/* Where a model's routed experts are. */
typedef struct tj_expert_place {
    tj_naming naming;
    const char *module; /* its path within a layer */
    json_t *products;   /* from configs/blocks.json */
    int64_t experts;
    bool stacked; /* a config may also know each product of all experts by one name */
} tj_expert_place;

typedef struct tj_expert_forms {
    const char *names[TJ_MAX_EXPERT_PARTS];
    tj_form forms[TJ_MAX_EXPERT_PARTS]; /* of each part's quantized experts. All have zero points if any has */
    int count;
    bool mixed; /* some experts or parts are quantized otherwise, or not at all, so this is no op=moe */
} tj_expert_forms;

/* Refuses a part whose experts are quantized in two ways, since no grouped product can run it. */
tilejit_status tj_expert_forms_find(tj_scheme *scheme, const tj_expert_place *place, int64_t layer,
                                    tj_expert_forms *found);

tj_form tj_expert_form_of(const tj_expert_forms *found, const char *part);

/* The names by which a quantization config may know one linear layer. */
#pragma once

#include "support/error.h"

#include <jansson.h>
#include <stdbool.h>

enum { TJ_MAX_MODULE_NAME = 127, TJ_MAX_MODULE_NAMES = 5, TJ_MAX_NESTINGS = 12 };
enum { TJ_OUTSIDE_LAYERS = -1 }; /* as a layer's number */

typedef struct tj_naming {
    bool multimodal;
    const json_t *renamings; /* the architecture's, if its checkpoints or servers have names of their own */
} tj_naming;

/* A layer has several names where producers divide a model differently, as they do its experts. Each name has several
 * nestings in a multimodal model, whose text every library and version keeps somewhere else, and as many again
 * for each renaming. */
typedef struct tj_module {
    tj_naming naming;
    bool is_expert; /* a routed one */
    char names[TJ_MAX_MODULE_NAMES][TJ_MAX_NESTINGS][TJ_MAX_MODULE_NAME + 1];
    int name_count, nesting_count;
} tj_module;

/* Makes a module without names. */
void tj_module_start(tj_module *module, tj_naming naming);

/* Adds a name, given by its path within a decoder layer, such as "mlp.down_proj". */
void tj_module_add_name(tj_module *module, int64_t layer, const char *format, ...) TJ_PRINTF(3);

/* Makes the module that turns hidden states into logits. */
void tj_module_of_head(tj_module *module, tj_naming naming);

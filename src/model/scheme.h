/* A checkpoint's quantization scheme: which of its linear layers have quantized weights, and in which format.
 * configs/schemes.json has a row for each producer. */
#pragma once

#include "model/form.h"
#include "model/json_file.h"
#include "model/module_set.h"

enum { TJ_MAX_MODEL_FILE_BYTES = 8 << 20 };

/* A verdict is what the config says of some layers' weights. It is a JSON list, a tj_form whose format may be none;
 * or a string, the error for a scheme that tilejit lacks, which is raised only if a layer needs it. */
typedef struct tj_scheme {
    const char *path;       /* of config.json; borrowed */
    tilejit_format weights; /* the user's choice, which replaces every quantized layer's; or none */
    json_t *table;
    const json_t *method; /* its row for this producer; NULL if there is none */
    tj_module_set excluded, targets;
    bool lists_exclusions, says_lm_head;
    tj_input_rule input_rule;
    json_t *verdicts;         /* under each target */
    json_t *fallback;         /* for layers that no target matches; NULL leaves them unquantized */
    json_t *experts_fallback; /* the same for routed experts, if theirs differs */
} tj_scheme;

/* Reads `quantization_config` from the root of config.json or its `text` model, else hf_quant_config.json beside it.
 * Free the scheme even after a failure. */
tilejit_status tj_scheme_read(const tj_json_section *root, const tj_json_section *text, tilejit_format weights,
                              tj_scheme *scheme);

/* No format for a layer that is left unquantized. Fails for one in a format that tilejit lacks. */
tilejit_status tj_scheme_weights(tj_scheme *scheme, const tj_module *module, tj_form *form);

/* The same for lm_head and its like, which have a format only if the config itself gives one that tilejit runs. */
tilejit_status tj_scheme_head_weights(tj_scheme *scheme, const tj_module *head, tj_form *form);

/* The same for embeddings, which have a format only if a target is their name or their class. */
tilejit_status tj_scheme_embedding_weights(tj_scheme *scheme, const tj_module *embeddings, tj_form *form);

/* Whether the producer holds a layer's experts in one module, whose name then stands for them all. */
bool tj_scheme_joins_experts(const tj_scheme *scheme);

void tj_scheme_free(tj_scheme *scheme);

/* The kinds of model whose linear layers tilejit knows, from configs/architectures.json and configs/blocks.json. */
#pragma once

#include "format/epilogues.h"
#include "model/json_file.h"

/* Starts as {0}, and may be freed after any failure. */
typedef struct tj_architecture {
    json_t *table, *blocks;
    json_t *row; /* within the table, with the usual values filled in */
} tj_architecture;

/* By the `model_type` of the `text` model, else of the `root`. Adds to `text` the keys that it leaves out, with the
 * values that transformers would give them. A key that is null stays so, as in transformers. */
tilejit_status tj_architecture_apply(const tj_json_section *root, const tj_json_section *text,
                                     tj_architecture *architecture);

/* The list of products of the row's "attention", "mlp" or "experts"; NULL if it has no such block. */
json_t *tj_architecture_block(const tj_architecture *architecture, const char *key);

/* The first of a list of keys that the config gives; NULL for none. */
const char *tj_first_given(const json_t *synonyms, const tj_json_section *text);

/* The key under which the config gives the number of "experts", or "top_k". */
const char *tj_architecture_key(const tj_architecture *architecture, const tj_json_section *text, const char *meaning);

/* The epilogue that is the activation of the model's MLPs, or none for one that tilejit cannot fuse. */
tilejit_status tj_architecture_epilogue(const tj_architecture *architecture, const tj_json_section *text,
                                        tilejit_epilogue *epilogue);

/* Replaces `*epilogue` if the config gives the routed experts of this layer a limit. */
tilejit_status tj_architecture_clamp(const tj_architecture *architecture, const tj_json_section *text, int64_t layer,
                                     tilejit_epilogue *epilogue);

void tj_architecture_free(tj_architecture *architecture);

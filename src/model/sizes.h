/* A model's sizes as one rank holds them, from the keys of its config and the formulas of configs/blocks.json. */
#pragma once

#include "model/json_file.h"

typedef struct tj_sizes {
    const tj_json_section *config; /* of the text model */
    const tj_json_section *own;    /* the keys in which the layer at hand differs, or NULL */
    bool shares_kv;                /* that layer takes an earlier one's keys and values */
    int64_t tp;
    int64_t width; /* a rank's share of the MLP at hand */
} tj_sizes;

/* A size that must be there. */
tilejit_status tj_size_read(const tj_json_section *config, const char *key, int64_t *size);

/* Leaves `*size` alone if the key is absent. */
tilejit_status tj_size_read_optional(const tj_json_section *config, const char *key, int64_t least, int64_t *size);

/* Divides the size that `key` gave among the `degree` ranks of `option`. */
tilejit_status tj_size_split(const tj_json_section *config, const char *key, const char *option, int64_t degree,
                             int64_t *size);

/* A formula is a sum of products, such as "heads * head_dim + 2 * width". Its terms are numbers, the config's keys,
 * `head_dim`, and a rank's share of the `heads`, the `kv_heads`, the `width` or any `KEY/tp`. A key may divide too. */
tilejit_status tj_size_evaluate(const tj_sizes *sizes, const char *formula, int64_t *size);

/* Whether each of some words, with spaces between, is `shares_kv` and holds, or a key that is true or above 0. */
tilejit_status tj_size_is_set(const tj_sizes *sizes, const char *words, bool *set);

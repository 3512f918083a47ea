#include "model/layer_types.h"

#include "model/sizes.h"
#include "model/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Lists with an entry for each layer. A text is a list of its characters ---- */

static size_t count_entries(const json_t *list) {
    return json_is_string(list) ? json_string_length(list) : json_array_size(list);
}

/* What `spellings` gives for an entry, or NULL. */
static const char *meaning_of(json_t *spellings, const json_t *list, size_t index) {
    const json_t *entry = json_array_get(list, index);
    char text[24] = "";
    if (json_is_string(entry)) return json_string_value(tj_row_named(spellings, json_string_value(entry)));
    if (json_is_string(list))
        text[0] = json_string_value(list)[index];
    else
        (void)snprintf(text, sizeof text, "%" PRId64, tj_json_whole_number(entry));
    return tj_row_text(spellings, text);
}

/* Some lists go on to the layers that draft tokens, which come after the model's own. */
static tilejit_status read_entry(const tj_json_section *config, const char *key, json_t *spellings, int64_t layer,
                                 const char **meaning) {
    const json_t *list = tj_json_get(config, key);
    if ((size_t)layer >= count_entries(list)) return TJ_JSON_INVALID(config, key, "expected an entry for each layer");
    *meaning = meaning_of(spellings, list, (size_t)layer);
    if (*meaning) return TILEJIT_OK;
    return TJ_JSON_INVALID(config, key, "layer %" PRId64 " is of a type that this architecture does not have", layer);
}

/* ---- Types. `rule` is the row's "layer_types" ---- */

static tilejit_status count_layers(const json_t *rule, const tj_json_section *config, tj_layer_types *layers) {
    const char *key = "num_hidden_layers";
    if (tj_row_flag(rule, "counts_layers")) {
        key = tj_first_given(json_object_get(rule, "keys"), config);
        layers->count = (int64_t)count_entries(key ? tj_json_get(config, key) : json_object_get(rule, "first"));
        if (!layers->count) return TJ_JSON_INVALID(config, key, "expected an entry for each layer");
    } else {
        TJ_TRY(tj_size_read(config, key, &layers->count));
    }
    if (layers->count <= TJ_MAX_MODEL_LAYERS) return TILEJIT_OK;
    return TJ_JSON_INVALID(config, key, "the limit is %d", TJ_MAX_MODEL_LAYERS);
}

static tilejit_status derive_names(const json_t *rule, const tj_json_section *config, tj_layer_types *layers) {
    const tj_sizes sizes = {.config = config, .tp = 1};
    const char *every = tj_row_text(rule, "every"), *usual = tj_row_text(rule, "usual");
    const int64_t phase = tj_row_number(rule, "phase");
    int64_t period = 0;
    if (every) TJ_TRY(tj_size_evaluate(&sizes, every, &period));
    for (int64_t layer = 0; layer < layers->count; layer++) {
        const char *name = json_string_value(json_array_get(json_object_get(rule, "first"), (size_t)layer));
        if (!name) name = period && (layer + 1) % period == phase ? tj_row_text(rule, "nth") : usual;
        layers->each[layer].name = name ? name : "";
    }
    return TILEJIT_OK;
}

/* Kimi lists the layers of one type by their numbers, which start at 1. */
static tilejit_status name_by_numbers(const json_t *rule, const tj_json_section *config, const char *key,
                                      tj_layer_types *layers) {
    json_t *numbers = NULL;
    TJ_TRY(tj_json_list(config, key, &numbers));
    for (int64_t layer = 0; layer < layers->count; layer++) layers->each[layer].name = tj_row_text(rule, "usual");
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        const int64_t number = tj_json_whole_number(json_array_get(numbers, i));
        if (number < 1) return TJ_JSON_INVALID(config, key, "expected a list of layer numbers, which start at 1");
        if (number <= layers->count) layers->each[number - 1].name = tj_row_text(rule, "nth");
    }
    return TILEJIT_OK;
}

static tilejit_status read_names(const json_t *rule, const tj_json_section *config, tj_layer_types *layers) {
    const char *key = tj_first_given(json_object_get(rule, "keys"), config), *last = tj_row_text(rule, "last");
    const char *numbers = tj_row_text(rule, "numbers");
    if (key) {
        for (int64_t layer = 0; layer < layers->count; layer++)
            TJ_TRY(read_entry(config, key, json_object_get(rule, "spellings"), layer, &layers->each[layer].name));
    } else if (numbers && tj_json_get(config, numbers)) {
        TJ_TRY(name_by_numbers(rule, config, numbers, layers));
    } else {
        TJ_TRY(derive_names(rule, config, layers));
    }
    if (last) layers->each[layers->count - 1].name = last;
    return TILEJIT_OK;
}

/* ---- Sizes ---- */

static tilejit_status read_own_sizes(const tj_json_section *config, tj_layer_types *layers) {
    int64_t sharing = 0;
    TJ_TRY(tj_size_read_optional(config, "num_kv_shared_layers", 0, &sharing));
    for (int64_t layer = 0; layer < layers->count; layer++)
        layers->each[layer].shares_kv = layer >= layers->count - sharing;

    tj_json_section *all = &layers->per_layer_config;
    TJ_TRY(tj_json_child(config, "per_layer_config", all));
    for (void *at = json_object_iter(all->object); at; at = json_object_iter_next(all->object, at)) {
        const char *number = json_object_iter_key(at);
        char *end = NULL;
        const long layer = strtol(number, &end, 10);
        if (end == number || *end || layer < 0) return TJ_JSON_INVALID(all, number, "expected a layer's number");
        if (layer < layers->count) TJ_TRY(tj_json_child(all, number, &layers->each[layer].own));
    }
    return TILEJIT_OK;
}

/* ---- Which layers have experts ---- */

static tilejit_status count_experts(const tj_architecture *architecture, const tj_json_section *config,
                                    int64_t *experts) {
    const char *key = tj_architecture_key(architecture, config, "experts");
    const char *switch_key = tj_row_text(architecture->row, "experts_if");
    const tj_sizes sizes = {.config = config};
    bool wanted = true;
    if (switch_key) TJ_TRY(tj_size_is_set(&sizes, switch_key, &wanted));
    if (!wanted) return TILEJIT_OK;
    TJ_TRY(tj_json_integer(config, key, 0, TJ_MAX_MODEL_EXPERTS, experts));
    if (tj_architecture_block(architecture, "experts"))
        return tj_json_get(config, key) ? TILEJIT_OK
                                        : TJ_JSON_INVALID(config, key, "missing, and the shapes depend on it");
    if (*experts > 1) return TJ_JSON_INVALID(config, key, "tilejit knows this model_type only without experts");
    *experts = 0;
    return TILEJIT_OK;
}

static tilejit_status mark_numbers(const tj_json_section *config, const char *key, const json_t *list, tj_mlp_kind kind,
                                   tj_layer_types *layers) {
    if (!json_is_array(list)) return TJ_JSON_INVALID(config, key, "expected a list in [ ]");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const int64_t layer = tj_json_whole_number(json_array_get(list, i));
        if (layer < 0) return TJ_JSON_INVALID(config, key, "expected a list of layer numbers");
        if (layer < layers->count) layers->each[layer].mlp = kind;
    }
    return TILEJIT_OK;
}

/* Step writes the list as a text, "3,4,5". */
static tilejit_status mark_listed_layers(const tj_json_section *config, const char *key, tj_mlp_kind kind,
                                         tj_layer_types *layers) {
    const json_t *list = tj_json_get(config, key);
    if (!list) return TILEJIT_OK;
    if (!json_is_string(list) || strpbrk(json_string_value(list), "[{"))
        return mark_numbers(config, key, list, kind, layers);
    json_t *text = json_sprintf("[%s]", json_string_value(list));
    json_t *parsed = text ? json_loads(json_string_value(text), 0, NULL) : NULL;
    const tilejit_status status = mark_numbers(config, key, parsed, kind, layers);
    json_decref(parsed);
    json_decref(text);
    return status;
}

/* DeepSeek counts every n-th layer from the first, and Qwen and Llama 4 from the n-th. */
static tilejit_status mark_layers_by_rule(const tj_json_section *config, tj_layer_types *layers) {
    int64_t first = 0, frequency = 1, step = 1;
    TJ_TRY(tj_size_read_optional(config, "first_k_dense_replace", 0, &first));
    TJ_TRY(tj_size_read_optional(config, "moe_layer_freq", 1, &frequency));
    TJ_TRY(tj_size_read_optional(config, "decoder_sparse_step", 1, &step));
    TJ_TRY(tj_size_read_optional(config, "interleave_moe_layer_step", 1, &step));
    for (int64_t layer = first; layer < layers->count; layer++)
        if (layer % frequency == 0 && (layer + 1) % step == 0) layers->each[layer].mlp = TJ_EXPERT_MLP;
    return TILEJIT_OK;
}

static tj_mlp_kind kind_named(const char *name) {
    if (strcmp(name, "moe") == 0) return TJ_EXPERT_MLP;
    return strcmp(name, "mlp") == 0 ? TJ_DENSE_MLP : TJ_NO_MLP;
}

static tilejit_status mark_each_layer(const tj_architecture *architecture, const tj_json_section *config,
                                      const char *key, tj_layer_types *layers) {
    for (int64_t layer = 0; layer < layers->count; layer++) {
        const char *name = NULL;
        TJ_TRY(read_entry(config, key, json_object_get(architecture->table, "mlp_layer_types"), layer, &name));
        layers->each[layer].mlp = kind_named(name);
    }
    return TILEJIT_OK;
}

static tilejit_status read_mlps(const tj_architecture *architecture, const tj_json_section *config,
                                tj_layer_types *layers) {
    TJ_TRY(count_experts(architecture, config, &layers->experts));
    const bool by_type = tj_row_flag(architecture->row, "mlps_are_layers");
    const bool beside = tj_row_flag(architecture->row, "experts_beside_mlp");
    for (tj_layer_type *layer = layers->each; layer < layers->each + layers->count; layer++) {
        layer->mlp = beside && layers->experts ? TJ_BOTH_MLPS : TJ_DENSE_MLP;
        if (by_type) layer->mlp = kind_named(layer->name);
    }
    if (!layers->experts || by_type || beside) return TILEJIT_OK;
    if (tj_json_get(config, "mlp_layer_types")) return mark_each_layer(architecture, config, "mlp_layer_types", layers);
    if (json_is_array(tj_json_get(config, "moe_layer_freq")))
        return mark_each_layer(architecture, config, "moe_layer_freq", layers);
    if (tj_json_get(config, "moe_layers"))
        TJ_TRY(mark_listed_layers(config, "moe_layers", TJ_EXPERT_MLP, layers));
    else
        TJ_TRY(mark_layers_by_rule(config, layers));
    return mark_listed_layers(config, "mlp_only_layers", TJ_DENSE_MLP, layers);
}

tilejit_status tj_layer_types_read(const tj_architecture *architecture, const tj_json_section *config,
                                   tj_layer_types *layers) {
    const char *rule_name = tj_row_text(architecture->row, "layer_types");
    const json_t *rule = json_object_get(json_object_get(architecture->table, "layer_types"), rule_name);
    TJ_TRY(count_layers(rule, config, layers));
    TJ_TRY(read_names(rule, config, layers));
    TJ_TRY(read_own_sizes(config, layers));
    return read_mlps(architecture, config, layers);
}

bool tj_has_mlp(const tj_layer_types *layers, tj_mlp_kind kind) {
    for (int64_t layer = 0; layer < layers->count; layer++)
        if (layers->each[layer].mlp & kind) return true;
    return false;
}

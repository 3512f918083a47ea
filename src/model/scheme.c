#include "model/scheme.h"

#include "codegen/values.h"
#include "format/scale_rules.h"
#include "model/table.h"
#include "model/verdict.h"
#include "support/buffer.h"
#include "support/numbers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Lists of modules ---- */

/* A lone entry stands for a list of one. */
static size_t count_entries(const json_t *list) {
    if (json_is_array(list)) return json_array_size(list);
    return list ? 1 : 0;
}

static tilejit_status read_entry(const tj_json_section *section, const char *key, size_t index, const char **entry) {
    const json_t *list = tj_json_get(section, key);
    *entry = json_string_value(json_is_array(list) ? json_array_get(list, index) : list);
    return *entry ? TILEJIT_OK : TJ_JSON_INVALID(section, key, "expected a list of module names in quotes");
}

static tilejit_status add_entry(tj_module_set *set, const tj_json_section *section, const char *key,
                                const char *entry) {
    const tilejit_status status = tj_module_set_add(set, entry);
    if (status != TILEJIT_ERROR_INVALID) return status;
    return TJ_JSON_INVALID(section, key, "\"%.200s\": %s", entry, tilejit_last_error());
}

static tilejit_status read_exclusions(const tj_json_section *config, tj_scheme *scheme) {
    const json_t *keys = json_object_get(scheme->method, "exclusions");
    for (size_t k = 0; k < json_array_size(keys); k++) {
        const char *key = json_string_value(json_array_get(keys, k));
        const json_t *list = tj_json_get(config, key);
        if (list) scheme->lists_exclusions = true;
        for (size_t i = 0; i < count_entries(list); i++) {
            const char *entry = NULL;
            TJ_TRY(read_entry(config, key, i, &entry));
            TJ_TRY(add_entry(&scheme->excluded, config, key, entry));
        }
    }
    return TILEJIT_OK;
}

static tilejit_status set_verdict(tj_scheme *scheme, const char *target, json_t *verdict) {
    return json_object_set(scheme->verdicts, target, verdict) == 0 ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
}

/* A config that quantizes only activations or the KV cache is like that of an unquantized model. */
static tilejit_status expect_weights(const tj_json_section *config, const char *key, tj_scheme *scheme) {
    if (tj_verdict_quantizes(scheme->fallback)) return TILEJIT_OK;
    const char *target = NULL;
    json_t *verdict = NULL;
    json_object_foreach (scheme->verdicts, target, verdict)
        if (tj_verdict_quantizes(verdict)) return TILEJIT_OK;
    tj_module_set_free(&scheme->targets);
    json_decref(scheme->fallback);
    tj_json_set_error(config, key, "no group quantizes weights. " TJ_SCHEME_REMEDY);
    return tj_verdict_of_error(&scheme->fallback);
}

static tilejit_status refuse_name(const tj_json_section *config, const char *key, json_t **verdict) {
    const char *name = "null";
    TJ_TRY(tj_json_string(config, key, &name));
    tj_json_set_error(config, key, "%s is not a scheme that tilejit runs. " TJ_SCHEME_REMEDY, name);
    return tj_verdict_of_error(verdict);
}

/* Makes the verdict on the layers that one section of a config describes. */
typedef tilejit_status (*judge)(const tj_json_section *section, const json_t *method, json_t **verdict);

/* Reads an object that has such a section under each target. */
static tilejit_status read_sections(const tj_json_section *config, const char *key, judge judge_section,
                                    const json_t *method, tj_scheme *scheme) {
    tj_json_section sections, section;
    TJ_TRY(tj_json_child(config, key, &sections));
    const char *target = NULL;
    json_t *value = NULL;
    json_object_foreach (sections.object, target, value) {
        json_t *verdict = NULL;
        TJ_TRY(add_entry(&scheme->targets, config, key, target));
        TJ_TRY(tj_json_child(&sections, target, &section));
        TJ_TRY(judge_section(&section, method, &verdict));
        const tilejit_status status = set_verdict(scheme, target, verdict);
        json_decref(verdict);
        TJ_TRY(status);
    }
    return TILEJIT_OK;
}

/* ---- The layout "algorithm": ModelOpt names one for the whole model, or one for each layer ---- */

static tilejit_status judge_algorithm(const tj_json_section *section, const json_t *method, json_t **verdict) {
    const char *name = "";
    TJ_TRY(tj_json_string(section, "quant_algo", &name));
    const json_t *algorithm = tj_row_named(json_object_get(method, "algorithms"), name);
    if (!algorithm) return refuse_name(section, "quant_algo", verdict);

    const tilejit_format format = tj_row_format(algorithm);
    const int64_t block = tj_block_k(format);
    int64_t given = block;
    if (block) TJ_TRY(tj_json_integer(section, "group_size", 1, INT32_MAX, &given));
    if (given == block) return tj_verdict_of_row(method, algorithm, section, verdict);
    tj_json_set_error(section, "group_size", "%s has blocks of %" PRId64 ", not %" PRId64 ". " TJ_SCHEME_REMEDY,
                      tj_formats[format].name, block, given);
    return tj_verdict_of_error(verdict);
}

static tilejit_status read_algorithm(const tj_json_section *config, tj_scheme *scheme) {
    const char *name = "";
    TJ_TRY(tj_json_string(config, "quant_algo", &name));
    if (tj_same_name(name, "MIXED_PRECISION") && json_object_size(tj_json_get(config, "quantized_layers")))
        return read_sections(config, "quantized_layers", judge_algorithm, scheme->method, scheme);
    return judge_algorithm(config, scheme->method, &scheme->fallback);
}

/* ---- GPTQ's `dynamic`: "-:PATTERN" excludes layers, and "+:PATTERN" or "PATTERN" replaces some keys for them ---- */

static tilejit_status judge_dynamic(const tj_json_section *config, const tj_json_section *entry, const json_t *method,
                                    json_t **verdict) {
    if (!json_is_object(entry->object)) return TJ_JSON_INVALID(entry->parent, entry->key, "expected an object in { }");
    const json_t *keys = json_object_get(method, "dynamic_keys");
    tj_json_section merged = *entry;
    merged.object = json_object();
    tilejit_status status = TILEJIT_OK;
    for (size_t i = 0; i < json_array_size(keys) && status == TILEJIT_OK; i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        json_t *value = tj_json_get(tj_json_get(entry, key) ? entry : config, key);
        if (value && json_object_set(merged.object, key, value) != 0) status = TJ_OUT_OF_MEMORY();
    }
    if (status == TILEJIT_OK)
        status = tj_verdict_of_row(method, tj_matching_row(method, "weights", merged.object), &merged, verdict);
    json_decref(merged.object);
    return status;
}

/* An earlier verdict on the same pattern stands. */
static tilejit_status add_dynamic_target(const tj_json_section *entry, json_t *verdict, tj_scheme *scheme) {
    const bool has_sign = (entry->key[0] == '-' || entry->key[0] == '+') && entry->key[1] == ':';
    tj_buffer target = {0};
    tj_buffer_printf(&target, "re:%s", entry->key + (has_sign ? 2 : 0));
    tilejit_status status = tj_buffer_status(&target);
    if (status == TILEJIT_OK) status = tj_module_set_add(&scheme->targets, target.data);
    if (status == TILEJIT_ERROR_INVALID) tj_json_set_error(entry->parent, entry->key, "%s", tilejit_last_error());
    if (status == TILEJIT_OK && !json_object_get(scheme->verdicts, target.data))
        status = set_verdict(scheme, target.data, verdict);
    tj_buffer_free(&target);
    return status;
}

/* Reads the entries that exclude layers, or the others. */
static tilejit_status read_dynamic_entries(const tj_json_section *dynamic, bool exclusions, tj_scheme *scheme) {
    tj_json_section entry = {.path = dynamic->path, .parent = dynamic};
    json_object_foreach (dynamic->object, entry.key, entry.object) {
        if ((strncmp(entry.key, "-:", 2) == 0) != exclusions) continue;
        json_t *verdict = NULL;
        TJ_TRY(exclusions ? tj_verdict_of_form((tj_form){0}, &verdict)
                          : judge_dynamic(dynamic->parent, &entry, scheme->method, &verdict));
        const tilejit_status status = add_dynamic_target(&entry, verdict, scheme);
        json_decref(verdict);
        TJ_TRY(status);
    }
    return TILEJIT_OK;
}

/* The first match counts, but GPTQModel tries exclusions first wherever they stand. */
static tilejit_status read_dynamic(const tj_json_section *config, tj_scheme *scheme) {
    tj_json_section dynamic;
    TJ_TRY(tj_json_child(config, "dynamic", &dynamic));
    scheme->targets.style = TJ_ENTRIES_GLOBS; /* among which "re:" is a plain re.match, and order decides */
    TJ_TRY(read_dynamic_entries(&dynamic, true, scheme));
    return read_dynamic_entries(&dynamic, false, scheme);
}

static bool has_dynamic(const tj_scheme *scheme) { return json_object_get(scheme->method, "dynamic_keys") != NULL; }

/* ---- The layout "whole": the config itself describes the weights, as those of transformers' own methods do ---- */

static tilejit_status read_whole(const tj_json_section *config, tj_scheme *scheme) {
    const json_t *method = scheme->method, *row = tj_matching_row(method, "weights", config->object);
    TJ_TRY(tj_verdict_of_row(method, row, config, &scheme->fallback));
    const json_t *for_experts = tj_matching_row(method, "experts", config->parent->object);
    if (for_experts) TJ_TRY(tj_verdict_of_row(method, for_experts, config, &scheme->experts_fallback));
    scheme->says_lm_head = json_is_true(tj_json_get(config, "lm_head"));
    if (has_dynamic(scheme)) return read_dynamic(config, scheme);
    /* ModelOpt may have quantized some layers of such a checkpoint again. */
    const char *other = tj_row_text(method, "layers_as");
    if (!other) return TILEJIT_OK;
    return read_sections(config, "quantized_layers", judge_algorithm, json_object_get(scheme->table, other), scheme);
}

/* ---- The layout "groups": in compressed-tensors each group describes its operands and lists its targets ---- */

static tilejit_status judge_group(const tj_json_section *group, const json_t *method, json_t **verdict) {
    TJ_TRY(tj_verdict_of_operand(method, "weights", group, "weights", verdict));
    if (!tj_form_of_verdict(*verdict).format) return TILEJIT_OK;
    json_t *on_activations = NULL;
    TJ_TRY(tj_verdict_of_operand(method, "activations", group, "input_activations", &on_activations));
    if (json_is_string(on_activations)) {
        json_decref(*verdict);
        *verdict = json_incref(on_activations);
    }
    const tilejit_format activations = tj_form_of_verdict(on_activations).format;
    json_decref(on_activations);
    return tj_verdict_add_inputs(activations, verdict);
}

static tilejit_status read_targets(const tj_json_section *group, json_t *verdict, tj_scheme *scheme) {
    const json_t *list = tj_json_get(group, "targets");
    if (!list) return set_verdict(scheme, "Linear", verdict);
    for (size_t i = 0; i < count_entries(list); i++) {
        const char *target = NULL;
        TJ_TRY(read_entry(group, "targets", i, &target));
        TJ_TRY(set_verdict(scheme, target, verdict));
    }
    return TILEJIT_OK;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Of two patterns that match a layer, compressed-tensors takes the one that sorts first. */
static tilejit_status add_sorted_targets(const tj_json_section *config, tj_scheme *scheme) {
    const char **targets = (const char **)calloc(json_object_size(scheme->verdicts) + 1, sizeof *targets);
    if (!targets) return TJ_OUT_OF_MEMORY();
    size_t count = 0;
    for (void *at = json_object_iter(scheme->verdicts); at; at = json_object_iter_next(scheme->verdicts, at))
        targets[count++] = json_object_iter_key(at);
    qsort((void *)targets, count, sizeof *targets, compare_texts);
    tilejit_status status = TILEJIT_OK;
    for (size_t i = 0; i < count && status == TILEJIT_OK; i++)
        status = add_entry(&scheme->targets, config, "config_groups", targets[i]);
    free((void *)targets);
    return status;
}

static tilejit_status read_groups(const tj_json_section *config, tj_scheme *scheme) {
    tj_json_section groups, group;
    TJ_TRY(tj_json_child(config, "config_groups", &groups));
    for (void *at = json_object_iter(groups.object); at; at = json_object_iter_next(groups.object, at)) {
        TJ_TRY(tj_json_child(&groups, json_object_iter_key(at), &group));
        json_t *verdict = NULL;
        tilejit_status status = judge_group(&group, scheme->method, &verdict);
        if (status == TILEJIT_OK) status = read_targets(&group, verdict, scheme);
        json_decref(verdict);
        TJ_TRY(status);
    }
    TJ_TRY(add_sorted_targets(config, scheme));
    return expect_weights(config, "config_groups", scheme);
}

/* ---- The layout "overrides": Quark has a global config, one for each class, and one for each glob ---- */

static tilejit_status judge_override(const tj_json_section *section, const json_t *method, json_t **verdict) {
    TJ_TRY(tj_verdict_of_operand(method, "weights", section, "weight", verdict));
    const json_t *activations = tj_matching_row(method, "activations", tj_json_get(section, "input_tensors"));
    return tj_verdict_add_inputs(tj_row_format(activations), verdict);
}

static tilejit_status read_overrides(const tj_json_section *config, tj_scheme *scheme) {
    tj_json_section classes, usual;
    TJ_TRY(tj_json_child(config, "layer_type_quant_config", &classes));
    TJ_TRY(tj_json_child(&classes, "Linear", &usual));
    if (!usual.object) TJ_TRY(tj_json_child(config, "global_quant_config", &usual));
    TJ_TRY(judge_override(&usual, scheme->method, &scheme->fallback));
    TJ_TRY(read_sections(config, "layer_quant_config", judge_override, scheme->method, scheme));
    return expect_weights(config, "global_quant_config", scheme);
}

/* ---- Finding the config and its producer ---- */

static const struct {
    const char *name;
    tilejit_status (*read)(const tj_json_section *config, tj_scheme *scheme);
} layouts[] = {
    {"whole", read_whole}, {"algorithm", read_algorithm}, {"groups", read_groups}, {"overrides", read_overrides}};

static const char *const entry_styles[] = {
    [TJ_ENTRIES_NAMES] = "names", [TJ_ENTRIES_GLOBS] = "globs", [TJ_ENTRIES_REGEXES] = "regexes"};

static tilejit_status read_scale_format(const tj_json_section *config, tj_scheme *scheme) {
    json_t *rows = json_object_get(scheme->method, "scale_formats");
    const char *name = NULL;
    if (rows) TJ_TRY(tj_json_string(config, "scale_fmt", &name));
    if (!name) return TILEJIT_OK;
    const json_t *row = tj_row_named(rows, name);
    if (!row) return TJ_JSON_INVALID(config, "scale_fmt", "%.40s is neither float nor ue8m0", name);
    for (int rule = 0; rule < TJ_SCALE_RULE_COUNT; rule++)
        if (tj_row_says(row, "rule", tj_scale_rules[rule].name))
            scheme->input_rule = (tj_input_rule){tj_row_format_at(row, "inputs"), (tilejit_scale_rule)rule};
    return TILEJIT_OK;
}

static tilejit_status read_method(const tj_json_section *config, const char *name, tj_scheme *scheme) {
    scheme->method = tj_row_named(scheme->table, name);
    for (int style = 0; style < TJ_COUNT(entry_styles); style++)
        if (tj_row_says(scheme->method, "entries", entry_styles[style]))
            scheme->excluded.style = scheme->targets.style = (tj_entry_style)style;
    TJ_TRY(read_exclusions(config, scheme));
    TJ_TRY(read_scale_format(config, scheme));
    for (int i = 0; i < TJ_COUNT(layouts); i++)
        if (tj_row_says(scheme->method, "layout", layouts[i].name)) return layouts[i].read(config, scheme);
    return refuse_name(config, "quant_method", &scheme->fallback);
}

static tilejit_status read_modelopt_file(const char *path, tj_scheme *scheme) {
    tj_json_section root = {.path = path}, config = {0};
    tilejit_status status = tj_json_file_read(path, TJ_MAX_MODEL_FILE_BYTES, &root.object);
    if (status == TILEJIT_OK) status = tj_json_child(&root, "quantization", &config);
    if (status == TILEJIT_OK) status = read_method(config.object ? &config : &root, "modelopt", scheme);
    json_decref(root.object);
    return status;
}

static tilejit_status read_without_method(const tj_json_section *config, const char *beside, tj_scheme *scheme) {
    if (tj_json_get(config, "quant_algo")) return read_method(config, "modelopt", scheme);
    if (access(beside, F_OK) == 0) return read_modelopt_file(beside, scheme);
    if (json_object_size(config->object))
        tj_json_set_error(config, "quant_method", "missing. " TJ_SCHEME_REMEDY);
    else
        tj_set_error("%s: the model is not quantized, or its hf_quant_config.json is not beside it. " TJ_SCHEME_REMEDY,
                     config->path);
    return tj_verdict_of_error(&scheme->fallback);
}

tilejit_status tj_scheme_read(const tj_json_section *root, const tj_json_section *text, tilejit_format weights,
                              tj_scheme *scheme) {
    *scheme = (tj_scheme){.path = root->path, .weights = weights, .verdicts = json_object()};
    if (!scheme->verdicts) return TJ_OUT_OF_MEMORY();
    TJ_TRY(tj_table_read("configs/schemes.json", &scheme->table));
    tj_json_section config;
    const char *method = NULL;
    TJ_TRY(tj_json_child(tj_json_get(root, "quantization_config") ? root : text, "quantization_config", &config));
    TJ_TRY(tj_json_string(&config, "quant_method", &method));
    if (method) return read_method(&config, method, scheme);

    const char *slash = strrchr(root->path, '/');
    const int folder_bytes = slash ? (int)(slash + 1 - root->path) : 0;
    tj_buffer beside = {0};
    tj_buffer_printf(&beside, "%.*shf_quant_config.json", folder_bytes, root->path);
    tilejit_status status = tj_buffer_status(&beside);
    if (status == TILEJIT_OK) status = read_without_method(&config, beside.data, scheme);
    tj_buffer_free(&beside);
    return status;
}

void tj_scheme_free(tj_scheme *scheme) {
    tj_module_set_free(&scheme->excluded);
    tj_module_set_free(&scheme->targets);
    json_decref(scheme->verdicts);
    json_decref(scheme->fallback);
    json_decref(scheme->experts_fallback);
    json_decref(scheme->table);
    *scheme = (tj_scheme){0};
}

/* ---- Asking ---- */

/* Either list can leave a layer unquantized, so the one with fewer patterns is asked first. */
static tilejit_status match_lists(tj_scheme *scheme, const tj_module *module, const json_t **verdict) {
    const bool exclusions_first = scheme->excluded.pattern_count < scheme->targets.pattern_count;
    bool excluded = false;
    if (exclusions_first) TJ_TRY(tj_module_set_covers(&scheme->excluded, module, &excluded));
    if (excluded) return TILEJIT_OK;

    const char *target = NULL;
    TJ_TRY(tj_module_set_find(&scheme->targets, module, &target));
    const json_t *found = module->is_expert && scheme->experts_fallback ? scheme->experts_fallback : scheme->fallback;
    if (target) found = json_object_get(scheme->verdicts, target);
    if (!tj_verdict_quantizes(found)) return TILEJIT_OK;

    if (!exclusions_first) TJ_TRY(tj_module_set_covers(&scheme->excluded, module, &excluded));
    if (!excluded) *verdict = found;
    return TILEJIT_OK;
}

/* NULL for a layer that is not quantized. */
static tilejit_status find_verdict(tj_scheme *scheme, const tj_module *module, const json_t **verdict) {
    *verdict = NULL;
    const tilejit_status status = match_lists(scheme, module, verdict);
    if (status == TILEJIT_OK) return TILEJIT_OK;
    return TJ_FAIL(status, "%s: exclusions and targets: %s. Use fewer or simpler ones.", scheme->path,
                   tilejit_last_error());
}

tilejit_status tj_scheme_weights(tj_scheme *scheme, const tj_module *module, tj_form *form) {
    const json_t *verdict = NULL;
    *form = (tj_form){0};
    TJ_TRY(find_verdict(scheme, module, &verdict));
    if (!verdict) return TILEJIT_OK;
    *form = tj_form_of_verdict(verdict);
    if (scheme->weights && scheme->weights != form->format) *form = tj_usual_form(scheme->weights);
    return form->format ? TILEJIT_OK : TJ_INVALID("%s", json_string_value(verdict));
}

tilejit_status tj_scheme_head_weights(tj_scheme *scheme, const tj_module *head, tj_form *form) {
    *form = (tj_form){0};
    if (tj_row_says(scheme->method, "head", "if_lm_head_is_true") && !scheme->says_lm_head) return TILEJIT_OK;
    if (tj_row_says(scheme->method, "head", "never")) return TILEJIT_OK;
    /* Those producers leave the head alone until a config lists its own exclusions, or each quantized layer. */
    const bool by_default = !scheme->lists_exclusions && scheme->fallback;
    if (by_default && tj_row_says(scheme->method, "head", "if_exclusions_are_given")) return TILEJIT_OK;
    const json_t *verdict = NULL;
    TJ_TRY(find_verdict(scheme, head, &verdict));
    return tj_form_of_verdict(verdict).format ? tj_scheme_weights(scheme, head, form) : TILEJIT_OK;
}

tilejit_status tj_scheme_embedding_weights(tj_scheme *scheme, const tj_module *embeddings, tj_form *form) {
    const char *target = NULL;
    bool excluded = false;
    /* A pattern of GPTQ's only changes layers that would be quantized without it. */
    if (!has_dynamic(scheme)) TJ_TRY(tj_module_set_find(&scheme->targets, embeddings, &target));
    if (!target || strcmp(target, "Linear") == 0) target = "Embedding";
    *form = tj_form_of_verdict(json_object_get(scheme->verdicts, target));
    if (form->format) TJ_TRY(tj_module_set_covers(&scheme->excluded, embeddings, &excluded));
    if (excluded) *form = (tj_form){0};
    if (form->format && scheme->weights && scheme->weights != form->format) *form = tj_usual_form(scheme->weights);
    return TILEJIT_OK;
}

bool tj_scheme_joins_experts(const tj_scheme *scheme) { return tj_row_flag(scheme->method, "experts_are_one_module"); }

#include "model/architecture.h"

#include "codegen/values.h"
#include "model/table.h"
#include "support/buffer.h"

#include <stdio.h>
#include <string.h>

/* Appends the keys of an object and the aliases in its rows, each after a space. */
static void list_names(json_t *rows, tj_buffer *text) {
    const char *name = NULL;
    json_t *row = NULL;
    json_object_foreach (rows, name, row) {
        tj_buffer_printf(text, " %s", name);
        const json_t *aliases = json_object_get(row, "aliases");
        for (size_t i = 0; i < json_array_size(aliases); i++)
            tj_buffer_printf(text, " %s", json_string_value(json_array_get(aliases, i)));
    }
}

static tilejit_status refuse(const tj_json_section *root, const tj_json_section *section, const char *type,
                             json_t *known) {
    const char *class = json_string_value(json_array_get(tj_json_get(root, "architectures"), 0));
    tj_buffer cause = {0};
    tj_buffer_printf(&cause, "%s", type ? type : "missing, so this");
    if (class) tj_buffer_printf(&cause, " (%s)", class);
    tj_buffer_printf(&cause, " is not an architecture that tilejit knows. Run the model once with "
                             "TILEJIT_RECORD=FILE, and give that workload file in place of --model. Known:");
    list_names(known, &cause);
    tj_json_set_error(section, "model_type", "%s", tj_buffer_text(&cause));
    tj_buffer_free(&cause);
    return TILEJIT_ERROR_INVALID;
}

const char *tj_first_given(const json_t *synonyms, const tj_json_section *text) {
    for (size_t i = 0; i < json_array_size(synonyms); i++) {
        const char *key = json_string_value(json_array_get(synonyms, i));
        if (tj_json_get(text, key)) return key;
    }
    return NULL;
}

static bool is_given(const tj_architecture *architecture, const tj_json_section *text, const char *key) {
    const char *meaning = NULL;
    json_t *synonyms = NULL;
    json_object_foreach (json_object_get(architecture->table, "synonyms"), meaning, synonyms)
        if (tj_list_holds(synonyms, key) && tj_first_given(synonyms, text)) return true;
    return tj_json_has(text, key);
}

static tilejit_status add_defaults(const tj_architecture *architecture, json_t *defaults, const tj_json_section *text) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (defaults, key, value) {
        if (is_given(architecture, text, key)) continue;
        if (json_object_set(text->object, key, value) != 0) return TJ_OUT_OF_MEMORY();
    }
    return TILEJIT_OK;
}

/* A path is a key of the config, or "outer.inner". */
static json_t *value_at(const tj_json_section *text, const char *path) {
    char outer[64];
    (void)snprintf(outer, sizeof outer, "%.*s", (int)strcspn(path, "."), path);
    json_t *value = tj_json_get(text, outer);
    return strchr(path, '.') ? json_object_get(value, strchr(path, '.') + 1) : value;
}

static tilejit_status add_vendor_keys(json_t *paths, const tj_json_section *text) {
    const char *key = NULL;
    json_t *path = NULL;
    json_object_foreach (paths, key, path) {
        json_t *value = tj_json_get(text, key) ? NULL : value_at(text, json_string_value(path));
        if (value && json_object_set(text->object, key, value) != 0) return TJ_OUT_OF_MEMORY();
    }
    return TILEJIT_OK;
}

tilejit_status tj_architecture_apply(const tj_json_section *root, const tj_json_section *text,
                                     tj_architecture *architecture) {
    TJ_TRY(tj_table_read("configs/architectures.json", &architecture->table));
    TJ_TRY(tj_table_read("configs/blocks.json", &architecture->blocks));
    const json_t *table = architecture->table;
    const tj_json_section *section = tj_json_get(text, "model_type") ? text : root;
    const char *type = NULL, *outer_type = "";
    TJ_TRY(tj_json_string(section, "model_type", &type));
    TJ_TRY(tj_json_string(root, "model_type", &outer_type));

    json_t *known = json_object_get(table, "architectures");
    architecture->row = type ? tj_row_named(known, type) : NULL;
    if (!architecture->row) return refuse(root, section, type, known);
    const char *key = NULL;
    json_t *usual = NULL;
    json_object_foreach (json_object_get(table, "usual"), key, usual) {
        if (json_object_get(architecture->row, key)) continue;
        if (json_object_set(architecture->row, key, usual) != 0) return TJ_OUT_OF_MEMORY();
    }

    TJ_TRY(add_vendor_keys(json_object_get(architecture->row, "vendor_keys"), text));
    /* A few multimodal models have defaults of their own for their text, which come first. */
    TJ_TRY(add_defaults(architecture, tj_row_named(json_object_get(table, "text_defaults"), outer_type), text));
    TJ_TRY(add_defaults(architecture, json_object_get(architecture->row, "defaults"), text));
    return add_defaults(architecture, json_object_get(architecture->row, "implied"), text);
}

json_t *tj_architecture_block(const tj_architecture *architecture, const char *key) {
    const char *name = tj_row_text(architecture->row, key);
    return name ? json_object_get(architecture->blocks, name) : NULL;
}

const char *tj_architecture_key(const tj_architecture *architecture, const tj_json_section *text, const char *meaning) {
    const json_t *synonyms = json_object_get(json_object_get(architecture->table, "synonyms"), meaning);
    const char *given = tj_first_given(synonyms, text);
    if (given) return given;
    /* An error should name the one that is there as null. */
    for (size_t i = 0; i < json_array_size(synonyms); i++) {
        const char *key = json_string_value(json_array_get(synonyms, i));
        if (tj_json_has(text, key)) return key;
    }
    return json_string_value(json_array_get(synonyms, 0));
}

static tilejit_epilogue epilogue_named(const char *name) {
    for (int epilogue = 0; epilogue < TJ_EPILOGUE_COUNT; epilogue++)
        if (strcmp(tj_epilogues[epilogue].name, name) == 0) return (tilejit_epilogue)epilogue;
    return TILEJIT_EPILOGUE_NONE;
}

tilejit_status tj_architecture_epilogue(const tj_architecture *architecture, const tj_json_section *text,
                                        tilejit_epilogue *epilogue) {
    const char *name = tj_row_text(architecture->row, "epilogue");
    if (!name) {
        const char *key = tj_row_text(architecture->row, "activation");
        const char *activation = tj_row_text(json_object_get(architecture->row, "defaults"), key);
        json_t *known = json_object_get(architecture->table, "activations");
        TJ_TRY(tj_json_string(text, key, &activation));
        name = json_string_value(tj_row_named(known, activation));
        if (!name) {
            tj_buffer names = {0};
            list_names(known, &names);
            tj_json_set_error(text, key, "%s is not an activation that tilejit knows. Known:%s", activation,
                              tj_buffer_text(&names));
            tj_buffer_free(&names);
            return TILEJIT_ERROR_INVALID;
        }
    }
    *epilogue = epilogue_named(name);
    return TILEJIT_OK;
}

tilejit_status tj_architecture_clamp(const tj_architecture *architecture, const tj_json_section *text, int64_t layer,
                                     tilejit_epilogue *epilogue) {
    const json_t *clamp = json_object_get(architecture->row, "clamped_experts");
    json_t *limits = NULL;
    if (clamp) TJ_TRY(tj_json_list(text, tj_row_text(clamp, "limits"), &limits));
    if (json_number_value(json_array_get(limits, (size_t)layer)) > 0)
        *epilogue = epilogue_named(tj_row_text(clamp, "epilogue"));
    return TILEJIT_OK;
}

void tj_architecture_free(tj_architecture *architecture) {
    json_decref(architecture->table);
    json_decref(architecture->blocks);
    *architecture = (tj_architecture){0};
}

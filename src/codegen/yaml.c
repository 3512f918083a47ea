/* Reads keys and values out of the tree. */
#include "codegen/yaml.h"

#include <string.h>

tilejit_status tj_yaml_locate(const tj_yaml *yaml, const tj_node *node, const char *key, tilejit_status status) {
    if (status != TILEJIT_ERROR_INVALID) return status;
    return TJ_INVALID("%s:%d: %s%s%s", yaml->name, node->line, key ? key : "", key ? ": " : "", tilejit_last_error());
}

tilejit_status tj_yaml_expect(const tj_yaml *yaml, const tj_node *node, const char *key, tj_node_kind kind) {
    static const char *const kinds[] = {[TJ_NODE_NULL] = "nothing",
                                        [TJ_NODE_SCALAR] = "a single value",
                                        [TJ_NODE_LIST] = "a list",
                                        [TJ_NODE_MAPPING] = "a mapping of 'key: value'"};
    if (node->kind == kind) return TILEJIT_OK;
    if (node->kind == TJ_NODE_SCALAR)
        tj_set_error("expected %s, but found '%.80s'.", kinds[kind], node->text);
    else
        tj_set_error("expected %s, but found %s.", kinds[kind], kinds[node->kind]);
    return tj_yaml_locate(yaml, node, key, TILEJIT_ERROR_INVALID);
}

typedef struct mapping_reader {
    const tj_yaml *yaml;
    const tj_names *keys;
    const tj_node **values;
    bool skip_anchors;
} mapping_reader;

/* Fills only the values that are still NULL: a mapping's own keys win over merged ones, and earlier merges over later.
 * Recursion ends at TJ_YAML_MAX_DEPTH. */
// NOLINTNEXTLINE(misc-no-recursion)
static tilejit_status gather(const mapping_reader *reader, const tj_node *mapping, const char *mapping_key) {
    const tj_yaml *yaml = reader->yaml;
    TJ_TRY(tj_yaml_expect(yaml, mapping, mapping_key, TJ_NODE_MAPPING));
    int lines[TJ_YAML_MAX_KEYS + 1] = {0};
    const tj_node *merged = NULL;
    for (const tj_node *key = mapping->first; key && key->next; key = key->next->next) {
        TJ_TRY(tj_yaml_expect(yaml, key, "a key", TJ_NODE_SCALAR));
        const bool merge = strcmp(key->text, "<<") == 0;
        int row = merge ? TJ_YAML_MAX_KEYS : tj_name_find(key->text, reader->keys);
        if (row < 0 && reader->skip_anchors && key->next->has_anchor) continue;
        if (row < 0) return tj_yaml_locate(yaml, key, NULL, tj_parse_name(key->text, "key", reader->keys, &row));
        if (lines[row])
            return tj_yaml_locate(yaml, key, key->text,
                                  TJ_INVALID("duplicate key; line %d gives it too. Keep one.", lines[row]));
        lines[row] = key->line;
        if (merge)
            merged = key->next;
        else if (!reader->values[row])
            reader->values[row] = key->next;
    }
    for (const tj_node *item = NULL; merged && (item = tj_yaml_next(merged, item));) TJ_TRY(gather(reader, item, "<<"));
    return TILEJIT_OK;
}

static tilejit_status read_mapping(const mapping_reader *reader, const tj_node *mapping) {
    for (int i = 0; i < reader->keys->count; i++) reader->values[i] = NULL;
    TJ_TRY(gather(reader, mapping, NULL));
    for (int i = 0; i < reader->keys->count; i++)
        if (reader->values[i] && reader->values[i]->kind == TJ_NODE_NULL) reader->values[i] = NULL;
    return TILEJIT_OK;
}

tilejit_status tj_yaml_mapping(const tj_yaml *yaml, const tj_node *mapping, const tj_names *keys,
                               const tj_node **values) {
    return read_mapping(&(mapping_reader){yaml, keys, values, false}, mapping);
}

tilejit_status tj_yaml_top(const tj_yaml *yaml, const tj_names *keys, const tj_node **values) {
    return read_mapping(&(mapping_reader){yaml, keys, values, true}, yaml->root);
}

const tj_node *tj_yaml_find(const tj_node *mapping, const char *key) {
    if (mapping->kind != TJ_NODE_MAPPING) return NULL;
    for (const tj_node *at = mapping->first; at && at->next; at = at->next->next)
        if (tj_same_name(at->text, key)) return at->next;
    return NULL;
}

tilejit_status tj_yaml_items(const tj_yaml *yaml, const char *key, const tj_names *item_keys, const tj_node **items) {
    const tj_node *root = *items = yaml->root;
    if (root->kind == TJ_NODE_MAPPING) {
        if (!tj_yaml_find(root, key))
            for (const tj_node *at = root->first; at && at->next; at = at->next->next)
                if (tj_name_find(at->text, item_keys) >= 0) return TILEJIT_OK;
        TJ_TRY(tj_yaml_top(yaml, &(tj_names){.names = &key, .count = 1}, items));
    }
    if (*items && (*items)->first) return TILEJIT_OK;
    return tj_yaml_locate(yaml, *items ? *items : root, NULL,
                          TJ_INVALID("there are no %s. Write '%s:' and a list of mappings.", key, key));
}

tilejit_status tj_yaml_integer(const tj_yaml *yaml, const tj_node *node, const char *key, int64_t least, int64_t most,
                               int64_t *value) {
    TJ_TRY(tj_yaml_expect(yaml, node, key, TJ_NODE_SCALAR));
    return tj_yaml_locate(yaml, node, key, tj_parse_integer(node->text, least, most, value));
}

tilejit_status tj_yaml_real(const tj_yaml *yaml, const tj_node *node, const char *key, double *value) {
    TJ_TRY(tj_yaml_expect(yaml, node, key, TJ_NODE_SCALAR));
    return tj_yaml_locate(yaml, node, key, tj_parse_real(node->text, value));
}

#include "codegen/space.h"

#include "support/array.h"

_Static_assert((int)TJ_TILE_KEY_COUNT <= TJ_YAML_MAX_KEYS, "too many tile keys for the YAML reader");

tilejit_status tj_tiles_add(tj_tiles *tiles, const tj_tile *tile) {
    const tj_tile added = *tile; /* it may be one of `tiles` */
    tj_tile *grown = tj_reserve(tiles->tiles, sizeof *grown, tiles->count + 1, &tiles->capacity);
    if (!grown) return TJ_OUT_OF_MEMORY();
    tiles->tiles = grown;
    tiles->tiles[tiles->count++] = added;
    return TILEJIT_OK;
}

void tj_tiles_free(tj_tiles *tiles) {
    free(tiles->tiles);
    *tiles = (tj_tiles){0};
}

/* Configs that were written for Triton have more keys than ours, and some of those look like slips for ours. */
static tilejit_status find_values(const tj_yaml *yaml, const tj_node *mapping, const tj_node **values) {
    static const char *const tritons[] = {"GROUP_SIZE_M",         "GROUP_M", "num_ctas", "maxnreg", "waves_per_eu",
                                          "matrix_instr_nonkdim", "kpack",   NULL};
    tj_names keys = tj_tile_keys;
    keys.foreign = tritons;
    return tj_yaml_mapping(yaml, mapping, &keys, values);
}

static tilejit_status read_key(const tj_yaml *yaml, const tj_node *node, int key, tj_tile *tile) {
    int value = TJ_UNSET;
    if (node->kind != TJ_NODE_NULL) {
        TJ_TRY(tj_yaml_expect(yaml, node, tj_tile_key_name(key), TJ_NODE_SCALAR));
        TJ_TRY(tj_yaml_locate(yaml, node, tj_tile_key_name(key), tj_tile_key_parse(key, node->text, &value)));
    }
    tj_tile_set(tile, key, value);
    return TILEJIT_OK;
}

tilejit_status tj_tile_read(const tj_yaml *yaml, const tj_node *mapping, tj_tile *tile, tj_tile_origin *origin) {
    const tj_node *values[TJ_TILE_KEY_COUNT];
    TJ_TRY(find_values(yaml, mapping, values));
    *tile = tj_tile_unset();
    if (origin) *origin = (tj_tile_origin){.file = yaml->name, .line = mapping->line};
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++) {
        if (!values[key]) continue;
        TJ_TRY(read_key(yaml, values[key], key, tile));
        if (origin) origin->lines[key] = values[key]->line;
    }
    return TILEJIT_OK;
}

/* Frees the document. */
static tilejit_status take_tile(tj_yaml *yaml, tj_tile *tile, tj_tile_origin *origin) {
    const tilejit_status status = tj_tile_read(yaml, yaml->root, tile, origin);
    tj_yaml_free(yaml);
    return status;
}

tilejit_status tj_tile_parse(const char *name, const char *text, size_t size, tj_tile *tile, tj_tile_origin *origin) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_parse(name, text, size, &yaml));
    return take_tile(&yaml, tile, origin);
}

tilejit_status tj_tile_load(const char *path, tj_tile *tile, tj_tile_origin *origin) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_load(path, &yaml));
    return take_tile(&yaml, tile, origin);
}

static tilejit_status check_product(const tj_yaml *yaml, const tj_node *const *values, int room) {
    int64_t product = 1;
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++) {
        if (!values[key]) continue;
        int64_t count = 0;
        for (const tj_node *item = NULL; (item = tj_yaml_next(values[key], item));) count++;
        product *= count;
        if (product > 0 && product <= room) continue;
        return tj_yaml_locate(yaml, values[key], tj_tile_key_name(key),
                              count ? TJ_INVALID("more than the limit of %d tiles. Shorten the lists.", TJ_MAX_TILES)
                                    : TJ_INVALID("the list is empty. Give a value, or leave the key out."));
    }
    return TILEJIT_OK;
}

/* Appends each combination of one mapping's lists, with the last key varying fastest. */
static tilejit_status expand(const tj_yaml *yaml, const tj_node *mapping, tj_tiles *tiles) {
    const tj_node *values[TJ_TILE_KEY_COUNT], *items[TJ_TILE_KEY_COUNT] = {0};
    TJ_TRY(find_values(yaml, mapping, values));
    TJ_TRY(check_product(yaml, values, TJ_MAX_TILES - tiles->count));
    tj_tile tile = tj_tile_unset();
    for (int key = 0;;) {
        for (; key < TJ_TILE_KEY_COUNT; key++) {
            if (!values[key]) continue;
            items[key] = tj_yaml_next(values[key], items[key]);
            TJ_TRY(read_key(yaml, items[key], key, &tile));
        }
        TJ_TRY(tj_tiles_add(tiles, &tile));
        for (key--; !values[key] || !tj_yaml_next(values[key], items[key]); key--) {
            if (key == 0) return TILEJIT_OK;
            items[key] = NULL;
        }
    }
}

/* Frees the document. */
static tilejit_status take_space(tj_yaml *yaml, tj_tiles *tiles) {
    const tj_node *items = NULL;
    tilejit_status status = tj_yaml_items(yaml, "tiles", &tj_tile_keys, &items);
    for (const tj_node *item = NULL; !status && (item = tj_yaml_next(items, item));) status = expand(yaml, item, tiles);
    tj_yaml_free(yaml);
    return status;
}

tilejit_status tj_space_parse(const char *name, const char *text, size_t size, tj_tiles *tiles) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_parse(name, text, size, &yaml));
    return take_space(&yaml, tiles);
}

tilejit_status tj_space_load(const char *path, tj_tiles *tiles) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_load(path, &yaml));
    return take_space(&yaml, tiles);
}

/* Tile configs and search spaces, read from YAML. */
#pragma once

#include "codegen/tile.h"
#include "codegen/yaml.h"

enum { TJ_MAX_TILES = 1000000 };

/* Tiles as written, not yet resolved. Starts as {0}. */
typedef struct tj_tiles {
    tj_tile *tiles;
    int count, capacity;
} tj_tiles;

tilejit_status tj_tiles_add(tj_tiles *tiles, const tj_tile *tile);
void tj_tiles_free(tj_tiles *tiles);

/* One tile config. `origin` may be NULL, and borrows `name` or `path`. */
tilejit_status tj_tile_parse(const char *name, const char *text, size_t size, tj_tile *tile, tj_tile_origin *origin);
tilejit_status tj_tile_load(const char *path, tj_tile *tile, tj_tile_origin *origin);
tilejit_status tj_tile_read(const tj_yaml *yaml, const tj_node *mapping, tj_tile *tile, tj_tile_origin *origin);

/* Appends every tile of a space: one tile config whose values may be lists, or `tiles:` and a list of those. */
tilejit_status tj_space_parse(const char *name, const char *text, size_t size, tj_tiles *tiles);
tilejit_status tj_space_load(const char *path, tj_tiles *tiles);

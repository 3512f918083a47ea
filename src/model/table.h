/* The JSON tables of configs/, which the Python package reads too. docs/checkpoint-tables.md describes their keys. */
#pragma once

#include "format/formats.h"
#include "support/error.h"

#include <jansson.h>

/* Parses a built-in file, such as "configs/dialects.json". The caller owns `*table`. */
tilejit_status tj_table_read(const char *path, json_t **table);

/* These give NULL, false, 0 or no format for a key that the row lacks. */
const char *tj_row_text(const json_t *row, const char *key);
bool tj_row_flag(const json_t *row, const char *key);
int64_t tj_row_number(const json_t *row, const char *key);
tilejit_format tj_row_format(const json_t *row);
tilejit_format tj_row_format_at(const json_t *row, const char *key);

bool tj_row_says(const json_t *row, const char *key, const char *text);
bool tj_list_holds(const json_t *list, const char *text);

/* The row of an object that has this key, or has it among its `aliases`, as a user may spell it. NULL for none. */
json_t *tj_row_named(json_t *rows, const char *name);

#include "model/table.h"

#include "codegen/values.h"
#include "model/json_file.h"
#include "support/embedded.h"

#include <string.h>

tilejit_status tj_table_read(const char *path, json_t **table) {
    const tj_embedded_file *file = tj_embedded_find(path);
    json_error_t error;
    *table = NULL;
    TJ_TRY(tj_json_parse(path, file->text, file->size, 0, table, &error));
    return *table ? TILEJIT_OK : TJ_INVALID("%s:%d: %s", path, error.line, error.text);
}

const char *tj_row_text(const json_t *row, const char *key) { return json_string_value(json_object_get(row, key)); }

bool tj_row_flag(const json_t *row, const char *key) { return json_is_true(json_object_get(row, key)); }

int64_t tj_row_number(const json_t *row, const char *key) { return json_integer_value(json_object_get(row, key)); }

bool tj_row_says(const json_t *row, const char *key, const char *text) {
    const char *found = tj_row_text(row, key);
    return found && strcmp(found, text) == 0;
}

bool tj_list_holds(const json_t *list, const char *text) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), text) == 0) return true;
    return false;
}

tilejit_format tj_row_format(const json_t *row) { return tj_row_format_at(row, "format"); }

tilejit_format tj_row_format_at(const json_t *row, const char *key) {
    for (int format = TILEJIT_NO_FORMAT + 1; format < TJ_FORMAT_COUNT; format++)
        if (tj_row_says(row, key, tj_formats[format].name)) return (tilejit_format)format;
    return TILEJIT_NO_FORMAT;
}

json_t *tj_row_named(json_t *rows, const char *name) {
    const char *key = NULL;
    json_t *row = NULL;
    json_object_foreach (rows, key, row) {
        if (tj_same_name(name, key)) return row;
        const json_t *aliases = json_object_get(row, "aliases");
        for (size_t i = 0; i < json_array_size(aliases); i++)
            if (tj_same_name(name, json_string_value(json_array_get(aliases, i)))) return row;
    }
    return NULL;
}

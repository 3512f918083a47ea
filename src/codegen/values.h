/* A user's text as a name, a number or a switch, and keys with their values as text. Nothing here heeds the locale. */
#pragma once

#include "support/buffer.h"
#include "support/numbers.h"

/* A column of names in any table. Rows whose name is NULL have none. */
typedef struct tj_names {
    const char *const *names;
    const char *const *aliases; /* a second column; may be NULL */
    size_t stride;
    int count;
    const char *const *foreign; /* other programs' names that mean nothing here, ended by NULL; may be NULL */
} tj_names;

#define TJ_NAMES(table)                                                                                                \
    { &(table)[0].name, NULL, sizeof((table)[0]), TJ_COUNT(table), NULL }
#define TJ_ALIASED_NAMES(table)                                                                                        \
    { &(table)[0].name, &(table)[0].alias, sizeof((table)[0]), TJ_COUNT(table), NULL }
#define TJ_NAME_LIST(list)                                                                                             \
    { (list), NULL, sizeof((list)[0]), TJ_COUNT(list), NULL }

const char *tj_name_at(const tj_names *names, int row);

/* Ignores case and surrounding blanks, and takes - and _ as one. */
bool tj_same_name(const char *text, const char *name);

/* The row that has this name or alias, or -1. */
int tj_name_find(const char *text, const tj_names *names);

#define TJ_MAX_REAL 1e12

/* Each failure quotes the text and says what would do; the caller adds where. `noun` is what the names are: "key". */
tilejit_status tj_parse_name(const char *text, const char *noun, const tj_names *names, int *row);
tilejit_status tj_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value);
tilejit_status tj_parse_real(const char *text, double *value); /* from 0 to TJ_MAX_REAL */
tilejit_status tj_parse_switch(const char *text, bool *on);    /* true/false, yes/no, on/off or 1/0 */

typedef enum tj_field_kind { TJ_FIELD_NUMBER, TJ_FIELD_SWITCH, TJ_FIELD_TEXT } tj_field_kind;

/* One key of a problem or a tile, ready to print. It holds no user's text, and nothing that YAML would need quoted. */
typedef struct tj_field {
    const char *key;
    tj_field_kind kind;
    int64_t number; /* of a number or a switch */
    char text[48];  /* of every kind */
} tj_field;

/* A NULL `text` spells the number. */
tj_field tj_make_field(const char *key, tj_field_kind kind, int64_t number, const char *text);

/* Appends one YAML flow mapping. */
void tj_fields_print(const tj_field *fields, int count, tj_buffer *text);

/* A quantization config's list of exclusions or targets, read as its producer reads it.
 * tests/data/exclusions.json holds this and the Python package to the same answers. */
#pragma once

#include "model/module.h"

#include <jansson.h>
#include <time.h>

/* What an entry means. Except among TJ_ENTRIES_REGEXES, one that starts with `re:` is Python's re.match on the name. */
typedef enum tj_entry_style {
    TJ_ENTRIES_NAMES,  /* compressed-tensors: a layer's whole name, or its class */
    TJ_ENTRIES_GLOBS,  /* ModelOpt and Quark: a glob for the whole name */
    TJ_ENTRIES_REGEXES /* transformers: a regular expression for the name's start, or the text of its end */
} tj_entry_style;

/* Starts as {.style = ...}, which is empty. */
typedef struct tj_module_set {
    tj_entry_style style;
    json_t *entries;                    /* keyed by its text, each with the number of patterns before it */
    struct tj_module_pattern *patterns; /* the entries that can match more than their own text, in order */
    int pattern_count, pattern_capacity;
    bool may_name_experts; /* an entry has digits that could be an expert's number */
    int last_match;        /* where tj_module_set_covers starts: neighbouring layers tend to match the same pattern */
    size_t regex_bytes;    /* memory and time are bounded, since the lists come from strangers */
    clock_t started;
    unsigned comparisons;
} tj_module_set;

tilejit_status tj_module_set_add(tj_module_set *set, const char *entry);

/* The first entry that matches, or NULL. Among TJ_ENTRIES_NAMES a name comes before any pattern, and a class last. */
tilejit_status tj_module_set_find(tj_module_set *set, const tj_module *module, const char **entry);

/* Whether there is any such entry. */
tilejit_status tj_module_set_covers(tj_module_set *set, const tj_module *module, bool *covers);

void tj_module_set_free(tj_module_set *set);

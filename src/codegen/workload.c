#include "codegen/workload.h"

#include "support/array.h"

#include <string.h>

static const char *key_name(int key) { return tj_name_at(&tj_problem_keys, key); }
static int64_t value_count(const tj_buffer *values) { return (int64_t)(values->size / sizeof(tj_key_value)); }
static tj_key_value value_at(const tj_buffer *values, int64_t i) { return ((const tj_key_value *)values->data)[i]; }

static tilejit_status too_many(void) {
    return TJ_INVALID("more than the limit of %d problems. Shorten the lists; a range such as m=1..8192 counts as one.",
                      TJ_MAX_PROBLEMS);
}

/* Adds the values of "1,16,64". */
static tilejit_status add_values(tj_pattern *pattern, int key, const char *text) {
    char *copy = strdup(text), *rest = copy;
    tilejit_status status = copy ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
    while (!status && rest) {
        tj_key_value value = {0};
        status = tj_problem_key_parse(key, strsep(&rest, ","), &value);
        if (!status && value_count(&pattern->values[key]) == TJ_MAX_PROBLEMS) status = too_many();
        if (!status) tj_buffer_append(&pattern->values[key], &value, sizeof value);
    }
    free(copy);
    return status ? status : tj_buffer_status(&pattern->values[key]);
}

tilejit_status tj_pattern_add_word(tj_pattern *pattern, const char *word) {
    const char *equals = strchr(word, '=');
    if (!equals) return TJ_INVALID("'%.200s' is not a key=value word, such as m=16.", word);
    char *name = strndup(word, (size_t)(equals - word));
    if (!name) return TJ_OUT_OF_MEMORY();
    int key = 0;
    tilejit_status status = tj_parse_name(name, "key", &tj_problem_keys, &key);
    free(name);
    if (!status && tj_pattern_has(pattern, key))
        status = TJ_INVALID("%s is given twice. Give it once, with commas between several values.", key_name(key));
    if (!status) status = add_values(pattern, key, equals + 1);
    return status == TILEJIT_ERROR_INVALID ? TJ_INVALID("%.200s: %s", word, tilejit_last_error()) : status;
}

void tj_pattern_free(tj_pattern *pattern) {
    for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++) tj_buffer_free(&pattern->values[key]);
}

tilejit_status tj_pattern_apply(const tj_pattern *pattern, tj_problem *problem) {
    for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++) {
        if (!tj_pattern_has(pattern, key)) continue;
        const tj_key_value value = value_at(&pattern->values[key], 0);
        if (value_count(&pattern->values[key]) > 1 || value.first != value.last)
            return TJ_INVALID("%s: this takes one problem. Give one value, not a list or a range.", key_name(key));
        tj_problem_set(problem, key, value);
    }
    return tj_pattern_has(pattern, TJ_PROBLEM_SCALE_RULE) ? tj_check_named_rule(problem) : TILEJIT_OK;
}

static tilejit_status check_sizes_given(const tj_pattern *pattern, const tj_problem *problem) {
    for (int key = TJ_PROBLEM_KEY_COUNT - 1; key >= 0; key--)
        if (tj_problem_needs(problem, key) && !tj_pattern_has(pattern, key))
            return TJ_INVALID("%s: missing. Give its size, such as %s=4096.", key_name(key), key_name(key));
    return TILEJIT_OK;
}

tilejit_status tj_workload_add(tj_workload *workload, const tj_problem *base, const tj_pattern *words) {
    static const tj_pattern no_words;
    if (!words) words = &no_words;
    int64_t total = 1;
    for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++) {
        total *= tj_max(value_count(&words->values[key]), 1);
        if (total > TJ_MAX_PROBLEMS - workload->count) return too_many();
    }
    const tj_problem start = base ? *base : (tj_problem){0}; /* it may be one of `workload` */
    tj_problem *grown =
        tj_reserve(workload->problems, sizeof *grown, workload->count + (int)total, &workload->capacity);
    if (!grown) return TJ_OUT_OF_MEMORY();
    workload->problems = grown;

    for (int64_t i = 0; i < total; i++) {
        tj_problem problem = start;
        int64_t period = total;
        for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++) {
            const int64_t count = value_count(&words->values[key]);
            if (!count) continue;
            period /= count;
            tj_problem_set(&problem, key, value_at(&words->values[key], i / period % count));
        }
        if (!base) TJ_TRY(check_sizes_given(words, &problem));
        if (tj_pattern_has(words, TJ_PROBLEM_SCALE_RULE)) TJ_TRY(tj_check_named_rule(&problem));
        TJ_TRY(tj_problem_normalize(&problem));
        workload->problems[workload->count++] = problem;
    }
    return TILEJIT_OK;
}

static tilejit_status read_values(const tj_yaml *yaml, const tj_node *node, int key, tj_pattern *pattern) {
    for (const tj_node *item = NULL; (item = tj_yaml_next(node, item));) {
        TJ_TRY(tj_yaml_expect(yaml, item, key_name(key), TJ_NODE_SCALAR));
        TJ_TRY(tj_yaml_locate(yaml, item, key_name(key), add_values(pattern, key, item->text)));
    }
    if (tj_pattern_has(pattern, key)) return TILEJIT_OK;
    return tj_yaml_locate(yaml, node, key_name(key), TJ_INVALID("the list is empty. Give a value."));
}

/* A pattern that borrows from both. */
static tj_pattern overridden(const tj_pattern *written, const tj_pattern *words) {
    tj_pattern pattern = *written;
    if (!words) return pattern;
    if (tj_pattern_has(words, TJ_PROBLEM_SCALES))
        pattern.values[TJ_PROBLEM_A_SCALES] = pattern.values[TJ_PROBLEM_B_SCALES] = (tj_buffer){0};
    for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++)
        if (tj_pattern_has(words, key)) pattern.values[key] = words->values[key];
    return pattern;
}

/* A refused problem's message starts with the key at fault, which may have a line of its own. */
static const tj_node *node_at_fault(const tj_node *const *values, const tj_node *mapping) {
    const char *message = tilejit_last_error();
    const size_t length = strcspn(message, ":= ");
    for (int key = 0; key < TJ_PROBLEM_KEY_COUNT; key++)
        if (values[key] && strlen(key_name(key)) == length && memcmp(message, key_name(key), length) == 0)
            return values[key];
    return mapping;
}

tilejit_status tj_workload_read(tj_workload *workload, const tj_yaml *yaml, const tj_node *mapping,
                                const tj_pattern *words) {
    const tj_node *values[TJ_PROBLEM_KEY_COUNT];
    tj_pattern written = {0};
    tilejit_status status = tj_yaml_mapping(yaml, mapping, &tj_problem_keys, values);
    for (int key = 0; !status && key < TJ_PROBLEM_KEY_COUNT; key++)
        if (values[key]) status = read_values(yaml, values[key], key, &written);
    if (!status) {
        const tj_pattern pattern = overridden(&written, words);
        status = tj_workload_add(workload, NULL, &pattern);
        if (status) status = tj_yaml_locate(yaml, node_at_fault(values, mapping), NULL, status);
    }
    tj_pattern_free(&written);
    return status;
}

tilejit_status tj_workload_load(tj_workload *workload, const char *path, const tj_pattern *words) {
    tj_yaml yaml;
    TJ_TRY(tj_yaml_load(path, &yaml));
    const tj_node *items = NULL;
    tilejit_status status = tj_yaml_items(&yaml, "problems", &tj_problem_keys, &items);
    for (const tj_node *item = NULL; !status && (item = tj_yaml_next(items, item));)
        status = tj_workload_read(workload, &yaml, item, words);
    tj_yaml_free(&yaml);
    return status;
}

void tj_workload_print(const tj_workload *workload, const char *indent, tj_buffer *text) {
    tj_buffer_printf(text, "problems:\n");
    for (int i = 0; i < workload->count; i++) {
        tj_buffer_printf(text, "%s- ", indent);
        tj_problem_print_mapping(&workload->problems[i], text);
        tj_buffer_printf(text, "\n");
    }
}

void tj_workload_free(tj_workload *workload) {
    free(workload->problems);
    *workload = (tj_workload){0};
}

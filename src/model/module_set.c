#include "model/module_set.h"

#include "model/regex.h"
#include "support/array.h"
#include "support/buffer.h"
#include "support/numbers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum { MAX_ENTRY_BYTES = 4096, MAX_REGEX_BYTES = 128 << 20, MAX_SECONDS = 10, COMPARISONS_PER_CLOCK_READING = 128 };
static const char REGEX_PREFIX[] = "re:", LINEAR_CLASS[] = "Linear";

typedef enum pattern_kind {
    GLOB,
    GLOB_OF_PARENTS, /* it matches the layer or any module that holds it */
    REGEX,
    DOTTED_START /* a regular expression with no syntax but dots. Lists hold thousands, so PCRE2 is spared them */
} pattern_kind;

typedef struct tj_module_pattern {
    pattern_kind kind;
    const char *entry; /* a key of the set's `entries` */
    tj_buffer glob;
    tj_regex *regex;
    bool negative; /* it has a negative look-around */
} pattern;

/* ---- Adding ---- */

static tilejit_status make_regex(tj_module_set *set, const char *text, pattern *made) {
    made->kind = REGEX;
    made->negative = strstr(text, "(?!") || strstr(text, "(?<!");
    TJ_TRY(tj_regex_compile(text, &made->regex));
    set->regex_bytes += tj_regex_bytes(made->regex);
    if (set->regex_bytes > MAX_REGEX_BYTES) return TJ_INVALID("the patterns up to this one take too much memory");
    return TILEJIT_OK;
}

static tilejit_status make_glob(pattern_kind kind, pattern *made) {
    made->kind = kind;
    tj_buffer_printf(&made->glob, "%s%s", made->entry, kind == GLOB_OF_PARENTS ? ".*" : "");
    TJ_TRY(tj_buffer_status(&made->glob));
    /* Python negates a set only with [!, and C with [^ too. No name holds a ^ or a ~. */
    for (char *set = strstr(made->glob.data, "[^"); set; set = strstr(set, "[^")) set[1] = '~';
    return TILEJIT_OK;
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }
static bool has_regex_prefix(const char *entry) { return starts_with(entry, REGEX_PREFIX); }

static bool is_pattern(tj_entry_style style, const char *entry) {
    if (style == TJ_ENTRIES_REGEXES || has_regex_prefix(entry)) return true;
    return style == TJ_ENTRIES_GLOBS && strpbrk(entry, "*?[");
}

static tilejit_status make_pattern(tj_module_set *set, pattern *made) {
    const char *entry = made->entry;
    if (set->style != TJ_ENTRIES_REGEXES) {
        if (has_regex_prefix(entry)) return make_regex(set, entry + strlen(REGEX_PREFIX), made);
        return make_glob(GLOB, made);
    }
    /* No regular expression starts so, and people mean a glob. */
    if (entry[0] == '*') return make_glob(GLOB_OF_PARENTS, made);
    if (strpbrk(entry, "\\^$*+?()[]{}|")) return make_regex(set, entry, made);
    made->kind = DOTTED_START;
    return TILEJIT_OK;
}

/* Whether the digits at `at` end a word, as in w1, or follow the name of any list but the experts', as in layers.1. */
static bool follows_other_name(const char *entry, const char *at) {
    static const char list[] = "experts";
    const char *end = at;
    if (end > entry && end[-1] == '.') end--;
    if (end > entry && end < at && end[-1] == '\\') end--;
    const char *word = end;
    while (word > entry && isalpha((unsigned char)word[-1])) word--;
    if (word == end || (word > entry && word[-1] == '\\')) return false;
    const int64_t length = tj_min(end - word, (int64_t)strlen(list));
    return end == at || strncmp(end - length, list + strlen(list) - length, (size_t)length) != 0;
}

/* Whether the text after some digits is that of a module which only a decoder layer holds. */
static bool starts_with_block(const char *text) {
    if (text[0] == '\\') text++;
    return starts_with(text, ".mlp") || starts_with(text, ".self_attn");
}

static bool may_name_experts(const char *entry) {
    static const char digits[] = "0123456789", any_digit[] = "0-9]";
    for (const char *at = strpbrk(entry, digits); at; at = strpbrk(at, digits)) {
        const char *end = at + strspn(at, digits);
        if (starts_with(at, any_digit))
            end = at + strlen(any_digit);
        else if (!follows_other_name(entry, at) && !starts_with_block(end))
            return true;
        at = end;
    }
    return false;
}

/* The set's own copy of the text, or NULL if it lacks this entry. */
static const char *stored_entry(const tj_module_set *set, const char *text) {
    return json_object_iter_key(json_object_iter_at(set->entries, text));
}

tilejit_status tj_module_set_add(tj_module_set *set, const char *entry) {
    if (strlen(entry) > MAX_ENTRY_BYTES) return TJ_INVALID("longer than %d bytes", MAX_ENTRY_BYTES);
    if (stored_entry(set, entry)) return TILEJIT_OK;
    if (!set->entries) set->entries = json_object();
    if (json_object_set_new_nocheck(set->entries, entry, json_integer(set->pattern_count)) != 0)
        return TJ_OUT_OF_MEMORY();
    if (may_name_experts(entry)) set->may_name_experts = true;
    if (!is_pattern(set->style, entry)) return TILEJIT_OK;

    pattern *grown = tj_reserve(set->patterns, sizeof *grown, set->pattern_count + 1, &set->pattern_capacity);
    if (!grown) return TJ_OUT_OF_MEMORY();
    set->patterns = grown;
    pattern *added = &grown[set->pattern_count++];
    *added = (pattern){.entry = stored_entry(set, entry)};
    return make_pattern(set, added);
}

/* ---- Matching ---- */

static tilejit_status check_time(tj_module_set *set) {
    if (set->comparisons++ % COMPARISONS_PER_CLOCK_READING) return TILEJIT_OK;
    if (!set->started) set->started = clock();
    if (clock() - set->started < MAX_SECONDS * CLOCKS_PER_SEC) return TILEJIT_OK;
    return TJ_INVALID("the patterns take too long to match");
}

/* A dot stands for any character. */
static bool starts_with_dotted(const char *name, const char *start) {
    for (size_t i = 0; start[i]; i++)
        if (!name[i] || (start[i] != '.' && start[i] != name[i])) return false;
    return true;
}

static tilejit_status match_name(const pattern *one, const char *name, bool *matches) {
    if (one->kind == DOTTED_START) {
        *matches = starts_with_dotted(name, one->entry);
    } else if (one->kind == GLOB) {
        *matches = fnmatch(one->glob.data, name, FNM_NOESCAPE) == 0;
    } else if (one->kind == GLOB_OF_PARENTS) {
        char dotted[TJ_MAX_MODULE_NAME + 2]; /* the glob ends in ".*", and a last dot lets it match the whole name */
        (void)snprintf(dotted, sizeof dotted, "%s.", name);
        *matches = fnmatch(one->glob.data, dotted, FNM_NOESCAPE) == 0;
    } else {
        const tilejit_status status = tj_regex_match(one->regex, name, matches);
        if (status != TILEJIT_OK) return TJ_FAIL(status, "\"%.200s\": %s", one->entry, tilejit_last_error());
    }
    return TILEJIT_OK;
}

/* Any nesting of a name will do. But "everything but X" would match whichever nesting lacks X, so it must match all. */
static tilejit_status match_module(const pattern *one, const tj_module *module, bool *matches) {
    const int needed = one->negative ? module->nesting_count : 1;
    *matches = false;
    for (int name = 0; name < module->name_count && !*matches; name++) {
        int matched = 0;
        for (int nesting = 0; nesting < module->nesting_count; nesting++) {
            bool this_one = false;
            TJ_TRY(match_name(one, module->names[name][nesting], &this_one));
            matched += this_one;
        }
        *matches = matched >= needed;
    }
    return TILEJIT_OK;
}

/* The entry that is one of the module's names, or in transformers' style the end of one. */
static const char *find_text(const tj_module_set *set, const tj_module *module) {
    const char *entry = NULL;
    for (int name = 0; name < module->name_count && !entry; name++) {
        for (int nesting = 0; nesting < module->nesting_count && !entry; nesting++) {
            const char *text = module->names[name][nesting];
            const size_t starts = set->style == TJ_ENTRIES_REGEXES ? strlen(text) : 1;
            for (size_t start = 0; start < starts && !entry; start++) entry = stored_entry(set, text + start);
        }
    }
    return entry;
}

/* Tries `count` patterns from `first`, going round at the end. Leaves `*entry` alone if none matches. */
static tilejit_status find_pattern(tj_module_set *set, int first, int count, const tj_module *module,
                                   const char **entry) {
    for (int i = 0; i < count; i++) {
        const int index = (first + i) % set->pattern_count;
        const pattern *one = &set->patterns[index];
        bool matches = false;
        if (one->kind != DOTTED_START) TJ_TRY(check_time(set));
        TJ_TRY(match_module(one, module, &matches));
        if (!matches) continue;
        *entry = one->entry;
        set->last_match = index;
        break;
    }
    return TILEJIT_OK;
}

static const char *find_class(const tj_module_set *set) {
    return set->style == TJ_ENTRIES_NAMES ? stored_entry(set, LINEAR_CLASS) : NULL;
}

tilejit_status tj_module_set_find(tj_module_set *set, const tj_module *module, const char **entry) {
    TJ_TRY(check_time(set));
    *entry = find_text(set, module);
    int rivals = set->pattern_count;
    if (*entry) {
        const int earlier_patterns = (int)json_integer_value(json_object_get(set->entries, *entry));
        rivals = set->style == TJ_ENTRIES_NAMES ? 0 : earlier_patterns;
    }
    TJ_TRY(find_pattern(set, 0, rivals, module, entry));
    if (!*entry) *entry = find_class(set);
    return TILEJIT_OK;
}

tilejit_status tj_module_set_covers(tj_module_set *set, const tj_module *module, bool *covers) {
    TJ_TRY(check_time(set));
    const char *entry = find_text(set, module);
    if (!entry) entry = find_class(set);
    if (!entry) TJ_TRY(find_pattern(set, set->last_match, set->pattern_count, module, &entry));
    *covers = entry != NULL;
    return TILEJIT_OK;
}

void tj_module_set_free(tj_module_set *set) {
    for (int i = 0; i < set->pattern_count; i++) {
        tj_buffer_free(&set->patterns[i].glob);
        tj_regex_free(set->patterns[i].regex);
    }
    free(set->patterns);
    json_decref(set->entries);
    *set = (tj_module_set){0};
}

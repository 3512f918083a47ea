#include "model/sizes.h"

#include "codegen/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Sizes are at most this, so that no product of two of them overflows. */
enum { MAX_SIZE = 1 << 24 };

tilejit_status tj_size_read_optional(const tj_json_section *config, const char *key, int64_t least, int64_t *size) {
    return tj_json_integer(config, key, least, MAX_SIZE, size);
}

tilejit_status tj_size_read(const tj_json_section *config, const char *key, int64_t *size) {
    *size = 0;
    TJ_TRY(tj_size_read_optional(config, key, 1, size));
    return *size ? TILEJIT_OK : TJ_JSON_INVALID(config, key, "missing, and the shapes depend on it");
}

tilejit_status tj_size_split(const tj_json_section *config, const char *key, const char *option, int64_t degree,
                             int64_t *size) {
    if (*size % degree)
        return TJ_JSON_INVALID(config, key, "%s %" PRId64 " does not divide %" PRId64 ". Use a degree that does.",
                               option, degree, *size);
    *size /= degree;
    return TILEJIT_OK;
}

/* Where the layer at hand has this key. */
static const tj_json_section *holder(const tj_sizes *sizes, const char *key) {
    return sizes->own && tj_json_get(sizes->own, key) ? sizes->own : sizes->config;
}

static tilejit_status read_key(const tj_sizes *sizes, const char *key, int64_t *size) {
    return tj_size_read(holder(sizes, key), key, size);
}

static tilejit_status read_heads(const tj_sizes *sizes, int64_t *heads) {
    TJ_TRY(read_key(sizes, "num_attention_heads", heads));
    return tj_size_split(sizes->config, "num_attention_heads", "--tp", sizes->tp, heads);
}

/* Ranks that outnumber the heads or groups each hold a copy of one. */
static tilejit_status share_or_copy(const tj_sizes *sizes, const char *key, int64_t *count) {
    if (sizes->tp % *count == 0) *count = sizes->tp;
    return tj_size_split(sizes->config, key, "--tp", sizes->tp, count);
}

static tilejit_status read_kv_heads(const tj_sizes *sizes, int64_t *heads) {
    const char *key = "num_key_value_heads";
    TJ_TRY(read_key(sizes, "num_attention_heads", heads));
    TJ_TRY(tj_size_read_optional(holder(sizes, key), key, 1, heads));
    return share_or_copy(sizes, key, heads);
}

static tilejit_status read_head_dim(const tj_sizes *sizes, int64_t *size) {
    if (tj_json_get(holder(sizes, "head_dim"), "head_dim")) return read_key(sizes, "head_dim", size);
    int64_t hidden = 0, heads = 0;
    TJ_TRY(read_key(sizes, "hidden_size", &hidden));
    TJ_TRY(read_key(sizes, "num_attention_heads", &heads));
    if (hidden % heads)
        return TJ_JSON_INVALID(sizes->config, "head_dim",
                               "missing, and num_attention_heads does not divide hidden_size");
    *size = hidden / heads;
    return TILEJIT_OK;
}

/* Cuts "/tp" off the term. */
static tilejit_status read_term(const tj_sizes *sizes, char *term, int64_t *value) {
    if (isdigit((unsigned char)term[0])) return tj_parse_integer(term, 1, MAX_SIZE, value);
    if (strcmp(term, "heads") == 0) return read_heads(sizes, value);
    if (strcmp(term, "kv_heads") == 0) return read_kv_heads(sizes, value);
    if (strcmp(term, "head_dim") == 0) return read_head_dim(sizes, value);
    if (strcmp(term, "width") == 0) {
        *value = sizes->width;
        return TILEJIT_OK;
    }
    char *shared = strstr(term, "/tp");
    if (shared) *shared = '\0';
    TJ_TRY(read_key(sizes, term, value));
    return shared ? share_or_copy(sizes, term, value) : TILEJIT_OK;
}

tilejit_status tj_size_evaluate(const tj_sizes *sizes, const char *formula, int64_t *size) {
    int64_t sum = 0, product = 1;
    bool divides = false;
    char word[64];
    for (int length = 0; sscanf(formula, "%63s%n", word, &length) == 1; formula += length) {
        if (strcmp(word, "+") == 0) {
            sum += product;
            product = 1;
        } else if (strcmp(word, "*") != 0 && strcmp(word, "/") != 0) {
            int64_t value = 0;
            TJ_TRY(read_term(sizes, word, &value));
            if (divides && product % value)
                return TJ_JSON_INVALID(sizes->config, word, "%" PRId64 " does not divide %" PRId64, value, product);
            product = divides ? product / value : product * value;
        }
        divides = strcmp(word, "/") == 0;
    }
    *size = sum + product;
    return TILEJIT_OK;
}

tilejit_status tj_size_is_set(const tj_sizes *sizes, const char *words, bool *set) {
    char word[64];
    *set = true;
    for (int length = 0; *set && sscanf(words, "%63s%n", word, &length) == 1; words += length) {
        const json_t *flag = tj_json_get(sizes->config, word);
        int64_t value = json_is_true(flag);
        if (strcmp(word, "shares_kv") == 0)
            value = sizes->shares_kv;
        else if (!json_is_boolean(flag))
            TJ_TRY(tj_size_read_optional(sizes->config, word, 0, &value));
        *set = value != 0;
    }
    return TILEJIT_OK;
}

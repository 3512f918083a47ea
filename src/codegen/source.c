/* A template with its headers in place, and the digest that stands for that text. */
#include "codegen/kernel.h"

#include "support/embedded.h"

#include <stdio.h>
#include <string.h>

enum { MOST_FILES = 32, PATH_BYTES = 96 };

typedef struct flattening {
    tj_buffer *source;
    const tj_embedded_file *included[MOST_FILES];
    int count;
} flattening;

static bool starts_with(const char *line, const char *prefix) { return strncmp(line, prefix, strlen(prefix)) == 0; }

/* Every header is included once, as if it had `#pragma once`. Line numbers in errors stay those of the templates.
 * cmake/embed.cmake follows the same directives for the digests. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than MOST_FILES */
static tilejit_status include(flattening *state, const char *name, int name_size, const char *extension) {
    static const char directive[] = "#include \"", folder[] = "templates/";
    char path[PATH_BYTES];
    (void)snprintf(path, sizeof path, "%s%.*s%s", folder, name_size, name, extension);
    if (strcmp(path, "templates/config.cuh") == 0) return TILEJIT_OK;
    const tj_embedded_file *file = tj_embedded_find(path);
    for (int i = 0; i < state->count; i++)
        if (state->included[i] == file) return TILEJIT_OK;
    if (!file || state->count == MOST_FILES) return TJ_FAIL(TILEJIT_ERROR_COMPILE, "%s cannot be included", path);
    state->included[state->count++] = file;

    const char *run = file->text, *end = file->text + file->size;
    tj_buffer_printf(state->source, "#line 1 \"%s\"\n", path + strlen(folder));
    int number = 1;
    for (const char *line = run, *next = NULL; line < end; line = next, number++) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        next = newline ? newline + 1 : end;
        if (*line != '#' || !(starts_with(line, directive) || starts_with(line, "#pragma once"))) continue;
        tj_buffer_append(state->source, run, (size_t)(line - run));
        if (starts_with(line, directive)) {
            const char *header = line + strlen(directive);
            TJ_TRY(include(state, header, (int)strcspn(header, "\""), ""));
        }
        tj_buffer_printf(state->source, "#line %d \"%s\"\n", number + 1, path + strlen(folder));
        run = next;
    }
    tj_buffer_append(state->source, run, (size_t)(end - run));
    return TILEJIT_OK;
}

tilejit_status tj_kernel_source(const tj_kernel *kernel, tj_buffer *source) {
    tj_kernel_config(kernel, source);
    flattening state = {.source = source};
    TJ_TRY(include(&state, kernel->template_name, (int)strlen(kernel->template_name), ".cu"));
    return tj_buffer_status(source);
}

tilejit_status tj_kernel_template_digest(const tj_kernel *kernel, const char **digest) {
    char path[PATH_BYTES];
    (void)snprintf(path, sizeof path, "templates/%s.cu", kernel->template_name);
    const tj_embedded_file *file = tj_embedded_find(path);
    if (!file) return TJ_FAIL(TILEJIT_ERROR_COMPILE, "%s cannot be included", path);
    *digest = file->digest;
    return TILEJIT_OK;
}

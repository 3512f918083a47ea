#include "model/module.h"

#include "support/numbers.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef char module_name[TJ_MAX_MODULE_NAME + 1];

/* A model of text alone has only the first. */
static const char *const text_models[] = {"model", "language_model.model", "model.language_model", "language_model"};

/* Each key of `renaming` becomes its value, where it first stands. */
static void rename_parts(json_t *renaming, module_name name) {
    const char *from = NULL;
    json_t *to = NULL;
    json_object_foreach (renaming, from, to) {
        module_name old;
        memcpy(old, name, sizeof old);
        const char *at = strstr(old, from);
        if (at)
            (void)snprintf(name, sizeof old, "%.*s%s%s", (int)(at - old), old, json_string_value(to),
                           at + strlen(from));
    }
}

/* Completes a name, whose first `count` nestings are there, with their renamings. */
static void add_renamed(tj_module *module, int count) {
    module_name *nestings = module->names[module->name_count++];
    const json_t *renamings = module->naming.renamings;
    module->nesting_count = (int)tj_min(count * (1 + (int64_t)json_array_size(renamings)), TJ_MAX_NESTINGS);
    for (int i = count; i < module->nesting_count; i++) {
        memcpy(nestings[i], nestings[i % count], sizeof(module_name));
        rename_parts(json_array_get(renamings, (size_t)(i / count - 1)), nestings[i]);
    }
}

void tj_module_start(tj_module *module, tj_naming naming) {
    module->naming = naming;
    module->is_expert = false;
    module->name_count = module->nesting_count = 0;
}

void tj_module_add_name(tj_module *module, int64_t layer, const char *format, ...) {
    char place[32] = "", path[TJ_MAX_MODULE_NAME / 2 + 1];
    if (layer != TJ_OUTSIDE_LAYERS) (void)snprintf(place, sizeof place, ".layers.%" PRId64, layer);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    const int count = module->naming.multimodal ? TJ_COUNT(text_models) : 1;
    for (int i = 0; i < count; i++)
        (void)snprintf(module->names[module->name_count][i], sizeof(module_name), "%s%s.%s", text_models[i], place,
                       path);
    add_renamed(module, count);
}

void tj_module_of_head(tj_module *module, tj_naming naming) {
    tj_module_start(module, naming);
    (void)snprintf(module->names[0][0], sizeof(module_name), "lm_head");
    (void)snprintf(module->names[0][1], sizeof(module_name), "language_model.lm_head");
    add_renamed(module, naming.multimodal ? 2 : 1);
}

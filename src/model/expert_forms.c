#include "model/expert_forms.h"

#include "model/table.h"
#include "model/verdict.h"

#include <inttypes.h>
#include <string.h>

typedef struct survey {
    tj_scheme *scheme;
    const tj_expert_place *place;
    int64_t layer;
    bool any_zeros, any_unquantized;
} survey;

static void name_expert(const survey *s, const json_t *product, const char *part, int64_t expert, tj_module *module) {
    const char *path = s->place->module;
    tj_module_start(module, s->place->naming);
    module->is_expert = true;
    tj_module_add_name(module, s->layer, "%s.%" PRId64 ".%s", path, expert, part);
    if (tj_scheme_joins_experts(s->scheme)) {
        tj_module_add_name(module, s->layer, "%s", path);
        /* transformers renames Mixtral's block_sparse_moe as it loads. */
        if (strcmp(path, "block_sparse_moe.experts") == 0) tj_module_add_name(module, s->layer, "mlp.experts");
    }
    if (s->place->stacked) {
        const char *whole = tj_row_text(product, "name");
        tj_module_add_name(module, s->layer, "%s.%s_proj", path, whole);
        tj_module_add_name(module, s->layer, "%s.%" PRId64 ".%s_proj", path, expert, whole);
    }
}

/* Matching every expert's name would take seconds. Entries that spell no digits can only tell 0 from 10 and 100. */
static int64_t next_expert(const tj_scheme *scheme, int64_t expert) {
    if (scheme->excluded.may_name_experts || scheme->targets.may_name_experts) return expert + 1;
    return expert ? 10 * expert : 10;
}

/* A user's b= settles the format, and then the first form stands for the rest of its details. */
static bool agree(const tj_scheme *scheme, tj_form one, tj_form other) {
    return scheme->weights ? one.format == other.format : tj_same_form(one, other);
}

/* `*form` starts as zero, and gets no zero points. */
static tilejit_status find_part(survey *s, const json_t *product, const char *part, tj_form *form) {
    int64_t first = 0; /* of the quantized experts */
    for (int64_t expert = 0; expert < s->place->experts; expert = next_expert(s->scheme, expert)) {
        tj_module module;
        tj_form own;
        name_expert(s, product, part, expert, &module);
        TJ_TRY(tj_scheme_weights(s->scheme, &module, &own));
        s->any_zeros = s->any_zeros || own.zeros;
        own.zeros = false;
        if (!own.format) {
            s->any_unquantized = true;
        } else if (!form->format) {
            *form = own;
            first = expert;
        } else if (!agree(s->scheme, *form, own)) {
            return TJ_INVALID("%s: %s: its scheme is not that of expert %" PRId64
                              ", and tilejit runs a layer's experts in one. " TJ_SCHEME_REMEDY,
                              s->scheme->path, module.names[0][0], first);
        }
    }
    return TILEJIT_OK;
}

/* The count, for a part that is not there. */
static int index_of(const tj_expert_forms *found, const char *part) {
    int index = 0;
    while (index < found->count && strcmp(found->names[index], part) != 0) index++;
    return index;
}

tilejit_status tj_expert_forms_find(tj_scheme *scheme, const tj_expert_place *place, int64_t layer,
                                    tj_expert_forms *found) {
    survey s = {.scheme = scheme, .place = place, .layer = layer};
    *found = (tj_expert_forms){0};
    for (size_t i = 0; i < json_array_size(place->products); i++) {
        const json_t *product = json_array_get(place->products, i);
        const char *part = NULL;
        json_t *formula = NULL;
        json_object_foreach (json_object_get(product, "parts"), part, formula) {
            if (index_of(found, part) < found->count) continue; /* a block may give a product's sizes in two ways */
            if (found->count == TJ_MAX_EXPERT_PARTS) return TJ_INVALID("configs/blocks.json: %s: too many parts", part);
            found->names[found->count] = part;
            TJ_TRY(find_part(&s, product, part, &found->forms[found->count++]));
        }
    }
    const tj_form first = found->forms[0];
    for (tj_form *form = found->forms; form < found->forms + found->count; form++) {
        if (agree(scheme, first, *form))
            *form = first;
        else
            found->mixed = true;
        if (form->format && s.any_unquantized) found->mixed = true;
        form->zeros = s.any_zeros && form->group_size;
    }
    return TILEJIT_OK;
}

tj_form tj_expert_form_of(const tj_expert_forms *found, const char *part) {
    const int index = index_of(found, part);
    return index < found->count ? found->forms[index] : (tj_form){0};
}

#include "model/model.h"

#include "codegen/values.h"
#include "model/expert_forms.h"
#include "model/layer_types.h"
#include "model/operand.h"
#include "model/scheme.h"
#include "model/sizes.h"
#include "model/table.h"
#include "support/array.h"
#include "support/buffer.h"
#include "support/log.h"
#include "support/numbers.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_PARTS = 8 }; /* of a product in configs/blocks.json */

typedef struct reader {
    const tj_model_options *options;
    const tj_json_section *config; /* of the text model */
    tj_naming naming;
    tj_architecture architecture;
    tj_scheme scheme;
    tj_layer_types layers;
    tilejit_epilogue epilogue;
    tj_model *model;
} reader;

/* An attention or an MLP, which every layer of some kind has. */
typedef struct block {
    json_t *products;    /* from configs/blocks.json */
    const char *label;   /* before the products' names in messages */
    char module[48];     /* its path within a layer, which may be empty */
    tj_mlp_kind mlp;     /* the MLP that those layers have, unless it is none */
    const char *type;    /* or their type */
    bool outside_layers; /* the model has just one */
    tj_json_section own; /* the keys in which those layers differ from the config */
    int64_t width;
    int64_t groups, top_k;          /* 0 outside routed experts */
    const tj_expert_forms *experts; /* for each layer; NULL outside routed experts */
} block;

/* A linear layer of a checkpoint. A product has several if a server fuses them, as it does q, k and v. */
typedef struct part {
    const char *name;
    int64_t n;
    tj_form weights;
} part;

static const char *text_of(const reader *r, const char *key) { return tj_row_text(r->architecture.row, key); }

/* ---- The format of each part ---- */

static tilejit_status find_weights(reader *r, const block *where, int64_t layer, part *one) {
    if (where->experts) {
        one->weights = tj_expert_form_of(&where->experts[layer], one->name);
        return TILEJIT_OK;
    }
    tj_module module;
    tj_module_start(&module, r->naming);
    tj_module_add_name(&module, layer, "%s%s%s", where->module, where->module[0] ? "." : "", one->name);
    return tj_scheme_weights(&r->scheme, &module, &one->weights);
}

/* Fills in `forms` for each layer that has routed experts. */
static tilejit_status find_expert_forms(reader *r, const block *where, tj_expert_forms *forms) {
    const tj_expert_place place = {r->naming, where->module, where->products, r->layers.experts,
                                   tj_row_flag(r->architecture.row, "stacked_experts")};
    bool warned = false;
    for (int64_t layer = 0; layer < r->layers.count; layer++) {
        if (!(r->layers.each[layer].mlp & TJ_EXPERT_MLP)) continue;
        TJ_TRY(tj_expert_forms_find(&r->scheme, &place, layer, &forms[layer]));
        if (!forms[layer].mixed || warned) continue;
        tj_log(TILEJIT_LOG_WARN,
               "%s: the experts of layer %" PRId64 " are not all quantized in one scheme. Such a layer is listed "
               "without op=moe, and tilejit.from_pretrained refuses it.",
               r->config->path, layer);
        warned = true;
    }
    return TILEJIT_OK;
}

/* ---- Products ---- */

/* Unless it is unquantized or listed already. */
static tilejit_status add_shape(tj_model *model, const char *label, const char *name, tj_model_shape shape) {
    if (!shape.weights.format) return TILEJIT_OK;
    (void)snprintf(shape.name, sizeof shape.name, "%s%s", label, name);
    for (const tj_model_shape *old = model->shapes; old && old < model->shapes + model->count; old++)
        if (tj_same_form(old->weights, shape.weights) && old->n == shape.n && old->k == shape.k &&
            old->epilogue == shape.epilogue && old->mixed_layer == shape.mixed_layer &&
            strcmp(old->name, shape.name) == 0)
            return TILEJIT_OK;
    tj_model_shape *grown = tj_reserve(model->shapes, sizeof *grown, model->count + 1, &model->capacity);
    if (!grown) return TJ_OUT_OF_MEMORY();
    model->shapes = grown;
    grown[model->count++] = shape;
    return TILEJIT_OK;
}

/* A product's sizes in one layer. It has no parts in a layer that lacks it. */
typedef struct measured {
    int64_t k, batch;
    part parts[MAX_PARTS];
    int count;
} measured;

/* By the row's `if` and `unless`. */
static tilejit_status applies(const tj_sizes *sizes, const json_t *row, bool *result) {
    const char *if_keys = tj_row_text(row, "if"), *unless_keys = tj_row_text(row, "unless");
    bool wanted = true, unwanted = false;
    if (if_keys) TJ_TRY(tj_size_is_set(sizes, if_keys, &wanted));
    if (unless_keys) TJ_TRY(tj_size_is_set(sizes, unless_keys, &unwanted));
    *result = wanted && !unwanted;
    return TILEJIT_OK;
}

static tilejit_status measure(const tj_sizes *sizes, const json_t *product, measured *found) {
    *found = (measured){0};
    bool exists = false;
    TJ_TRY(applies(sizes, product, &exists));
    if (!exists) return TILEJIT_OK;
    TJ_TRY(tj_size_evaluate(sizes, tj_row_text(product, "k"), &found->k));
    if (tj_row_text(product, "batch")) TJ_TRY(tj_size_evaluate(sizes, tj_row_text(product, "batch"), &found->batch));
    const char *name = NULL;
    json_t *formula = NULL;
    json_object_foreach (json_object_get(product, "parts"), name, formula) {
        found->parts[found->count].name = name;
        TJ_TRY(tj_size_evaluate(sizes, json_string_value(formula), &found->parts[found->count++].n));
    }
    return TILEJIT_OK;
}

/* Whether a block of scales would cover rows of two parts. Both products of an expert layer go by its gate and up. */
static bool straddles(const block *where, const measured *found) {
    const int rows = tj_formats[found->parts[0].weights.format].scale_rows;
    if (rows <= 1) return false;
    if (where->groups)
        return json_object_size(json_object_get(json_array_get(where->products, 0), "parts")) > 1 &&
               where->width % rows;
    for (int i = 0; i < found->count - 1; i++)
        if (found->parts[i].n % rows) return true;
    return false;
}

/* Parts in one format run as one product, with zero points if any has them. Otherwise each runs on its own. */
static tilejit_status add_parts(reader *r, const block *where, const json_t *product, int64_t layer,
                                const measured *found) {
    const part *parts = found->parts;
    tj_model_shape shape = {.k = found->k,
                            .batch = found->batch,
                            .groups = where->groups,
                            .top_k = where->top_k,
                            .mixed_layer = where->experts && where->experts[layer].mixed,
                            .weights = parts[0].weights};
    bool alike = true;
    for (int i = 0; i < found->count; i++) {
        tj_form own = parts[i].weights;
        own.zeros = shape.weights.zeros = own.zeros || shape.weights.zeros;
        alike = alike && tj_same_form(own, shape.weights);
        shape.n += parts[i].n;
    }
    if (alike) {
        if (straddles(where, found)) shape.weights.format = tj_with_scales_for_each_row(shape.weights.format);
        if (tj_row_says(product, "activation", tj_is_gated(r->epilogue) ? "gated" : "ungated"))
            shape.epilogue = r->epilogue;
        if (shape.epilogue && where->groups)
            TJ_TRY(tj_architecture_clamp(&r->architecture, r->config, layer, &shape.epilogue));
        return add_shape(r->model, where->label, tj_row_text(product, "name"), shape);
    }
    for (int i = 0; i < found->count; i++) {
        shape.n = parts[i].n;
        shape.weights = parts[i].weights;
        TJ_TRY(add_shape(r->model, where->label, parts[i].name, shape));
    }
    return TILEJIT_OK;
}

static bool is_in(const block *where, const tj_layer_type *layer) {
    if (where->type) return strcmp(where->type, layer->name) == 0;
    return where->mlp == TJ_NO_MLP || (layer->mlp & where->mlp);
}

static tilejit_status add_product(reader *r, const block *where, const json_t *product) {
    measured found = {0};
    const tj_layer_type *measured_in = NULL;
    for (int64_t layer = 0; layer < (where->outside_layers ? 1 : r->layers.count); layer++) {
        const tj_layer_type *type = &r->layers.each[layer];
        if (!is_in(where, type)) continue;
        if (!measured_in || measured_in->own.object != type->own.object || measured_in->shares_kv != type->shares_kv) {
            const tj_sizes sizes = {r->config, type->own.object ? &type->own : &where->own, type->shares_kv,
                                    r->options->tp, where->width};
            TJ_TRY(measure(&sizes, product, &found));
            measured_in = type;
        }
        for (int i = 0; i < found.count; i++)
            TJ_TRY(find_weights(r, where, where->outside_layers ? TJ_OUTSIDE_LAYERS : layer, &found.parts[i]));
        TJ_TRY(add_parts(r, where, product, layer, &found));
    }
    return TILEJIT_OK;
}

static tilejit_status add_block(reader *r, const block *where) {
    for (size_t i = 0; i < json_array_size(where->products); i++)
        TJ_TRY(add_product(r, where, json_array_get(where->products, i)));
    return TILEJIT_OK;
}

/* ---- Blocks ---- */

/* In the module `parent`.`child`, either of which may be NULL. */
static block block_in(json_t *products, tj_mlp_kind mlp, const char *parent, const char *child) {
    block made = {.products = products, .label = "", .mlp = mlp};
    (void)snprintf(made.module, sizeof made.module, "%s%s%s", parent ? parent : "", parent && child ? "." : "",
                   child ? child : "");
    return made;
}

/* The one that the architecture's row names under `key`. */
static block block_of(const reader *r, const char *key, tj_mlp_kind mlp, const char *parent, const char *child) {
    return block_in(tj_architecture_block(&r->architecture, key), mlp, parent, child);
}

/* Fills `own` with the keys that differ in a type of layer, unless the config has already said so for each layer. */
static tilejit_status evaluate_own_keys(const reader *r, json_t *formulas, json_t *own) {
    const tj_sizes sizes = {.config = r->config, .tp = 1};
    const char *key = NULL;
    json_t *formula = NULL;
    if (r->layers.per_layer_config.object) return TILEJIT_OK;
    json_object_foreach (formulas, key, formula) {
        const char *text = json_string_value(formula);
        if (!strchr(text, ' ') && !tj_json_get(r->config, text)) continue; /* a lone key is optional */
        int64_t value = 0;
        TJ_TRY(tj_size_evaluate(&sizes, text, &value));
        if (json_object_set_new(own, key, json_integer(value)) != 0) return TJ_OUT_OF_MEMORY();
    }
    return TILEJIT_OK;
}

/* `entry` is one of the row's "modules". */
static tilejit_status add_module(reader *r, const json_t *entry) {
    const tj_sizes sizes = {.config = r->config};
    bool exists = false;
    TJ_TRY(applies(&sizes, entry, &exists));
    if (!exists) return TILEJIT_OK;
    json_t *products = json_object_get(r->architecture.blocks, tj_row_text(entry, "block"));
    block made = block_in(products, TJ_NO_MLP, tj_row_text(entry, "path"), NULL);
    made.type = tj_row_text(entry, "in");
    made.outside_layers = tj_row_flag(entry, "outside_layers");
    made.own = *r->config;
    made.own.object = json_object();
    tilejit_status status = evaluate_own_keys(r, json_object_get(entry, "keys"), made.own.object);
    if (status == TILEJIT_OK) status = add_block(r, &made);
    json_decref(made.own.object);
    return status;
}

/* And whatever else is no MLP. */
static tilejit_status add_attention(reader *r) {
    const block attention = block_of(r, "attention", TJ_NO_MLP, text_of(r, "attention_module"), NULL);
    TJ_TRY(add_block(r, &attention));
    const json_t *modules = json_object_get(r->architecture.row, "modules");
    for (size_t i = 0; i < json_array_size(modules); i++) TJ_TRY(add_module(r, json_array_get(modules, i)));
    return TILEJIT_OK;
}

static tilejit_status add_dense_mlp(reader *r) {
    const char *width_key = text_of(r, "dense_width");
    block mlp = block_of(r, "mlp", TJ_DENSE_MLP, text_of(r, "mlp_module"), NULL);
    TJ_TRY(tj_size_read(r->config, width_key, &mlp.width));
    TJ_TRY(tj_size_split(r->config, width_key, "--tp", r->options->tp, &mlp.width));
    return add_block(r, &mlp);
}

/* A config gives either their number or their whole width. They run as one MLP. */
static tilejit_status add_shared_experts(reader *r) {
    block mlp = block_of(r, "mlp", TJ_EXPERT_MLP, text_of(r, "mlp_module"), text_of(r, "shared_module"));
    mlp.label = "shared experts' ";
    const char *width_key = text_of(r, "shared_width");
    int64_t count = 0;
    if (text_of(r, "shared_count")) TJ_TRY(tj_size_read_optional(r->config, text_of(r, "shared_count"), 0, &count));
    TJ_TRY(tj_size_read_optional(r->config, width_key, 0, &mlp.width));
    if (count) {
        TJ_TRY(tj_size_read(r->config, text_of(r, "expert_width"), &mlp.width));
        mlp.width *= count;
        width_key = "n_shared_experts × moe_intermediate_size";
    }
    TJ_TRY(tj_size_split(r->config, width_key, "--tp", r->options->tp, &mlp.width));
    return mlp.width ? add_block(r, &mlp) : TILEJIT_OK;
}

/* One output that weighs the shared experts. Most configs exclude it, as they do the head. */
static tilejit_status add_shared_gate(reader *r) {
    const char *name = text_of(r, "shared_gate");
    if (!name) return TILEJIT_OK;
    tj_model_shape shape = {.n = 1};
    TJ_TRY(tj_size_read(r->config, "hidden_size", &shape.k));
    for (int64_t layer = 0; layer < r->layers.count; layer++) {
        if (!(r->layers.each[layer].mlp & TJ_EXPERT_MLP)) continue;
        tj_module gate;
        tj_module_start(&gate, r->naming);
        tj_module_add_name(&gate, layer, "%s.%s", text_of(r, "mlp_module"), name);
        TJ_TRY(tj_scheme_head_weights(&r->scheme, &gate, &shape.weights));
        TJ_TRY(add_shape(r->model, "", name, shape));
    }
    return TILEJIT_OK;
}

static tilejit_status add_routed_experts(reader *r) {
    const char *parent = tj_row_flag(r->architecture.row, "experts_beside_mlp") ? NULL : text_of(r, "mlp_module");
    block experts = block_of(r, "experts", TJ_EXPERT_MLP, parent, "experts");
    experts.label = "experts' ";
    experts.groups = r->layers.experts;
    const char *width_key = text_of(r, "expert_width");
    const char *count_key = tj_architecture_key(&r->architecture, r->config, "experts");
    const char *top_k_key = tj_architecture_key(&r->architecture, r->config, "top_k");
    TJ_TRY(tj_size_read(r->config, width_key, &experts.width));
    TJ_TRY(tj_size_read(r->config, top_k_key, &experts.top_k));
    if (experts.top_k > r->layers.experts)
        return TJ_JSON_INVALID(r->config, top_k_key, "more than the %" PRId64 " experts", r->layers.experts);

    if (tj_row_flag(r->architecture.row, "weighs_inputs")) experts.top_k = 1; /* each choice is a token of its own */

    const int64_t padding = tj_row_number(r->architecture.row, "expert_width_multiple");
    if (r->options->ep > 1)
        TJ_TRY(tj_size_split(r->config, count_key, "--ep", r->options->ep, &experts.groups));
    else if (padding)
        experts.width = tj_round_up(tj_ceil_div(experts.width, r->options->tp), padding);
    else
        TJ_TRY(tj_size_split(r->config, width_key, "--tp", r->options->tp, &experts.width));

    tj_expert_forms *forms = calloc((size_t)r->layers.count, sizeof *forms);
    if (!forms) return TJ_OUT_OF_MEMORY();
    experts.experts = forms;
    tilejit_status status = find_expert_forms(r, &experts, forms);
    if (status == TILEJIT_OK) status = add_block(r, &experts);
    free(forms);
    return status;
}

/* With no format of its own, a head that is tied to quantized embeddings has theirs. */
static tilejit_status add_head(reader *r, tj_form embeddings) {
    enum { VOCABULARY_MULTIPLE = 64 }; /* to which vLLM and SGLang pad it before they divide it */
    tj_module head;
    tj_model_shape shape = {0};
    tj_module_of_head(&head, r->naming);
    TJ_TRY(tj_scheme_head_weights(&r->scheme, &head, &shape.weights));
    if (!shape.weights.format && !json_is_false(tj_json_get(r->config, "tie_word_embeddings")))
        shape.weights = embeddings;
    if (!shape.weights.format) return TILEJIT_OK;
    TJ_TRY(tj_size_read(r->config, "vocab_size", &shape.n));
    TJ_TRY(tj_size_read(r->config, "hidden_size", &shape.k));
    if (r->options->tp > 1) shape.n = tj_ceil_div(tj_round_up(shape.n, VOCABULARY_MULTIPLE), r->options->tp);
    return add_shape(r->model, "", "lm_head", shape);
}

static tilejit_status add_embeddings_and_head(reader *r) {
    tj_module embeddings;
    tj_model_shape shape = {.looked_up = true};
    tj_module_start(&embeddings, r->naming);
    tj_module_add_name(&embeddings, TJ_OUTSIDE_LAYERS, "embed_tokens");
    TJ_TRY(tj_scheme_embedding_weights(&r->scheme, &embeddings, &shape.weights));
    TJ_TRY(add_head(r, shape.weights));
    if (!shape.weights.format) return TILEJIT_OK;
    TJ_TRY(tj_size_read(r->config, "hidden_size", &shape.k));
    if (tj_formats[shape.weights.format].scale_rows > 1)
        shape.weights.format = tj_with_scales_for_each_row(shape.weights.format);
    return add_shape(r->model, "", "embed_tokens", shape);
}

/* ---- The model ---- */

static tilejit_status read_activations(const tj_json_section *root, const tj_json_section *text, tj_model *model) {
    const char *type = "bfloat16";
    const tj_json_section *sections[] = {text, root}; /* the last that names a type wins */
    for (int i = 0; i < TJ_COUNT(sections); i++) {
        TJ_TRY(tj_json_string(sections[i], "torch_dtype", &type));
        TJ_TRY(tj_json_string(sections[i], "dtype", &type));
    }
    const bool half = tj_same_name(type, "float16") || tj_same_name(type, "torch.float16");
    model->activations = half ? TILEJIT_F16 : TILEJIT_BF16;
    return TILEJIT_OK;
}

static tilejit_status add_layers(reader *r) {
    const char *path = r->config->path;
    TJ_TRY(tj_layer_types_read(&r->architecture, r->config, &r->layers));
    TJ_TRY(tj_architecture_epilogue(&r->architecture, r->config, &r->epilogue));
    if (r->options->ep > 1 && !tj_has_mlp(&r->layers, TJ_EXPERT_MLP))
        return TJ_INVALID("%s: the model has no experts for --ep to divide. Leave it out.", path);
    TJ_TRY(add_attention(r));
    if (tj_has_mlp(&r->layers, TJ_DENSE_MLP)) TJ_TRY(add_dense_mlp(r));
    if (tj_has_mlp(&r->layers, TJ_EXPERT_MLP)) {
        TJ_TRY(add_shared_experts(r));
        TJ_TRY(add_shared_gate(r));
        TJ_TRY(add_routed_experts(r));
    }
    TJ_TRY(add_embeddings_and_head(r));
    if (r->model->count) return TILEJIT_OK;
    return TJ_INVALID("%s: the quantization config excludes every attention and MLP layer", path);
}

static tilejit_status read_config(const tj_json_section *root, const tj_model_options *options, tj_model *model) {
    tj_json_section text;
    TJ_TRY(tj_json_child(root, "text_config", &text));
    reader r = {.options = options,
                .config = text.object ? &text : root,
                .naming.multimodal = text.object || tj_json_get(root, "vision_config"),
                .model = model};
    tilejit_status status = tj_architecture_apply(root, r.config, &r.architecture);
    r.naming.renamings = json_object_get(r.architecture.row, "renamings");
    if (status == TILEJIT_OK) status = read_activations(root, r.config, model);
    if (status == TILEJIT_OK) status = tj_scheme_read(root, r.config, options->weights, &r.scheme);
    if (status == TILEJIT_OK) status = add_layers(&r);
    model->input_rule = r.scheme.input_rule;
    tj_scheme_free(&r.scheme);
    tj_architecture_free(&r.architecture);
    return status;
}

tilejit_status tj_model_read(const tj_model_options *options, tj_model *model) {
    *model = (tj_model){0};
    struct stat facts;
    tj_buffer path = {0};
    tj_buffer_printf(&path, "%s", options->path);
    if (path.size && stat(options->path, &facts) == 0 && S_ISDIR(facts.st_mode))
        tj_buffer_printf(&path, "%sconfig.json", path.data[path.size - 1] == '/' ? "" : "/");
    tj_json_section root = {.path = tj_buffer_text(&path)};
    tilejit_status status = tj_buffer_status(&path);
    if (status == TILEJIT_OK) status = tj_json_file_read(root.path, TJ_MAX_MODEL_FILE_BYTES, &root.object);
    if (status == TILEJIT_OK) status = read_config(&root, options, model);
    json_decref(root.object);
    tj_buffer_free(&path);
    return status;
}

void tj_model_free(tj_model *model) {
    free(model->shapes);
    *model = (tj_model){0};
}

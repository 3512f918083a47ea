#include "model/layer.h"

#include "model/dialect.h"
#include "model/neighbours.h"
#include "model/packed.h"
#include "model/stack.h"
#include "model/table.h"
#include "support/names.h"

#include <string.h>

typedef struct reader {
    tj_checkpoint *checkpoint;
    json_t *table, *dialects;
    const char *layer;
    tj_stack stack;
    tj_buffer name; /* of the tensor last asked for */
} reader;

static const char *name_with(reader *from, const char *suffix) {
    from->name.size = 0;
    tj_buffer_printf(&from->name, "%s%s", from->layer, suffix);
    return tj_buffer_text(&from->name);
}

/* The checkpoint's own copy of the name, or NULL if it lacks the tensor. Opens no shard. */
static const char *listed_name(reader *from, const char *suffix) {
    return json_object_iter_key(json_object_iter_at(from->checkpoint->names, name_with(from, suffix)));
}

static tilejit_status find(reader *from, const char *suffix, tj_tensor *tensor) {
    *tensor = (tj_tensor){0};
    const char *name = suffix ? listed_name(from, suffix) : NULL;
    if (!name) return tj_buffer_status(&from->name);
    TJ_TRY(tj_checkpoint_find(from->checkpoint, name, tensor));
    return tj_stack_turn(&from->stack, from->checkpoint, tensor);
}

/* ---- Saying why a layer cannot be read ---- */

/* The length of the layer's name, if the tensor holds a layer's elements; else 0. */
static size_t layer_length(const reader *from, const char *tensor) {
    const size_t length = strlen(tensor);
    const char *name = NULL;
    json_t *dialect = NULL;
    json_object_foreach (from->dialects, name, dialect) {
        const char *suffix = tj_row_text(dialect, "elements");
        if (length > strlen(suffix) && strcmp(tensor + length - strlen(suffix), suffix) == 0)
            return length - strlen(suffix);
    }
    return 0;
}

static tilejit_status refuse_missing(reader *from) {
    enum { SHOWN = 3 };
    struct suggestion {
        const char *tensor;
        int length, distance;
    } nearest[SHOWN + 1] = {{0}};
    const char *tensor = NULL;
    json_t *entry = NULL;
    json_object_foreach (from->checkpoint->names, tensor, entry) {
        const size_t length = layer_length(from, tensor);
        if (!length) continue;
        from->name.size = 0;
        tj_buffer_append(&from->name, tensor, length);
        const int distance = tj_name_distance(from->layer, tj_buffer_text(&from->name));
        int place = SHOWN;
        for (; place > 0 && (!nearest[place - 1].tensor || nearest[place - 1].distance > distance); place--)
            nearest[place] = nearest[place - 1];
        nearest[place] = (struct suggestion){tensor, (int)length, distance};
    }
    tj_set_error("%s: there is no layer \"%s\"", from->checkpoint->path, from->layer);
    for (int i = 0; i < SHOWN && nearest[i].tensor; i++)
        tj_set_error("%s%s%.*s", tilejit_last_error(), i ? ", " : ". The nearest: ", nearest[i].length,
                     nearest[i].tensor);
    return TILEJIT_ERROR_INVALID;
}

/* A tensor of the layer other than its elements and its bias; NULL if there is none, or if the name is that of a
 * module that holds other layers. */
static const char *find_foreign_tensor(const reader *from) {
    const char *tensor = NULL, *found = NULL;
    json_t *entry = NULL;
    json_object_foreach (from->checkpoint->names, tensor, entry) {
        const char *suffix = tj_suffix_in_layer(tensor, from->layer);
        if (!suffix) continue;
        const size_t length = layer_length(from, tensor);
        if (length && length != strlen(from->layer)) return NULL;
        if (!length && !found && strcmp(suffix, ".bias") != 0) found = tensor;
    }
    return found;
}

static tilejit_status refuse_layout(const reader *from, const char *tensor) {
    return TJ_INVALID("%s: %s: the layer is there, but its tensors are in a layout that tilejit does not read",
                      from->checkpoint->path, tensor);
}

static const char *scheme_of(const tj_tensor *elements, const tj_tensor *scales) {
    const bool fp8 = strncmp(elements->dtype_name, "F8", 2) == 0;
    if (tj_is_float(elements->dtype)) return "unquantized weights";
    if (!scales->present) return "weights without scales";
    if (elements->dtype == TJ_DTYPE_I32)
        return "packed integer weights, unless they have 4 bits and these scales cut them into equal groups of a "
               "multiple of 32,";
    if (elements->dtype_name[0] == 'I') return "integer weights of this type";
    if (fp8 && elements->dtype != TJ_DTYPE_F8_E4M3) return "FP8 weights other than E4M3";
    if (fp8) return "FP8 weights with scales of this type and shape";
    return tj_is_float(scales->dtype) ? "packed integer weights in bytes"
                                      : "FP4 weights with scales of this type and shape";
}

/* Adds to the error what the scales of that name could have been. */
static tilejit_status add_expected_scales(reader *from, const tj_operand_tensors *misfit) {
    tj_buffer expected = {0};
    const char *name = NULL;
    json_t *dialect = NULL;
    json_object_foreach (from->dialects, name, dialect)
        if (listed_name(from, tj_row_text(dialect, "elements")) == misfit->elements.name &&
            listed_name(from, tj_dialect_scales(dialect)) == misfit->scales.name)
            tj_dialect_expect(dialect, &misfit->elements, &expected);
    if (expected.size) tj_set_error("%s. Expected %s.", tilejit_last_error(), tj_buffer_text(&expected));
    tj_buffer_free(&expected);
    return TILEJIT_ERROR_INVALID;
}

/* `misfit` has the tensors of the last dialect whose names were there, or only its name for the elements. */
static tilejit_status refuse(reader *from, const tj_operand_tensors *misfit) {
    const tj_tensor *elements = &misfit->elements, *scales = &misfit->scales;
    const bool unquantized = elements->present && tj_is_float(elements->dtype);
    const char *foreign = scales->present || unquantized ? NULL : find_foreign_tensor(from);
    if (foreign) return refuse_layout(from, foreign);
    if (!elements->present) return refuse_missing(from);
    tj_tensor_set_error(scales->present && !unquantized ? scales : elements, "%s are not supported; %s",
                        scheme_of(elements, scales), tj_row_text(from->table, "supported"));
    return scales->present ? add_expected_scales(from, misfit) : TILEJIT_ERROR_INVALID;
}

/* Two producers may use one name. It gives nothing away if it is that of the `scales` which a dialect has found. */
static tilejit_status refuse_other_schemes(reader *from, const tj_tensor *scales) {
    const char *suffix = NULL;
    json_t *scheme = NULL;
    json_object_foreach (json_object_get(from->table, "other_schemes"), suffix, scheme) {
        const char *name = listed_name(from, suffix);
        if (!name || name == scales->name) continue;
        return TJ_INVALID("%s: %s: %s are not supported; %s", from->checkpoint->path, name, json_string_value(scheme),
                          tj_row_text(from->table, "supported"));
    }
    return TILEJIT_OK;
}

/* ---- Reading ---- */

static tilejit_status read_packed(reader *from, const json_t *dialect, tj_operand_tensors *weights) {
    tj_tensor group_index, shape;
    TJ_TRY(find(from, tj_row_text(dialect, "zeros"), &weights->zeros));
    if (!weights->zeros.present && !tj_row_flag(dialect, "optional_zeros"))
        return TJ_INVALID("%s: %s: these int4 weights lack this tensor, their zero points", from->checkpoint->path,
                          name_with(from, tj_row_text(dialect, "zeros")));
    TJ_TRY(find(from, tj_row_text(dialect, "group_index"), &group_index));
    TJ_TRY(find(from, ".weight_shape", &shape));
    return tj_packed_read(from->checkpoint, dialect, &group_index, &shape, weights);
}

static tilejit_status read_rest(reader *from, json_t *dialect, tj_operand_tensors *weights) {
    static const char experts_bias[] = "_bias"; /* transformers' name for it, whoever quantized the experts */
    weights->format = tj_row_format(dialect);
    TJ_TRY(tj_has_group_size(weights->format) ? read_packed(from, dialect, weights)
                                              : tj_dialect_read(from->checkpoint, dialect, weights));
    weights->global_scale_divides = tj_row_flag(dialect, "divides");
    const char *global_scale = tj_row_text(dialect, "global_scale");
    TJ_TRY(find(from, global_scale, &weights->global_scale));
    if (global_scale && !weights->global_scale.present)
        return TJ_INVALID("%s: %s: these %s weights lack this tensor, their global scale", from->checkpoint->path,
                          name_with(from, global_scale), tj_formats[weights->format].name);
    if (weights->elements.shape.rank > 2 && listed_name(from, experts_bias) &&
        json_object_set_new(dialect, "bias", json_string(experts_bias)) != 0)
        return TJ_OUT_OF_MEMORY();
    TJ_TRY(find(from, tj_row_text(dialect, "bias"), &weights->bias));
    TJ_TRY(tj_check_beside_layer(from->checkpoint, from->table, dialect, from->layer));
    return tj_operand_check_scales(weights);
}

/* Finds the first dialect that fits, unless the config chooses a later one. Without any, `weights` is the misfit. */
static tilejit_status choose_dialect(reader *from, tj_operand_tensors *weights, json_t **chosen) {
    const char *name = NULL;
    json_t *dialect = NULL;
    json_object_foreach (from->dialects, name, dialect) {
        json_t *chosen_by = json_object_get(dialect, "chosen_by");
        tj_operand_tensors found = {0};
        if (*chosen && !chosen_by) continue;
        TJ_TRY(find(from, tj_row_text(dialect, "elements"), &found.elements));
        if (!found.elements.present) continue;
        TJ_TRY(find(from, tj_dialect_scales(dialect), &found.scales));
        bool fits = tj_dialect_fits(dialect, &found.elements, &found.scales);
        if (fits && chosen_by) TJ_TRY(tj_checkpoint_config_says(from->checkpoint, chosen_by, &fits));
        if (fits) *chosen = dialect;
        if (fits || (!*chosen && (found.scales.present || !weights->scales.present))) *weights = found;
    }
    return TILEJIT_OK;
}

static tilejit_status read_layer(reader *from, tj_operand_tensors *weights) {
    json_t *dialect = NULL;
    TJ_TRY(tj_stack_open(from->checkpoint, from->layer, from->table, &from->stack));
    TJ_TRY(choose_dialect(from, weights, &dialect));
    TJ_TRY(refuse_other_schemes(from, &weights->scales));
    return dialect ? read_rest(from, dialect, weights) : refuse(from, weights);
}

tilejit_status tj_layer_read_of_experts(tj_checkpoint *checkpoint, const char *layer, int64_t hidden,
                                        tj_operand_tensors *weights) {
    reader from = {.checkpoint = checkpoint, .layer = layer, .stack.hidden = hidden};
    *weights = (tj_operand_tensors){0};
    TJ_TRY(tj_table_read("configs/dialects.json", &from.table));
    from.dialects = json_object_get(from.table, "dialects");
    const tilejit_status status = read_layer(&from, weights);
    tj_buffer_free(&from.name);
    tj_stack_close(&from.stack);
    json_decref(from.table);
    return status;
}

tilejit_status tj_layer_read(tj_checkpoint *checkpoint, const char *layer, tj_operand_tensors *weights) {
    return tj_layer_read_of_experts(checkpoint, layer, 0, weights);
}

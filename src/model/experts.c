#include "model/experts.h"

#include "model/dialect.h"
#include "model/layer.h"
#include "model/neighbours.h"
#include "model/table.h"
#include "support/numbers.h"

#include <string.h>

enum { STACK_RANK = 3, MAX_STACKS = 3 };

/* The names of a module's stacks. Down is the last. */
typedef struct layout {
    bool for_gated, for_ungated;
    int count;
    const char *stacks[MAX_STACKS];
} layout;

enum { UP_ALONE, GATE_UP, GATE_AND_UP, LAYOUT_COUNT };

static const layout layouts[LAYOUT_COUNT] = {
    [UP_ALONE] = {.for_ungated = true, .count = 2, .stacks = {"up_proj", "down_proj"}},
    [GATE_UP] = {.for_gated = true, .for_ungated = true, .count = 2, .stacks = {"gate_up_proj", "down_proj"}},
    [GATE_AND_UP] = {.for_gated = true, .count = 3, .stacks = {"gate_proj", "up_proj", "down_proj"}}, /* Step's */
};

/* ---- Finding the stacks ---- */

/* Any tensor of the module that belongs to this stack, or without one, any at all. NULL if there is none. */
static const char *find_tensor(const tj_checkpoint *checkpoint, const char *module, const char *stack) {
    const char *tensor = NULL;
    json_t *entry = NULL;
    json_object_foreach (checkpoint->names, tensor, entry) {
        const char *suffix = tj_suffix_in_layer(tensor, module);
        if (suffix && suffix[0] == '.' && (!stack || tj_suffix_in_layer(suffix + 1, stack))) return tensor;
    }
    return NULL;
}

/* A module without tensors gets the usual layout, so that reading it suggests other names. */
static tilejit_status find_layout(const tj_checkpoint *checkpoint, const char *module, bool gated,
                                  const layout **found) {
    for (int i = 0; i < LAYOUT_COUNT; i++) {
        *found = &layouts[i];
        const bool suits = gated ? layouts[i].for_gated : layouts[i].for_ungated;
        if (suits && find_tensor(checkpoint, module, layouts[i].stacks[0])) return TILEJIT_OK;
    }
    *found = &layouts[gated ? GATE_UP : UP_ALONE];
    const char *other = find_tensor(checkpoint, module, NULL);
    if (!other) return TILEJIT_OK;
    return TJ_INVALID("%s: %s: this is a layout of experts that op=moe does not read. It needs a module that holds "
                      "them stacked, as %s.%s. tilejit.from_pretrained also reads a layer for each expert.",
                      checkpoint->path, other, module, (*found)->stacks[0]);
}

static tilejit_status read_stack(tj_checkpoint *checkpoint, const char *module, const char *stack, int64_t hidden,
                                 tj_operand_tensors *weights) {
    tj_buffer layer = {0};
    tj_buffer_printf(&layer, "%s.%s", module, stack);
    tilejit_status status = tj_buffer_status(&layer);
    if (status == TILEJIT_OK) status = tj_layer_read_of_experts(checkpoint, layer.data, hidden, weights);
    tj_buffer_free(&layer);
    TJ_TRY(status);
    if (weights->elements.shape.rank == STACK_RANK) return TILEJIT_OK;
    return TJ_TENSOR_INVALID(&weights->elements, "expected a stack, with a matrix for each expert");
}

/* ---- Giving the stacks one form ---- */

static tilejit_status give_zero_points(tj_checkpoint *checkpoint, tj_operand_tensors *weights) {
    if (weights->zeros.present || !tj_has_group_size(weights->format)) return TILEJIT_OK;
    uint8_t *bytes = NULL;
    weights->zeros = weights->scales;
    TJ_TRY(tj_checkpoint_remake(checkpoint, &weights->zeros, TJ_DTYPE_U8, weights->scales.shape, &bytes));
    memset(bytes, TJ_USUAL_ZERO_POINT, (size_t)weights->zeros.bytes);
    return TILEJIT_OK;
}

/* For a block of scales that would cover rows of both gate and up. */
static tilejit_status give_each_row_scales(tj_checkpoint *checkpoint, tj_operand_tensors *weights) {
    const int shared = tj_formats[weights->format].scale_rows;
    if (shared <= 1) return TILEJIT_OK;
    weights->format = tj_with_scales_for_each_row(weights->format);
    return tj_repeat_scale_rows(checkpoint, tj_size_from_end(weights->elements.shape, 2), shared, &weights->scales);
}

static tilejit_status give_one_form(tj_checkpoint *checkpoint, tj_operand_tensors *stacks, int count) {
    const int64_t shared = tj_max(1, tj_formats[stacks[0].format].scale_rows);
    const bool straddles = count == MAX_STACKS && tj_size_from_end(stacks[0].elements.shape, 2) % shared;
    bool any_zeros = false;
    for (int i = 0; i < count; i++) any_zeros = any_zeros || stacks[i].zeros.present;
    for (int i = 0; i < count; i++) {
        if (straddles) TJ_TRY(give_each_row_scales(checkpoint, &stacks[i]));
        if (any_zeros) TJ_TRY(give_zero_points(checkpoint, &stacks[i]));
        if (stacks[i].format != stacks[0].format)
            return TJ_TENSOR_INVALID(&stacks[i].elements, "holds %s weights, and %s holds %s. Experts need one format.",
                                     tj_formats[stacks[i].format].name, stacks[0].elements.name,
                                     tj_formats[stacks[0].format].name);
    }
    return TILEJIT_OK;
}

/* ---- Joining gate and up ---- */

/* Puts each expert's rows of `up` below its rows of `gate`. Both are [experts, rows, ...]. */
static tilejit_status join(tj_checkpoint *checkpoint, tj_tensor *gate, const tj_tensor *up) {
    if (!gate->present && !up->present) return TILEJIT_OK;
    if (!gate->present || !up->present)
        return TJ_TENSOR_INVALID(gate->present ? gate : up, "gate and up both need such a tensor, or neither");
    if (up->dtype != gate->dtype) return TJ_TENSOR_INVALID(up, "expected the type of %s", gate->name);
    TJ_TRY(tj_tensor_expect_shape(up, gate->shape));
    if (gate->shape.rank < 2 || !gate->bytes || gate->dtype == TJ_DTYPE_OTHER)
        return TJ_TENSOR_INVALID(gate, "expected numbers for each row of each expert");

    const uint8_t *halves[] = {gate->data, up->data};
    const int64_t experts = gate->shape.sizes[0], half_bytes = gate->bytes / experts;
    tj_shape shape = gate->shape;
    shape.sizes[1] *= 2;
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, gate, gate->dtype, shape, &bytes));
    for (int64_t i = 0; i < 2 * experts; i++)
        memcpy(bytes + i * half_bytes, halves[i % 2] + i / 2 * half_bytes, (size_t)half_bytes);
    return TILEJIT_OK;
}

/* Makes the global scale a multiplier for each row, so that gate and up each keep their own. */
static tilejit_status spread_global_scale(tj_checkpoint *checkpoint, tj_operand_tensors *weights) {
    if (!weights->global_scale.present) return TILEJIT_OK;
    const tj_operand_tensors stored = *weights;
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, &weights->global_scale, TJ_DTYPE_F32,
                                tj_shape_drop(stored.elements.shape, 1), &bytes));
    weights->global_scale_divides = false;
    return tj_operand_spread_global_scale(&stored, TILEJIT_EPILOGUE_NONE, (void *)bytes);
}

static tilejit_status join_gate_and_up(tj_checkpoint *checkpoint, tilejit_epilogue epilogue, tj_operand_tensors *gate,
                                       tj_operand_tensors *up) {
    if (tj_epilogues[epilogue].gating == TILEJIT_GATED_INTERLEAVED)
        return TJ_INVALID("epilogue: %s takes rows of gate and up in turn, and %s is a stack of gates alone. Give an "
                          "epilogue on halves.",
                          tj_epilogues[epilogue].name, gate->elements.name);
    TJ_TRY(spread_global_scale(checkpoint, gate));
    TJ_TRY(spread_global_scale(checkpoint, up));
    TJ_TRY(join(checkpoint, &gate->elements, &up->elements));
    TJ_TRY(join(checkpoint, &gate->scales, &up->scales));
    TJ_TRY(join(checkpoint, &gate->zeros, &up->zeros));
    TJ_TRY(join(checkpoint, &gate->global_scale, &up->global_scale));
    return join(checkpoint, &gate->bias, &up->bias);
}

/* ---- Reading ---- */

static tilejit_status check_other_tensors(tj_checkpoint *checkpoint, const char *module, const layout *names) {
    json_t *table = NULL;
    TJ_TRY(tj_table_read("configs/dialects.json", &table));
    const tilejit_status status = tj_check_within_experts(checkpoint, table, module, names->stacks, names->count);
    json_decref(table);
    return status;
}

tilejit_status tj_experts_read(tj_checkpoint *checkpoint, const char *module, tilejit_epilogue epilogue, int64_t hidden,
                               tj_operand_tensors *weights) {
    /* The default would silently pair the wrong columns of gpt-oss. */
    if (!epilogue)
        return TJ_INVALID(
            "epilogue: a checkpoint does not say how gate and up lie. Give one: gpt-oss's is swiglu-oss.");
    const layout *names = NULL;
    tj_operand_tensors stacks[MAX_STACKS] = {0};
    TJ_TRY(find_layout(checkpoint, module, tj_is_gated(epilogue), &names));
    for (int i = 0; i < names->count; i++) TJ_TRY(read_stack(checkpoint, module, names->stacks[i], hidden, &stacks[i]));
    TJ_TRY(check_other_tensors(checkpoint, module, names));
    TJ_TRY(give_one_form(checkpoint, stacks, names->count));
    if (names->count == MAX_STACKS) TJ_TRY(join_gate_and_up(checkpoint, epilogue, &stacks[0], &stacks[1]));
    weights[0] = stacks[0];
    weights[1] = stacks[names->count - 1];
    return TILEJIT_OK;
}

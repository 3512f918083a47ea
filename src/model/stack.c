#include "model/stack.h"

#include "model/table.h"
#include "support/numbers.h"

#include <string.h>

enum { STACK_RANK = 3 };

/* Finds the tensor named by the first `length` bytes of `start`, then `middle` and `end`. */
static tilejit_status find_joined(tj_checkpoint *checkpoint, const char *start, size_t length, const char *middle,
                                  const char *end, tj_tensor *tensor) {
    tj_buffer name = {0};
    tj_buffer_printf(&name, "%.*s%s%s", (int)length, start, middle, end);
    const tilejit_status status = tj_buffer_status(&name);
    const char *listed = json_object_iter_key(json_object_iter_at(checkpoint->names, tj_buffer_text(&name)));
    tj_buffer_free(&name);
    *tensor = (tj_tensor){0};
    return listed && status == TILEJIT_OK ? tj_checkpoint_find(checkpoint, listed, tensor) : status;
}

/* ---- Names ---- */

static void respell(json_t *dialect, const char *own, const char *stored, bool *failed) {
    const char *role = NULL;
    json_t *suffix = NULL;
    json_object_foreach (dialect, role, suffix)
        if (tj_row_says(dialect, role, own) && json_string_set(suffix, stored) != 0) *failed = true;
}

static tilejit_status respell_dialects(tj_checkpoint *checkpoint, const char *layer, json_t *table) {
    const char *stored = NULL, *name = NULL;
    json_t *own = NULL, *dialect = NULL;
    bool failed = false;
    json_object_foreach (json_object_get(table, "stack_suffixes"), stored, own) {
        tj_tensor as_in_layer;
        TJ_TRY(find_joined(checkpoint, layer, strlen(layer), json_string_value(own), "", &as_in_layer));
        if (as_in_layer.present) continue;
        json_object_foreach (json_object_get(table, "dialects"), name, dialect)
            respell(dialect, json_string_value(own), stored, &failed);
    }
    return failed ? TJ_OUT_OF_MEMORY() : TILEJIT_OK;
}

/* ---- Shapes ---- */

/* Of a projection of the module whose name, with its dot, is the first `length` bytes of `layer`. */
static tilejit_status find_elements(tj_checkpoint *checkpoint, const char *layer, size_t length, const char *projection,
                                    tj_tensor *elements) {
    TJ_TRY(find_joined(checkpoint, layer, length, projection, ".weight", elements));
    return elements->present ? TILEJIT_OK : find_joined(checkpoint, layer, length, projection, "", elements);
}

/* Whether `packed` is the number of a tensor's values that hold `count` weights. Untyped bytes hold two. */
static bool holds(const tj_tensor *elements, int64_t packed, int64_t count) {
    if (elements->dtype != TJ_DTYPE_U8 && elements->dtype != TJ_DTYPE_I8) return packed == count;
    return count % 2 == 0 && packed == count / 2;
}

/* Whether the shapes fit [E, hidden, columns] and [E, width, hidden]. With a gate there are 2 · width columns. One
 * projection alone may be square, so it takes both to tell. */
static bool are_transposed(const tj_tensor *first, const tj_tensor *down, int64_t known_hidden) {
    const int64_t hidden = tj_size_from_end(down->shape, 1), columns = tj_size_from_end(first->shape, 1);
    const int64_t first_rows = tj_size_from_end(first->shape, 2), down_rows = tj_size_from_end(down->shape, 2);
    /* FP8 without a gate fits either way, with hidden and width exchanged. */
    if (first_rows == hidden && down_rows == columns) return hidden == known_hidden && hidden != columns;
    if (!holds(first, first_rows, hidden)) return false;
    return holds(down, down_rows, columns) || (columns % 2 == 0 && holds(down, down_rows, columns / 2));
}

static tilejit_status find_order(tj_checkpoint *checkpoint, const char *layer, tj_stack *stack) {
    static const char *const projections[] = {"gate_up_proj", "gate_proj", "up_proj", "down_proj"};
    const char *dot = strrchr(layer, '.'), *projection = dot ? dot + 1 : layer;
    bool is_projection = false;
    for (int i = 0; i < TJ_COUNT(projections); i++)
        if (strcmp(projection, projections[i]) == 0) is_projection = true;
    if (!is_projection) return TILEJIT_OK;

    const size_t length = (size_t)(projection - layer);
    tj_tensor first, down;
    TJ_TRY(find_elements(checkpoint, layer, length, "gate_up_proj", &first));
    if (!first.present) TJ_TRY(find_elements(checkpoint, layer, length, "up_proj", &first));
    TJ_TRY(find_elements(checkpoint, layer, length, "down_proj", &down));
    if (first.shape.rank == STACK_RANK && down.shape.rank == STACK_RANK)
        stack->transposed = are_transposed(&first, &down, stack->hidden);
    return TILEJIT_OK;
}

tilejit_status tj_stack_open(tj_checkpoint *checkpoint, const char *layer, json_t *table, tj_stack *stack) {
    tj_tensor parameter;
    TJ_TRY(find_joined(checkpoint, layer, strlen(layer), "", "", &parameter));
    if (parameter.shape.rank == STACK_RANK) TJ_TRY(respell_dialects(checkpoint, layer, table));
    tj_tensor elements = parameter;
    if (!elements.present) TJ_TRY(find_joined(checkpoint, layer, strlen(layer), ".weight", "", &elements));
    return elements.shape.rank == STACK_RANK ? find_order(checkpoint, layer, stack) : TILEJIT_OK;
}

void tj_stack_close(tj_stack *stack) { tj_buffer_free(&stack->turned); }

static tilejit_status transpose(tj_checkpoint *checkpoint, tj_tensor *tensor) {
    const tj_tensor stored = *tensor;
    const int64_t k = tj_size_from_end(stored.shape, 2), n = tj_size_from_end(stored.shape, 1);
    const int64_t size = tj_dtypes[stored.dtype].bytes;
    const tj_shape shape = tj_shape_append(tj_shape_append(tj_shape_drop(stored.shape, 2), n), k);
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, tensor, stored.dtype, shape, &bytes));
    for (int64_t row = 0; row * k * size < tensor->bytes; row++) {
        const uint8_t *column = (const uint8_t *)stored.data + (row / n * k * n + row % n) * size;
        for (int64_t i = 0; i < k; i++) memcpy(bytes + (row * k + i) * size, column + i * n * size, (size_t)size);
    }
    return TILEJIT_OK;
}

tilejit_status tj_stack_turn(tj_stack *stack, tj_checkpoint *checkpoint, tj_tensor *tensor) {
    if (!stack->transposed || tensor->shape.rank != STACK_RANK || tensor->dtype == TJ_DTYPE_OTHER) return TILEJIT_OK;
    /* Each dialect that is tried asks for the elements again. */
    const tj_tensor *turned = (const tj_tensor *)stack->turned.data;
    for (size_t i = 0; i < stack->turned.size / sizeof *turned; i++) {
        if (strcmp(turned[i].name, tensor->name) != 0) continue;
        *tensor = turned[i];
        return TILEJIT_OK;
    }
    TJ_TRY(transpose(checkpoint, tensor));
    tj_buffer_append(&stack->turned, tensor, sizeof *tensor);
    return tj_buffer_status(&stack->turned);
}

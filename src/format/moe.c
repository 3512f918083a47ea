#include "format/moe.h"

#include "format/matrix.h"
#include "support/error.h"

#include <stdlib.h>
#include <string.h>

const char *const tj_projection_names[TJ_PROJECTION_COUNT] = {[TJ_GATE_UP] = "gate_up", [TJ_DOWN] = "down"};

static int64_t rows_of(const tj_problem *layer, int64_t m) { return tj_min(m * layer->top_k, TJ_MAX_DIMENSION); }

tj_problem tj_projection_problem(const tj_problem *layer, tj_projection projection) {
    tj_problem product = *layer;
    product.op = TJ_OP_GEMM;
    product.top_k = 0;
    product.m_first = rows_of(layer, layer->m_first);
    product.m = rows_of(layer, layer->m);
    if (projection == TJ_GATE_UP) {
        product.out = layer->a;
    } else {
        product.n = layer->k;
        product.k = tj_out_columns(layer);
        product.epilogue = TILEJIT_EPILOGUE_NONE;
    }
    tj_spell_out_group_size(&product);
    return product;
}

static int64_t reserve(tj_moe_workspace *workspace, int64_t elements, int64_t element_bytes) {
    const int64_t offset = workspace->bytes;
    workspace->bytes += tj_round_up(tj_min(elements, TJ_MAX_ELEMENTS) * element_bytes, TJ_WORKSPACE_ALIGNMENT);
    return offset;
}

tj_moe_workspace tj_moe_workspace_of(const tj_problem *layer, int64_t m) {
    const int64_t rows = rows_of(layer, m);
    tj_moe_workspace workspace = {0};
    workspace.offsets = reserve(&workspace, layer->groups + 1, sizeof(int32_t));
    workspace.rows = reserve(&workspace, rows, sizeof(int32_t));
    workspace.sources = reserve(&workspace, rows, sizeof(int32_t));
    workspace.wide = reserve(&workspace, rows * layer->k, tj_row_bytes(layer->out, 1));
    workspace.hidden = reserve(&workspace, rows * tj_out_columns(layer), tj_row_bytes(layer->a, 1));
    return workspace;
}

int64_t tj_projection_max_workspace(const tj_problem *layer, int64_t max_workspace) {
    return max_workspace ? tj_max(max_workspace - tj_moe_workspace_of(layer, tj_max(layer->m, 1)).bytes, 1) : 0;
}

/* Each field of a product that a projection has, and what follows the projection's name in tilejit_moe_args. */
/* clang-format off */
#define PROJECTION_FIELDS(X) \
    X(b, ) X(b_row_stride, _row_stride) X(b_batch_stride, _batch_stride) \
    X(b_scale, _scale) X(b_scale_row_stride, _scale_row_stride) X(b_scale_batch_stride, _scale_batch_stride) \
    X(b_global_scale, _global_scale) X(b_global_scale_row_stride, _global_scale_row_stride) \
    X(b_global_scale_batch_stride, _global_scale_batch_stride) \
    X(b_zero, _zero) X(b_zero_row_stride, _zero_row_stride) X(b_zero_batch_stride, _zero_batch_stride) \
    X(bias, _bias) X(bias_batch_stride, _bias_batch_stride) X(bias_format, _bias_format) \
    X(a_global_scale, _a_global_scale) X(scale_ub, _scale_ub)
/* clang-format on */

void tj_set_projection(tilejit_moe_args *args, tj_projection projection, const tilejit_gemm_args *product) {
#define SET_GATE_UP(field, suffix) args->gate_up##suffix = product->field;
#define SET_DOWN(field, suffix) args->down##suffix = product->field;
    if (projection == TJ_GATE_UP) {
        PROJECTION_FIELDS(SET_GATE_UP)
    } else {
        PROJECTION_FIELDS(SET_DOWN)
    }
#undef SET_DOWN
#undef SET_GATE_UP
}

tilejit_gemm_args tj_projection_arguments(const tj_problem *layer, const tilejit_moe_args *args,
                                          tj_projection projection) {
    const tj_moe_workspace workspace = tj_moe_workspace_of(layer, args->m);
    const bool first = projection == TJ_GATE_UP;
    tilejit_gemm_args product = {.size = sizeof product};
#define GET(field, suffix) product.field = first ? args->gate_up##suffix : args->down##suffix;
    PROJECTION_FIELDS(GET)
#undef GET
    product.m = rows_of(layer, args->m);
    product.a = tj_at(args->workspace, first ? workspace.wide : workspace.hidden);
    product.out = tj_at(args->workspace, first ? workspace.hidden : workspace.wide);
    product.offsets = (const int32_t *)tj_at(args->workspace, workspace.offsets);
    product.workspace = tj_at(args->workspace, workspace.bytes);
    product.workspace_bytes = args->workspace_bytes - (size_t)workspace.bytes;
    product.flags = args->flags;
    product.gate_limit = first ? args->gate_limit : 0;
    product.up_limit = first ? args->up_limit : 0;
    if (!product.bias_format) product.bias_format = layer->a;
    /* A product would multiply by it even with nothing to quantize. */
    if (!tj_formats[layer->quantize_a].global_scale) product.a_global_scale = NULL;
    return product;
}

tilejit_status tj_projection_status(tj_projection projection, tilejit_status status) {
    static const struct {
        const char *key, *suffix;
    } keys[] = {
        {"b:", ":"}, {"b_", "_"}, {"bias", "_bias"}, {"a_global", "_a_global"}, {"scale_ub", "_scale_ub"}, {"", ": "},
    };
    if (status == TILEJIT_OK) return status;
    const char *cause = tilejit_last_error();
    int i = 0;
    while (strncmp(cause, keys[i].key, strlen(keys[i].key)) != 0) i++;
    return TJ_FAIL(status, "%s%s%s", tj_projection_names[projection], keys[i].suffix, cause + strlen(keys[i].key));
}

/* ---- The reference ---- */

/* -1 for a choice that is skipped. */
static int64_t expert_of(const tj_problem *layer, const tilejit_moe_args *args, int64_t choice) {
    const void *ids = tj_at(args->topk_ids, choice / layer->top_k * args->topk_ids_row_stride);
    const int64_t j = choice % layer->top_k;
    const int64_t id = args->topk_id_bytes == sizeof(int64_t) ? ((const int64_t *)ids)[j] : ((const int32_t *)ids)[j];
    return id >= 0 && id < layer->groups ? id : -1;
}

void tj_route_on_host(const tj_problem *layer, const tilejit_moe_args *args) {
    const tj_moe_workspace workspace = tj_moe_workspace_of(layer, args->m);
    int32_t *offsets = (int32_t *)tj_at(args->workspace, workspace.offsets);
    int32_t *rows = (int32_t *)tj_at(args->workspace, workspace.rows);
    const int64_t choices = rows_of(layer, args->m), row_bytes = tj_row_bytes(layer->a, layer->k);

    int32_t counts[TJ_MAX_GROUPS] = {0};
    for (int64_t choice = 0; choice < choices; choice++) {
        const int64_t expert = expert_of(layer, args, choice);
        rows[choice] = expert < 0 ? -1 : counts[expert]++;
    }
    offsets[0] = 0;
    for (int64_t expert = 0; expert < layer->groups; expert++) offsets[expert + 1] = offsets[expert] + counts[expert];
    for (int64_t choice = 0; choice < choices; choice++) {
        if (rows[choice] < 0) continue;
        rows[choice] += offsets[expert_of(layer, args, choice)];
        memcpy(tj_at(args->workspace, workspace.wide + rows[choice] * row_bytes),
               tj_at(args->a, choice / layer->top_k * args->a_row_stride), (size_t)row_bytes);
    }
}

double tj_choice_weight(const tilejit_moe_args *args, int64_t token, int64_t j) {
    const tilejit_format format = args->topk_weights_format;
    return tj_load_float(format,
                         tj_at(args->topk_weights, token * args->topk_weights_row_stride + tj_row_bytes(format, j)));
}

static void combine_on_host(const tj_problem *layer, const tilejit_moe_args *args) {
    const tj_moe_workspace workspace = tj_moe_workspace_of(layer, args->m);
    const int32_t *rows = (const int32_t *)tj_at(args->workspace, workspace.rows);
    const uint8_t *results = tj_at(args->workspace, workspace.wide);
    const int64_t size = tj_row_bytes(layer->out, 1);
    for (int64_t token = 0; token < args->m; token++, rows += layer->top_k)
        for (int64_t column = 0; column < layer->k; column++) {
            const void *residual = tj_at(args->residual, token * args->residual_row_stride + column * size);
            double sum = residual ? tj_load_float(layer->out, residual) : 0;
            for (int64_t j = 0; j < layer->top_k; j++)
                if (rows[j] >= 0)
                    sum += tj_choice_weight(args, token, j) *
                           tj_load_float(layer->out, results + (rows[j] * layer->k + column) * size);
            tj_store_float(layer->out, sum, tj_at(args->out, token * args->out_row_stride + column * size));
        }
}

static tilejit_status run_on_host(const tj_problem *layer, const tilejit_moe_args *args) {
    tj_route_on_host(layer, args);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        const tj_problem product = tj_projection_problem(layer, projection);
        const tilejit_gemm gemm = tj_gemm_of(&product);
        const tilejit_gemm_args product_args = tj_projection_arguments(layer, args, projection);
        TJ_TRY(tj_projection_status(projection, tilejit_reference_gemm(&gemm, &product_args)));
    }
    combine_on_host(layer, args);
    return TILEJIT_OK;
}

tilejit_status tilejit_reference_moe(const tilejit_moe *moe, const tilejit_moe_args *args) {
    tj_problem layer;
    tilejit_moe_args checked;
    TJ_TRY(tj_problem_from_moe(moe, &layer));
    TJ_TRY(tj_moe_arguments(&layer, args, &checked));
    if (!checked.m || !layer.k) return TILEJIT_OK;

    checked.workspace_bytes = (size_t)tj_moe_workspace_of(&layer, checked.m).bytes;
    checked.workspace = calloc(checked.workspace_bytes, 1);
    if (!checked.workspace) return TJ_OUT_OF_MEMORY();
    const tilejit_status status = run_on_host(&layer, &checked);
    free(checked.workspace);
    return status;
}

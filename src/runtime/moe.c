/* tilejit_execute_moe: route, the two products, and combine; or two kernels that do it all for very few tokens. */
#include "runtime/gemm.h"

#include "codegen/few_tokens.h"
#include "templates/moe/moe_parameters.h"

_Static_assert((int)TJ_MOE_MOST_EXPERTS == (int)TJ_MAX_GROUPS, "route has a counter for each expert");

static tj_moe_parameters parameters_of(const tj_problem *layer, const tilejit_moe_args *args) {
    const tj_moe_workspace workspace = tj_moe_workspace_of(layer, args->m);
    unsigned char *base = args->workspace;
    static const int weight_types[TJ_TYPE_COUNT] = {
        [TJ_BF16] = TJ_WEIGHTS_BF16, [TJ_F16] = TJ_WEIGHTS_F16, [TJ_F32] = TJ_WEIGHTS_F32};
    return (tj_moe_parameters){
        .tokens = args->a,
        .ids = args->topk_ids,
        .weights = args->topk_weights,
        .out = args->out,
        .token_stride = args->a_row_stride,
        .id_row_stride = args->topk_ids_row_stride,
        .weight_row_stride = args->topk_weights_row_stride,
        .out_stride = args->out_row_stride,
        .residual = args->residual,
        .residual_stride = args->residual_row_stride,
        .offsets = (int *)(base + workspace.offsets),
        .rows = (int *)(base + workspace.rows),
        .sources = (int *)(base + workspace.sources),
        .wide = base + workspace.wide,
        .m = (unsigned)args->m,
        .k = (unsigned)layer->k,
        .top_k = (unsigned)layer->top_k,
        .experts = (unsigned)layer->groups,
        .id_bytes = (int)args->topk_id_bytes,
        .weight_type = weight_types[tj_formats[args->topk_weights_format].element],
    };
}

typedef struct layer_call {
    const tilejit_plan *plan;
    const tj_loaded_recipe *loaded;
    const tilejit_moe_args *args;
    tj_moe_parameters parameters;
    tilejit_gemm_args products[TJ_PROJECTION_COUNT]; /* checked, and with the tokens where the caller has them */
    void *stream;
} layer_call;

static const tj_problem *product_of(const layer_call *call, tj_projection projection) {
    return &call->plan->projections[projection]->problem;
}

static tilejit_status check_products(layer_call *call) {
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        const tilejit_gemm_args given = tj_projection_arguments(&call->plan->problem, call->args, projection);
        TJ_TRY(tj_projection_status(
            projection, tj_gemm_arguments(product_of(call, projection), &given, &call->products[projection])));
    }
    call->products[TJ_GATE_UP].a = call->args->a;
    call->products[TJ_GATE_UP].a_row_stride = call->args->a_row_stride;
    return TILEJIT_OK;
}

static tilejit_status launch(const layer_call *call, tj_role role, tj_grid grid, void **parameters) {
    return tj_launch(call->plan->context, call->loaded, role, grid, parameters, call->stream);
}

/* ---- Very few tokens ---- */

static bool takes_two_launches(const layer_call *call) {
    const tj_recipe *recipe = &call->loaded->recipe;
    return tj_serves_few_tokens(recipe) &&
           tj_product_is_aligned(product_of(call, TJ_GATE_UP), &recipe->method, &call->products[TJ_GATE_UP]) &&
           tj_product_is_aligned(product_of(call, TJ_DOWN), &recipe->method, &call->products[TJ_DOWN]);
}

static tilejit_status launch_for_few(layer_call *call, tj_role role, tj_projection projection) {
    tj_tile tile = call->loaded->recipe.tile;
    const tj_grid grid = tj_few_tokens_grid(&call->plan->problem, projection, call->args->m,
                                            tj_context_sms(call->plan->context), &tile.split);
    tj_product product = tj_describe_product(product_of(call, projection), &tile, &call->loaded->recipe.method,
                                             &call->products[projection]);
    return launch(call, role, grid, (void *[]){&product, &call->parameters});
}

/* ---- Any number ---- */

static tilejit_status launch_route(layer_call *call) {
    /* Every block reads every id, so there is at most one to an SM. */
    const int64_t choices = call->args->m * call->plan->problem.top_k;
    call->parameters.choices_per_block = (unsigned)tj_ceil_div(choices, tj_context_sms(call->plan->context));
    const tj_grid grid = {.blocks = tj_ceil_div(choices, call->parameters.choices_per_block)};
    return launch(call, TJ_ROLE_ROUTE, grid, (void *[]){&call->parameters});
}

static tilejit_status launch_product(const layer_call *call, tj_projection projection, tj_product_setting setting) {
    const tilejit_gemm_args args = setting.sources
                                       ? call->products[projection]
                                       : tj_projection_arguments(&call->plan->problem, call->args, projection);
    return tj_projection_status(projection,
                                tj_execute_product(call->plan->projections[projection], &args, setting, call->stream));
}

static tilejit_status launch_combine(layer_call *call) {
    const tj_problem *layer = &call->plan->problem;
    const int64_t pieces = tj_row_bytes(layer->out, layer->k) / TJ_MOE_PIECE;
    const int64_t blocks = tj_ceil_div(pieces, call->loaded->recipe.kernels[TJ_ROLE_COMBINE].resources.threads);
    call->parameters.blocks_per_token = (unsigned)blocks;
    return launch(call, TJ_ROLE_COMBINE, (tj_grid){.blocks = call->args->m * blocks}, (void *[]){&call->parameters});
}

static tilejit_status launch_all(layer_call *call) {
    TJ_TRY(check_products(call));
    if (takes_two_launches(call)) {
        TJ_TRY(launch_for_few(call, TJ_ROLE_FEW_GATE_UP, TJ_GATE_UP));
        return launch_for_few(call, TJ_ROLE_FEW_DOWN, TJ_DOWN);
    }

    if (!tj_product_gathers(call->plan->projections[TJ_GATE_UP], &call->products[TJ_GATE_UP]))
        call->parameters.sources = NULL;
    TJ_TRY(launch_route(call));
    TJ_TRY(launch_product(call, TJ_GATE_UP,
                          (tj_product_setting){.sources = call->parameters.sources, .a_rows = call->args->m}));
    /* A grouped product lets the next kernel start only once `route` has ended. One of no columns is not launched. */
    TJ_TRY(launch_product(call, TJ_DOWN, (tj_product_setting){.offsets_settled = call->plan->problem.n > 0}));
    return launch_combine(call);
}

tilejit_status tilejit_execute_moe(const tilejit_plan *plan, const tilejit_moe_args *args, void *stream) {
    if (!plan) return TJ_INVALID("plan: it is NULL");
    tilejit_moe_args checked;
    const tj_loaded_recipe *loaded = NULL;
    TJ_TRY(tj_moe_arguments(&plan->problem, args, &checked));
    TJ_TRY(tj_execute_begin(plan, TJ_OP_MOE, checked.m, checked.workspace, checked.workspace_bytes, &loaded));
    if (!loaded || plan->problem.k == 0) return TILEJIT_OK;

    bool pushed = false;
    TJ_TRY(tj_context_enter(plan->context, &pushed));
    layer_call call = {plan, loaded, &checked, parameters_of(&plan->problem, &checked), .stream = stream};
    const tilejit_status status = launch_all(&call);
    tj_context_leave(pushed);
    return status;
}

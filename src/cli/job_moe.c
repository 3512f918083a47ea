/* An expert layer on tensors: tokens, their choices and two projections in; `out` out. */
#include "cli/job.h"

typedef struct projection_tensors {
    tj_operand_tensors b;
    tj_tensor a_global_scale, scale_ub;
} projection_tensors;

static tilejit_status find_projection(const tj_job *job, tj_projection projection, projection_tensors *found) {
#define NAMES(suffix)                                                                                                  \
    { [TJ_GATE_UP] = "gate_up" suffix, [TJ_DOWN] = "down" suffix }
    const struct {
        const char *names[TJ_PROJECTION_COUNT];
        tj_tensor *tensor;
    } wanted[] = {
        {NAMES(""), &found->b.elements},        {NAMES("_scale"), &found->b.scales},
        {NAMES("_zero"), &found->b.zeros},      {NAMES("_global_scale"), &found->b.global_scale},
        {NAMES("_bias"), &found->b.bias},       {NAMES("_a_global_scale"), &found->a_global_scale},
        {NAMES("_scale_ub"), &found->scale_ub},
    };
#undef NAMES
    for (int i = 0; i < TJ_COUNT(wanted); i++)
        TJ_TRY(tj_safetensors_find(job->input, wanted[i].names[projection], wanted[i].tensor));
    if (job->weights) {
        const tj_tensor own_bias = found->b.bias;
        found->b = job->weights[projection];
        if (!found->b.bias.present) found->b.bias = own_bias;
    }
    return TILEJIT_OK;
}

static tilejit_status find_matrix(const tj_job *job, const char *name, tj_tensor *tensor) {
    TJ_TRY(tj_safetensors_find(job->input, name, tensor));
    if (!tensor->present) return TJ_TENSOR_INVALID(tensor, "the file has no such tensor, and an expert layer needs it");
    if (tensor->shape.rank < 2) return TJ_TENSOR_INVALID(tensor, "expected a row for each token");
    return TILEJIT_OK;
}

/* Settles all that the tokens and their choices show. */
static tilejit_status bind_tokens(tj_job *job, tj_tensor *a) {
    tj_problem *layer = &job->problem;
    tj_tensor ids, weights;
    TJ_TRY(find_matrix(job, "a", a));
    TJ_TRY(find_matrix(job, "topk_ids", &ids));
    TJ_TRY(find_matrix(job, "topk_weights", &weights));
    if (!tj_is_16_bit(tj_format_of_dtype(a->dtype))) return TJ_TENSOR_INVALID(a, "expected BF16 or F16");
    if (ids.dtype != TJ_DTYPE_I32 && ids.dtype != TJ_DTYPE_I64) return TJ_TENSOR_INVALID(&ids, "expected I32 or I64");
    TJ_TRY(tj_job_settle_format("a", &(tj_operand_tensors){.elements = *a}, &layer->a));

    const tj_shape tokens = tj_shape_drop(a->shape, 1);
    TJ_TRY(tj_tensor_expect_shape(&ids, tj_shape_append(tokens, tj_size_from_end(ids.shape, 1))));
    TJ_TRY(tj_tensor_expect_shape(&weights, ids.shape));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_M, &layer->m, a, tj_shape_count(tokens)));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_K, &layer->k, a, tj_size_from_end(a->shape, 1)));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_TOP_K, &layer->top_k, &ids, tj_size_from_end(ids.shape, 1)));

    tilejit_moe_args *args = &job->moe;
    *args = (tilejit_moe_args){.size = sizeof *args,
                               .m = layer->m,
                               .topk_id_bytes = tj_dtypes[ids.dtype].bytes,
                               .gate_limit = job->limits.gate,
                               .up_limit = job->limits.up};
    TJ_TRY(tj_job_read(job, a, (void *)&args->a));
    TJ_TRY(tj_job_read(job, &ids, (void *)&args->topk_ids));
    return tj_job_read_floats(job, &weights, (void *)&args->topk_weights);
}

static tilejit_status bind_projection(tj_job *job, tj_projection projection, const projection_tensors *in) {
    const tj_problem product = tj_projection_problem(&job->problem, projection);
    const int64_t bytes = tj_row_bytes(product.b, product.k);
    const bool transposed = tj_weights_of(&product).b_layout == TILEJIT_WEIGHTS_KN;
    TJ_TRY(tj_tensor_expect_shape(
        &in->b.elements,
        (tj_shape){3, {product.groups, transposed ? bytes : product.n, transposed ? product.n : bytes}}));
    tilejit_gemm_args *args = &job->projections[projection];
    TJ_TRY(tj_job_bind_weights(job, &product, &in->b, args));
    TJ_TRY(tj_job_read_scalar(job, &in->a_global_scale, (void *)&args->a_global_scale));
    return tj_job_read_scalar(job, &in->scale_ub, (void *)&args->scale_ub);
}

/* The projections share these keys. One scale to a row of each is the only way for their group sizes to differ. */
static tilejit_status settle_group_keys(tj_job *job, const tj_operand_tensors *gate_up,
                                        const tj_operand_tensors *down) {
    tj_problem *layer = &job->problem;
    if (!tj_has_group_size(layer->b)) return TILEJIT_OK;
    if (down->scales.dtype != gate_up->scales.dtype)
        return TJ_TENSOR_INVALID(&down->scales, "expected the type of %s", gate_up->scales.name);
    if (down->zeros.present != gate_up->zeros.present)
        return TJ_TENSOR_INVALID(down->zeros.present ? &down->zeros : &gate_up->zeros,
                                 "both projections need zero points, or neither");
    if (!layer->group_size && tj_size_from_end(gate_up->scales.shape, 1) == 1 &&
        tj_size_from_end(down->scales.shape, 1) == 1)
        layer->group_size = TJ_WHOLE_ROW;
    return tj_job_settle_group_keys(job, gate_up, layer->b, layer->k);
}

static tilejit_status bind_moe(tj_job *job) {
    tj_problem *layer = &job->problem;
    tj_tensor a;
    projection_tensors in[TJ_PROJECTION_COUNT] = {0};
    TJ_TRY(bind_tokens(job, &a));
    TJ_TRY(tj_job_settle_layouts(job));
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        TJ_TRY(find_projection(job, projection, &in[projection]));
        TJ_TRY(tj_job_settle_format("b", &in[projection].b, &layer->b));
    }

    const tj_tensor *gate_up = &in[TJ_GATE_UP].b.elements;
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_GROUPS, &layer->groups, gate_up, tj_size_from_end(gate_up->shape, 3)));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_N, &layer->n, gate_up,
                         tj_size_from_end(gate_up->shape, layer->b_layout == TILEJIT_WEIGHTS_KN ? 1 : 2)));
    TJ_TRY(settle_group_keys(job, &in[TJ_GATE_UP].b, &in[TJ_DOWN].b));
    TJ_TRY(tj_problem_normalize(layer));
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++)
        TJ_TRY(bind_projection(job, projection, &in[projection]));
    return tj_job_bind_out(job, a.shape, (void *)&job->moe.out, (void *)&job->moe.residual);
}

static tilejit_moe_args arguments_of(const tj_job *job, tj_job_workspace workspace) {
    tilejit_moe_args args = job->moe;
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++)
        tj_set_projection(&args, projection, &job->projections[projection]);
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    return args;
}

static tilejit_status reference_moe(const tj_job *job) {
    const tilejit_moe moe = tj_moe_of(&job->problem);
    const tilejit_moe_args args = arguments_of(job, (tj_job_workspace){0});
    return tilejit_reference_moe(&moe, &args);
}

static tilejit_status plan_moe(const tj_job *job, tilejit_context *context, const tilejit_plan_options *options,
                               tilejit_plan **plan) {
    const tilejit_moe moe = tj_moe_of(&job->problem);
    return tilejit_plan_moe(context, &moe, options, plan);
}

static tilejit_status execute_moe(const tj_job *job, const tilejit_plan *plan, tj_job_workspace workspace) {
    const tilejit_moe_args args = arguments_of(job, workspace);
    return tilejit_execute_moe(plan, &args, NULL);
}

const tj_operation tj_moe_operation = {bind_moe, reference_moe, plan_moe, execute_moe};

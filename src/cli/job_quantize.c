/* A quantizer on tensors: `x` in; `q`, `scale` and any `global_scale` out. And the reverse. */
#include "cli/job.h"

#include <inttypes.h>

/* `source` is x or q, with rows of `k` elements. */
static tilejit_status settle_sizes(tj_job *job, const tj_tensor *source, int64_t k) {
    tj_problem *problem = &job->problem;
    const int64_t batch = tj_shape_count(tj_shape_drop(source->shape, 2));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_BATCH, &problem->batch, source, batch));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_M, &problem->m, source, batch ? tj_size_from_end(source->shape, 2) : 0));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_K, &problem->k, source, k));
    TJ_TRY(tj_problem_normalize(problem));
    job->quantize = (tilejit_quantize_args){.size = sizeof job->quantize, .m = problem->m};
    return TILEJIT_OK;
}

static tj_shape shape_of_q(const tj_problem *problem, tj_shape x) {
    return tj_shape_append(tj_shape_drop(x, 1), tj_row_bytes(problem->to, tj_padded_k(problem)));
}

static tilejit_status settle_problem(tj_job *job, const tj_tensor *x) {
    tj_problem *problem = &job->problem;
    if (!x->present) return TJ_TENSOR_INVALID(x, "the file has no such tensor, and a quantizer needs it");
    const tilejit_format type = tj_format_of_dtype(x->dtype);
    if (!type || !x->shape.rank) return TJ_TENSOR_INVALID(x, "expected rows of BF16, F16 or F32");
    if (problem->a && problem->a != type)
        return TJ_TENSOR_INVALID(x, "a word says a=%s. Leave the word out.", tj_formats[problem->a].name);
    problem->a = type;
    return settle_sizes(job, x, tj_size_from_end(x->shape, 1));
}

static tilejit_status bind_valid_rows(tj_job *job, const tj_tensor *x) {
    tj_tensor counts;
    TJ_TRY(tj_safetensors_find(job->input, "valid_rows", &counts));
    if (!counts.present) return TILEJIT_OK;
    const int64_t matrices = tj_shape_count(tj_shape_drop(x->shape, 2));
    if ((counts.dtype != TJ_DTYPE_I32 && counts.dtype != TJ_DTYPE_I64) || tj_shape_count(counts.shape) != matrices)
        return TJ_TENSOR_INVALID(&counts, "expected an I32 or I64 for each of x's %" PRId64 " matrices", matrices);
    job->quantize.valid_rows_bytes = tj_dtypes[counts.dtype].bytes;
    return tj_job_read(job, &counts, (void *)&job->quantize.valid_rows);
}

static tilejit_status bind_scalar(tj_job *job, const char *name, const float **pointer) {
    tj_tensor scalar;
    TJ_TRY(tj_safetensors_find(job->input, name, &scalar));
    return tj_job_read_scalar(job, &scalar, (void *)pointer);
}

static tj_shape shape_of_scales(const tj_problem *problem, tj_shape x) {
    if (problem->a_scales == TILEJIT_SCALES_ROWS) return tj_job_scale_shape(problem, problem->to, tj_shape_drop(x, 1));
    const tj_scale_layout *layout = &tj_scale_layouts[problem->a_scales];
    const tj_shape rows = tj_shape_append(tj_shape_drop(x, 2), tj_round_up(problem->m, layout->pad_rows));
    return tj_shape_append(rows, tj_round_up(tj_scale_columns(problem->to, problem->k), layout->pad_columns));
}

static tilejit_status bind_quantize(tj_job *job) {
    const tj_problem *problem = &job->problem;
    tilejit_quantize_args *args = &job->quantize;
    tj_tensor x;
    TJ_TRY(tj_safetensors_find(job->input, "x", &x));
    TJ_TRY(settle_problem(job, &x));

    TJ_TRY(tj_job_read(job, &x, (void *)&args->x));
    TJ_TRY(bind_scalar(job, "global_scale", &args->global_scale));
    TJ_TRY(bind_scalar(job, "scale_ub", &args->scale_ub));
    TJ_TRY(bind_valid_rows(job, &x));

    const tj_dtype elements = tj_dtype_of_elements(problem->to);
    const tj_dtype scales =
        problem->b_scale_type ? tj_dtype_of_elements(problem->b_scale_type) : tj_dtype_of_scales(problem->to);
    TJ_TRY(tj_job_write(job, "q", elements, shape_of_q(problem, x.shape), (void *)&args->q));
    if (tj_formats[problem->to].scale)
        TJ_TRY(tj_job_write(job, "scale", scales, shape_of_scales(problem, x.shape), (void *)&args->scale));
    if (!tj_formats[problem->to].global_scale) return TILEJIT_OK;
    TJ_TRY(tj_job_write(job, "global_scale", TJ_DTYPE_F32, (tj_shape){0}, (void *)&args->global_scale_out));
    /* Without elements, no kernel writes it. */
    *args->global_scale_out = args->global_scale ? *args->global_scale : 1;
    return TILEJIT_OK;
}

static tilejit_status bind_dequantize(tj_job *job) {
    tj_problem *problem = &job->problem;
    tilejit_quantize_args *args = &job->quantize;
    if (problem->out)
        return TJ_INVALID("out: a is x's type in both directions. Use a=%s.", tj_formats[problem->out].name);
    if (!problem->a) problem->a = TILEJIT_BF16;
    tj_operand_tensors q = {0};
    TJ_TRY(tj_safetensors_find(job->input, "q", &q.elements));
    TJ_TRY(tj_safetensors_find(job->input, "scale", &q.scales));
    TJ_TRY(tj_safetensors_find(job->input, "zero", &q.zeros));
    TJ_TRY(tj_safetensors_find(job->input, "global_scale", &q.global_scale));
    TJ_TRY(tj_job_settle_format("to", &q, &problem->to));
    const int64_t k = tj_elements_in(tj_size_from_end(q.elements.shape, 1), problem->to);
    TJ_TRY(tj_job_settle_group_keys(job, &q, problem->to, k));
    TJ_TRY(settle_sizes(job, &q.elements, k));
    TJ_TRY(tj_tensor_expect_shape(&q.elements, shape_of_q(problem, q.elements.shape)));

    const tj_shape rows = tj_shape_drop(q.elements.shape, 1);
    TJ_TRY(tj_job_read(job, &q.elements, (void *)&args->q));
    TJ_TRY(tj_job_bind_scales(job, problem, &q.scales, problem->to, problem->a_scales, rows, (void *)&args->scale,
                              &args->scale_batch_stride));
    TJ_TRY(tj_job_bind_zeros(job, &q, (void *)&args->zero));
    TJ_TRY(tj_job_read_scalar(job, &q.global_scale, (void *)&args->global_scale));
    return tj_job_write(job, "x", tj_dtype_of_elements(problem->a), tj_shape_append(rows, k), (void *)&args->x);
}

static bool quantizes(const tj_job *job) { return job->problem.op == TJ_OP_QUANTIZE; }

static tilejit_status bind_quantizer(tj_job *job) {
    if (job->weights) return TJ_INVALID("--weight: a quantizer takes no weights. Put its tensors in --in.");
    if (job->limits.gate != 0 || job->limits.up != 0)
        return TJ_INVALID("gate_limit, up_limit: a quantizer has no epilogue to take them.");
    return quantizes(job) ? bind_quantize(job) : bind_dequantize(job);
}

static tilejit_status reference_quantize(const tj_job *job) {
    const tilejit_quantize quantize = tj_quantize_of(&job->problem);
    return (quantizes(job) ? tilejit_reference_quantize : tilejit_reference_dequantize)(&quantize, &job->quantize);
}

static tilejit_status plan_quantize(const tj_job *job, tilejit_context *context, const tilejit_plan_options *options,
                                    tilejit_plan **plan) {
    const tilejit_quantize quantize = tj_quantize_of(&job->problem);
    return (quantizes(job) ? tilejit_plan_quantize : tilejit_plan_dequantize)(context, &quantize, options, plan);
}

static tilejit_status execute_quantize(const tj_job *job, const tilejit_plan *plan, tj_job_workspace workspace) {
    tilejit_quantize_args args = job->quantize;
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    return (quantizes(job) ? tilejit_execute_quantize : tilejit_execute_dequantize)(plan, &args, NULL);
}

const tj_operation tj_quantize_operation = {bind_quantizer, reference_quantize, plan_quantize, execute_quantize};

/* A product of tensors: a and b with their scales, a bias, a residual and the groups' rows in; `out` out. */
#include "cli/job.h"

#include <inttypes.h>

/* ---- Sizes ---- */

static tilejit_status expect_matrices(const tj_tensor *elements) {
    if (elements->shape.rank == 2 || elements->shape.rank == 3) return TILEJIT_OK;
    return TJ_TENSOR_INVALID(elements, "expected a matrix, or a batch of matrices");
}

static tilejit_status settle_groups(tj_job *job, const tj_tensor *a, const tj_tensor *b, const tj_tensor *offsets) {
    TJ_TRY(expect_matrices(a));
    TJ_TRY(expect_matrices(b));
    const int64_t matrices = tj_size_from_end(b->shape, 3);
    if (!matrices) return TJ_TENSOR_INVALID(b, "holds no matrix");
    if (offsets->present) {
        if (a->shape.rank != 2) return TJ_TENSOR_INVALID(a, "with offsets, expected one matrix of all groups' rows");
        if (offsets->dtype != TJ_DTYPE_I32) return TJ_TENSOR_INVALID(offsets, "expected the type I32");
        TJ_TRY(tj_tensor_expect_shape(offsets, (tj_shape){1, {tj_min(matrices, INT64_MAX - 1) + 1}}));
    } else if (b->shape.rank == 3 && tj_size_from_end(a->shape, 3) != matrices) {
        return TJ_TENSOR_INVALID(
            b, "holds %" PRId64 " matrices, so a needs as many, or `offsets` to share out its rows", matrices);
    }
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_GROUPS, &job->problem.groups, b, offsets->present ? matrices : 0));
    return tj_job_settle(job, TJ_PROBLEM_BATCH, &job->problem.batch, b, offsets->present ? 1 : matrices);
}

static tilejit_status settle_mask(tj_job *job, const tj_tensor *a, const tj_tensor *b, const tj_tensor *counts) {
    if (job->problem.masked && !counts->present)
        return TJ_TENSOR_INVALID(counts, "the file has no such tensor, and masked=yes needs it");
    if (!counts->present) return TILEJIT_OK;
    if (tj_pattern_has(job->words, TJ_PROBLEM_MASKED) && !job->problem.masked)
        return TJ_TENSOR_INVALID(counts, "a word says masked=no. Leave the word out.");
    if (a->shape.rank != 3 || b->shape.rank != 3)
        return TJ_TENSOR_INVALID(counts, "it is for an a and a b that are both batches of matrices");
    if (counts->dtype != TJ_DTYPE_I32) return TJ_TENSOR_INVALID(counts, "expected the type I32");
    job->problem.masked = true;
    return tj_tensor_expect_shape(counts, (tj_shape){1, {job->problem.batch}});
}

static tilejit_status settle_sizes(tj_job *job, const tj_tensor *a, const tj_tensor *b) {
    tj_problem *problem = &job->problem;
    const bool transposed = problem->b_layout == TILEJIT_WEIGHTS_KN;
    const int64_t a_k = tj_elements_in(tj_size_from_end(a->shape, 1), problem->a);
    const int64_t b_k = tj_elements_in(tj_size_from_end(b->shape, transposed ? 2 : 1), problem->b);
    if (a_k != b_k) return TJ_TENSOR_INVALID(b, "has K = %" PRId64 ", but a has K = %" PRId64, b_k, a_k);

    int64_t m = tj_size_from_end(a->shape, 2);
    if (a->shape.rank > b->shape.rank) {
        /* Matrices of a that all meet one b are the rows of one product. */
        if (tj_has_block_scales(problem->a) && problem->a_scales)
            return TJ_TENSOR_INVALID(b, "one b serves a batch of a only with a_scales=rows");
        m = tj_shape_count(tj_shape_drop(a->shape, 1));
    }
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_M, &problem->m, a, m));
    TJ_TRY(tj_job_settle(job, TJ_PROBLEM_N, &problem->n, b, tj_size_from_end(b->shape, transposed ? 1 : 2)));
    return tj_job_settle(job, TJ_PROBLEM_K, &problem->k, a, a_k);
}

/* ---- Binding ---- */

typedef struct inputs {
    tj_operand_tensors a, b;
    tj_tensor offsets, counts, scale_ub;
} inputs;

static tilejit_status find_inputs(const tj_job *job, inputs *found) {
    const struct {
        const char *name;
        tj_tensor *tensor;
        bool of_weights;
    } wanted[] = {
        {"a", &found->a.elements, false},
        {"a_scale", &found->a.scales, false},
        {"a_global_scale", &found->a.global_scale, false},
        {"scale_ub", &found->scale_ub, false},
        {"offsets", &found->offsets, false},
        {"counts", &found->counts, false},
        {"bias", &found->b.bias, false},
        {"b", &found->b.elements, true},
        {"b_scale", &found->b.scales, true},
        {"b_zero", &found->b.zeros, true},
        {"b_global_scale", &found->b.global_scale, true},
    };
    for (int i = 0; i < TJ_COUNT(wanted); i++)
        if (!job->weights || !wanted[i].of_weights)
            TJ_TRY(tj_safetensors_find(job->input, wanted[i].name, wanted[i].tensor));
    if (job->weights) {
        const tj_tensor own_bias = found->b.bias;
        found->b = *job->weights;
        if (!found->b.bias.present) found->b.bias = own_bias;
    }
    return TILEJIT_OK;
}

static tilejit_status bind_inputs(tj_job *job, const inputs *in) {
    const tj_problem *problem = &job->problem;
    tilejit_gemm_args *args = &job->gemm;
    const tj_shape a_rows = tj_shape_drop(in->a.elements.shape, 1);

    TJ_TRY(tj_job_read(job, &in->a.elements, (void *)&args->a));
    TJ_TRY(tj_job_bind_scales(job, problem, &in->a.scales, problem->a, problem->a_scales, a_rows,
                              (void *)&args->a_scale, &args->a_scale_batch_stride));
    TJ_TRY(tj_job_read_scalar(job, &in->a.global_scale, (void *)&args->a_global_scale));
    TJ_TRY(tj_job_read_scalar(job, &in->scale_ub, (void *)&args->scale_ub));
    TJ_TRY(tj_job_bind_weights(job, problem, &in->b, args));
    TJ_TRY(tj_job_read(job, &in->counts, (void *)&args->counts));
    return tj_job_read(job, &in->offsets, (void *)&args->offsets);
}

static tilejit_status bind_gemm(tj_job *job) {
    tj_problem *problem = &job->problem;
    if (problem->to) return TJ_INVALID("to: a product writes no quantized format. Add op=quantize, or use out=.");
    inputs in = {0};
    TJ_TRY(find_inputs(job, &in));
    TJ_TRY(tj_job_settle_layouts(job));
    TJ_TRY(tj_job_settle_format("a", &in.a, &problem->a));
    TJ_TRY(tj_job_settle_format("b", &in.b, &problem->b));
    TJ_TRY(settle_groups(job, &in.a.elements, &in.b.elements, &in.offsets));
    TJ_TRY(settle_mask(job, &in.a.elements, &in.b.elements, &in.counts));
    TJ_TRY(settle_sizes(job, &in.a.elements, &in.b.elements));
    TJ_TRY(tj_job_settle_group_keys(job, &in.b, problem->b, problem->k));
    TJ_TRY(tj_problem_normalize(problem));

    job->gemm = (tilejit_gemm_args){
        .size = sizeof job->gemm, .m = problem->m, .gate_limit = job->limits.gate, .up_limit = job->limits.up};
    TJ_TRY(bind_inputs(job, &in));
    const tj_shape out = tj_shape_append(tj_shape_drop(in.a.elements.shape, 1), tj_out_columns(problem));
    return tj_job_bind_out(job, out, (void *)&job->gemm.out, (void *)&job->gemm.residual);
}

/* ---- Running ---- */

static tilejit_status reference_gemm(const tj_job *job) {
    const tilejit_gemm gemm = tj_gemm_of(&job->problem);
    return tilejit_reference_gemm(&gemm, &job->gemm);
}

static tilejit_status plan_gemm(const tj_job *job, tilejit_context *context, const tilejit_plan_options *options,
                                tilejit_plan **plan) {
    const tilejit_gemm gemm = tj_gemm_of(&job->problem);
    return tilejit_plan_gemm(context, &gemm, options, plan);
}

static tilejit_status execute_gemm(const tj_job *job, const tilejit_plan *plan, tj_job_workspace workspace) {
    tilejit_gemm_args args = job->gemm;
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    return tilejit_execute_gemm(plan, &args, NULL);
}

const tj_operation tj_gemm_operation = {bind_gemm, reference_gemm, plan_gemm, execute_gemm};

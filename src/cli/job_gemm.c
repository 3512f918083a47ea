/* A product of tensors: a and b with their scales, a bias and offsets in; `out` out. */
#include "cli/job.h"

#include <inttypes.h>

/* ---- Formats ---- */

static bool can_hold(const tj_operand_tensors *operand, tilejit_format format) {
    return tj_holds_elements(operand->elements.dtype, format) &&
           (!tj_is_quantized(format) || tj_holds_scales(operand->scales.dtype, format));
}

tilejit_status tj_job_settle_format(const char *key, const tj_operand_tensors *operand, tilejit_format *format) {
    const tj_tensor *elements = &operand->elements;
    if (!elements->present)
        return TJ_TENSOR_INVALID(elements, "the file has no such tensor, and the operation needs it");
    if (*format && operand->format && *format != operand->format)
        return TJ_TENSOR_INVALID(elements, "holds %s weights, but a word says %s=%s. Leave the word out.",
                                 tj_formats[operand->format].name, key, tj_formats[*format].name);
    if (!*format) *format = operand->format;
    if (!*format) {
        int matches = 0;
        for (int other = TILEJIT_NO_FORMAT + 1; other < TJ_FORMAT_COUNT; other++) {
            if (!can_hold(operand, (tilejit_format)other)) continue;
            *format = (tilejit_format)other;
            matches++;
        }
        if (matches != 1)
            return TJ_TENSOR_INVALID(elements, "its format is not clear from its type and %s. Give %s=FORMAT.",
                                     operand->scales.name, key);
    }

    const char *name = tj_formats[*format].name;
    if (!tj_holds_elements(elements->dtype, *format))
        return TJ_TENSOR_INVALID(elements, "%s=%s needs elements of type %s%s", key, name,
                                 tj_dtypes[tj_dtype_of_elements(*format)].name,
                                 tj_is_float(elements->dtype) ? ". quantize_a= or op=quantize quantizes these." : "");
    if (!can_hold(operand, *format))
        return TJ_TENSOR_INVALID(&operand->scales, "%s=%s needs this tensor, with scales of type %s", key, name,
                                 tj_dtypes[tj_dtype_of_scales(*format)].name);
    return TILEJIT_OK;
}

tilejit_status tj_job_settle_layouts(tj_job *job) {
    if (!job->weights) return TILEJIT_OK;
    const bool asked = job->problem.b_scales && tj_pattern_has(job->words, TJ_PROBLEM_B_SCALES);
    if (asked || job->problem.b_layout)
        return TJ_INVALID("%s: a checkpoint's weights are nk, with rows scales. Leave the word out.",
                          asked ? "b_scales" : "b_layout");
    job->problem.b_scales = TILEJIT_SCALES_ROWS;
    return TILEJIT_OK;
}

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

tilejit_status tj_job_bind_scales(tj_job *job, const tj_tensor *scales, tilejit_format format,
                                  tilejit_scale_layout layout, tj_shape rows, int64_t k, void *pointer,
                                  int64_t *batch_stride) {
    if (tj_has_row_scales(format)) {
        if (!tj_shape_equal(scales->shape, tj_shape_append(rows, 1))) TJ_TRY(tj_tensor_expect_shape(scales, rows));
        return tj_job_read_floats(job, scales, pointer);
    }
    if (!tj_has_block_scales(format)) return TILEJIT_OK;
    if (layout == TILEJIT_SCALES_ROWS) {
        TJ_TRY(tj_tensor_expect_shape(scales, tj_shape_append(rows, tj_scale_columns(format, k))));
    } else if (tj_shape_count(rows)) {
        /* Some producers pad further than the layout needs, so the buffer's length gives the spacing. */
        const int64_t matrices = tj_shape_count(tj_shape_drop(rows, 1));
        const int64_t least = tj_scale_bytes(format, layout, tj_size_from_end(rows, 1), k);
        *batch_stride = scales->bytes / matrices;
        if (*batch_stride < least || scales->bytes % matrices)
            return TJ_TENSOR_INVALID(scales, "%s scales need %" PRId64 " equal parts of at least %" PRId64 " bytes",
                                     tj_scale_layouts[layout].name, matrices, least);
    }
    return tj_job_read(job, scales, pointer);
}

/* The strides that spread a tensor over b's matrices and rows, as NumPy would broadcast it. */
static tilejit_status broadcast(const tj_problem *product, const tj_tensor *tensor, tj_shape shape,
                                int64_t element_bytes, int64_t *row_stride, int64_t *batch_stride) {
    const int64_t rows = tj_size_from_end(shape, 1), matrices = tj_size_from_end(shape, 2);
    if (shape.rank > 2 || (rows != 1 && rows != product->n) || (matrices != 1 && matrices != tj_b_matrices(product)))
        return TJ_TENSOR_INVALID(tensor, "does not broadcast to b's [%" PRId64 ", %" PRId64 "] matrices and rows",
                                 tj_b_matrices(product), product->n);
    *row_stride = rows > 1 ? element_bytes : 0;
    *batch_stride = matrices > 1 ? rows * element_bytes : 0;
    return TILEJIT_OK;
}

static tilejit_status bind_global_scale(tj_job *job, const tj_problem *product, const tj_operand_tensors *b,
                                        tilejit_gemm_args *args) {
    if (job->weights && b->global_scale.present) {
        args->b_global_scale_row_stride = sizeof(float);
        args->b_global_scale_batch_stride = product->n * (int64_t)sizeof(float);
        return tj_job_read_global_scale(job, b, product->epilogue, (void *)&args->b_global_scale);
    }
    tj_shape shape = b->global_scale.shape;
    /* A value for each row may come as a column. */
    if (b->elements.shape.rank == 2 && tj_size_from_end(shape, 1) == 1) shape = tj_shape_drop(shape, 1);
    TJ_TRY(broadcast(product, &b->global_scale, shape, sizeof(float), &args->b_global_scale_row_stride,
                     &args->b_global_scale_batch_stride));
    return tj_job_read_floats(job, &b->global_scale, (void *)&args->b_global_scale);
}

static tilejit_status bind_bias(tj_job *job, const tj_problem *product, const tj_tensor *bias,
                                tilejit_gemm_args *args) {
    if (!bias->present) return TILEJIT_OK;
    if (tj_size_from_end(bias->shape, 1) != product->n)
        return TJ_TENSOR_INVALID(bias, "expected a value for each of b's %" PRId64 " rows", product->n);
    const tilejit_format native = tj_format_of_dtype(bias->dtype);
    args->bias_format = native ? native : TILEJIT_F32;
    int64_t row_stride = 0;
    TJ_TRY(broadcast(product, bias, bias->shape, tj_row_bytes(args->bias_format, 1), &row_stride,
                     &args->bias_batch_stride));
    return native ? tj_job_read(job, bias, (void *)&args->bias) : tj_job_read_floats(job, bias, (void *)&args->bias);
}

tilejit_status tj_job_bind_weights(tj_job *job, const tj_problem *product, const tj_operand_tensors *b,
                                   tilejit_gemm_args *args) {
    const tj_shape rows = tj_shape_append(tj_shape_drop(b->elements.shape, 2), product->n);
    TJ_TRY(tj_job_read(job, &b->elements, (void *)&args->b));
    TJ_TRY(tj_job_bind_scales(job, &b->scales, product->b, tj_weights_of(product).b_scales, rows, product->k,
                              (void *)&args->b_scale, &args->b_scale_batch_stride));
    if (product->prepare) TJ_TRY(tj_job_add_preparation(job, product, args));
    TJ_TRY(bind_global_scale(job, product, b, args));
    return bind_bias(job, product, &b->bias, args);
}

typedef struct inputs {
    tj_operand_tensors a, b;
    tj_tensor offsets, scale_ub;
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
        {"bias", &found->b.bias, false},
        {"b", &found->b.elements, true},
        {"b_scale", &found->b.scales, true},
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
    TJ_TRY(tj_job_bind_scales(job, &in->a.scales, problem->a, problem->a_scales, a_rows, problem->k,
                              (void *)&args->a_scale, &args->a_scale_batch_stride));
    TJ_TRY(tj_job_read_scalar(job, &in->a.global_scale, (void *)&args->a_global_scale));
    TJ_TRY(tj_job_read_scalar(job, &in->scale_ub, (void *)&args->scale_ub));
    TJ_TRY(tj_job_bind_weights(job, problem, &in->b, args));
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
    TJ_TRY(settle_sizes(job, &in.a.elements, &in.b.elements));
    TJ_TRY(tj_problem_normalize(problem));

    job->gemm = (tilejit_gemm_args){
        .size = sizeof job->gemm, .m = problem->m, .gate_limit = job->limits.gate, .up_limit = job->limits.up};
    TJ_TRY(bind_inputs(job, &in));
    const tj_shape out = tj_shape_append(tj_shape_drop(in.a.elements.shape, 1), tj_out_columns(problem));
    return tj_job_write(job, "out", tj_dtype_of_elements(problem->out), out, (void *)&job->gemm.out);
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

#include "cli/job.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void tj_job_free(tj_job *job) {
    for (int i = 0; i < job->count; i++) free(job->bindings[i].owned);
    job->count = 0;
}

tilejit_status tj_job_settle(const tj_job *job, tj_problem_key key, int64_t *size, const tj_tensor *source,
                             int64_t found) {
    if (tj_pattern_has(job->words, key) && *size != found)
        return TJ_TENSOR_INVALID(source, "gives %s=%" PRId64 ", but a word says %" PRId64 ". Leave the word out.",
                                 tj_name_at(&tj_problem_keys, (int)key), found, *size);
    *size = found;
    return TILEJIT_OK;
}

/* Takes `owned`, which replaces the tensor's data unless it is NULL. */
static tilejit_status add_binding(tj_job *job, tj_tensor tensor, void *owned, bool written, void *pointer) {
    if (job->count == TJ_MAX_BINDINGS) {
        free(owned);
        return TJ_INVALID("an operation has at most %d tensors", TJ_MAX_BINDINGS);
    }
    if (owned) tensor.data = owned;
    memcpy(pointer, (const void *)&tensor.data, sizeof tensor.data);
    job->bindings[job->count++] = (tj_binding){tensor, pointer, owned, written};
    return TILEJIT_OK;
}

/* Gives `tensor` a type and the bytes that go with it, and returns that many zeros. */
static void *allocate(tj_tensor *tensor, tj_dtype dtype) {
    const int64_t count = tj_shape_count(tensor->shape);
    tensor->dtype = dtype;
    if (count < 0 || !tj_multiply(count, tj_dtypes[dtype].bytes, &tensor->bytes)) return NULL;
    return calloc((size_t)tj_max(tensor->bytes, 1), 1);
}

tilejit_status tj_job_read(tj_job *job, const tj_tensor *tensor, void *pointer) {
    if (!tensor->present) return TILEJIT_OK;
    /* Older writers do not align their tensors. */
    if ((uintptr_t)tensor->data % (uintptr_t)tj_dtypes[tensor->dtype].bytes == 0)
        return add_binding(job, *tensor, NULL, false, pointer);
    tj_tensor aligned = *tensor;
    void *copy = allocate(&aligned, tensor->dtype);
    if (!copy) return TJ_OUT_OF_MEMORY();
    memcpy(copy, tensor->data, (size_t)tensor->bytes);
    return add_binding(job, aligned, copy, false, pointer);
}

tilejit_status tj_job_read_floats(tj_job *job, const tj_tensor *tensor, void *pointer) {
    if (!tensor->present) return TILEJIT_OK;
    if (!tj_is_float(tensor->dtype)) return TJ_TENSOR_INVALID(tensor, "expected a floating-point type, such as F32");
    tj_tensor converted = *tensor;
    float *values = allocate(&converted, TJ_DTYPE_F32);
    if (!values) return TJ_OUT_OF_MEMORY();
    for (int64_t i = 0, count = tj_shape_count(tensor->shape); i < count; i++)
        values[i] = (float)tj_tensor_float(tensor, i);
    return add_binding(job, converted, values, false, pointer);
}

tilejit_status tj_job_read_global_scale(tj_job *job, const tj_operand_tensors *weights, tilejit_epilogue epilogue,
                                        void *pointer) {
    tj_tensor spread = weights->global_scale;
    spread.shape = tj_shape_drop(weights->elements.shape, 1);
    float *multipliers = allocate(&spread, TJ_DTYPE_F32);
    if (!multipliers) return TJ_OUT_OF_MEMORY();
    TJ_TRY(add_binding(job, spread, multipliers, false, pointer));
    return tj_operand_spread_global_scale(weights, epilogue, multipliers);
}

tilejit_status tj_job_read_scalar(tj_job *job, const tj_tensor *tensor, void *pointer) {
    if (!tensor->present) return TILEJIT_OK;
    if (tj_shape_count(tensor->shape) != 1)
        return TJ_TENSOR_INVALID(tensor, "expected one value, of the shape [] or [1]");
    TJ_TRY(tj_job_read_floats(job, tensor, pointer));
    const double scale = tj_tensor_float(tensor, 0);
    if (scale >= FLT_MIN && scale <= FLT_MAX) return TILEJIT_OK;
    return TJ_TENSOR_INVALID(tensor, "it is %g. It must be positive, finite, and in F32's normal range.", scale);
}

tilejit_status tj_job_write(tj_job *job, const char *name, tj_dtype dtype, tj_shape shape, void *pointer) {
    tj_tensor output = {.name = name, .shape = shape, .present = true};
    void *zeros = allocate(&output, dtype);
    return zeros ? add_binding(job, output, zeros, true, pointer) : TJ_OUT_OF_MEMORY();
}

tilejit_status tj_job_bind_out(tj_job *job, tj_shape shape, void *out, void *residual) {
    const tj_dtype dtype = tj_dtype_of_elements(job->problem.out);
    tj_tensor added;
    TJ_TRY(tj_safetensors_find(job->input, "residual", &added));
    if (job->problem.residual && !added.present)
        return TJ_TENSOR_INVALID(&added, "the file has no such tensor, and residual=yes needs it");
    if (added.present && added.dtype != dtype)
        return TJ_TENSOR_INVALID(&added, "expected the output's type, %s", tj_dtypes[dtype].name);
    if (added.present) TJ_TRY(tj_tensor_expect_shape(&added, shape));
    TJ_TRY(tj_job_read(job, &added, residual));
    job->problem.residual = added.present && job->problem.op == TJ_OP_GEMM;
    return tj_job_write(job, "out", dtype, shape, out);
}

tilejit_status tj_job_add_preparation(tj_job *job, const tj_problem *product, tilejit_gemm_args *args) {
    tj_preparation *added = &job->preparations[job->preparation_count++];
    *added = (tj_preparation){.weights = tj_weights_of(product), .product = args};
    TJ_TRY(tilejit_prepared_bytes(&added->weights, &added->bytes));
    tj_tensor buffer = {.name = "prepared", .shape = {1, {added->bytes}}, .present = true};
    void *zeros = allocate(&buffer, TJ_DTYPE_U8);
    return zeros ? add_binding(job, buffer, zeros, false, (void *)&added->buffer) : TJ_OUT_OF_MEMORY();
}

static tilejit_status prepare(const tj_preparation *one, tilejit_context *context) {
    const tilejit_prepare_args args = {.size = sizeof args,
                                       .b = (void *)one->product->b,
                                       .b_scale = (void *)one->product->b_scale,
                                       .b_scale_batch_stride = one->product->b_scale_batch_stride,
                                       .prepared = one->buffer,
                                       .prepared_bytes = one->bytes,
                                       .b_zero = (void *)one->product->b_zero};
    one->product->b = one->buffer;
    if (!context) return tilejit_reference_prepare(&one->weights, &args);
    tilejit_plan *plan = NULL;
    TJ_TRY(tilejit_plan_prepare(context, &one->weights, NULL, &plan));
    const tilejit_status status = tilejit_execute_prepare(plan, &args, NULL);
    tilejit_plan_destroy(plan);
    return status;
}

tilejit_status tj_job_prepare(tj_job *job, tilejit_context *context) {
    for (int i = 0; i < job->preparation_count; i++) TJ_TRY(prepare(&job->preparations[i], context));
    return TILEJIT_OK;
}

/* One operation on the tensors of files: its problem, its arguments, and the memory behind each of their pointers. */
#pragma once

#include "codegen/workload.h"
#include "format/moe.h"
#include "model/layer.h"

/* A tensor, and the pointer among the job's arguments that a device is to aim at its own copy of it. */
typedef struct tj_binding {
    tj_tensor tensor; /* its data is aligned, and the pointer starts out aimed at it */
    void *pointer;
    void *owned; /* the data, where the job allocated it */
    bool written;
} tj_binding;

enum { TJ_MAX_BINDINGS = 24 };

/* Weights that are prepared before the operation runs. */
typedef struct tj_preparation {
    tilejit_weights weights;
    tilejit_gemm_args *product; /* its b is the original until then */
    void *buffer;
    int64_t bytes;
} tj_preparation;

/* Points into itself, so it is never copied. */
typedef struct tj_job {
    const tj_pattern *words;
    const tj_safetensors *input;
    const tj_operand_tensors *weights; /* from a checkpoint, one for each product; NULL to take them from `input` */

    tj_limits limits; /* from words; 0 where there is none */

    tj_problem problem;
    tilejit_gemm_args gemm;
    tilejit_quantize_args quantize;
    tilejit_moe_args moe;
    tilejit_gemm_args projections[TJ_PROJECTION_COUNT]; /* the rest of `moe` */
    tj_binding bindings[TJ_MAX_BINDINGS];
    int count;
    tj_preparation preparations[TJ_PROJECTION_COUNT];
    int preparation_count;
} tj_job;

typedef struct tj_job_workspace {
    void *data;
    size_t bytes;
} tj_job_workspace;

typedef struct tj_operation {
    /* `problem` holds the words. Completes it from the tensors, checks those, and binds them and the outputs. */
    tilejit_status (*bind)(tj_job *job);
    tilejit_status (*reference)(const tj_job *job);
    tilejit_status (*plan)(const tj_job *job, tilejit_context *context, const tilejit_plan_options *options,
                           tilejit_plan **plan);
    tilejit_status (*execute)(const tj_job *job, const tilejit_plan *plan, tj_job_workspace workspace);
} tj_operation;

extern const tj_operation tj_gemm_operation, tj_quantize_operation, tj_moe_operation;

/* Prepares what a bound job has to: in `context`, once the bindings are on its device, or with NULL on the CPU. */
tilejit_status tj_job_prepare(tj_job *job, tilejit_context *context);

/* Runs a bound job on a GPU, and leaves the results in the outputs' host memory. `tile_file` may be NULL. */
tilejit_status tj_job_run_on_gpu(tj_job *job, const tj_operation *operation, int device, const char *tile_file);
void tj_job_free(tj_job *job);

/* ---- For `bind`. `pointer` is the address of one in the job's arguments; an absent tensor leaves it NULL. ---- */

/* Sets a size of the problem to what `source` shows, unless a word says otherwise. */
tilejit_status tj_job_settle(const tj_job *job, tj_problem_key key, int64_t *size, const tj_tensor *source,
                             int64_t found);

tilejit_status tj_job_read(tj_job *job, const tj_tensor *tensor, void *pointer);

/* Binds a tensor of any floating-point type as fp32 values. */
tilejit_status tj_job_read_floats(tj_job *job, const tj_tensor *tensor, void *pointer);

/* The same for one scale, which must be positive and finite. */
tilejit_status tj_job_read_scalar(tj_job *job, const tj_tensor *tensor, void *pointer);

/* Binds a checkpoint's global scale as an fp32 multiplier for each row of each matrix. */
tilejit_status tj_job_read_global_scale(tj_job *job, const tj_operand_tensors *weights, tilejit_epilogue epilogue,
                                        void *pointer);

/* Adds an output, which starts as zeros. */
tilejit_status tj_job_write(tj_job *job, const char *name, tj_dtype dtype, tj_shape shape, void *pointer);

/* Adds the output `out`, and binds the input's `residual`, which must be like it. */
tilejit_status tj_job_bind_out(tj_job *job, tj_shape shape, void *out, void *residual);

/* Has the product's weights prepared, into a buffer that is bound as a tensor is. */
tilejit_status tj_job_add_preparation(tj_job *job, const tj_problem *product, tilejit_gemm_args *args);

/* ---- For operations on quantized tensors ---- */

/* The format is the one that a word gives, or else the only one that the types allow. */
tilejit_status tj_job_settle_format(const char *key, const tj_operand_tensors *operand, tilejit_format *format);

/* Settles group_size, b_scale_type and zeros from an operand with rows of `k` elements, if its format has them. */
tilejit_status tj_job_settle_group_keys(tj_job *job, const tj_operand_tensors *operand, tilejit_format format,
                                        int64_t k);

/* Of the scales of one of the problem's operands, in `rows`. The argument `rows` is the operand's shape without K. */
tj_shape tj_job_scale_shape(const tj_problem *problem, tilejit_format format, tj_shape rows);

/* Sets `batch_stride` for swizzled scales. */
tilejit_status tj_job_bind_scales(tj_job *job, const tj_problem *problem, const tj_tensor *scales,
                                  tilejit_format format, tilejit_scale_layout layout, tj_shape rows, void *pointer,
                                  int64_t *batch_stride);

/* Takes an operand whose scales are bound. */
tilejit_status tj_job_bind_zeros(tj_job *job, const tj_operand_tensors *operand, void *pointer);

/* Refuses layouts that a checkpoint's weights cannot have. */
tilejit_status tj_job_settle_layouts(tj_job *job);

/* Binds b, whose elements have the product's sizes, with its scales, zero points and bias. */
tilejit_status tj_job_bind_weights(tj_job *job, const tj_problem *product, const tj_operand_tensors *b,
                                   tilejit_gemm_args *args);

#include "format/arguments.h"

#include "format/matrix.h"
#include "support/sized.h"

#include <float.h>
#include <inttypes.h>

/* One dimension of an array. A list of them runs from the innermost outwards. */
typedef struct dimension {
    const char *name; /* of its stride, after the array's name */
    int64_t count, *stride;
} dimension;

enum { MOST_DIMENSIONS = 4 };

/* It lets the spans of all dimensions be added without a check. */
#define MOST_SPAN (INT64_MAX / (2 * (int64_t)MOST_DIMENSIONS))

/* `run` contiguous bytes of elements that each have `alignment` bytes, repeated along the dimensions. */
typedef struct array {
    const char *name;
    const void *data;
    int64_t alignment, run;
    bool written;
} array;

static inline int64_t alignment_of(tilejit_format format) { return (tj_element_bits(format) + 7) / 8; }

static inline tilejit_status check_address(const char *name, const void *data, int64_t alignment) {
    if ((uintptr_t)data & (uintptr_t)(alignment - 1))
        return TJ_INVALID("%s: the address is not a multiple of its element's %" PRId64 " bytes", name, alignment);
    return TILEJIT_OK;
}

static tilejit_status refuse_stride(const char *array_name, const char *name, int64_t stride, int64_t alignment) {
    if (stride < 0)
        return TJ_INVALID("%s_%s_stride: %" PRId64 " is negative. Copy the array first.", array_name, name, stride);
    if (stride & (alignment - 1))
        return TJ_INVALID("%s_%s_stride: %" PRId64 " is not a multiple of the element's %" PRId64
                          " bytes. Strides are in bytes.",
                          array_name, name, stride, alignment);
    return TJ_INVALID("%s_%s_stride: with %" PRId64 " bytes the array is larger than any memory", array_name, name,
                      stride);
}

/* Yields the bytes that the dimension spans. */
static inline tilejit_status check_stride(const char *array_name, const char *name, int64_t count, int64_t stride,
                                          int64_t alignment, int64_t *span) {
    if (stride < 0 || (stride & (alignment - 1)) || !tj_multiply(count, stride, span) || *span > MOST_SPAN)
        return refuse_stride(array_name, name, stride, alignment);
    return TILEJIT_OK;
}

/* No byte is written twice if each stride steps over all that the smaller strides reach. */
static inline tilejit_status check_disjoint(const array *out, const dimension *dimensions, int count) {
    for (int i = 0; i < count; i++) {
        if (dimensions[i].count < 2) continue;
        const int64_t stride = *dimensions[i].stride;
        int64_t reach = out->run;
        for (int j = 0; j < count; j++)
            if (j != i && *dimensions[j].stride <= stride) reach += (dimensions[j].count - 1) * *dimensions[j].stride;
        if (stride < reach)
            return TJ_INVALID("%s_%s_stride: %" PRId64 " bytes make the output overlap itself. Use %" PRId64
                              " or more; strides are in bytes.",
                              out->name, dimensions[i].name, stride, reach);
    }
    return TILEJIT_OK;
}

static inline tilejit_status check_array(array operand, const dimension *dimensions, int count) {
    bool empty = operand.run == 0;
    int64_t packed = operand.run;
    for (int i = 0; i < count; i++) {
        const dimension *next = &dimensions[i];
        const int64_t given = *next->stride;
        if (given == 0 || next->count < 2) *next->stride = packed;
        TJ_TRY(check_stride(operand.name, next->name, next->count, *next->stride, operand.alignment, &packed));
        /* A lone row's stride may be anything, but a sound one spaces the matrices as it would with more rows. */
        if (next->count == 1 && given > packed && given <= MOST_SPAN && given % operand.alignment == 0) packed = given;
        empty |= next->count == 0;
    }
    if (empty) return TILEJIT_OK;
    if (!operand.data) return TJ_INVALID("%s: the pointer is NULL", operand.name);
    TJ_TRY(check_address(operand.name, operand.data, operand.alignment));
    return operand.written ? check_disjoint(&operand, dimensions, count) : TILEJIT_OK;
}

typedef struct matrices {
    int64_t count, rows;
    int64_t *row_stride, *batch_stride;
} matrices;

static inline tilejit_status check_matrices(array operand, matrices shape) {
    const dimension dimensions[] = {{"row", shape.rows, shape.row_stride}, {"batch", shape.count, shape.batch_stride}};
    return check_array(operand, dimensions, TJ_COUNT(dimensions));
}

/* Fills in the alignment and run of `scales`. */
static inline tilejit_status check_scales(const tj_problem *problem, array scales, matrices shape,
                                          tilejit_format format, tilejit_scale_layout layout) {
    scales.alignment = tj_max(tj_scale_size(format), 1);
    scales.run = tj_scale_row_bytes_in(problem, format);
    shape.rows = tj_scale_row_count(format, shape.rows);
    if (layout != TILEJIT_SCALES_ROWS) {
        const tj_scale_layout *padding = &tj_scale_layouts[layout];
        scales.run = tj_round_up(scales.run, padding->pad_columns);
        shape.rows = tj_round_up(shape.rows, padding->pad_rows);
        if (*shape.row_stride && *shape.row_stride != scales.run)
            return TJ_INVALID("%s_row_stride: %s scales have no row stride. Leave it 0.", scales.name, padding->name);
    }
    return check_matrices(scales, shape);
}

/* Fills in the alignment and run of `zeros`. */
static inline tilejit_status check_zeros(const tj_problem *problem, array zeros, matrices shape) {
    if (!problem->zeros) {
        *shape.row_stride = *shape.batch_stride = 0;
        return zeros.data ? TJ_INVALID("%s: the problem has no zero points. Set zeros.", zeros.name) : TILEJIT_OK;
    }
    zeros.alignment = 1;
    zeros.run = tj_zero_row_bytes(problem);
    return check_matrices(zeros, shape);
}

static inline tilejit_status check_m(const tj_problem *problem, int64_t m) {
    if (m == 0 || (m >= problem->m_first && m <= problem->m)) return TILEJIT_OK;
    return TJ_INVALID("m: %" PRId64 " is outside the planned %" PRId64 "..%" PRId64 ". Widen min_m and max_m.", m,
                      problem->m_first, problem->m);
}

/* Scales that have M as their innermost dimension. */
static tilejit_status check_scales_by_columns(const tj_problem *problem, tilejit_gemm_args *args) {
    if (!tj_has_f32_block_scales(problem->a))
        return TJ_INVALID("a_scale_column_stride: %s has no block scales in fp32. Leave it 0.",
                          tj_formats[problem->a].name);
    const dimension dimensions[] = {{"row", args->m, &args->a_scale_row_stride},
                                    {"column", tj_scale_columns(problem->a, problem->k), &args->a_scale_column_stride},
                                    {"batch", problem->batch, &args->a_scale_batch_stride}};
    return check_array((array){"a_scale", args->a_scale, sizeof(float), sizeof(float), false}, dimensions,
                       TJ_COUNT(dimensions));
}

static tilejit_status check_a(const tj_problem *problem, tilejit_gemm_args *args) {
    TJ_TRY(check_matrices((array){"a", args->a, alignment_of(problem->a), tj_row_bytes(problem->a, problem->k), false},
                          (matrices){problem->batch, args->m, &args->a_row_stride, &args->a_batch_stride}));
    if (!tj_has_row_scales(problem->quantize_a)) args->scale_ub = NULL;
    if (problem->batch_invariant && tj_formats[problem->quantize_a].global_scale && !args->a_global_scale && args->m)
        return TJ_INVALID("a_global_scale: batch_invariant needs one for quantize_a=%s, since one that is computed "
                          "depends on every row. Give a calibrated one.",
                          tj_formats[problem->quantize_a].name);
    TJ_TRY(check_address("a_global_scale", args->a_global_scale, sizeof(float)));
    TJ_TRY(check_address("scale_ub", args->scale_ub, sizeof(float)));
    if (!args->a_scale_column_stride) args->a_scale_column_stride = sizeof(float);
    if (args->a_scale_column_stride != sizeof(float)) return check_scales_by_columns(problem, args);
    if (tj_formats[problem->a].scale)
        return check_scales(problem, (array){.name = "a_scale", .data = args->a_scale},
                            (matrices){problem->batch, args->m, &args->a_scale_row_stride, &args->a_scale_batch_stride},
                            problem->a, problem->a_scales);
    args->a_scale = NULL;
    args->a_scale_row_stride = args->a_scale_batch_stride = 0;
    return TILEJIT_OK;
}

/* Weights that are not prepared. Of `args`, only b, b_scale, b_zero and their strides count. */
static inline tilejit_status check_weights(const tj_problem *problem, bool written, tilejit_gemm_args *args) {
    const int64_t count = tj_b_matrices(problem), n = problem->n, bytes = tj_row_bytes(problem->b, problem->k);
    const bool transposed = tj_weight_layouts[problem->b_layout].transposed;
    TJ_TRY(check_matrices((array){"b", args->b, 1, transposed ? n : bytes, written},
                          (matrices){count, transposed ? bytes : n, &args->b_row_stride, &args->b_batch_stride}));
    TJ_TRY(check_zeros(problem, (array){.name = "b_zero", .data = args->b_zero, .written = written},
                       (matrices){count, n, &args->b_zero_row_stride, &args->b_zero_batch_stride}));
    if (!tj_formats[problem->b].scale) {
        args->b_scale = NULL;
        args->b_scale_row_stride = args->b_scale_batch_stride = 0;
    }
    return check_scales(problem, (array){.name = "b_scale", .data = args->b_scale, .written = written},
                        (matrices){count, n, &args->b_scale_row_stride, &args->b_scale_batch_stride}, problem->b,
                        problem->b_scales);
}

static tilejit_status check_prepared(const char *name, const void *data, int64_t bytes) {
    if (!data && bytes) return TJ_INVALID("%s: the pointer is NULL", name);
    if ((uintptr_t)data % TJ_PREPARED_CHUNK)
        return TJ_INVALID("%s: a prepared buffer must be aligned to %d bytes", name, TJ_PREPARED_CHUNK);
    return TILEJIT_OK;
}

static tilejit_status open_prepared(const tj_problem *problem, tilejit_gemm_args *args) {
    const tj_prepared layout = tj_prepared_of(problem);
    TJ_TRY(check_prepared("b", args->b, layout.bytes));
    args->b_row_stride = layout.row_bytes;
    args->b_batch_stride = problem->n * layout.row_bytes;
    args->b_scale = tj_at(args->b, layout.scales);
    /* Of block scales, the stride is from strip to strip. */
    args->b_scale_row_stride =
        tj_has_block_scales(problem->b) ? layout.scale_rows * TJ_PREPARED_CHUNK : layout.scale_row_bytes;
    args->b_scale_batch_stride = layout.scale_rows * layout.scale_row_bytes;
    args->b_zero = problem->zeros ? tj_at(args->b, layout.zeros) : NULL;
    args->b_zero_row_stride = problem->n * TJ_PREPARED_CHUNK;
    args->b_zero_batch_stride = problem->n * layout.zero_row_bytes;
    return TILEJIT_OK;
}

static tilejit_status check_b(const tj_problem *problem, tilejit_gemm_args *args) {
    const int64_t count = tj_b_matrices(problem), n = problem->n;
    TJ_TRY(problem->prepare ? open_prepared(problem, args) : check_weights(problem, false, args));
    if (!args->b_global_scale) {
        args->b_global_scale_row_stride = args->b_global_scale_batch_stride = 0;
        return TILEJIT_OK;
    }
    int64_t span = 0;
    TJ_TRY(check_stride("b_global_scale", "row", n, args->b_global_scale_row_stride, sizeof(float), &span));
    TJ_TRY(check_stride("b_global_scale", "batch", count, args->b_global_scale_batch_stride, sizeof(float), &span));
    return check_address("b_global_scale", args->b_global_scale, sizeof(float));
}

static tilejit_status check_bias(const tj_problem *problem, tilejit_gemm_args *args) {
    if (!args->bias || !args->bias_format) args->bias_format = problem->out;
    if (!args->bias) args->bias_batch_stride = 0;
    if ((unsigned)args->bias_format >= TJ_FORMAT_COUNT || tj_is_quantized(args->bias_format))
        return TJ_INVALID("bias_format: a bias is bf16, f16 or f32");
    const int64_t alignment = alignment_of(args->bias_format);
    int64_t span = 0;
    TJ_TRY(check_stride("bias", "batch", tj_b_matrices(problem), args->bias_batch_stride, alignment, &span));
    return check_address("bias", args->bias, alignment);
}

/* `usual` is the epilogue's own limit, or 0 if it has none. */
static inline tilejit_status check_limit(const char *name, tilejit_epilogue epilogue, float usual, float *limit) {
    if (*limit == 0) {
        *limit = usual;
        return TILEJIT_OK;
    }
    if (usual == 0)
        return TJ_INVALID("%s: the epilogue %s takes no limits. Leave it out.", name, tj_epilogues[epilogue].name);
    if (*limit >= FLT_MIN && *limit <= FLT_MAX) return TILEJIT_OK;
    return TJ_INVALID("%s: it is %g. It must be positive, finite, and in f32's normal range.", name, *limit);
}

static inline tilejit_status check_limits(tilejit_epilogue epilogue, float *gate, float *up) {
    TJ_TRY(check_limit("gate_limit", epilogue, tj_epilogues[epilogue].limits.gate, gate));
    return check_limit("up_limit", epilogue, tj_epilogues[epilogue].limits.up, up);
}

static tilejit_status check_routed_rows(const tj_problem *problem, const tilejit_gemm_args *args) {
    if (args->offsets && !problem->groups) return TJ_INVALID("offsets: the product has no groups. Set groups.");
    if (!args->offsets && problem->groups && args->m) return TJ_INVALID("offsets: a grouped product needs them");
    if (args->counts && !problem->masked) return TJ_INVALID("counts: the product is not masked. Set masked.");
    if (!args->counts && problem->masked && args->m) return TJ_INVALID("counts: a masked product needs them");
    if (problem->masked && args->m * problem->batch > TJ_MAX_DIMENSION)
        return TJ_INVALID("m: a masked product's m · batch is above %" PRId64 " rows", TJ_MAX_DIMENSION);
    TJ_TRY(check_address("offsets", args->offsets, sizeof(int32_t)));
    return check_address("counts", args->counts, sizeof(int32_t));
}

/* `out` has been checked, and has `out_shape`. */
static tilejit_status check_residual(const void *residual, matrices shape, array out, matrices out_shape) {
    TJ_TRY(check_matrices((array){"residual", residual, out.alignment, out.run, false}, shape));
    const bool same_rows = shape.rows < 2 || *shape.row_stride == *out_shape.row_stride;
    const bool same_matrices = shape.count < 2 || *shape.batch_stride == *out_shape.batch_stride;
    if (residual != out.data || (same_rows && same_matrices)) return TILEJIT_OK;
    return TJ_INVALID("residual: it has out's address but other strides. Give it the same.");
}

tilejit_status tj_gemm_arguments(const tj_problem *problem, const tilejit_gemm_args *given, tilejit_gemm_args *args) {
    if (problem->op != TJ_OP_GEMM) return TJ_INVALID("plan: it is not a product's. Make it with tilejit_plan_gemm.");
    TJ_TRY(tj_sized_copy("tilejit_gemm_args", given, args, sizeof *args));
    if (args->flags & ~(uint32_t)TILEJIT_WEIGHTS_SETTLED)
        return TJ_INVALID("flags: 0x%" PRIx32 " has a flag that is newer than this library", args->flags);
    TJ_TRY(check_m(problem, args->m));
    TJ_TRY(check_a(problem, args));
    TJ_TRY(check_b(problem, args));
    TJ_TRY(check_bias(problem, args));
    TJ_TRY(check_limits(problem->epilogue, &args->gate_limit, &args->up_limit));
    TJ_TRY(check_routed_rows(problem, args));

    const int64_t element = alignment_of(problem->out);
    const array out = {"out", args->out, element, tj_out_columns(problem) * element, true};
    const matrices shape = {problem->batch, args->m, &args->out_row_stride, &args->out_batch_stride};
    TJ_TRY(check_matrices(out, shape));
    if (!args->residual) return TILEJIT_OK;
    if (!problem->residual) return TJ_INVALID("residual: the product was planned without one. Set residual there too.");
    return check_residual(args->residual,
                          (matrices){problem->batch, args->m, &args->residual_row_stride, &args->residual_batch_stride},
                          out, shape);
}

static bool is_within(const void *address, const void *buffer, int64_t bytes) {
    return (uintptr_t)address - (uintptr_t)buffer < (uintptr_t)bytes;
}

tilejit_status tj_prepare_arguments(const tj_problem *problem, tj_direction direction,
                                    const tilejit_prepare_args *given, tilejit_prepare_args *args) {
    if (problem->op != TJ_OP_PREPARE)
        return TJ_INVALID("plan: it does not prepare. Make it with tilejit_plan_prepare.");
    TJ_TRY(tj_sized_copy("tilejit_prepare_args", given, args, sizeof *args));
    const tj_problem original = tj_unprepared(problem);
    tilejit_gemm_args weights = {.b = args->b,
                                 .b_row_stride = args->b_row_stride,
                                 .b_batch_stride = args->b_batch_stride,
                                 .b_scale = args->b_scale,
                                 .b_scale_row_stride = args->b_scale_row_stride,
                                 .b_scale_batch_stride = args->b_scale_batch_stride,
                                 .b_zero = args->b_zero,
                                 .b_zero_row_stride = args->b_zero_row_stride,
                                 .b_zero_batch_stride = args->b_zero_batch_stride};
    TJ_TRY(check_weights(&original, direction == TJ_UNPREPARE, &weights));
    args->b_row_stride = weights.b_row_stride;
    args->b_batch_stride = weights.b_batch_stride;
    args->b_scale_row_stride = weights.b_scale_row_stride;
    args->b_scale_batch_stride = weights.b_scale_batch_stride;
    args->b_zero_row_stride = weights.b_zero_row_stride;
    args->b_zero_batch_stride = weights.b_zero_batch_stride;

    const int64_t bytes = tj_prepared_of(problem).bytes;
    TJ_TRY(check_prepared("prepared", args->prepared, bytes));
    if (args->prepared_bytes < bytes)
        return TJ_INVALID("prepared_bytes: these weights need %" PRId64 ", not %" PRId64
                          ". Ask tilejit_prepared_bytes.",
                          bytes, args->prepared_bytes);
    if (is_within(args->b, args->prepared, bytes) || is_within(weights.b_scale, args->prepared, bytes) ||
        is_within(args->b_zero, args->prepared, bytes))
        return TJ_INVALID("prepared: weights cannot be converted in place. Give another buffer.");
    return TILEJIT_OK;
}

static tilejit_status check_x(const tj_problem *problem, tilejit_quantize_args *args) {
    if (!args->inner_batch) args->inner_batch = problem->batch;
    if (args->inner_batch < 0 || problem->batch % args->inner_batch)
        return TJ_INVALID("inner_batch: %" PRId64 " does not divide the batch of %" PRId64, args->inner_batch,
                          problem->batch);
    const int64_t element = alignment_of(problem->a);
    const dimension dimensions[MOST_DIMENSIONS] = {
        {"element", problem->k, &args->x_element_stride},
        {"row", args->m, &args->x_row_stride},
        {"batch", args->inner_batch, &args->x_batch_stride},
        {"outer", problem->batch / args->inner_batch, &args->x_outer_stride},
    };
    return check_array((array){"x", args->x, element, element, problem->op == TJ_OP_DEQUANTIZE}, dimensions,
                       MOST_DIMENSIONS);
}

static tilejit_status check_quantizer_options(const tj_problem *problem, tilejit_quantize_args *args) {
    const tj_format *to = &tj_formats[problem->to];
    const bool quantizing = problem->op == TJ_OP_QUANTIZE;
    if (!to->global_scale) args->global_scale = NULL;
    if (!to->global_scale || !quantizing) args->global_scale_out = NULL;
    if (!tj_has_row_scales(problem->to) || !quantizing) args->scale_ub = NULL;
    if (!quantizing) args->valid_rows = NULL;

    if (quantizing && to->global_scale && !args->global_scale && !args->global_scale_out && args->m && problem->k)
        return TJ_INVALID("global_scale_out: the computed global scale needs a place. Give this or global_scale.");
    if (args->valid_rows && !tj_has_row_scales(problem->to))
        return TJ_INVALID("valid_rows: %s takes no jagged batch", to->name);
    if (!args->valid_rows_bytes) args->valid_rows_bytes = sizeof(int32_t);
    if (args->valid_rows_bytes != sizeof(int32_t) && args->valid_rows_bytes != sizeof(int64_t))
        return TJ_INVALID("valid_rows_bytes: a count has 4 or 8 bytes, not %" PRId64, args->valid_rows_bytes);

    TJ_TRY(check_address("global_scale", args->global_scale, sizeof(float)));
    TJ_TRY(check_address("global_scale_out", args->global_scale_out, sizeof(float)));
    TJ_TRY(check_address("scale_ub", args->scale_ub, sizeof(float)));
    return check_address("valid_rows", args->valid_rows, args->valid_rows_bytes);
}

tilejit_status tj_quantize_arguments(const tj_problem *problem, const tilejit_quantize_args *given,
                                     tilejit_quantize_args *args) {
    if (!problem->to) return TJ_INVALID("plan: it is not a quantizer's. Make it with tilejit_plan_quantize.");
    TJ_TRY(tj_sized_copy("tilejit_quantize_args", given, args, sizeof *args));
    TJ_TRY(check_m(problem, args->m));
    TJ_TRY(check_x(problem, args));

    const bool written = problem->op == TJ_OP_QUANTIZE;
    TJ_TRY(check_matrices((array){"q", args->q, 1, tj_row_bytes(problem->to, tj_padded_k(problem)), written},
                          (matrices){problem->batch, args->m, &args->q_row_stride, &args->q_batch_stride}));
    TJ_TRY(check_scales(problem, (array){.name = "scale", .data = args->scale, .written = written},
                        (matrices){problem->batch, args->m, &args->scale_row_stride, &args->scale_batch_stride},
                        problem->to, problem->a_scales));
    TJ_TRY(check_zeros(problem, (array){.name = "zero", .data = args->zero},
                       (matrices){problem->batch, args->m, &args->zero_row_stride, &args->zero_batch_stride}));
    return check_quantizer_options(problem, args);
}

static tilejit_status check_rows(array operand, int64_t rows, int64_t *row_stride) {
    return check_array(operand, &(dimension){"row", rows, row_stride}, 1);
}

static tilejit_status check_routing(const tj_problem *problem, tilejit_moe_args *args) {
    if (args->m * problem->top_k > TJ_MAX_DIMENSION)
        return TJ_INVALID("m: m · top_k is above %" PRId64 " rows. Split the call.", TJ_MAX_DIMENSION);
    if (!args->topk_id_bytes) args->topk_id_bytes = sizeof(int32_t);
    if (args->topk_id_bytes != sizeof(int32_t) && args->topk_id_bytes != sizeof(int64_t))
        return TJ_INVALID("topk_id_bytes: an id has 4 or 8 bytes, not %" PRId64, args->topk_id_bytes);
    if (!args->topk_weights_format) args->topk_weights_format = TILEJIT_F32;
    if ((unsigned)args->topk_weights_format >= TJ_FORMAT_COUNT || tj_is_quantized(args->topk_weights_format))
        return TJ_INVALID("topk_weights_format: the weights are f32, bf16 or f16");

    const int64_t id = args->topk_id_bytes, weight = alignment_of(args->topk_weights_format);
    TJ_TRY(check_rows((array){"topk_ids", args->topk_ids, id, problem->top_k * id, false}, args->m,
                      &args->topk_ids_row_stride));
    return check_rows((array){"topk_weights", args->topk_weights, weight, problem->top_k * weight, false}, args->m,
                      &args->topk_weights_row_stride);
}

tilejit_status tj_moe_arguments(const tj_problem *problem, const tilejit_moe_args *given, tilejit_moe_args *args) {
    if (problem->op != TJ_OP_MOE)
        return TJ_INVALID("plan: it is not an expert layer's. Make it with tilejit_plan_moe.");
    TJ_TRY(tj_sized_copy("tilejit_moe_args", given, args, sizeof *args));
    TJ_TRY(check_m(problem, args->m));
    TJ_TRY(check_routing(problem, args));
    TJ_TRY(check_limits(problem->epilogue, &args->gate_limit, &args->up_limit));
    const int64_t a = alignment_of(problem->a), element = alignment_of(problem->out);
    TJ_TRY(check_rows((array){"a", args->a, a, problem->k * a, false}, args->m, &args->a_row_stride));
    const array out = {"out", args->out, element, problem->k * element, true};
    TJ_TRY(check_rows(out, args->m, &args->out_row_stride));
    if (!args->residual) return TILEJIT_OK;
    int64_t no_batch_stride = 0;
    return check_residual(args->residual, (matrices){1, args->m, &args->residual_row_stride, &no_batch_stride}, out,
                          (matrices){1, args->m, &args->out_row_stride, &no_batch_stride});
}

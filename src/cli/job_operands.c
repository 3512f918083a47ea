/* What the operations on quantized tensors share: telling an operand's format, and binding its tensors. */
#include "cli/job.h"

#include <inttypes.h>

/* ---- Formats ---- */

static bool holds_scales(const tj_tensor *scales, tilejit_format format) {
    if (!tj_is_quantized(format)) return true;
    if (!tj_formats[format].scale) return !scales->present;
    if (tj_has_group_size(format)) return tj_is_16_bit(tj_format_of_dtype(scales->dtype));
    return tj_has_f32_block_scales(format) ? tj_is_float(scales->dtype) : tj_holds_scales(scales->dtype, format);
}

/* Whether the tensors may have this format though no word names it. Block scales in a float type look too much alike.
 */
static bool suggests(const tj_operand_tensors *operand, tilejit_format format) {
    const tj_tensor *elements = &operand->elements;
    if (!tj_holds_elements(elements->dtype, format) || !holds_scales(&operand->scales, format)) return false;
    if (!tj_is_quantized(format) || tj_has_fp4_elements(format)) return true;
    if (tj_has_row_scales(format))
        return tj_shape_count(operand->scales.shape) == tj_shape_count(tj_shape_drop(elements->shape, 1));
    /* Plain bytes with block scales are FP4, and FP8 with no scale at all has probably lost it. */
    if (elements->dtype == TJ_DTYPE_U8) return false;
    return tj_formats[format].scale ? tj_has_byte_scales(format) : operand->global_scale.present;
}

static tilejit_status check_scale_type(const char *key, const tj_tensor *scales, tilejit_format format) {
    const char *name = tj_formats[format].name;
    if (holds_scales(scales, format)) return TILEJIT_OK;
    if (!tj_formats[format].scale)
        return TJ_TENSOR_INVALID(scales, "%s=%s has only a global scale, and would leave this tensor out", key, name);
    return TJ_TENSOR_INVALID(scales, "%s=%s needs this tensor, with scales of type %s", key, name,
                             tj_has_group_size(format) ? "BF16 or F16" : tj_dtypes[tj_dtype_of_scales(format)].name);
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
            if (!suggests(operand, (tilejit_format)other)) continue;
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
    if (operand->zeros.present && !tj_has_group_size(*format))
        return TJ_TENSOR_INVALID(&operand->zeros, "%s=%s has no zero points, and would leave this tensor out", key,
                                 name);
    return check_scale_type(key, &operand->scales, *format);
}

tilejit_status tj_job_settle_group_keys(tj_job *job, const tj_operand_tensors *operand, tilejit_format format,
                                        int64_t k) {
    if (!tj_has_group_size(format)) return TILEJIT_OK;
    tj_problem *problem = &job->problem;
    const tilejit_format type = tj_format_of_dtype(operand->scales.dtype);
    if (problem->b_scale_type && problem->b_scale_type != type)
        return TJ_TENSOR_INVALID(&operand->scales, "a word says b_scale_type=%s. Leave the word out.",
                                 tj_formats[problem->b_scale_type].name);
    if (tj_pattern_has(job->words, TJ_PROBLEM_ZEROS) && problem->zeros != operand->zeros.present)
        return TJ_TENSOR_INVALID(&operand->zeros, "a word says zeros=%s. Leave the word out.",
                                 problem->zeros ? "yes" : "no");
    problem->b_scale_type = type;
    problem->zeros = operand->zeros.present;

    /* A word that is wrong shows in the shape that the scales should have. */
    const int64_t groups = tj_size_from_end(operand->scales.shape, 1);
    if (problem->group_size || !k) return TILEJIT_OK;
    if (!groups || k % groups || k / groups % TJ_LEAST_GROUP)
        return TJ_TENSOR_INVALID(&operand->scales,
                                 "its columns do not cut K = %" PRId64 " into groups of a multiple of %d", k,
                                 TJ_LEAST_GROUP);
    problem->group_size = k / groups;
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

/* ---- Binding ---- */

tj_shape tj_job_scale_shape(const tj_problem *problem, tilejit_format format, tj_shape rows) {
    if (!tj_has_block_scales(format)) return rows;
    if (rows.rank) rows.sizes[rows.rank - 1] = tj_scale_row_count(format, rows.sizes[rows.rank - 1]);
    return tj_shape_append(rows, tj_scale_columns_in(problem, format));
}

tilejit_status tj_job_bind_scales(tj_job *job, const tj_problem *problem, const tj_tensor *scales,
                                  tilejit_format format, tilejit_scale_layout layout, tj_shape rows, void *pointer,
                                  int64_t *batch_stride) {
    if (tj_has_row_scales(format)) {
        if (!tj_shape_equal(scales->shape, tj_shape_append(rows, 1))) TJ_TRY(tj_tensor_expect_shape(scales, rows));
        return tj_job_read_floats(job, scales, pointer);
    }
    if (!tj_has_block_scales(format)) return TILEJIT_OK;
    if (layout == TILEJIT_SCALES_ROWS) {
        TJ_TRY(tj_tensor_expect_shape(scales, tj_job_scale_shape(problem, format, rows)));
    } else if (tj_shape_count(rows)) {
        /* Some producers pad further than the layout needs, so the buffer's length gives the spacing. */
        const int64_t matrices = tj_shape_count(tj_shape_drop(rows, 1));
        const int64_t least = tj_scale_bytes(format, layout, tj_size_from_end(rows, 1), problem->k);
        *batch_stride = scales->bytes / matrices;
        if (*batch_stride < least || scales->bytes % matrices)
            return TJ_TENSOR_INVALID(scales, "%s scales need %" PRId64 " equal parts of at least %" PRId64 " bytes",
                                     tj_scale_layouts[layout].name, matrices, least);
    }
    return (tj_has_f32_block_scales(format) ? tj_job_read_floats : tj_job_read)(job, scales, pointer);
}

tilejit_status tj_job_bind_zeros(tj_job *job, const tj_operand_tensors *operand, void *pointer) {
    const tj_tensor *zeros = &operand->zeros;
    if (!zeros->present) return TILEJIT_OK;
    if (zeros->dtype != TJ_DTYPE_U8) return TJ_TENSOR_INVALID(zeros, "expected the type U8");
    TJ_TRY(tj_tensor_expect_shape(zeros, operand->scales.shape));
    const uint8_t *points = zeros->data;
    for (int64_t i = 0; i < zeros->bytes; i++)
        if (points[i] > 15)
            return TJ_TENSOR_INVALID(zeros, "value %" PRId64 " is %d, and a zero point is 0 to 15", i, points[i]);
    return tj_job_read(job, zeros, pointer);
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
    TJ_TRY(tj_job_bind_scales(job, product, &b->scales, product->b, tj_weights_of(product).b_scales, rows,
                              (void *)&args->b_scale, &args->b_scale_batch_stride));
    TJ_TRY(tj_job_bind_zeros(job, b, (void *)&args->b_zero));
    if (product->prepare) TJ_TRY(tj_job_add_preparation(job, product, args));
    TJ_TRY(bind_global_scale(job, product, b, args));
    return bind_bias(job, product, &b->bias, args);
}

#include "tuning/sample.h"

#include "format/reference.h"
#include "format/rounding.h"
#include "support/numbers.h"
#include "support/parallel.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    PRODUCT_ROWS = 64,
    QUANTIZER_ROWS = 16,
    OUTPUTS_TO_A_STEP = 64, /* of the parallel loop, which computes a row of a for each step */
    ENOUGH_FOR_A_NORM = 64  /* fewer outputs can all be near zero by chance */
};

struct tj_sample {
    const tj_operands *operands;
    tj_problem problem; /* theirs, at the sample's precision */
    int64_t row_count;
    int64_t *rows; /* ascending, and counted through the batch */
    /* A product's, for each row: */
    int64_t column_count;
    int64_t *columns;
    tj_expected *expected;
    /* A quantizer's: one `row` for each. */
    uint8_t *quantized;
};

/* One row of a matrix in the nk and rows layouts. */
typedef struct row {
    uint8_t *elements, *scales, *zeros;
} row;

/* Each part is padded, so that fp32 scales and elements are aligned. */
static int64_t elements_size(const tj_problem *problem, tilejit_format format) {
    return tj_round_up(tj_row_bytes(format, tj_padded_k(problem)), 16);
}
static int64_t scales_size(const tj_problem *problem, tilejit_format format) {
    return tj_round_up(tj_scale_row_bytes_in(problem, format), 16);
}
static int64_t row_size(const tj_problem *problem, tilejit_format format) {
    return elements_size(problem, format) + scales_size(problem, format) + tj_round_up(tj_zero_row_bytes(problem), 16);
}
static row row_at(uint8_t *bytes, int64_t index, const tj_problem *problem, tilejit_format format) {
    uint8_t *elements = bytes + index * row_size(problem, format), *scales = elements + elements_size(problem, format);
    return (row){elements, scales, scales + scales_size(problem, format)};
}

/* `count` of the numbers below `size`, ascending: the first, the last, and one from each equal stretch between. */
static void spread(tj_random *random, int64_t size, int64_t count, int64_t *chosen) {
    for (int64_t i = 0; i < count; ++i)
        chosen[i] = tj_random_between(random, i * size / count, (i + 1) * size / count - 1);
    chosen[0] = 0;
    chosen[count - 1] = size - 1;
}

/* The quantizer of the problem, or of its quantize_a, for one row. */
static tilejit_quantize row_quantizer(const tj_problem *problem) {
    return (tilejit_quantize){.size = sizeof(tilejit_quantize),
                              .k = problem->k,
                              .align = problem->align,
                              .from = problem->a,
                              .to = problem->to ? problem->to : problem->quantize_a,
                              .scale_rule = problem->scale_rule,
                              .group_size = problem->group_size,
                              .b_scale_type = problem->b_scale_type};
}

static tilejit_quantize_args row_arguments(const tj_operands *operands, void *x, row quantized) {
    return (tilejit_quantize_args){.size = sizeof(tilejit_quantize_args),
                                   .m = 1,
                                   .x = x,
                                   .q = quantized.elements,
                                   .scale = quantized.scales,
                                   .global_scale = operands->a.global_scale ? &operands->a.global_scale : NULL};
}

/* Row `index` of a, counted through the batch, and quantized if the problem says so. */
static tilejit_status compute_a_row(const tj_sample *sample, int64_t index, row to) {
    const tj_operands *operands = sample->operands;
    const tj_random_operand *a = &operands->a;
    const tilejit_quantize quantize = row_quantizer(&sample->problem);
    if (!quantize.to) {
        tj_operand_row(a, index / a->rows, index % a->rows, to.elements, to.scales);
        return TILEJIT_OK;
    }
    /* All rows that share its scales are quantized with it. */
    const int64_t height = tj_max(tj_formats[quantize.to].scale_rows, 1), own = index % a->rows % height;
    const int64_t first = index % a->rows - own, rows = tj_min(height, a->rows - first);
    const int64_t x_bytes = tj_row_bytes(a->format, a->k),
                  q_bytes = tj_row_bytes(quantize.to, tj_padded_k(&sample->problem));
    uint8_t *x = malloc((size_t)(rows * (x_bytes + q_bytes)));
    if (!x) return TJ_OUT_OF_MEMORY();
    uint8_t *q = x + rows * x_bytes;
    for (int64_t i = 0; i < rows; ++i) tj_operand_row(a, index / a->rows, first + i, x + i * x_bytes, NULL);
    tilejit_quantize_args args = row_arguments(operands, x, (row){.elements = q, .scales = to.scales});
    args.m = rows;
    const tilejit_status status = tilejit_reference_quantize(&quantize, &args);
    if (status == TILEJIT_OK) memcpy(to.elements, q + own * q_bytes, (size_t)q_bytes);
    free(x);
    return status;
}

/* ---- Products ---- */

static int64_t b_matrix_of(const tj_operands *operands, int64_t index) {
    if (!operands->problem.groups) return index / operands->problem.m;
    int64_t group = 0;
    while (operands->offsets[group + 1] <= index) ++group;
    return group;
}

/* Each output is computed as a product of its own, of one row of a with the one or two rows of b that it needs. */
static tilejit_status expect_outputs_with(tj_sample *sample, int64_t step, row a, uint8_t *b_rows) {
    const tj_operands *operands = sample->operands;
    const tj_problem *problem = &sample->problem;
    const int64_t steps_to_a_row = tj_ceil_div(sample->column_count, OUTPUTS_TO_A_STEP);
    const int64_t sampled_row = step / steps_to_a_row, first = step % steps_to_a_row * OUTPUTS_TO_A_STEP;
    TJ_TRY(compute_a_row(sample, sample->rows[sampled_row], a));

    tj_problem single = *problem;
    single.m_first = single.m = single.batch = 1;
    single.n = tj_columns_per_output(problem->epilogue);
    single.groups = single.masked = single.prepare = 0;
    single.a_scales = single.b_scales = TILEJIT_SCALES_ROWS;
    single.b_layout = TILEJIT_WEIGHTS_NK;
    const tj_format *format = &tj_formats[problem->b];
    if (format->scale_rows > 1)
        single.b = tj_find_format(format->element, format->scale, 1, format->scale_k); /* each row has its own copy */
    const row b = row_at(b_rows, 0, problem, problem->b);
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = 1,
                                    .a = a.elements,
                                    .a_scale = a.scales,
                                    .a_global_scale = operands->a.global_scale ? &operands->a.global_scale : NULL,
                                    .b = b.elements,
                                    .b_row_stride = row_size(problem, problem->b),
                                    .b_scale = b.scales,
                                    .b_scale_row_stride = row_size(problem, problem->b),
                                    .b_zero = problem->zeros ? b.zeros : NULL,
                                    .b_zero_row_stride = row_size(problem, problem->b),
                                    .b_global_scale = operands->b.global_scale ? &operands->b.global_scale : NULL,
                                    .bias_format = problem->out,
                                    .gate_limit = tj_epilogues[problem->epilogue].limits.gate,
                                    .up_limit = tj_epilogues[problem->epilogue].limits.up};

    const int64_t matrix = b_matrix_of(operands, sample->rows[sampled_row]);
    for (int64_t i = first; i < tj_min(first + OUTPUTS_TO_A_STEP, sample->column_count); ++i) {
        const int64_t at = sampled_row * sample->column_count + i;
        int64_t behind[2];
        const int parts = tj_rows_behind_output(problem->epilogue, problem->n, sample->columns[at], behind);
        for (int part = 0; part < parts; ++part) {
            const row to = row_at(b_rows, part, problem, problem->b);
            tj_operand_row(&operands->b, matrix, behind[part], to.elements, to.scales);
            tj_operand_zeros(&operands->b, matrix, behind[part], to.zeros);
        }
        sample->expected[at] = tj_reference_output(&single, &args, 0, 0, 0);
    }
    return TILEJIT_OK;
}

static tilejit_status expect_outputs(void *shared, int64_t step) {
    tj_sample *sample = shared;
    const tj_problem *problem = &sample->problem;
    const int64_t a_bytes = row_size(problem, tj_product_a(problem));
    uint8_t *scratch = malloc((size_t)(a_bytes + 2 * row_size(problem, problem->b)));
    if (!scratch) return TJ_OUT_OF_MEMORY();
    const tilejit_status status =
        expect_outputs_with(sample, step, row_at(scratch, 0, problem, tj_product_a(problem)), scratch + a_bytes);
    free(scratch);
    return status;
}

static tilejit_status sample_product(tj_sample *sample, tj_random *random) {
    const int64_t width = tj_out_columns(&sample->problem);
    sample->column_count = tj_min(width, tj_ceil_div(TJ_SAMPLED_OUTPUTS, sample->row_count));
    const size_t count = (size_t)(sample->row_count * sample->column_count);
    sample->columns = malloc(count * sizeof *sample->columns);
    sample->expected = malloc(count * sizeof *sample->expected);
    if (!sample->columns || !sample->expected) return TJ_OUT_OF_MEMORY();
    for (int64_t i = 0; i < sample->row_count; ++i)
        spread(random, width, sample->column_count, sample->columns + i * sample->column_count);
    return tj_parallel_for(sample->row_count * tj_ceil_div(sample->column_count, OUTPUTS_TO_A_STEP), 0, expect_outputs,
                           sample);
}

static tilejit_status check_product(const tj_sample *sample, tj_result_reader read, void *source, double *error) {
    const tj_operands *operands = sample->operands;
    const tilejit_format out = operands->problem.out;
    const int64_t count = sample->row_count * sample->column_count, width = tj_row_bytes(out, 1);
    int64_t wrong = 0, first = 0;
    double first_got = 0;
    tj_norms sums = {0};
    for (int64_t i = 0; i < count; ++i) {
        uint32_t stored = 0;
        const int64_t index = sample->rows[i / sample->column_count];
        TJ_TRY(read(source, index * operands->out_row_bytes + sample->columns[i] * width, width, &stored));
        const double got = tj_load_float(out, &stored);
        tj_add_to_norms(&sums, got, sample->expected[i].value);
        if (tj_expected_admits(sample->expected[i], out, got)) continue;
        if (wrong == 0) {
            first = i;
            first_got = got;
        }
        ++wrong;
    }
    *error = tj_relative_error(sums);
    if (wrong)
        return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT,
                       "%" PRId64 " of %" PRId64 " sampled outputs are wrong; row %" PRId64 ", column %" PRId64
                       " is %g, not %g",
                       wrong, count, sample->rows[first / sample->column_count], sample->columns[first], first_got,
                       sample->expected[first].value);
    const double most = tj_most_relative_error(&sample->problem);
    if (count >= ENOUGH_FOR_A_NORM && *error > most)
        return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT, "the relative error is %.3g, and may be %.3g", *error, most);
    return TILEJIT_OK;
}

/* ---- Quantizers ---- */

static tilejit_status expect_quantized_row(void *shared, int64_t i) {
    tj_sample *sample = shared;
    const tj_problem *problem = &sample->problem;
    return compute_a_row(sample, sample->rows[i], row_at(sample->quantized, i, problem, problem->to));
}

static tilejit_status sample_quantizer(tj_sample *sample) {
    const tj_problem *problem = &sample->problem;
    sample->quantized = calloc((size_t)sample->row_count, (size_t)row_size(problem, problem->to));
    if (!sample->quantized) return TJ_OUT_OF_MEMORY();
    return tj_parallel_for(sample->row_count, 0, expect_quantized_row, sample);
}

/* Reads all elements before any scale, since a reader is quickest going forwards. */
static tilejit_status read_quantized(const tj_sample *sample, tj_result_reader read, void *source, uint8_t *rows) {
    const tj_operands *operands = sample->operands;
    const tj_problem *problem = &sample->problem;
    const int64_t bytes = operands->out_row_bytes, scale_bytes = tj_scale_row_bytes_in(problem, problem->to);
    for (int64_t i = 0; i < sample->row_count; ++i)
        TJ_TRY(read(source, sample->rows[i] * bytes, bytes, row_at(rows, i, problem, problem->to).elements));
    for (int64_t i = 0; i < sample->row_count; ++i)
        for (int64_t column = 0; column < scale_bytes; ++column) {
            const int64_t offset =
                tj_packed_scale_offset(problem->to, problem->a_scales, problem->m, scale_bytes,
                                       sample->rows[i] / problem->m, sample->rows[i] % problem->m, column);
            TJ_TRY(
                read(source, operands->out_bytes + offset, 1, row_at(rows, i, problem, problem->to).scales + column));
        }
    return TILEJIT_OK;
}

/* `values` has room for two rows. */
static tilejit_status compare_quantized(const tj_sample *sample, uint8_t *rows, float *values, double *error) {
    const tj_problem *problem = &sample->problem;
    *error = 0;
    if (memcmp(rows, sample->quantized, (size_t)(sample->row_count * row_size(problem, problem->to))) == 0)
        return TILEJIT_OK;

    tilejit_quantize dequantize = row_quantizer(problem);
    dequantize.from = TILEJIT_F32;
    int64_t wrong = 0, first = 0;
    tj_norms sums = {0};
    for (int64_t i = 0; i < sample->row_count; ++i) {
        const row got = row_at(rows, i, problem, problem->to),
                  expected = row_at(sample->quantized, i, problem, problem->to);
        if (memcmp(got.elements, expected.elements, (size_t)row_size(problem, problem->to)) != 0) {
            if (wrong == 0) first = i;
            ++wrong;
        }
        const tilejit_quantize_args args[] = {row_arguments(sample->operands, values, got),
                                              row_arguments(sample->operands, values + problem->k, expected)};
        TJ_TRY(tilejit_reference_dequantize(&dequantize, &args[0]));
        TJ_TRY(tilejit_reference_dequantize(&dequantize, &args[1]));
        for (int64_t j = 0; j < problem->k; ++j) tj_add_to_norms(&sums, values[j], values[problem->k + j]);
    }
    *error = tj_relative_error(sums);
    return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT,
                   "%" PRId64 " of %" PRId64 " sampled rows differ from the CPU's, the first being row %" PRId64, wrong,
                   sample->row_count, sample->rows[first]);
}

static tilejit_status check_quantizer(const tj_sample *sample, tj_result_reader read, void *source, double *error) {
    const tj_problem *problem = &sample->problem;
    uint8_t *rows = calloc((size_t)sample->row_count, (size_t)row_size(problem, problem->to));
    float *values = malloc(2 * (size_t)problem->k * sizeof *values);
    tilejit_status status = rows && values ? read_quantized(sample, read, source, rows) : TJ_OUT_OF_MEMORY();
    if (status == TILEJIT_OK) status = compare_quantized(sample, rows, values, error);
    free(rows);
    free(values);
    return status;
}

/* ---- Both ---- */

static tilejit_status take_sample(tj_sample *sample) {
    const tj_problem *problem = &sample->problem;
    const bool product = problem->op == TJ_OP_GEMM;
    const int64_t rows = problem->batch * problem->m, width = product ? tj_out_columns(problem) : problem->k;
    const int64_t least_rows = product ? PRODUCT_ROWS : QUANTIZER_ROWS;
    sample->row_count = tj_min(rows, tj_max(least_rows, tj_ceil_div(TJ_SAMPLED_OUTPUTS, width)));
    sample->rows = malloc((size_t)sample->row_count * sizeof *sample->rows);
    if (!sample->rows) return TJ_OUT_OF_MEMORY();
    tj_random random = {~sample->operands->seed, 0};
    spread(&random, rows, sample->row_count, sample->rows);
    return product ? sample_product(sample, &random) : sample_quantizer(sample);
}

tilejit_status tj_sample_create(const tj_operands *operands, tilejit_precision precision, tj_sample **sample) {
    *sample = calloc(1, sizeof **sample);
    if (!*sample) return TJ_OUT_OF_MEMORY();
    tj_problem problem = operands->problem;
    problem.precision = precision;
    (*sample)->operands = operands;
    (*sample)->problem = tj_with_rounded_tokens(&problem);
    const tilejit_status status = take_sample(*sample);
    if (status != TILEJIT_OK) {
        tj_sample_free(*sample);
        *sample = NULL;
    }
    return status;
}

void tj_sample_free(tj_sample *sample) {
    if (!sample) return;
    free(sample->rows);
    free(sample->columns);
    free(sample->expected);
    free(sample->quantized);
    free(sample);
}

tilejit_status tj_sample_check(const tj_sample *sample, tj_result_reader read, void *source, double *error) {
    return sample->quantized ? check_quantizer(sample, read, source, error)
                             : check_product(sample, read, source, error);
}

#include "format/reference.h"

#include "format/matrix.h"
#include "format/quantize.h"
#include "format/rounding.h"
#include "support/error.h"

#include <math.h>
#include <stdlib.h>

/* ---- The operands of one matrix of a batch, or of one group ---- */

static tj_matrix matrix_a(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix) {
    const int64_t index = problem->groups ? 0 : matrix;
    const bool has_columns = tj_has_f32_block_scales(tj_product_a(problem));
    return (tj_matrix){.format = tj_product_a(problem),
                       .scale_layout = problem->a_scales,
                       .elements = tj_at(args->a, index * args->a_batch_stride),
                       .scales = tj_at(args->a_scale, index * args->a_scale_batch_stride),
                       .row_stride = args->a_row_stride,
                       .scale_row_stride = args->a_scale_row_stride,
                       .scale_column_stride = has_columns ? args->a_scale_column_stride : 0};
}

static tj_matrix matrix_b(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix) {
    return (tj_matrix){.format = problem->b,
                       .layout = problem->b_layout,
                       .scale_layout = problem->b_scales,
                       .prepared = problem->prepare,
                       .elements = tj_at(args->b, matrix * args->b_batch_stride),
                       .scales = tj_at(args->b_scale, matrix * args->b_scale_batch_stride),
                       .row_stride = args->b_row_stride,
                       .scale_row_stride = args->b_scale_row_stride,
                       .group_size = problem->group_size,
                       .scale_type = tj_scale_type_in(problem, problem->b),
                       .zeros = tj_at(args->b_zero, matrix * args->b_zero_batch_stride),
                       .zero_row_stride = args->b_zero_row_stride};
}

/* What turns a sum over K into a result. */
typedef struct affine {
    double scale, bias;
} affine;

static affine affine_of(const tilejit_gemm_args *args, int64_t matrix, int64_t b_row) {
    const void *b_global = tj_at(args->b_global_scale,
                                 matrix * args->b_global_scale_batch_stride + b_row * args->b_global_scale_row_stride);
    const void *bias = tj_at(args->bias, matrix * args->bias_batch_stride + tj_row_bytes(args->bias_format, b_row));
    return (affine){.scale = (args->a_global_scale ? *args->a_global_scale : 1) *
                             (b_global ? tj_load_float(TILEJIT_F32, b_global) : 1),
                    .bias = bias ? tj_load_float(args->bias_format, bias) : 0};
}

static double residual_at(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix, int64_t row,
                          int64_t column) {
    if (!args->residual) return 0;
    const int64_t offset =
        (problem->groups ? 0 : matrix) * args->residual_batch_stride + row * args->residual_row_stride;
    return tj_load_float(problem->out, tj_at(args->residual, offset + tj_row_bytes(problem->out, column)));
}

/* Independent partial sums let the compiler use vector instructions. Every K is a multiple of this. */
enum { LANES = 8 };

static inline double sum_products(const double *a, const double *b, int64_t count, bool magnitudes) {
    double sums[LANES] = {0}, sum = 0;
    for (int64_t i = 0; i < count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            const double product = a[i + lane] * b[i + lane];
            sums[lane] += magnitudes ? fabs(product) : product;
        }
    for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

/* ---- One output, with its bound ---- */

/* The share of the sum of magnitudes that a GPU's accumulators may lose. */
static double accumulation_error(const tj_problem *problem) {
    if (tj_may_multiply_in_fp8(tj_product_a(problem))) return 0x1p-8;
    return 0x1p-13 * fmax(1, (double)problem->k / 8192);
}

/* The share that it may lose by rounding 16-bit scales and the scaled weights to the type that it multiplies in. */
static double scaling_error(const tj_problem *problem) {
    if (!tj_has_group_size(problem->b)) return 0;
    return tj_product_a(problem) == TILEJIT_F16 && problem->b_scale_type == TILEJIT_F16 ? 0x1p-10 : 0x1p-7;
}

static tj_expected expected_sum(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix, int64_t a_row,
                                int64_t b_row) {
    const tj_matrix a = matrix_a(problem, args, matrix), b = matrix_b(problem, args, matrix);
    const uint8_t peak = tj_rounds_weights(problem) ? tj_row_peak(&b, b_row, problem->k) : 0;
    double a_values[TJ_RUN], b_values[TJ_RUN], sum = 0, magnitude = 0;
    for (int64_t first = 0; first < problem->k; first += TJ_RUN) {
        const int64_t count = tj_min(TJ_RUN, problem->k - first);
        tj_matrix_read(&a, a_row, first, count, a_values);
        tj_matrix_read(&b, b_row, first, count, b_values);
        if (tj_rounds_weights(problem)) tj_round_weights(problem->b, peak, count, b_values);
        sum += sum_products(a_values, b_values, count, false);
        magnitude += sum_products(a_values, b_values, count, true);
    }
    const affine finish = affine_of(args, matrix, b_row);
    return (tj_expected){sum * finish.scale + finish.bias, (accumulation_error(problem) + scaling_error(problem)) *
                                                               (magnitude * fabs(finish.scale) + fabs(finish.bias))};
}

static tj_limits limits_of(const tilejit_gemm_args *args) { return (tj_limits){args->gate_limit, args->up_limit}; }

/* The gate from `low` to `high` at which the activation turns, or else one of the interval's other points. */
static double turning_point(const tj_epilogue *epilogue, tj_limits limits, double low, double high) {
    if (!(low < 0 && high > TJ_LOWEST_TURN)) return low;
    low = fmax(low, TJ_LOWEST_TURN);
    high = fmin(high, 0);
    while (high - low > 0x1p-16) {
        const double third = (high - low) / 3;
        if (epilogue->activate(low + third, 1, limits, 0) < epilogue->activate(high - third, 1, limits, 0))
            high -= third;
        else
            low += third;
    }
    return low;
}

/* The worst case is at an end of each input's interval, or at the activation's turning point. */
static tj_expected expected_activation(const tj_epilogue *epilogue, tj_limits limits, tj_expected gate,
                                       tj_expected up) {
    static const double approximation_error = 0x1p-13;
    const double low = gate.value - gate.tolerance, high = gate.value + gate.tolerance;
    const double gates[] = {low, high, turning_point(epilogue, limits, low, high)};
    tj_expected result = {epilogue->activate(gate.value, up.value, limits, 0), 0};
    for (int i = 0; i < TJ_COUNT(gates); i++)
        for (int up_sign = -1; up_sign <= 1; up_sign += 2)
            for (int sign = -1; sign <= 1; sign += 2) {
                const double value =
                    epilogue->activate(gates[i], up.value + up_sign * up.tolerance, limits, sign * approximation_error);
                result.tolerance = fmax(result.tolerance, fabs(value - result.value));
            }
    return result;
}

static const tj_type_facts *type_of(tilejit_format format) { return &tj_types[tj_formats[format].element]; }

tj_expected tj_reference_output(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix, int64_t row,
                                int64_t column) {
    int64_t b_rows[2];
    tj_expected sums[2] = {0};
    const int sides = tj_rows_behind_output(problem->epilogue, problem->n, column, b_rows);
    for (int side = 0; side < sides; side++) sums[side] = expected_sum(problem, args, matrix, row, b_rows[side]);

    const tj_epilogue *epilogue = &tj_epilogues[problem->epilogue];
    tj_expected result = sums[0];
    if (epilogue->activate) result = expected_activation(epilogue, limits_of(args), sums[0], sums[1]);
    result.value += residual_at(problem, args, matrix, row, column);
    const double rounded = fabs(result.value) + (epilogue->activate ? result.tolerance : 0);
    result.tolerance += tj_unit_roundoff(problem->out) * rounded + type_of(problem->out)->smallest;
    return result;
}

bool tj_expected_admits(tj_expected expected, tilejit_format out, double got) {
    if (isnan(expected.value)) return isnan(got);
    if (isinf(expected.value)) return got == expected.value;
    if (isinf(got)) return copysign(1, got) * expected.value + expected.tolerance > type_of(out)->largest;
    return fabs(got - expected.value) <= expected.tolerance;
}

double tj_unit_roundoff(tilejit_format type) { return tj_power_of_two(-type_of(type)->mantissa_bits - 1); }

void tj_add_to_norms(tj_norms *sums, double got, double expected) {
    sums->difference += (got - expected) * (got - expected);
    sums->reference += expected * expected;
}

double tj_most_relative_error(const tj_problem *problem) {
    if (tj_is_fast(problem)) return 0x1p-7 * fmax(1, (double)problem->k / 16384);
    return fmax(tj_unit_roundoff(problem->out), scaling_error(problem) / 2) + 0x1p-11;
}

double tj_relative_error(tj_norms sums) { return sums.difference == 0 ? 0 : sqrt(sums.difference / sums.reference); }

/* ---- The whole product ---- */

/* Rows of a that are decoded together: enough to make decoding b again for each panel a small cost. */
enum { PANEL_ROWS = 64 };

/* `scratch` has room for the panel's rows and one of b. */
static void multiply_panel(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix, tj_rows panel,
                           double *scratch) {
    const tj_matrix a = matrix_a(problem, args, matrix), b = matrix_b(problem, args, matrix);
    const int64_t k = problem->k, rows = panel.end - panel.begin;
    double *b_values = scratch, *a_values = scratch + k;
    for (int64_t i = 0; i < rows; i++) tj_matrix_read(&a, panel.begin + i, 0, k, a_values + i * k);

    const tj_epilogue *epilogue = &tj_epilogues[problem->epilogue];
    double results[2][PANEL_ROWS] = {0};
    uint8_t *out = tj_at(args->out, (problem->groups ? 0 : matrix) * args->out_batch_stride);
    for (int64_t column = 0; column < tj_out_columns(problem); column++) {
        int64_t b_rows[2];
        const int sides = tj_rows_behind_output(problem->epilogue, problem->n, column, b_rows);
        for (int side = 0; side < sides; side++) {
            const affine finish = affine_of(args, matrix, b_rows[side]);
            tj_matrix_read(&b, b_rows[side], 0, k, b_values);
            if (tj_rounds_weights(problem)) tj_round_weights(problem->b, tj_row_peak(&b, b_rows[side], k), k, b_values);
            for (int64_t i = 0; i < rows; i++)
                results[side][i] = sum_products(a_values + i * k, b_values, k, false) * finish.scale + finish.bias;
        }
        for (int64_t i = 0; i < rows; i++) {
            double value = results[0][i];
            if (epilogue->activate) value = epilogue->activate(value, results[1][i], limits_of(args), 0);
            if (args->residual) value += residual_at(problem, args, matrix, panel.begin + i, column);
            tj_store_float(problem->out, value,
                           out + (panel.begin + i) * args->out_row_stride + tj_row_bytes(problem->out, column));
        }
    }
}

tj_rows tj_group_rows(const int32_t *offsets, int64_t group, int64_t m) {
    const int64_t begin = tj_min(tj_max(offsets[group], 0), m);
    return (tj_rows){begin, tj_min(tj_max(offsets[group + 1], begin), m)};
}

tj_rows tj_rows_of_matrix(const tj_problem *problem, const tilejit_gemm_args *args, int64_t matrix) {
    if (problem->groups) return tj_group_rows(args->offsets, matrix, args->m);
    return (tj_rows){0, problem->masked ? tj_min(tj_max(args->counts[matrix], 0), args->m) : args->m};
}

static tilejit_status multiply(const tj_problem *problem, const tilejit_gemm_args *args) {
    double *scratch = calloc((size_t)((tj_min(args->m, PANEL_ROWS) + 1) * tj_max(problem->k, 1)), sizeof *scratch);
    if (!scratch) return TJ_OUT_OF_MEMORY();
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); matrix++) {
        const tj_rows rows = tj_rows_of_matrix(problem, args, matrix);
        for (int64_t begin = rows.begin; begin < rows.end; begin += PANEL_ROWS)
            multiply_panel(problem, args, matrix, (tj_rows){begin, tj_min(begin + PANEL_ROWS, rows.end)}, scratch);
    }
    free(scratch);
    return TILEJIT_OK;
}

static tilejit_status quantize_and_multiply(const tj_problem *problem, tilejit_gemm_args args) {
    tj_problem quantizer = {.op = TJ_OP_QUANTIZE,
                            .a = problem->a,
                            .to = problem->quantize_a,
                            .m = args.m,
                            .k = problem->k,
                            .batch = problem->batch,
                            .scale_rule = problem->scale_rule};
    TJ_TRY(tj_problem_normalize(&quantizer));
    const int64_t rows = problem->batch * args.m, q_bytes = rows * tj_row_bytes(quantizer.to, problem->k);
    uint8_t *memory = malloc((size_t)(q_bytes + tj_scale_bytes(quantizer.to, TILEJIT_SCALES_ROWS, rows, problem->k)));
    if (!memory) return TJ_OUT_OF_MEMORY();

    float global_scale = 1;
    tilejit_quantize_args step = {.size = sizeof step,
                                  .m = args.m,
                                  .x = tj_at(args.a, 0),
                                  .x_row_stride = args.a_row_stride,
                                  .x_batch_stride = args.a_batch_stride,
                                  .q = memory,
                                  .scale = memory + q_bytes,
                                  .global_scale = args.a_global_scale,
                                  .global_scale_out = &global_scale,
                                  .scale_ub = args.scale_ub};
    tilejit_status status = tj_quantize_arguments(&quantizer, &step, &step);
    if (status == TILEJIT_OK) {
        /* Rows that belong to no group may hold anything, so they have no say in the global scale. */
        const int64_t used_rows = problem->groups ? tj_min(args.offsets[problem->groups], args.m) : args.m;
        step.valid_rows = args.counts;
        status = tj_quantize_on_host(&quantizer, &step, used_rows);
    }
    if (status == TILEJIT_OK) {
        args.a = step.q;
        args.a_row_stride = step.q_row_stride;
        args.a_batch_stride = step.q_batch_stride;
        args.a_scale = step.scale;
        args.a_scale_row_stride = step.scale_row_stride;
        args.a_scale_batch_stride = step.scale_batch_stride;
        if (step.global_scale_out) args.a_global_scale = &global_scale;
        status = multiply(problem, &args);
    }
    free(memory);
    return status;
}

tilejit_status tilejit_reference_gemm(const tilejit_gemm *gemm, const tilejit_gemm_args *args) {
    tj_problem problem;
    tilejit_gemm_args checked;
    TJ_TRY(tj_problem_from_gemm(gemm, &problem));
    TJ_TRY(tj_gemm_arguments(&problem, args, &checked));
    if (!checked.m || !problem.n) return TILEJIT_OK;
    problem = tj_with_rounded_tokens(&problem);
    return problem.quantize_a && problem.k ? quantize_and_multiply(&problem, checked) : multiply(&problem, &checked);
}

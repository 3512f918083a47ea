#include "product_judge.h"

#include "format/reference.h"
#include "format/rounding.h"
#include "support/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ENOUGH_FOR_A_NORM = 256, MOST_SLOW_PRODUCTS = 1 << 25 };

static void require(bool condition) {
    if (condition) return;
    printf("the reference failed: %s\n", tilejit_last_error());
    abort();
}

static bool is_hostile(const product_data *data) {
    return data->spec.problem.groups && data->spec.routing == ROUTING_HOSTILE;
}

void product_poison(const product_data *data, uint8_t *image, uint8_t byte) {
    for (int64_t matrix = 0; matrix < data->spec.problem.batch; ++matrix)
        for (int64_t row = 0; row < used_rows(data, matrix); ++row)
            memset(image + out_offset(data, matrix, row), byte, out_row_bytes(&data->spec.problem));
    if (data->args.workspace)
        memset(image + ((uint8_t *)data->args.workspace - data->image), byte, data->args.workspace_bytes);
}

/* The product after quantize_a has been done as a step of its own, with a packed f32 output that lacks the residual. */
typedef struct reference {
    tj_problem problem;
    tilejit_gemm_args args;
    uint8_t *masked, *quantized;
    float global_scale;
    float *out;
} reference;

/* Puts zeros in the place of a's unused rows. */
static void mask_first(const product_data *data, reference *cpu) {
    const tj_problem *problem = &cpu->problem;
    tilejit_gemm_args *args = &cpu->args;
    const int64_t row_bytes = tj_row_bytes(problem->a, problem->k);
    cpu->masked = calloc((size_t)(problem->batch * problem->m * row_bytes) + 1, 1);
    require(cpu->masked);
    for (int64_t matrix = 0; matrix < problem->batch; ++matrix)
        for (int64_t row = 0; row < used_rows(data, matrix); ++row)
            memcpy(cpu->masked + (matrix * problem->m + row) * row_bytes,
                   (const uint8_t *)args->a + matrix * args->a_batch_stride + row * args->a_row_stride,
                   (size_t)row_bytes);
    args->a = cpu->masked;
    args->a_row_stride = args->a_batch_stride = 0;
}

static void quantize_first(reference *cpu, int64_t rows) {
    tj_problem *problem = &cpu->problem;
    tilejit_gemm_args *args = &cpu->args;
    const tilejit_format to = problem->quantize_a;
    const int64_t all_rows = problem->batch * problem->m, bytes = all_rows * tj_row_bytes(to, problem->k);
    cpu->quantized = calloc((size_t)(bytes + tj_scale_bytes(to, TILEJIT_SCALES_ROWS, all_rows, problem->k)) + 1, 1);
    require(cpu->quantized);
    const tilejit_quantize quantize = {.size = sizeof quantize,
                                       .k = problem->k,
                                       .batch = problem->batch,
                                       .from = problem->a,
                                       .to = to,
                                       .scale_rule = problem->scale_rule};
    const tilejit_quantize_args step = {.size = sizeof step,
                                        .m = rows,
                                        .x = (void *)args->a,
                                        .x_row_stride = args->a_row_stride,
                                        .x_batch_stride = args->a_batch_stride,
                                        .q = cpu->quantized,
                                        .scale = cpu->quantized + bytes,
                                        .global_scale = args->a_global_scale,
                                        .global_scale_out = &cpu->global_scale,
                                        .scale_ub = args->scale_ub};
    require(tilejit_reference_quantize(&quantize, &step) == TILEJIT_OK);
    if (tj_formats[to].global_scale) args->a_global_scale = &cpu->global_scale;
    args->a = step.q;
    args->a_scale = step.scale;
    args->a_row_stride = args->a_batch_stride = 0;
    problem->a = to;
    problem->quantize_a = TILEJIT_NO_FORMAT;
}

static void compute_reference(const product_data *data, reference *cpu) {
    *cpu = (reference){data->spec.problem, data->args, .global_scale = 1};
    cpu->out =
        malloc((size_t)(cpu->problem.batch * cpu->problem.m * tj_out_columns(&cpu->problem) + 1) * sizeof(float));
    require(cpu->out);
    cpu->args.out = cpu->out;
    cpu->args.residual = NULL;
    cpu->args.out_row_stride = cpu->args.out_batch_stride = 0;
    tj_problem in_f32 = cpu->problem;
    in_f32.out = TILEJIT_F32;
    const tilejit_gemm gemm = tj_gemm_of(&in_f32);
    require(tilejit_reference_gemm(&gemm, &cpu->args) == TILEJIT_OK);

    cpu->problem = tj_with_rounded_tokens(&cpu->problem);
    if (cpu->problem.quantize_a && cpu->problem.masked) mask_first(data, cpu);
    if (cpu->problem.quantize_a) quantize_first(cpu, cpu->problem.groups ? used_rows(data, 0) : cpu->problem.m);
    in_f32 = cpu->problem;
    in_f32.out = TILEJIT_F32;
    require(tj_gemm_arguments(&in_f32, &cpu->args, &cpu->args) == TILEJIT_OK);
    cpu->args.residual = data->args.residual;
}

/* A set of outputs, for a message that points at the cause. */
typedef struct tally {
    long long count, matrix, row, column;    /* of the first */
    long long rows[2], columns[2], matrices; /* the least and the most; the last matrix */
    double got, wanted;
} tally;

static void add(tally *set, int64_t matrix, int64_t row, int64_t column, double got, double wanted) {
    if (!set->count) *set = (tally){0, matrix, row, column, {row, row}, {column, column}, matrix, got, wanted};
    ++set->count;
    set->rows[0] = tj_min(set->rows[0], row);
    set->rows[1] = tj_max(set->rows[1], row);
    set->columns[0] = tj_min(set->columns[0], column);
    set->columns[1] = tj_max(set->columns[1], column);
    set->matrices = matrix;
}

static void describe(const tally *set, const char *fault, int64_t of, tj_buffer *faults) {
    if (!set->count) return;
    tj_buffer_printf(
        faults,
        " %lld of %lld %s, in matrices %lld..%lld rows %lld..%lld columns %lld..%lld; [%lld][%lld] is %.6g, not %.6g.",
        set->count, (long long)of, fault, set->matrix, set->matrices, set->rows[0], set->rows[1], set->columns[0],
        set->columns[1], set->row, set->column, set->got, set->wanted);
}

typedef struct judgement {
    const product_data *data;
    reference cpu;
    tally wrong, unsteady;
    int64_t outputs;
    double difference, magnitude; /* sums of squares */
} judgement;

/* An output this near to the reference is within its bound, whose S is at least |ref|. Only the others need their own
 * sum of magnitudes, which is slow. */
static bool is_surely_right(const tj_problem *problem, double got, double product, double residual) {
    const double wanted = product + residual;
    return fabs(got - wanted) <= tj_unit_roundoff(problem->out) * fabs(wanted) + 0x1p-14 * fabs(product) &&
           fabs(wanted) > 0x1p-100 && isfinite(wanted);
}

static void judge_row(judgement *so_far, int64_t matrix, int64_t row, const uint8_t *first, const uint8_t *second) {
    const tj_problem *problem = &so_far->cpu.problem;
    const int64_t columns = tj_out_columns(problem), width = tj_row_bytes(problem->out, 1);
    const tilejit_gemm_args *args = &so_far->cpu.args;
    const int64_t own_matrix = problem->groups ? 0 : matrix;
    const float *products = so_far->cpu.out + (own_matrix * problem->m + row) * columns;
    const uint8_t *residuals =
        tj_at(args->residual, own_matrix * args->residual_batch_stride + row * args->residual_row_stride);
    for (int64_t column = 0; column < columns; ++column, first += width, second += width, ++so_far->outputs) {
        const double got = tj_load_float(problem->out, first);
        const double residual = residuals ? tj_load_float(problem->out, residuals + column * width) : 0;
        const double wanted = products[column] + residual;
        if (memcmp(first, second, (size_t)width) != 0)
            add(&so_far->unsteady, matrix, row, column, tj_load_float(problem->out, second), got);
        if (isfinite(got) && isfinite(wanted)) {
            so_far->difference += (got - wanted) * (got - wanted);
            so_far->magnitude += wanted * wanted;
        }
        if (is_surely_right(problem, got, products[column], residual)) continue;
        /* A kernel that is plainly wrong is not worth more time, so from here on the count may be too high. */
        const bool plainly_wrong = so_far->wrong.count * problem->k > MOST_SLOW_PRODUCTS;
        if (plainly_wrong ||
            !tj_expected_admits(tj_reference_output(problem, args, matrix, row, column), problem->out, got))
            add(&so_far->wrong, matrix, row, column, got, wanted);
    }
}

static void judge_outputs(const product_data *data, const uint8_t *first, const uint8_t *second, tj_buffer *faults) {
    const tj_problem *problem = &data->spec.problem;
    judgement all = {.data = data};
    compute_reference(data, &all.cpu);
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); ++matrix) {
        const tj_rows rows = tj_rows_of_matrix(problem, &data->args, matrix);
        for (int64_t row = rows.begin; row < rows.end; ++row) {
            const int64_t offset = out_offset(data, problem->groups ? 0 : matrix, row);
            judge_row(&all, matrix, row, first + offset, second + offset);
        }
    }
    describe(&all.wrong, "wrong", all.outputs, faults);
    describe(&all.unsteady, "differ in a second run", all.outputs, faults);
    const double error = sqrt(all.difference / all.magnitude);
    if (!all.wrong.count && data->spec.values != VALUES_EXTREME && all.outputs >= ENOUGH_FOR_A_NORM &&
        error > tj_most_relative_error(problem))
        tj_buffer_printf(faults, " the relative error is %.3g.", error);
    free(all.cpu.masked);
    free(all.cpu.quantized);
    free(all.cpu.out);
}

static void judge_surroundings(const product_data *data, uint8_t *image, tj_buffer *faults) {
    product_poison(data, image, FIRST_POISON);
    if (memcmp(image, data->image, (size_t)data->bytes) == 0) return;
    long long count = 0, first = 0;
    for (int64_t i = 0; i < data->bytes; ++i)
        if (image[i] != data->image[i] && !count++) first = i;
    tj_buffer_printf(faults, " %lld bytes outside the outputs changed, from out%+lld (rows are %lld apart).", count,
                     first - (long long)out_offset(data, 0, 0), (long long)data->args.out_row_stride);
}

void product_judge(const product_data *data, uint8_t *first, uint8_t *second, tj_buffer *faults) {
    if (!is_hostile(data)) judge_outputs(data, first, second, faults);
    const size_t so_far = faults->size;
    judge_surroundings(data, first, faults);
    if (faults->size == so_far) judge_surroundings(data, second, faults);
}

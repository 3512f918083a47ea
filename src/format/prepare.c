/* Preparing and its inverse on the CPU. */
#include "format/arguments.h"
#include "format/rounding.h"
#include "support/error.h"

#include <string.h>

tilejit_status tilejit_prepared_bytes(const tilejit_weights *weights, int64_t *bytes) {
    if (!bytes) return TJ_INVALID("bytes: the pointer is NULL");
    tj_problem problem;
    TJ_TRY(tj_problem_from_weights(weights, &problem));
    *bytes = tj_prepared_of(&problem).bytes;
    return TILEJIT_OK;
}

static void convert_elements(const tj_problem *problem, const tilejit_prepare_args *args, int64_t matrix,
                             tj_direction direction) {
    const int64_t bytes = tj_row_bytes(problem->b, problem->k), padded = tj_prepared_of(problem).row_bytes;
    const tj_weight_layout *layout = &tj_weight_layouts[problem->original_layout];
    uint8_t *elements = tj_at(args->b, matrix * args->b_batch_stride);
    for (int64_t row = 0; row < problem->n; row++) {
        uint8_t *prepared = (uint8_t *)args->prepared + (matrix * problem->n + row) * padded;
        for (int64_t byte = 0; byte < bytes; byte++) {
            uint8_t *original = elements + layout->offset(row, byte, args->b_row_stride);
            if (direction == TJ_PREPARE)
                prepared[byte] = *original;
            else
                *original = tj_unprepared_byte(problem->b, prepared, byte);
        }
        if (direction == TJ_PREPARE) tj_shuffle_row(problem->b, prepared, padded);
    }
}

/* One matrix's scales or zero points, in both forms. */
typedef struct strips {
    uint8_t *original, *prepared;
    tilejit_scale_layout layout;
    int64_t row_stride; /* of the original */
    int64_t rows, row_bytes, padded_row_bytes;
    int unit; /* the bytes of one value */
} strips;

static void convert_strips(tilejit_format format, strips array, tj_direction direction) {
    if (!array.original || !array.row_bytes) return;
    if (direction == TJ_UNPREPARE && array.layout != TILEJIT_SCALES_ROWS)
        memset(array.original, 0, (size_t)tj_padded_scale_bytes(format, array.layout, array.rows, array.row_bytes));
    const int64_t bytes = direction == TJ_PREPARE ? array.padded_row_bytes : array.row_bytes;
    for (int64_t row = 0; row < array.rows; row++)
        for (int64_t byte = 0; byte < bytes; byte++) {
            const int64_t source = tj_min(byte, array.row_bytes - array.unit + byte % array.unit);
            uint8_t *original = array.original + tj_scale_layouts[array.layout].offset(row, source, array.row_stride);
            uint8_t *prepared = array.prepared + tj_prepared_scale_offset(format, array.rows, row, byte);
            if (direction == TJ_PREPARE)
                *prepared = *original;
            else
                *original = *prepared;
        }
}

static void convert_scales_and_zeros(const tj_problem *problem, const tilejit_prepare_args *args, int64_t matrix,
                                     tj_direction direction) {
    const tj_prepared layout = tj_prepared_of(problem);
    const strips scales = {
        .original = tj_at(args->b_scale, matrix * args->b_scale_batch_stride),
        .prepared = tj_at(args->prepared, layout.scales + matrix * layout.scale_rows * layout.scale_row_bytes),
        .layout = problem->original_scales,
        .row_stride = args->b_scale_row_stride,
        .rows = layout.scale_rows,
        .row_bytes = tj_scale_row_bytes_in(problem, problem->b),
        .padded_row_bytes = layout.scale_row_bytes,
        .unit = tj_scale_size(problem->b)};
    const strips zeros = {.original = tj_at(args->b_zero, matrix * args->b_zero_batch_stride),
                          .prepared = tj_at(args->prepared, layout.zeros + matrix * problem->n * layout.zero_row_bytes),
                          .row_stride = args->b_zero_row_stride,
                          .rows = problem->n,
                          .row_bytes = tj_zero_row_bytes(problem),
                          .padded_row_bytes = layout.zero_row_bytes,
                          .unit = 1};
    convert_strips(problem->b, scales, direction);
    convert_strips(problem->b, zeros, direction);
}

static void find_peaks(const tj_problem *problem, const tilejit_prepare_args *args, int64_t matrix, uint8_t *peaks) {
    const tj_matrix original = {.format = problem->b,
                                .layout = problem->original_layout,
                                .scale_layout = problem->original_scales,
                                .elements = tj_at(args->b, matrix * args->b_batch_stride),
                                .scales = tj_at(args->b_scale, matrix * args->b_scale_batch_stride),
                                .row_stride = args->b_row_stride,
                                .scale_row_stride = args->b_scale_row_stride,
                                .group_size = problem->group_size,
                                .scale_type = tj_scale_type_in(problem, problem->b)};
    for (int64_t row = 0; row < problem->n; row++) peaks[row] = tj_row_peak(&original, row, problem->k);
}

static tilejit_status convert(const tilejit_weights *weights, const tilejit_prepare_args *given,
                              tj_direction direction) {
    tj_problem problem;
    tilejit_prepare_args args;
    TJ_TRY(tj_problem_from_weights(weights, &problem));
    TJ_TRY(tj_prepare_arguments(&problem, direction, given, &args));
    const tj_prepared layout = tj_prepared_of(&problem);
    if (!layout.bytes) return TILEJIT_OK;

    if (direction == TJ_PREPARE) memset(args.prepared, 0, (size_t)layout.bytes);
    for (int64_t matrix = 0; matrix < problem.batch; matrix++) {
        convert_elements(&problem, &args, matrix, direction);
        convert_scales_and_zeros(&problem, &args, matrix, direction);
        if (direction == TJ_PREPARE && layout.peak_count)
            find_peaks(&problem, &args, matrix, tj_at(args.prepared, layout.peaks + matrix * problem.n));
    }
    return TILEJIT_OK;
}

tilejit_status tilejit_reference_prepare(const tilejit_weights *weights, const tilejit_prepare_args *args) {
    return convert(weights, args, TJ_PREPARE);
}

tilejit_status tilejit_reference_unprepare(const tilejit_weights *weights, const tilejit_prepare_args *args) {
    return convert(weights, args, TJ_UNPREPARE);
}

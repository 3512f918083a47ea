/* tilejit_execute_prepare and its inverse. */
#include "runtime/launch.h"

#include "codegen/peaks.h"
#include "format/matrix.h"
#include "format/prepared.h"
#include "templates/formats/prepare_parameters.h"

enum { BLOCKS_TO_AN_SM = 32 }; /* threads loop over the rest */

static tj_prepare_parameters parameters_of(const tj_problem *problem, tj_direction direction,
                                           const tilejit_prepare_args *args) {
    const tj_prepared layout = tj_prepared_of(problem);
    const tj_problem original = tj_unprepared(problem);
    const tj_operand weights = {args->b,
                                args->b_scale,
                                args->b_row_stride,
                                args->b_batch_stride,
                                args->b_scale_row_stride,
                                args->b_scale_batch_stride};
    tj_prepare_parameters parameters = {
        .elements = {.original = args->b,
                     .prepared = args->prepared,
                     .row_stride = args->b_row_stride,
                     .matrix_stride = args->b_batch_stride,
                     .gap_first = problem->batch * problem->n * layout.row_bytes,
                     .gap_end = layout.scales,
                     .rows = (unsigned)problem->n,
                     .row_bytes = (unsigned)tj_row_bytes(problem->b, problem->k),
                     .prepared_row_bytes = (unsigned)layout.row_bytes,
                     .layout = (int)problem->original_layout},
        .scales = {.original = args->b_scale,
                   .prepared = tj_at(args->prepared, layout.scales),
                   .row_stride = args->b_scale_row_stride,
                   .matrix_stride = args->b_scale_batch_stride,
                   .gap_first = layout.peaks + layout.peak_count - layout.scales,
                   .gap_end = layout.zeros - layout.scales,
                   .rows = (unsigned)layout.scale_rows,
                   .row_bytes = (unsigned)tj_scale_row_bytes_in(problem, problem->b),
                   .prepared_row_bytes = (unsigned)layout.scale_row_bytes,
                   .layout = (int)problem->original_scales,
                   .unit = (unsigned)tj_scale_size(problem->b)},
        .zeros = {.original = args->b_zero,
                  .prepared = tj_at(args->prepared, layout.zeros),
                  .row_stride = args->b_zero_row_stride,
                  .matrix_stride = args->b_zero_batch_stride,
                  .gap_first = problem->batch * problem->n * layout.zero_row_bytes,
                  .gap_end = layout.bytes - layout.zeros,
                  .rows = (unsigned)problem->n,
                  .row_bytes = (unsigned)tj_zero_row_bytes(problem),
                  .prepared_row_bytes = (unsigned)layout.zero_row_bytes,
                  .unit = 1},
        .matrices = (unsigned)problem->batch,
        .element_bits = tj_element_bits(problem->b),
        .shuffled = tj_prepared_is_shuffled(problem->b),
        .in_strips = tj_has_block_scales(problem->b),
        .inverse = direction == TJ_UNPREPARE,
    };
    if (layout.peak_count) {
        parameters.peaks = tj_peaks_parameters_of(&original, &weights, tj_at(args->prepared, layout.peaks));
        parameters.peaks.marks_nan_elements = tj_element_bits(problem->b) == 8;
    }
    return parameters;
}

static tilejit_status execute(const tilejit_plan *plan, tj_direction direction, const tilejit_prepare_args *given,
                              void *stream) {
    if (!plan) return TJ_INVALID("plan: it is NULL");
    tilejit_prepare_args args;
    TJ_TRY(tj_prepare_arguments(&plan->problem, direction, given, &args));
    tj_prepare_parameters parameters = parameters_of(&plan->problem, direction, &args);
    const int64_t block_bytes =
        (int64_t)TJ_PREPARED_CHUNK * plan->fallback.recipe.kernels[TJ_ROLE_MAIN].resources.threads;
    const tj_grid grid = {.blocks = tj_min(tj_ceil_div(tj_prepared_of(&plan->problem).bytes, block_bytes),
                                           (int64_t)BLOCKS_TO_AN_SM * tj_context_sms(plan->context))};

    bool pushed = false;
    TJ_TRY(tj_context_enter(plan->context, &pushed));
    const tilejit_status status =
        tj_launch(plan->context, &plan->fallback, TJ_ROLE_MAIN, grid, (void *[]){&parameters}, stream);
    tj_context_leave(pushed);
    return status;
}

tilejit_status tilejit_execute_prepare(const tilejit_plan *plan, const tilejit_prepare_args *args, void *stream) {
    return execute(plan, TJ_PREPARE, args, stream);
}

tilejit_status tilejit_execute_unprepare(const tilejit_plan *plan, const tilejit_prepare_args *args, void *stream) {
    return execute(plan, TJ_UNPREPARE, args, stream);
}

#include "runtime/quantize.h"

#include "codegen/quantizer.h"
#include "format/arguments.h"
#include "support/numbers.h"
#include "templates/quantize/quantize_parameters.h"

#include <inttypes.h>

static tj_divisor divisor_of(int64_t value) {
    unsigned shift = 31;
    while (value > INT64_C(1) << (shift - 31)) shift++;
    return (tj_divisor){(unsigned)value, (unsigned)tj_ceil_div(INT64_C(1) << shift, value), shift};
}

/* Kernels reach x 16 bytes at a time, and q up to 8. */
static bool takes_vectors(const tj_problem *problem, const tilejit_quantize_args *args) {
    const uintptr_t x =
        (uintptr_t)args->x | (uintptr_t)(args->x_row_stride | args->x_batch_stride | args->x_outer_stride);
    const uintptr_t q = (uintptr_t)args->q | (uintptr_t)(args->q_row_stride | args->q_batch_stride);
    return problem->k % TJ_ROW_PIECE == 0 && args->x_element_stride == tj_element_bits(problem->a) / 8 && x % 16 == 0 &&
           q % 8 == 0;
}

static tj_quantize_parameters parameters_of(const tj_problem *problem, const tilejit_quantize_args *args) {
    return (tj_quantize_parameters){
        .x = args->x,
        .q = args->q,
        .scale = args->scale,
        .x_element_stride = args->x_element_stride,
        .x_row_stride = args->x_row_stride,
        .x_batch_stride = args->x_batch_stride,
        .x_outer_stride = args->x_outer_stride,
        .q_row_stride = args->q_row_stride,
        .q_batch_stride = args->q_batch_stride,
        .scale_row_stride = args->scale_row_stride,
        .scale_batch_stride = args->scale_batch_stride,
        .global_scale = args->global_scale,
        .global_scale_out = args->global_scale_out,
        .scale_ub = args->scale_ub,
        .valid_rows = args->valid_rows,
        .zero = args->zero,
        .zero_row_stride = args->zero_row_stride,
        .zero_batch_stride = args->zero_batch_stride,
        .group_size = divisor_of(tj_max(problem->group_size, 1)),
        .m = (unsigned)args->m,
        .k = (unsigned)problem->k,
        .padded_k = (unsigned)tj_padded_k(problem),
        .batch = (unsigned)problem->batch,
        .inner_batch = divisor_of(args->inner_batch ? args->inner_batch : problem->batch),
        .valid_rows_bytes = (int)args->valid_rows_bytes,
        .vectors = takes_vectors(problem, args),
    };
}

/* Gives each tile a block, unless that makes more than `most_blocks`. */
static tilejit_status launch_tiles(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_role role,
                                   tj_tile_counts counts, int64_t most_blocks, tj_quantize_parameters *parameters,
                                   void *stream) {
    int64_t tiles = 0;
    if (!tj_multiply(counts.rows * counts.columns, parameters->batch, &tiles) || tiles > INT32_MAX)
        return TJ_INVALID("m: %u matrices of %u rows make more than %" PRId32 " tiles. Split the call.",
                          parameters->batch, parameters->m, INT32_MAX);
    if (tiles == 0) return TILEJIT_OK;
    parameters->row_tiles = divisor_of(counts.rows);
    parameters->column_tiles = divisor_of(counts.columns);
    parameters->tiles = (unsigned)tiles;
    return tj_launch(context, loaded, role, (tj_grid){.blocks = tj_min(tiles, most_blocks)}, (void *[]){parameters},
                     stream);
}

tilejit_status tj_launch_quantizer(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_role role,
                                   const tj_problem *quantizer, const tilejit_quantize_args *args, tj_product_rows rows,
                                   void *stream) {
    tj_quantize_parameters parameters = parameters_of(quantizer, args);
    parameters.sources = rows.sources.rows;
    parameters.last_source = rows.sources.last;
    const tj_kernel *kernels = loaded->recipe.kernels;
    if (quantizer->op == TJ_OP_QUANTIZE && tj_formats[quantizer->to].global_scale && !args->global_scale) {
        parameters.partial_maxima = args->workspace;
        parameters.row_limit = rows.limit;
        TJ_TRY(launch_tiles(context, loaded, TJ_ROLE_AMAX,
                            tj_quantize_tile_counts(quantizer, &kernels[TJ_ROLE_AMAX].tile, args->m), TJ_AMAX_PARTIALS,
                            &parameters, stream));
    }
    if (!tj_recipe_has(&loaded->recipe, role)) return TILEJIT_OK;
    const int64_t most_blocks =
        quantizer->masked ? tj_masked_blocks(tj_context_sms(context), &kernels[role]) : INT32_MAX;
    return launch_tiles(context, loaded, role, tj_quantize_tile_counts(quantizer, &kernels[role].tile, args->m),
                        most_blocks, &parameters, stream);
}

static tilejit_status execute(const tilejit_plan *plan, tj_op op, const tilejit_quantize_args *given, void *stream) {
    if (!plan) return TJ_INVALID("plan: it is NULL");
    tilejit_quantize_args args;
    const tj_loaded_recipe *loaded = NULL;
    TJ_TRY(tj_quantize_arguments(&plan->problem, given, &args));
    TJ_TRY(tj_execute_begin(plan, op, args.m, args.workspace, args.workspace_bytes, &loaded));
    if (!loaded) return TILEJIT_OK;

    bool pushed = false;
    TJ_TRY(tj_context_enter(plan->context, &pushed));
    const tilejit_status status =
        tj_launch_quantizer(plan->context, loaded, TJ_ROLE_MAIN, &plan->problem, &args, (tj_product_rows){0}, stream);
    tj_context_leave(pushed);
    return status;
}

tilejit_status tilejit_execute_quantize(const tilejit_plan *plan, const tilejit_quantize_args *args, void *stream) {
    return execute(plan, TJ_OP_QUANTIZE, args, stream);
}

tilejit_status tilejit_execute_dequantize(const tilejit_plan *plan, const tilejit_quantize_args *args, void *stream) {
    return execute(plan, TJ_OP_DEQUANTIZE, args, stream);
}

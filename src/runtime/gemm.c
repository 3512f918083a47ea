/* tilejit_execute_gemm: from a call's arguments to the launches of a recipe. */
#include "runtime/gemm.h"

#include "codegen/one_method.h"
#include "codegen/product.h"
#include "codegen/quantizer.h"
#include "format/arguments.h"
#include "format/matrix.h"
#include "runtime/quantize.h"
#include "runtime/tensor_maps.h"

#include <inttypes.h>

typedef struct gemm_call {
    const tilejit_plan *plan;
    const tj_problem *problem;
    const tj_loaded_recipe *loaded;
    tilejit_gemm_args args;
    tj_product_setting setting;
    tj_workspace workspace;
    /* For a masked product, `loaded` serves the mean counts that are above the first and at most the second. */
    int64_t earlier_mean, last_mean;
    void *stream;
} gemm_call;

/* The rungs of a masked product have the same passes, so only the first launches them. */
static bool follows_another_rung(const gemm_call *call) { return call->earlier_mean > 0; }

static unsigned char *in_workspace(const gemm_call *call, int64_t offset) {
    return tj_at(call->args.workspace, offset);
}

typedef struct misalignment {
    const char *array; /* NULL if there is none */
    int needed;
} misalignment;

static bool is_a_readable(const tj_problem *problem, const tj_method *method, const tilejit_gemm_args *args) {
    return !tj_reads_given_a(problem, method) || tj_is_aligned(args->a, args->m, args->a_row_stride, problem->batch,
                                                               args->a_batch_stride, method->alignments.a);
}

/* The first array that the method's kernels cannot read where it lies. */
static misalignment find_misaligned(const tj_problem *problem, const tj_method *method, const tilejit_gemm_args *args) {
    const tj_alignments *needed = &method->alignments;
    const int64_t m = args->m, n = problem->n, batch = problem->batch, matrices = tj_b_matrices(problem);
    if (!is_a_readable(problem, method, args)) return (misalignment){"a", needed->a};
    if (!tj_is_aligned(args->b, n, args->b_row_stride, matrices, args->b_batch_stride, needed->b))
        return (misalignment){"b", needed->b};
    if (!tj_is_aligned(args->b_scale, n, args->b_scale_row_stride, matrices, args->b_scale_batch_stride,
                       needed->b_scale))
        return (misalignment){"b_scale", needed->b_scale};
    if (!tj_is_aligned(args->a_scale, m, args->a_scale_row_stride, batch, args->a_scale_batch_stride, needed->a_scale))
        return (misalignment){"a_scale", needed->a_scale};
    return (misalignment){NULL, 0};
}

bool tj_product_is_aligned(const tj_problem *problem, const tj_method *method, const tilejit_gemm_args *args) {
    return !find_misaligned(problem, method, args).array;
}

bool tj_product_gathers(const tilejit_plan *plan, const tilejit_gemm_args *args) {
    const tj_recipe *recipe = &tj_plan_rung_for(plan, args->m)->loaded.recipe;
    if (!tj_product_is_aligned(&plan->problem, &recipe->method, args)) return false;
    if (tj_is_on(recipe->tile.gather)) return tj_can_gather(args->m, args->a_row_stride);
    return tj_recipe_has(recipe, TJ_ROLE_QUANTIZE) || recipe->method.pass_gathers;
}

static tilejit_status refuse_misaligned(const tilejit_plan *plan, const tj_tile *tile, misalignment found) {
#define CAUSE "%s: a %s tile needs its address and strides to be multiples of %d bytes. Align them, or "
    const char *family = tj_family_name(tile->kernel);
    if (plan->problem.batch_invariant)
        return TJ_INVALID(CAUSE "prepare the weights: batch_invariant allows no other family.", found.array, family,
                          found.needed);
    if (plan->fallback_missed)
        return TJ_INVALID(CAUSE "warm the cache, which lacks the kernel for other operands.", found.array, family,
                          found.needed);
    return TJ_INVALID(CAUSE "plan with no tile or an %s tile.", found.array, family, found.needed,
                      tj_family_name(TJ_GENERAL_FAMILY));
#undef CAUSE
}

static int bias_type_of(tilejit_format format) {
    static const int types[TJ_TYPE_COUNT] = {[TJ_BF16] = TJ_BIAS_BF16, [TJ_F16] = TJ_BIAS_F16, [TJ_F32] = TJ_BIAS_F32};
    return types[tj_formats[format].element];
}

tj_product tj_describe_product(const tj_problem *problem, const tj_tile *tile, const tj_method *method,
                               const tilejit_gemm_args *args) {
    const int split = (int)tj_max(tile->split, 1);
    const int64_t k = problem->batch_invariant && split > 1 ? split * tj_invariant_part(problem, split) : problem->k;
    const int64_t k_blocks = tj_ceil_div(k, method->k_block);
    return (tj_product){
        .a = {args->a, args->a_scale, args->a_row_stride, args->a_batch_stride, args->a_scale_row_stride,
              args->a_scale_batch_stride},
        .b = {args->b, args->b_scale, args->b_row_stride, args->b_batch_stride, args->b_scale_row_stride,
              args->b_scale_batch_stride},
        .a_global = args->a_global_scale,
        .b_global = {(const unsigned char *)args->b_global_scale, args->b_global_scale_row_stride,
                     args->b_global_scale_batch_stride},
        .bias = {args->bias, tj_element_bits(args->bias_format) / 8, args->bias_batch_stride},
        .offsets = args->offsets,
        .out = args->out,
        .out_row_stride = args->out_row_stride,
        .out_matrix_stride = args->out_batch_stride,
        .m = (int)args->m,
        .n = (int)problem->n,
        .k = (int)problem->k,
        .matrices = (int)tj_b_matrices(problem),
        .tiles_m = (int)tj_tiles_along_m(problem, tile, args->m),
        .tiles_n = (int)tj_ceil_div(problem->n, tile->block_n),
        .split = split,
        .k_blocks = (int)(k_blocks / split),
        .longer_ranks = (int)(k_blocks % split),
        .bias_type = bias_type_of(args->bias_format),
        .settled = (args->flags & TILEJIT_WEIGHTS_SETTLED) != 0,
        .b_peaks = problem->prepare ? tj_at(args->b, tj_prepared_of(problem).peaks) : NULL,
        .gate_limit = args->gate_limit,
        .up_limit = args->up_limit,
        .b_zeros = {args->b_zero, args->b_zero_row_stride, args->b_zero_batch_stride},
        .a_scale_column_stride = args->a_scale_column_stride,
        .counts = args->counts,
        .residual = args->residual,
        .residual_row_stride = args->residual_row_stride,
        .residual_matrix_stride = args->residual_batch_stride,
    };
}

/* A tile with `gather` follows the sources itself, after any passes over a as it lies. Else the first pass does. */
static bool main_gathers(const gemm_call *call) {
    return call->setting.sources && tj_is_on(call->loaded->recipe.tile.gather);
}

static tj_sources first_pass_sources(const gemm_call *call) {
    if (!call->setting.sources || main_gathers(call)) return (tj_sources){0};
    return (tj_sources){call->setting.sources, (unsigned)call->setting.a_rows - 1};
}

static int64_t a_rows(const gemm_call *call) { return main_gathers(call) ? call->setting.a_rows : call->args.m; }

/* From here on the product's a is the quantized one in the workspace, unless the next kernel quantizes for itself. */
static tilejit_status quantize_a(const gemm_call *call, tj_product *product) {
    const tj_problem sized = tj_problem_at(call->problem, a_rows(call)), quantizer = tj_quantize_a_problem(&sized);
    const tilejit_gemm_args *args = &call->args;
    const bool global = tj_formats[quantizer.to].global_scale;
    tilejit_quantize_args quantize = {
        .size = sizeof quantize,
        .m = a_rows(call),
        .x = (void *)args->a,
        .x_row_stride = args->a_row_stride,
        .x_batch_stride = args->a_batch_stride,
        .q = in_workspace(call, call->workspace.quantized),
        .scale = in_workspace(call, call->workspace.quantized_scales),
        .global_scale = args->a_global_scale,
        .global_scale_out =
            global && !args->a_global_scale ? (float *)in_workspace(call, call->workspace.global_scale) : NULL,
        .scale_ub = args->scale_ub,
        .workspace = args->workspace,
        .workspace_bytes = args->workspace_bytes,
    };
    TJ_TRY(tj_quantize_arguments(&quantizer, &quantize, &quantize));
    if (tj_recipe_has(&call->loaded->recipe, TJ_ROLE_QUANTIZE)) {
        product->a = (tj_operand){quantize.q,
                                  quantize.scale,
                                  quantize.q_row_stride,
                                  quantize.q_batch_stride,
                                  quantize.scale_row_stride,
                                  quantize.scale_batch_stride};
        if (quantize.global_scale_out) product->a_global = quantize.global_scale_out;
    } else {
        product->partial_maxima = args->workspace;
        product->computed_global = quantize.global_scale_out;
        product->scale_ub = args->scale_ub;
    }
    if (follows_another_rung(call)) return TILEJIT_OK;
    quantize.valid_rows = args->counts;
    const tj_product_rows rows = {args->offsets ? args->offsets + call->problem->groups : NULL,
                                  first_pass_sources(call)};
    return tj_launch_quantizer(call->plan->context, call->loaded, TJ_ROLE_QUANTIZE, &quantizer, &quantize, rows,
                               call->stream);
}

static tilejit_status launch_role(const tj_product_call *product_call, tj_role role, tj_grid grid, void **parameters) {
    const gemm_call *call = product_call->runtime;
    if (role != TJ_ROLE_MAIN && follows_another_rung(call)) return TILEJIT_OK;
    return tj_launch(call->plan->context, call->loaded, role, grid, parameters, call->stream);
}

static void set_range_of_counts(const gemm_call *call, tj_product *product) {
    const int64_t matrices = call->problem->batch;
    product->least_rows = (unsigned)(call->earlier_mean * matrices + 1);
    product->most_rows = (unsigned)(call->last_mean * matrices);
    product->tiles_m = (int)tj_tiles_along_m(call->problem, &call->loaded->recipe.tile, call->last_mean);
}

static tilejit_status launch_recipe(gemm_call *call) {
    const tj_problem *problem = call->problem;
    const tj_recipe *recipe = &call->loaded->recipe;
    call->workspace = tj_workspace_of(problem, &recipe->tile, call->args.m);
    tj_product_call product_call = {.problem = problem,
                                    .tile = &recipe->tile,
                                    .kernels = recipe->kernels,
                                    .product =
                                        tj_describe_product(problem, &recipe->tile, &recipe->method, &call->args),
                                    .pass_a = in_workspace(call, call->workspace.pass_a),
                                    .pass_b = in_workspace(call, call->workspace.pass_b),
                                    .main = in_workspace(call, call->workspace.main),
                                    .a_rows = (int)a_rows(call),
                                    .sms = tj_context_sms(call->plan->context),
                                    .launch = launch_role,
                                    .encode_map = tj_encode_map,
                                    .runtime = call};
    if (tj_is_whole_workspace(call->workspace, call->args.workspace, call->args.workspace_bytes))
        product_call.spare = in_workspace(call, call->workspace.required_bytes);
    if (problem->masked) set_range_of_counts(call, &product_call.product);
    if (main_gathers(call)) product_call.product.sources = call->setting.sources;
    if (!tj_recipe_has(recipe, TJ_ROLE_QUANTIZE)) product_call.pass_sources = first_pass_sources(call);
    product_call.product.offsets_settled = call->setting.offsets_settled;
    product_call.product.settled |= call->setting.offsets_settled;
    /* Rows of no elements still have row scales, which the product reads. */
    if (problem->quantize_a && (problem->k || tj_has_row_scales(problem->quantize_a)))
        TJ_TRY(quantize_a(call, &product_call.product));
    return tj_family_of(&recipe->tile)->launch(&product_call);
}

/* The host does not know a masked product's counts. So every rung up to that of m is launched, and each tests them. */
static tilejit_status launch_rungs(gemm_call *call) {
    const tj_plan_rung *last = tj_plan_rung_for(call->plan, call->args.m);
    if (call->loaded == &last->loaded) {
        for (const tj_plan_rung *rung = call->plan->rungs; rung < last; rung++) {
            call->loaded = &rung->loaded;
            call->last_mean = rung->m_last;
            TJ_TRY(launch_recipe(call));
            call->earlier_mean = rung->m_last;
            call->setting.offsets_settled = true;
        }
        call->loaded = &last->loaded;
    }
    call->last_mean = call->args.m;
    return launch_recipe(call);
}

/* ---- Misaligned arrays ---- */

/* Points the call's a at the place for an aligned copy, which follows all that the tile needs. */
static tilejit_status make_room_for_a(gemm_call *call) {
    tilejit_gemm_args *args = &call->args;
    const int64_t copy_bytes = tj_realigning_workspace(call->problem, args->m);
    const int64_t offset = tj_recipe_workspace(call->problem, &call->loaded->recipe, args->m);
    if (!tj_is_whole_workspace((tj_workspace){.bytes = offset + copy_bytes}, args->workspace, args->workspace_bytes))
        return TJ_INVALID(
            "a: batch_invariant copies an a whose address or strides are not multiples of %d bytes. Align "
            "them, or give an aligned workspace of %" PRId64 " bytes.",
            call->loaded->recipe.method.alignments.a, offset + copy_bytes);
    args->a = in_workspace(call, offset);
    args->a_row_stride = tj_realigned_row_bytes(call->problem);
    args->a_batch_stride = args->m * args->a_row_stride;
    return TILEJIT_OK;
}

static tilejit_status copy_a(const gemm_call *call, tj_operand from) {
    unsigned rows = (unsigned)call->args.m, row_bytes = (unsigned)tj_row_bytes(call->problem->a, call->problem->k);
    return tj_launch(call->plan->context, call->loaded, TJ_ROLE_REALIGN,
                     (tj_grid){.blocks = call->args.m * call->problem->batch},
                     (void *[]){&from, &rows, &row_bytes, (void *)&call->args.a}, call->stream);
}

static tilejit_status launch_all(gemm_call *call) {
    const tj_recipe *recipe = &call->loaded->recipe;
    const tj_operand given_a = {
        .elements = call->args.a, .row_stride = call->args.a_row_stride, .matrix_stride = call->args.a_batch_stride};
    const bool copies_a =
        tj_recipe_has(recipe, TJ_ROLE_REALIGN) && !is_a_readable(call->problem, &recipe->method, &call->args);
    if (copies_a) TJ_TRY(make_room_for_a(call));

    const misalignment misaligned = find_misaligned(call->problem, &recipe->method, &call->args);
    if (misaligned.array && !call->plan->has_fallback) return refuse_misaligned(call->plan, &recipe->tile, misaligned);
    if (misaligned.array) call->loaded = &call->plan->fallback;
    if (copies_a) TJ_TRY(copy_a(call, given_a));
    return call->problem->masked ? launch_rungs(call) : launch_recipe(call);
}

tilejit_status tj_execute_product(const tilejit_plan *plan, const tilejit_gemm_args *args, tj_product_setting setting,
                                  void *stream) {
    gemm_call call = {.plan = plan, .problem = &plan->problem, .setting = setting, .stream = stream};
    TJ_TRY(tj_gemm_arguments(call.problem, args, &call.args));
    TJ_TRY(
        tj_execute_begin(plan, TJ_OP_GEMM, call.args.m, call.args.workspace, call.args.workspace_bytes, &call.loaded));
    if (!call.loaded || call.problem->n == 0) return TILEJIT_OK;

    bool pushed = false;
    TJ_TRY(tj_context_enter(plan->context, &pushed));
    const tilejit_status status = launch_all(&call);
    tj_context_leave(pushed);
    return status;
}

tilejit_status tilejit_execute_gemm(const tilejit_plan *plan, const tilejit_gemm_args *args, void *stream) {
    if (!plan) return TJ_INVALID("plan: it is NULL");
    return tj_execute_product(plan, args, (tj_product_setting){0}, stream);
}

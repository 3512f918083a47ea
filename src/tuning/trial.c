#include "tuning/trial.h"

#include "runtime/plan.h"
#include "tuning/layer_check.h"
#include "tuning/sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    POISON = 0xFF, /* a NaN in every floating-point format and in both kinds of scale */
    WINDOW_BYTES = 64 << 10
};

/* An array in the trial's memory, once for each copy. */
typedef struct array {
    int64_t start, stride;
    int copies;
} array;

typedef struct placed_operand {
    array elements, scales, zeros;
    array prepared; /* if it has bytes, calls read it, and it alone has copies */
} placed_operand;

/* What the device reads besides the operands. */
typedef struct constants {
    float a_global_scale, b_global_scale, down_global_scale;
    int32_t offsets[TJ_MAX_GROUPS + 1], counts[TJ_MAX_GROUPS];
} constants;

struct tj_trial {
    const tj_rig *rig;
    tj_operands operands;
    tj_sample *samples[TJ_PRECISION_COUNT]; /* each made at its first use */
    int copies;                             /* of the larger operand */

    CUdeviceptr memory;
    int64_t bytes;
    placed_operand a, b, down;
    array constants, choices, out, out_scales;
    array residual; /* of zeros, which cost what any values do */

    CUdeviceptr workspace;
    size_t workspace_bytes;

    /* The part of the result that was last read back. */
    int64_t window_start, window_end;
    uint8_t window[WINDOW_BYTES];
};

static array place(tj_trial *trial, int64_t bytes, int copies) {
    const array placed = {trial->bytes, tj_rig_padded(bytes), copies};
    trial->bytes += placed.stride * copies;
    return placed;
}

static placed_operand place_operand(tj_trial *trial, const tj_random_operand *operand, int copies) {
    const array elements = place(trial, operand->matrices * operand->element_bytes, copies);
    const array scales = place(trial, operand->matrices * operand->scale_bytes, copies);
    return (placed_operand){
        .elements = elements, .scales = scales, .zeros = place(trial, operand->matrices * operand->zero_bytes, copies)};
}

/* `b` is the operands' own b or down. */
static tilejit_weights weights_of(const tj_operands *operands, const tj_random_operand *b) {
    if (operands->problem.op != TJ_OP_MOE) return tj_weights_of(&operands->problem);
    const tj_problem product = tj_projection_problem(&operands->problem, b == &operands->down ? TJ_DOWN : TJ_GATE_UP);
    return tj_weights_of(&product);
}

static tilejit_status place_weights(tj_trial *trial, const tj_random_operand *b, int copies, placed_operand *placed) {
    const bool prepared = trial->operands.problem.prepare && b->matrices;
    *placed = place_operand(trial, b, prepared ? 1 : copies);
    if (!prepared) return TILEJIT_OK;
    const tilejit_weights weights = weights_of(&trial->operands, b);
    int64_t bytes = 0;
    TJ_TRY(tilejit_prepared_bytes(&weights, &bytes));
    placed->prepared = place(trial, bytes, copies);
    return TILEJIT_OK;
}

static CUdeviceptr address_of(const tj_trial *trial, array placed, int copy) {
    return trial->memory + (CUdeviceptr)(placed.start + copy % placed.copies * placed.stride);
}

static void *pointer_to(const tj_trial *trial, array placed, int copy) {
    return placed.stride ? tj_device_pointer(address_of(trial, placed, copy)) : NULL;
}

static const void *constant_if(const tj_trial *trial, bool given, size_t offset) {
    return given ? tj_device_pointer(address_of(trial, trial->constants, 0) + offset) : NULL;
}

/* The noise runs on through the copies, so the first is the one that the host can compute. */
static tilejit_status fill(const tj_trial *trial, const tj_noise *noise, array placed) {
    return tj_rig_fill(trial->rig, noise, address_of(trial, placed, 0), placed.stride * placed.copies);
}

static tilejit_status fill_weights(const tj_trial *trial, const tj_random_operand *b, const placed_operand *placed) {
    TJ_TRY(fill(trial, &b->elements, placed->elements));
    TJ_TRY(fill(trial, &b->scales, placed->scales));
    TJ_TRY(fill(trial, &b->zeros, placed->zeros));
    if (!placed->prepared.stride) return TILEJIT_OK;

    const tilejit_weights weights = weights_of(&trial->operands, b);
    tilejit_plan *plan = NULL;
    tilejit_status status = tilejit_plan_prepare(trial->rig->context, &weights, NULL, &plan);
    for (int copy = 0; copy < placed->prepared.copies && status == TILEJIT_OK; ++copy) {
        const tilejit_prepare_args args = {.size = sizeof args,
                                           .b = pointer_to(trial, placed->elements, 0),
                                           .b_scale = pointer_to(trial, placed->scales, 0),
                                           .prepared = pointer_to(trial, placed->prepared, copy),
                                           .prepared_bytes = placed->prepared.stride,
                                           .b_zero = pointer_to(trial, placed->zeros, 0)};
        status = tilejit_execute_prepare(plan, &args, trial->rig->stream);
    }
    tilejit_plan_destroy(plan);
    return status;
}

/* All of an expert layer's ids, and then all weights. */
static int64_t choices_bytes(const tj_problem *problem) {
    return problem->m * problem->top_k * (int64_t)(sizeof(int32_t) + sizeof(float));
}

static tilejit_status set_up_layer(const tj_trial *trial) {
    const tj_problem *layer = &trial->operands.problem;
    TJ_TRY(fill_weights(trial, &trial->operands.down, &trial->down));
    int32_t *ids = malloc((size_t)choices_bytes(layer));
    if (!ids) return TJ_OUT_OF_MEMORY();
    float *weights = (float *)(ids + layer->m * layer->top_k);
    for (int64_t token = 0; token < layer->m; ++token)
        tj_draw_choices(layer, token, ids + token * layer->top_k, weights + token * layer->top_k);
    tilejit_status status = TJ_CUDA(cuMemcpyHtoDAsync, address_of(trial, trial->choices, 0), ids,
                                    (size_t)choices_bytes(layer), trial->rig->stream);
    if (status == TILEJIT_OK) status = TJ_CUDA(cuStreamSynchronize, trial->rig->stream);
    free(ids);
    return status;
}

static tilejit_status set_up(tj_trial *trial) {
    const tj_operands *operands = &trial->operands;
    const tj_random_operand *larger = operands->a.used_bytes > operands->b.used_bytes ? &operands->a : &operands->b;
    trial->copies = tj_cold_copies(larger->matrices * tj_matrix_bytes(larger), larger->used_bytes);
    trial->a = place_operand(trial, &operands->a, larger == &operands->a ? trial->copies : 1);
    const int weight_copies = larger == &operands->b ? trial->copies : 1;
    TJ_TRY(place_weights(trial, &operands->b, weight_copies, &trial->b));
    TJ_TRY(place_weights(trial, &operands->down, weight_copies, &trial->down));
    trial->choices = place(trial, choices_bytes(&operands->problem), 1);
    trial->constants = place(trial, sizeof(constants), 1);
    trial->out = place(trial, operands->out_bytes, 1);
    trial->out_scales = place(trial, operands->out_scale_bytes, 1);
    trial->residual = place(trial, operands->problem.residual ? operands->out_bytes : 0, 1);
    TJ_TRY(TJ_CUDA(cuMemAlloc, &trial->memory, (size_t)trial->bytes));
    if (operands->problem.residual)
        TJ_TRY(TJ_CUDA(cuMemsetD8Async, address_of(trial, trial->residual, 0), 0, (size_t)operands->out_bytes,
                       trial->rig->stream));

    constants values = {.a_global_scale = operands->a.global_scale,
                        .b_global_scale = operands->b.global_scale,
                        .down_global_scale = operands->down.global_scale};
    for (int i = 0; i < TJ_MAX_GROUPS; ++i) values.counts[i] = (int32_t)operands->problem.m; /* full matrices */
    memcpy(values.offsets, operands->offsets, sizeof values.offsets);
    TJ_TRY(
        TJ_CUDA(cuMemcpyHtoDAsync, address_of(trial, trial->constants, 0), &values, sizeof values, trial->rig->stream));
    TJ_TRY(TJ_CUDA(cuStreamSynchronize, trial->rig->stream));
    TJ_TRY(fill(trial, &operands->a.elements, trial->a.elements));
    TJ_TRY(fill(trial, &operands->a.scales, trial->a.scales));
    TJ_TRY(fill_weights(trial, &operands->b, &trial->b));
    if (operands->problem.op == TJ_OP_MOE) TJ_TRY(set_up_layer(trial));
    /* Calls promise that the weights are settled. */
    return TJ_CUDA(cuStreamSynchronize, trial->rig->stream);
}

tilejit_status tj_trial_create(const tj_rig *rig, const tj_problem *problem, uint64_t seed, tj_trial **trial) {
    *trial = calloc(1, sizeof **trial);
    if (!*trial) return TJ_OUT_OF_MEMORY();
    (*trial)->rig = rig;
    tilejit_status status = tj_operands_describe(problem, seed, &(*trial)->operands);
    if (status == TILEJIT_OK) status = set_up(*trial);
    if (status != TILEJIT_OK) {
        tj_trial_destroy(*trial);
        *trial = NULL;
    }
    return status;
}

void tj_trial_destroy(tj_trial *trial) {
    if (!trial) return;
    tj_rig_free(trial->rig, &trial->memory);
    tj_rig_free(trial->rig, &trial->workspace);
    for (int i = 0; i < TJ_PRECISION_COUNT; ++i) tj_sample_free(trial->samples[i]);
    free(trial);
}

const tj_operands *tj_trial_operands(const tj_trial *trial) { return &trial->operands; }

typedef struct planned_call {
    const tj_trial *trial;
    const tilejit_plan *plan;
} planned_call;

static tilejit_gemm_args product_arguments(const tj_trial *trial, const placed_operand *b, int copy) {
    const tj_operands *operands = &trial->operands;
    const size_t b_global_scale =
        b == &trial->down ? offsetof(constants, down_global_scale) : offsetof(constants, b_global_scale);
    return (tilejit_gemm_args){
        .size = sizeof(tilejit_gemm_args),
        .m = operands->problem.m,
        .a = pointer_to(trial, trial->a.elements, copy),
        .a_scale = pointer_to(trial, trial->a.scales, copy),
        .a_global_scale = constant_if(trial, operands->a.global_scale > 0, offsetof(constants, a_global_scale)),
        .b = pointer_to(trial, b->prepared.stride ? b->prepared : b->elements, copy),
        .b_scale = pointer_to(trial, b->scales, copy),
        .b_zero = pointer_to(trial, b->zeros, copy),
        .b_global_scale = constant_if(trial, operands->b.global_scale > 0, b_global_scale),
        .offsets = constant_if(trial, operands->problem.groups > 0, offsetof(constants, offsets)),
        .residual = pointer_to(trial, trial->residual, 0),
        .counts = constant_if(trial, operands->problem.masked, offsetof(constants, counts)),
        .out = pointer_to(trial, trial->out, 0),
        .workspace = tj_device_pointer(trial->workspace),
        .workspace_bytes = trial->workspace_bytes,
        .flags = TILEJIT_WEIGHTS_SETTLED};
}

static tilejit_status run_product(const void *user, int copy) {
    const planned_call *call = user;
    const tilejit_gemm_args args = product_arguments(call->trial, &call->trial->b, copy);
    return tilejit_execute_gemm(call->plan, &args, call->trial->rig->stream);
}

static tilejit_status run_layer(const void *user, int copy) {
    const planned_call *call = user;
    const tj_trial *trial = call->trial;
    const tilejit_gemm_args gate_up = product_arguments(trial, &trial->b, copy),
                            down = product_arguments(trial, &trial->down, copy);
    const int32_t *ids = pointer_to(trial, trial->choices, 0);
    tilejit_moe_args args = {.size = sizeof args,
                             .m = gate_up.m,
                             .a = gate_up.a,
                             .topk_ids = ids,
                             .topk_weights = ids + gate_up.m * trial->operands.problem.top_k,
                             .out = down.out,
                             .workspace = down.workspace,
                             .workspace_bytes = down.workspace_bytes,
                             .flags = down.flags};
    tj_set_projection(&args, TJ_GATE_UP, &gate_up);
    tj_set_projection(&args, TJ_DOWN, &down);
    return tilejit_execute_moe(call->plan, &args, trial->rig->stream);
}

static tilejit_status run_quantizer(const void *user, int copy) {
    const planned_call *call = user;
    const tj_trial *trial = call->trial;
    const tilejit_quantize_args args = {
        .size = sizeof args,
        .m = trial->operands.problem.m,
        .x = pointer_to(trial, trial->a.elements, copy),
        .q = pointer_to(trial, trial->out, 0),
        .scale = pointer_to(trial, trial->out_scales, 0),
        .global_scale = constant_if(trial, trial->operands.a.global_scale > 0, offsetof(constants, a_global_scale)),
        .workspace = tj_device_pointer(trial->workspace),
        .workspace_bytes = trial->workspace_bytes};
    return tilejit_execute_quantize(call->plan, &args, trial->rig->stream);
}

static tilejit_status (*const runners[TJ_OP_COUNT])(const void *, int) = {
    [TJ_OP_GEMM] = run_product,
    [TJ_OP_QUANTIZE] = run_quantizer,
    [TJ_OP_MOE] = run_layer,
};

static int64_t result_bytes(const tj_trial *trial) { return trial->out.stride + trial->out_scales.stride; }

/* A tj_result_reader that copies a window at a time, so that outputs near each other cost one trip to the device. */
static tilejit_status read_result(void *source, int64_t offset, int64_t bytes, void *to) {
    tj_trial *trial = source;
    if (offset >= trial->operands.out_bytes) offset += trial->out.stride - trial->operands.out_bytes;
    for (uint8_t *next = to; bytes > 0;) {
        if (offset < trial->window_start || offset >= trial->window_end) {
            const int64_t size = tj_min(WINDOW_BYTES, result_bytes(trial) - offset);
            TJ_TRY(TJ_CUDA(cuMemcpyDtoHAsync, trial->window, address_of(trial, trial->out, 0) + (CUdeviceptr)offset,
                           (size_t)size, trial->rig->stream));
            TJ_TRY(TJ_CUDA(cuStreamSynchronize, trial->rig->stream));
            trial->window_start = offset;
            trial->window_end = offset + size;
        }
        const int64_t run = tj_min(bytes, trial->window_end - offset);
        memcpy(next, trial->window + (offset - trial->window_start), (size_t)run);
        next += run;
        offset += run;
        bytes -= run;
    }
    return TILEJIT_OK;
}

static tilejit_status read_workspace(void *source, int64_t offset, int64_t bytes, void *to) {
    const tj_trial *trial = source;
    TJ_TRY(TJ_CUDA(cuMemcpyDtoHAsync, to, trial->workspace + (CUdeviceptr)offset, (size_t)bytes, trial->rig->stream));
    return TJ_CUDA(cuStreamSynchronize, trial->rig->stream);
}

/* Each tile is held to a reference that rounds as it does. */
static tilejit_status check_result(tj_trial *trial, const tilejit_plan *plan, double *error) {
    const tj_problem *problem = &trial->operands.problem;
    trial->window_start = trial->window_end = 0;
    if (problem->op == TJ_OP_MOE) {
        const int64_t rows = problem->m * problem->top_k;
        const bool few = tj_serves_few_tokens(&tj_plan_rung_for(plan, problem->m)->loaded.recipe);
        tilejit_precision precisions[TJ_PROJECTION_COUNT];
        for (int i = 0; i < TJ_PROJECTION_COUNT; ++i)
            precisions[i] = few ? TILEJIT_PRECISION_FULL : tj_plan_precision(plan->projections[i], rows);
        return tj_layer_check(&trial->operands, precisions, read_result, read_workspace, trial, error);
    }
    const tilejit_precision precision = tj_plan_precision(plan, problem->m);
    if (!trial->samples[precision]) TJ_TRY(tj_sample_create(&trial->operands, precision, &trial->samples[precision]));
    return tj_sample_check(trial->samples[precision], read_result, trial, error);
}

static tilejit_status reserve_workspace(tj_trial *trial, size_t bytes) {
    if (bytes <= trial->workspace_bytes) return TILEJIT_OK;
    tj_rig_free(trial->rig, &trial->workspace);
    trial->workspace_bytes = 0;
    TJ_TRY(TJ_CUDA(cuMemAlloc, &trial->workspace, bytes));
    trial->workspace_bytes = bytes;
    return TILEJIT_OK;
}

tilejit_status tj_trial_score(tj_trial *trial, const tilejit_plan *plan, tj_timing timing, tj_score *score) {
    const tj_rig *rig = trial->rig;
    const planned_call call = {trial, plan};
    const tj_calls calls = {runners[trial->operands.problem.op], &call, trial->copies};
    *score = (tj_score){.error = NAN};

    TJ_TRY(reserve_workspace(trial, tilejit_plan_workspace(plan, trial->operands.problem.m)));
    if (trial->workspace)
        TJ_TRY(TJ_CUDA(cuMemsetD8Async, trial->workspace, POISON, trial->workspace_bytes, rig->stream));
    TJ_TRY(
        TJ_CUDA(cuMemsetD8Async, address_of(trial, trial->out, 0), POISON, (size_t)result_bytes(trial), rig->stream));
    TJ_TRY(calls.run(&call, 0));
    TJ_TRY(TJ_CUDA(cuStreamSynchronize, rig->stream));
    TJ_TRY(check_result(trial, plan, &score->error));

    double us = 0;
    TJ_TRY(timing.brief ? tj_rig_time_briefly(rig, &calls, timing.hopeless_us, &us) : tj_rig_time(rig, &calls, &us));
    const array a = trial->a.elements;
    const tj_copies input = {address_of(trial, a, 0), a.stride, a.copies};
    if (!timing.brief)
        TJ_TRY(tj_rig_time_after(rig, &calls, input, &score->after_us));
    else if (us <= timing.hopeless_us)
        TJ_TRY(tj_rig_time_after_briefly(rig, &calls, input, us, &score->after_us));
    score->us = us;
    return TILEJIT_OK;
}

tilejit_status tj_trial_score_tile(tj_trial *trial, const tj_tile *tile, tj_timing timing, tj_score *score) {
    *score = (tj_score){.error = NAN};
    tilejit_plan *plan = NULL;
    TJ_TRY(tj_plan_create(trial->rig->context, &trial->operands.problem, &(tj_plan_request){.tile = tile}, &plan));
    const tilejit_status status = tj_trial_score(trial, plan, timing, score);
    tilejit_plan_destroy(plan);
    return status;
}

int64_t tj_trial_m(const tj_problem *problem, int64_t m) { return tj_min(tj_ladder_last(m), problem->m); }

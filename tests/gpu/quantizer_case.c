/* All of a call's arrays lie in one arena of poison, with room between them. The CPU works on one copy and the GPU on
 * another, so comparing the copies also finds a byte that was left out or written astray. */
#include "quantizer_case.h"

#include "bounds.h"
#include "codegen/problem_keys.h"
#include "format/arguments.h"
#include "format/quantize.h"
#include "format/reference.h"
#include "runtime/quantize.h"
#include "support/numbers.h"
#include "support/parallel.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The poison is a large finite number in every type, so reading it by mistake changes an amax. */
enum { POISON = 0x7B, GUARD_BYTES = 256 };
enum { X, Q, SCALE, ZERO, GLOBAL_SCALE, GLOBAL_SCALE_OUT, SCALE_UB, VALID_ROWS, ROW_LIMIT, WORKSPACE, ARRAY_COUNT };

static const char *const array_names[ARRAY_COUNT] = {
    "x", "q", "scale", "zero", "global_scale", "global_scale_out", "scale_ub", "valid_rows", "row_limit", "workspace"};

typedef struct arena {
    const quantizer_case *call;
    tj_problem problem;
    tj_random random;
    tilejit_quantize_args strides; /* all but the pointers */
    int64_t offsets[ARRAY_COUNT], bytes;
    image_bounds bounds;
    uint8_t *expected, *got;
} arena;

static int element_bytes(const arena *all) { return tj_element_bits(all->problem.a) / 8; }

/* A stride for `bytes` of elements that each have `unit`. */
static int64_t with_gap(arena *all, int64_t bytes, int unit) {
    if (!all->call->gaps) return bytes;
    const int step = all->call->gaps == 2 && tj_random_between(&all->random, 0, 1) ? unit : 16;
    return tj_round_up(bytes, step) + step * tj_random_between(&all->random, 1, 3);
}

static void place(arena *all, int array, int64_t bytes, int unit) {
    all->offsets[array] = tj_round_up(all->bytes, GUARD_BYTES) + GUARD_BYTES + (unit ? with_gap(all, 0, unit) : 0);
    all->bytes = all->offsets[array] + bytes + GUARD_BYTES;
    note_array(&all->bounds, array_names[array], all->offsets[array], bytes);
}

static void place_x(arena *all) {
    const tj_problem *problem = &all->problem;
    tilejit_quantize_args *args = &all->strides;
    const int unit = element_bytes(all);
    const bool transposed = all->call->gaps == 2 && tj_random_between(&all->random, 0, 3) == 0;
    args->x_element_stride = transposed ? with_gap(all, problem->m * unit, unit) : unit;
    args->x_row_stride = transposed ? unit : with_gap(all, tj_max(problem->k, 1) * unit, unit);
    args->x_batch_stride =
        with_gap(all, tj_max(problem->k * args->x_element_stride, problem->m * args->x_row_stride), unit);
    args->inner_batch = problem->batch % 2 ? problem->batch : problem->batch / 2;
    args->x_outer_stride = with_gap(all, args->inner_batch * args->x_batch_stride, unit);
    place(all, X, problem->batch / args->inner_batch * args->x_outer_stride, unit);
}

static void lay_out(arena *all, size_t workspace_bytes) {
    const tj_problem *problem = &all->problem;
    tilejit_quantize_args *args = &all->strides;
    *args = (tilejit_quantize_args){.size = sizeof *args,
                                    .m = problem->m,
                                    .valid_rows_bytes = all->call->valid_rows_bytes,
                                    .workspace_bytes = workspace_bytes};
    place_x(all);
    args->q_row_stride = with_gap(all, tj_row_bytes(problem->to, tj_padded_k(problem)), 1);
    args->q_batch_stride = with_gap(all, problem->m * args->q_row_stride, 1);
    place(all, Q, problem->batch * args->q_batch_stride, 1);

    const int unit = (int)tj_max(tj_scale_size(problem->to), 1);
    int64_t scale_bytes = tj_scale_bytes_in(problem, problem->to, problem->a_scales, problem->m);
    if (problem->a_scales == TILEJIT_SCALES_ROWS) {
        args->scale_row_stride = with_gap(all, tj_scale_row_bytes_in(problem, problem->to), unit);
        scale_bytes = tj_scale_row_count(problem->to, problem->m) * args->scale_row_stride;
    }
    args->scale_batch_stride = with_gap(all, scale_bytes, unit);
    place(all, SCALE, problem->batch * args->scale_batch_stride, unit);
    args->zero_row_stride = with_gap(all, tj_zero_row_bytes(problem), 1);
    args->zero_batch_stride = with_gap(all, problem->m * args->zero_row_stride, 1);
    place(all, ZERO, problem->batch * args->zero_batch_stride, 1);

    for (int array = GLOBAL_SCALE; array < WORKSPACE; array++)
        place(all, array, problem->batch * (int64_t)sizeof(int64_t), 0);
    place(all, WORKSPACE, (int64_t)workspace_bytes, 0);
}

static tilejit_quantize_args arguments_at(const arena *all, uint8_t *base) {
    tilejit_quantize_args args = all->strides;
    args.x = base + all->offsets[X];
    args.q = base + all->offsets[Q];
    args.scale = base + all->offsets[SCALE];
    args.global_scale_out = (void *)(base + all->offsets[GLOBAL_SCALE_OUT]);
    args.workspace = base + all->offsets[WORKSPACE];
    if (all->call->global_scale != 0) args.global_scale = (void *)(base + all->offsets[GLOBAL_SCALE]);
    if (all->problem.zeros) args.zero = base + all->offsets[ZERO];
    if (all->call->scale_ub != 0) args.scale_ub = (void *)(base + all->offsets[SCALE_UB]);
    if (all->call->valid_rows_bytes) args.valid_rows = base + all->offsets[VALID_ROWS];
    return args;
}

/* `row` counts through the batch. */
static int64_t x_offset(const arena *all, int64_t row, int64_t k) {
    const tilejit_quantize_args *args = &all->strides;
    const int64_t matrix = row / args->m;
    return all->offsets[X] + matrix / args->inner_batch * args->x_outer_stride +
           matrix % args->inner_batch * args->x_batch_stride + row % args->m * args->x_row_stride +
           k * args->x_element_stride;
}

static void fill(arena *all) {
    const quantizer_case *call = all->call;
    const tj_problem *problem = &all->problem;
    uint8_t *base = all->expected;
    memset(base, POISON, (size_t)all->bytes);
    if (problem->op == TJ_OP_DEQUANTIZE) {
        for (int64_t i = all->offsets[Q]; i < all->offsets[GLOBAL_SCALE]; i++)
            base[i] = (uint8_t)tj_random_bits(&all->random);
    } else {
        for (int64_t row = 0; row < problem->batch * problem->m; row++) {
            uint8_t *x = base + x_offset(all, row, 0);
            for (int64_t k = 0; k < problem->k; k++) {
                const uint32_t bits = call->source(call, row, k);
                memcpy(x + k * all->strides.x_element_stride, &bits, (size_t)element_bytes(all));
            }
        }
    }
    const int32_t row_limit = (int32_t)call->amax_rows;
    memcpy(base + all->offsets[ROW_LIMIT], &row_limit, sizeof row_limit);
    memcpy(base + all->offsets[GLOBAL_SCALE], &call->global_scale, sizeof(float));
    memcpy(base + all->offsets[SCALE_UB], &call->scale_ub, sizeof(float));
    for (int64_t matrix = 0; matrix < problem->batch; matrix++) {
        const int64_t count = tj_random_between(&all->random, -1, problem->m + 1);
        memcpy(base + all->offsets[VALID_ROWS] + matrix * call->valid_rows_bytes, &count,
               (size_t)call->valid_rows_bytes);
    }
}

static tilejit_status execute(const arena *all, const tilejit_plan *plan, uint8_t *device) {
    const tilejit_quantize_args args = arguments_at(all, device);
    if (all->problem.op == TJ_OP_DEQUANTIZE) return tilejit_execute_dequantize(plan, &args, NULL);
    if (!all->call->amax_rows) return tilejit_execute_quantize(plan, &args, NULL);

    /* As a grouped product does. */
    tilejit_quantize_args checked;
    TJ_TRY(tj_quantize_arguments(&all->problem, &args, &checked));
    return tj_launch_quantizer(plan->context, &tj_plan_rung_for(plan, args.m)->loaded, TJ_ROLE_MAIN, &all->problem,
                               &checked, (tj_product_rows){.limit = (void *)(device + all->offsets[ROW_LIMIT])}, NULL);
}

static tilejit_status run_on_gpu(arena *all, const tilejit_plan *plan) {
    const size_t bytes = (size_t)all->bytes;
    CUdeviceptr device = 0;
    TJ_TRY(TJ_CUDA(cuMemAlloc, &device, bytes));
    confine_kernels(device, &all->bounds);
    tilejit_status status = TJ_CUDA(cuMemcpyHtoD, device, all->expected, bytes);
    if (status == TILEJIT_OK) status = execute(all, plan, tj_device_pointer(device));
    if (status == TILEJIT_OK) status = TJ_CUDA(cuMemcpyDtoH, all->got, device, bytes);
    tj_cuda.cuMemFree(device);
    return status;
}

static void excuse(arena *all, int64_t offset, int64_t bytes) {
    memcpy(all->got + offset, all->expected + offset, (size_t)bytes);
}

/* A NaN may have any payload. Says whether one is expected. */
static bool excuse_nan(arena *all, tilejit_format type, int64_t offset) {
    if (!isnan(tj_load_float(type, all->expected + offset))) return false;
    if (isnan(tj_load_float(type, all->got + offset))) excuse(all, offset, tj_element_bits(type) / 8);
    return true;
}

/* The elements of a block or row that holds a NaN or an infinity are unspecified. */
static void excuse_elements(arena *all, int64_t row) {
    const tj_problem *problem = &all->problem;
    const tilejit_quantize_args *args = &all->strides;
    const int64_t matrix = row / args->m, k = problem->k;
    const int64_t block = tj_has_row_scales(problem->to) ? k : tj_block_k_in(problem, problem->to);
    if (!block && k) return; /* without scales, every element is specified */
    const int64_t q = all->offsets[Q] + matrix * args->q_batch_stride + row % args->m * args->q_row_stride;
    if (tj_formats[problem->to].scale == TJ_F32) {
        const int64_t scales = all->offsets[SCALE] + matrix * args->scale_batch_stride +
                               tj_scale_row_of(problem->to, row % args->m) * args->scale_row_stride;
        for (int64_t column = 0; column < tj_scale_columns(problem->to, k); column++)
            if (excuse_nan(all, TILEJIT_F32, scales + tj_row_bytes(TILEJIT_F32, column)))
                excuse(all, q + column * block, tj_min(block, k - column * block));
        return;
    }
    const uint8_t *x = all->expected + x_offset(all, row, 0);
    for (int64_t i = 0; i < k; i++)
        if (!isfinite(tj_load_float(problem->a, x + i * args->x_element_stride)))
            excuse(all, q + tj_row_bytes(problem->to, i / block * block), tj_row_bytes(problem->to, block));
}

static tilejit_status run_on_cpu(arena *all) {
    const tj_problem *problem = &all->problem;
    const tilejit_quantize quantize = tj_quantize_of(problem);
    const tilejit_quantize_args args = arguments_at(all, all->expected);
    if (problem->op == TJ_OP_DEQUANTIZE) {
        TJ_TRY(tilejit_reference_dequantize(&quantize, &args));
        for (int64_t i = 0; i < problem->batch * problem->m * problem->k; i++)
            excuse_nan(all, problem->a, x_offset(all, i / problem->k, i % problem->k));
        return TILEJIT_OK;
    }
    tilejit_quantize_args checked;
    TJ_TRY(tj_quantize_arguments(problem, &args, &checked));
    TJ_TRY(tj_quantize_on_host(problem, &checked, all->call->amax_rows ? all->call->amax_rows : problem->m));
    for (int64_t row = 0; row < problem->batch * problem->m; row++) excuse_elements(all, row);
    excuse(all, all->offsets[WORKSPACE], (int64_t)args.workspace_bytes);
    return TILEJIT_OK;
}

static tilejit_status compare(const arena *all) {
    if (memcmp(all->got, all->expected, (size_t)all->bytes) == 0) return TILEJIT_OK;
    const tilejit_quantize_args *args = &all->strides;
    tj_set_error("strides x %" PRId64 ", %" PRId64 "; q %" PRId64 "; scale %" PRId64, args->x_element_stride,
                 args->x_row_stride, args->q_row_stride, args->scale_row_stride);
    for (int array = 0; array < ARRAY_COUNT; array++) {
        const int64_t end = array + 1 < ARRAY_COUNT ? all->offsets[array + 1] - GUARD_BYTES : all->bytes;
        int64_t wrong = 0;
        for (int64_t i = array ? all->offsets[array] - GUARD_BYTES : 0; i < end; i++)
            if (all->got[i] != all->expected[i] && wrong++ < 4)
                tj_set_error("%s; %s[%" PRId64 "] is %02x, not %02x", tilejit_last_error(), array_names[array],
                             i - all->offsets[array], all->got[i], all->expected[i]);
        if (wrong) tj_set_error("%s (%" PRId64 " such bytes)", tilejit_last_error(), wrong);
    }
    return TILEJIT_ERROR_WRONG_RESULT;
}

static tilejit_status check_plan(arena *all, const tilejit_plan *plan) {
    lay_out(all, tilejit_plan_workspace(plan, all->problem.m));
    all->expected = malloc(2 * (size_t)tj_round_up(all->bytes, GUARD_BYTES));
    if (!all->expected) return TJ_OUT_OF_MEMORY();
    all->got = all->expected + tj_round_up(all->bytes, GUARD_BYTES);
    fill(all);
    tilejit_status status = run_on_gpu(all, plan);
    if (status == TILEJIT_OK) status = run_on_cpu(all);
    if (status == TILEJIT_OK) status = compare(all);
    free(all->expected);
    return status;
}

static void report(const arena *all, const tilejit_plan *plan) {
    const quantizer_case *call = all->call;
    tj_buffer words = {0};
    tj_problem_print(&all->problem, &words);
    printf("FAILED %s %s seed %" PRIu64 ", gaps %d, global_scale %a, scale_ub %a, valid_rows_bytes %d:\n    %s\n",
           tj_buffer_text(&words), plan ? tilejit_plan_tile(plan, call->problem.m) : call->tile, call->seed, call->gaps,
           call->global_scale, call->scale_ub, call->valid_rows_bytes, tilejit_last_error());
    tj_buffer_free(&words);
}

typedef struct campaign {
    tilejit_context *context;
    const quantizer_case *cases;
    atomic_int failed;
} campaign;

static tilejit_status run_case(void *shared, int64_t index) {
    campaign *work = shared;
    const quantizer_case *call = &work->cases[index];
    arena all = {.call = call, .problem = call->problem, .random = {.seed = ~call->seed}};
    bool pushed = false;
    TJ_TRY(tj_problem_normalize(&all.problem));
    TJ_TRY(tj_context_enter(work->context, &pushed));

    const tilejit_quantize quantize = tj_quantize_of(&all.problem);
    const tilejit_plan_options options = {.size = sizeof options, .tile = call->tile[0] ? call->tile : NULL};
    tilejit_plan *plan = NULL;
    tilejit_status status = (all.problem.op == TJ_OP_QUANTIZE ? tilejit_plan_quantize : tilejit_plan_dequantize)(
        work->context, &quantize, &options, &plan);
    if (status == TILEJIT_OK) status = check_plan(&all, plan);
    if (status != TILEJIT_OK) {
        report(&all, plan);
        work->failed++;
    }
    tilejit_plan_destroy(plan);
    tj_context_leave(pushed);
    /* After a fault every later case would fail too. */
    return status == TILEJIT_ERROR_CUDA ? status : TILEJIT_OK;
}

int run_quantizer_cases(tilejit_context *context, const quantizer_case *cases, int count) {
    campaign work = {.context = context, .cases = cases};
    if (tj_parallel_for(count, 0, run_case, &work) == TILEJIT_OK) return work.failed;
    printf("stopped: %s\n", tilejit_last_error());
    return count;
}

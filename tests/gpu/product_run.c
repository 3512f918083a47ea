#include "product_run.h"

#include "cases.h"
#include "codegen/problem_keys.h"
#include "product_judge.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CALL_SECONDS = 8 };

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static const char *volatile running = "";

static void end_process(const char *why) {
    const char *const parts[] = {running, why, "\n"};
    for (int i = 0; i < TJ_COUNT(parts); ++i)
        if (write(STDOUT_FILENO, parts[i], strlen(parts[i])) < 0) break;
    _exit(EXIT_FAILURE);
}

static void on_alarm(int signal_number) {
    (void)signal_number;
    end_process(" HUNG");
}

static void describe(const product_run *run, const product_data *data, tj_buffer *line) {
    static const char *const values[] = {"typical", "extreme", "nan"};
    static const char *const routings[] = {"uniform", "skewed", "one-group", "short", "no-rows", "hostile"};
    const product_spec *spec = &data->spec;
    const tilejit_gemm_args *args = &data->given;
    tj_buffer_printf(line, "FAIL %s ", run->name);
    tj_problem_print(&spec->problem, line);
    if (data->prepared) tj_buffer_printf(line, " prepare=yes");
    tj_buffer_printf(line, " %s %s 2^%d/%d align=%d/%d/%d %s%s%s%s%s:", tilejit_plan_tile(run->plan, spec->problem.m),
                     values[spec->values], data->exponent, data->spread, spec->element_alignment, spec->scale_alignment,
                     spec->out_alignment, tj_is_routed(&spec->problem) ? routings[spec->routing] : "",
                     args->a_global_scale ? "+a_global" : "", args->b_global_scale ? "+b_global" : "",
                     args->bias ? "+bias" : "", args->flags ? "+settled" : "");
}

/* Replaces what the CPU prepared. The judge finds any byte that comes out otherwise. */
static tilejit_status prepare_again(const product_run *run, const product_data *data, CUstream stream) {
    const tilejit_weights weights = tj_weights_of(&data->spec.problem);
    const tilejit_prepare_args args = prepare_arguments_at(data, tj_device_pointer(run->memory));
    tilejit_plan *plan = NULL;
    TJ_TRY(TJ_CUDA(cuMemsetD8Async, (CUdeviceptr)(uintptr_t)args.prepared, 0xFF, args.prepared_bytes, stream));
    TJ_TRY(tilejit_plan_prepare(run->plan->context, &weights, NULL, &plan));
    const tilejit_status status = tilejit_execute_prepare(plan, &args, stream);
    tilejit_plan_destroy(plan);
    return status;
}

/* Puts the residual into the image's output, and has the call read it there. */
static void add_in_place(const product_data *data, uint8_t *image, tilejit_gemm_args *args) {
    const tilejit_gemm_args *own = &data->args;
    for (int64_t matrix = 0; matrix < data->spec.problem.batch; ++matrix)
        for (int64_t row = 0; row < used_rows(data, matrix); ++row)
            memcpy(image + out_offset(data, matrix, row),
                   (const uint8_t *)own->residual + matrix * own->residual_batch_stride +
                       row * own->residual_row_stride,
                   out_row_bytes(&data->spec.problem));
    args->residual = args->out;
    args->residual_row_stride = args->out_row_stride;
    args->residual_batch_stride = args->out_batch_stride;
}

static tilejit_status run_once(const product_run *run, const product_data *data, CUstream stream, bool in_place,
                               uint8_t *image) {
    tilejit_gemm_args args = product_arguments_at(data, tj_device_pointer(run->memory));
    if (in_place && args.residual) add_in_place(data, image, &args);
    TJ_TRY(TJ_CUDA(cuMemcpyHtoDAsync, run->memory, image, (size_t)data->bytes, stream));
    if (data->prepared) TJ_TRY(prepare_again(run, data, stream));
    TJ_TRY(run->launch ? run->launch(run->user, &args, stream) : tilejit_execute_gemm(run->plan, &args, stream));
    if (TJ_CUDA(cuStreamSynchronize, stream) != TILEJIT_OK) end_process(tilejit_last_error());
    TJ_TRY(TJ_CUDA(cuMemcpyDtoHAsync, image, run->memory, (size_t)data->bytes, stream));
    return TJ_CUDA(cuStreamSynchronize, stream);
}

static tilejit_status run_twice(product_run run, const product_data *data, uint8_t *first, uint8_t *second) {
    bool pushed = false;
    CUstream stream = NULL;
    CUdeviceptr own = 0;
    TJ_TRY(tj_context_enter(run.plan->context, &pushed));
    tilejit_status status = TJ_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    if (status == TILEJIT_OK && !run.memory) status = TJ_CUDA(cuMemAlloc, &own, (size_t)data->bytes);
    if (own) run.memory = own;
    if (status == TILEJIT_OK) confine_kernels(run.memory, &data->bounds);
    if (status == TILEJIT_OK) status = run_once(&run, data, stream, false, first);
    if (status == TILEJIT_OK) status = run_once(&run, data, stream, true, second);
    if (stream && TJ_CUDA(cuStreamSynchronize, stream) != TILEJIT_OK) end_process(tilejit_last_error());
    if (own) tj_cuda.cuMemFree(own);
    if (stream) tj_cuda.cuStreamDestroy(stream);
    tj_context_leave(pushed);
    return status;
}

/* `images` is what two_images gave. */
static tilejit_status run_in_turn(const product_run *run, const product_data *data, const char *description,
                                  uint8_t *images) {
    pthread_mutex_lock(&turn);
    running = description;
    (void)signal(SIGALRM, on_alarm);
    alarm((unsigned)setting_or("TILEJIT_TEST_PATIENCE", CALL_SECONDS));
    const tilejit_status status = run_twice(*run, data, images, images + data->bytes);
    alarm(0);
    pthread_mutex_unlock(&turn);
    return status;
}

static uint8_t *two_images(const product_data *data) {
    uint8_t *images = malloc(2 * (size_t)data->bytes);
    if (!images) abort();
    memcpy(images, data->image, (size_t)data->bytes);
    memcpy(images + data->bytes, data->image, (size_t)data->bytes);
    return images;
}

bool product_passes(const product_run *run, const product_data *data) {
    tj_buffer line = {0};
    describe(run, data, &line);
    const size_t described = line.size;
    uint8_t *first = two_images(data), *second = first + data->bytes;
    product_poison(data, second, SECOND_POISON);

    const tilejit_status status = run_in_turn(run, data, tj_buffer_text(&line), first);
    if (status == TILEJIT_OK)
        product_judge(data, first, second, &line);
    else
        tj_buffer_printf(&line, " %s", tilejit_last_error());
    const bool passed = line.size == described;
    if (!passed) printf("%s\n", line.data);
    tj_buffer_free(&line);
    free(first);
    return passed;
}

uint8_t *product_result(const product_run *run, const product_data *data) {
    uint8_t *images = two_images(data);
    tj_buffer line = {0};
    describe(run, data, &line);
    ASSERT_OK(run_in_turn(run, data, tj_buffer_text(&line), images));
    tj_buffer_free(&line);
    return images;
}

bool product_spec_passes(const tilejit_plan *plan, const char *name, product_spec spec) {
    product_data data;
    spec.workspace_bytes = tilejit_plan_workspace(plan, spec.problem.m);
    product_data_draw(&spec, &data);
    const bool passed = product_passes(&(product_run){.plan = plan, .name = name}, &data);
    product_data_free(&data);
    return passed;
}

tilejit_status capture_and_replay(void *user, const tilejit_gemm_args *args, CUstream stream) {
    captured_call *call = user;
    if (!call->executable) {
        CUgraph graph = NULL;
        TJ_TRY(TJ_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        const tilejit_status executed = tilejit_execute_gemm(call->plan, args, stream);
        TJ_TRY(TJ_CUDA(cuStreamEndCapture, stream, &graph));
        const tilejit_status status =
            executed ? executed : TJ_CUDA(cuGraphInstantiateWithFlags, &call->executable, graph, 0);
        tj_cuda.cuGraphDestroy(graph);
        TJ_TRY(status);
    }
    return TJ_CUDA(cuGraphLaunch, call->executable, stream);
}

/* A job on a GPU: copies the tensors there, plans, executes once, and copies the outputs back. */
#include "cli/job.h"
#include "runtime/driver.h"

#include <string.h>

/* NaN in every floating-point type, so a kernel that relies on a clean workspace gives itself away. */
enum { POISON = 0xFF };

typedef struct resources {
    tilejit_context *context;
    tilejit_plan *plan;
    CUdeviceptr tensors[TJ_MAX_BINDINGS], workspace;
} resources;

static tilejit_status upload(const tj_binding *binding, CUdeviceptr *copy) {
    const size_t bytes = (size_t)binding->tensor.bytes;
    if (bytes) {
        TJ_TRY(TJ_CUDA(cuMemAlloc, copy, bytes));
        TJ_TRY(TJ_CUDA(cuMemcpyHtoD, *copy, binding->tensor.data, bytes));
    }
    const void *pointer = tj_device_pointer(*copy);
    memcpy(binding->pointer, (const void *)&pointer, sizeof pointer);
    return TILEJIT_OK;
}

static tilejit_status run(tj_job *job, const tj_operation *operation, const char *tile_file, resources *held) {
    const tilejit_plan_options options = {.size = sizeof options, .tile_file = tile_file};
    TJ_TRY(tilejit_context_create(NULL, &held->context));
    TJ_TRY(operation->plan(job, held->context, &options, &held->plan));

    for (int i = 0; i < job->count; i++) TJ_TRY(upload(&job->bindings[i], &held->tensors[i]));
    TJ_TRY(tj_job_prepare(job, held->context));
    const size_t bytes = tilejit_plan_workspace(held->plan, job->problem.m);
    if (bytes) {
        TJ_TRY(TJ_CUDA(cuMemAlloc, &held->workspace, bytes));
        TJ_TRY(TJ_CUDA(cuMemsetD8, held->workspace, POISON, bytes));
    }
    TJ_TRY(operation->execute(job, held->plan, (tj_job_workspace){tj_device_pointer(held->workspace), bytes}));
    TJ_TRY(TJ_CUDA(cuStreamSynchronize, NULL));

    for (int i = 0; i < job->count; i++) {
        const tj_binding *binding = &job->bindings[i];
        if (binding->written && held->tensors[i])
            TJ_TRY(TJ_CUDA(cuMemcpyDtoH, binding->owned, held->tensors[i], (size_t)binding->tensor.bytes));
    }
    return TILEJIT_OK;
}

static tilejit_status find_device(int ordinal, CUdevice *device) {
    int count = 0;
    const tilejit_status status = tj_driver_load();
    if (status != TILEJIT_OK) return TJ_FAIL(status, "%s\n--device cpu needs no GPU.", tilejit_last_error());
    TJ_TRY(TJ_CUDA(cuDeviceGetCount, &count));
    if (ordinal >= count)
        return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "--device: there is no cuda:%d; the last GPU is cuda:%d", ordinal,
                       count - 1);
    return TJ_CUDA(cuDeviceGet, device, ordinal);
}

tilejit_status tj_job_run_on_gpu(tj_job *job, const tj_operation *operation, int device, const char *tile_file) {
    CUdevice handle = 0;
    CUcontext primary = NULL;
    TJ_TRY(find_device(device, &handle));
    TJ_TRY(TJ_CUDA(cuDevicePrimaryCtxRetain, &primary, handle));

    resources held = {0};
    tilejit_status status = TJ_CUDA(cuCtxSetCurrent, primary);
    if (status == TILEJIT_OK) status = run(job, operation, tile_file, &held);

    for (int i = 0; i < job->count; i++)
        if (held.tensors[i]) (void)tj_cuda.cuMemFree(held.tensors[i]);
    if (held.workspace) (void)tj_cuda.cuMemFree(held.workspace);
    tilejit_plan_destroy(held.plan);
    tilejit_context_destroy(held.context);
    (void)tj_cuda.cuCtxSetCurrent(NULL);
    (void)tj_cuda.cuDevicePrimaryCtxRelease(handle);
    return status;
}

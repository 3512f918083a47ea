/* The CUDA driver, opened at run time: one table of its functions. */
#pragma once

#include "runtime/cuda_types.h"
#include "support/error.h"

/* Each function as CUDA 12.0 defines it, which is also what a later driver gives when asked for that version. */
/* clang-format off */
#define TJ_DRIVER_FUNCTIONS(X) \
    X(cuInit, (unsigned flags)) \
    X(cuDriverGetVersion, (int *version)) \
    X(cuGetErrorName, (CUresult result, const char **name)) \
    X(cuGetErrorString, (CUresult result, const char **text)) \
    X(cuDeviceGetCount, (int *count)) \
    X(cuDeviceGet, (CUdevice *device, int ordinal)) \
    X(cuDeviceGetName, (char *name, int size, CUdevice device)) \
    X(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device)) \
    X(cuDeviceTotalMem, (size_t *bytes, CUdevice device)) \
    X(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device)) \
    X(cuDevicePrimaryCtxRelease, (CUdevice device)) \
    X(cuCtxGetCurrent, (CUcontext *context)) \
    X(cuCtxSetCurrent, (CUcontext context)) \
    X(cuCtxPushCurrent, (CUcontext context)) \
    X(cuCtxPopCurrent, (CUcontext *context)) \
    X(cuCtxGetDevice, (CUdevice *device)) \
    X(cuModuleLoadData, (CUmodule *module, const void *image)) \
    X(cuModuleUnload, (CUmodule module)) \
    X(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name)) \
    X(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function)) \
    X(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value)) \
    X(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)) \
    X(cuTensorMapEncodeTiled, (CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, \
                               const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box, \
                               const cuuint32_t *element_strides, CUtensorMapInterleave interleave, \
                               CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, \
                               CUtensorMapFloatOOBfill fill)) \
    X(cuMemGetInfo, (size_t *available, size_t *total)) \
    X(cuMemAlloc, (CUdeviceptr *pointer, size_t bytes)) \
    X(cuMemFree, (CUdeviceptr pointer)) \
    X(cuMemcpyHtoD, (CUdeviceptr to, const void *from, size_t bytes)) \
    X(cuMemcpyDtoH, (void *to, CUdeviceptr from, size_t bytes)) \
    X(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream)) \
    X(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t bytes, CUstream stream)) \
    X(cuMemsetD8, (CUdeviceptr to, unsigned char value, size_t count)) \
    X(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t count, CUstream stream)) \
    X(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream)) \
    X(cuStreamCreate, (CUstream *stream, unsigned flags)) \
    X(cuStreamDestroy, (CUstream stream)) \
    X(cuStreamSynchronize, (CUstream stream)) \
    X(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode)) \
    X(cuStreamEndCapture, (CUstream stream, CUgraph *graph)) \
    X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode)) \
    X(cuEventCreate, (CUevent *event, unsigned flags)) \
    X(cuEventDestroy, (CUevent event)) \
    X(cuEventRecord, (CUevent event, CUstream stream)) \
    X(cuEventSynchronize, (CUevent event)) \
    X(cuEventElapsedTime, (float *milliseconds, CUevent start, CUevent end)) \
    X(cuGraphInstantiateWithFlags, (CUgraphExec *executable, CUgraph graph, unsigned long long flags)) \
    X(cuGraphLaunch, (CUgraphExec executable, CUstream stream)) \
    X(cuGraphExecDestroy, (CUgraphExec executable)) \
    X(cuGraphDestroy, (CUgraph graph))
/* clang-format on */

typedef struct tj_driver {
#define TJ_DECLARE(name, parameters) CUresult(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    TJ_DRIVER_FUNCTIONS(TJ_DECLARE)
#undef TJ_DECLARE
    int version; /* 12040 for CUDA 12.4 */
} tj_driver;

/* Filled in once tj_driver_load has succeeded, as it has wherever there is a context. */
extern tj_driver tj_cuda;

/* Opens and initializes the driver. TILEJIT_ERROR_UNAVAILABLE if there is none, it is too old or it sees no GPU. */
tilejit_status tj_driver_load(void);

/* The installed driver's version, without initializing it; 0 if there is none. */
int tj_driver_installed_version(void);

/* The parts of a version of CUDA or NVRTC. */
static inline int tj_major(int version) { return version / 1000; }
static inline int tj_minor(int version) { return version % 1000 / 10; }

/* Sets the message for a failed `call`. */
void tj_cuda_explain(CUresult result, const char *call);

static inline tilejit_status tj_cuda_status(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS) return TILEJIT_OK;
    tj_cuda_explain(result, call);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? TILEJIT_ERROR_MEMORY : TILEJIT_ERROR_CUDA;
}

/* Calls the driver and yields a tilejit_status: TJ_TRY(TJ_CUDA(cuMemAlloc, &pointer, bytes)). */
#define TJ_CUDA(function, ...) tj_cuda_status(tj_cuda.function(__VA_ARGS__), #function)

/* The public API spells device addresses as pointers, and the driver as integers. */
static inline CUdeviceptr tj_device_address(const void *pointer) { return (CUdeviceptr)(uintptr_t)pointer; }
static inline void *tj_device_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

typedef struct tj_device {
    char name[256];
    int capability; /* 90 for 9.0 */
    int sms;
    size_t memory_bytes;
} tj_device;

tilejit_status tj_device_describe(CUdevice device, tj_device *description);

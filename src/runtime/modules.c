#include "runtime/modules.h"

#include "support/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tj_module {
    tj_kernel kernel;
    tj_module *next;
    pthread_mutex_t lock; /* of what follows */
    CUmodule handle;      /* NULL until a load succeeds */
    CUfunction function;
    unsigned flaws;
};

/* While any thread captures a graph in the global mode, calls like loading a module fail in every thread and end that
 * capture, unless their own thread is in the relaxed mode. Returns the mode to go back to. */
static CUstreamCaptureMode set_capture_mode(CUstreamCaptureMode mode) {
    tj_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

/* Whether the fault lies in the cubin, so that another compiler's may do. */
static bool is_rejection(CUresult result) {
    return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
           result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_INVALID_SOURCE;
}

/* A cubin that the driver rejects is TILEJIT_ERROR_UNAVAILABLE. */
static tilejit_status open_module(const tj_cubin *cubin, const tj_kernel *kernel, CUmodule *handle,
                                  CUfunction *function) {
    char name[sizeof "tilejit_" + TJ_TEMPLATE_NAME_BYTES];
    (void)snprintf(name, sizeof name, "tilejit_%s", kernel->template_name);
    /* With lazy loading, the driver first looks at the code in the second call. */
    const char *call = "cuModuleLoadData";
    CUresult result = tj_cuda.cuModuleLoadData(handle, cubin->image.data);
    if (result == CUDA_SUCCESS) {
        call = "cuModuleGetFunction";
        result = tj_cuda.cuModuleGetFunction(function, *handle, name);
    } else {
        *handle = NULL;
    }
    const tilejit_status status = tj_cuda_status(result, call);
    if (is_rejection(result))
        return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "the driver (CUDA %d.%d) rejects %s for %s from NVRTC %d.%d: %s",
                       tj_major(tj_cuda.version), tj_minor(tj_cuda.version), name, kernel->arch,
                       tj_major(cubin->compiler), tj_minor(cubin->compiler), tilejit_last_error());
    if (status != TILEJIT_OK || kernel->resources.shared_bytes == 0) return status;
    return TJ_CUDA(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   kernel->resources.shared_bytes);
}

static tilejit_status install(const tj_cubin *cubin, tj_module *module) {
    CUmodule handle = NULL;
    const CUstreamCaptureMode mode = set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    const tilejit_status status = open_module(cubin, &module->kernel, &handle, &module->function);
    if (status != TILEJIT_OK && handle) tj_cuda.cuModuleUnload(handle);
    set_capture_mode(mode);
    if (status == TILEJIT_OK) {
        module->handle = handle;
        module->flaws = cubin->flaws;
    }
    return status;
}

/* `stale` says that the failure was the driver's rejecting a cached cubin. */
static tilejit_status try_load(const tj_cubin_request *request, tj_module *module, bool *stale) {
    tj_cubin cubin = {0};
    bool compiled = false;
    tilejit_status status = tj_cubin_get(request, &module->kernel, &cubin, &compiled);
    if (status == TILEJIT_OK) {
        status = install(&cubin, module);
        *stale = status == TILEJIT_ERROR_UNAVAILABLE && !compiled;
    }
    if (status == TILEJIT_ERROR_UNAVAILABLE && compiled)
        tj_set_error("%s. Update the driver, or set TILEJIT_NVRTC to an NVRTC %d.", tilejit_last_error(),
                     tj_major(tj_cuda.version));
    tj_cubin_free(&cubin);
    return status;
}

static tilejit_status load(const tj_cubin_request *request, tj_module *module) {
    bool stale = false;
    const tilejit_status status = try_load(request, module, &stale);
    if (!stale) return status;
    if (request->policy == TJ_CUBIN_CACHED || tj_nvrtc_forbidden(request->nvrtc)) return TILEJIT_ERROR_NOT_CACHED;
    tj_log(TILEJIT_LOG_WARN, "ignoring a cache entry: %s", tilejit_last_error());
    return try_load(&(tj_cubin_request){request->cache, request->nvrtc, TJ_CUBIN_REPLACE}, module, &stale);
}

/* NULL without memory. */
static tj_module *module_of(tj_modules *modules, const tj_kernel *kernel) {
    pthread_mutex_lock(&modules->lock);
    tj_module *module = modules->first;
    while (module && memcmp(&module->kernel, kernel, sizeof *kernel) != 0) module = module->next;
    if (!module) {
        module = malloc(sizeof *module);
        if (module) {
            *module = (tj_module){.next = modules->first, .lock = PTHREAD_MUTEX_INITIALIZER};
            memcpy(&module->kernel, kernel, sizeof *kernel);
            modules->first = module;
        }
    }
    pthread_mutex_unlock(&modules->lock);
    return module;
}

tilejit_status tj_modules_get(tj_modules *modules, const tj_cubin_request *request, const tj_kernel *kernel,
                              CUfunction *function) {
    tj_module *module = module_of(modules, kernel);
    if (!module) return TJ_OUT_OF_MEMORY();
    pthread_mutex_lock(&module->lock);
    const tilejit_status status = module->handle ? TILEJIT_OK : load(request, module);
    *function = status == TILEJIT_OK ? module->function : NULL;
    pthread_mutex_unlock(&module->lock);
    return status;
}

unsigned tj_modules_flaws(tj_modules *modules, const tj_kernel *kernel) {
    tj_module *module = module_of(modules, kernel);
    if (!module) return 0;
    pthread_mutex_lock(&module->lock);
    const unsigned flaws = module->flaws;
    pthread_mutex_unlock(&module->lock);
    return flaws;
}

void tj_modules_free(tj_modules *modules, bool unload) {
    const CUstreamCaptureMode mode = unload ? set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED) : 0;
    while (modules->first) {
        tj_module *module = modules->first;
        modules->first = module->next;
        if (unload && module->handle) tj_cuda.cuModuleUnload(module->handle);
        pthread_mutex_destroy(&module->lock);
        free(module);
    }
    if (unload) set_capture_mode(mode);
}

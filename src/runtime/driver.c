#include "runtime/driver.h"

#include "support/numbers.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { API_VERSION = 12000, LEGACY_DEFAULT_STREAM = 1 };

tj_driver tj_cuda;

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
#define LOCATE(name, parameters) {#name, offsetof(tj_driver, name)},
    TJ_DRIVER_FUNCTIONS(LOCATE)
#undef LOCATE
};

void tj_cuda_explain(CUresult result, const char *call) {
    const char *name = NULL, *text = NULL;
    tj_cuda.cuGetErrorName(result, &name);
    tj_cuda.cuGetErrorString(result, &text);
    if (name && text)
        tj_set_error("%s failed: %s (%s)", call, text, name);
    else
        tj_set_error("%s failed with CUDA error %d", call, (int)result);
}

static tilejit_status find_functions(void *library) {
    CUresult (*get_address)(const char *name, void **address, int version, cuuint64_t flags, int *found) = NULL;
    *(void **)&get_address = dlsym(library, "cuGetProcAddress_v2");
    if (!get_address)
        return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "the NVIDIA driver is older than CUDA 12.0. Install 525 or later.");
    for (int i = 0; i < TJ_COUNT(functions); ++i) {
        void *address = NULL;
        int found = 0;
        const CUresult result = get_address(functions[i].name, &address, API_VERSION, LEGACY_DEFAULT_STREAM, &found);
        if (result != CUDA_SUCCESS || !address)
            return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE,
                           "libcuda.so.1 does not provide %s (CUDA error %d). It may be the toolkit's stub rather than "
                           "the NVIDIA driver.",
                           functions[i].name, (int)result);
        memcpy((char *)&tj_cuda + functions[i].offset, &address, sizeof address);
    }
    return TILEJIT_OK;
}

/* Never closed: the driver starts threads of its own. */
static void *open_library(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

int tj_driver_installed_version(void) {
    void *library = open_library();
    CUresult (*get_version)(int *) = NULL;
    if (library) *(void **)&get_version = dlsym(library, "cuDriverGetVersion");
    int version = 0;
    return get_version && get_version(&version) == CUDA_SUCCESS ? version : 0;
}

static tilejit_status load(void) {
    void *library = open_library();
    if (!library) return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "no NVIDIA driver: %s", dlerror());
    TJ_TRY(find_functions(library));
    if (TJ_CUDA(cuInit, 0) || TJ_CUDA(cuDriverGetVersion, &tj_cuda.version))
        return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "no usable GPU: %s", tilejit_last_error());
    return TILEJIT_OK;
}

tilejit_status tj_driver_load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    const tilejit_status status = loaded ? TILEJIT_OK : load();
    loaded = status == TILEJIT_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

tilejit_status tj_device_describe(CUdevice device, tj_device *description) {
    *description = (tj_device){0};
    int major = 0, minor = 0;
    TJ_TRY(TJ_CUDA(cuDeviceGetName, description->name, (int)sizeof description->name - 1, device));
    TJ_TRY(TJ_CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    TJ_TRY(TJ_CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    TJ_TRY(TJ_CUDA(cuDeviceGetAttribute, &description->sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    description->capability = 10 * major + minor;
    return TJ_CUDA(cuDeviceTotalMem, &description->memory_bytes, device);
}

/* The kernels loaded into one CUDA context, which is current wherever one is loaded or unloaded. */
#pragma once

#include "runtime/cubin.h"
#include "runtime/driver.h"

#include <pthread.h>

typedef struct tj_module tj_module;

/* Starts as {.lock = PTHREAD_MUTEX_INITIALIZER}. */
typedef struct tj_modules {
    pthread_mutex_t lock; /* of the list, and never held while compiling */
    tj_module *first;
} tj_modules;

/* Loads a kernel unless it is loaded. Of threads that want the same one, one loads it and the others wait. The policy
 * is TJ_CUBIN_CACHED or TJ_CUBIN_ANY. */
tilejit_status tj_modules_get(tj_modules *modules, const tj_cubin_request *request, const tj_kernel *kernel,
                              CUfunction *function);

/* 0 for a kernel that is not loaded. */
unsigned tj_modules_flaws(tj_modules *modules, const tj_kernel *kernel);

/* Without `unload`, for a CUDA context that is gone, this frees only host memory. */
void tj_modules_free(tj_modules *modules, bool unload);

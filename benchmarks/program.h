/* What the C programs in this folder share. They read WORK as the command does, and then plan and execute through the
 * public API. A failure ends them. */
#pragma once

#include "cli/work.h"
#include "codegen/problem_keys.h"
#include "runtime/driver.h"

#include <stdio.h>
#include <stdlib.h>

static inline void check(tilejit_status status) {
    if (status == TILEJIT_OK) return;
    (void)fprintf(stderr, "%s\n", tilejit_last_error());
    exit(EXIT_FAILURE);
}

static inline void *on_host(int64_t bytes) {
    void *memory = calloc((size_t)bytes + 1, 1);
    check(memory ? TILEJIT_OK : TJ_OUT_OF_MEMORY());
    return memory;
}

/* A copy of `contents`, or zeros for NULL. */
static inline void *on_device(const void *contents, int64_t bytes) {
    CUdeviceptr address = 0;
    if (bytes == 0) return NULL;
    check(TJ_CUDA(cuMemAlloc, &address, (size_t)bytes));
    check(contents ? TJ_CUDA(cuMemcpyHtoD, address, contents, (size_t)bytes)
                   : TJ_CUDA(cuMemsetD8, address, 0, (size_t)bytes));
    return tj_device_pointer(address);
}

static inline void free_on_device(const void *memory) {
    if (memory) check(TJ_CUDA(cuMemFree, tj_device_address(memory)));
}

/* Reads the problems, and makes GPU 0's primary context current, as a server's framework would. */
static inline tj_workload start(int count, char **arguments) {
    tj_workload workload = {0};
    CUcontext primary = NULL;
    check(tj_work_load(&(tj_work){.arguments = (const char *const *)arguments, .count = count}, &workload));
    check(tj_driver_load());
    check(TJ_CUDA(cuDevicePrimaryCtxRetain, &primary, 0));
    check(TJ_CUDA(cuCtxSetCurrent, primary));
    return workload;
}

static inline void print_problem(const tj_problem *problem) {
    tj_buffer words = {0};
    tj_problem_print(problem, &words);
    printf("%s\n", tj_buffer_text(&words));
    tj_buffer_free(&words);
}

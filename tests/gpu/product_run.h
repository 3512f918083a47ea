/* Runs a drawn product on the GPU and judges it. Threads may share a context; they take turns on the GPU, so that a
 * fault or a hang is told of the call that caused it. Either ends the process. */
#pragma once

#include "product_data.h"
#include "runtime/plan.h"

/* Puts the call on the stream. `args` points to device memory. */
typedef tilejit_status (*product_launcher)(void *user, const tilejit_gemm_args *args, CUstream stream);

typedef struct product_run {
    const tilejit_plan *plan;
    const char *name;        /* begins the line of a failure */
    product_launcher launch; /* NULL executes the plan */
    void *user;
    CUdeviceptr memory; /* for the image; 0 allocates it for the run */
} product_run;

typedef struct captured_call {
    const tilejit_plan *plan;
    CUgraphExec executable;
} captured_call;

/* A product_launcher for a captured_call. It captures the first call, and from then on only replays it. */
tilejit_status capture_and_replay(void *user, const tilejit_gemm_args *args, CUstream stream);

/* Runs twice, the second time with any residual in place. Prints one line and returns false if anything is wrong. */
bool product_passes(const product_run *run, const product_data *data);

/* The image as a run leaves it, unjudged. The caller frees it. */
uint8_t *product_result(const product_run *run, const product_data *data);

/* Draws the call, with the plan's workspace, and runs it. */
bool product_spec_passes(const tilejit_plan *plan, const char *name, product_spec spec);

/* The host time of planning from a warm cache, and of executing, for each product of WORK.
 *
 *     host_time a=bf16 b=nvfp4 m=1..8192 n=4096 k=4096
 *
 * What execute costs over its launches is timed with the driver's launch function replaced by one that only counts, so
 * it includes the encoding of tensor maps. Every figure is a median, but that of the process's first plan. That one
 * also pays for what a process does once, and for compiling if the cache is not warm. */
#include "program.h"

#include "support/clock.h"

#include <inttypes.h>
#include <string.h>

enum { ROUNDS = 9, CALLS = 100 }; /* few enough calls that the driver's queue never fills */

static int launches;

static CUresult count_launch(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    (void)config, (void)function, (void)parameters, (void)extra;
    ++launches;
    return CUDA_SUCCESS;
}

static int by_value(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static double median(double seconds[ROUNDS]) {
    qsort(seconds, ROUNDS, sizeof *seconds, by_value);
    return seconds[ROUNDS / 2];
}

/* The three calls that load a kernel, with the time that this thread has spent in each. */
enum { LOAD, FUNCTION, ATTRIBUTE, LOADING_CALLS };
static _Thread_local double in_driver[LOADING_CALLS];
static _Thread_local int kernels;
static tj_driver untimed;

/* clang-format off */
#define TIMED(call, name, parameters, arguments) \
    static CUresult timed_##name parameters { \
        const double begun = tj_seconds(); \
        const CUresult result = untimed.name arguments; \
        in_driver[call] += tj_seconds() - begun; \
        kernels += (call) == LOAD; \
        return result; \
    }
TIMED(LOAD, cuModuleLoadData, (CUmodule *module, const void *image), (module, image))
TIMED(FUNCTION, cuModuleGetFunction, (CUfunction *found, CUmodule module, const char *name), (found, module, name))
TIMED(ATTRIBUTE, cuFuncSetAttribute, (CUfunction of, CUfunction_attribute which, int value), (of, which, value))
/* clang-format on */

static void time_the_loading_calls(void) {
    untimed = tj_cuda;
    tj_cuda.cuModuleLoadData = timed_cuModuleLoadData;
    tj_cuda.cuModuleGetFunction = timed_cuModuleGetFunction;
    tj_cuda.cuFuncSetAttribute = timed_cuFuncSetAttribute;
}

/* Leaves the driver's share in `in_driver` and `kernels`. */
static double seconds_to_plan(tilejit_context *context, const tilejit_gemm *gemm) {
    memset(in_driver, 0, sizeof in_driver);
    kernels = 0;
    tilejit_plan *plan = NULL;
    const double begun = tj_seconds();
    check(tilejit_plan_gemm(context, gemm, NULL, &plan));
    const double seconds = tj_seconds() - begun;
    tilejit_plan_destroy(plan);
    return seconds;
}

static double outside_driver(double seconds) {
    return seconds - in_driver[LOAD] - in_driver[FUNCTION] - in_driver[ATTRIBUTE];
}

/* A new context has no kernel loaded, so its first plan reads each from the disk. */
static void time_planning(const tilejit_gemm *gemm) {
    double creating[ROUNDS], first[ROUNDS], own[ROUNDS], calls[LOADING_CALLS][ROUNDS], later[ROUNDS];
    int loaded = 0;
    for (int i = 0; i < ROUNDS; ++i) {
        tilejit_context *context = NULL;
        const double begun = tj_seconds();
        check(tilejit_context_create(NULL, &context));
        creating[i] = tj_seconds() - begun;
        first[i] = seconds_to_plan(context, gemm);
        own[i] = outside_driver(first[i]);
        for (int call = 0; call < LOADING_CALLS; ++call) calls[call][i] = in_driver[call];
        loaded = kernels;
        later[i] = seconds_to_plan(context, gemm);
        tilejit_context_destroy(context);
    }
    printf("  context %.2f ms, its first plan %.2f ms, a later plan %.2f ms\n", 1e3 * median(creating),
           1e3 * median(first), 1e3 * median(later));
    printf("  that first plan, of %d kernels: tilejit %.2f ms, cuModuleLoadData %.2f ms, cuModuleGetFunction %.2f ms, "
           "cuFuncSetAttribute %.2f ms\n",
           loaded, 1e3 * median(own), 1e3 * median(calls[LOAD]), 1e3 * median(calls[FUNCTION]),
           1e3 * median(calls[ATTRIBUTE]));
}

static double us_to_execute(const tilejit_plan *plan, const tilejit_gemm_args *args, CUstream stream) {
    double seconds[ROUNDS];
    for (int i = 0; i < ROUNDS; ++i) {
        const double begun = tj_seconds();
        for (int call = 0; call < CALLS; ++call) check(tilejit_execute_gemm(plan, args, stream));
        seconds[i] = (tj_seconds() - begun) / CALLS;
        check(TJ_CUDA(cuStreamSynchronize, stream));
    }
    return 1e6 * median(seconds);
}

static void time_executing(const tj_problem *problem, const tilejit_plan *plan, int64_t m, CUstream stream) {
    /* Zeros serve as every input, and 4 bytes to an element are enough for any format, layout and padding. */
    const int64_t rows = tj_round_up(tj_max(m, problem->n), 256), matrices = tj_b_matrices(problem);
    const void *zeros = on_device(NULL, 4 * matrices * rows * tj_round_up(problem->k, 256));
    const size_t workspace_bytes = tilejit_plan_workspace(plan, m);
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = m,
                                    .a = zeros,
                                    .a_scale = tj_is_quantized(problem->a) ? zeros : NULL,
                                    .b = zeros,
                                    .b_scale = problem->prepare ? NULL : zeros,
                                    .offsets = problem->groups ? zeros : NULL,
                                    .out = on_device(NULL, 4 * problem->batch * m * problem->n),
                                    .workspace = on_device(NULL, (int64_t)workspace_bytes),
                                    .workspace_bytes = workspace_bytes};
    check(TJ_CUDA(cuStreamSynchronize, NULL));
    const double whole = us_to_execute(plan, &args, stream);

    const tj_driver driver = tj_cuda;
    tj_cuda.cuLaunchKernelEx = count_launch;
    launches = 0;
    const double own = us_to_execute(plan, &args, stream);
    tj_cuda = driver;

    printf("  m=%-5" PRId64 " execute %.2f us, of which %.2f us outside its launches (%d)\n", m, whole, own,
           launches / (ROUNDS * CALLS));
    free_on_device(zeros);
    free_on_device(args.out);
    free_on_device(args.workspace);
}

int main(int count, char **arguments) {
    tj_workload workload = start(count - 1, arguments + 1);
    tilejit_context *context = NULL;
    CUstream stream = NULL;
    check(tilejit_context_create(NULL, &context));
    check(TJ_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    time_the_loading_calls();

    for (const tj_problem *problem = workload.problems; problem < workload.problems + workload.count; ++problem) {
        if (problem->op != TJ_OP_GEMM) continue;
        print_problem(problem);
        const tilejit_gemm gemm = tj_gemm_of(problem);
        const double seconds = seconds_to_plan(context, &gemm);
        if (problem == workload.problems)
            printf("  the process's first plan %.2f ms, of which tilejit %.2f ms\n", 1e3 * seconds,
                   1e3 * outside_driver(seconds));
        time_planning(&gemm);
        tilejit_plan *plan = NULL;
        check(tilejit_plan_gemm(context, &gemm, NULL, &plan));
        for (int64_t m = gemm.min_m; m <= tj_min(gemm.max_m, tj_max(gemm.min_m, 512)); m *= 8)
            time_executing(problem, plan, m, stream);
        tilejit_plan_destroy(plan);
    }
    tilejit_context_destroy(context);
    tj_workload_free(&workload);
    return 0;
}

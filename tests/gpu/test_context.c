/* What only the real driver can show of loading kernels. */
#include "testing.h"

#include "kernels.h"
#include "runtime/context.h"

#include <pthread.h>

static tilejit_context *create(const char *cache) {
    const tilejit_context_options options = {.size = sizeof options, .cache_dir = scratch_path(cache)};
    tilejit_context *context = NULL;
    ASSERT_OK(tilejit_context_create(&options, &context));
    return context;
}

START_TEST(a_cubin_for_another_gpu_is_a_miss_and_is_replaced) {
    tilejit_context *context = create("rejected");
    const tj_kernel kernel = small_kernel(tj_context_gpu(context));
    const tj_nvrtc *nvrtc = NULL;
    tj_buffer source = {0};
    tj_cubin foreign = {0};
    ASSERT_OK(tj_nvrtc_load(NULL, &nvrtc));
    ASSERT_OK(tj_kernel_source(&kernel, &source));
    const char *other = tj_context_gpu(context)->capability < 90 ? "sm_90" : "sm_80";
    ASSERT_OK(tj_nvrtc_compile(nvrtc, source.data, other, &foreign, NULL, NULL));
    plant_entry(scratch_path("rejected"), &kernel, &foreign);

    CUfunction function = NULL;
    ASSERT_FAILS(tj_context_function(context, &kernel, false, &function), TILEJIT_ERROR_NOT_CACHED, "rejects");
    ASSERT_OK(tj_context_function(context, &kernel, true, &function));
    tilejit_context *later = create("rejected");
    ASSERT_OK(tj_context_function(later, &kernel, false, &function));
    CUcontext current = NULL;
    ASSERT_OK(TJ_CUDA(cuCtxGetCurrent, &current));
    ck_assert_ptr_null(current);

    tilejit_context_destroy(later);
    tilejit_context_destroy(context);
    tj_cubin_free(&foreign);
    tj_buffer_free(&source);
}
END_TEST

/* Runs on a thread of its own, which starts without a CUDA context. Check cannot assert here. */
static void *plan_and_destroy(void *failure) {
    const tilejit_gemm layer = {
        .size = sizeof layer, .a = TILEJIT_BF16, .b = TILEJIT_NVFP4, .max_m = 64, .n = 512, .k = 512};
    tilejit_context *context = NULL;
    tilejit_plan *plan = NULL;
    if (tilejit_context_create(NULL, &context) != TILEJIT_OK ||
        tilejit_plan_gemm(context, &layer, NULL, &plan) != TILEJIT_OK)
        tj_buffer_printf(failure, "%.3000s", tilejit_last_error());
    tilejit_plan_destroy(plan);
    tilejit_context_destroy(context);
    return NULL;
}

START_TEST(planning_spares_another_threads_capture) {
    tilejit_context *context = create("capture");
    bool pushed = false;
    CUstream stream = NULL;
    CUdeviceptr word = 0;
    ASSERT_OK(tj_context_enter(context, &pushed));
    ASSERT_OK(TJ_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(TJ_CUDA(cuMemAlloc, &word, 4));

    pthread_t planner;
    tj_buffer failure = {0};
    CUgraph graph = NULL;
    ASSERT_OK(TJ_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(TJ_CUDA(cuMemsetD32Async, word, 1234, 1, stream));
    ck_assert_int_eq(pthread_create(&planner, NULL, plan_and_destroy, &failure), 0);
    pthread_join(planner, NULL);
    const tilejit_status ended = TJ_CUDA(cuStreamEndCapture, stream, &graph);
    ck_assert_str_eq(tj_buffer_text(&failure), "");
    ASSERT_OK(ended);

    CUgraphExec executable = NULL;
    unsigned value = 0;
    ASSERT_OK(TJ_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0));
    ASSERT_OK(TJ_CUDA(cuGraphLaunch, executable, stream));
    ASSERT_OK(TJ_CUDA(cuStreamSynchronize, stream));
    ASSERT_OK(TJ_CUDA(cuMemcpyDtoH, &value, word, sizeof value));
    ck_assert_uint_eq(value, 1234);

    ASSERT_OK(TJ_CUDA(cuGraphExecDestroy, executable));
    ASSERT_OK(TJ_CUDA(cuGraphDestroy, graph));
    ASSERT_OK(TJ_CUDA(cuMemFree, word));
    ASSERT_OK(TJ_CUDA(cuStreamDestroy, stream));
    tj_context_leave(pushed);
    tilejit_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("context", a_cubin_for_another_gpu_is_a_miss_and_is_replaced,
                    planning_spares_another_threads_capture);
}

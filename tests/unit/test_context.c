/* Contexts, and getting kernels into them, against the fake driver. */
#include "testing.h"

#include "kernels.h"
#include "runtime/context.h"
#include "support/file.h"
#include "support/parallel.h"
#include "unit/faults.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <unistd.h>

static const fake_cuda *fake;
static tilejit_context *context;
static tj_kernel kernel;
static CUfunction function;

/* A new context on this test's cache, as a new process would make. */
static void restart(const char *nvrtc) {
    tilejit_context_destroy(context);
    const tilejit_context_options options = {.size = sizeof options, .nvrtc = nvrtc};
    ASSERT_OK(tilejit_context_create(&options, &context));
}

static void start(void) {
    fake = use_fake_cuda();
    record_log();
    setenv("TILEJIT_CACHE_DIR", scratch_path("cache"), 1);
    restart(NULL);
    kernel = small_kernel(tj_context_gpu(context));
}

static void finish(void) {
    tilejit_context_destroy(context);
    context = NULL;
    ck_assert_int_eq(fake->resources(), 0);
}

static tilejit_status get(bool may_compile) { return tj_context_function(context, &kernel, may_compile, &function); }
static int compiles(void) { return logged(TILEJIT_LOG_INFO, "compiled "); }

static CUcontext current(void) {
    CUcontext now = NULL;
    ASSERT_OK(TJ_CUDA(cuCtxGetCurrent, &now));
    return now;
}

START_TEST(a_kernel_is_compiled_once_and_later_needs_no_compiler) {
    start();
    ASSERT_FAILS(get(false), TILEJIT_ERROR_NOT_CACHED, "not in the cache");
    restart("none");
    ASSERT_FAILS(get(true), TILEJIT_ERROR_NOT_CACHED, "forbids compiling");
    restart("/no/such/libnvrtc.so");
    ASSERT_FAILS(get(true), TILEJIT_ERROR_UNAVAILABLE, "/no/such/libnvrtc.so");
    restart(NULL);
    ASSERT_OK(get(true));
    ASSERT_OK(get(true));
    ck_assert_int_eq(fake->calls("cuModuleLoadData"), 1);
    restart("/no/such/libnvrtc.so");
    ASSERT_OK(get(true));
    ck_assert_int_eq(compiles(), 1);
    finish();
}
END_TEST

/* On NFS, a file that was just written may not be readable yet. */
START_TEST(an_entry_is_never_read_back_by_its_writer) {
    start();
    const int events = inotify_init1(IN_NONBLOCK);
    char event[4096];
    ASSERT_OK(tj_make_folders(scratch_path("cache")));
    ck_assert_int_ge(inotify_add_watch(events, scratch_path("cache"), IN_CLOSE_NOWRITE), 0);
    ASSERT_OK(get(true));
    ck_assert_int_eq(read(events, event, sizeof event), -1);
    restart(NULL);
    ASSERT_OK(get(false));
    ck_assert_int_gt(read(events, event, sizeof event), 0);
    close(events);
    finish();
}
END_TEST

static tilejit_status get_into(void *functions, int64_t index) {
    return tj_context_function(context, &kernel, true, (CUfunction *)functions + index);
}

START_TEST(sixteen_threads_share_one_compile) {
    start();
    CUfunction functions[16] = {0};
    ASSERT_OK(tj_parallel_for(16, 16, get_into, functions));
    for (int i = 0; i < 16; ++i) ck_assert(functions[i] && functions[i] == functions[0]);
    ck_assert_int_eq(compiles(), 1);
    finish();
}
END_TEST

START_TEST(a_kernel_may_use_the_shared_memory_that_it_asks_for) {
    start();
    kernel.resources.shared_bytes = 200 << 10;
    int limit = 0;
    ASSERT_OK(get(true));
    ASSERT_OK(TJ_CUDA(cuFuncGetAttribute, &limit, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
    ck_assert_int_eq(limit, 200 << 10);
    finish();
}
END_TEST

START_TEST(flaws_outlive_the_process_that_compiled) {
    start();
    tj_cubin cubin = {0};
    tj_cubin_request request = {.policy = TJ_CUBIN_ANY};
    ASSERT_OK(tj_cache_open(NULL, &request.cache));
    ASSERT_OK(tj_cubin_get(&request, &kernel, &cubin, NULL));
    cubin.flaws = TJ_FLAW_SERIAL_WGMMA;
    plant_entry(NULL, &kernel, &cubin);
    ASSERT_OK(get(false));
    ck_assert_uint_eq(tj_context_flaws(context, &kernel), TJ_FLAW_SERIAL_WGMMA);
    tj_cubin_free(&cubin);
    tj_cache_close(request.cache);
    finish();
}
END_TEST

START_TEST(an_entry_that_the_driver_rejects_is_a_miss) {
    start();
    static char image[] = "no ELF file";
    plant_entry(NULL, &kernel, &(tj_cubin){{image, sizeof image, 0, false}, 14020, 0});
    ASSERT_FAILS(get(false), TILEJIT_ERROR_NOT_CACHED, "from NVRTC 14.2");
    ASSERT_OK(get(true));
    restart("none");
    ASSERT_OK(get(true));
    finish();
}
END_TEST

START_TEST(a_fresh_cubin_that_the_driver_rejects_names_both_versions) {
    start();
    fake->inject("cuModuleLoadData", 0, CUDA_ERROR_INVALID_IMAGE);
    ASSERT_FAILS(get(true), TILEJIT_ERROR_UNAVAILABLE, "the driver (CUDA 13.0) rejects");
    ck_assert(strstr(tilejit_last_error(), "from NVRTC 1") && strstr(tilejit_last_error(), "Update the driver"));
    ck_assert_int_eq(compiles(), 1);
    finish();
}
END_TEST

/* Two kernels work, from memory, at the cost of one warning. */
static void assert_works_without_a_cache(void) {
    const int warnings = logged(TILEJIT_LOG_WARN, "");
    restart(NULL);
    kernel.problem.a = TILEJIT_BF16;
    ASSERT_OK(get(true));
    kernel.problem.a = TILEJIT_F16;
    ASSERT_OK(get(true));
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, ""), warnings + 1);
}

START_TEST(a_missing_or_unwritable_home_costs_one_warning) {
    start();
    unsetenv("TILEJIT_CACHE_DIR");
    unsetenv("XDG_CACHE_HOME");
    unsetenv("HOME");
    assert_works_without_a_cache();
    /* Permissions do not bind root, but nobody can make a folder in a file. */
    ASSERT_OK(tj_file_write(scratch_path("home"), "", 0));
    setenv("HOME", scratch_path("home"), 1);
    assert_works_without_a_cache();
    finish();
}
END_TEST

START_TEST(a_full_disk_costs_one_warning_and_leaves_no_file) {
    start();
    (void)signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    const struct rlimit small = {4096, limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const tilejit_status first = get(true);
    kernel.problem.a = TILEJIT_F16;
    const tilejit_status second = get(true);
    setrlimit(RLIMIT_FSIZE, &limit);
    ck_assert(first == TILEJIT_OK && second == TILEJIT_OK);
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, "cannot write"), 1);
    ck_assert_msg(remove(scratch_path("cache")) == 0, "the cache is not empty");
    finish();
}
END_TEST

START_TEST(the_callers_context_is_left_as_found_and_each_gets_its_own_kernels) {
    start();
    ASSERT_OK(get(true));
    ck_assert_ptr_null(current());

    tilejit_context *second = NULL;
    CUfunction its_own = NULL;
    ASSERT_OK(TJ_CUDA(cuCtxSetCurrent, fake->contexts[0]));
    ASSERT_OK(tilejit_context_create(NULL, &second));
    ASSERT_OK(TJ_CUDA(cuCtxSetCurrent, fake->contexts[1]));
    ASSERT_OK(tj_context_function(second, &kernel, false, &its_own));
    ck_assert_ptr_eq(current(), fake->contexts[1]);
    tilejit_context *elsewhere = NULL;
    const tilejit_context_options other_gpu = {.size = sizeof other_gpu, .device = 1};
    ASSERT_FAILS(tilejit_context_create(&other_gpu, &elsewhere), TILEJIT_ERROR_INVALID, "not on GPU 1");

    const CUlaunchConfig one_thread = {1, 1, 1, 1, 1, 1, 0, NULL, NULL, 0};
    ASSERT_OK(TJ_CUDA(cuCtxSetCurrent, fake->contexts[0]));
    ASSERT_OK(TJ_CUDA(cuLaunchKernelEx, &one_thread, its_own, NULL, NULL));
    ASSERT_FAILS(TJ_CUDA(cuLaunchKernelEx, &one_thread, function, NULL, NULL), TILEJIT_ERROR_CUDA, "cuLaunchKernelEx");
    tilejit_context_destroy(second);
    finish();
    ck_assert_ptr_eq(current(), fake->contexts[0]);
}
END_TEST

START_TEST(loading_and_unloading_spare_another_threads_capture) {
    start();
    fake->capture_elsewhere(true);
    ASSERT_OK(get(true));
    finish();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    ASSERT_OK(TJ_CUDA(cuThreadExchangeStreamCaptureMode, &mode));
    ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}
END_TEST

START_TEST(options_of_other_releases_and_bad_options) {
    start();
    finish();
    struct {
        tilejit_context_options known;
        int64_t later;
    } newer = {{.size = offsetof(tilejit_context_options, device), .device = 7}, 0};
    ASSERT_OK(tilejit_context_create(&newer.known, &context));
    finish();
    newer.known.size = sizeof newer;
    ASSERT_FAILS(tilejit_context_create(&newer.known, &context), TILEJIT_ERROR_UNAVAILABLE, "there is no GPU 7");
    newer.known.device = 0;
    newer.later = 1;
    ASSERT_FAILS(tilejit_context_create(&newer.known, &context), TILEJIT_ERROR_INVALID, "tilejit_context_options");
    newer.later = 0;
    newer.known.tuning_file = "absent.yaml";
    ASSERT_FAILS(tilejit_context_create(&newer.known, &context), TILEJIT_ERROR_INVALID, "absent.yaml");
    ASSERT_FAILS(tilejit_context_create(NULL, NULL), TILEJIT_ERROR_INVALID, "NULL");
    ck_assert_ptr_null(context);
    finish();
}
END_TEST

/* ---- Executing ---- */

static tilejit_status execute(const tilejit_plan *plan) {
    static _Alignas(256) char memory[1 << 16]; /* the fake driver runs no kernel, so any address does */
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = 1,
                                    .a = memory,
                                    .b = memory,
                                    .b_scale = memory,
                                    .out = memory,
                                    .workspace = memory,
                                    .workspace_bytes = sizeof memory};
    return tilejit_execute_gemm(plan, &args, NULL);
}

static const tilejit_gemm layer = {
    .size = sizeof layer, .a = TILEJIT_BF16, .b = TILEJIT_NVFP4, .max_m = 1, .n = 128, .k = 256};

START_TEST(executing_only_launches_and_plans_hold_nothing_of_the_driver) {
    start();
    tilejit_plan *plan = NULL;
    ASSERT_OK(tilejit_plan_gemm(context, &layer, NULL, &plan));
    const int resources = fake->resources();
    const int others = fake->calls(NULL) - fake->calls("cuLaunchKernelEx");
    fail_allocation(0);
    const tilejit_status status = execute(plan);
    ck_assert(!allocation_failed());
    ASSERT_OK(status);
    ck_assert_int_eq(fake->calls("cuLaunchKernelEx"), 1);
    /* Asking for the current context and pushing ours; encoding a tensor map is arithmetic. */
    ck_assert_int_eq(fake->calls(NULL) - fake->calls("cuTensorMapEncodeTiled") - 1 - others, 2);
    for (int i = 0; i < 10000; ++i) {
        tilejit_plan_destroy(plan);
        ASSERT_OK(tilejit_plan_gemm(context, &layer, NULL, &plan));
    }
    ck_assert_int_eq(fake->resources(), resources);
    tilejit_plan_destroy(plan);
    finish();
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("context", a_kernel_is_compiled_once_and_later_needs_no_compiler,
                    an_entry_is_never_read_back_by_its_writer, sixteen_threads_share_one_compile,
                    a_kernel_may_use_the_shared_memory_that_it_asks_for, flaws_outlive_the_process_that_compiled,
                    an_entry_that_the_driver_rejects_is_a_miss,
                    a_fresh_cubin_that_the_driver_rejects_names_both_versions,
                    a_missing_or_unwritable_home_costs_one_warning, a_full_disk_costs_one_warning_and_leaves_no_file,
                    the_callers_context_is_left_as_found_and_each_gets_its_own_kernels,
                    loading_and_unloading_spare_another_threads_capture, options_of_other_releases_and_bad_options,
                    executing_only_launches_and_plans_hold_nothing_of_the_driver);
}

#include "tuning/rig.h"

#include "support/clock.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum {
    THREADS = 256,
    FILL_BLOCKS = 2048,
    FLOOR_LOADS = 4, /* as in templates/timing/floor.cu */
    COLD_BYTES = 256 << 20,
    MOST_COPIES = 1024,
    LEAST_CALLS = 20,
    BRIEF_REPLAYS = 3,
    BRIEF_US = 1000,
    LAUNCH_DOUBT_US = 50 /* what a call outside a graph may take beyond its kernels */
};

/* Reached only where a few of many groups have rows. */
static const int64_t most_bytes_in_copies = (int64_t)8 << 30;

static tilejit_status load_helper(tilejit_context *context, const char *name, CUfunction *function) {
    const tj_kernel kernel =
        tj_kernel_make(name, tj_context_gpu(context), NULL, NULL, (tj_resources){.threads = THREADS});
    return tj_context_function(context, &kernel, true, function);
}

tilejit_status tj_rig_open(tilejit_context *context, tj_rig *rig) {
    *rig = (tj_rig){.context = context, .callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    TJ_TRY(tj_context_enter(context, &rig->pushed));
    rig->entered = true;
    /* In any other mode, allocating here would end a capture on another thread. */
    TJ_TRY(TJ_CUDA(cuThreadExchangeStreamCaptureMode, &rig->callers_mode));
    rig->relaxed = true;
    TJ_TRY(TJ_CUDA(cuStreamCreate, &rig->stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < TJ_COUNT(rig->events); ++i) TJ_TRY(TJ_CUDA(cuEventCreate, &rig->events[i], CU_EVENT_DEFAULT));
    return load_helper(context, "fill", &rig->fill);
}

void tj_rig_close(tj_rig *rig) {
    for (int i = 0; i < TJ_COUNT(rig->events); ++i)
        if (rig->events[i]) tj_cuda.cuEventDestroy(rig->events[i]);
    if (rig->stream) tj_cuda.cuStreamDestroy(rig->stream);
    if (rig->relaxed) tj_cuda.cuThreadExchangeStreamCaptureMode(&rig->callers_mode);
    if (rig->entered) tj_context_leave(rig->pushed);
    *rig = (tj_rig){0};
}

/* Unlike tj_launch, this lets no kernel start before the one ahead of it has ended. */
static tilejit_status launch_plainly(const tj_rig *rig, CUfunction function, int64_t blocks, void **parameters) {
    const CUlaunchConfig config = {.gridDimX = (unsigned)blocks,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = THREADS,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .hStream = rig->stream};
    return TJ_CUDA(cuLaunchKernelEx, &config, function, parameters, NULL);
}

tilejit_status tj_rig_fill(const tj_rig *rig, const tj_noise *noise, CUdeviceptr to, int64_t bytes) {
    if (!bytes) return TILEJIT_OK;
    int64_t quads = bytes / (4 * (int64_t)noise->width);
    tj_noise by_value = *noise;
    return launch_plainly(rig, rig->fill, tj_min(tj_ceil_div(quads, THREADS), FILL_BLOCKS),
                          (void *[]){&to, &quads, &by_value});
}

void tj_rig_free(const tj_rig *rig, CUdeviceptr *memory) {
    if (!*memory) return;
    tj_cuda.cuStreamSynchronize(rig->stream);
    tj_cuda.cuMemFree(*memory);
    *memory = 0;
}

int tj_cold_copies(int64_t bytes, int64_t used) {
    size_t available = 0, total = 0;
    int64_t room = most_bytes_in_copies;
    if (tj_cuda.cuMemGetInfo(&available, &total) == CUDA_SUCCESS) room = tj_min(room, (int64_t)(available / 2));
    const int64_t wanted = tj_min(tj_max(tj_ceil_div(COLD_BYTES, used), 2), MOST_COPIES);
    return (int)tj_max(tj_min(wanted, room / bytes), 1);
}

static tilejit_status capture(const tj_rig *rig, const tj_calls *calls, int count, CUgraphExec *executable) {
    TJ_TRY(TJ_CUDA(cuStreamBeginCapture, rig->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    tilejit_status status = TILEJIT_OK;
    for (int i = 0; i < count && status == TILEJIT_OK; ++i) status = calls->run(calls->user, i % calls->copies);
    CUgraph graph = NULL;
    const CUresult ended = tj_cuda.cuStreamEndCapture(rig->stream, &graph);
    if (status == TILEJIT_OK) status = tj_cuda_status(ended, "cuStreamEndCapture");
    if (status == TILEJIT_OK) status = TJ_CUDA(cuGraphInstantiateWithFlags, executable, graph, 0);
    if (graph) tj_cuda.cuGraphDestroy(graph);
    return status;
}

static int compare_times(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    if (a == b) return 0;
    return a < b ? -1 : 1;
}

/* The microseconds between each of the first events and the next, in ascending order. */
static tilejit_status sorted_intervals(const tj_rig *rig, int count, double *us) {
    TJ_TRY(TJ_CUDA(cuEventSynchronize, rig->events[count]));
    for (int i = 0; i < count; ++i) {
        float milliseconds = 0;
        TJ_TRY(TJ_CUDA(cuEventElapsedTime, &milliseconds, rig->events[i], rig->events[i + 1]));
        us[i] = 1000.0 * milliseconds;
    }
    qsort(us, (size_t)count, sizeof *us, compare_times);
    return TILEJIT_OK;
}

/* One more replay goes first, untimed. All are queued at once, so that a busy host does not show in the times. */
static tilejit_status replay(const tj_rig *rig, CUgraphExec executable, int replays, double *median_us) {
    for (int i = 0; i <= replays; ++i) {
        TJ_TRY(TJ_CUDA(cuGraphLaunch, executable, rig->stream));
        TJ_TRY(TJ_CUDA(cuEventRecord, rig->events[i], rig->stream));
    }
    double us[TJ_REPLAYS] = {0};
    TJ_TRY(sorted_intervals(rig, replays, us));
    *median_us = us[replays / 2];
    return TILEJIT_OK;
}

static tilejit_status time_graph(const tj_rig *rig, const tj_calls *calls, int least_calls, int replays, double *us) {
    const int count = (int)tj_round_up(least_calls, calls->copies);
    CUgraphExec executable = NULL;
    TJ_TRY(capture(rig, calls, count, &executable));
    const tilejit_status status = replay(rig, executable, replays, us);
    tj_cuda.cuGraphExecDestroy(executable);
    if (status == TILEJIT_OK) *us /= count;
    return status;
}

tilejit_status tj_rig_cool_down(tj_rig *rig) {
    const double most_seconds = 0.25, most_slowdown = 1.02;
    const struct timespec rest = {.tv_nsec = 20000000};
    long long cycles = 1 << 20;
    CUfunction probe = NULL;
    TJ_TRY(load_helper(rig->context, "clock", &probe));
    const double end = tj_seconds() + most_seconds;
    while (true) {
        /* The second launch is queued behind the first, so its time has none of the host's. */
        for (int i = 0; i < 2; ++i) {
            TJ_TRY(launch_plainly(rig, probe, 1, (void *[]){&cycles}));
            TJ_TRY(TJ_CUDA(cuEventRecord, rig->events[i], rig->stream));
        }
        double us = 0;
        TJ_TRY(sorted_intervals(rig, 1, &us));
        if (rig->quickest_probe_us == 0 || us < rig->quickest_probe_us) rig->quickest_probe_us = us;
        if (us <= most_slowdown * rig->quickest_probe_us || tj_seconds() > end) return TILEJIT_OK;
        nanosleep(&rest, NULL);
    }
}

tilejit_status tj_rig_time(const tj_rig *rig, const tj_calls *calls, double *us) {
    return time_graph(rig, calls, LEAST_CALLS, TJ_REPLAYS, us);
}

static int brief_calls(double call_us) { return (int)fmin(ceil(BRIEF_US / fmax(call_us, 1)), LEAST_CALLS); }

tilejit_status tj_rig_time_briefly(const tj_rig *rig, const tj_calls *calls, double hopeless_us, double *us) {
    double single_us[2] = {0};
    TJ_TRY(TJ_CUDA(cuEventRecord, rig->events[0], rig->stream));
    for (int i = 1; i <= TJ_COUNT(single_us); ++i) {
        TJ_TRY(calls->run(calls->user, i % calls->copies));
        TJ_TRY(TJ_CUDA(cuEventRecord, rig->events[i], rig->stream));
    }
    TJ_TRY(sorted_intervals(rig, TJ_COUNT(single_us), single_us));
    *us = single_us[0];
    if (*us > hopeless_us + LAUNCH_DOUBT_US && *us > 4 * LAUNCH_DOUBT_US) return TILEJIT_OK;
    return time_graph(rig, calls, brief_calls(*us), BRIEF_REPLAYS, us);
}

typedef struct calls_after {
    const tj_rig *rig;
    CUfunction touch;
    const tj_calls *calls; /* NULL for the small kernels alone */
    tj_copies written;
} calls_after;

static tilejit_status touch_then_call(const void *user, int copy) {
    const calls_after *both = user;
    CUdeviceptr data = both->written.first + (CUdeviceptr)(copy % both->written.count * both->written.stride);
    int64_t bytes = both->written.stride;
    TJ_TRY(launch_plainly(both->rig, both->touch, 1, (void *[]){&data, &bytes}));
    return both->calls ? both->calls->run(both->calls->user, copy) : TILEJIT_OK;
}

static tilejit_status time_after(const tj_rig *rig, const tj_calls *calls, tj_copies written, int least_calls,
                                 int replays, double *us) {
    calls_after both = {.rig = rig, .calls = calls, .written = written};
    TJ_TRY(load_helper(rig->context, "touch", &both.touch));
    const tj_calls timed = {touch_then_call, &both, calls->copies};
    double together_us = 0, alone_us = 0;
    TJ_TRY(time_graph(rig, &timed, least_calls, replays, &together_us));
    both.calls = NULL;
    TJ_TRY(time_graph(rig, &timed, LEAST_CALLS, replays, &alone_us));
    *us = together_us - alone_us;
    return TILEJIT_OK;
}

tilejit_status tj_rig_time_after(const tj_rig *rig, const tj_calls *calls, tj_copies written, double *us) {
    return time_after(rig, calls, written, LEAST_CALLS, TJ_REPLAYS, us);
}

tilejit_status tj_rig_time_after_briefly(const tj_rig *rig, const tj_calls *calls, tj_copies written, double call_us,
                                         double *us) {
    return time_after(rig, calls, written, brief_calls(call_us), BRIEF_REPLAYS, us);
}

typedef struct floor_read {
    const tj_rig *rig;
    CUfunction function;
    CUdeviceptr memory; /* the sink, then the copies */
    int64_t bytes;
} floor_read;

static tilejit_status read_copy(const void *user, int copy) {
    const floor_read *read = user;
    CUdeviceptr sink = read->memory;
    CUdeviceptr data = sink + TJ_RIG_ALIGNMENT + (CUdeviceptr)(copy * tj_rig_padded(read->bytes));
    int64_t count = tj_ceil_div(read->bytes, 16);
    return launch_plainly(read->rig, read->function, tj_ceil_div(count, (int64_t)THREADS * FLOOR_LOADS),
                          (void *[]){&data, &count, &sink});
}

tilejit_status tj_rig_floor(const tj_rig *rig, int64_t bytes, double *us) {
    floor_read read = {.rig = rig, .bytes = bytes};
    TJ_TRY(load_helper(rig->context, "floor", &read.function));
    const tj_calls calls = {read_copy, &read, tj_cold_copies(bytes, bytes)};
    const int64_t total = TJ_RIG_ALIGNMENT + calls.copies * tj_rig_padded(bytes);
    TJ_TRY(TJ_CUDA(cuMemAlloc, &read.memory, (size_t)total));

    tj_noise noise;
    tj_noise_bytes(0, &noise);
    tilejit_status status = tj_rig_fill(rig, &noise, read.memory, total);
    if (status == TILEJIT_OK) status = tj_rig_time(rig, &calls, us);
    tj_rig_free(rig, &read.memory);
    return status;
}

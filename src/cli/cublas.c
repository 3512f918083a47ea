#include "cli/cublas.h"

#include "runtime/nvrtc_search.h"
#include "support/file.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { OP_N = 0, OP_T = 1, TYPE_BF16 = 14, COMPUTE_F32 = 68, DEFAULT_ALGORITHM = -1 }; /* cuBLAS's ABI */
enum { WORKSPACE_BYTES = 32 << 20 };                                                   /* its advice for Hopper */

/* Each returns 0 or an error's number. */
typedef struct functions {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
    int (*set_workspace)(void *handle, CUdeviceptr workspace, size_t bytes);
    int (*gemm)(void *handle, int a_op, int b_op, int m, int n, int k, const float *alpha, CUdeviceptr a, int a_type,
                int a_row, CUdeviceptr b, int b_type, int b_row, const float *beta, CUdeviceptr c, int c_type,
                int c_row, int compute, int algorithm);
    int (*batched_gemm)(void *handle, int a_op, int b_op, int m, int n, int k, const float *alpha, CUdeviceptr a,
                        int a_type, int a_row, long long a_matrix, CUdeviceptr b, int b_type, int b_row,
                        long long b_matrix, const float *beta, CUdeviceptr c, int c_type, int c_row, long long c_matrix,
                        int batch, int compute, int algorithm);
} functions;

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    {"cublasCreate_v2", offsetof(functions, create)},
    {"cublasDestroy_v2", offsetof(functions, destroy)},
    {"cublasSetStream_v2", offsetof(functions, set_stream)},
    {"cublasSetWorkspace_v2", offsetof(functions, set_workspace)},
    {"cublasGemmEx", offsetof(functions, gemm)},
    {"cublasGemmStridedBatchedEx", offsetof(functions, batched_gemm)},
};

struct tj_cublas {
    const tj_rig *rig;
    functions call;
    void *handle;
    CUdeviceptr workspace;
};

/* Keeps a library only if it starts, which one that is newer than the driver does not. */
static bool try_library(tj_cublas *cublas, const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return false;
    for (int i = 0; i < TJ_COUNT(symbols); ++i) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return false;
        memcpy((char *)&cublas->call + symbols[i].offset, &address, sizeof address);
    }
    if (cublas->call.create(&cublas->handle) != 0) cublas->handle = NULL;
    return cublas->handle != NULL;
}

/* `nvrtc` ends in libnvrtc.so.VERSION. The wheels of CUDA 12 keep each library in a folder of its own. */
static bool try_beside(tj_cublas *cublas, const char *nvrtc) {
    static const char *const folders[] = {"", "../../cublas/lib/"};
    const char *slash = strrchr(nvrtc, '/');
    const int folder_size = slash ? (int)(slash + 1 - nvrtc) : 0;
    bool found = false;
    for (int i = 0; i < (slash ? TJ_COUNT(folders) : 1) && !found; ++i) {
        tj_buffer path = {0};
        tj_buffer_printf(&path, "%.*s%slibcublas.so%s", folder_size, nvrtc, folders[i], strrchr(nvrtc, '.'));
        found = !path.failed && try_library(cublas, path.data);
        tj_buffer_free(&path);
    }
    return found;
}

static tilejit_status find(tj_cublas *cublas) {
    const char *choice = tj_environment("TILEJIT_CUBLAS");
    if (choice && strcmp(choice, "none") != 0 && try_library(cublas, choice)) return TILEJIT_OK;
    if (choice) return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "TILEJIT_CUBLAS=%s is not a cuBLAS that can be used", choice);

    tj_buffer candidates = {0};
    tj_nvrtc_candidates(NULL, &candidates);
    bool found = false;
    for (size_t at = 0; at < candidates.size && !found; at += strlen(candidates.data + at) + 1)
        found = try_beside(cublas, candidates.data + at);
    tj_buffer_free(&candidates);
    return found ? TILEJIT_OK
                 : TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE,
                           "found no cuBLAS that runs on this driver. Set TILEJIT_CUBLAS to the path of libcublas.");
}

static tilejit_status status_of(int error) {
    return error ? TJ_FAIL(TILEJIT_ERROR_CUDA, "cuBLAS failed with status %d", error) : TILEJIT_OK;
}

static tilejit_status start(tj_cublas *cublas) {
    TJ_TRY(find(cublas));
    TJ_TRY(TJ_CUDA(cuMemAlloc, &cublas->workspace, WORKSPACE_BYTES));
    /* In this order: setting the stream forgets the workspace. */
    TJ_TRY(status_of(cublas->call.set_stream(cublas->handle, cublas->rig->stream)));
    return status_of(cublas->call.set_workspace(cublas->handle, cublas->workspace, WORKSPACE_BYTES));
}

tilejit_status tj_cublas_open(const tj_rig *rig, tj_cublas **cublas) {
    *cublas = calloc(1, sizeof **cublas);
    if (!*cublas) return TJ_OUT_OF_MEMORY();
    (*cublas)->rig = rig;
    const tilejit_status status = start(*cublas);
    if (status != TILEJIT_OK) {
        tj_cublas_close(*cublas);
        *cublas = NULL;
    }
    return status;
}

void tj_cublas_close(tj_cublas *cublas) {
    if (!cublas) return;
    if (cublas->handle) cublas->call.destroy(cublas->handle);
    tj_rig_free(cublas->rig, &cublas->workspace);
    free(cublas);
}

typedef struct product {
    const tj_cublas *cublas;
    const tj_problem *problem;
    CUdeviceptr a, b, out;
    int64_t a_step, b_step; /* from copy to copy; 0 for the smaller operand */
} product;

/* cuBLAS's matrices are column-major, so it is asked for the transpose: b times a. */
static tilejit_status multiply(const void *user, int copy) {
    static const float one = 1, zero = 0;
    const product *call = user;
    const tj_cublas *cublas = call->cublas;
    const int m = (int)call->problem->m, n = (int)call->problem->n, k = (int)call->problem->k;
    const CUdeviceptr a = call->a + (CUdeviceptr)(copy * call->a_step),
                      b = call->b + (CUdeviceptr)(copy * call->b_step);
    if (call->problem->batch == 1)
        return status_of(cublas->call.gemm(cublas->handle, OP_T, OP_N, n, m, k, &one, b, TYPE_BF16, k, a, TYPE_BF16, k,
                                           &zero, call->out, TYPE_BF16, n, COMPUTE_F32, DEFAULT_ALGORITHM));
    return status_of(cublas->call.batched_gemm(
        cublas->handle, OP_T, OP_N, n, m, k, &one, b, TYPE_BF16, k, (long long)n * k, a, TYPE_BF16, k, (long long)m * k,
        &zero, call->out, TYPE_BF16, n, (long long)m * n, (int)call->problem->batch, COMPUTE_F32, DEFAULT_ALGORITHM));
}

static int64_t matrix_bytes(const tj_problem *problem, int64_t rows, int64_t columns) {
    return tj_rig_padded(problem->batch * rows * tj_row_bytes(TILEJIT_BF16, columns));
}

tilejit_status tj_cublas_time(const tj_cublas *cublas, const tj_problem *problem, double *us) {
    const tj_rig *rig = cublas->rig;
    const int64_t a_bytes = matrix_bytes(problem, problem->m, problem->k);
    const int64_t b_bytes = matrix_bytes(problem, problem->n, problem->k), larger = tj_max(a_bytes, b_bytes);
    product call = {cublas, problem, .a_step = a_bytes > b_bytes ? a_bytes : 0,
                    .b_step = a_bytes > b_bytes ? 0 : b_bytes};
    const tj_calls calls = {multiply, &call, tj_cold_copies(larger, larger)};
    const int64_t input_bytes = a_bytes + b_bytes + (calls.copies - 1) * larger;
    TJ_TRY(TJ_CUDA(cuMemAlloc, &call.a, (size_t)(input_bytes + matrix_bytes(problem, problem->m, problem->n))));
    call.b = call.a + (CUdeviceptr)(a_bytes + (calls.copies - 1) * call.a_step);
    call.out = call.a + (CUdeviceptr)input_bytes;

    tj_noise noise;
    tj_noise_normal(0, TILEJIT_BF16, 1, &noise);
    tilejit_status status = tj_rig_fill(rig, &noise, call.a, input_bytes);
    /* The first call loads its kernel, which it should not do within a capture. */
    if (status == TILEJIT_OK) status = multiply(&call, 0);
    if (status == TILEJIT_OK) status = tj_rig_time(rig, &calls, us);
    tj_rig_free(rig, &call.a);
    return status;
}

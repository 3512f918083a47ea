#include "runtime/launch.h"

#include "support/log.h"

#include <inttypes.h>
#include <stdatomic.h>

static void warn_of_missing_workspace(int64_t m, int64_t needed) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&warned)) return;
    tj_log(TILEJIT_LOG_WARN,
           "a call of %" PRId64 " rows runs slower than it could, since it gave no workspace of %" PRId64
           " aligned bytes. Give it tilejit_plan_workspace's bytes, or plan with max_workspace = 1.",
           m, needed);
}

tilejit_status tj_execute_begin(const tilejit_plan *plan, tj_op op, int64_t m, const void *workspace,
                                size_t workspace_bytes, const tj_loaded_recipe **loaded) {
    *loaded = NULL;
    if (plan->problem.op != op) return TJ_INVALID("plan: it was made for another operation");
    if (m == 0) return TILEJIT_OK;
    const tj_plan_rung *rung = tj_plan_rung_for(plan, m);
    if (!rung)
        return TJ_INVALID("m: %" PRId64 " is outside the plan's %" PRId64 "..%" PRId64 ". Plan with a wider range.", m,
                          plan->problem.m_first, plan->problem.m);
    *loaded = &rung->loaded;

    const tj_workspace own = tj_workspace_of(&plan->problem, &rung->loaded.recipe.tile, m);
    const int64_t needed = own.required_bytes + tj_projections_workspace(plan, m);
    const size_t given = workspace ? workspace_bytes : 0;
    if (needed > 0 && !given && rung->without_workspace) {
        *loaded = rung->without_workspace;
    } else if (given < (size_t)needed) {
        return TJ_INVALID("workspace: %" PRId64 " rows need %" PRId64 " bytes, not %zu. Ask tilejit_plan_workspace.", m,
                          needed + own.bytes - own.required_bytes, given);
    } else if (needed > 0 && (uintptr_t)workspace % TJ_WORKSPACE_ALIGNMENT) {
        return TJ_INVALID("workspace: it must be aligned to %d bytes", TJ_WORKSPACE_ALIGNMENT);
    }
    if (own.bytes && !tj_is_whole_workspace(own, workspace, workspace_bytes)) warn_of_missing_workspace(m, own.bytes);
    return TILEJIT_OK;
}

bool tj_is_whole_workspace(tj_workspace wanted, const void *workspace, size_t workspace_bytes) {
    return workspace && workspace_bytes >= (size_t)wanted.bytes && (uintptr_t)workspace % TJ_WORKSPACE_ALIGNMENT == 0;
}

tilejit_status tj_launch(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_role role, tj_grid grid,
                         void **parameters, void *stream) {
    if (grid.blocks == 0) return TILEJIT_OK;
    if (grid.blocks > INT32_MAX)
        return TJ_INVALID("the call needs %" PRId64 " blocks, more than CUDA allows. Divide it into several.",
                          grid.blocks);

    CUlaunchAttribute attributes[] = {
        {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.programmaticStreamSerializationAllowed = 1}},
        {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {.clusterDim = {(unsigned)grid.cluster, 1, 1}}},
    };
    unsigned attribute_count = 0;
    if (tj_context_gpu(context)->capability >= 90) attribute_count = grid.cluster > 1 ? 2 : 1;
    const tj_resources *resources = &loaded->recipe.kernels[role].resources;
    const CUlaunchConfig config = {
        .gridDimX = (unsigned)grid.blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = (unsigned)(grid.threads ? grid.threads : resources->threads),
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)resources->shared_bytes,
        .hStream = stream,
        .attrs = attributes,
        .numAttrs = attribute_count,
    };
    return TJ_CUDA(cuLaunchKernelEx, &config, loaded->functions[role], parameters, NULL);
}

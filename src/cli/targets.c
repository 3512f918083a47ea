#include "cli/targets.h"

#include "runtime/driver.h"

#include <stdlib.h>
#include <string.h>

static void add(tj_targets *targets, const tj_gpu *gpu) {
    for (int i = 0; i < targets->count; i++)
        if (strcmp(targets->gpus[i].name, gpu->name) == 0) return;
    if (targets->count < TJ_MAX_TARGETS) targets->gpus[targets->count++] = *gpu;
}

static tilejit_status add_named(tj_targets *targets, const char *name) {
    const tj_gpu *gpu = NULL;
    TJ_TRY(tj_gpu_by_name(name, &gpu));
    add(targets, gpu);
    return TILEJIT_OK;
}

static tilejit_status add_architecture(tj_targets *targets, const char *arch) {
    const tj_gpu *first = NULL, *gpus = NULL;
    int count = 0;
    TJ_TRY(tj_gpu_by_arch(arch, &first));
    TJ_TRY(tj_gpus(&gpus, &count));
    for (int i = 0; i < count; i++)
        if (gpus[i].capability == first->capability) add(targets, &gpus[i]);
    return TILEJIT_OK;
}

static tilejit_status add_list(const tj_invocation *invocation, const char *option,
                               tilejit_status (*add_item)(tj_targets *, const char *), tj_targets *targets) {
    if (!tj_option_given(invocation, option)) return TILEJIT_OK;
    char *copy = strdup(tj_option_text(invocation, option)), *rest = copy;
    tilejit_status status = copy ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
    while (!status && rest) status = add_item(targets, strsep(&rest, ",;"));
    free(copy);
    return status == TILEJIT_ERROR_INVALID ? TJ_INVALID("%s: %s", option, tilejit_last_error()) : status;
}

tilejit_status tj_targets_read(const tj_invocation *invocation, tj_targets *targets) {
    tj_targets allowed = {0};
    TJ_TRY(add_list(invocation, "--gpu", add_named, targets));
    TJ_TRY(add_list(invocation, "--arch", add_architecture, targets->count ? &allowed : targets));
    for (int i = 0, count = allowed.count; count && i < targets->count; i++) {
        add(&allowed, &targets->gpus[i]);
        if (allowed.count > count)
            return TJ_INVALID("--gpu %s is %s, which --arch does not list. Give one of the two options.",
                              targets->gpus[i].name, targets->gpus[i].arch);
    }
    return TILEJIT_OK;
}

tilejit_status tj_targets_add_present(tj_targets *targets) {
    int count = 0;
    TJ_TRY(tj_driver_load());
    TJ_TRY(TJ_CUDA(cuDeviceGetCount, &count));
    for (int i = 0; i < count; i++) {
        CUdevice handle = 0;
        tj_device device;
        tj_gpu gpu;
        TJ_TRY(TJ_CUDA(cuDeviceGet, &handle, i));
        TJ_TRY(tj_device_describe(handle, &device));
        /* A card too old for tilejit may only drive the display. */
        if (tj_gpu_for_device(device.name, device.capability, device.sms, &gpu) == TILEJIT_OK) add(targets, &gpu);
    }
    return targets->count ? TILEJIT_OK : TILEJIT_ERROR_UNAVAILABLE;
}

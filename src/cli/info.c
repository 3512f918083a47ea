/* `tilejit info`: what this machine has. A missing part is a line of the report, not a failure. */
#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/cache.h"
#include "runtime/driver.h"
#include "support/file.h"

static json_t *version_json(int version) { return json_sprintf("%d.%d", tj_major(version), tj_minor(version)); }
static json_t *failure_json(void) { return json_pack("{so}", "error", tj_json_text(tilejit_last_error())); }

static tilejit_status add_gpu(json_t *gpus, int index) {
    CUdevice handle = 0;
    tj_device device;
    TJ_TRY(TJ_CUDA(cuDeviceGet, &handle, index));
    TJ_TRY(tj_device_describe(handle, &device));
    json_t *gpu = json_pack("{si so si si sI}", "index", index, "name", tj_json_text(device.name), "capability",
                            device.capability, "sms", device.sms, "memory_bytes", (json_int_t)device.memory_bytes);
    return json_array_append_new(gpus, gpu) ? TJ_OUT_OF_MEMORY() : TILEJIT_OK;
}

static json_t *driver_json(json_t *gpus) {
    int count = 0;
    tilejit_status status = tj_driver_load();
    if (status == TILEJIT_OK) status = TJ_CUDA(cuDeviceGetCount, &count);
    for (int i = 0; i < count && status == TILEJIT_OK; ++i) status = add_gpu(gpus, i);
    return status ? failure_json() : json_pack("{so}", "cuda", version_json(tj_cuda.version));
}

static json_t *nvrtc_json(void) {
    const tj_nvrtc *nvrtc = NULL;
    if (tj_nvrtc_load(NULL, &nvrtc) != TILEJIT_OK) return failure_json();
    return json_pack("{so so}", "version", version_json(tj_nvrtc_version(nvrtc)), "path",
                     tj_json_text(tj_nvrtc_path(nvrtc)));
}

static json_t *cache_json(void) {
    tj_cache *cache = NULL;
    if (tj_cache_open(NULL, &cache) != TILEJIT_OK) return NULL;
    json_t *folders = json_array();
    for (int i = 0; tj_cache_folder(cache, i); ++i)
        json_array_append_new(folders, tj_json_text(tj_cache_folder(cache, i)));
    json_t *report = json_pack("{so so}", "folders", folders, "written", tj_json_text(tj_cache_written_folder(cache)));
    tj_cache_close(cache);
    return report;
}

static const char *text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
static json_int_t integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void print_report(const json_t *report) {
    const json_t *driver = json_object_get(report, "driver"), *gpus = json_object_get(report, "gpus");
    const json_t *nvrtc = json_object_get(report, "nvrtc"), *cache = json_object_get(report, "cache");
    const json_t *folders = json_object_get(cache, "folders");

    tj_print("tilejit  %s\n", text(report, "version"));
    if (text(driver, "error"))
        tj_print("driver   %s\n", text(driver, "error"));
    else
        tj_print("driver   CUDA %s\n", text(driver, "cuda"));
    if (json_array_size(gpus) == 0) tj_print("GPU      none\n");
    for (size_t i = 0; i < json_array_size(gpus); ++i) {
        const json_t *gpu = json_array_get(gpus, i);
        tj_print("GPU %-4zu %s: sm_%lld, %lld SMs, %lld GiB\n", i, text(gpu, "name"), integer(gpu, "capability"),
                 integer(gpu, "sms"), integer(gpu, "memory_bytes") >> 30);
    }
    if (text(nvrtc, "error"))
        tj_print("NVRTC    %s\n", text(nvrtc, "error"));
    else
        tj_print("NVRTC    %s at %s\n", text(nvrtc, "version"), text(nvrtc, "path"));
    if (json_array_size(folders) == 0) tj_print("cache    none; set TILEJIT_CACHE_DIR\n");
    for (size_t i = 0; i < json_array_size(folders); ++i)
        tj_print("cache    %s%s\n", json_string_value(json_array_get(folders, i)),
                 i == 0 && text(cache, "written") ? "" : " (only read)");
    if (text(report, "tuning")) tj_print("tuning   %s\n", text(report, "tuning"));
}

static tilejit_status info(const tj_invocation *invocation) {
    json_t *gpus = json_array();
    json_t *driver = driver_json(gpus);
    json_t *report =
        json_pack("{ss so so so so so}", "version", tilejit_version(), "driver", driver, "gpus", gpus, "nvrtc",
                  nvrtc_json(), "cache", cache_json(), "tuning", tj_json_text(tj_environment("TILEJIT_TUNING")));
    if (!report) return TJ_OUT_OF_MEMORY();
    if (invocation->json) return tj_print_json(report);
    print_report(report);
    json_decref(report);
    return TILEJIT_OK;
}

const tj_command tj_info_command = {
    .name = "info",
    .summary = "Show the GPUs, the driver, NVRTC and the cache.",
    .options = (const tj_option[]){TJ_JSON_OPTION, {0}},
    .run = info,
};

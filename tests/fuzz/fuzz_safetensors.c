/* Safetensors files: each tensor lies within the file, and `run` either refuses them or stays within them. */
#include "fuzz.h"

#include "cli/job.h"

#include <string.h>

static const struct {
    const tj_operation *operation;
    const char *words;
} runs[] = {
    {&tj_gemm_operation, "out=f32"},
    {&tj_gemm_operation, "b=nvfp4 prepare=yes"},
    {&tj_gemm_operation, "b=mxfp4 b_layout=kn"},
    {&tj_gemm_operation, "b=mxfp4 scales=128x4 quantize_a=mxfp4 epilogue=swiglu"},
    {&tj_quantize_operation, "op=quantize to=fp8-row"},
    {&tj_quantize_operation, "op=quantize to=nvfp4"},
    {&tj_moe_operation, "op=moe b=mxfp4"},
};

/* An empty tensor may have any other size, so a small file can ask for any amount of work. */
static bool is_small(const tj_tensor *tensor) {
    for (int i = 0; i < tensor->shape.rank; ++i)
        if (tensor->bytes == 0 && tensor->shape.sizes[i] > 64) return false;
    return true;
}

static void run(const tj_safetensors *file, const tj_operation *operation, const char *text) {
    tj_pattern words = {0};
    tj_job job = {.words = &words, .input = file};
    REQUIRE(add_words(&words, text, strlen(text)) && tj_pattern_apply(&words, &job.problem) == TILEJIT_OK);
    if (accepted(operation->bind(&job)) && accepted(tj_job_prepare(&job, NULL))) accepted(operation->reference(&job));
    tj_job_free(&job);
    tj_pattern_free(&words);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tj_safetensors file = {0};
    bool runnable = accepted(tj_safetensors_parse("input", bytes, size, &file));
    for (void *at = json_object_iter(file.header); at && runnable; at = json_object_iter_next(file.header, at)) {
        tj_tensor tensor;
        if (!accepted(tj_safetensors_find(&file, json_object_iter_key(at), &tensor))) continue;
        const uint8_t *data = tensor.data;
        REQUIRE(tensor.present && tensor.bytes >= 0 && data >= bytes && tensor.bytes <= bytes + size - data);
        runnable = is_small(&tensor);
    }
    for (int i = 0; i < TJ_COUNT(runs) && runnable; ++i) run(&file, runs[i].operation, runs[i].words);
    tj_safetensors_close(&file);
    return 0;
}

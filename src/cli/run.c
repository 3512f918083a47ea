/* `tilejit run`: one operation on safetensors files, on a GPU or by the CPU reference. */
#include "cli/commands.h"
#include "cli/job.h"
#include "model/experts.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const tj_operation *const operations[TJ_OP_COUNT] = {
    [TJ_OP_GEMM] = &tj_gemm_operation,
    [TJ_OP_QUANTIZE] = &tj_quantize_operation,
    [TJ_OP_DEQUANTIZE] = &tj_quantize_operation,
    [TJ_OP_MOE] = &tj_moe_operation,
};

/* All that one run owns. */
typedef struct state {
    tj_pattern words;
    tj_safetensors input;
    tj_checkpoint checkpoint;
    tj_operand_tensors weights[TJ_PROJECTION_COUNT];
    tj_job job;
} state;

enum { CPU = -1 };

static tilejit_status parse_device(const char *text, int *device) {
    static const char numbered[] = "cuda:";
    int64_t ordinal = 0;
    if (text && tj_same_name(text, "cpu"))
        ordinal = CPU;
    else if (text && !tj_same_name(text, "cuda") &&
             (strncasecmp(text, numbered, strlen(numbered)) != 0 ||
              tj_parse_integer(text + strlen(numbered), 0, INT_MAX, &ordinal) != TILEJIT_OK))
        return TJ_INVALID("--device: '%s' is not a device. Use cuda, cuda:N or cpu.", text);
    *device = (int)ordinal;
    return TILEJIT_OK;
}

/* Both halves may hold colons, so the path is the longest that exists; failing that, the longest. */
static char *split_weight(char *text) {
    struct stat about;
    for (size_t length = strlen(text); length-- > 0;) {
        if (text[length] != ':') continue;
        text[length] = '\0';
        if (stat(text, &about) == 0) return text + length + 1;
        text[length] = ':';
    }
    char *colon = strrchr(text, ':');
    if (colon) *colon = '\0';
    return colon ? colon + 1 : NULL;
}

static tilejit_status read_layers(state *run, const char *layer) {
    _Static_assert(TJ_GATE_UP == 0 && TJ_DOWN == 1, "the order in which tj_experts_read gives them");
    if (run->job.problem.op != TJ_OP_MOE) return tj_layer_read(&run->checkpoint, layer, run->weights);
    tj_tensor tokens;
    TJ_TRY(tj_safetensors_find(&run->input, "a", &tokens));
    const int64_t hidden = tokens.present ? tj_size_from_end(tokens.shape, 1) : 0;
    return tj_experts_read(&run->checkpoint, layer, run->job.problem.epilogue, hidden, run->weights);
}

static tilejit_status read_weights(const char *option, state *run) {
    char *path = strdup(option);
    if (!path) return TJ_OUT_OF_MEMORY();
    const char *layer = split_weight(path);
    tilejit_status status = layer ? tj_checkpoint_open(path, &run->checkpoint)
                                  : TJ_INVALID("--weight: expected PATH:LAYER, such as model:layers.0.mlp.down_proj");
    if (status == TILEJIT_OK) status = read_layers(run, layer);
    run->job.weights = run->weights;
    free(path);
    return status;
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat one, other;
    if (!path || stat(path, &one) != 0 || stat(other_path, &other) != 0) return false;
    return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* The output holds none of the inputs, so writing it over one would lose them. */
static tilejit_status protect_inputs(const state *run, const char *output) {
    bool is_input = is_same_file(run->input.path, output) || is_same_file(run->checkpoint.path, output);
    for (const tj_shard *shard = run->checkpoint.shards; shard; shard = shard->next)
        is_input = is_input || is_same_file(shard->file.path, output);
    return is_input ? TJ_INVALID("-o: %s is an input of this run. Choose another file.", output) : TILEJIT_OK;
}

static tilejit_status write_outputs(const tj_job *job, const char *path) {
    tj_tensor outputs[TJ_MAX_BINDINGS];
    int count = 0;
    for (int i = 0; i < job->count; i++)
        if (job->bindings[i].written) outputs[count++] = job->bindings[i].tensor;
    return tj_safetensors_write(path, outputs, count);
}

static tilejit_status parse_limit(const char *word, const char *text, float *limit) {
    double value = 0;
    if (*limit != 0) return TJ_INVALID("%.200s: this limit is given twice.", word);
    if (tj_parse_real(text, &value) != TILEJIT_OK) return TJ_INVALID("%.200s: %s", word, tilejit_last_error());
    *limit = (float)value;
    return *limit > 0 ? TILEJIT_OK : TJ_INVALID("%.200s: a limit must be positive.", word);
}

/* An epilogue's limits are words too, though they are arguments of the call and no part of its problem. */
static tilejit_status add_word(state *run, const char *word) {
    const size_t length = strcspn(word, "=");
    char key[32] = "";
    if (word[length] && length < sizeof key) memcpy(key, word, length);
    if (tj_same_name(key, "gate_limit")) return parse_limit(word, word + length + 1, &run->job.limits.gate);
    if (tj_same_name(key, "up_limit")) return parse_limit(word, word + length + 1, &run->job.limits.up);
    return tj_pattern_add_word(&run->words, word);
}

static tilejit_status run_with(const tj_invocation *invocation, state *run) {
    const char *input = NULL, *output = NULL, *weight = tj_option_text(invocation, "--weight");
    int device = 0;
    TJ_TRY(tj_option_required(invocation, "--in", &input));
    TJ_TRY(tj_option_required(invocation, "-o", &output));
    TJ_TRY(parse_device(tj_option_text(invocation, "--device"), &device));

    tj_job *job = &run->job;
    job->words = &run->words;
    job->input = &run->input;
    for (int i = 0; i < invocation->count; i++) TJ_TRY(add_word(run, invocation->arguments[i]));
    TJ_TRY(tj_pattern_apply(&run->words, &job->problem));
    const tj_operation *operation = operations[job->problem.op];

    TJ_TRY(tj_safetensors_open(input, &run->input));
    if (weight) TJ_TRY(read_weights(weight, run));
    TJ_TRY(operation->bind(job));
    TJ_TRY(protect_inputs(run, output));
    if (device == CPU) TJ_TRY(tj_job_prepare(job, NULL));
    TJ_TRY(device == CPU ? operation->reference(job)
                         : tj_job_run_on_gpu(job, operation, device, tj_option_text(invocation, "--tile")));
    return write_outputs(job, output);
}

static tilejit_status run_command(const tj_invocation *invocation) {
    state run = {0};
    const tilejit_status status = run_with(invocation, &run);
    tj_job_free(&run.job);
    tj_checkpoint_close(&run.checkpoint);
    tj_safetensors_close(&run.input);
    tj_pattern_free(&run.words);
    return status;
}

const tj_command tj_run_command = {
    .name = "run",
    .usage = "[key=value ...] --in FILE -o FILE",
    .summary = "Run one product, quantizer or expert layer on safetensors files.",
    .details =
        "Sizes and types come from the tensors, and key=value words give the rest. gate_limit= and up_limit= replace\n"
        "the limits of an epilogue that has them.\n\n"
        "  op=gemm        reads a, a_scale, a_global_scale, b, b_scale, b_zero, b_global_scale, bias, offsets,\n"
        "                 counts, residual and scale_ub; writes out\n"
        "  op=quantize    reads x, global_scale, scale_ub and valid_rows; writes q, scale and global_scale\n"
        "  op=dequantize  reads q, scale, zero and global_scale; writes x, as bf16 unless a= says otherwise\n"
        "  op=moe         reads a, topk_ids, topk_weights, residual, gate_up and down, and for each of the last two\n"
        "                 NAME_scale, NAME_zero, NAME_global_scale, NAME_bias, NAME_a_global_scale and NAME_scale_ub;\n"
        "                 writes out\n\n"
        "examples:\n"
        "  tilejit run b=nvfp4 out=f32 --in operands.safetensors -o out.safetensors\n"
        "  tilejit run --in a.safetensors --weight llama:model.layers.0.mlp.down_proj -o out.safetensors\n"
        "  tilejit run op=quantize to=mxfp4 scales=128x4 --in x.safetensors -o q.safetensors --device cpu\n",
    .options =
        (const tj_option[]){
            {"--in", "FILE", "the safetensors file to read", "--input"},
            {"--weight", "PATH:LAYER", "take b, its scales and bias from a checkpoint's file or folder", NULL},
            TJ_OUTPUT_OPTION("the safetensors file to write"),
            {"--tile", "FILE", "the tile config to use on the GPU", NULL},
            {"--device", "DEVICE", "cuda (default), cuda:N, or cpu for the reference implementation", NULL},
            {0},
        },
    .run = run_command,
};

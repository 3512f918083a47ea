/* Whole expert layers against the CPU reference: one captured graph each, replayed under every kind of routing. */
#include "codegen/problem_keys.h"
#include "format/matrix.h"
#include "layer_data.h"
#include "product_judge.h"
#include "runtime/plan.h"
#include "support/clock.h"
#include "support/parallel.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYER(tokens, experts, choices, width, hidden, from, weights, ...)                                             \
    {                                                                                                                  \
        .op = TJ_OP_MOE, .m = (tokens), .groups = (experts), .top_k = (choices), .n = (width), .k = (hidden),          \
        .a = TILEJIT_##from, .b = TILEJIT_##weights, __VA_ARGS__                                                       \
    }
#define OSS .epilogue = TILEJIT_EPILOGUE_SWIGLU_OSS
#define FAST .precision = TILEJIT_PRECISION_FAST
#define INVARIANT .batch_invariant = true, .m_first = 1, .out = TILEJIT_F32
#define PREPARED .prepare = true
#define WGMMA(keys) .tile = "{kernel: wgmma, " keys "}"

static layer_spec layers[] = {
    /* gpt-oss's hidden size, with one plan for 1 and for 16 tokens. */
    {LAYER(16, 8, 4, 128, 2880, BF16, MXFP4, OSS, .m_first = 1), 8, TILEJIT_BF16, .bias = TILEJIT_BF16},
    {LAYER(5, 128, 8, 96, 1040, F16, NVFP4, .b_scales = TILEJIT_SCALES_128X4), 4, TILEJIT_F16, .ragged = true,
     .calibrated = true},
    {LAYER(300, 5, 3, 256, 256, BF16, NVFP4, .out = TILEJIT_F32), 4, TILEJIT_F32, TILEJIT_F32, .per_row = true},
    /* More choices to a block than it has threads. */
    {LAYER(9001, 1024, 8, 64, 32, BF16, MXFP4, OSS), 8, TILEJIT_F32, .ragged = true},
    /* More choices to a token than a warp has lanes, or than there are experts. */
    {LAYER(7, 3, 37, 128, 128, F16, MXFP4, .b_scales = TILEJIT_SCALES_AITER, .b_layout = TILEJIT_WEIGHTS_AITER,
           .out = TILEJIT_F32),
     4, TILEJIT_F32, TILEJIT_F16, .ragged = true},
    /* Very few tokens: with several laps along K, and a last step and a last row tile that are short. */
    {LAYER(4, 40, 10, 192, 1312, BF16, NVFP4, PREPARED, .m_first = 1), 4, TILEJIT_F32, .per_row = true},
    {LAYER(3, 48, 16, 1344, 96, F16, MXFP4, .out = TILEJIT_F32), 8, TILEJIT_F16, .bias = TILEJIT_F32},
    {LAYER(2, 7, 3, 128, 9280, F16, NVFP4, OSS, .b_scales = TILEJIT_SCALES_128X4), 4, TILEJIT_BF16,
     .bias = TILEJIT_F16},
    {LAYER(3, 9, 3, 288, 1424, BF16, FP8_BLOCK, .quantize_a = TILEJIT_FP8_GROUP, PREPARED), 4, TILEJIT_F32,
     .per_row = true},
    {LAYER(2, 5, 2, 320, 9280, F16, MXFP4, .quantize_a = TILEJIT_FP8_GROUP), 8, TILEJIT_F32, .bias = TILEJIT_F16},
    {LAYER(2, 8, 4, 192, 672, BF16, MXFP8, .quantize_a = TILEJIT_MXFP8), 4, TILEJIT_BF16, .bias = TILEJIT_BF16},
    {LAYER(2, 6, 2, 288, 400, F16, FP8_BLOCK, OSS), 4, TILEJIT_F32, .bias = TILEJIT_F32},
    {LAYER(2, 4, 2, 128, 928, F16, MXFP8, PREPARED), 4, TILEJIT_F32, .bias = TILEJIT_F16},
    {LAYER(3, 6, 2, 96, 208, BF16, FP8_TENSOR, .m_first = 1), 4, TILEJIT_F32, .per_row = true},
    {LAYER(2, 8, 3, 192, 1312, F16, INT4, .group_size = 32, .zeros = 1, PREPARED), 4, TILEJIT_F32, .per_row = true},
    {LAYER(2, 4, 2, 256, 640, BF16, INT4, .group_size = 128), 8, TILEJIT_F32, .bias = TILEJIT_BF16},
    {LAYER(33, 6, 2, 128, 192, BF16, NVFP4, .quantize_a = TILEJIT_NVFP4), 4, TILEJIT_F32, .per_row = true},
    {LAYER(3, 33, 2, 128, 192, BF16, NVFP4, .quantize_a = TILEJIT_NVFP4, OSS), 8, TILEJIT_F32, .calibrated = true},
    {LAYER(130, 4, 2, 256, 128, BF16, MXFP4, .quantize_a = TILEJIT_MXFP4), 4, TILEJIT_BF16, .bias = TILEJIT_BF16},
    {LAYER(2, 1, 1, 192, 320, F16, MXFP4, .quantize_a = TILEJIT_FP8_ROW, OSS), 4, TILEJIT_F32, .bias = TILEJIT_F16},
    {LAYER(70, 9, 6, 160, 144, BF16, FP8_ROW, .quantize_a = TILEJIT_FP8_ROW), 8, TILEJIT_F32, .calibrated = true},
    {LAYER(20, 4, 2, 96, 128, BF16, NVFP4, .epilogue = TILEJIT_EPILOGUE_RELU2), 4, TILEJIT_F32, .bias = TILEJIT_BF16},
    {LAYER(20, 4, 2, 128, 96, BF16, MXFP4, .epilogue = TILEJIT_EPILOGUE_SITU), 4, TILEJIT_F32, .ragged = true},
    {LAYER(30, 3, 2, 288, 272, BF16, FP8_BLOCK, .quantize_a = TILEJIT_FP8_GROUP), 4, TILEJIT_F32, .per_row = true},
    {LAYER(9, 4, 2, 128, 160, BF16, MXFP4, .quantize_a = TILEJIT_FP8_GROUP,
           .epilogue = TILEJIT_EPILOGUE_SWIGLU_CLAMPED),
     4, TILEJIT_F32, .ragged = true},
    {LAYER(21, 5, 2, 96, 80, F16, FP8_TENSOR, .quantize_a = TILEJIT_FP8_TENSOR), 8, TILEJIT_F32, .per_row = true},
    {LAYER(12, 3, 2, 128, 96, F16, MXFP8, .epilogue = TILEJIT_EPILOGUE_SWIGLU_OSS_HALVES), 4, TILEJIT_F32,
     .bias = TILEJIT_F16},
    {LAYER(17, 6, 3, 128, 192, BF16, INT4, .group_size = 64, .zeros = 1), 4, TILEJIT_F32, .bias = TILEJIT_BF16},
    {LAYER(6, 2, 1, 192, 160, F16, INT4, .group_size = TILEJIT_WHOLE_ROW), 4, TILEJIT_F32, .ragged = true},
    {LAYER(3, 12, 3, 128, 160, BF16, NVFP4, PREPARED), 4, TILEJIT_F32, .residual = true},
    {LAYER(19, 4, 2, 64, 96, F16, MXFP4, .out = TILEJIT_F32), 4, TILEJIT_F32, .residual = true},
    {LAYER(11, 3, 2, 64, 160, BF16, FP8_ROW, OSS), 4, TILEJIT_F32, .ragged = true, .residual = true},
    {LAYER(200, 6, 2, 128, 288, BF16, NVFP4, INVARIANT, PREPARED), 4, TILEJIT_F32, .residual = true},
    {LAYER(150, 4, 3, 128, 256, BF16, FP8_ROW, .quantize_a = TILEJIT_FP8_ROW, INVARIANT), 8, TILEJIT_F32,
     .ragged = true},
    {LAYER(90, 5, 2, 128, 256, F16, NVFP4, .quantize_a = TILEJIT_NVFP4, INVARIANT), 4, TILEJIT_F32, .calibrated = true},
    {LAYER(120, 4, 2, 128, 256, BF16, MXFP4, OSS, FAST, INVARIANT), 4, TILEJIT_F32, .bias = TILEJIT_BF16},
    /* Layers this small would not choose these tiles themselves. */
    {LAYER(45, 3, 2, 128, 544, BF16, MXFP4, PREPARED), 4, TILEJIT_F32,
     WGMMA("BLOCK_M: 72, gather: true, staged: true")},
    {LAYER(20, 3, 2, 128, 160, BF16, MXFP4, .quantize_a = TILEJIT_FP8_GROUP, PREPARED), 4, TILEJIT_F32,
     WGMMA("BLOCK_M: 16, BLOCK_K: 256, gather: true, reorder: true")},
    {LAYER(50, 3, 2, 192, 288, BF16, MXFP4, .quantize_a = TILEJIT_FP8_GROUP, PREPARED), 4, TILEJIT_F32, .ragged = true,
     WGMMA("BLOCK_M: 48, arrange: true, reorder: true")},
    {LAYER(90, 2, 2, 128, 416, F16, MXFP4, .quantize_a = TILEJIT_FP8_ROW, PREPARED), 4, TILEJIT_F32, .calibrated = true,
     WGMMA("BLOCK_M: 96, arrange: true, reorder: true, gather: true")},
    {LAYER(210, 3, 2, 128, 160, BF16, NVFP4, PREPARED), 4, TILEJIT_F32,
     WGMMA("BLOCK_M: 144, shrink: true, staged: true, gather: true")},
    {LAYER(20, 3, 2, 256, 272, BF16, FP8_BLOCK, .quantize_a = TILEJIT_FP8_GROUP), 4, TILEJIT_F32,
     WGMMA("BLOCK_M: 24, gather: true")},
    {LAYER(20, 3, 2, 128, 96, F16, NVFP4, OSS), 4, TILEJIT_F32, .ragged = true, WGMMA("BLOCK_M: 16, gather: true")},
    {LAYER(70, 5, 2, 128, 416, BF16, MXFP4, PREPARED), 4, TILEJIT_F32, .ragged = true,
     WGMMA("BLOCK_M: 48, shrink: true, gather: true")},
    {LAYER(150, 4, 2, 256, 272, BF16, FP8_BLOCK, .quantize_a = TILEJIT_FP8_GROUP), 4, TILEJIT_F32, .ragged = true,
     WGMMA("BLOCK_M: 128, shrink: true, staged: true")},
    {LAYER(150, 4, 2, 256, 272, BF16, FP8_BLOCK, .quantize_a = TILEJIT_FP8_GROUP, PREPARED), 4, TILEJIT_F32,
     .ragged = true, WGMMA("BLOCK_N: 256, swap: true")},
    {LAYER(60, 3, 2, 128, 160, F16, NVFP4, FAST, PREPARED), 4, TILEJIT_F32, .ragged = true,
     WGMMA("BLOCK_M: 64, fast: true, shrink: true")},
    {LAYER(90, 5, 2, 192, 288, BF16, NVFP4, FAST), 4, TILEJIT_F32, .per_row = true, WGMMA("BLOCK_M: 48, fast: true")},
    {LAYER(40, 7, 3, 128, 800, F16, MXFP4, OSS, FAST, PREPARED), 8, TILEJIT_F32, .bias = TILEJIT_F16,
     WGMMA("BLOCK_M: 40, fast: true, gather: true, stream_k: true")},
    {LAYER(50, 3, 2, 160, 144, BF16, FP8_ROW, .quantize_a = TILEJIT_FP8_ROW, FAST), 4, TILEJIT_F32, .calibrated = true,
     WGMMA("BLOCK_M: 48, fast: true, gather: true")},
    {LAYER(50, 3, 2, 160, 144, BF16, FP8_TENSOR, .quantize_a = TILEJIT_FP8_TENSOR, FAST, PREPARED), 4, TILEJIT_F32,
     .calibrated = true, WGMMA("BLOCK_M: 48, fast: true")},
    {LAYER(60, 3, 2, 128, 160, BF16, MXFP8, FAST, PREPARED), 4, TILEJIT_F32, .ragged = true,
     WGMMA("BLOCK_M: 64, fast: true, gather: true, shrink: true")},
};

static tilejit_context *context;
static tilejit_plan *plans[TJ_COUNT(layers)];

/* The emulator asks for fewer tokens. */
static void keep_to_budget(tj_problem *layer) {
    const int64_t affordable = setting_or("TILEJIT_TEST_BUDGET", INT64_MAX) / (layer->top_k * layer->n * layer->k);
    layer->m = tj_min(layer->m, tj_max(affordable, 1));
}

static tilejit_status plan_layer(void *unused, int64_t index) {
    (void)unused;
    keep_to_budget(&layers[index].problem);
    TJ_TRY(tj_problem_normalize(&layers[index].problem));
    if (tj_context_gpu(context)->capability != 90) {
        layers[index].problem.precision = TILEJIT_PRECISION_FULL;
        layers[index].tile = NULL;
    }
    const tilejit_moe moe = tj_moe_of(&layers[index].problem);
    const tilejit_plan_options options = {.size = sizeof options, .tile = layers[index].tile};
    return tilejit_plan_moe(context, &moe, &options, &plans[index]);
}

typedef struct replay {
    layer_data data;
    CUstream stream;
    CUdeviceptr memory;
    CUgraphExec executable;
} replay;

static void capture(replay *run, const tilejit_plan *plan) {
    const tilejit_moe_args args = layer_call_at(&run->data, tj_device_pointer(run->memory));
    CUgraph graph = NULL;
    ASSERT_OK(TJ_CUDA(cuStreamBeginCapture, run->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(tilejit_execute_moe(plan, &args, run->stream));
    ASSERT_OK(TJ_CUDA(cuStreamEndCapture, run->stream, &graph));
    ASSERT_OK(TJ_CUDA(cuGraphInstantiateWithFlags, &run->executable, graph, 0));
    ASSERT_OK(TJ_CUDA(cuGraphDestroy, graph));
}

/* After the first, a replay finds what the one before left in the workspace. */
static void run_over(const replay *run, const char *name, uint8_t poison, int replays, uint8_t *image) {
    const size_t bytes = (size_t)run->data.bytes;
    memcpy(image, run->data.image, bytes);
    layer_poison(&run->data, image, poison);
    ASSERT_OK(TJ_CUDA(cuMemcpyHtoDAsync, run->memory, image, bytes, run->stream));
    for (int i = 0; i < replays; ++i) ASSERT_OK(TJ_CUDA(cuGraphLaunch, run->executable, run->stream));
    ck_assert_msg(TJ_CUDA(cuStreamSynchronize, run->stream) == TILEJIT_OK, "%s %s", name, tilejit_last_error());
    ASSERT_OK(TJ_CUDA(cuMemcpyDtoHAsync, image, run->memory, bytes, run->stream));
    ASSERT_OK(TJ_CUDA(cuStreamSynchronize, run->stream));
}

/* Runs the tokens again, a few at a time. `wanted` is the image after a call of all. */
static bool has_same_bits_in_pieces(const replay *run, const tilejit_plan *plan, uint8_t *wanted, uint8_t *image) {
    const tilejit_moe_args args = layer_call_at(&run->data, tj_device_pointer(run->memory));
    const size_t bytes = (size_t)run->data.bytes;
    ASSERT_OK(TJ_CUDA(cuMemcpyHtoDAsync, run->memory, run->data.image, bytes, run->stream));
    tilejit_moe_args piece = args;
    for (int64_t first = 0; first < args.m; first += piece.m) {
        piece.m = tj_min(1 + 2 * first, args.m - first);
        piece.a = tj_at(args.a, first * args.a_row_stride);
        piece.topk_ids = tj_at(args.topk_ids, first * args.topk_ids_row_stride);
        piece.topk_weights = tj_at(args.topk_weights, first * args.topk_weights_row_stride);
        piece.residual = tj_at(args.residual, first * args.residual_row_stride);
        piece.out = tj_at(args.out, first * args.out_row_stride);
        ASSERT_OK(tilejit_execute_moe(plan, &piece, run->stream));
    }
    ASSERT_OK(TJ_CUDA(cuMemcpyDtoHAsync, image, run->memory, bytes, run->stream));
    ASSERT_OK(TJ_CUDA(cuStreamSynchronize, run->stream));
    return memcmp(layer_arguments_at(&run->data, image).out, layer_arguments_at(&run->data, wanted).out,
                  (size_t)(args.m * args.out_row_stride)) == 0;
}

static int failures_at(const tilejit_plan *plan, layer_spec spec, int64_t m) {
    static const char *const routings[LAYER_ROUTINGS] = {"uniform", "skewed", "skips", "no-rows"};
    spec.problem.m_first = spec.problem.m = m;
    replay run = {0};
    layer_data_draw(&spec, tilejit_plan_workspace(plan, m), &run.data);
    uint8_t *first = malloc((size_t)run.data.bytes), *second = malloc((size_t)run.data.bytes);
    ck_assert(first && second);
    ASSERT_OK(TJ_CUDA(cuStreamCreate, &run.stream, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(TJ_CUDA(cuMemAlloc, &run.memory, (size_t)run.data.bytes));
    confine_kernels(run.memory, &run.data.bounds);
    capture(&run, plan);
    const bool unsorted = tj_serves_few_tokens(&tj_plan_rung_for(plan, m)->loaded.recipe) && !spec.ragged;

    int failures = 0;
    for (layer_routing routing = 0; routing < LAYER_ROUTINGS; ++routing) {
        tj_buffer line = {0};
        tj_problem_print(&spec.problem, &line);
        tj_buffer_printf(&line, " %s, %s then %s:", routings[routing], tilejit_plan_tile(plan, m),
                         tilejit_plan_tile(plan->projections[TJ_DOWN], m * spec.problem.top_k));
        const size_t described = line.size;
        layer_data_route(&run.data, routing);
        run_over(&run, tj_buffer_text(&line), FIRST_POISON, 1, first);
        if (spec.problem.batch_invariant && !has_same_bits_in_pieces(&run, plan, first, second))
            tj_buffer_printf(&line, " fewer tokens at a time give other bits.");
        run_over(&run, tj_buffer_text(&line), SECOND_POISON, 2, second);
        layer_judge(&run.data, unsorted, first, second, &line);
        if (line.size > described) printf("FAIL %s\n", line.data);
        failures += line.size > described;
        tj_buffer_free(&line);
    }
    ASSERT_OK(TJ_CUDA(cuGraphExecDestroy, run.executable));
    ASSERT_OK(TJ_CUDA(cuMemFree, run.memory));
    ASSERT_OK(TJ_CUDA(cuStreamDestroy, run.stream));
    free(first);
    free(second);
    free(run.data.image);
    return failures;
}

START_TEST(one_graph_of_a_layer_serves_every_routing) {
    const double start = tj_seconds();
    bool pushed = false;
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ASSERT_OK(tj_parallel_for(TJ_COUNT(layers), 0, plan_layer, NULL));
    ASSERT_OK(tj_context_enter(context, &pushed));
    int failures = 0;
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        const tj_problem *problem = &layers[i].problem;
        failures += failures_at(plans[i], layers[i], problem->m);
        if (problem->m_first < problem->m) failures += failures_at(plans[i], layers[i], problem->m_first);
        tilejit_plan_destroy(plans[i]);
    }
    tj_context_leave(pushed);
    tilejit_context_destroy(context);
    printf("experts: %d layers, %d failed routings, in %.1f s\n", TJ_COUNT(layers), failures, tj_seconds() - start);
    ck_assert_int_eq(failures, 0);
}
END_TEST

Suite *test_suite(void) { return SUITE_OF("experts", one_graph_of_a_layer_serves_every_routing); }

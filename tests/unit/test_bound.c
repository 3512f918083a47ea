/* tj_reference_output, which judges every kernel, against values and tolerances that other code computed. */
#include "testing.h"

#include "cli/job.h"
#include "format/reference.h"

#include <math.h>

static void compare_outputs(const tj_job *job) {
    tilejit_gemm_args args;
    tj_tensor values, tolerances;
    ASSERT_OK(tj_gemm_arguments(&job->problem, &job->gemm, &args));
    ASSERT_OK(tj_safetensors_find(job->input, "expect.out", &values));
    ASSERT_OK(tj_safetensors_find(job->input, "tolerance.out", &tolerances));
    ck_assert_int_gt(values.bytes, 0);

    const int64_t columns = tj_out_columns(&job->problem);
    for (int64_t i = 0; i < tj_shape_count(values.shape); i++) {
        const int64_t row = i / columns % args.m;
        int64_t matrix = i / columns / args.m;
        while (args.offsets && row >= args.offsets[matrix + 1]) matrix++;
        const tj_expected got = tj_reference_output(&job->problem, &args, matrix, row, i % columns);
        const double value = tj_tensor_float(&values, i), tolerance = tj_tensor_float(&tolerances, i);
        /* The file's value is rounded to fp32, and its tolerance has that much more. Through an epilogue it adds up
         * worst cases that cannot all happen at once, so ours may be a little tighter. */
        const double rounding = fabs(got.value - value), ratio = (got.tolerance + rounding) / tolerance;
        const bool close = rounding <= 0x1p-24 * fabs(value) + 0x1p-149 && ratio < 1.0001 &&
                           ratio > (job->problem.epilogue ? 0.98 : 0.9999);
        ck_assert_msg(isnan(value) ? isnan(got.value) : close, "%s: output %d is %.9g ± %.9g, not %.9g ± %.9g",
                      values.path, (int)i, got.value, got.tolerance, value, tolerance);
    }
}

static void compare(const char *path, const char *layer, tj_problem problem) {
    tj_checkpoint file = {0};
    tj_safetensors input = {0};
    tj_operand_tensors weights;
    const tj_pattern no_words = {0};
    tj_job job = {.words = &no_words, .input = &input, .weights = layer ? &weights : NULL, .problem = problem};
    ASSERT_OK(tj_safetensors_open(path, &input));
    ASSERT_OK(tj_checkpoint_open(path, &file));
    if (layer) ASSERT_OK(tj_layer_read(&file, layer, &weights));
    ASSERT_OK(tj_gemm_operation.bind(&job));
    compare_outputs(&job);
    tj_job_free(&job);
    tj_checkpoint_close(&file);
    tj_safetensors_close(&input);
}

#define VECTOR(name) "tests/data/vectors/" name ".safetensors"

START_TEST(products_have_their_bound) {
    compare(VECTOR("gemm-bf16-nvfp4-every-scale-byte"), NULL, (tj_problem){.out = TILEJIT_F32});
    compare(VECTOR("gemm-f16-mxfp4-one-block-kn"), NULL, (tj_problem){.b_layout = TILEJIT_WEIGHTS_KN});
    compare(VECTOR("gemm-fp8-row-mxfp4-nan-elements"), NULL, (tj_problem){0});
    compare(VECTOR("gemm-nvfp4-nvfp4-nan-scales"), NULL, (tj_problem){0});
    compare(VECTOR("gemm-mxfp4-mxfp4-mixed-layouts-batch-bias"), NULL,
            (tj_problem){.out = TILEJIT_F32, .a_scales = TILEJIT_SCALES_128X4, .b_scales = TILEJIT_SCALES_AITER});
}
END_TEST

START_TEST(epilogues_carry_the_bound_through) {
    compare(VECTOR("gemm-ungrouped-bf16-nvfp4-swiglu"), NULL,
            (tj_problem){.out = TILEJIT_F32, .epilogue = TILEJIT_EPILOGUE_SWIGLU});
    compare(VECTOR("checkpoint-gpt-oss-mxfp4"), "model.layers.0.mlp.experts.gate_up_proj",
            (tj_problem){.epilogue = TILEJIT_EPILOGUE_SWIGLU_OSS});
}
END_TEST

Suite *test_suite(void) { return SUITE_OF("bound", products_have_their_bound, epilogues_carry_the_bound_through); }

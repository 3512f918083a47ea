#include "testing.h"

#include "cli/work.h"
#include "support/file.h"

#include <string.h>

#define LOAD(...) load((const char *const[]){__VA_ARGS__, NULL})
#define REFUSED(words, ...) ASSERT_FAILS(LOAD(__VA_ARGS__), TILEJIT_ERROR_INVALID, words)
#define LAYER "a=bf16", "b=nvfp4", "n=64", "k=128"

static tj_workload workload;

static tilejit_status load(const char *const *arguments) {
    tj_work work = {.arguments = arguments};
    while (arguments[work.count]) work.count++;
    tj_workload_free(&workload);
    return tj_work_load(&work, &workload);
}

static const char *file_of(const char *text) {
    const char *path = scratch_path("tp=2.yaml");
    ASSERT_OK(tj_file_write(path, text, strlen(text)));
    return path;
}

static void assert_words(int index, const char *expected) {
    tj_buffer text = {0};
    tj_problem_print(&workload.problems[index], &text);
    ck_assert_str_eq(text.data, expected);
    tj_buffer_free(&text);
}

START_TEST(lists_multiply_and_a_range_is_one_problem) {
    ASSERT_OK(LOAD("M=1,16,32..8192", "a=BF16", "b=nvfp4,mxfp4", "n=64", "k=128"));
    ck_assert_int_eq(workload.count, 6);
    assert_words(1, "op=gemm a=bf16 b=nvfp4 out=bf16 m=16 n=64 k=128");
    assert_words(5, "op=gemm a=bf16 b=mxfp4 out=bf16 m=32..8192 n=64 k=128");
    ASSERT_OK(LOAD(LAYER, "m=1..,0..8,0"));
    ck_assert_int_eq(workload.problems[0].m, TJ_MAX_DIMENSION);
    assert_words(0, "op=gemm a=bf16 b=nvfp4 out=bf16 m=1.. n=64 k=128");
    assert_words(1, "op=gemm a=bf16 b=nvfp4 out=bf16 m=1..8 n=64 k=128");
    assert_words(2, "op=gemm a=bf16 b=nvfp4 out=bf16 m=0 n=64 k=128");
}
END_TEST

START_TEST(scales_sets_both_layouts_unless_one_is_given) {
    ASSERT_OK(LOAD("a_scales=aiter", "scales=128x4", "a=nvfp4", "b=nvfp4", "m=1", "n=64", "k=128"));
    assert_words(0, "op=gemm a=nvfp4 b=nvfp4 out=bf16 a_scales=aiter b_scales=128x4 m=1 n=64 k=128");
    ASSERT_OK(LOAD("op=quantize", "a=f32", "to=mxfp4", "scales=aiter", "m=1", "k=128"));
    assert_words(0, "op=quantize a=f32 to=mxfp4 scales=aiter m=1 k=128");
}
END_TEST

START_TEST(words_override_a_file) {
    const char *path = file_of("layer: &layer {a: mxfp4, b: mxfp4, b_scales: aiter, k: '128'}\n"
                               "problems:\n- {<<: *layer, m: [1, 2..4], n: 32}\n- {<<: *layer, m: 9, n: 64}\n");
    ASSERT_OK(LOAD(path));
    ck_assert_int_eq(workload.count, 3);
    assert_words(1, "op=gemm a=mxfp4 b=mxfp4 out=bf16 b_scales=aiter m=2..4 n=32 k=128");
    ASSERT_OK(LOAD("m=7", path, "scales=rows"));
    ck_assert_int_eq(workload.count, 2);
    assert_words(1, "op=gemm a=mxfp4 b=mxfp4 out=bf16 m=7 n=64 k=128");
}
END_TEST

START_TEST(a_printed_mapping_reads_back_the_same) {
    ASSERT_OK(LOAD("benchmarks/workloads/experts.yaml", "benchmarks/workloads/fp8.yaml",
                   "benchmarks/workloads/mxfp4-dynamic.yaml", "benchmarks/workloads/nvfp4-gemm.yaml",
                   "benchmarks/workloads/nvfp4-gemv.yaml", "benchmarks/workloads/quantize.yaml",
                   "benchmarks/workloads/weight-only.yaml", "prepare=no,yes", "scale_rule=ceil"));
    ck_assert_int_eq(workload.count, 2 * (19 + 9 + 7 + 4 + 4 + 4 + 25));
    tj_buffer text = {0};
    for (int i = 0; i < workload.count; i++) {
        tj_buffer_printf(&text, "\n- ");
        tj_problem_print_mapping(&workload.problems[i], &text);
    }
    tj_workload again = {0};
    ASSERT_OK(tj_workload_load(&again, file_of(text.data), NULL));
    ck_assert_int_eq(again.count, workload.count);
    ck_assert(memcmp(again.problems, workload.problems, (size_t)again.count * sizeof(tj_problem)) == 0);
    tj_workload_free(&again);
    tj_buffer_free(&text);
}
END_TEST

START_TEST(json_has_numbers_as_numbers) {
    ASSERT_OK(LOAD(LAYER, "m=16", "prepare=yes", "batch=2"));
    json_t *got = tj_problem_json(&workload.problems[0]);
    json_t *expected = json_pack("{ss ss ss ss sb si si si si}", "op", "gemm", "a", "bf16", "b", "nvfp4", "out", "bf16",
                                 "prepare", 1, "batch", 2, "m", 16, "n", 64, "k", 128);
    ck_assert(json_equal(got, expected));
    json_decref(got);
    json_decref(expected);
}
END_TEST

START_TEST(bad_words_are_named) {
    REFUSED("m: missing", LAYER);
    REFUSED("n: missing", "a=bf16", "b=nvfp4", "m=1", "k=128");
    REFUSED("m is given twice", LAYER, "m=1", "M=2");
    REFUSED("epilog=none: unknown key 'epilog'. Did you mean 'epilogue'?", LAYER, "m=1", "epilog=none");
    REFUSED("Did you mean 'bf16'?", LAYER, "m=1", "out=bf61");
    REFUSED("leading zero", LAYER, "m=4,096");
    REFUSED("not a whole number", LAYER, "m=1,");
    REFUSED("Write 1..8", LAYER, "m=8..1");
    REFUSED("out of range", LAYER, "m=18446744073709551617");
    REFUSED("out of range", LAYER, "m=1", "batch=0");
    REFUSED("only m takes a range", LAYER, "m=1", "batch=1..2");
    REFUSED("missing.yaml: cannot open", "missing.yaml");
}
END_TEST

START_TEST(a_files_error_has_the_line_of_its_key) {
    REFUSED(".yaml:5: k: 100 is not a multiple of 16",
            file_of("problems:\n- a: bf16\n  b: nvfp4\n  m: 1\n  k: 100\n  n: 8\n"));
    REFUSED(".yaml:2: m: missing", file_of("problems:\n- {a: bf16, b: nvfp4, n: 8, k: 16}\n"));
    REFUSED(".yaml:1: unknown key 'problem'. Did you mean 'problems'?", file_of("problem:\n- {}\n"));
    REFUSED("there are no problems", file_of("# nothing\n"));
    REFUSED("limit of 200000 problems",
            file_of("{m: &s [1,2,3,4,5,6,7,8], n: *s, k: *s, batch: *s, align: *s, groups: *s}"));
}
END_TEST

START_TEST(applying_words_sets_only_their_keys) {
    tj_pattern words = {0};
    tj_problem problem = {.n = 5};
    ASSERT_OK(tj_pattern_add_word(&words, "b=mxfp4"));
    ASSERT_OK(tj_pattern_apply(&words, &problem));
    ck_assert(problem.b == TILEJIT_MXFP4 && problem.n == 5 && !problem.out);
    ck_assert(tj_pattern_has(&words, TJ_PROBLEM_B) && !tj_pattern_has(&words, TJ_PROBLEM_N));
    ASSERT_OK(tj_pattern_add_word(&words, "m=1..2"));
    ASSERT_FAILS(tj_pattern_apply(&words, &problem), TILEJIT_ERROR_INVALID, "m: this takes one problem");
    tj_pattern_free(&words);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("workload", lists_multiply_and_a_range_is_one_problem, scales_sets_both_layouts_unless_one_is_given,
                    words_override_a_file, a_printed_mapping_reads_back_the_same, json_has_numbers_as_numbers,
                    bad_words_are_named, a_files_error_has_the_line_of_its_key, applying_words_sets_only_their_keys);
}

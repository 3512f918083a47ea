/* The tiles of batch-invariant and masked products. tests/gpu compares their bits. */
#include "problems.h"

#include "codegen/one_method.h"
#include "runtime/records_file.h"
#include "runtime/select.h"

static const tj_gpu *gpu_named(const char *name) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_name(name, &gpu));
    return gpu;
}

static void assert_one_method(const tj_problem *problem, const tj_gpu *gpu, const tj_records *records) {
    tj_selection selection;
    ASSERT_OK(tj_select(&(tj_selector){.gpu = gpu, .records = records}, problem, &selection));
    ck_assert(selection.has_fallback == !problem->batch_invariant);
    const tj_recipe first = tj_recipe_make(problem, gpu, &selection.rungs[0].tile);
    for (int i = 1; i < selection.count; ++i) {
        const tj_recipe next = tj_recipe_make(problem, gpu, &selection.rungs[i].tile);
        ck_assert_int_eq(next.tile.kernel, first.tile.kernel);
        ck_assert_int_eq(next.method.compute, first.method.compute);
        ck_assert(next.tile.split == 1 || problem->masked || next.tile.split == tj_invariant_split(problem, gpu));
        if (problem->masked) ck_assert_mem_eq(next.kernels, first.kernels, TJ_ROLE_MAIN * sizeof(tj_kernel));
    }
    tj_selection_free(&selection);
}

START_TEST(every_pair_has_tiles_for_every_m) {
    static const char *const gpus[] = {"h100", "a100", "rtx5090"};
    static const struct { int64_t n, k; } shapes[] = {{512, 1536}, {4160, 4224}, {16384, 256}, {64, 0}};
    for (int turn = 0; turn < tj_pair_count() * TJ_COUNT(shapes); ++turn) {
        const tj_pair pair = tj_pair_at(turn / TJ_COUNT(shapes));
        tj_problem problem = {.a = pair.a, .b = pair.b, .m_first = 1, .m = 600, .prepare = turn % 3 > 0};
        problem.n = shapes[turn % TJ_COUNT(shapes)].n;
        problem.k = shapes[turn % TJ_COUNT(shapes)].k;
        problem.precision = turn % 5 < 2 ? TILEJIT_PRECISION_FAST : TILEJIT_PRECISION_FULL;
        problem.epilogue = turn % 7 < 3 ? TILEJIT_EPILOGUE_SWIGLU : TILEJIT_EPILOGUE_NONE;
        problem.batch_invariant = _i & 1;
        problem.masked = _i >> 1;
        ASSERT_OK(tj_problem_normalize(&problem));
        for (int i = 0; i < TJ_COUNT(gpus); ++i) assert_one_method(&problem, gpu_named(gpus[i]), NULL);
    }
}
END_TEST

START_TEST(a_record_for_full_precision_does_not_stop_a_fast_product_from_rounding) {
    static const char *const keys[] = {"batch_invariant", "masked"};
    for (int i = 0; i < TJ_COUNT(keys); ++i) {
        tj_buffer text = {0}, words = {0};
        tj_buffer_printf(&text,
                         "version: 1\nrecords:\n"
                         "- problem: {a: bf16, b: nvfp4, %s: yes, batch: 2, m: 16, n: 256, k: 512}\n"
                         "  tile: {kernel: wgmma, BLOCK_M: 16, BLOCK_N: 64}\n",
                         keys[i]);
        tj_buffer_printf(&words, "a=bf16 b=nvfp4 %s=yes precision=fast batch=2 m=600 n=256 k=512", keys[i]);
        tj_records *records = NULL;
        ASSERT_OK(tj_records_create(NULL, &records));
        ASSERT_OK(tj_records_parse(records, "records", text.data, text.size));
        tj_problem problem = problem_of(words.data);
        problem.m_first = 1;
        assert_one_method(&problem, gpu_named("h100"), records);
        tj_records_free(records);
        tj_buffer_free(&words);
        tj_buffer_free(&text);
    }
}
END_TEST

START_TEST(a_tile_that_would_give_other_bits_is_refused) {
    static const struct {
        const char *tile, *cause;
    } cases[] = {
        {"{kernel: direct}", "kernel: batch_invariant allows one family for this problem. Use wgmma."},
        {"{split: 3}", "split: batch_invariant fixes it for this N and K. Use 2"},
        {"{arrange: true}", "arrange: batch_invariant fixes it"},
        {"{BLOCK_M: 8, BLOCK_N: 64, warps: 8}", "warps: with batch_invariant no teams"},
        {"{BLOCK_M: 8, BLOCK_K: 512}", "BLOCK_K: batch_invariant cuts K at multiples of 256"},
    };
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 batch_invariant=yes m=8 n=4096 k=4608");
    for (int i = 0; i < TJ_COUNT(cases); ++i) {
        tj_tile tile;
        ASSERT_OK(tj_tile_parse("tile", cases[i].tile, strlen(cases[i].tile), &tile, NULL));
        ASSERT_FAILS(tj_tile_resolve(&problem, gpu_named("h100"), NULL, &tile), TILEJIT_ERROR_INVALID, cases[i].cause);
    }
}
END_TEST

START_TEST(no_part_of_k_is_empty) {
    for (int64_t k = 16; k < 5000; k += 16) {
        const tj_problem problem = {.n = 256, .k = k, .batch_invariant = true};
        const int split = tj_invariant_split(&problem, gpu_named("h100"));
        ck_assert_int_lt((split - 1) * tj_invariant_part(&problem, split), k);
        ck_assert_int_ge(split * tj_invariant_part(&problem, split), k);
    }
}
END_TEST

/* With more than one tile to a matrix, each reads the weights again. */
START_TEST(a_masked_tile_holds_the_counts_of_its_range) {
    static const char *const products[] = {"a=bf16 b=nvfp4 prepare=yes masked=yes batch=16 m=1024 n=4096 k=7168",
                                           "a=fp8-group b=fp8-block masked=yes batch=16 m=1024 n=4096 k=7168"};
    for (int i = 0; i < TJ_COUNT(products); ++i) {
        const tj_problem problem = problem_of(products[i]);
        tj_selection selection;
        ASSERT_OK(tj_select(&(tj_selector){.gpu = gpu_named("h100")}, &problem, &selection));
        ck_assert_int_gt(selection.count, 2);
        for (int rung = 0; rung < selection.count - 1; ++rung)
            ck_assert_int_ge(selection.rungs[rung].tile.block_m, selection.rungs[rung].m_last);
        tj_selection_free(&selection);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = SUITE_OF("one method", a_tile_that_would_give_other_bits_is_refused, no_part_of_k_is_empty,
                            a_masked_tile_holds_the_counts_of_its_range,
                            a_record_for_full_precision_does_not_stop_a_fast_product_from_rounding);
    TCase *pairs = tcase_create("pairs");
    tcase_set_timeout(pairs, 300);
    tcase_add_loop_test(pairs, every_pair_has_tiles_for_every_m, 1, 4);
    suite_add_tcase(suite, pairs);
    return suite;
}

/* The selector: what its choice follows, what it must not depend on, and the workspace that results. */
#include "problems.h"

#include "runtime/records_file.h"
#include "runtime/select.h"

static const char *const layers[] = {
    "a=bf16 b=nvfp4 n=8192 k=8192 m=1",
    "a=f16 b=mxfp4 n=5760 k=2880 groups=32 epilogue=swiglu-oss m=1",
    "a=nvfp4 b=nvfp4 scales=128x4 n=7168 k=2048 m=1",
    "a=bf16 quantize_a=mxfp4 b=mxfp4 n=2112 k=7168 prepare=yes m=1",
    "a=bf16 quantize_a=nvfp4 b=nvfp4 n=4096 k=53248 m=1",
    "a=bf16 quantize_a=fp8-row b=fp8-row n=4096 k=4096 m=1",
    "a=fp8-row b=mxfp4 n=28672 k=8192 prepare=yes m=1",
    "a=bf16 b=nvfp4 n=6144 k=4096 precision=fast m=1",
    "a=bf16 quantize_a=fp8-row b=mxfp4 n=5760 k=2880 prepare=yes precision=fast m=1",
    "a=bf16 b=nvfp4 b_layout=kn n=100 k=48 m=1",
};

static const int64_t counts_of_rows[] = {1,   2,    8,    9,    17,   100,  255,  256,
                                         257, 1000, 3000, 4096, 4097, 5000, 8192, 100000};

static tj_selector selector_for(const char *gpu) {
    tj_selector selector = {0};
    ASSERT_OK(tj_gpu_by_name(gpu, &selector.gpu));
    return selector;
}

static tj_selection select_rows(const tj_selector *selector, tj_problem problem, int64_t first, int64_t last) {
    problem.m_first = first;
    problem.m = last;
    tj_selection selection;
    ASSERT_OK(tj_select(selector, &problem, &selection));
    ck_assert_int_eq(selection.rungs[selection.count - 1].m_last, last);
    return selection;
}

static const tj_tile *tile_at(const tj_selection *selection, int64_t m) {
    const tj_rung *rung = selection->rungs;
    while (rung->m_last < m) ++rung;
    return &rung->tile;
}

static void assert_range_does_not_matter(const tj_selector *selector, const char *words) {
    const tj_problem problem = problem_of(words);
    tj_selection all = select_rows(selector, problem, 1, TJ_MAX_DIMENSION);
    for (int i = 0; i < TJ_COUNT(counts_of_rows); ++i) {
        const int64_t m = counts_of_rows[i];
        tj_selection parts[] = {select_rows(selector, problem, 1, m), select_rows(selector, problem, m, m),
                                select_rows(selector, problem, m, 2 * m)};
        for (int part = 0; part < TJ_COUNT(parts); ++part) {
            ck_assert_msg(memcmp(tile_at(&parts[part], m), tile_at(&all, m), sizeof(tj_tile)) == 0, "%s at m=%d", words,
                          (int)m);
            ck_assert_mem_eq(&parts[part].fallback, &all.fallback, sizeof all.fallback);
            tj_selection_free(&parts[part]);
        }
    }
    tj_selection_free(&all);
}

START_TEST(the_tile_for_an_m_does_not_depend_on_the_range_that_is_planned) {
    const tj_selector selectors[] = {selector_for("h100"), selector_for("a100")};
    for (int i = 0; i < TJ_COUNT(layers); ++i)
        for (int gpu = 0; gpu < TJ_COUNT(selectors); ++gpu) assert_range_does_not_matter(&selectors[gpu], layers[i]);
}
END_TEST

START_TEST(the_tile_does_not_depend_on_how_many_sms_the_device_has) {
    const tj_selector whole = selector_for("h100");
    static const int counts_of_sms[] = {114, 60, 16};
    for (int i = 0; i < TJ_COUNT(counts_of_sms); ++i) {
        tj_gpu device;
        ASSERT_OK(tj_gpu_for_device("NVIDIA H100 80GB HBM3 MIG", 90, counts_of_sms[i], &device));
        const tj_problem problem = problem_of(layers[0]);
        tj_selection expected = select_rows(&whole, problem, 1, TJ_MAX_DIMENSION),
                     got = select_rows(&(tj_selector){.gpu = &device}, problem, 1, TJ_MAX_DIMENSION);
        ck_assert_int_eq(got.count, expected.count);
        for (int rung = 0; rung < got.count; ++rung) {
            ck_assert_int_eq(got.rungs[rung].m_last, expected.rungs[rung].m_last);
            ck_assert_mem_eq(&got.rungs[rung].tile, &expected.rungs[rung].tile, sizeof(tj_tile));
        }
        tj_selection_free(&expected);
        tj_selection_free(&got);
    }
}
END_TEST

static bool gate_up_gathers(const char *words, int64_t rows) {
    tj_selector selector = selector_for("h100");
    selector.gathers = true;
    tj_selection selection = select_rows(&selector, problem_of(words), rows, rows);
    const bool gathers = tj_is_on(tile_at(&selection, rows)->gather);
    tj_selection_free(&selection);
    return gathers;
}

START_TEST(many_tokens_are_gathered_only_for_narrow_prepared_experts) {
#define GATE_UP "a=bf16 groups=128 epilogue=swiglu m=1 k=2048 "
    ck_assert(gate_up_gathers(GATE_UP "b=nvfp4 prepare=yes n=1536", 32768));
    ck_assert(!gate_up_gathers(GATE_UP "b=nvfp4 n=1536", 32768));
    ck_assert(!gate_up_gathers(GATE_UP "b=nvfp4 prepare=yes n=8192", 32768));
    ck_assert(gate_up_gathers(GATE_UP "b=nvfp4 prepare=yes n=8192", 2048));
    ck_assert(gate_up_gathers(GATE_UP "b=int4 group_size=128 prepare=yes n=1536", 32768));
    ck_assert(!gate_up_gathers(GATE_UP "b=int4 group_size=32 prepare=yes n=1536", 32768));
#undef GATE_UP
}
END_TEST

static tj_records *records_of(const char *text) {
    tj_records *records = NULL;
    ASSERT_OK(tj_records_create(NULL, &records));
    ASSERT_OK(tj_records_parse(records, "records", text, strlen(text)));
    return records;
}

START_TEST(a_record_serves_its_range_and_another_in_it_adds_a_rung) {
    tj_records *records =
        records_of("version: 1\nrecords:\n"
                   "- {problem: {a: bf16, b: nvfp4, m: 64, n: 8192, k: 8192}, tile: {kernel: mma, stages: 5}}\n"
                   "- {problem: {a: bf16, b: nvfp4, m: 50, n: 8192, k: 8192}, tile: {kernel: mma, stages: 7}}\n"
                   "- {problem: {a: bf16, b: nvfp4, m: 80, n: 8192, k: 8192}, tile: {kernel: mma, BLOCK_K: 100}}\n");
    tj_selector selector = selector_for("h100");
    const tj_problem problem = problem_of(layers[0]);
    tj_selection untuned = select_rows(&selector, problem, 1, 8192);
    selector.records = records;
    tj_selection tuned = select_rows(&selector, problem, 1, 8192);
    for (int64_t m = 1; m <= 128; ++m) {
        const tj_tile *tile = tile_at(&tuned, m);
        if (m > 48 && m <= 64)
            ck_assert(tile->kernel == TJ_MMA && tile->stages == (m == 50 ? 7 : 5));
        else
            ck_assert_mem_eq(tile, tile_at(&untuned, m), sizeof *tile);
    }
    assert_range_does_not_matter(&selector, layers[0]);
    tj_selection_free(&untuned);
    tj_selection_free(&tuned);
    tj_records_free(records);
}
END_TEST

START_TEST(a_tile_serves_as_many_rows_as_max_workspace_has_room_for) {
    tj_records *records = records_of("version: 1\nrecords:\n"
                                     "- problem: {a: nvfp4, b: nvfp4, scales: 128x4, m: 8192, n: 7168, k: 2048}\n"
                                     "  tile: {kernel: wgmma, arrange: true}\n");
    tj_selector selector = selector_for("h100");
    selector.records = records;
    selector.max_workspace = 6000 * 2048 * 2 + 1024; /* 6000 rows of a in 16 bits, and not one more */
    const tj_problem problem = problem_of(layers[2]);
    tj_selection selection = select_rows(&selector, problem, 1, TJ_MAX_DIMENSION);
    ck_assert_int_eq(tile_at(&selection, 6000)->arrange, 1);
    ck_assert_int_ne(tile_at(&selection, 6001)->arrange, 1);
    for (const tj_rung *rung = selection.rungs; rung < selection.rungs + selection.count; ++rung)
        ck_assert_int_le(tj_workspace_of(&problem, &rung->tile, rung->m_last).bytes, selector.max_workspace);
    assert_range_does_not_matter(&selector, layers[2]);
    tj_selection_free(&selection);
    tj_records_free(records);
}
END_TEST

START_TEST(only_quantize_a_cannot_do_without_a_workspace) {
    tj_selector selector = selector_for("h100");
    selector.max_workspace = 1;
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        tj_problem problem = problem_of(layers[i]);
        problem.m = TJ_MAX_DIMENSION;
        tj_selection selection;
        ASSERT_FAILS(tj_select(&selector, &problem, &selection),
                     problem.quantize_a ? TILEJIT_ERROR_INVALID : TILEJIT_OK,
                     problem.quantize_a ? "max_workspace: " : "");
        for (int rung = 0; rung < selection.count; ++rung)
            ck_assert_int_eq(tj_workspace_of(&problem, &selection.rungs[rung].tile, problem.m).bytes, 0);
        tj_selection_free(&selection);
    }
}
END_TEST

START_TEST(the_workspace_is_at_most_a_16_bit_copy_of_each_operand_and_has_room_for_the_fallback) {
    const tj_selector selector = selector_for("h100");
    for (int i = 0; i < TJ_COUNT(layers); ++i) {
        const tj_problem problem = problem_of(layers[i]);
        tj_selection selection = select_rows(&selector, problem, 1, TJ_MAX_DIMENSION);
        for (int j = 0; j < TJ_COUNT(counts_of_rows); ++j) {
            const int64_t m = counts_of_rows[j], bytes = tj_workspace_of(&problem, tile_at(&selection, m), m).bytes;
            const bool copies_b = m > 256 && tile_at(&selection, m)->expand == 1;
            const int64_t needed = tj_workspace_of(&problem, tile_at(&selection, m), m).required_bytes;
            ck_assert_int_le(bytes - needed, 37 << 20);
            ck_assert_int_le(needed, m <= 256 ? 32 << 20 : INT64_MAX);
            ck_assert_int_le(needed, 2 * (m + (copies_b ? problem.n : 0)) * tj_round_up(problem.k, 128) + 2048);
            ck_assert_int_ge(needed, tj_workspace_of(&problem, &selection.fallback, m).bytes);
        }
        tj_selection_free(&selection);
    }
}
END_TEST

START_TEST(not_even_a_record_expands_the_weights_for_256_rows) {
    tj_records *records = records_of(
        "version: 1\nrecords:\n"
        "- {problem: {a: fp8-row, b: mxfp4, m: 256, n: 8192, k: 8192}, tile: {kernel: wgmma, expand: true}}\n"
        "- {problem: {a: fp8-row, b: mxfp4, m: 320, n: 8192, k: 8192}, tile: {kernel: wgmma, expand: true}}\n");
    tj_selector selector = selector_for("h100");
    selector.records = records;
    tj_selection selection = select_rows(&selector, problem_of("a=fp8-row b=mxfp4 m=1 n=8192 k=8192"), 1, 320);
    ck_assert_int_ne(tile_at(&selection, 256)->expand, 1);
    ck_assert_int_eq(tile_at(&selection, 257)->expand, 1);
    tj_selection_free(&selection);
    tj_records_free(records);
}
END_TEST

START_TEST(a_workspace_beyond_any_memory_does_not_overflow) {
    const tj_problem problem = problem_of("a=bf16 quantize_a=fp8-row b=mxfp4 batch=4194304 m=1 n=16 k=8192");
    tj_tile tile = tj_tile_unset();
    tile.kernel = TJ_WGMMA;
    tile.arrange = true;
    ck_assert(tj_tile_try(&problem, selector_for("h100").gpu, &tile));
    for (int64_t m = 1, before = 0; m <= TJ_MAX_DIMENSION; m *= 2) {
        const int64_t bytes = tj_workspace_of(&problem, &tile, m).bytes;
        ck_assert_int_ge(bytes, tj_max(before, 1));
        before = bytes;
    }
}
END_TEST

START_TEST(every_pair_and_layout_has_a_kernel_and_a_fallback_on_every_gpu) {
    const tj_gpu *gpus = NULL;
    int count = 0;
    ASSERT_OK(tj_gpus(&gpus, &count));
    for (const tj_gpu *gpu = gpus; gpu < gpus + count; ++gpu)
        for (int i = 0; i < tj_pair_count() * TJ_WEIGHT_LAYOUT_COUNT; ++i) {
            const tj_pair pair = tj_pair_at(i % tj_pair_count());
            tj_problem problem = {.a = pair.a, .b = pair.b, .m = 1, .n = 2112, .k = 2880, .group_size = 64};
            if (tj_has_fp4_elements(pair.b)) problem.b_layout = (tilejit_weight_layout)(i / tj_pair_count());
            ASSERT_OK(tj_problem_normalize(&problem));
            tj_selection selection = select_rows(&(tj_selector){.gpu = gpu}, problem, 1, TJ_MAX_DIMENSION);
            ck_assert(selection.has_fallback && selection.fallback.kernel == TJ_MMA);
            tj_selection_free(&selection);
        }
}
END_TEST

START_TEST(many_rows_get_the_cheapest_tile_for_their_part_of_a_range) {
    const tj_selector selector = selector_for("h100");
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 n=7424 k=2688 prepare=yes m=1");
    tj_selection all = select_rows(&selector, problem, 1, 2048);
    for (int64_t m = 256; m <= 2048; m += m < 1024 ? 32 : 64) {
        const tj_problem single = tj_problem_at(&problem, m);
        tj_tiles ranked = {0};
        ASSERT_OK(tj_rank_tiles(&single, selector.gpu, NULL, &ranked));
        ck_assert_double_eq(tj_tile_cost(&single, selector.gpu, tile_at(&all, m - 1)),
                            tj_tile_cost(&single, selector.gpu, &ranked.tiles[0]));
        tj_tiles_free(&ranked);
    }
    tj_selection_free(&all);
}
END_TEST

START_TEST(only_precision_fast_rounds_and_only_where_it_pays) {
    const tj_selector selector = selector_for("h100");
    tj_problem problem = problem_of("a=bf16 b=nvfp4 n=8192 k=8192 prepare=yes m=1");
    tj_selection full = select_rows(&selector, problem, 1, TJ_MAX_DIMENSION);
    for (int i = 0; i < full.count; ++i) ck_assert(!tj_is_fast_tile(&full.rungs[i].tile));
    problem.precision = TILEJIT_PRECISION_FAST;
    tj_selection fast = select_rows(&selector, problem, 1, TJ_MAX_DIMENSION);
    for (int64_t m = 1; m <= 16; ++m) ck_assert(tj_same_tile(tile_at(&fast, m), tile_at(&full, m)));
    for (int64_t m = 256; m <= 65536; m *= 2) ck_assert(tj_is_fast_tile(tile_at(&fast, m)));

    tj_tile tile = *tile_at(&fast, 4096);
    problem.precision = TILEJIT_PRECISION_FULL;
    ASSERT_FAILS(tj_tile_resolve(&problem, selector.gpu, NULL, &tile), TILEJIT_ERROR_INVALID,
                 "fast: the problem has precision=full");
    tj_selection_free(&full);
    tj_selection_free(&fast);
}
END_TEST

START_TEST(many_rows_are_rounded_unless_a_block_scale_must_multiply_sums) {
    static const struct {
        const char *pair;
        bool rounds;
    } cases[] = {{"a=bf16 b=mxfp8", true},
                 {"a=f16 b=fp8-tensor", true},
                 {"a=bf16 quantize_a=fp8-tensor b=fp8-tensor", true},
                 {"a=bf16 quantize_a=fp8-tensor b=mxfp4", true},
                 {"a=fp8-row b=fp8-tensor", true},
                 {"a=bf16 b=fp8-block", false},
                 {"a=fp8-group b=fp8-row", false}};
    const tj_selector selector = selector_for("h100");
    for (int i = 0; i < TJ_COUNT(cases); ++i) {
        tj_buffer words = {0};
        tj_buffer_printf(&words, "%s n=8192 k=8192 prepare=yes precision=fast m=1", cases[i].pair);
        tj_selection chosen = select_rows(&selector, problem_of(tj_buffer_text(&words)), 4096, 4096);
        ck_assert_msg(tj_is_fast_tile(tile_at(&chosen, 4096)) == cases[i].rounds, "%s", cases[i].pair);
        tj_selection_free(&chosen);
        tj_buffer_free(&words);
    }
}
END_TEST

/* The figure is in docs/embedding.md. */
START_TEST(no_listed_tile_asks_for_more_than_41_mib_to_share_its_work) {
    const tj_problem problem = problem_of("a=fp8-row b=fp8-row n=28672 k=8192 precision=fast m=8192");
    tj_tiles listed = {0};
    ASSERT_OK(tj_rank_tiles(&problem, selector_for("h100").gpu, NULL, &listed));
    int64_t most = 0;
    for (int i = 0; i < listed.count; ++i) {
        const tj_workspace workspace = tj_workspace_of(&problem, &listed.tiles[i], problem.m);
        most = tj_max(most, workspace.bytes - workspace.required_bytes);
    }
    ck_assert_int_eq(tj_ceil_div(most, 1 << 20), 41);
    tj_tiles_free(&listed);
}
END_TEST

START_TEST(a_record_for_full_precision_serves_fast_where_rounding_does_not_pay) {
    tj_selector selector = selector_for("h100");
    tj_problem problem = problem_of("a=bf16 b=nvfp4 n=8192 k=8192 prepare=yes m=16");
    tj_selection usual = select_rows(&selector, problem, 16, 16);
    tj_record record = {.problem = problem, .tile = usual.rungs[0].tile};
    --record.tile.stages;
    tj_records *records = NULL;
    ASSERT_OK(tj_records_create(NULL, &records));
    ASSERT_OK(tj_records_add(records, &record, 1, TJ_KEEP_LATEST));
    selector.records = records;
    problem.precision = TILEJIT_PRECISION_FAST;
    tj_selection fast = select_rows(&selector, problem, 16, 16);
    ck_assert(tj_same_tile(&fast.rungs[0].tile, &record.tile));
    tj_selection_free(&usual);
    tj_selection_free(&fast);
    tj_records_free(records);
}
END_TEST

START_TEST(many_groups_get_the_cheapest_tile_for_their_size) {
    enum { GROUPS = 512 };
    const tj_selector selector = selector_for("h100");
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 prepare=yes groups=512 n=1024 k=2048 m=1");
    tj_selection selection = select_rows(&selector, problem, 1, 1 << 20);
    for (int64_t rows = 80; rows <= 320; rows *= 2) {
        const tj_problem sized = tj_problem_at(&problem, rows * GROUPS);
        tj_tiles ranked = {0};
        ASSERT_OK(tj_rank_tiles(&sized, selector.gpu, NULL, &ranked));
        ck_assert_double_eq(tj_tile_cost(&sized, selector.gpu, tile_at(&selection, sized.m)),
                            tj_tile_cost(&sized, selector.gpu, &ranked.tiles[0]));
        tj_tiles_free(&ranked);
    }
    tj_selection_free(&selection);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("select", the_tile_for_an_m_does_not_depend_on_the_range_that_is_planned,
                    many_tokens_are_gathered_only_for_narrow_prepared_experts,
                    the_tile_does_not_depend_on_how_many_sms_the_device_has,
                    a_record_serves_its_range_and_another_in_it_adds_a_rung,
                    a_tile_serves_as_many_rows_as_max_workspace_has_room_for,
                    many_rows_get_the_cheapest_tile_for_their_part_of_a_range,
                    many_groups_get_the_cheapest_tile_for_their_size, only_precision_fast_rounds_and_only_where_it_pays,
                    many_rows_are_rounded_unless_a_block_scale_must_multiply_sums,
                    no_listed_tile_asks_for_more_than_41_mib_to_share_its_work,
                    a_record_for_full_precision_serves_fast_where_rounding_does_not_pay,
                    only_quantize_a_cannot_do_without_a_workspace,
                    the_workspace_is_at_most_a_16_bit_copy_of_each_operand_and_has_room_for_the_fallback,
                    not_even_a_record_expands_the_weights_for_256_rows, a_workspace_beyond_any_memory_does_not_overflow,
                    every_pair_and_layout_has_a_kernel_and_a_fallback_on_every_gpu);
}

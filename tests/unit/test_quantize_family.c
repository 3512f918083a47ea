#include "tables.h"
#include "testing.h"

#include "codegen/quantizer.h"
#include "runtime/cubin.h"
#include "runtime/select.h"
#include "support/numbers.h"
#include "support/parallel.h"

#include <string.h>

static const tj_gpu *h100(void) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_name("h100", &gpu));
    return gpu;
}

static tj_problem quantizer(tilejit_format from, tilejit_format to, int64_t m, int64_t k) {
    tj_problem problem = {.op = TJ_OP_QUANTIZE, .a = from, .to = to, .m = m, .k = k, .group_size = 32};
    ASSERT_OK(tj_problem_normalize(&problem));
    return problem;
}

static tilejit_status resolve_text(const tj_problem *problem, const char *text, tj_tile *tile) {
    tj_tile_origin origin;
    TJ_TRY(tj_tile_parse("tile.yaml", text, strlen(text), tile, &origin));
    return tj_tile_resolve(problem, h100(), &origin, tile);
}

START_TEST(the_default_tile_is_legal_for_every_format_and_k) {
    const format_list plain = formats_that(tj_is_unquantized), quantized = formats_that(tj_is_quantized);
    for (int from = 0; from < plain.count; from++)
        for (int to = 0; to < quantized.count; to++)
            for (int64_t k = 0; k < 1 << 21; k = 2 * k + 32) {
                const tj_problem problem = quantizer(plain.at[from], quantized.at[to], 1, k);
                const tj_tile usual = tj_quantize_default_tile(&problem, h100());
                tj_tile again = usual;
                ASSERT_OK(tj_tile_resolve(&problem, h100(), NULL, &again));
                ck_assert_mem_eq(&again, &usual, sizeof usual);
            }
}
END_TEST

START_TEST(the_chosen_tile_reads_a_row_once_where_it_can) {
    static const int64_t lengths[] = {64, 2880, 4096, 7168, 16384, 28672, 65536};
    for (int i = 0; i < TJ_COUNT(lengths); i++)
        for (int64_t m = 1; m <= 16384; m *= 4) {
            const tj_problem problem = quantizer(TILEJIT_BF16, TILEJIT_FP8_ROW, m, lengths[i]);
            tj_tiles ranked = {0};
            ASSERT_OK(tj_rank_tiles(&problem, h100(), NULL, &ranked));
            ck_assert_int_gt(ranked.count, 0);
            ck_assert_int_ge(ranked.tiles[0].block_k, lengths[i]);
            tj_tiles_free(&ranked);
        }
}
END_TEST

START_TEST(an_illegal_tile_is_refused_with_its_key_and_a_remedy) {
    const tj_problem problem = quantizer(TILEJIT_BF16, TILEJIT_NVFP4, 16, 4096);
    tj_tile tile;
    ASSERT_FAILS(resolve_text(&problem, "warps: 4\nBLOCK_K: 96\n", &tile), TILEJIT_ERROR_INVALID,
                 "tile.yaml:2: BLOCK_K: a quantizer cannot take 96. Use a power of two");
    ASSERT_FAILS(resolve_text(&problem, "{BLOCK_M: 128, BLOCK_K: 512, warps: 4}", &tile), TILEJIT_ERROR_INVALID,
                 "Use more warps or a smaller tile");
    ASSERT_FAILS(resolve_text(&problem, "{BLOCK_M: 1, BLOCK_K: 512, warps: 4}", &tile), TILEJIT_ERROR_INVALID,
                 "Use fewer warps or a larger tile");
}
END_TEST

START_TEST(tiles_cover_the_padding_of_scales_only_when_writing_it) {
    tj_problem problem = quantizer(TILEJIT_BF16, TILEJIT_MXFP4, 1, 2880);
    problem.a_scales = TILEJIT_SCALES_AITER;
    tj_tile tile;
    ASSERT_OK(resolve_text(&problem, "{BLOCK_M: 16, BLOCK_K: 64, warps: 1}", &tile));
    tj_tile_counts counts = tj_quantize_tile_counts(&problem, &tile, 1);
    ck_assert_int_eq(counts.rows, 2);
    ck_assert_int_eq(counts.columns, 48);

    problem.op = TJ_OP_DEQUANTIZE;
    counts = tj_quantize_tile_counts(&problem, &tile, 1);
    ck_assert_int_eq(counts.rows, 1);
    ck_assert_int_eq(counts.columns, 45);
}
END_TEST

typedef struct corners {
    tj_cache *cache;
    tj_kernel kernels[10 * TJ_FORMAT_COUNT];
    int count;
} corners;

/* Adds the legal tile that lies furthest in a direction, given as weights on the logarithms of its three keys. */
static void add_corner(corners *all, const tj_problem *problem, const int direction[3]) {
    int best = INT32_MIN;
    for (int m = 0; m <= 10; m++)
        for (int k = 5; k <= 16; k++)
            for (int warps = 0; warps <= 5; warps++) {
                const int reach = direction[0] * m + direction[1] * k + direction[2] * warps;
                tj_tile tile = tj_tile_unset();
                tile.kernel = TJ_QUANTIZE;
                tile.block_m = 1 << m;
                tile.block_k = 1 << k;
                tile.warps = 1 << warps;
                if (reach <= best || !tj_tile_try(problem, h100(), &tile)) continue;
                best = reach;
                all->kernels[all->count] = tj_main_kernel(problem, h100(), &tile);
            }
    ck_assert_int_gt(best, INT32_MIN);
    all->count++;
}

static tilejit_status compile_corner(void *shared, int64_t index) {
    const corners *all = shared;
    tj_cubin cubin = {0};
    const tj_cubin_request request = {.cache = all->cache, .policy = TJ_CUBIN_ANY};
    const tilejit_status status = tj_cubin_get(&request, &all->kernels[index], &cubin, NULL);
    tj_cubin_free(&cubin);
    return status;
}

START_TEST(the_corner_tiles_compile) {
    /* The most rows to a thread, the longest row to a thread, the most threads to a row, the smallest and the tallest.
     */
    static const int directions[][3] = {{16, 0, -17}, {0, 16, -17}, {-16, -1, 16}, {-1, -1, -1}, {16, 1, 0}};
    const format_list quantized = formats_that(tj_is_quantized);
    corners all = {0};
    for (int i = 0; i < TJ_COUNT(directions); i++)
        for (int j = 0; j < quantized.count; j++) {
            const tilejit_format to = quantized.at[j];
            tj_problem problem = quantizer(tj_formats[to].global_scale ? TILEJIT_F32 : TILEJIT_BF16, to, 1, 4096);
            add_corner(&all, &problem, directions[i]);
            problem.op = TJ_OP_DEQUANTIZE;
            if (i % 3 == (int)to % 3) add_corner(&all, &problem, directions[i]);
        }
    ASSERT_OK(tj_cache_open(scratch_path("cache"), &all.cache));
    ASSERT_OK(tj_parallel_for(all.count, 0, compile_corner, &all));
    tj_cache_close(all.cache);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("quantize family", the_default_tile_is_legal_for_every_format_and_k,
                    the_chosen_tile_reads_a_row_once_where_it_can, an_illegal_tile_is_refused_with_its_key_and_a_remedy,
                    tiles_cover_the_padding_of_scales_only_when_writing_it, the_corner_tiles_compile);
}

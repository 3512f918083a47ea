#include "testing.h"

#include "codegen/family_quantize.h"
#include "runtime/select.h"
#include "support/numbers.h"

#include <string.h>

static const tj_gpu *h100(void) {
    const tj_gpu *gpu = NULL;
    ASSERT_OK(tj_gpu_by_name("h100", &gpu));
    return gpu;
}

static tj_problem quantizer(tilejit_format from, tilejit_format to, int64_t m, int64_t k) {
    tj_problem problem = {.op = TJ_OP_QUANTIZE, .a = from, .to = to, .m = m, .k = k};
    ASSERT_OK(tj_problem_normalize(&problem));
    return problem;
}

static tilejit_status resolve_text(const tj_problem *problem, const char *text, tj_tile *tile) {
    tj_tile_origin origin;
    TJ_TRY(tj_tile_parse("tile.yaml", text, strlen(text), tile, &origin));
    return tj_tile_resolve(problem, h100(), &origin, tile);
}

START_TEST(the_default_tile_is_legal_for_every_format_and_k) {
    for (tilejit_format from = TILEJIT_BF16; from <= TILEJIT_F32; from++)
        for (tilejit_format to = TILEJIT_NVFP4; to <= TILEJIT_FP8_ROW; to++)
            for (int64_t k = 0; k < 1 << 21; k = 2 * k + 32) {
                const tj_problem problem = quantizer(from, to, 1, k);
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

Suite *test_suite(void) {
    return SUITE_OF("quantize family", the_default_tile_is_legal_for_every_format_and_k,
                    the_chosen_tile_reads_a_row_once_where_it_can, an_illegal_tile_is_refused_with_its_key_and_a_remedy,
                    tiles_cover_the_padding_of_scales_only_when_writing_it);
}

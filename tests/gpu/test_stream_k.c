/* Tiles that blocks share, at counts of tiles that are sure to leave the last wave part empty on this GPU. */
#include "cases.h"
#include "chosen_calls.h"
#include "problems.h"
#include "templates/wgmma/wgmma_parameters.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *words, *tile;
} products[] = {
    {"a=bf16 b=nvfp4 prepare=yes m=5 n=64 k=2080", "{kernel: wgmma, BLOCK_M: 8, BLOCK_N: 64, resident: 2}"},
    {"a=fp8-row b=mxfp4 epilogue=swiglu m=20 n=64 k=1152", "{kernel: wgmma, BLOCK_M: 24, BLOCK_N: 64}"},
    {"a=bf16 b=mxfp4 precision=fast m=70 n=64 k=1024",
     "{kernel: wgmma, BLOCK_M: 80, BLOCK_N: 64, staged: true, fast: true}"},
    {"a=f16 b=fp8-block groups=1 m=9 n=128 k=1040", "{kernel: wgmma, BLOCK_M: 16, BLOCK_N: 128, warps: 4}"},
};

/* Tiles must have been shared, and no counter may be left for a stray byte to give a count. */
static void check_what_is_left(const product_run *run, const product_data *data, int64_t spare) {
    uint8_t *image = product_result(run, data);
    const uint8_t *workspace = image + ((uint8_t *)data->args.workspace - data->image);
    bool written = false, marked = false;
    for (size_t at = (size_t)spare; at < data->args.workspace_bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, workspace + at, sizeof word);
        written |= word != UINT64_MAX; /* which is what it started as */
        marked |= word >> 8 == TJ_COUNTER_MARK >> 8;
    }
    free(image);
    ck_assert_msg(written, "no tile was shared at n=%d", (int)data->spec.problem.n);
    ck_assert_msg(!marked, "a counter is left at n=%d", (int)data->spec.problem.n);
}

static void check_product(tilejit_context *context, const tj_problem *problem, const tj_tile *tile) {
    tilejit_plan *plan = NULL;
    ASSERT_OK(tj_plan_create(context, problem, &(tj_plan_request){.tile = tile}, &plan));
    const product_run run = {.plan = plan, .name = "stream_k"};
    const tj_workspace workspace = tj_workspace_of(problem, tile, problem->m);
    product_spec spec = typical_call(plan, problem->m);
    product_data data;
    product_data_draw(&spec, &data);
    ck_assert(product_passes(&run, &data));
    check_what_is_left(&run, &data, workspace.required_bytes);
    product_data_free(&data);

    /* The judge would find a write past this. */
    spec.workspace_bytes = (size_t)workspace.required_bytes;
    product_data_draw(&spec, &data);
    ck_assert(product_passes(&run, &data));
    product_data_free(&data);
    tilejit_plan_destroy(plan);
}

START_TEST(shared_tiles_are_right_with_the_same_bits_and_also_without_room_for_them) {
    tilejit_context *context = create_context(NULL);
    for (int i = 0; i < TJ_COUNT(products); ++i) {
        tj_problem problem = problem_of(products[i].words);
        tj_tile tile;
        ASSERT_OK(tj_tile_parse("tile", products[i].tile, strlen(products[i].tile), &tile, NULL));
        tile.stream_k = true;
        ASSERT_OK(tj_tile_resolve(&problem, tj_context_gpu(context), NULL, &tile));
        const int places = tj_context_sms(context) * tile.resident;
        const int counts[] = {1, places / 3, places / 2 + 1, places + 1, 2 * places + places / 3};
        for (int j = 0; j < TJ_COUNT(counts); ++j) {
            problem.n = (int64_t)counts[j] * tile.block_n - 6;
            check_product(context, &problem, &tile);
        }
    }
    tilejit_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    if (first_device().capability != 90) {
        printf("SKIPPED: this GPU is not sm_90\n");
        exit(EXIT_SKIPPED);
    }
    return SUITE_OF("stream_k", shared_tiles_are_right_with_the_same_bits_and_also_without_room_for_them);
}

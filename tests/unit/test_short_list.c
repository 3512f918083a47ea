/* Nothing times a tile of the short list before it serves, so none may spill registers or have its wgmma serialized.
 *
 * Each tile and pair has one kernel here with no epilogue and one with, which makes thousands. A run compiles
 * TILEJIT_TEST_COUNT of them (0 for all), among those whose description holds TILEJIT_TEST_ONLY. A hash of its tile,
 * its pair and TILEJIT_TEST_SEED gives each kernel its epilogue, its variant and its place in the sample. So a change
 * to the list, or to what is legal, leaves the rest of the sample as it was. TILEJIT_TEST_GPU names another profile
 * than h100. */
#include "problems.h"

#include "codegen/family.h"
#include "codegen/space.h"
#include "format/pairs.h"
#include "runtime/cubin.h"
#include "runtime/select.h"
#include "support/array.h"
#include "support/embedded.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/random.h"

#include <stdatomic.h>
#include <stdio.h>

enum { USUAL_COUNT = 16, TIME_LIMIT_SECONDS = 3600 };

static const struct variant {
    bool prepared, grouped;
    tilejit_format out;
} variants[] = {
    {true, false, TILEJIT_BF16}, {false, false, TILEJIT_BF16}, {true, true, TILEJIT_BF16}, {false, true, TILEJIT_BF16},
    {true, false, TILEJIT_F16},  {false, false, TILEJIT_F16},  {true, true, TILEJIT_F16},  {false, true, TILEJIT_F16},
    {true, false, TILEJIT_F32},  {false, false, TILEJIT_F32},  {true, true, TILEJIT_F32},  {false, true, TILEJIT_F32},
};

typedef struct entry {
    tj_kernel kernel;
    uint64_t place;
} entry;

typedef struct sweep {
    const tj_gpu *gpu;
    uint64_t seed;
    entry *entries;
    int count, capacity;
    tj_cubin_request request;
    atomic_int flawed;
} sweep;

static bool is_wanted(const tj_kernel *kernel) {
    const char *only = tj_environment("TILEJIT_TEST_ONLY");
    tj_buffer description = {0};
    tj_kernel_describe(kernel, &description);
    const bool wanted = !only || strstr(tj_buffer_text(&description), only);
    tj_buffer_free(&description);
    return wanted;
}

static tj_random random_of(const sweep *all, const tj_problem *problem, const tj_tile *tile) {
    const uint64_t formats[] = {problem->a, problem->quantize_a, problem->b, problem->epilogue};
    uint64_t hash = all->seed;
    for (int i = 0; i < TJ_COUNT(formats); ++i) hash = tj_random_at(hash, formats[i]);
    for (int key = 0; key < TJ_TILE_KEY_COUNT; ++key)
        if (tj_tile_get(tile, key) > 0) hash = tj_random_at(tj_random_at(hash, key), tj_tile_get(tile, key));
    return (tj_random){.seed = hash};
}

static void add_rare_options(tj_random random, tj_problem *problem) {
    problem->residual = tj_random_between(&random, 1, 7) == 1;
    problem->batch_invariant = tj_random_between(&random, 1, 11) <= 2;
    if (!problem->groups || tj_random_between(&random, 1, 5) > 1) return;
    problem->batch = problem->groups;
    problem->groups = 0;
    problem->masked = true;
}

static void add_group_keys(tj_random random, tj_problem *problem) {
    static const int64_t sizes[] = {32, 64, 128, 128, TJ_WHOLE_ROW};
    problem->zeros = (int)tj_random_between(&random, 0, 1);
    problem->group_size = sizes[tj_random_between(&random, 0, TJ_COUNT(sizes) - 1)];
}

/* The tile's kernel, in a variant that it can serve. False if there is none. */
static bool find_kernel(const sweep *all, const tj_problem *problem, const tj_tile *listed, tj_random random,
                        bool with_rare_options, tj_kernel *kernel) {
    const int64_t first_variant = tj_random_between(&random, 0, TJ_COUNT(variants) - 1);
    const int64_t epilogue = tj_random_between(&random, 1, TJ_EPILOGUE_COUNT - 1);
    for (int i = 0; i < TJ_COUNT(variants); ++i) {
        const struct variant *variant = &variants[(first_variant + i) % TJ_COUNT(variants)];
        tj_problem varied = *problem;
        varied.prepare = variant->prepared;
        varied.groups = variant->grouped ? 8 : 0;
        varied.out = variant->out;
        if (with_rare_options) add_rare_options(random, &varied);
        if (with_rare_options && tj_has_group_size(varied.b))
            add_group_keys((tj_random){.seed = ~random.seed}, &varied);
        if (problem->epilogue) varied.epilogue = (tilejit_epilogue)epilogue;
        tj_tile tile = *listed;
        if (varied.batch_invariant) tile.split = 1;
        if (tj_problem_normalize(&varied) != TILEJIT_OK || !tj_tile_try(&varied, all->gpu, &tile)) continue;
        tj_problem gate_up = varied; /* of an expert layer, whose larger tiles gather only if it is narrow */
        if (varied.n == 4096) gate_up.n = 1024;
        if (varied.epilogue) tj_gather_if_quicker(&gate_up, all->gpu, &tile);
        *kernel = tj_main_kernel(&varied, all->gpu, &tile);
        return true;
    }
    return false;
}

/* mma takes many pairs and has registers to spare for any epilogue, so with it each pair has one `own` kernel. */
static void add_kernels(sweep *all, const tj_tiles *list, tj_problem problem, bool own) {
    for (int i = 0; i < list->count; ++i) {
        const tj_tile *tile = &list->tiles[i];
        if (tile->split > 1) continue; /* the same kernel as with 1 */
        if (tile->kernel == TJ_MMA && !own) continue;
        problem.precision = tj_is_fast_tile(tile) ? TILEJIT_PRECISION_FAST : TILEJIT_PRECISION_FULL;
        problem.m = tile->block_n == 1 ? 64 : 1;
        tj_random random = random_of(all, &problem, tile);
        const uint64_t place = tj_random_bits(&random);
        problem.n = tile->block_n == 1 ? 1 : 4096 << place % 2; /* batch_invariant cuts K only for the first */
        problem.k = 4096;
        tj_kernel kernel;
        if (!find_kernel(all, &problem, tile, random, true, &kernel) &&
            !find_kernel(all, &problem, tile, random, false, &kernel))
            continue;
        if (problem.quantize_a && !kernel.problem.quantize_a) continue;  /* the same kernel as the pair's own */
        if (tj_is_fast_tile(tile) && problem.a == TILEJIT_F16) continue; /* the same as bf16's */
        if (!is_wanted(&kernel)) continue;
        all->entries = tj_reserve(all->entries, sizeof(entry), all->count + 1, &all->capacity);
        ck_assert_ptr_nonnull(all->entries);
        all->entries[all->count++] = (entry){kernel, place};
    }
}

static void list_kernels(sweep *all) {
    const tj_embedded_file *file = tj_embedded_find("configs/tiles.yaml");
    tj_tiles list = {0};
    ASSERT_OK(tj_space_parse(file->path, file->text, file->size, &list));
    for (int i = 0; i < tj_pair_count(); ++i) {
        for (int has_epilogue = 0; has_epilogue < 2; ++has_epilogue) {
            const tilejit_epilogue epilogue = has_epilogue ? TILEJIT_EPILOGUE_SWIGLU : TILEJIT_EPILOGUE_NONE;
            const bool own = has_epilogue == i % 2;
            tj_problem problem = {.a = tj_pair_at(i).a, .b = tj_pair_at(i).b, .epilogue = epilogue};
            add_kernels(all, &list, problem, own);
            problem.quantize_a = problem.a;
            problem.a = TILEJIT_BF16;
            add_kernels(all, &list, problem, own);
            problem.a = TILEJIT_F16;
            add_kernels(all, &list, problem, own);
        }
    }
    tj_tiles_free(&list);
}

static int compare_places(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return (a->place > b->place) - (a->place < b->place);
}

static void thin_out(sweep *all, int count) {
    if (count == 0 || count >= all->count) return;
    qsort(all->entries, (size_t)all->count, sizeof(entry), compare_places);
    all->count = count;
}

static tilejit_status check_kernel(void *shared, int64_t index) {
    sweep *all = shared;
    tj_cubin cubin = {0};
    const tilejit_status status = tj_cubin_get(&all->request, &all->entries[index].kernel, &cubin, NULL);
    if (status == TILEJIT_OK && cubin.flaws) {
        tj_buffer description = {0};
        tj_kernel_describe(&all->entries[index].kernel, &description);
        printf("%s %s\n", tj_buffer_text(&description), tj_flaws_text(cubin.flaws));
        tj_buffer_free(&description);
        all->flawed++;
    }
    tj_cubin_free(&cubin);
    return status;
}

START_TEST(no_tile_of_the_short_list_spills_or_is_serialized) {
    const int seed = setting_or("TILEJIT_TEST_SEED", 0);
    const char *gpu = tj_environment("TILEJIT_TEST_GPU");
    sweep all = {.seed = (uint64_t)seed,
                 .request = {.nvrtc = tj_environment("TILEJIT_NVRTC"), .policy = TJ_CUBIN_WARM}};
    ASSERT_OK(tj_gpu_by_name(gpu ? gpu : "h100", &all.gpu));
    list_kernels(&all);
    ck_assert_int_gt(all.count, 0);
    const int listed = all.count;
    thin_out(&all, setting_or("TILEJIT_TEST_COUNT", USUAL_COUNT));
    printf("Compiling %d of %d kernels\n", all.count, listed);

    /* The cache stays in the build, so that a second run compiles only what has changed. */
    ASSERT_OK(tj_cache_open(beside_program("short-list-cache"), &all.request.cache));
    ASSERT_OK(tj_parallel_for(all.count, 0, check_kernel, &all));
    tj_cache_close(all.request.cache);
    free(all.entries);
    ck_assert_int_eq(all.flawed, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("short list");
    TCase *slow = tcase_create("short list");
    tcase_set_timeout(slow, TIME_LIMIT_SECONDS);
    tcase_add_test(slow, no_tile_of_the_short_list_spills_or_is_serialized);
    suite_add_tcase(suite, slow);
    return suite;
}

/* Each family on every pair, layout, epilogue and grouping that it takes.
 *
 * Compiling is what takes time, so of many drawn kernels only a few run, which between them have every trait that any
 * has. $TILEJIT_TEST_SEED picks other draws. CK_RUN_CASE=wgmma TILEJIT_TEST_ONLY=7 runs the kernel named wgmma#7. */
#include "calls.h"
#include "gpu/cases.h"
#include "gpu/chosen_calls.h"
#include "support/parallel.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRAWS_TO_A_PAIR = 24, MOST_VALUES = 256 };

/* A trait is one value of one of these. */
enum {
    PAIR,
    STORED,
    PREPARED,
    QUANTIZING,
    GROUP_KEYS,
    STEP_GROUPS,
    A_SCALES,
    B_SCALES,
    B_LAYOUT,
    EPILOGUE_DENSE,
    EPILOGUE_GROUPED,
    OUT,
    FIRST_TILE_KEY,
    PROPERTIES = FIRST_TILE_KEY + TJ_TILE_KEY_COUNT
};

typedef struct kernel {
    tj_problem problem;
    tj_tile tile;
    int traits[PROPERTIES]; /* -1 where a property does not apply */
} kernel;

typedef struct family_sample {
    tj_family_id family;
    tilejit_context *context;
    pair_list pairs;
    kernel *kernels; /* the chosen ones come first */
    int drawn, chosen;
    bool covered[PROPERTIES][MOST_VALUES];
    atomic_int failures;
} family_sample;

static int pair_of(const tj_problem *problem) {
    const tilejit_format a = problem->quantize_a ? problem->quantize_a : problem->a;
    return pair_index(a, problem->b);
}

static void find_traits(kernel *drawn) {
    const tj_problem *problem = &drawn->problem;
    int *traits = drawn->traits;
    for (int property = 0; property < PROPERTIES; ++property) traits[property] = -1;
    /* mma takes many pairs, but reads each operand on its own. So it is enough to prepare each b and quantize each a.
     */
    const bool apart = drawn->tile.kernel == TJ_MMA;
    traits[PAIR] = pair_of(problem);
    traits[problem->prepare ? PREPARED : STORED] = apart ? (int)problem->b : pair_of(problem);
    if (problem->quantize_a) traits[QUANTIZING] = apart ? (int)problem->quantize_a : pair_of(problem);
    if (problem->b_scale_type) {
        traits[GROUP_KEYS] = (int)problem->b_scale_type * 4 + problem->zeros * 2 + problem->prepare;
        traits[STEP_GROUPS] = (int)(problem->group_size % 128 / 32) * 2 + problem->zeros;
    }
    traits[A_SCALES] = (int)problem->a_scales;
    traits[B_SCALES] = (int)problem->b_scales;
    traits[B_LAYOUT] = (int)problem->b_layout;
    traits[problem->groups ? EPILOGUE_GROUPED : EPILOGUE_DENSE] = (int)problem->epilogue;
    traits[OUT] = (int)problem->out;
    /* A switch is off or on, and a count is one or several. */
    for (int key = 0; key < TJ_TILE_KEY_COUNT; ++key)
        traits[FIRST_TILE_KEY + key] = (int)tj_min(tj_tile_get(&drawn->tile, key), 2);
}

static tj_random random_for(const family_sample *sample, int64_t index) {
    const uint64_t seed = tj_random_at((uint64_t)setting_or("TILEJIT_TEST_SEED", 1), sample->family);
    return (tj_random){tj_random_at(seed, (uint64_t)index), 0};
}

static tilejit_status draw_kernel(void *shared, int64_t index) {
    const family_sample *sample = shared;
    kernel *drawn = &sample->kernels[index];
    tj_random random = random_for(sample, index);
    draw_legal_tile(&random, tj_context_gpu(sample->context), sample->family,
                    sample->pairs.at[index % sample->pairs.count], &drawn->problem, &drawn->tile);
    find_traits(drawn);
    return TILEJIT_OK;
}

static int new_traits(const family_sample *sample, const kernel *candidate) {
    int count = 0;
    for (int property = 0; property < PROPERTIES; ++property)
        count += candidate->traits[property] >= 0 && !sample->covered[property][candidate->traits[property]];
    return count;
}

/* Chooses the kernel that has the most new traits. False if none has any. */
static bool choose_one_more(family_sample *sample) {
    kernel *next = &sample->kernels[sample->chosen], *best = NULL;
    int most = 0;
    for (kernel *candidate = next; candidate < sample->kernels + sample->drawn; ++candidate) {
        if (new_traits(sample, candidate) <= most) continue;
        most = new_traits(sample, candidate);
        best = candidate;
    }
    if (!best) return false;
    const kernel chosen = *best;
    *best = *next;
    *next = chosen;
    ++sample->chosen;
    for (int property = 0; property < PROPERTIES; ++property)
        if (chosen.traits[property] >= 0) sample->covered[property][chosen.traits[property]] = true;
    return true;
}

/* The draws could miss a row of a table. That would show in mma, which takes them all. */
static void assert_every_row_is_covered(const family_sample *sample) {
    const int rows[] = {
        [PAIR] = tj_pair_count(),
        [A_SCALES] = TJ_SCALE_LAYOUT_COUNT,
        [B_SCALES] = TJ_SCALE_LAYOUT_COUNT,
        [B_LAYOUT] = TJ_WEIGHT_LAYOUT_COUNT,
        [EPILOGUE_DENSE] = TJ_EPILOGUE_COUNT,
        [EPILOGUE_GROUPED] = TJ_EPILOGUE_COUNT,
    };
    for (int property = 0; property < TJ_COUNT(rows); ++property)
        for (int row = 0; row < rows[property]; ++row)
            ck_assert_msg(sample->covered[property][row], "no draw has value %d of property %d", row, property);
    for (int pair = 0; pair < tj_pair_count(); ++pair)
        ck_assert(sample->covered[STORED][tj_pair_at(pair).b] && sample->covered[PREPARED][tj_pair_at(pair).b]);
}

static tilejit_status check_kernel(void *shared, int64_t index) {
    family_sample *sample = shared;
    if (setting_or("TILEJIT_TEST_ONLY", index) != index) return TILEJIT_OK;
    const kernel *chosen = &sample->kernels[index];
    tj_random random = random_for(sample, sample->drawn + index);
    char name[64];
    (void)snprintf(name, sizeof name, "%s#%d", tj_family_name(sample->family), (int)index);
    sample->failures += failures_over_shapes(sample->context, name, &random, &chosen->problem, &chosen->tile);
    return TILEJIT_OK;
}

START_TEST(every_trait_of_the_family_is_within_the_bound) {
    family_sample sample = {.family = (tj_family_id)_i};
    if (!in_own_process(tj_family_name(sample.family))) return;
    ck_assert_int_le(tj_pair_count(), MOST_VALUES);
    sample.context = create_context(NULL);
    sample.pairs = pairs_of_family(tj_context_gpu(sample.context), sample.family, NULL);
    sample.drawn = DRAWS_TO_A_PAIR * sample.pairs.count;
    sample.kernels = calloc((size_t)sample.drawn, sizeof(kernel));
    ck_assert_ptr_nonnull(sample.kernels);
    ASSERT_OK(tj_parallel_for(sample.drawn, 0, draw_kernel, &sample));
    while (choose_one_more(&sample)) continue;
    if (sample.family == TJ_MMA) assert_every_row_is_covered(&sample);

    ASSERT_OK(tj_parallel_for(sample.chosen, 0, check_kernel, &sample));
    printf("%s: %d kernels, %d failed calls\n", tj_family_name(sample.family), sample.chosen, sample.failures);
    free(sample.kernels);
    tilejit_context_destroy(sample.context);
    ck_assert_int_eq(sample.failures, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tables");
    for (int family = 0; family < TJ_QUANTIZE; ++family)
        tcase_add_loop_test(add_case(suite, tj_family_name((tj_family_id)family)),
                            every_trait_of_the_family_is_within_the_bound, family, family + 1);
    return suite;
}

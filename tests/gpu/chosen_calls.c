#include "chosen_calls.h"

#include "cases.h"
#include "format/rounding.h"
#include "problems.h"
#include "runtime/select.h"
#include "support/parallel.h"
#include "tuning/planning.h"
#include "tuning/trial.h"

#include <stdatomic.h>

tilejit_context *create_context(const char *cache_dir) {
    tilejit_context *context = NULL;
    ASSERT_OK(tilejit_context_create(
        &(tilejit_context_options){sizeof(tilejit_context_options), cache_dir, NULL, NULL, 0}, &context));
    return context;
}

tilejit_plan *plan_for(tilejit_context *context, const tj_problem *problem, tilejit_effort effort) {
    tilejit_plan *plan = NULL;
    ASSERT_OK(tj_plan_with_effort(context, problem, &(tj_plan_request){.effort = effort}, &plan));
    return plan;
}

product_spec typical_call(const tilejit_plan *plan, int64_t m) {
    return (product_spec){tj_problem_at(&plan->problem, m), 1, VALUES_TYPICAL, ROUTING_UNIFORM, 16, 16, 16,
                          tilejit_plan_workspace(plan, m)};
}

typedef struct tiled_problem {
    tj_problem problem;
    tj_tile tile;
} tiled_problem;

typedef struct call_list {
    const chosen_calls *calls;
    tilejit_context *context;
    tj_buffer entries; /* of tiled_problem */
    atomic_int failures;
} call_list;

static void list_tiles(call_list *list, const char *words) {
    const tj_gpu *gpu = tj_context_gpu(list->context);
    tiled_problem entry = {.problem = problem_of(words)};
    const size_t before = list->entries.size;
    tj_tiles listed = {0};
    if (list->calls->short_list) ASSERT_OK(tj_rank_tiles(&entry.problem, gpu, NULL, &listed));
    for (int family = 0; family < TJ_FAMILY_COUNT; ++family) {
        entry.tile = tj_tile_unset();
        entry.tile.kernel = family;
        if (tj_is_fast(&entry.problem)) entry.tile.fast = true;
        if (tj_tile_try(&entry.problem, gpu, &entry.tile)) tj_buffer_append(&list->entries, &entry, sizeof entry);
        int64_t wanted = setting_or("TILEJIT_TEST_COUNT", listed.count);
        for (int i = 0; i < listed.count; ++i) {
            entry.tile = listed.tiles[i];
            if (entry.tile.kernel == family && wanted-- > 0) tj_buffer_append(&list->entries, &entry, sizeof entry);
        }
    }
    tj_tiles_free(&listed);
    ck_assert_msg(list->entries.size > before, "no tile takes %s", words);
}

static tilejit_status draw_adjusted(const chosen_calls *calls, product_spec spec, product_data *data) {
    product_data_draw(&spec, data);
    while (calls->adjust && !calls->adjust(data)) {
        product_data_free(data);
        ++spec.seed;
        product_data_draw(&spec, data);
    }
    if (!data->prepared) return TILEJIT_OK;
    const tilejit_weights weights = tj_weights_of(&spec.problem);
    const tilejit_prepare_args args = prepare_arguments_at(data, data->image);
    return tilejit_reference_prepare(&weights, &args);
}

static tilejit_status check_entry(void *shared, int64_t index) {
    call_list *list = shared;
    const tiled_problem *entry = (const tiled_problem *)list->entries.data + index;
    tilejit_plan *plan = NULL;
    TJ_TRY(tj_plan_create(list->context, &entry->problem, &(tj_plan_request){.tile = &entry->tile}, &plan));
    product_data data;
    const tilejit_status status = draw_adjusted(list->calls, typical_call(plan, entry->problem.m), &data);
    product_call call = {plan, &data};
    const product_run run = {.plan = plan, .name = "chosen", .launch = list->calls->launch, .user = &call};
    if (status == TILEJIT_OK) list->failures += !product_passes(&run, &data);
    product_data_free(&data);
    tilejit_plan_destroy(plan);
    return status;
}

void assert_calls_pass(const chosen_calls *calls) {
    call_list list = {.calls = calls, .context = create_context(NULL)};
    for (int i = 0; calls->problems[i]; ++i)
        if (setting_or("TILEJIT_TEST_ONLY", i) == i) list_tiles(&list, calls->problems[i]);
    ASSERT_OK(tj_buffer_status(&list.entries));
    const int count = (int)(list.entries.size / sizeof(tiled_problem));
    ASSERT_OK(tj_parallel_for(count, 0, check_entry, &list));
    tj_buffer_free(&list.entries);
    tilejit_context_destroy(list.context);
    ck_assert_int_gt(count, 0);
    ck_assert_msg(list.failures == 0, "%d of %d calls failed", list.failures, count);
}

/* A GPU that has gained a profile of its own is still served by what was stored under the name that it had before. */
#include "problems.h"

#include "faults.h"
#include "runtime/plan.h"
#include "runtime/records_file.h"
#include "support/file.h"
#include "support/numbers.h"

#include <unistd.h>

static const struct {
    const char *device, *capability, *profile, *former;
} gpus[] = {
    {"NVIDIA H20", "90", "h20", "h100"},
    {"NVIDIA H100 PCIe", "90", "h100pcie", "h100"},
    {"NVIDIA L4", "89", "l4", "rtx4090"},
    {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "120", "rtxpro6000", "rtx5090"},
};

static tilejit_context *context;

static const char *path_for(int gpu, const char *file) {
    tj_buffer name = {0};
    tj_buffer_printf(&name, "%s/%s", gpus[gpu].profile, file);
    const char *path = scratch_path(name.data);
    tj_buffer_free(&name);
    return path;
}

/* A new context on a device of this name, with a cache for each row of the table. */
static void start(int gpu, const char *device, bool may_compile, const char *tuning_file) {
    tilejit_context_destroy(context);
    setenv("FAKE_CUDA_NAME", device, 1);
    setenv("FAKE_CUDA_CAPABILITY", gpus[gpu].capability, 1);
    context = fake_context(path_for(gpu, "cache"), tuning_file, may_compile);
}

static tilejit_status plan_for(const char *words, int64_t max_m, tilejit_plan **plan) {
    tj_problem problem = problem_of(words);
    problem.m = max_m;
    return plan_as_a_caller(context, &problem, NULL, plan);
}

/* The tiles of several plans for many Ms, as one text. */
static tj_buffer choices(void) {
    const char *const problems[] = {"a=bf16 b=nvfp4 prepare=yes n=8192 k=8192 m=1",
                                    "a=bf16 quantize_a=fp8-row b=fp8-row n=2112 k=7168 m=1",
                                    "op=moe a=bf16 b=mxfp4 groups=32 top_k=4 n=5760 k=2880 m=1"};
    tj_buffer text = {0};
    for (int i = 0; i < TJ_COUNT(problems); ++i) {
        tilejit_plan *plan = NULL;
        ASSERT_OK(plan_for(problems[i], 8192, &plan));
        for (int64_t m = 1; m <= 8192; m += 1 + m / 16) tj_buffer_printf(&text, "%s", tilejit_plan_tile(plan, m));
        tilejit_plan_destroy(plan);
    }
    return text;
}

START_TEST(a_folder_warmed_under_the_former_name_serves_without_a_compiler_or_a_warning) {
    record_log();
    for (int gpu = 0; gpu < TJ_COUNT(gpus); ++gpu) {
        tilejit_plan *plan = NULL;
        start(gpu, gpus[gpu].device, false, NULL);
        ASSERT_FAILS(plan_for("a=bf16 b=nvfp4 n=64 k=64 m=1", 1, &plan), TILEJIT_ERROR_NOT_CACHED, gpus[gpu].profile);

        start(gpu, gpus[gpu].former, true, NULL);
        tj_buffer warmed = choices();
        start(gpu, gpus[gpu].device, false, NULL);
        tj_buffer served = choices();
        ck_assert_int_eq(logged(TILEJIT_LOG_WARN, ""), 0);

        /* Where it may compile, what it chooses does not depend on the cache. */
        start(gpu, gpus[gpu].device, true, NULL);
        tj_buffer own = choices();
        ck_assert(strcmp(own.data, warmed.data) != 0);
        tj_buffer_free(&warmed);
        tj_buffer_free(&served);
        tj_buffer_free(&own);
    }
    ck_assert_int_gt(logged(TILEJIT_LOG_INFO, "warmed for h100"), 0);
}
END_TEST

#define LAYER "a=bf16 b=nvfp4 n=4096 k=4096 m=1"

/* A tile that no cost model chooses, known by its stages. */
static tj_record record_for(const char *gpu_name, int64_t m, int stages) {
    const tj_problem layer = problem_of(LAYER);
    tj_record record = {.problem = tj_problem_at(&layer, m), .tile = tj_tile_unset()};
    record.tile.kernel = TJ_MMA;
    record.tile.block_m = record.tile.block_n = record.tile.block_k = 64;
    record.tile.stages = stages;
    memcpy(record.gpu, gpu_name, strlen(gpu_name));
    return record;
}

static int stages_at(int64_t m) {
    tilejit_plan *plan = NULL;
    ASSERT_OK(plan_for(LAYER, 64, &plan));
    const tj_tile tile = tj_plan_rung_for(plan, m)->loaded.recipe.tile;
    tilejit_plan_destroy(plan);
    ck_assert_int_eq(tile.kernel, TJ_MMA);
    return tile.stages;
}

START_TEST(records_under_the_former_name_serve_behind_the_gpus_own) {
    record_log();
    for (int gpu = 0; gpu < TJ_COUNT(gpus); ++gpu) {
        const tj_gpu *former = NULL;
        ASSERT_OK(tj_gpu_by_name(gpus[gpu].former, &former));
        const tj_record old[] = {record_for(former->name, 16, 5), record_for(former->name, 64, 5)};
        const tj_record own = record_for(gpus[gpu].profile, 64, 6);
        const char *named = path_for(gpu, "named.yaml");
        ASSERT_OK(tj_make_folders(path_for(gpu, "")));

        ASSERT_OK(tj_records_store(named, old, 2, TJ_KEEP_LATEST));
        start(gpu, gpus[gpu].device, true, named);
        ck_assert_int_eq(stages_at(64), 5);
        ASSERT_OK(tj_records_store(named, &own, 1, TJ_KEEP_LATEST));
        start(gpu, gpus[gpu].device, true, named);
        ck_assert_int_eq(stages_at(16), 5);
        ck_assert_int_eq(stages_at(64), 6);

        ASSERT_OK(tj_records_store_cached(path_for(gpu, "cache"), former, old, 2, TJ_KEEP_LATEST));
        start(gpu, gpus[gpu].device, true, NULL);
        ck_assert_int_eq(stages_at(64), 5);
        ASSERT_OK(tj_context_remember(context, &own));
        start(gpu, gpus[gpu].device, true, NULL);
        ck_assert_int_eq(stages_at(16), 5);
        ck_assert_int_eq(stages_at(64), 6);

        start(gpu, former->name, true, named);
        ck_assert_int_eq(stages_at(64), 5);
    }
    ck_assert_int_eq(access(scratch_path("h20/cache/tuning/h20.yaml"), R_OK), 0);
    ck_assert_int_eq(logged(TILEJIT_LOG_WARN, ""), 0);
}
END_TEST

START_TEST(the_records_that_ship_for_the_former_profile_do_not_serve) {
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 prepare=yes m=1 n=4096 k=4096");
    const char *const names[] = {"h100", "h20"};
    for (int i = 0; i < TJ_COUNT(names); ++i) {
        const tj_gpu *gpu = NULL;
        tj_records *records = NULL;
        ASSERT_OK(tj_gpu_by_name(names[i], &gpu));
        ASSERT_OK(tj_records_open(gpu, NULL, NULL, 0, &records));
        ck_assert((tj_records_get(records, &problem, gpu) != NULL) == (i == 0));
        tj_records_free(records);
    }
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("former profiles", a_folder_warmed_under_the_former_name_serves_without_a_compiler_or_a_warning,
                    records_under_the_former_name_serve_behind_the_gpus_own,
                    the_records_that_ship_for_the_former_profile_do_not_serve);
}

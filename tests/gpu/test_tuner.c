/* `tilejit tune` among candidates whose kernels really are wrong, or really fault. The cache holds those in place of
 * the right ones. */
#include "chosen_calls.h"
#include "codegen/space.h"
#include "kernels.h"
#include "problems.h"
#include "runtime/nvrtc.h"

#include <fcntl.h>
#include <jansson.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* A tile that is never the default, with each of these counts of stages. */
#define TILE "{kernel: mma, BLOCK_M: 8, BLOCK_N: 16, BLOCK_K: 64, warps: 1, stages: %s}"
enum { IDLE_STAGES = 2, FAULTY_STAGES = 3 };

static void plant_kernel(const char *cache, const tj_gpu *gpu, int stages, const char *body) {
    const tj_problem problem = problem_of("a=bf16 b=nvfp4 m=16 n=1000 k=2048");
    tj_buffer text = {0}, source = {0};
    tj_tile tile;
    tj_buffer_printf(&text, TILE, "2");
    ASSERT_OK(tj_tile_parse("tile", text.data, text.size, &tile, NULL));
    tile.stages = stages;
    ck_assert(tj_tile_try(&problem, gpu, &tile));

    const tj_kernel kernel = tj_main_kernel(&problem, gpu, &tile);
    const tj_nvrtc *nvrtc = NULL;
    tj_cubin cubin = {0};
    tj_buffer_printf(&source, "extern \"C\" __global__ void tilejit_mma() { %s }", body);
    ASSERT_OK(tj_nvrtc_load(NULL, &nvrtc));
    ASSERT_OK(tj_nvrtc_compile(nvrtc, source.data, kernel.arch, &cubin, NULL, NULL));
    plant_entry(cache, &kernel, &cubin);
    tj_cubin_free(&cubin);
    tj_buffer_free(&source);
    tj_buffer_free(&text);
}

/* Tunes two problems, so that one comes after the fault whatever the order of the candidates. */
static void tune(const char *cache, const char *output) {
    const char *space = scratch_path("space.yaml");
    FILE *file = fopen(space, "w");
    ck_assert(file && fprintf(file, TILE, "[2, 3, 4]") > 0 && fclose(file) == 0);

    const char *const words[] = {beside_program("../tilejit"),
                                 "tune",
                                 "a=bf16",
                                 "b=nvfp4",
                                 "m=15,16",
                                 "n=1000",
                                 "k=2048",
                                 "--space",
                                 space,
                                 "--all",
                                 NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int ending = 0;
    setenv("TILEJIT_CACHE_DIR", cache, 1);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output, O_WRONLY | O_CREAT, 0600);
    ck_assert_msg(posix_spawn(&child, words[0], &actions, NULL, (char *const *)words, environ) == 0, "cannot run %s",
                  words[0]);
    posix_spawn_file_actions_destroy(&actions);
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert_msg(ending == 0, "tune ended with status 0x%x", ending);
}

/* A candidate's line or a verdict's. A planted kernel that won would show as one without a failure. */
static void check_line(const json_t *line) {
    const json_t *tile = json_object_get(line, "tile");
    const char *failure = json_string_value(json_object_get(line, "failure"));
    const bool from_space = strcmp(json_string_value(json_object_get(tile, "kernel")), "mma") == 0 &&
                            json_integer_value(json_object_get(tile, "warps")) == 1;
    const json_int_t stages = from_space ? json_integer_value(json_object_get(tile, "stages")) : 0;
    if (stages == IDLE_STAGES)
        ck_assert_msg(failure && !strstr(failure, "CUDA_ERROR"), "the idle kernel gave: %s",
                      failure ? failure : "a time");
    else if (stages == FAULTY_STAGES)
        ck_assert_msg(failure && strstr(failure, "CUDA_ERROR"), "the faulty kernel gave: %s",
                      failure ? failure : "a time");
    else
        ck_assert_msg(!failure, "a right kernel gave: %s", failure);
}

START_TEST(a_wrong_or_faulting_candidate_never_wins_and_costs_only_itself) {
    const char *cache = scratch_path("cache"), *output = scratch_path("lines.json");
    tilejit_context *context = create_context(cache);
    plant_kernel(cache, tj_context_gpu(context), IDLE_STAGES, "");
    plant_kernel(cache, tj_context_gpu(context), FAULTY_STAGES, "*(volatile int *)256 = 0;");
    tilejit_context_destroy(context);
    tune(cache, output);

    FILE *lines = fopen(output, "r");
    ck_assert_ptr_nonnull(lines);
    int verdicts = 0;
    for (json_t *line = NULL; (line = json_loadf(lines, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(line)) {
        check_line(line);
        if (json_object_get(line, "candidate")) continue;
        ++verdicts;
        ck_assert_int_eq(json_integer_value(json_object_get(line, "tried")), 4);
        ck_assert_int_eq(json_integer_value(json_object_get(line, "failed")), 2);
    }
    (void)fclose(lines);
    ck_assert_int_eq(verdicts, 2);
}
END_TEST

Suite *test_suite(void) { return SUITE_OF("tuner", a_wrong_or_faulting_candidate_never_wins_and_costs_only_itself); }

#include "fuzz.h"

#include "codegen/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void broken(const char *condition) {
    (void)fprintf(stderr, "broken: %s\nlast error: %s\n", condition, tilejit_last_error());
    abort();
}

bool accepted(tilejit_status status) {
    REQUIRE(status == TILEJIT_OK || (status == TILEJIT_ERROR_INVALID && *tilejit_last_error()));
    return status == TILEJIT_OK;
}

const char *as_file(const void *bytes, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) descriptor = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, bytes, size, 0) == (ssize_t)size);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return path;
}

bool add_words(tj_pattern *pattern, const char *text, size_t size) {
    char *copy = strndup(text, size), *rest = NULL;
    bool good = true;
    for (char *word = strtok_r(copy, " \n", &rest); word && good; word = strtok_r(NULL, " \n", &rest))
        good = accepted(tj_pattern_add_word(pattern, word));
    free(copy);
    return good;
}

void select_and_generate(tj_selector selector, const tj_problem *problem) {
    tj_selection selection = {0};
    REQUIRE(tj_gpu_by_name("h100", &selector.gpu) == TILEJIT_OK);
    if (!accepted(tj_select(&selector, problem, &selection))) return;
    REQUIRE(selection.count > 0 && selection.rungs[selection.count - 1].m_last == problem->m);
    const tj_recipe recipe = tj_recipe_make(problem, selector.gpu, &selection.rungs[0].tile);
    REQUIRE(tj_recipe_workspace(problem, &recipe, problem->m) >= 0);
    for (int role = 0; role < TJ_ROLE_COUNT; ++role) {
        if (!tj_recipe_has(&recipe, role)) continue;
        const tj_resources *resources = &recipe.kernels[role].resources;
        REQUIRE(resources->threads > 0 && resources->threads <= 1024);
        REQUIRE(resources->shared_bytes >= 0 && resources->shared_bytes <= selector.gpu->shared_per_block);
        tj_buffer source = {0};
        REQUIRE(tj_kernel_source(&recipe.kernels[role], &source) == TILEJIT_OK);
        tj_buffer_free(&source);
    }
    tj_selection_free(&selection);
}

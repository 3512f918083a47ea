/* Runs a program's suite. Unit tests each get a process. GPU tests share one, since CUDA does not survive fork. */
#include "testing.h"

#include "runtime/driver.h"
#include "support/buffer.h"
#include "support/file.h"

#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>


static char scratch_root[] = "/tmp/tilejit-test-XXXXXX";

/* Paths stay reachable from here, so a leak checker does not count them. */
static const char *joined(const char *folder, const char *name) {
    static tj_buffer kept;
    char *path = NULL;
    if (asprintf(&path, "%s/%s", folder, name) < 0) abort();
    tj_buffer_append(&kept, &path, sizeof path);
    return path;
}

const char *scratch_path(const char *name) {
    char process[16];
    (void)snprintf(process, sizeof process, "%d", (int)getpid());
    const char *folder = joined(scratch_root, process);
    ASSERT_OK(tj_make_folders(folder));
    return joined(folder, name);
}

const char *beside_program(const char *name) {
    char *program = realpath("/proc/self/exe", NULL);
    if (!program) abort();
    const char *path = joined(dirname(program), name);
    free(program);
    return path;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

static int skip(void) {
    const char *required = tj_environment("TILEJIT_REQUIRE_GPU");
    const bool fails = required && strcmp(required, "0") != 0;
    printf("%s: %s\n", fails ? "FAILED, as a GPU is required" : "SKIPPED", tilejit_last_error());
    return fails ? EXIT_FAILURE : EXIT_SKIPPED;
}

int main(void) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (NEEDS_GPU && tj_driver_load() != TILEJIT_OK) return skip();
    if (!mkdtemp(scratch_root)) abort();

    /* Tests never see the user's tuning or cache, but GPU tests keep a cache that is named, to compile less. */
    unsetenv("TILEJIT_TUNING");
    unsetenv("TILEJIT_RECORD");
    unsetenv("TILEJIT_TRUST_CACHE");
    setenv("TILEJIT_CACHE_DIR", joined(scratch_root, "cache"), !NEEDS_GPU);
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);

    SRunner *runner = srunner_create(test_suite());
    if (NEEDS_GPU) srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    nftw(scratch_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

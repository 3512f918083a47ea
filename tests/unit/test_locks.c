/* The lock on a tuning file, with a clock that runs fast. */
#include "testing.h"

#include "runtime/records_file.h"
#include "support/clock.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* Takes the place of the library's at link time. */
double tj_seconds(void) {
    static double now;
    return ++now;
}

START_TEST(a_writer_gives_up_on_a_held_lock_and_a_killed_holder_leaves_none) {
    const char *path = scratch_path("tuning.yaml");
    int locked[2];
    ck_assert_int_eq(pipe(locked), 0);
    const pid_t holder = fork();
    if (holder == 0) {
        if (flock(open(path, O_RDWR | O_CREAT, 0600), LOCK_EX) == 0 && write(locked[1], "", 1) == 1) pause();
        _exit(1);
    }
    char nothing = 0;
    close(locked[1]);
    ck_assert_int_eq(read(locked[0], &nothing, 1), 1);
    const tj_record none = {0};
    const tilejit_status while_held = tj_records_store(path, &none, 0, TJ_KEEP_LATEST);
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    ASSERT_FAILS(while_held, TILEJIT_ERROR_IO, "held its lock for 30 s");
    ASSERT_OK(tj_records_store(path, &none, 0, TJ_KEEP_LATEST));
}
END_TEST

Suite *test_suite(void) { return SUITE_OF("locks", a_writer_gives_up_on_a_held_lock_and_a_killed_holder_leaves_none); }

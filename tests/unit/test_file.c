#include "testing.h"

#include "support/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void assert_holds(const char *path, const char *text) {
    tj_buffer contents = {0};
    ASSERT_OK(tj_file_read(path, 100, &contents));
    ck_assert_str_eq(tj_buffer_text(&contents), text);
    tj_buffer_free(&contents);
}

static unsigned mode_of(const char *path) {
    struct stat about;
    ck_assert_int_eq(stat(path, &about), 0);
    return about.st_mode & 0777;
}

START_TEST(reading_names_what_is_wrong) {
    tj_buffer contents = {0};
    ASSERT_FAILS(tj_file_read(scratch_path("absent"), 9, &contents), TILEJIT_ERROR_INVALID, "absent: cannot open");
    ASSERT_FAILS(tj_file_read(scratch_path(""), 9, &contents), TILEJIT_ERROR_INVALID, "is a folder");
    ASSERT_OK(tj_file_write(scratch_path("four"), "1234", 4));
    ASSERT_FAILS(tj_file_read(scratch_path("four"), 3, &contents), TILEJIT_ERROR_INVALID, "limit of 3 bytes");
    ASSERT_OK(tj_file_read(scratch_path("four"), 4, &contents));
    ASSERT_FAILS(tj_file_read("/dev/zero", 100000, &contents), TILEJIT_ERROR_INVALID, "limit");
    tj_buffer_free(&contents);
}
END_TEST

START_TEST(a_failed_write_keeps_the_old_file_and_leaves_nothing) {
    static const char large[1 << 17];
    ASSERT_OK(tj_file_write(scratch_path("file"), "old", 3));
    (void)signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, 1 << 16}), 0);
    ASSERT_FAILS(tj_file_write(scratch_path("file"), large, sizeof large), TILEJIT_ERROR_IO, "file: cannot write");
    assert_holds(scratch_path("file"), "old");
    DIR *folder = opendir(scratch_path(""));
    ck_assert_ptr_nonnull(folder);
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        ck_assert(!tj_file_is_temporary(entry->d_name));
    closedir(folder);
}
END_TEST

START_TEST(writing_follows_a_link_and_keeps_permissions) {
    ASSERT_OK(tj_file_write(scratch_path("real"), "old", 3));
    ck_assert_int_eq(chmod(scratch_path("real"), 0640), 0);
    ck_assert_int_eq(symlink("real", scratch_path("link")), 0);
    ASSERT_OK(tj_file_write(scratch_path("link"), "new", 3));
    assert_holds(scratch_path("real"), "new");
    ck_assert_uint_eq(mode_of(scratch_path("real")), 0640);
}
END_TEST

START_TEST(a_pipe_is_written_in_place) {
    ck_assert_int_eq(mkfifo(scratch_path("pipe"), 0600), 0);
    const int reader = open(scratch_path("pipe"), O_RDONLY | O_NONBLOCK);
    ASSERT_OK(tj_file_write(scratch_path("pipe"), "through", 7));
    char got[8] = "";
    ck_assert_int_eq(read(reader, got, 7), 7);
    ck_assert_str_eq(got, "through");
    close(reader);
}
END_TEST

START_TEST(only_the_caches_files_ignore_the_umask) {
    umask(077);
    ASSERT_OK(tj_make_folders(scratch_path("a/b//c/")));
    ASSERT_OK(tj_file_publish(scratch_path("a/b/c/public"), "x", 1));
    ASSERT_OK(tj_file_write(scratch_path("a/private"), "x", 1));
    ck_assert_uint_eq(mode_of(scratch_path("a")), 0755);
    ck_assert_uint_eq(mode_of(scratch_path("a/b/c/public")), 0644);
    ck_assert_uint_eq(mode_of(scratch_path("a/private")), 0600);
    ASSERT_FAILS(tj_make_folders(scratch_path("a/private/d")), TILEJIT_ERROR_IO, "private: cannot create");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("file", reading_names_what_is_wrong, a_failed_write_keeps_the_old_file_and_leaves_nothing,
                    writing_follows_a_link_and_keeps_permissions, a_pipe_is_written_in_place,
                    only_the_caches_files_ignore_the_umask);
}

#include "cli/output.h"

#include "support/buffer.h"
#include "support/clock.h"
#include "support/log.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SECONDS_BETWEEN_LOGGED_PROGRESS = 2, SIGNIFICANT_DIGITS = 7 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool progress_shown; /* a terminal's last line is progress */
static double progress_logged_at = -INFINITY;
static int write_error;

static void begin(void) {
    pthread_mutex_lock(&lock);
    if (progress_shown) (void)fputs("\r\033[K", stderr);
    progress_shown = false;
}

static void end(void) { pthread_mutex_unlock(&lock); }

static void check(bool written) {
    if (!written && !write_error) write_error = errno ? errno : EIO;
}

void tj_print(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    begin();
    check(vprintf(format, arguments) >= 0);
    end();
    va_end(arguments);
}

void tj_print_bytes(const void *bytes, size_t size) {
    begin();
    check(size == 0 || fwrite(bytes, 1, size, stdout) == size);
    end();
}

tilejit_status tj_print_json(json_t *object) {
    char *line = object ? json_dumps(object, JSON_REAL_PRECISION(SIGNIFICANT_DIGITS)) : NULL;
    json_decref(object);
    if (!line) return TJ_OUT_OF_MEMORY();
    tj_print("%s\n", line);
    free(line);
    return TILEJIT_OK;
}

/* The bytes of the character that `text` starts with, or 0 if it is not UTF-8. Jansson is the judge. */
static size_t character_bytes(const char *text) {
    for (size_t size = 1; size <= 4 && text[size - 1]; ++size) {
        json_t *character = json_stringn(text, size);
        const bool valid = character != NULL;
        json_decref(character);
        if (valid) return size;
    }
    return 0;
}

json_t *tj_json_text(const char *text) {
    json_t *string = text ? json_string(text) : json_null();
    if (string || !text) return string;
    tj_buffer mended = {0};
    while (*text) {
        const size_t size = character_bytes(text);
        tj_buffer_append(&mended, size ? text : "\xEF\xBF\xBD", size ? size : 3);
        text += size ? size : 1;
    }
    if (!mended.failed) string = json_string(tj_buffer_text(&mended));
    tj_buffer_free(&mended);
    return string;
}

json_t *tj_json_number(double number) { return isfinite(number) ? json_real(number) : json_null(); }

void tj_progress(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    begin();
    if (isatty(STDERR_FILENO)) {
        /* With wrapping off, a long line stays one line that can be erased. */
        (void)fputs("\033[?7l", stderr);
        (void)vfprintf(stderr, format, arguments);
        (void)fputs("\033[?7h", stderr);
        progress_shown = true;
    } else if (tj_seconds() - progress_logged_at >= SECONDS_BETWEEN_LOGGED_PROGRESS) {
        (void)vfprintf(stderr, format, arguments);
        (void)fputc('\n', stderr);
        progress_logged_at = tj_seconds();
    }
    end();
    va_end(arguments);
}

void tj_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    begin();
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    end();
    va_end(arguments);
}

static void show_message(tilejit_log_level level, const char *message, void *user) {
    (void)user;
    tj_note("tilejit: %s: %s", tj_log_level_name(level), message);
}

tilejit_status tj_output_start(void) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    tilejit_log_level level = 0;
    TJ_TRY(tj_log_level_from_environment(&level));
    tilejit_set_log_callback(show_message, level ? level : TILEJIT_LOG_WARN, NULL);
    return TILEJIT_OK;
}

tilejit_status tj_output_finish(void) {
    begin();
    check(fflush(stdout) == 0 && !ferror(stdout));
    const int cause = write_error;
    end();
    return cause ? TJ_FAIL(TILEJIT_ERROR_IO, "cannot write to standard output: %s", strerror(cause)) : TILEJIT_OK;
}

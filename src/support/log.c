#include "support/log.h"

#include "support/numbers.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const struct {
    const char *name;
    tilejit_log_level level;
} levels[] = {{"error", TILEJIT_LOG_ERROR},
              {"warning", TILEJIT_LOG_WARN},
              {"warn", TILEJIT_LOG_WARN},
              {"info", TILEJIT_LOG_INFO},
              {"debug", TILEJIT_LOG_DEBUG}};

typedef struct sink {
    tilejit_log_callback callback;
    tilejit_log_level level;
    void *user;
} sink;

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static sink chosen_sink;

void tilejit_set_log_callback(tilejit_log_callback callback, tilejit_log_level level, void *user) {
    pthread_mutex_lock(&sink_lock);
    chosen_sink = (sink){callback, level, user};
    pthread_mutex_unlock(&sink_lock);
}

const char *tj_log_level_name(tilejit_log_level level) {
    for (int i = 0; i < TJ_COUNT(levels); ++i)
        if (levels[i].level == level) return levels[i].name;
    return "log";
}

static tilejit_log_level level_named(const char *name) {
    for (int i = 0; name && i < TJ_COUNT(levels); ++i)
        if (strcasecmp(name, levels[i].name) == 0) return levels[i].level;
    return 0;
}

tilejit_status tj_log_level_from_environment(tilejit_log_level *level) {
    const char *name = getenv("TILEJIT_LOG");
    *level = level_named(name);
    if (name && *name && !*level) return TJ_INVALID("TILEJIT_LOG is '%s'. Use error, warn, info or debug.", name);
    return TILEJIT_OK;
}

static void print_to_stderr(tilejit_log_level level, const char *message, void *user) {
    (void)user;
    (void)fprintf(stderr, "tilejit: %s: %s\n", tj_log_level_name(level), message);
}

void tj_log(tilejit_log_level level, const char *format, ...) {
    pthread_mutex_lock(&sink_lock);
    sink to = chosen_sink;
    pthread_mutex_unlock(&sink_lock);
    if (!to.callback) to = (sink){print_to_stderr, level_named(getenv("TILEJIT_LOG")), NULL};
    if (level > to.level) return;

    char *message = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int size = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (size < 0) return;
    to.callback(level, message, to.user);
    free(message);
}

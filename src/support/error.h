/* Failures: a status for the caller and a thread-local message for the user. */
#pragma once

#include <tilejit/tilejit.h>

#define TJ_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Arguments may include tilejit_last_error(), to put a cause in its context. */
void tj_set_error(const char *format, ...) TJ_PRINTF(1);

/* Sets the message and yields the status. These are macros so that static analysis sees which status. */
#define TJ_FAIL(status, ...) (tj_set_error(__VA_ARGS__), (status))
#define TJ_INVALID(...) TJ_FAIL(TILEJIT_ERROR_INVALID, __VA_ARGS__)
#define TJ_OUT_OF_MEMORY() TJ_FAIL(TILEJIT_ERROR_MEMORY, "out of host memory")

/* Returns a failure to the caller. Only for functions that own nothing at that point. */
#define TJ_TRY(call)                                                                                                   \
    do {                                                                                                               \
        const tilejit_status tried = (call);                                                                           \
        if (tried != TILEJIT_OK) return tried;                                                                         \
    } while (0)

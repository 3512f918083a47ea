/* What the command prints: results on stdout; progress and messages on stderr. Any thread may call these. */
#pragma once

#include "support/error.h"

#include <jansson.h>

/* A failed write is remembered for tj_output_finish. Whole lines are flushed, so a pipe sees each result at once. */
void tj_print(const char *format, ...) TJ_PRINTF(1);
void tj_print_bytes(const void *bytes, size_t size);

/* Prints one line, and takes the reference. NULL, which json_pack returns without memory, is an error. */
tilejit_status tj_print_json(json_t *object);

/* New references. Bytes that are not UTF-8, as a path may hold, become U+FFFD. NULL, NaN and infinity become null. */
json_t *tj_json_text(const char *text);
json_t *tj_json_number(double number);

/* How far long work is. A terminal shows one line that the next output replaces; a log gets a line now and then. */
void tj_progress(const char *format, ...) TJ_PRINTF(1);

/* A line on stderr that stays. */
void tj_note(const char *format, ...) TJ_PRINTF(1);

/* Sends the library's messages to stderr: warnings and errors, or what $TILEJIT_LOG asks for. */
tilejit_status tj_output_start(void);

/* Fails if anything could not be written to stdout. */
tilejit_status tj_output_finish(void);

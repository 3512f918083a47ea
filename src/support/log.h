/* Messages for the log callback, or for stderr when $TILEJIT_LOG asks. */
#pragma once

#include "support/error.h"

/* Leaves tilejit_last_error() as it is, so a failure may be logged and still returned. */
void tj_log(tilejit_log_level level, const char *format, ...) TJ_PRINTF(2);

/* The level that $TILEJIT_LOG names, or 0 if it is not set. Any other value is an error. */
tilejit_status tj_log_level_from_environment(tilejit_log_level *level);

const char *tj_log_level_name(tilejit_log_level level);

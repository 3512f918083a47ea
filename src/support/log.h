/* Messages for the log callback, or for stderr when $TILEJIT_LOG asks. */
#pragma once

#include "support/error.h"

void tj_log(tilejit_log_level level, const char *format, ...) TJ_PRINTF(2);

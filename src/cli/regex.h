/* Python's re.match on module names.
 *
 * Checkpoints use look-arounds, \d and (?:), which POSIX's regex.h lacks, and its time and memory cannot be bounded. */
#pragma once

#include "support/error.h"

#include <stdbool.h>

enum { TJ_REGEX_MAX_NAME = 127 };

/* Whether `pattern` matches at the start of `name`. `$` also matches before a dot, so that a pattern for a module
 * covers its children. Any name reveals any fault in the pattern. Work is taken from `*steps`, and running out fails.
 */
tilejit_status tj_regex_match(const char *pattern, const char *name, int64_t *steps, bool *matches);

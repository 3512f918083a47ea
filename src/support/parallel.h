/* A loop whose steps run on several threads. */
#pragma once

#include "support/error.h"

/* The cores that this process may run on. */
int tj_core_count(void);

typedef tilejit_status (*tj_parallel_step)(void *shared, int64_t index);

/* Calls `step` for each index below `count`, handed out in order, on up to `threads` threads (0: one to a core), the
 * caller's among them. No step starts after one has failed, and the first failure is returned with its message. */
tilejit_status tj_parallel_for(int64_t count, int threads, tj_parallel_step step, void *shared);

/* Ways for a unit test to make things go wrong, and to see what the library says of it. */
#pragma once

#include "fakes/fake_cuda.h"

/* Lets `after` more of this thread's allocations pass, then fails one. */
void fail_allocation(int after);

/* Cancels that, and says whether the allocation was reached. Call it before asserting, since Check allocates too. */
bool allocation_failed(void);

/* Starts keeping the library's messages. `logged` counts those at `level` that hold `words`. */
void record_log(void);
int logged(tilejit_log_level level, const char *words);

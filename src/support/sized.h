/* The public structs, which begin with their size so that a program and the library may be of different releases. */
#pragma once

#include "support/error.h"

/* Copies `given` to the `size` bytes at `to`, which may be the same struct. Fields that an older caller lacks become
 * zero, and fields that only a newer caller has must be zero. NULL is refused. `name` is for messages. */
tilejit_status tj_sized_copy(const char *name, const void *given, void *to, size_t size);

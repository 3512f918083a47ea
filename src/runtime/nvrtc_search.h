/* Where libnvrtc may be. */
#pragma once

#include "support/buffer.h"

/* Appends what is worth trying to open, best first, each ended by a NUL. Without a `choice`: the loader's path, the
 * toolkit, pip's wheels, then a .deps folder above the program. A `choice` is a file, or a folder to look in. */
void tj_nvrtc_candidates(const char *choice, tj_buffer *candidates);

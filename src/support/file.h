/* Whole files, read within a limit and written atomically. */
#pragma once

#include "support/buffer.h"

/* Appends the file to `contents`. A file that is missing, a folder or above `limit` bytes is TILEJIT_ERROR_INVALID. */
tilejit_status tj_file_read(const char *path, size_t limit, tj_buffer *contents);

/* Writes under a unique temporary name and renames, so a failure leaves any old file as it was. */
tilejit_status tj_file_write(const char *path, const void *bytes, size_t size);

/* Creates `path` and its missing parents. */
tilejit_status tj_make_folders(const char *path);

/* The files in a cache folder that are tilejit's own. No other file is ever listed, and so none is ever removed. */
#pragma once

#include "support/buffer.h"

#include <time.h>

typedef enum tj_file_kind { TJ_FILE_KERNEL, TJ_FILE_RECORDS, TJ_FILE_TEMPORARY, TJ_FILE_KIND_COUNT } tj_file_kind;

typedef struct tj_cache_file {
    tj_file_kind kind;
    tj_buffer path;
    int64_t bytes;
    time_t used;

    /* Filled in by tj_cache_file_examine. */
    bool damaged;
    tj_buffer description; /* what it holds, or what is wrong with it */
    int compiler;          /* of a sound kernel; else 0 */
    unsigned flaws;
} tj_cache_file;

/* Starts as {0}. */
typedef struct tj_cache_files {
    tj_cache_file *files;
    size_t count, capacity;
} tj_cache_files;

/* Appends a folder's files, most recently used first. A folder that does not exist has none. */
tilejit_status tj_cache_files_find(const char *folder, tj_cache_files *found);
void tj_cache_files_free(tj_cache_files *found);

/* Reads and checks a whole file. Damage is a finding, not a failure. */
tilejit_status tj_cache_file_examine(tj_cache_file *file);

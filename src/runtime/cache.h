/* The disk cache: folders that hold one file for each kernel, and tuning records. */
#pragma once

#include "runtime/cache_entry.h"

typedef struct tj_cache tj_cache;

/* `folders` is one folder or a list A:B:..., or NULL for $TILEJIT_CACHE_DIR and then the user's cache folder. Nothing
 * is created yet. A folder that everyone can write to is left out with a warning, unless $TILEJIT_TRUST_CACHE is 1. */
tilejit_status tj_cache_open(const char *folders, tj_cache **cache);
void tj_cache_close(tj_cache *cache);

/* The folders that are read, in order, as absolute paths; NULL past the last. They may not exist. */
const char *tj_cache_folder(const tj_cache *cache, int index);
const char *const *tj_cache_folders(const tj_cache *cache, int *count);

/* The one that is written: the first of the list. NULL if that was left out, or there is none. */
const char *tj_cache_written_folder(const tj_cache *cache);

/* Creates the written folder, or says with TILEJIT_ERROR_IO why nothing can be stored. */
tilejit_status tj_cache_prepare(const tj_cache *cache, const char **folder);

/* Logs tilejit_last_error() as the reason that this cache keeps nothing: a warning, the first time. */
void tj_cache_warn_unwritable(tj_cache *cache);

/* A miss, which a damaged entry is too, is TILEJIT_ERROR_NOT_CACHED. */
tilejit_status tj_cache_load(const tj_cache *cache, tj_cache_key key, tj_cubin *cubin);

/* `description` is one line for `cache list`. */
tilejit_status tj_cache_store(const tj_cache *cache, tj_cache_key key, const char *description, const tj_cubin *cubin);

/* One file of the cache: its key, its name and its bytes. */
#pragma once

#include "runtime/nvrtc.h"

#include <time.h>

enum { TJ_ENTRY_LIMIT = 64 << 20 }; /* bytes; a large kernel has under 1 MiB */

typedef struct tj_cache_key {
    unsigned char bytes[16];
} tj_cache_key;

/* Hashes what is compiled and nothing else: the generated header, the digest of the templates that follow it, the
 * architecture and tj_nvrtc_options. */
tj_cache_key tj_cache_key_of(const char *config, const char *templates, const char *arch);

/* Appends the name of a key's file. `parse` is its inverse, and false for any other name. */
void tj_entry_name(tj_cache_key key, tj_buffer *name);
bool tj_entry_parse_name(const char *name, tj_cache_key *key);

/* Appends the bytes of an entry. */
tilejit_status tj_entry_encode(tj_cache_key key, const char *description, const tj_cubin *cubin, tj_buffer *bytes);

/* Checks every byte, then appends to `cubin` and to `description`, which may be NULL. Damage is TILEJIT_ERROR_IO,
 * and a sound entry in another format TILEJIT_ERROR_NOT_CACHED. */
tilejit_status tj_entry_decode(tj_cache_key key, const void *bytes, size_t size, tj_cubin *cubin,
                               tj_buffer *description);

/* Reads and decodes a file. A missing one is TILEJIT_ERROR_NOT_CACHED. `modified` may be NULL. */
tilejit_status tj_entry_read(const char *path, tj_cache_key key, tj_cubin *cubin, tj_buffer *description,
                             time_t *modified);

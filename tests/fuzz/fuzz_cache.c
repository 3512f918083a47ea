/* Cache entries, as they are and with the checksum put right, so that the checks behind it are reached. */
#include "fuzz.h"

#include "runtime/cache_entry.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { KEY_OFFSET = 32, HEADER_BYTES = KEY_OFFSET + sizeof(tj_cache_key), CHECKSUM_BYTES = 16 };

static void decode(tj_cache_key key, const void *bytes, size_t size) {
    tj_cubin cubin = {0};
    tj_buffer description = {0};
    if (tj_entry_decode(key, bytes, size, &cubin, &description) == TILEJIT_OK)
        REQUIRE(cubin.image.size && HEADER_BYTES + description.size + cubin.image.size + CHECKSUM_BYTES == size);
    tj_cubin_free(&cubin);
    tj_buffer_free(&description);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tj_cache_key key = {0};
    if (size >= HEADER_BYTES) memcpy(&key, bytes + KEY_OFFSET, sizeof key);
    decode(key, bytes, size);
    if (size < CHECKSUM_BYTES) return 0;

    uint8_t *summed = malloc(size);
    REQUIRE(summed);
    memcpy(summed, bytes, size);
    XXH128_canonicalFromHash((XXH128_canonical_t *)(summed + size - CHECKSUM_BYTES),
                             XXH3_128bits(bytes, size - CHECKSUM_BYTES));
    decode(key, summed, size);
    free(summed);
    return 0;
}

#include "support/sized.h"

#include <string.h>

/* Far above any struct's size: a larger value was never set, and must not be used to read memory. */
enum { LARGEST_STRUCT = 4096 };

tilejit_status tj_sized_copy(const char *name, const void *given, void *to, size_t size) {
    if (!given) return TJ_INVALID("%s: the pointer is NULL", name);
    size_t given_size = 0;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size <= sizeof given_size || given_size > LARGEST_STRUCT || given_size % sizeof given_size)
        return TJ_INVALID("%s: size is %zu. Set it to sizeof(%s).", name, given_size, name);

    const unsigned char *bytes = given;
    for (size_t i = size; i < given_size; i++)
        if (bytes[i])
            return TJ_INVALID("%s: the field at byte %zu is set, but is newer than this library. Upgrade tilejit.",
                              name, i);

    memmove(to, given, given_size < size ? given_size : size);
    if (given_size < size) memset((char *)to + given_size, 0, size - given_size);
    memcpy(to, &size, sizeof size);
    return TILEJIT_OK;
}

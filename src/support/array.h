/* Growing an array that its owner counts with ints. */
#pragma once

#include <limits.h>
#include <stdlib.h>

/* Returns `items` with room for `needed` of them, at least one; or NULL, with `items` as it was. */
static inline void *tj_reserve(void *items, size_t item_size, int needed, int *capacity) {
    if (items && needed <= *capacity) return items;
    if (needed < 0 || needed > INT_MAX / 2) return NULL;
    const int grown = needed + needed / 2 + 8;
    void *moved = reallocarray(items, (size_t)grown, item_size);
    if (moved) *capacity = grown;
    return moved;
}

// The first pass over an expert layer's tokens reads them where they lie, so that `route` need not copy them into
// order.
#pragma once

#include "config.cuh"

#include "ptx/types.cuh"

// The row of a for a row of the product, which is its own if there are no sources. The kernel before writes those, and
// leaves garbage past the last group.
template <class Parameters>
INLINE u32 source_of(const Parameters &p, u32 row) {
    return GROUPED && p.sources ? min(u32(p.sources[row]), p.last_source) : row;
}

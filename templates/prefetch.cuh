// Requests for the L2. All writes pass through it, so these are safe while earlier kernels still run.
#pragma once

#include "operands.cuh"

INLINE void prefetch_bytes(const u8 *from, u32 bytes) {
    const u64 first = u64(from) / 16 * 16;
    bytes = ceil_div<u32>(u64(from) - first + bytes, 16) * 16;
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#else
    for (u32 at = 0; at < bytes; at += 128) asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
#endif
}

// Elements `first` to `end` of a row, and their scales, where the layout keeps them together.
template <class Source>
INLINE void prefetch_row(const Source &source, int row, int first, int end) {
    using Format = typename Source::Format;
    if constexpr (Source::Elements::RUN == WHOLE_ROW)
        prefetch_bytes(source.byte(row, first / 8 * Format::BITS), (end - first) / 8 * Format::BITS);
    if constexpr (Format::BLOCK > 0 && Source::Scales::RUN == WHOLE_ROW)
        prefetch_bytes(source.scale(row, first / Format::BLOCK), (end - first) / Format::BLOCK);
}

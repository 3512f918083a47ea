// The twin of templates/ptx/atomic.cuh. Threads change places only where one waits, so plain accesses will do.
#pragma once

inline u64 load_acquire(const u64 *address) { return *address; }

inline void release_stores() {}

inline u64 compare_and_swap(u64 *address, u64 expected, u64 value) {
    const u64 found = *address;
    if (found == expected) *address = value;
    return found;
}

inline float4 load_from_l2(const float4 *address) { return *address; }

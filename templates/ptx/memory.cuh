// Loads from global memory with a hint for the caches, and copies to shared memory that go on in the background.
#pragma once

#include "ptx/types.cuh"

// Every write passes through the L2, so this is safe while earlier kernels still run.
INLINE void prefetch_to_l2(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// For data that is read once, and would only push other data out of the L1.
INLINE uint4 load_once(const void *address) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
    return v;
}

// Sixteen bytes. With LAST_USE the caches give them up first, and keep what the next kernel will read.
template <bool LAST_USE>
INLINE void load_vector(const u8 *address, u32 *words) {
    if constexpr (LAST_USE)
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(address));
    else
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(address));
}

// Also brings the rest of the line of 128 bytes into the L2. One or two bytes fill a word, with zeros above them.
template <int BYTES>
INLINE void load_with_line(const u8 *from, u32 *to) {
    static_assert(BYTES == 1 || BYTES == 2 || BYTES == 4 || BYTES == 8 || BYTES == 16);
    if constexpr (BYTES == 16)
        asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
    else if constexpr (BYTES == 8)
        asm volatile("ld.global.L2::128B.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
    else if constexpr (BYTES == 4)
        asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(*to) : "l"(from));
    else if constexpr (BYTES == 2)
        asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(*to) : "l"(from));
    else
        asm volatile("ld.global.L2::128B.u8 %0, [%1];" : "=r"(*to) : "l"(from));
}

// Starts a copy from global to shared memory. Both addresses are multiples of BYTES.
template <int BYTES>
INLINE void start_copy(void *to, const void *from) {
    static_assert(BYTES == 4 || BYTES == 16);
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// The same for 16 bytes. With `zeros` it reads nothing.
INLINE void start_copy_or_zeros(void *to, const void *from, bool zeros) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(u32(zeros))
                 : "memory");
}

// Makes a group of the copies that the thread has started since the last call, and waits for all groups but the latest
// PENDING.
template <int PENDING>
INLINE void commit_and_wait_for_copies() {
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// From shared memory. Lanes 8i to 8i + 7 each name a row of 16 bytes; lane 4g + t gets word t of row g in words[i].
INLINE void load_matrices(u32 (&words)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// The reverse, from sm_90 on.
INLINE void store_matrices(void *row, const u32 (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

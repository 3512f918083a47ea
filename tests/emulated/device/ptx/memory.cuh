// The twin of templates/ptx/memory.cuh.
#pragma once

inline void prefetch_to_l2(const void *) {}

inline uint4 load_once(const void *address) {
    uint4 words;
    emulator::load_global(&words, address, sizeof words);
    return words;
}

template <bool LAST_USE>
void load_vector(const u8 *address, u32 *words) {
    emulator::load_global(words, address, 16);
}

template <int BYTES>
void load_with_line(const u8 *from, u32 *to) {
    *to = 0;
    emulator::load_global(to, from, BYTES);
}

template <int BYTES>
void start_copy(void *to, const void *from) {
    emulator::start_copy(to, from, BYTES, BYTES);
}

inline void start_copy_or_zeros(void *to, const void *from, bool zeros) {
    emulator::start_copy(to, from, 16, zeros ? 0 : 16);
}

template <int PENDING>
void commit_and_wait_for_copies() {
    emulator::commit_copies();
    emulator::wait_for_copies(PENDING);
}

inline void load_matrices(u32 (&words)[4], const void *row) { emulator::load_matrices(words, row); }
inline void store_matrices(void *row, const u32 (&words)[4]) { emulator::store_matrices(row, words); }

// The twin of templates/ptx/bits.cuh.
#pragma once

inline u32 permute(u32 low, u32 high, u32 selector) { return emulator::permute(low, high, selector); }

template <u32 MASK>
u32 select_bits(u32 ones, u32 zeros) {
    return (ones & MASK) | (zeros & ~MASK);
}

template <u32 MASK>
u32 flip_bits(u32 bits, u32 flips) {
    return bits ^ (flips & MASK);
}

inline u32 low_twice(u32 pair) { return (pair & 0xFFFF) * 0x10001; }
inline u32 high_twice(u32 pair) { return (pair >> 16) * 0x10001; }
inline u32 upper_half(u32 word) { return word >> 16; }
inline int dot_bytes(int a, int b, int sum) { return sum + emulator::dot_bytes(a, b); }

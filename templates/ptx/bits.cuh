// Instructions on the bits, bytes and halves of a word.
#pragma once

#include "ptx/types.cuh"

// Byte i of the result is byte (nibble i of `selector`) % 8 of {low, high}; or, if the nibble's top bit is set, that
// byte's sign in all eight bits.
INLINE u32 permute(u32 low, u32 high, u32 selector) {
    u32 bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
    return bytes;
}

// The bits of `ones` where MASK is set, and of `zeros` elsewhere.
template <u32 MASK>
INLINE u32 select_bits(u32 ones, u32 zeros) {
    u32 bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(bits) : "r"(ones), "r"(zeros), "n"(MASK));
    return bits;
}

// `bits`, flipped where both MASK and `flips` are set.
template <u32 MASK>
INLINE u32 flip_bits(u32 bits, u32 flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x78;" : "+r"(bits) : "r"(flips), "n"(MASK));
    return bits;
}

// One half of a word in both. These spellings let ptxas fold the choice into the instruction that uses it.
INLINE u32 low_twice(u32 pair) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(pair));
    return pair;
}

INLINE u32 high_twice(u32 pair) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(pair));
    return pair;
}

// word >> 16, as a dot product. That runs on the multipliers, while shifts and permutes share one busy pipe.
INLINE u32 upper_half(u32 word) {
    asm("dp2a.lo.u32.u32 %0, %0, 0x0100, 0;" : "+r"(word));
    return word;
}

// `sum` plus the dot product of four signed bytes.
INLINE int dot_bytes(int a, int b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// The quantizer to int4. A group may be as long as a row, so a block takes whole rows, and reads each group twice: for
// its amax, and then from the cache.
#pragma once

#include "quantize/quantize_tile.cuh"

template <class Pieces>
INLINE void read_first_piece(const Pieces &pieces, u32 (&words)[Pieces::WORDS]) {
    if (!pieces.p.vectors) return pieces.gather(0, pieces.p.m, words);
#pragma unroll
    for (int j = 0; j < Pieces::WORDS; j += 4) load_vector<false>(pieces.x(0) + j * 4, words + j);
}

// Under a scale of zero or NaN, every element is zero.
INLINE u32 encode_int4(const u32 *words, float scale) {
    u32 codes = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
        const float steps = scale > 0 ? __fdiv_rn(element_of<A>(words, j), scale) : 0;
        codes |= u32(int(fmaxf(fminf(rintf(steps), 7), -8)) + int(INT4::USUAL_ZERO)) << 4 * j;
    }
    return codes;
}

// LANES threads lie along a row, and each TEAM of them takes a group at a time.
template <class Format, int LANES = THREADS / BLOCK_M>
INLINE void quantize_to_int4(const Parameters &p, u32 tile) {
    using Pieces = Share<TJ_ROW_PIECE, LANES>;
    using Scale = typename Format::Scale;
    constexpr u32 TEAM = LANES < 4 ? LANES : 4, STEP = TEAM * TJ_ROW_PIECE;
    constexpr u32 NAN_SCALE = same_type<Scale, BF16> ? 0x7FC0 : 0x7E00;
    static_assert(Format::BLOCK % STEP == 0);
    Pieces pieces(p, tile);
    wait_for_earlier_kernels();

    const u32 size = p.group_size.value, groups = divide(p.k, p.group_size), member = threadIdx.x % TEAM;
    u32 words[Pieces::WORDS];
#pragma unroll 1
    for (u32 first_group = 0; first_group < groups; first_group += LANES / TEAM) {
        const u32 group = first_group + threadIdx.x % LANES / TEAM;
        const bool exists = group < groups && pieces.first_row < p.m;
        const u32 first = exists ? group * size + member * TJ_ROW_PIECE : 0, end = exists ? (group + 1) * size : 0;
        u32 amax = 0;
#pragma unroll 1
        for (pieces.first_k = first; pieces.first_k < end; pieces.first_k += STEP) {
            read_first_piece(pieces, words);
            amax = max(amax, amax_of<A, TJ_ROW_PIECE>(words));
        }
        amax = largest_among<TEAM>(amax);
        const u16 scale = amax < INFINITY_BITS ? Scale::pack(__fdiv_rn(__uint_as_float(amax), 7.5f), 0) : NAN_SCALE;
        if (exists && member == 0) reinterpret_cast<u16 *>(pieces.scale(0))[group] = scale;
#pragma unroll 1
        for (pieces.first_k = first; pieces.first_k < end; pieces.first_k += STEP) {
            read_first_piece(pieces, words);
            const u32 codes = encode_int4(words, Scale::to_float(scale));
            if (p.vectors) {
                *reinterpret_cast<u32 *>(pieces.q(0)) = codes;
            } else {
#pragma unroll
                for (int j = 0; j < 4; ++j) pieces.q(0)[j] = codes >> 8 * j;
            }
        }
    }
}

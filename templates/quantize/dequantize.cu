// x = element · narrow scale · fp32 or global scale, rounded once. The first product is exact in fp32, or overflows in
// every type.
#include "config.cuh"

#include "quantize/quantize_tile.cuh"

using Pieces = Share<TJ_ROW_PIECE>;

static_assert(has_elements<To, E4M3> || has_elements<To, E2M1> || has_elements<To, INT4>,
              "decode_element knows no others");

INLINE float decode_element(uint2 codes, int i) {
    if constexpr (has_elements<To, E4M3>) {
        const float2 pair = e4m3_to_floats((i < 4 ? codes.x : codes.y) >> i % 4 / 2 * 16);
        return i % 2 ? pair.y : pair.x;
    } else if constexpr (has_elements<To, INT4>) {
        return codes.x >> 4 * i & 15; // its zero point comes with the scale
    } else {
        const u32 code = codes.x >> 4 * i;
        return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f;
    }
}

// An inexact product that is bound for 16 bits takes the odd one of its neighbours, which can never pass for a tie.
INLINE float last_product(float a, float b) {
    if constexpr (A::BITS == 32) return __fmul_rn(a, b);
    const float below = __fmul_rd(a, b);
    return __float_as_uint(below) & 1 ? below : __fmul_ru(a, b);
}

template <class Format>
INLINE float value_of(float element, u32 scale, float global) {
    if constexpr (Format::SCALE_BYTES == 0) {
        return last_product(element, global);
    } else if constexpr (has_scales<Format, F32>) {
        return last_product(element, __uint_as_float(scale));
    } else if constexpr (Format::ANY_GROUP) {
        return __fmul_rn(element - float(scale >> 16 & 15), Format::Scale::to_float(scale));
    } else {
        const float scaled = __fmul_rn(element, Format::scales_to_floats(scale).x);
        return has_scales<Format, E8M0> ? scaled : last_product(scaled, global); // powers of two need no global scale
    }
}

template <class Type>
INLINE void dequantize_piece(uint2 codes, u32 scale, float global, u32 (&words)[Pieces::WORDS]) {
    float values[TJ_ROW_PIECE];
#pragma unroll
    for (int j = 0; j < TJ_ROW_PIECE; ++j) values[j] = value_of<To>(decode_element(codes, j), scale, global);
#pragma unroll
    for (int j = 0; j < Pieces::WORDS; ++j) words[j] = packed_word<Type>(values, j);
}

// The bits of piece i's scale. A 16-bit one has its zero point above it.
INLINE u32 load_scale(const Pieces &pieces, int i) {
    if constexpr (To::SCALE_BYTES == 0) return 0;
    if constexpr (To::SCALE_BYTES == 1) return *pieces.scale(i);
    if constexpr (To::SCALE_BYTES == 4) return *reinterpret_cast<const u32 *>(pieces.scale(i));
    static_assert(To::ANY_GROUP == (To::SCALE_BYTES == 2));
    const Parameters &p = pieces.p;
    const u32 group = divide(pieces.k(i), p.group_size), row = pieces.first_row + Pieces::rows_to(i);
    u32 zero = INT4::USUAL_ZERO;
    if (p.zero) zero = p.zero[pieces.matrix * p.zero_batch_stride + row * p.zero_row_stride + group];
    return reinterpret_cast<const u16 *>(pieces.scale(i))[group] | zero << 16;
}

INLINE void dequantize_vectors(const Pieces &pieces, float global) {
    uint2 codes[Pieces::COUNT] = {};
    u32 scales[Pieces::COUNT] = {};
#pragma unroll
    for (int i = 0; i < Pieces::COUNT; ++i) {
        if (!pieces.exists(i)) continue;
        if constexpr (To::BITS == 8)
            codes[i] = *reinterpret_cast<const uint2 *>(pieces.q(i));
        else
            codes[i].x = *reinterpret_cast<const u32 *>(pieces.q(i));
        scales[i] = load_scale(pieces, i);
    }
#pragma unroll
    for (int i = 0; i < Pieces::COUNT; ++i) {
        if (!pieces.exists(i)) continue;
        u32 words[Pieces::WORDS];
        dequantize_piece<A>(codes[i], scales[i], global, words);
#pragma unroll
        for (int j = 0; j < Pieces::WORDS; j += 4)
            reinterpret_cast<uint4 *>(pieces.x(i))[j / 4] = {words[j], words[j + 1], words[j + 2], words[j + 3]};
    }
}

INLINE void dequantize_strided(const Parameters &p, const Pieces &pieces, float global) {
#pragma unroll 1
    for (int i = 0; i < Pieces::COUNT; ++i) {
        if (!pieces.exists(i)) continue;
        const u32 count = p.k - pieces.k(i);
        u64 codes = 0;
#pragma unroll
        for (int j = 0; j < To::BITS; ++j)
            if (j < count) codes |= u64(pieces.q(i)[j]) << 8 * j;
        u32 words[Pieces::WORDS];
        dequantize_piece<A>({u32(codes), u32(codes >> 32)}, load_scale(pieces, i), global, words);
#pragma unroll
        for (int j = 0; j < TJ_ROW_PIECE; ++j)
            if (j < count) pieces.element(i, j) = words[j * A::BITS / 32] >> j * A::BITS % 32;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) tilejit_dequantize(const Parameters p) {
    let_next_kernel_start();
    const Pieces pieces(p, blockIdx.x);
    wait_for_earlier_kernels();

    const float global = p.global_scale ? *p.global_scale : 1;
    if (p.vectors)
        dequantize_vectors(pieces, global);
    else
        dequantize_strided(p, pieces, global);
}

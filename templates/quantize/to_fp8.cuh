// The quantizers to FP8 whose scales cover less than a row, or the whole tensor.
#pragma once

#include "quantize/quantize_tile.cuh"

INLINE uint2 quantize_8_with_nans(const u32 *words, float multiplier) {
    float values[8];
    multiply_finite_elements<A>(words, multiplier, values);
    return encode_e4m3(values);
}

INLINE void store_16_codes(u8 *to, uint2 low, uint2 high) {
    const uint4 codes = {low.x, low.y, high.x, high.y};
    if (u64(to) % 16 == 0) {
        *reinterpret_cast<uint4 *>(to) = codes;
        return;
    }
#pragma unroll 1
    for (int j = 0; j < 8; ++j) {
        to[j] = permute(low.x, low.y, j);
        to[8 + j] = permute(high.x, high.y, j);
    }
}

template <class Format, int ELEMENTS = TJ_BLOCK_PIECE>
INLINE void quantize_to_fp8(const Parameters &p, u32 tile) {
    using Pieces = Share<ELEMENTS>;
    using Quantizer = Fp8Quantizer<Format, Rule>;
    constexpr bool ONE_BLOCK = Format::SCALE_ROWS > 1;
    static_assert(!ONE_BLOCK || (BLOCK_M == int(Format::SCALE_ROWS) && BLOCK_K == int(Format::BLOCK)));
    const Pieces pieces(p, tile);
    wait_for_earlier_kernels();

    u32 words[Pieces::COUNT * Pieces::WORDS];
    pieces.template read<true>(p.m, words);
    const Quantizer quantizer(global_scale_for<Quantizer>(p));
    Fp8Scale scale = {};
    if constexpr (ONE_BLOCK) {
        scale = quantizer.scale_of(largest_among<THREADS>(amax_of<A, Pieces::COUNT * ELEMENTS>(words)));
        if (threadIdx.x == 0) *reinterpret_cast<u32 *>(pieces.scale(0)) = scale.stored;
    }
#pragma unroll
    for (int i = 0; i < Pieces::COUNT; ++i) {
        const u32 *low = words + i * Pieces::WORDS, *high = low + Pieces::WORDS / 2;
        if constexpr (Format::BLOCK == 0) {
            scale = quantizer.scale_of(0);
            if (pieces.exists(i))
                store_16_codes(pieces.q(i), quantize_8_with_nans(low, scale.multiplier),
                               quantize_8_with_nans(high, scale.multiplier));
        } else {
            if constexpr (!ONE_BLOCK) {
                using Stored = typename Unsigned<Format::Scale::BITS>::Type;
                scale = quantizer.scale_of(amax_of_block<Format>(low)); // the padding's zeros give byte 0
                if (writes_scale<Format>(pieces, i)) *reinterpret_cast<Stored *>(pieces.scale(i)) = scale.stored;
            }
            if (pieces.exists(i))
                store_16_codes(pieces.q(i), quantize_8<A>(low, scale.multiplier),
                               quantize_8<A>(high, scale.multiplier));
        }
    }
}

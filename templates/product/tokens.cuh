// Tokens on their way from global memory to the tensor cores, eight at a time. With quantize_a they are rounded in
// registers, which gives the values of the two steps without a quantizer's launch.
#pragma once

#include "product/round.cuh"

template <class Stored>
struct LoadedOctet {
    Octet<Stored> octet;
    u32 scale; // the bits of a stored block's; or, for rounding to fp8-row, those of the row's multiplier
};

template <class Format>
INLINE u32 load_token_scale(const Product &p, const MatrixA &a, u32 row, u32 octet) {
    if constexpr (Format::SCALES_SUMS) {
        static_assert(has_scales<Format, F32> && Format::SCALE_ROWS == 1);
        return *reinterpret_cast<const u32 *>(a.scale(row, 0) + octet / (Format::BLOCK / 8) * p.a_scale_column_stride);
    } else {
        return a.octet_scale(row, octet);
    }
}

template <class From = Unquantized, class To = A>
class TokenReader {
  public:
    static_assert(From::BITS == 16 && same_type<typename Rounder<To, Rule>::Rounded, Compute>);

    using Stored = From;
    using Loaded = LoadedOctet<From>;

    // What the sums lack, beyond the caller's global scale. Every lane of a warp constructs the reader.
    float computed_global = 1;

    INLINE TokenReader(const Product &p, int matrix) : a(p.a, matrix), rounder(global_scale(p)) {}

    INLINE Loaded load(u32 row, u32 octet) const { return {load_octet<From>(a.byte(row, octet * From::BITS))}; }

    // Neighbouring lanes hold neighbouring runs of octets, and a warp calls this together. It returns what their
    // sums must be multiplied by.
    template <int OCTETS>
    INLINE float decode(const Loaded (&loaded)[OCTETS], TokenPairs (&pairs)[OCTETS]) const {
        u32 words[4 * OCTETS];
#pragma unroll
        for (int i = 0; i < 4 * OCTETS; ++i) words[i] = loaded[i / 4].octet.words[i % 4];
        u32 key = To::ROW_SCALE ? loaded[0].scale : amax_of<From, 8 * OCTETS>(words);
#pragma unroll
        for (int lanes = 1; lanes < To::BLOCK / 8 / OCTETS; lanes *= 2)
            key = max(key, __shfl_xor_sync(~0u, key, lanes));
        if constexpr (To::SCALES_SUMS) {
            return rounder.template round<From>(words, key, pairs);
        } else {
            rounder.template round<From>(words, key, pairs);
            return 1;
        }
    }

    INLINE TokenPairs decode(const Loaded &loaded) const {
        TokenPairs pairs[1];
        decode({loaded}, pairs);
        return pairs[0];
    }

  private:
    MatrixA a;
    Rounder<To, Rule> rounder;

    INLINE float global_scale(const Product &p) {
        if constexpr (To::ROW_SCALE)
            return 1;
        else if constexpr (!Rounder<To, Rule>::Quantizer::GLOBAL_SCALE)
            return 1;
        else if (p.a_global)
            return *p.a_global;
        else
            return computed_global = Rounder<To, Rule>::Quantizer::global_scale_of(tensor_amax(p.partial_maxima));
    }
};

template <class Format>
class TokenReader<void, Format> {
  public:
    using Stored = Format;
    using Loaded = LoadedOctet<Format>;
    float computed_global = 1;

    INLINE TokenReader(const Product &product, int matrix) : p(product), a(p.a, matrix) {}

    INLINE Loaded load(u32 row, u32 octet) const {
        return {load_octet<Format>(a.byte(row, octet * Format::BITS)), load_token_scale<Format>(p, a, row, octet)};
    }

    INLINE TokenPairs decode(const Loaded &loaded) const {
        const u32 *words = loaded.octet.words;
        if constexpr (SHUFFLED && same_type<Format, Compute>)
            return {{{words[0], words[1], words[2], words[3]}}};
        else
            return in_weight_order(decode_tokens(loaded.octet, loaded.scale));
    }

    template <int OCTETS>
    INLINE float decode(const Loaded (&loaded)[OCTETS], TokenPairs (&pairs)[OCTETS]) const {
#pragma unroll
        for (int i = 0; i < OCTETS; ++i) pairs[i] = decode(loaded[i]);
        return Format::SCALES_SUMS ? __uint_as_float(loaded[0].scale) : 1;
    }

  private:
    const Product &p;
    MatrixA a;
};

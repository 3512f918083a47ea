// Tokens on their way from global memory to the tensor cores, eight at a time. With quantize_a to FP4 they are
// quantized and decoded again in registers, which gives the values of the two steps without their launch.
#pragma once

#include "encode.cuh"
#include "operands.cuh"

template <class Stored>
struct LoadedOctet {
    Octet<Stored> octet;
    u32 scale;
};

template <class From = Unquantized, class To = A>
class TokenReader {
  public:
    using Loaded = LoadedOctet<From>;

    // What the sums lack, beyond the caller's global scale. Every lane of a warp constructs the reader.
    float computed_global = 1;

    INLINE TokenReader(const Product &p, int matrix) : a(p.a, matrix), quantizer(global_scale(p)) {}

    INLINE Loaded load(u32 row, u32 octet) const { return {load_octet<From>(a.byte(row, octet * From::BITS))}; }

    // Neighbouring lanes hold neighbouring octets, and a warp calls this together.
    INLINE TokenPairs decode(const Loaded &loaded) const {
        const u32 *in = loaded.octet.words, twice[8] = {in[0], in[1], in[2], in[3], in[0], in[1], in[2], in[3]};
        u32 amax = amax_of<From, 8>(in);
#pragma unroll
        for (int lanes = 1; lanes < To::BLOCK / 8; lanes *= 2) amax = max(amax, __shfl_xor_sync(~0u, amax, lanes));
        const Quantized16 quantized = quantizer.template quantize_16<From>(twice, amax);
        return in_weight_order(decode_tokens({{quantized.codes.x}}, quantized.scale));
    }

  private:
    using Quantizer = BlockQuantizer<To, Rule>;
    MatrixA a;
    Quantizer quantizer;

    INLINE float global_scale(const Product &p) {
        if constexpr (!Quantizer::GLOBAL_SCALE)
            return 1;
        else if (p.a_global)
            return *p.a_global;
        else
            return computed_global = Quantizer::global_scale_of(tensor_amax(p.partial_maxima));
    }
};

template <class Format>
class TokenReader<void, Format> {
  public:
    using Loaded = LoadedOctet<Format>;
    static constexpr float computed_global = 1;

    INLINE TokenReader(const Product &p, int matrix) : a(p.a, matrix) {}

    INLINE Loaded load(u32 row, u32 octet) const {
        return {load_octet<Format>(a.byte(row, octet * Format::BITS)), a.octet_scale(row, octet)};
    }

    INLINE TokenPairs decode(const Loaded &loaded) const {
        const u32 *words = loaded.octet.words;
        if constexpr (PREPARED && same_type<Format, Compute>)
            return {{{words[0], words[1], words[2], words[3]}}};
        else
            return in_weight_order(decode_tokens(loaded.octet, loaded.scale));
    }

  private:
    MatrixA a;
};

// The quantizers. Each thread first requests all its pieces of x, so that a block has its whole tile in flight, and
// then encodes them from registers.
#include "config.cuh"

#include "quantize/masked.cuh"
#include "quantize/quantize_tile.cuh"
#include "quantize/to_fp8.cuh"
#include "quantize/to_int4.cuh"

// ---- A scale to a row ----

// LANES is a parameter so that nothing here is checked for a block format, whose tiles may have more rows than threads.
template <class Format, int LANES = THREADS / BLOCK_M>
struct RowQuantizer {
    static_assert(has_elements<Format, E4M3> && has_scales<Format, F32>);

    using Pieces = Share<TJ_ROW_PIECE, LANES>;

    const Parameters &p;
    Pieces pieces;
    u32 valid_rows;
    float bound;

    INLINE RowQuantizer(const Parameters &parameters, u32 tile) : p(parameters), pieces(p, tile) {}

    // Stores the row's scale, and returns the multiplier of its elements. The whole block calls it.
    INLINE float finish_scale(u32 amax_of_thread) const {
        const RowScale scale = scale_of_row(largest_among<LANES>(amax_of_thread), bound);
        if (threadIdx.x % LANES == 0 && pieces.first_row < p.m)
            *reinterpret_cast<float *>(pieces.scale(0)) = scale.stored;
        return pieces.first_row < valid_rows ? scale.multiplier : 0; // zeros under any bound
    }

    // A row of up to BLOCK_K is read once. A longer one is read forwards for its amax and then backwards, since its end
    // is still in registers and what comes before is the likeliest to be in the L2.
    INLINE void by_vectors() {
        u32 words[Pieces::COUNT * Pieces::WORDS], amax = 0;
#pragma unroll 1
        for (u32 end = BLOCK_K;; end += BLOCK_K, pieces.first_k += BLOCK_K) {
            pieces.template load<true>(valid_rows, words);
            amax = max(amax, amax_of<A, Pieces::COUNT * TJ_ROW_PIECE>(words));
            if (end >= p.k) break;
        }
        const float multiplier = finish_scale(amax);
#pragma unroll 1
        for (;;) {
#pragma unroll
            for (int i = 0; i < Pieces::COUNT; ++i) {
                const uint2 codes = quantize_8<A>(words + i * Pieces::WORDS, multiplier);
                if (pieces.exists(i)) *reinterpret_cast<uint2 *>(pieces.q(i)) = codes;
            }
            if (pieces.first_k < BLOCK_K) break;
            pieces.first_k -= BLOCK_K;
            pieces.template load<true>(valid_rows, words);
        }
    }

    // Eight elements that are LANES apart, so that a warp's loads are next to each other.
    INLINE void load_elements(u32 first, float (&values)[8]) const {
        const u32 length = pieces.first_row < valid_rows ? p.k : 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            const u32 k = first + j * LANES;
            const u32 bits =
                k < length ? *reinterpret_cast<const Element *>(pieces.x_row_of(0) + k * p.x_element_stride) : 0;
            values[j] = element_of<A>(&bits, 0);
        }
    }

    // Any K, stride and alignment. The second read comes from the cache.
    INLINE void by_elements() const {
        float values[8];
        u32 amax = 0;
#pragma unroll 1
        for (u32 first = threadIdx.x % LANES; first < p.k; first += 8 * LANES) {
            load_elements(first, values);
#pragma unroll
            for (const float value : values) amax = max(amax, __float_as_uint(value) & 0x7FFFFFFF);
        }
        const float multiplier = finish_scale(amax);
        if (pieces.first_row >= p.m) return;
#pragma unroll 1
        for (u32 first = threadIdx.x % LANES; first < p.k; first += 8 * LANES) {
            load_elements(first, values);
#pragma unroll
            for (float &value : values) value = __fmul_rn(value, multiplier);
            const uint2 codes = encode_e4m3(values);
#pragma unroll
            for (int j = 0; j < 8; ++j)
                if (first + j * LANES < p.k) pieces.q_row[first + j * LANES] = permute(codes.x, codes.y, j);
        }
    }

    INLINE void run() {
        wait_for_earlier_kernels();
        valid_rows = valid_rows_of(p, pieces.matrix);
        bound = p.scale_ub ? *p.scale_ub : __uint_as_float(INFINITY_BITS);
        if (p.vectors)
            by_vectors();
        else
            by_elements();

        if (pieces.first_row >= p.m) return;
#pragma unroll 1
        for (u32 k = p.k + threadIdx.x % LANES; k < p.padded_k; k += LANES) pieces.q_row[k] = 0;
    }
};

// ---- FP4, with a scale to a block ----

template <bool VECTORS, class Format, class Pieces>
INLINE void quantize_piece(const BlockQuantizer<Format, Rule> &quantizer, const Pieces &pieces, int i,
                           const u32 *words) {
    const u32 amax = amax_of_block<Format>(words);
    u32 scale = 0;
    if (pieces.exists(i)) {
        const Quantized16 quantized = quantizer.template quantize_16<A>(words, amax);
        scale = quantized.scale;
        if constexpr (VECTORS) {
            *reinterpret_cast<uint2 *>(pieces.q(i)) = quantized.codes;
        } else {
#pragma unroll
            for (int j = 0; j < 8; ++j) pieces.q(i)[j] = permute(quantized.codes.x, quantized.codes.y, j);
        }
    }
    if (writes_scale<Format>(pieces, i)) *pieces.scale(i) = scale;
}

template <class Format, int ELEMENTS = TJ_BLOCK_PIECE>
INLINE void quantize_blocks(const Parameters &p, u32 tile) {
    static_assert(Format::BITS == 4 && Format::Scale::BITS == 8, "a piece is stored as 8 bytes, and a scale as one");
    using Pieces = Share<ELEMENTS>;
    using Quantizer = BlockQuantizer<Format, Rule>;
    const Pieces pieces(p, tile);
    wait_for_earlier_kernels();

    if (p.vectors) {
        u32 words[Pieces::COUNT * Pieces::WORDS];
        pieces.template load<true>(p.m, words);
        const Quantizer quantizer(global_scale_for<Quantizer>(p));
#pragma unroll
        for (int i = 0; i < Pieces::COUNT; ++i) quantize_piece<true>(quantizer, pieces, i, words + i * Pieces::WORDS);
    } else {
        const Quantizer quantizer(global_scale_for<Quantizer>(p));
#pragma unroll 1
        for (int i = 0; i < Pieces::COUNT; ++i) {
            u32 words[Pieces::WORDS];
            pieces.gather(i, p.m, words);
            quantize_piece<false>(quantizer, pieces, i, words);
        }
    }
}

// A template, so that only the branch that is taken is compiled.
template <class Format>
INLINE void quantize(const Parameters &p, u32 tile) {
    if constexpr (Format::ROW_SCALE)
        RowQuantizer<Format>(p, tile).run();
    else if constexpr (has_elements<Format, E4M3>)
        quantize_to_fp8<Format>(p, tile);
    else if constexpr (has_elements<Format, INT4>)
        quantize_to_int4<Format>(p, tile);
    else
        quantize_blocks<Format>(p, tile);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) tilejit_quantize(const Parameters p) {
    let_next_kernel_start();
    for_each_share(
        p.tiles, [&](u32 tile) { return has_valid_rows(p, tile); }, [&](u32 tile) { quantize<To>(p, tile); });
}

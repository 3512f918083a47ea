// Rewrites rows of mxfp4 for the FP8 tensor cores. An element becomes E4M3, in a unit that follows from the largest
// scale of its row, which is exact down to 14 halvings below that. A row with a block further down is wide: each of its
// blocks keeps a unit of its own. A row with a NaN has NaN for its unit. A block of threads takes a row.
#pragma once

#include "product/operands.cuh"
#include "quantize/encode.cuh"

enum : int { MAX_ROW_DROP = 14 };

enum class Side { TOKENS, WEIGHTS };

// One block of mxfp4.
struct Chunk {
    uint4 codes;
    int scale;

    // A block of zeros suits any scale but NaN, whatever its own.
    INLINE bool counts() const {
        return (codes.x | codes.y | codes.z | codes.w) & 0x77777777 || scale == E8M0::NAN_BYTE;
    }
};

// The scales of the blocks that count.
struct Range {
    int least = 255, most = 0;

    INLINE void include(const Chunk &chunk) {
        if (!chunk.counts()) return;
        least = min(least, chunk.scale);
        most = max(most, chunk.scale);
    }

    INLINE void join_block() {
        __shared__ int2 of_warps[THREADS / 32];
        of_warps[threadIdx.x / 32] = {__reduce_min_sync(~0u, least), __reduce_max_sync(~0u, most)};
        __syncthreads();
#pragma unroll
        for (const int2 &range : of_warps) {
            least = min(least, range.x);
            most = max(most, range.y);
        }
        if (least > most) least = most = 127; // a row of zeros
    }

    // Every product of such a row is NaN, so its other blocks do not matter.
    INLINE bool has_nan() const { return most == E8M0::NAN_BYTE; }

    // Sums are multiplied by the weights' unit and then by the tokens'. Limits on the first keep that within fp32's
    // range.
    template <Side SIDE>
    INLINE bool is_wide() const {
        const bool extreme = SIDE == Side::WEIGHTS && (most < 127 - 32 || most > 127 + 32);
        return !has_nan() && (most - least > MAX_ROW_DROP || extreme);
    }
};

// A chunk's 32 bytes hold its elements in their order; or, with BY_LANES, where wgmma wants them of a lane t that
// brings word t.
template <bool BY_LANES>
INLINE void store_chunk(const uint4 &codes, int drop, u8 *to) {
    const float one = __int_as_float((127 + 6 - drop) << 23);
    const uint2 magnitudes = e2m1_magnitudes_in_e4m3(one);
    u32 words[8];
#pragma unroll
    for (int t = 0; t < 4; ++t) {
        const uint2 bytes = look_up_e2m1((&codes.x)[t], magnitudes);
        words[BY_LANES ? t : 2 * t] = bytes.x;
        words[BY_LANES ? t + 4 : 2 * t + 1] = bytes.y;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
        reinterpret_cast<uint4 *>(to)[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
}

// load(i) starts to read chunk i of the block's row, and gives something whose get() is that Chunk.
template <Side SIDE, bool BY_LANES, class Load>
INLINE void rewrite_row(u32 chunks, Load load, const tj_fp8_rows &out) {
    constexpr int HELD = 2; // chunks that a thread keeps between the two passes. Those of longer rows are read again
    decltype(load(0)) loaded[HELD];
#pragma unroll
    for (u32 i = 0, at = threadIdx.x; i < HELD; ++i, at += THREADS)
        if (at < chunks) loaded[i] = load(at);
    Chunk held[HELD];
    Range range;
#pragma unroll
    for (u32 i = 0, at = threadIdx.x; i < HELD; ++i, at += THREADS) {
        if (at >= chunks) continue;
        held[i] = loaded[i].get();
        range.include(held[i]);
    }
#pragma unroll 1
    for (u32 at = HELD * THREADS + threadIdx.x; at < chunks; at += THREADS) range.include(load(at).get());
    range.join_block();

    const bool wide = range.is_wide<SIDE>();
    const auto store = [&](const Chunk &chunk, u32 at) {
        const u64 index = u64(blockIdx.x) * chunks + at;
        const bool own_unit = wide || range.has_nan() || !chunk.counts();
        store_chunk<BY_LANES>(chunk.codes, own_unit ? 0 : range.most - chunk.scale, out.elements + 32 * index);
        out.block_scales[index] = wide ? chunk.scale : range.most;
    };
    if (threadIdx.x == 0) out.units[blockIdx.x] = wide ? -1 : e8m0_to_float(range.most) * 0x1p-6f;
#pragma unroll
    for (u32 i = 0, at = threadIdx.x; i < HELD; ++i, at += THREADS)
        if (at < chunks) store(held[i], at);
#pragma unroll 1
    for (u32 at = HELD * THREADS + threadIdx.x; at < chunks; at += THREADS) store(load(at).get(), at);
}

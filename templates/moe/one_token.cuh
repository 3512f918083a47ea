// With very few tokens, an expert layer's time is mostly latency, and hardly two choices share an expert. So nothing is
// sorted, and a warp multiplies one choice's token by a row tile of its expert, over a part of K.
#pragma once

#include "moe/choices.cuh"
#include "product/epilogue.cuh"
#include "product/slice.cuh"
#include "product/tokens.cuh"

// The tensor cores take 8 tokens, and there is only one. Each place holds another step of it instead, so a lane loads
// one chunk for a whole lap. Step s of the lap has sums of its own, of which only those of place s count.
static_assert(STAGES <= 8 && BLOCK_M == 1 && BLOCK_N == 16);

// One step of a lap, as a Slice takes it.
struct StepOfLap {
    const TokenPairs (&octets)[4]; // this lane's chunk
    float scale;                   // of that chunk, if it multiplies sums
    int step;

    // See in_weight_order().
    INLINE TokenPairs meeting_part(int, int i) const {
        TokenPairs pairs = octets[i];
        if constexpr (SHUFFLED) {
#pragma unroll
            for (int j = 0; j < 4 * PLANES; ++j) pairs.planes[j / 4][j % 4] = octets[j % 4].planes[j / 4][i];
        }
        return pairs;
    }

    INLINE float2 scales(int) const {
        const float of_step = __shfl_sync(~0u, scale, 4 * step);
        return {of_step, of_step};
    }
};

// The warp calls each function together.
class OneToken {
  public:
    // Starts loading the weights of part `part` of p.split.
    INLINE OneToken(const Product &p, const Tile &tile, int part) : steps(p, part), rows(p, tile, lane_index() / 4) {
#pragma unroll
        for (int s = 0; s < STAGES; ++s)
            if (steps.first + s < steps.end) ring[s].load(p, rows, steps.first + s);
    }

    // Gives every lane of quad g the sums of pair g, with row `token` of a.
    INLINE float2 multiply(const Product &p, u32 token) {
        const TokenReader<> reader(p, 0);
        float sums[STAGES][1][4] = {};
#pragma unroll 1
        for (int lap = steps.first; lap < steps.end; lap += STAGES) {
            TokenReader<>::Loaded loaded[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const u32 octet = 16 * (lap + lane_index() / 4 % STAGES) + 4 * (lane_index() % 4) + i;
                loaded[i] = octet < p.k / 8 ? reader.load(token, octet) : TokenReader<>::Loaded{};
            }
            TokenPairs octets[4];
            const float scale = reader.decode(loaded, octets);
#pragma unroll
            for (int s = 0; s < STAGES; ++s) {
                if (lap + s >= steps.end) break;
                ring[s].multiply(StepOfLap{octets, scale, s}, sums[s]);
                if (lap + s + STAGES < steps.end) ring[s].load(p, rows, lap + s + STAGES);
            }
        }
        return {own_places(sums, 0), own_places(sums, 1)};
    }

  private:
    KBlocks steps;
    SliceRows<1> rows;
    Slice<1> ring[STAGES];

    // Lane t of a quad has places 2t and 2t + 1.
    static INLINE float own_places(const float (&sums)[STAGES][1][4], int half) {
        float sum = 0;
#pragma unroll
        for (int s = 0; s < STAGES; ++s)
            if (lane_index() % 4 == s / 2) sum += sums[s][0][2 * half + s % 2];
        sum += __shfl_xor_sync(~0u, sum, 1);
        return sum + __shfl_xor_sync(~0u, sum, 2);
    }
};

// The p.split warps of a choice are neighbours. This gives the first of them the sums of all, as PairOutput takes them.
// The whole block calls it.
INLINE void add_up_parts(const Product &p, float2 own, float (&sums)[4]) {
    __shared__ float2 of_warps[WARPS][8];
    const u32 warp = threadIdx.x / 32, pair = lane_index() / 4;
    if (lane_index() % 4 == 0) of_warps[warp][pair] = own;
    __syncthreads();
#pragma unroll 1
    for (u32 other = warp + 1; other < min(warp + p.split, blockDim.x / 32); ++other)
        own = {own.x + of_warps[other][pair].x, own.y + of_warps[other][pair].y};
    sums[0] = sums[1] = own.x;
    sums[2] = sums[3] = own.y;
}

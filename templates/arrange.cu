// The pass before wgmma that rewrites tokens of any format as 16-bit values, in the order in which decoding FP4 weights
// is cheapest. Within each step of 128 elements, what meets pair j of word i of the weights' chunk t goes to word 16i +
// 4j + t.

#include "tokens.cuh"

// `arranged` holds packed matrices whose rows are padded with zeros to whole steps.
extern "C" __global__ __launch_bounds__(THREADS) void tilejit_arrange(const __grid_constant__ Product p,
                                                                      uint4 *arranged, u32 blocks_per_matrix) {
    let_next_kernel_start();
    const u32 per_row = 4 * ceil_div(p.k, 128), matrix = blockIdx.x / blocks_per_matrix;
    const u64 index = u64(blockIdx.x % blocks_per_matrix) * THREADS + threadIdx.x;
    const u32 row = index / per_row, step = index % per_row / 4, i = index % 4;
    wait_for_earlier_kernels();
    const TokenReader<> reader(p, matrix);
    if (p.computed_global && blockIdx.x == 0 && threadIdx.x == 0) *p.computed_global = reader.computed_global;
    if (row >= p.m) return;

    TokenReader<>::Loaded loaded[4] = {};
#pragma unroll
    for (int t = 0; t < 4; ++t)
        if (const u32 octet = 16 * step + 4 * t + i; octet < p.k / 8) loaded[t] = reader.load(row, octet);
    TokenPairs pairs[4];
#pragma unroll
    for (int t = 0; t < 4; ++t) pairs[t] = reader.decode(loaded[t]);
    uint4 *to = arranged + 4 * (u64(matrix) * p.m * per_row + index - i);
#pragma unroll
    for (int j = 0; j < 4; ++j)
        to[PREPARED ? 4 * j + i : 4 * i + j] = {pairs[0].planes[0][j], pairs[1].planes[0][j], pairs[2].planes[0][j],
                                                pairs[3].planes[0][j]};
}

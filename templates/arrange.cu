// The pass before wgmma that rewrites tokens of any format as 16-bit values, in the order in which decoding FP4 weights
// is cheapest. Within each step of 128 elements, pair j of octet i of chunk t goes to word 16i + 4j + t.

#include "operands.cuh"

// `arranged` holds packed matrices whose rows are padded with zeros to whole steps.
extern "C" __global__ __launch_bounds__(THREADS) void tilejit_arrange(const __grid_constant__ Product p,
                                                                      uint4 *arranged, u32 blocks_per_matrix) {
    let_next_kernel_start();
    const u32 per_row = 4 * ceil_div(p.k, 128), matrix = blockIdx.x / blocks_per_matrix;
    const u64 index = u64(blockIdx.x % blocks_per_matrix) * THREADS + threadIdx.x;
    const u32 row = index / per_row, step = index % per_row / 4, i = index % 4;
    wait_for_earlier_kernels();
    if (row >= p.m) return;

    const MatrixA a(p.a, matrix);
    Octet<A> loaded[4] = {};
    u32 scales[4] = {};
#pragma unroll
    for (int t = 0; t < 4; ++t) {
        const u32 octet = 16 * step + 4 * t + i;
        if (octet >= p.k / 8) continue;
        loaded[t] = load_octet<A>(a.byte(row, octet * A::BITS));
        scales[t] = a.octet_scale(row, octet);
    }
    TokenPairs pairs[4];
#pragma unroll
    for (int t = 0; t < 4; ++t) pairs[t] = decode_tokens(loaded[t], scales[t]);
    uint4 *to = arranged + 4 * (u64(matrix) * p.m * per_row + index);
#pragma unroll
    for (int j = 0; j < 4; ++j)
        to[j] = {pairs[0].planes[0][j], pairs[1].planes[0][j], pairs[2].planes[0][j], pairs[3].planes[0][j]};
}

// The pass before wgmma that rewrites FP8 tokens in the order of prepared weights: see reorder.cuh. A thread takes a
// chunk.
#include "config.cuh"

#include "product/product_parameters.h"
#include "ptx/sync.cuh"
#include "wgmma/transpose.cuh"

// `reordered` holds packed matrices whose rows are padded with zeros to whole steps.
extern "C" __global__ __launch_bounds__(THREADS) void tilejit_reorder_tokens(const __grid_constant__ tj_product p,
                                                                             uint4 *reordered, u32 per_matrix) {
    let_next_kernel_start();
    const u32 per_row = 4 * ceil_div(p.k, 128), matrix = blockIdx.x / per_matrix;
    const u64 index = u64(blockIdx.x % per_matrix) * THREADS + threadIdx.x;
    const u32 row = index / per_row, chunk = index % per_row, t = chunk % 4;
    const u8 *from = p.a.elements + matrix * p.a.matrix_stride + row * p.a.row_stride + 32 * chunk;
    wait_for_earlier_kernels();

    uint4 front = {}, back = {};
    if (row < p.m && chunk < p.k / 32) {
        front = reinterpret_cast<const uint4 *>(from)[0];
        back = reinterpret_cast<const uint4 *>(from)[1];
    }
    u32 words[2][4];
    words_of_chunk(front, back, words);
    uint4 *step = reordered + 2 * (u64(matrix) * p.m * per_row + index - t);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        transpose_words<1>(words[half], t);
        if (row < p.m) step[4 * half + t] = {words[half][0], words[half][1], words[half][2], words[half][3]};
    }
}

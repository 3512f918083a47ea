// Copies matrices of tokens that lie anywhere into packed rows of whole pieces, which every family can read.
#include "config.cuh"

#include "product/product_parameters.h"
#include "ptx/sync.cuh"

extern "C" __global__ __launch_bounds__(THREADS) void tilejit_realign(const tj_operand from, u32 rows, u32 row_bytes,
                                                                      uint4 *to) {
    let_next_kernel_start();
    const u32 pieces = ceil_div(row_bytes, 16u);
    const u8 *row = from.elements + blockIdx.x / rows * from.matrix_stride + blockIdx.x % rows * from.row_stride;
    wait_for_earlier_kernels();
#pragma unroll 1
    for (u32 piece = threadIdx.x; piece < pieces; piece += THREADS) {
        u32 words[4] = {};
#pragma unroll
        for (u32 i = 0; i < 16; ++i)
            if (16 * piece + i < row_bytes) words[i / 4] |= u32(row[16 * piece + i]) << i % 4 * 8;
        to[u64(blockIdx.x) * pieces + piece] = {words[0], words[1], words[2], words[3]};
    }
}

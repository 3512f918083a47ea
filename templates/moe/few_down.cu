// The second of the two kernels of an expert layer with very few tokens: see one_token.cuh. A block takes a row tile of
// down for all of one token's choices, and so can also weigh and add them, with the arithmetic of combine.cu.

#include "moe/one_token.cuh"

static_assert(!Epilogue::GATED && !Epilogue::HALVES_APART);

template <class T = Out>
INLINE float rounded(float value) {
    if constexpr (T::BITS == 32)
        return value;
    else
        return T::to_float(T::pack(value, 0));
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void tilejit_few_down(const __grid_constant__ Product p,
                                                                          const __grid_constant__ Parameters layer) {
    __shared__ float terms[WARPS][BLOCK_N], weights[WARPS];
    const u32 row_tile = blockIdx.x / layer.m, token = blockIdx.x - row_tile * layer.m;
    const u32 j = warp_index() / p.split, part = warp_index() - j * p.split, choice = token * layer.top_k + j;

    // All but the kernel before has ended, and that writes only a. See wait_for_offsets() for the fence.
    __threadfence();
    const u32 expert = expert_of(layer, token, j);
    const bool skipped = __any_sync(~0u, expert == SKIPPED);
    const float weight = weight_of(layer, token, j);
    const Tile tile = {0, skipped ? 0 : int(expert), int(choice), 1, 0, int(row_tile) * (BLOCK_N / 2)};
    const PairOutput output(p, tile, lane_index() / 4);
    float2 own = {};
    if (!skipped) {
        OneToken product(p, tile, part);
        wait_for_earlier_kernels();
        let_next_kernel_start();
        own = product.multiply(p, choice);
    } else {
        wait_for_earlier_kernels();
        let_next_kernel_start();
    }

    float sums[4];
    float2 results[2];
    add_up_parts(p, own, sums);
    output.finish(p, tile, sums, A::GAIN * B::GAIN, results);
    if (part == 0 && lane_index() % 4 < 2) {
        const int half = lane_index() % 4;
        terms[j][lane_index() / 4 * 2 + half] = skipped ? 0 : rounded(half ? results[0].y : results[0].x);
        if (lane_index() == 0) weights[j] = skipped ? 0 : weight;
    }
    __syncthreads();

    const u32 column = row_tile * BLOCK_N + threadIdx.x;
    if (threadIdx.x >= BLOCK_N || column >= p.n) return;
    float sum = 0;
#pragma unroll 4
    for (u32 i = 0; i < layer.top_k; ++i) sum = __fmaf_rn(weights[i], terms[i][threadIdx.x], sum);
    if (layer.residual) sum += load_one(layer.residual + token * layer.residual_stride + u64(column) * OUT_BYTES);
    store_one(layer.out + token * layer.out_stride + u64(column) * OUT_BYTES, sum);
}

// The first of the two kernels of an expert layer with very few tokens: see one_token.cuh. A block takes a row tile of
// gate_up for one choice, whose number is also its row of the result. Choices come first in the grid, so those that
// share an expert read it at the same time.

#include "moe/one_token.cuh"

extern "C" __global__ __launch_bounds__(THREADS, 1) void tilejit_few_gate_up(const __grid_constant__ Product p,
                                                                             const __grid_constant__ Parameters layer) {
    const u32 row_tile = opaque(blockIdx.x / p.m), choice = blockIdx.x - row_tile * p.m;
    const u32 token = opaque(choice / layer.top_k), part = warp_index();
    wait_for_earlier_kernels();
    let_next_kernel_start();

    const u32 expert = expert_of(layer, token, choice - token * layer.top_k);
    if (row_tile == 0 && threadIdx.x == 0) layer.rows[choice] = expert == SKIPPED ? SKIPPED : choice;
    if (expert == SKIPPED) return;
    const Tile tile = {0, int(expert), int(choice), 1, 0, int(row_tile) * (BLOCK_N / 2)};
    OneToken product(p, tile, part);
    const PairOutput output(p, tile, lane_index() / 4);

    float sums[4];
    add_up_parts(p, product.multiply(p, token), sums);
    if (part == 0) output.store(p, tile, sums, A::GAIN * B::GAIN);
}

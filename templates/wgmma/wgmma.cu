// Hopper's kernel. Tokens are wgmma's operand in shared memory. Weights are its operand in registers, decoded on the
// way there, so they are never written back. A block takes one tile after another, and its producers fetch the next
// while its consumers store the last; or a cluster divides K of a single tile, whose sums then reuse the ring.

#include "wgmma/consume.cuh"
#include "wgmma/elements.cuh"
#include "wgmma/scales.cuh"
#include "wgmma/swapped.cuh"

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_wgmma(const __grid_constant__ Product p,
                                                                              const __grid_constant__ Maps maps,
                                                                              const __grid_constant__ Sharing sharing) {
    extern __shared__ __align__(1024) u8 shared[];
    Pipeline &pipe = *reinterpret_cast<Pipeline *>(shared);
    if (threadIdx.x == 32) {
        if constexpr (!GATHER && !SHRINK) prefetch_map(maps.tokens[p.m < BLOCK_M]);
#pragma unroll
        for (int i = 0; !GATHER && SHRINK && i < HEIGHTS; ++i)
            if (i * HEIGHT_GRAIN < p.m) prefetch_map(maps.tokens[i]);
        prefetch_map(maps.weights[0]);
        prefetch_map(maps.weights[1]);
    }
    if (threadIdx.x == 0) {
        for (Barrier &full : pipe.full) full.init(PRODUCER_ARRIVALS);
        for (Barrier &empty : pipe.empty) empty.init(WARPS);
        if constexpr (SCALES_BY_TMA)
            for (Barrier &arrived : pipe.arrived[0]) arrived.init(1);
        if constexpr (RELAYED)
            for (Barrier &arrived : pipe.arrived[RELAYED]) arrived.init(GATHER ? 32 * ELEMENT_WARPS : 1);
        if constexpr (MAY_BE_WIDE)
            for (int &wide : pipe.wide) wide = 0;
        publish_barriers();
    }
    fill_magnitudes(pipe);
    __syncthreads();
    if (is_another_launchs_turn(p)) return;
    if constexpr (PACKED) wait_for_offsets(p);

    if (const int producer = warp_index() - WARPS; producer >= 0) {
        if constexpr (REGISTERS > 0) shrink_registers<PRODUCER_REGISTERS>();
        if (u32(producer) < ELEMENT_WARPS)
            produce_elements(p, sharing, maps, pipe, producer);
        else if (producer < ELEMENT_WARPS + SCALE_WARPS)
            produce_scales(p, sharing, pipe, producer - ELEMENT_WARPS);
    } else {
        if constexpr (REGISTERS > 0) grow_registers<REGISTERS>();
        if constexpr (SWAP)
            consume_swapped(p, sharing, pipe);
        else
            consume(p, sharing, maps, pipe);
    }
}

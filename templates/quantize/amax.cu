// The first pass for a computed global scale: each block stores the largest magnitude of its tiles, leaving out each
// NaN and infinity, with its block if the format has blocks. All partial maxima are written, so the workspace may hold
// anything.
#include "config.cuh"

#include "quantize/quantize_tile.cuh"

template <class Format>
INLINE u32 finite_amax(const u32 *piece) {
    if constexpr (Format::BLOCK > 0) {
        const u32 amax = amax_of_block<Format>(piece);
        return amax < INFINITY_BITS ? amax : 0;
    } else {
        u32 amax = amax_of<A, TJ_BLOCK_PIECE>(piece);
        if (amax < INFINITY_BITS) return amax;
        amax = 0;
#pragma unroll
        for (int j = 0; j < TJ_BLOCK_PIECE; ++j) {
            const u32 magnitude = __float_as_uint(element_of<A>(piece, j)) & 0x7FFFFFFF;
            if (magnitude < INFINITY_BITS) amax = max(amax, magnitude);
        }
        return amax;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) tilejit_amax(const Parameters p) {
    using Pieces = Share<TJ_BLOCK_PIECE>;
    let_next_kernel_start();
    wait_for_earlier_kernels();

    const u32 rows = p.row_limit ? min(u32(max(*p.row_limit, 0)), p.m) : p.m;
    u32 largest = 0;
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        if (MASKED && !has_valid_rows(p, tile)) continue;
        const Pieces pieces(p, tile);
        u32 words[Pieces::COUNT * Pieces::WORDS];
        pieces.read<false>(MASKED ? valid_rows_of(p, pieces.matrix) : rows, words);
#pragma unroll
        for (int i = 0; i < Pieces::COUNT; ++i) largest = max(largest, finite_amax<To>(words + i * Pieces::WORDS));
    }
    largest = largest_among<THREADS>(largest);

    static_assert(THREADS >= TJ_AMAX_PARTIALS);
    const u32 slot = blockIdx.x + threadIdx.x * gridDim.x;
    if (slot < TJ_AMAX_PARTIALS) p.partial_maxima[slot] = largest;
}

// The pass before wgmma that rewrites tokens of any format as 16-bit values, in the order in which decoding FP4 weights
// is cheapest. Within each step of 128 elements, what meets pair j of word i of the weights' chunk t goes to word
// 16i + 4j + t. For INTERLACED weights tokens keep their own order. A thread takes one octet: with few tokens, the
// product waits for as long as one thread takes.

#include "product/tokens.cuh"
#include "ptx/sync.cuh"
#include "quantize/masked.cuh"
#include "wgmma/transpose.cuh"

INLINE u32 octets_per_row(const Product &p) { return 16 * ceil_div(p.k, 128); }

// The block takes share `share` of a matrix.
INLINE void arrange(const Product &p, uint4 *arranged, u32 matrix, u32 share) {
    const u32 per_row = octets_per_row(p);
    const u64 index = u64(share) * THREADS + threadIdx.x;
    const u32 row = index / per_row, octet = index % per_row;
    wait_for_earlier_kernels();
    const TokenReader<> reader(p, matrix);
    if (p.computed_global && blockIdx.x == 0 && threadIdx.x == 0) *p.computed_global = reader.computed_global;

    TokenReader<>::Loaded loaded = {};
    if (row < p.m && octet < p.k / 8) loaded = reader.load(row, octet);
    const TokenPairs pairs = reader.decode(loaded);

    u32 words[4] = {pairs.planes[0][0], pairs.planes[0][1], pairs.planes[0][2], pairs.planes[0][3]};
    const u32 t = octet / 4 % 4, i = octet % 4;
    if constexpr (!INTERLACED) transpose_words<4>(words, t); // lane 4t + i had four for chunk t, and gets one for each
    uint4 *step = arranged + (u64(matrix) * p.m * per_row + index - octet % 16);
    if (row < p.m) step[SHUFFLED ? octet % 16 : 4 * i + t] = {words[0], words[1], words[2], words[3]};
}

// `arranged` holds packed matrices whose rows are padded with zeros to whole steps.
extern "C" __global__ __launch_bounds__(THREADS) void tilejit_arrange(const __grid_constant__ Product p,
                                                                      uint4 *arranged, u32 per_matrix) {
    let_next_kernel_start();
    const auto has_rows = [&](u32 share) {
        return u64(share % per_matrix) * THREADS <
               u64(counted_rows(p.counts, share / per_matrix, p.m)) * octets_per_row(p);
    };
    for_each_share(p.matrices * per_matrix, has_rows,
                   [&](u32 share) { arrange(p, arranged, share / per_matrix, share % per_matrix); });
}

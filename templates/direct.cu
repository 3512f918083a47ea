// For a few tokens, where reading the weights is all the work. They go from global memory straight to the registers of
// mma.sync, STAGES steps ahead of their use. Tokens are decoded once for the block, BLOCK_K at a time, into shared
// memory. The block's warps divide its rows WARPS_N ways, and K among the rest.

#include "reduce.cuh"
#include "tokens.cuh"
#include "warp_mma.cuh"

constexpr int STEP = 128; // of K: a chunk of 32 elements for each lane of a quad
constexpr int WARPS_K = WARPS / WARPS_N;
constexpr int ROW_TILES = BLOCK_N / 16 / WARPS_N, RUNS = (BLOCK_M + 7) / 8; // of one warp
constexpr int ROUND = BLOCK_K / STEP;

// What meets word i of every chunk of the weights is in row i. The padding keeps both stores and loads free of bank
// conflicts.
struct Token {
    uint4 octets[PLANES][4][BLOCK_K / 32 + 2];
    uint4 padding[4];

    INLINE void store(u32 octet, const TokenPairs &pairs) {
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) {
            const u32 *words = pairs.planes[plane];
            if constexpr (!PREPARED) octets[plane][octet % 4][octet / 4] = {words[0], words[1], words[2], words[3]};
#pragma unroll
            for (int i = 0; i < 4 && PREPARED; ++i) reinterpret_cast<u32 *>(octets[plane][i])[octet] = words[i];
        }
    }
};
static_assert(BLOCK_M * sizeof(Token) <= SHARED_BYTES);

// Decodes `steps` steps of the tile's tokens from step `first` on, with zeros past K.
INLINE void stage_tokens(const Product &p, const Tile &tile, const TokenReader<> &reader, int first, int steps,
                         Token *staged) {
    // Neighbouring threads take neighbouring octets, with a token's rounded up to a power of two.
    constexpr int BATCH = BLOCK_M < 8 || !same_type<Unquantized, void> ? 4 : 8; // loads in flight
    const u32 octets = steps * (STEP / 8), valid = min(octets, p.k / 8 - first * (STEP / 8));
    const u32 shift = 32 - __clz(octets - 1), mask = (1 << shift) - 1, count = tile.tokens << shift;
#pragma unroll 1
    for (u32 start = 32 * warp_index(); start < count; start += BATCH * THREADS) {
        TokenReader<>::Loaded loaded[BATCH] = {};
#pragma unroll
        for (u32 i = 0, at = start + lane_index(); i < BATCH; ++i, at += THREADS)
            if (at < count && (at & mask) < valid)
                loaded[i] = reader.load(tile.first_token + (at >> shift), first * (STEP / 8) + (at & mask));
#pragma unroll
        for (u32 i = 0, warp_at = start; i < BATCH; ++i, warp_at += THREADS) {
            if (warp_at >= count || (warp_at & mask) >= octets) continue;
            const TokenPairs pairs = reader.decode(loaded[i]);
            if (const u32 at = warp_at + lane_index(); at < count && (at & mask) < octets)
                staged[at >> shift].store(at & mask, pairs);
        }
    }
}

// One thread's share of a step: a chunk of each of its rows.
struct Slice {
    static constexpr int LOADS = B::BITS / 4;
    uint4 words[2 * ROW_TILES][LOADS];
    u32 scales[2 * ROW_TILES];

    // Past K it reads the row's last chunk again, which meets the tokens' zeros.
    INLINE void load(const Product &p, const MatrixB (&rows)[2 * ROW_TILES], int step) {
        const u32 chunk = 4 * step + lane_index() % 4, last = u32(p.k) / (32 / LOADS) - 1;
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i) words[r][i] = load_once(rows[r].byte(0, 16 * min(LOADS * chunk + i, last)));
            scales[r] = rows[r].chunk_scales(0, min(chunk, last));
        }
    }

    INLINE void multiply(const Token *const (&tokens)[RUNS], int step_in_round,
                         float (&sums)[ROW_TILES][4 * RUNS]) const {
        u32 multipliers[2 * ROW_TILES], wide = 0;
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r)
            multipliers[r] = B::multipliers<Compute>(scales[r]), wide |= B::wide_bits(multipliers[r]);
        if (B::MAY_BE_WIDE && __any_sync(~0u, wide))
            multiply<B::MAY_BE_WIDE>(multipliers, tokens, step_in_round, sums);
        else
            multiply<false>(multipliers, tokens, step_in_round, sums);
    }

    template <bool WIDE>
    INLINE void multiply(const u32 *multipliers, const Token *const (&tokens)[RUNS], int step_in_round,
                         float (&sums)[ROW_TILES][4 * RUNS]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            TokenPairs pairs[RUNS];
#pragma unroll
            for (int j = 0; j < RUNS * PLANES; ++j) {
                const uint4 v = tokens[j / PLANES]->octets[j % PLANES][i][4 * step_in_round + lane_index() % 4];
                u32 *words = pairs[j / PLANES].planes[j % PLANES];
                words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
            }
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                u32 weights[2][4];
#pragma unroll
                for (int half = 0; half < 2; ++half)
                    decode_weights<WIDE>(&words[2 * r + half][0].x, i, multipliers[2 * r + half], weights[half]);
#pragma unroll
                for (int run = 0; run < RUNS; ++run) multiply_octets(&sums[r][4 * run], weights, pairs[run]);
            }
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_direct(const __grid_constant__ Product p) {
    extern __shared__ Token staged[];
    wait_for_offsets(p);
    Tile tile;
    if (!Scheduler(p).find(cluster_index(), tile)) return;

    const Steps steps(p);
    const MatrixB b(p.b, tile.b_matrix);
    const int pair = warp_index() % WARPS_N * 8 * ROW_TILES + lane_index() / 4, warp_k = warp_index() / WARPS_N;
    MatrixB rows[2 * ROW_TILES];
#pragma unroll
    for (int r = 0; r < 2 * ROW_TILES; ++r) rows[r] = b.from_row(weight_row(p, tile, pair + r / 2 * 8, r % 2));

    if (!p.settled) wait_for_earlier_kernels();
    Slice ring[STAGES];
#pragma unroll
    for (int s = 0; s < STAGES; ++s)
        if (const int step = steps.first + warp_k + s * WARPS_K; step < steps.end) ring[s].load(p, rows, step);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    const TokenReader<> reader(p, tile.a_matrix);
    PairOutput outputs[ROW_TILES];
    make_outputs(p, tile, pair, outputs);
    const Token *tokens[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; ++run) tokens[run] = &staged[min(8 * run + lane_index() / 4, tile.tokens - 1)];
    float sums[ROW_TILES][4 * RUNS] = {};

#pragma unroll 1
    for (int round = steps.first; round < steps.end; round += ROUND) {
        const int end = min(round + ROUND, steps.end);
        if (round > steps.first) __syncthreads();
        stage_tokens(p, tile, reader, round, end - round, staged);
        __syncthreads();
#pragma unroll 1
        for (int lap = round + warp_k; lap < end; lap += STAGES * WARPS_K) {
#pragma unroll
            for (int s = 0; s < STAGES; ++s) {
                const int step = lap + s * WARPS_K;
                if (step >= end) break;
                ring[s].multiply(tokens, step - round, sums);
                if (step + STAGES * WARPS_K < steps.end) ring[s].load(p, rows, step + STAGES * WARPS_K);
            }
        }
    }
    reduce_and_store<WARPS_K>(p, tile, outputs, sums, A::GAIN * B::GAIN * reader.computed_global, staged);
}

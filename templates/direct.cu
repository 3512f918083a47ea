// For a few tokens, where reading the weights is all the work. They go from global memory straight to the registers of
// mma.sync, STAGES steps ahead of their use. Tokens are decoded once for the block, BLOCK_K at a time, into shared
// memory. The block's warps divide its rows WARPS_N ways, and K among the rest.

#include "prefetch.cuh"
#include "reduce.cuh"
#include "warp_mma.cuh"

constexpr int STEP = 128; // of K: a chunk of 32 elements for each lane of a quad
constexpr int WARPS_K = WARPS / WARPS_N;
constexpr int ROW_TILES = BLOCK_N / 16 / WARPS_N, RUNS = (BLOCK_M + 7) / 8; // of one warp
constexpr int ROUND = BLOCK_K / STEP;

// Octet i of every chunk of a token is in row i. The padding keeps both stores and loads free of bank conflicts.
struct Token {
    uint4 octets[PLANES][4][BLOCK_K / 32 + 2];
    uint4 padding[4];
};
static_assert(BLOCK_M * sizeof(Token) <= SHARED_BYTES);

// Decodes `steps` steps of the tile's tokens from step `first` on, with zeros past K.
INLINE void stage_tokens(const Product &p, const Tile &tile, int first, int steps, Token *staged) {
    // A warp takes 32 neighbouring octets of a token, and has BATCH such loads in flight.
    constexpr int BATCH = 8, TOKENS = BLOCK_M < BATCH ? BLOCK_M : BATCH, SPANS = BATCH / TOKENS;
    const MatrixA a(p.a, tile.a_matrix);
    const int octets = steps * (STEP / 8), valid = p.k / 8 - first * (STEP / 8);
#pragma unroll 1
    for (int first_token = 0; first_token < tile.tokens; first_token += TOKENS) {
#pragma unroll 1
        for (int first_octet = threadIdx.x; first_octet < octets; first_octet += SPANS * THREADS) {
            Octet<A> loaded[BATCH] = {};
            u32 scales[BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const int token = first_token + i % TOKENS, octet = first_octet + i / TOKENS * THREADS;
                if (token >= tile.tokens || octet >= min(octets, valid)) continue;
                const u32 row = tile.first_token + token, at = first * (STEP / 8) + octet;
                loaded[i] = load_octet<A>(a.byte(row, at * A::BITS));
                scales[i] = a.octet_scale(row, at);
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const int token = first_token + i % TOKENS, octet = first_octet + i / TOKENS * THREADS;
                if (token >= tile.tokens || octet >= octets) continue;
                const TokenPairs pairs = decode_tokens(loaded[i], scales[i]);
#pragma unroll
                for (int plane = 0; plane < PLANES; ++plane) {
                    const u32 *words = pairs.planes[plane];
                    staged[token].octets[plane][octet % 4][octet / 4] = {words[0], words[1], words[2], words[3]};
                }
            }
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
        u32 multipliers[2 * ROW_TILES];
#pragma unroll
        for (int r = 0; r < 2 * ROW_TILES; ++r) multipliers[r] = B::multipliers<Compute>(scales[r]);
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
                    B::decode<Compute>(reinterpret_cast<const u32 *>(words[2 * r + half]) + i * LOADS,
                                       half_twice(multipliers[2 * r + half], B::BLOCK == 16 && i >= 2), weights[half]);
#pragma unroll
                for (int run = 0; run < RUNS; ++run) multiply_octets(&sums[r][4 * run], weights, pairs[run]);
            }
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_direct(const __grid_constant__ Product p) {
    extern __shared__ Token staged[];
    if constexpr (GROUPED) wait_for_earlier_kernels();
    Tile tile;
    if (!Scheduler(p).find(blockIdx.x / p.split, tile)) return;

    const Steps steps(p, STEP);
    const MatrixB b(p.b, tile.b_matrix);
    const int pair = warp_index() % WARPS_N * 8 * ROW_TILES + lane_index() / 4, warp_k = warp_index() / WARPS_N;
    MatrixB rows[2 * ROW_TILES];
#pragma unroll
    for (int r = 0; r < 2 * ROW_TILES; ++r)
        rows[r] = b.from_row(weight_row(p, tile.first_pair + pair + r / 2 * 8, r % 2));

    // Registers hold too few weights to keep memory busy while the block waits for earlier kernels and for its tokens.
    const auto prefetch_round = [&](int first) {
        if (first >= steps.end) return;
        const int end = min(min(first + ROUND, steps.end) * STEP, p.k);
#pragma unroll 1
        for (int r = lane_index() * WARPS + warp_index(); r < BLOCK_N; r += THREADS)
            prefetch_row(b, weight_row(p, tile.first_pair + r / 2, r % 2), first * STEP, end);
    };
#pragma unroll 1
    for (int round = 0; round < PREFETCH; ++round) prefetch_round(steps.first + round * ROUND);

    if (!p.settled) wait_for_earlier_kernels();
    Slice ring[STAGES];
#pragma unroll
    for (int s = 0; s < STAGES; ++s)
        if (const int step = steps.first + warp_k + s * WARPS_K; step < steps.end) ring[s].load(p, rows, step);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    PairOutput outputs[ROW_TILES];
    make_outputs(p, tile, pair, outputs);
    const Token *tokens[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; ++run) tokens[run] = &staged[min(8 * run + lane_index() / 4, tile.tokens - 1)];
    float sums[ROW_TILES][4 * RUNS] = {};

#pragma unroll 1
    for (int round = steps.first; round < steps.end; round += ROUND) {
        const int end = min(round + ROUND, steps.end);
        if constexpr (PREFETCH > 0) prefetch_round(round + PREFETCH * ROUND);
        if (round > steps.first) __syncthreads();
        stage_tokens(p, tile, round, end - round, staged);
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
    reduce_and_store<WARPS_K>(p, tile, outputs, sums, A::GAIN * B::GAIN, staged);
}

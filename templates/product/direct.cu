// For a few tokens, where reading the weights is all the work. They go from global memory straight to the registers of
// mma.sync, STAGES steps ahead of their use. Tokens are decoded once for the block, BLOCK_K at a time, into shared
// memory, and quantize_a is done on the way. The block's warps divide its rows WARPS_N ways, and K among the rest.

#include "product/reduce.cuh"
#include "product/row_scales.cuh"
#include "product/slice.cuh"
#include "product/staging.cuh"

enum : int { WARPS_K = WARPS / WARPS_N };
enum : int { ROW_TILES = BLOCK_N / 16 / WARPS_N, RUNS = (BLOCK_M + 7) / 8 }; // of one warp
enum : int { ROUND = BLOCK_K / STEP };

// The row scales come last, where the sums do not reach.
enum : bool { FINDS_ROW_SCALES = QUANTIZES && A::ROW_SCALE };
enum : int { ROW_SCALES_AT = SHARED_BYTES - (FINDS_ROW_SCALES ? sizeof(RowScales) : 0) };
static_assert(BLOCK_M * sizeof(Token) + (A::SCALES_SUMS ? sizeof(StepScales) : 0) <= ROW_SCALES_AT);

// A warp's whole share of a round, as far as the registers that the weights and sums leave can hold it.
INLINE constexpr int spans_in_flight() {
    const int share = ceil_div(BLOCK_M * ceil_div(BLOCK_K, 32 * PIECE), WARPS);
    const int slice = 2 * (B::BITS + (ZEROS ? 2 : 1)), sums = 4 * RUNS * (A::SCALES_SUMS || B::SCALES_SUMS ? 2 : 1);
    const int weights_and_sums = ROW_TILES * (slice * STAGES + sums + 16), addresses = 24;
    const int spare = 65536 / (THREADS * RESIDENT) - weights_and_sums - addresses;
    const bool quick_to_decode = !QUANTIZES || (same_type<Unquantized, BF16> && same_type<A, MXFP4>);
    int most = 4 / OCTETS;
    if (spare >= 16 * OCTETS) most = 4;
    if (spare >= 32 * OCTETS && quick_to_decode) most = 8;
    return share < most ? share : most;
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_direct(const __grid_constant__ Product p) {
    extern __shared__ Token staged[];
    wait_for_offsets(p);
    Tile tile;
    if (!Scheduler(p).find(cluster_index(), tile)) {
        wait_for_earlier_kernels(); // later kernels take this one's end for theirs too
        return;
    }

    const KBlocks steps(p);
    const int pair = warp_index() % WARPS_N * 8 * ROW_TILES + lane_index() / 4, warp_k = warp_index() / WARPS_N;
    const SliceRows<ROW_TILES> rows(p, tile, pair);

    // A small product's time is mostly the way from the last wait to the stores, so what can come before it does.
    const auto stager_of = [&](int round) {
        return Stager<spans_in_flight()>(p, tile, round * STEP, min(ROUND, steps.end - round) * STEP);
    };
    auto stager = stager_of(steps.first);
    RowScales &scales = *reinterpret_cast<RowScales *>(reinterpret_cast<u8 *>(staged) + ROW_SCALES_AT);
    if constexpr (FINDS_ROW_SCALES) scales.clear();

    if (!p.settled) wait_for_earlier_kernels();
    Slice<ROW_TILES> ring[STAGES];
#pragma unroll
    for (int s = 0; s < STAGES; ++s)
        if (const int step = steps.first + warp_k + s * WARPS_K; step < steps.end) ring[s].load(p, rows, step);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if constexpr (FINDS_ROW_SCALES) scales.find(p, tile, steps.first * (STEP / 8), steps.end * (STEP / 8));
    stager.request(p, tile);
    __syncwarp(); // or ptxas puts the outputs' loads first

    const TokenReader<> reader(p, tile.a_matrix);
    PairOutput outputs[ROW_TILES];
    make_outputs(p, tile, pair, outputs, scales.stored);
    const Token *tokens[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; ++run) tokens[run] = &staged[min(8 * run + lane_index() / 4, tile.tokens - 1)];
    float sums[ROW_TILES][4 * RUNS] = {};

#pragma unroll 1
    for (int round = steps.first;;) {
        const int end = min(round + ROUND, steps.end);
        stager.finish(p, tile, reader, scales.multipliers, staged);
        __syncthreads();
#pragma unroll 1
        for (int lap = round + warp_k; lap < end; lap += STAGES * WARPS_K) {
#pragma unroll
            for (int s = 0; s < STAGES; ++s) {
                const int step = lap + s * WARPS_K;
                if (step >= end) break;
                ring[s].multiply(StagedStep{tokens, StepScales::after(staged), step - round}, sums);
                if (step + STAGES * WARPS_K < steps.end) ring[s].load(p, rows, step + STAGES * WARPS_K);
            }
        }
        if (end == steps.end) break;
        round = end;
        stager = stager_of(round);
        stager.request(p, tile);
        __syncthreads();
    }

    reduce_and_store<WARPS_K>(p, tile, outputs, sums, A::GAIN * B::GAIN * reader.computed_global, staged);
}

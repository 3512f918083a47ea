// With SWAP, tokens are wgmma's operand in registers, and E4M3 weights its operand in shared memory. A thread then has
// sums for two tokens, where otherwise it has them for a quarter of the tile's. So each step it loads two of the
// tokens' block scales instead of dozens, which would take as much of shared memory's time as the tokens themselves.
//
// A warp has 16 tokens, and all the tile's rows of b in the order of a stage: the first of each pair, then the second.
#pragma once

#include "wgmma/multiply.cuh"
#include "wgmma/turns.cuh"

static_assert(!SWAP || (FOLDED && BLOCK_M == 16 * WARPS && STEPS == 1 && WGMMA_TOKENS == 64));

using SwappedSums = float[1][BLOCK_N / 2];

// Of the tile. The thread's other token is 8 further on.
INLINE int first_own_token() { return threadIdx.x / 32 * 16 + lane_index() / 4; }

// In place of a reader of weights.
struct SwappedReader {
    Quarter quarters[4];

    // What stands for the pair: where the lane's row for load_matrices begins among a stage's tokens, in bytes. The
    // swizzle makes each next quarter one exclusive or away.
    static INLINE int own_place() {
        const u32 token = threadIdx.x / 32 * 16 + lane_index() % 16;
        return opaque(token * 128 + swizzled<128>(token, lane_index() / 16));
    }

    INLINE void load(const Rows &rows) {
        const u8 *tokens = reinterpret_cast<const u8 *>(rows.pipe.tokens[rows.stage]);
#pragma unroll
        for (int i = 0; i < 4; ++i) load_matrices(quarters[i][0], tokens + (rows.pair ^ 32 * i));
    }

    template <bool WIDE>
    INLINE void read(int quarter, Quarter &fragments) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) fragments[0][i] = quarters[quarter][0][i];
    }

    INLINE float factor(int) const { return 1; }
};

// In place of TokenFactors, for the 64 rows of a stage's weights from `first` on.
class SwappedFactors {
  public:
    INLINE SwappedFactors(Pipeline &pipe, int stage, int, int first) {
        const int plane = Epilogue::HALVES_APART ? first / PAIRS : first % PAIRS / 64;
#pragma unroll
        for (int i = 0; i < 2; ++i) factors[i] = factors_of(pipe, stage)[plane][first_own_token() + 8 * i];
    }

    INLINE float add(float sum, float partial, int i, float) const {
        return __fmaf_rn(partial, factors[i / 2 % 2], sum);
    }

  private:
    float factors[2];
};

// Of each run of 8 pairs, lane t of a quad has pairs 2t and 2t + 1. Their results are neighbours in the output.
class SwappedOutput {
  public:
    // The arithmetic is PairOutput's. A warp calls this together.
    INLINE SwappedOutput(const Product &p, const Tile &tile, const SwappedSums &sums, float gain) {
        Column::Terms held[2][ceil_div(int(PAIRS), 32)]; // a lane loads those of one pair in every 32
#pragma unroll
        for (int i = 0; i < 2 * PAIRS / 32; ++i)
            held[i % 2][i / 2] =
                Column(p, tile.b_matrix, weight_row(p, tile, i / 2 * 32 + lane_index(), i % 2)).terms(p);
        const float factor = gain * held[0][0].a_global;
        const bool columns_differ = p.bias.values || p.b_global.values;
#pragma unroll
        for (int i = 0; i < 2 * RUNS; ++i) {
            const int run = i / 2, pair = i % 2;
            float halves[2][2]; // for each token
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                Column::Terms terms = held[half][run / 4];
                if (columns_differ) {
                    const int holder = run % 4 * 8 + lane_index() % 4 * 2 + pair;
                    terms.scale = __shfl_sync(~0u, terms.scale, holder);
                    terms.bias = __shfl_sync(~0u, terms.bias, holder);
                }
#pragma unroll
                for (int token = 0; token < 2; ++token) {
                    const float sum = sums[0][half * PAIRS / 2 + 4 * run + 2 * token + pair];
                    halves[token][half] = __fmaf_rn(sum * factor, terms.scale, terms.bias);
                }
            }
#pragma unroll
            for (int token = 0; token < 2; ++token) {
                const float2 activated = activate_pair(p, halves[token][0], halves[token][1]);
                results[token][run][pair * PER_PAIR] = activated.x;
                if constexpr (PER_PAIR == 2) results[token][run][2 * pair + 1] = activated.y;
            }
        }
    }

    INLINE void store(const Product &p, const Tile &tile) const {
        const int columns = Epilogue::GATED ? p.n / 2 : p.n;
        const int first_column = (tile.first_pair + lane_index() % 4 * 2) * PER_PAIR;
        u8 *const matrix = p.out + tile.a_matrix * p.out_matrix_stride;
        const bool in_pieces = columns % WIDTH == 0 && (u64(matrix) | p.out_row_stride) % sizeof(Piece) == 0;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int token = first_own_token() + 8 * i;
            const int left = token >= tile.foreign && token < tile.tokens ? columns - first_column : 0;
            u8 *const to = matrix + (tile.first_token + token) * p.out_row_stride + i64(first_column) * OUT_BYTES;
            if (in_pieces)
                store_pieces(reinterpret_cast<Piece *>(to), left, results[i]);
            else
                store_singly(to, left, results[i]);
        }
    }

  private:
    enum : int { RUNS = PAIRS / 8, PER_PAIR = Epilogue::GATED ? 1 : 2, WIDTH = 2 * PER_PAIR };
    using OfToken = float[RUNS][WIDTH];

    struct alignas(WIDTH *OUT_BYTES) Piece {
        u32 words[WIDTH * OUT_BYTES / 4];
    };

    OfToken results[2];

    // `left` counts the row's columns from `to` on.
    template <class T = Out>
    static INLINE void store_pieces(Piece *to, int left, const OfToken &values) {
#pragma unroll
        for (int run = 0; run < RUNS; ++run) {
            Piece piece;
#pragma unroll
            for (int i = 0; i < WIDTH * OUT_BYTES / 4; ++i) {
                if constexpr (T::BITS == 32)
                    piece.words[i] = __float_as_uint(values[run][i]);
                else
                    piece.words[i] = T::pack(values[run][2 * i], values[run][2 * i + 1]);
            }
            if (4 * WIDTH * run < left) to[4 * run] = piece;
        }
    }

    static INLINE void store_singly(u8 *to, int left, const OfToken &values) {
#pragma unroll
        for (int i = 0; i < RUNS * WIDTH; ++i)
            if (const int column = i / WIDTH * 4 * WIDTH + i % WIDTH; column < left)
                store_one(to + column * OUT_BYTES, values[i / WIDTH][i % WIDTH]);
    }
};

// In place of consume().
template <class Reader = SwappedReader>
INLINE void consume_swapped(const Product &p, const Sharing &sharing, Pipeline &pipe) {
    const Share share = {Reader::own_place(), 0, wgmma_address(pipe.weights[0])};
    const Scheduler scheduler(p);
    Job job = find_job(p, sharing, scheduler, 0);
    Slot slot;
    Tile tile;
    if (job.exists) tile = find_tile(p, scheduler, job.tile);
    wait_for_earlier_kernels();
    if (!job.exists) return;
    for (u32 turn = 0;; ++turn) {
        SwappedSums sums = {};
        stepwise_until_wide<Reader, SwappedFactors>(pipe, slot, job.steps.first, job.steps.end, share, sums);

        const Jobs jobs(p, sharing, scheduler);
        const Job done = jobs.at(p, turn);
        if (completes_tile(p, sharing, jobs, done, turn, sums))
            SwappedOutput(p, tile, sums, A::GAIN * B::GAIN).store(p, tile);

        job = find_job(p, sharing, scheduler, turn + 1);
        if (!job.exists) return;
        pipe.full[slot.stage].wait(slot.parity);
        tile = pipe.tiles[slot.stage];
    }
}

// The epilogue for the sums of swapped.cuh. Its arithmetic is PairOutput's.
//
// Of each run of 8 pairs, lane t of a quad has pairs 2t and 2t + 1, whose results are neighbours in the output. A store
// takes as long for a short piece of a line as for a longer one. So lanes t and t ^ 1 trade their results of two runs,
// after which the even lane has a piece of the first run, and the odd lane one of the second. Without a gate:
//
//   lane t of a quad    0            1            2              3
//   computes columns    0-3, 16-19   4-7, 20-23   8-11, 24-27    12-15, 28-31
//   stores columns      0-7          16-23        8-15           24-31
#pragma once

#include "wgmma/units.cuh"

using SwappedSums = float[1][BLOCK_N / 2];

// Of the tile. The thread's other token is 8 further on.
INLINE int first_own_token() { return threadIdx.x / 32 * 16 + lane_index() / 4; }

// A warp calls each function together.
class SwappedOutput {
  public:
    // With `in_units`, sums are in the units of expanded rows.
    INLINE SwappedOutput(const Product &p, const Tile &tile, bool in_units) {
#pragma unroll
        for (int i = 0; i < 2 * PAIRS / 32; ++i) {
            const int half = i % 2, pair = i / 2 * 32 + lane_index();
            Column column(p, tile.b_matrix, weight_row(p, tile, pair, half));
            if (in_units) column.set_row_scale(unit_of_row(p.b, weight_index(p, tile, pair, half)));
            held[half][i / 2] = column.terms(p);
        }
    }

    INLINE void store(const Product &p, const Tile &tile, const SwappedSums &sums, float gain) const {
        Results results[RUNS / 2][2];
#pragma unroll
        for (int run = 0; run < RUNS; run += 2) finish(p, sums, gain, run, results[run / 2]);

        const int columns = Epilogue::GATED ? p.n / 2 : p.n, first_column = tile.first_pair * PER_PAIR;
        u8 *const matrix = p.out + tile.a_matrix * p.out_matrix_stride;
        const bool in_pieces = columns % (2 * WIDTH) == 0 && (u64(matrix) | p.out_row_stride) % alignof(Piece) == 0;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int token = first_own_token() + 8 * i;
            const int left = token >= tile.foreign && token < tile.tokens ? columns - first_column : 0;
            u8 *const row = matrix + (tile.first_token + token) * p.out_row_stride + i64(first_column) * OUT_BYTES;
            if (in_pieces) {
#pragma unroll
                for (int run = 0; run < RUNS; run += 2) store_piece(row, left, run, results[run / 2][i]);
            } else {
#pragma unroll
                for (int run = 0; run < RUNS; run += 2) store_singly(row, left, run, results[run / 2][i]);
            }
        }
    }

  private:
    enum : int { RUNS = PAIRS / 8 };
    enum : int { PER_PAIR = Epilogue::GATED ? 1 : 2 }; // columns of the output
    enum : int { WIDTH = 2 * PER_PAIR };               // the columns that a lane computes in a run
    enum : int { WORDS = WIDTH * OUT_BYTES / 4 };      // that hold those

    using Results = float[2][WIDTH]; // of a token in two runs

    struct alignas(WORDS > 1 ? 16 : 8) Piece {
        u32 words[2][WORDS];
    };

    Column::Terms held[2][ceil_div(int(PAIRS), 32)]; // a lane has those of one pair in every 32

    // Of both tokens, from `run` on.
    INLINE void finish(const Product &p, const SwappedSums &sums, float gain, int run, Results (&results)[2]) const {
        constexpr int OWN_PAIRS = 4;
        Column::Terms terms[OWN_PAIRS][2];
        // The lane that holds a pair's terms is the pair's place among 32.
        const auto fetch = [&](float Column::Terms::*term) {
#pragma unroll
            for (int i = 0; i < 2 * OWN_PAIRS; ++i) {
                const int pair = i / 2, holder = (run + pair / 2) % 4 * 8 + lane_index() % 4 * 2 + pair % 2;
                terms[pair][i % 2].*term = __shfl_sync(~0u, held[i % 2][run / 4].*term, holder);
            }
        };
        // A scale or a bias that the call lacks is the same in every column.
#pragma unroll
        for (int i = 0; i < 2 * OWN_PAIRS; ++i) terms[i / 2][i % 2] = held[0][0];
        if (EXPAND || p.b_global.values) fetch(&Column::Terms::scale);
        if (p.bias.values) fetch(&Column::Terms::bias);

        const float factor = gain * held[0][0].a_global;
#pragma unroll
        for (int i = 0; i < 2 * OWN_PAIRS; ++i) {
            const int pair = i / 2, token = i % 2;
            const auto value = [&](int half) {
                const float sum = sums[0][half * PAIRS / 2 + 4 * (run + pair / 2) + 2 * token + pair % 2];
                return terms[pair][half].applied(sum, factor);
            };
            const float2 activated = activate_pair(p, value(0), value(1));
            float *to = results[token][pair / 2] + pair % 2 * PER_PAIR;
            to[0] = activated.x;
            if constexpr (PER_PAIR == 2) to[1] = activated.y;
        }
    }

    // `row` is at the tile's first column, and `left` counts the columns from there on.
    static INLINE void store_piece(u8 *row, int left, int run, const Results &results) {
        const int t = lane_index() % 4, odd = t % 2;
        Piece piece;
#pragma unroll
        for (int i = 0; i < WORDS; ++i) {
            const u32 of_first = packed_word<Out>(results[0], i), of_second = packed_word<Out>(results[1], i);
            const u32 traded = __shfl_xor_sync(~0u, odd ? of_first : of_second, 1);
            piece.words[0][i] = odd ? traded : of_first;
            piece.words[1][i] = odd ? of_second : traded;
        }
        const int column = (4 * (run + odd) + t - odd) * WIDTH;
        if (column < left) *reinterpret_cast<Piece *>(row + column * OUT_BYTES) = piece;
    }

    static INLINE void store_singly(u8 *row, int left, int run, const Results &results) {
#pragma unroll
        for (int i = 0; i < 2 * WIDTH; ++i) {
            const int column = (4 * (run + i / WIDTH) + lane_index() % 4) * WIDTH + i % WIDTH;
            if (column < left) store_one(row + column * OUT_BYTES, results[i / WIDTH][i % WIDTH]);
        }
    }
};

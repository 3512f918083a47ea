// The last kernel of an expert layer: each token's weighted sum of its choices' rows, and then its residual. One thread
// adds all the terms of a column, in the order of the choices, so every run gives the same bits.
#include "config.cuh"

#include "moe/choices.cuh"
#include "ptx/memory.cuh"
#include "ptx/sync.cuh"

enum : int { COLUMNS = TJ_MOE_PIECE * 8 / Out::BITS }; // of a thread
enum : int { BATCH = 8 };                              // choices whose loads are in flight together

union Piece {
    uint4 whole;
    u32 words[4];
    Out::Stored values[COLUMNS];
};

struct Choice {
    int row = -1;
    float weight = 0;

    INLINE Choice(const Parameters &p, u32 token, u32 j) {
        if (j >= p.top_k) return;
        row = p.rows[token * p.top_k + j];
        weight = weight_of(p, token, j);
        if (row < 0) weight = 0;
    }
};

// Adds BATCH of the choices that the warp's lanes hold, from lane `first` on.
INLINE void add(const uint4 *column, u32 pieces, Choice held, int first, float (&sums)[COLUMNS]) {
    Piece terms[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
        const int row = __shfl_sync(~0u, held.row, first + i);
        if (row >= 0) terms[i].whole = load_once(column + u64(row) * pieces);
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
        const float weight = __shfl_sync(~0u, held.weight, first + i);
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) sums[c] = __fmaf_rn(weight, Out::to_float(terms[i].values[c]), sums[c]);
    }
}

INLINE Piece load_piece(const u8 *from) {
    Piece piece;
    if (u64(from) % TJ_MOE_PIECE == 0) {
        piece.whole = *reinterpret_cast<const uint4 *>(from);
    } else {
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) piece.values[i] = reinterpret_cast<const Out::Stored *>(from)[i];
    }
    return piece;
}

INLINE void store(u8 *to, const float (&sums)[COLUMNS]) {
    Piece piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) piece.words[i] = packed_word<Out>(sums, i);
    if (u64(to) % TJ_MOE_PIECE == 0) {
        *reinterpret_cast<uint4 *>(to) = piece.whole;
    } else {
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) reinterpret_cast<Out::Stored *>(to)[i] = piece.values[i];
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 8) void tilejit_combine(const __grid_constant__ Parameters p) {
    let_next_kernel_start();
    const u32 token = blockIdx.x / p.blocks_per_token, pieces = p.k / COLUMNS;
    const u32 piece = blockIdx.x % p.blocks_per_token * THREADS + threadIdx.x;
    const uint4 *column = reinterpret_cast<const uint4 *>(p.wide) + min(piece, pieces - 1);
    wait_for_earlier_kernels();

    float sums[COLUMNS] = {};
#pragma unroll 1
    for (u32 j = 0; j < p.top_k; j += 32) {
        const Choice held(p, token, j + lane_index());
#pragma unroll 1
        for (int lane = 0; lane < min(p.top_k - j, 32u); lane += BATCH) add(column, pieces, held, lane, sums);
    }
    if (piece >= pieces) return;
    if (p.residual) {
        const Piece residual = load_piece(p.residual + token * p.residual_stride + u64(piece) * TJ_MOE_PIECE);
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) sums[c] += Out::to_float(residual.values[c]);
    }
    store(p.out + token * p.out_stride + u64(piece) * TJ_MOE_PIECE, sums);
}

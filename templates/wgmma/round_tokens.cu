// The pass before wgmma that quantizes 16-bit tokens to fp8-row or fp8-group, for a FAST tile or one with REORDER. For
// 4-bit weights it writes each step of 128 in the order that lets lane t of the product take all of their chunk t: see
// ArrangedTableReader and reorder.cuh.
//
// A thread takes pieces of 16 elements, and a team of warps takes a row. Small teams suit many short rows.

#include "product/operands.cuh"
#include "ptx/sync.cuh"
#include "quantize/encode.cuh"
#include "quantize/masked.cuh"
#include "quantize/sources.cuh"
#include "wgmma/transpose.cuh"

static_assert(Unquantized::BITS == 16 && has_elements<A, E4M3> && has_scales<A, F32>);

enum : int { HELD = TJ_HELD_PIECES, STEP_PIECES = 8 };

struct Piece {
    Octet<Unquantized> octets[2];

    INLINE u32 amax() const {
        return max(amax_of<Unquantized, 8>(octets[0].words), amax_of<Unquantized, 8>(octets[1].words));
    }
};

// Past K it is zeros.
INLINE Piece load_piece(const Product &p, const u8 *row, u32 index) {
    if (index >= p.k / 16) return {};
    const u8 *from = row + u64(index) * sizeof(Piece);
    return {{load_octet<Unquantized>(from), load_octet<Unquantized>(from + sizeof(Piece) / 2)}};
}

// A piece meets one piece of 8-bit weights. With 4-bit ones, piece 2t + h of a step is half h of chunk t. Its word q
// meets half h of the weights' word q, and so belongs at word t of the step's piece 2q + h. A warp calls this together.
INLINE uint4 in_order_of_weights(const Piece &piece, float multiplier) {
    const uint2 front = quantize_8<Unquantized>(piece.octets[0].words, multiplier);
    const uint2 back = quantize_8<Unquantized>(piece.octets[1].words, multiplier);
    if constexpr (INTERLACED) // word q has pair q of both octets
        return {permute(front.x, back.x, 0x5410), permute(front.x, back.x, 0x7632), permute(front.y, back.y, 0x5410),
                permute(front.y, back.y, 0x7632)};
    if constexpr (B::BITS == 8) return {front.x, front.y, back.x, back.y};
    u32 words[4] = {front.x, front.y, back.x, back.y};
    if constexpr (SHUFFLED) {
        // Word q has elements 2q, 2q + 8, 2q + 1 and 2q + 9.
        words[0] = permute(front.x, back.x, 0x5140);
        words[1] = permute(front.x, back.x, 0x7362);
        words[2] = permute(front.y, back.y, 0x5140);
        words[3] = permute(front.y, back.y, 0x7362);
    }
    if constexpr (REORDER) {
        // Word q has element 2q + h of each of the chunk's four octets, two of which the neighbour holds.
#pragma unroll
        for (u32 &word : words) word = permute(word, __shfl_xor_sync(~0u, word, 1), lane_index() % 2 ? 0x3276 : 0x5410);
    }
    transpose_words<2>(words, lane_index() / 2 % 4);
    return {words[0], words[1], words[2], words[3]};
}

// The whole block calls this.
INLINE u32 amax_of_team(u32 own, u32 team_warps) {
    __shared__ u32 of_warps[THREADS / 32];
    const u32 warp = threadIdx.x / 32;
    const u32 of_warp = __reduce_max_sync(~0u, own);
    if (lane_index() == 0) of_warps[warp] = of_warp;
    __syncthreads();
    return __reduce_max_sync(~0u, of_warps[(warp & ~(team_warps - 1)) + (lane_index() & (team_warps - 1))]);
}

// The multiplier of the step that piece `at` of a row lies in. Its scale is stored. A warp calls this together.
INLINE float scale_step(const tj_rounded_tokens &out, u32 row, u32 at, const Piece &piece) {
    const Fp8Scale scale = Fp8Quantizer<A, Rule>(1).scale_of(largest_among<STEP_PIECES>(piece.amax()));
    if (at % STEP_PIECES == 0 && at < out.pieces)
        out.scales[(u64(row) * out.pieces + at) / STEP_PIECES] = __uint_as_float(scale.stored);
    return scale.multiplier;
}

// The block takes a row for each of its teams, from `first_row` of all matrices on.
INLINE void round_rows(const Product &p, const tj_rounded_tokens &out, u32 first_row) {
    const u32 team = 32 * out.team_warps, member = threadIdx.x & (team - 1);
    const u32 own_row = first_row + threadIdx.x / team;
    const u32 index = min(own_row, out.rows - 1); // teams past the last row keep the others company
    const MatrixA a(p.a, index / p.m);
    const u32 in_matrix = opaque(index % p.m);
    wait_for_earlier_kernels();
    const u8 *row = a.byte(source_of(out, in_matrix), 0);

    // The first pieces stay in registers. Where a row has one scale, any others are read twice.
    Piece held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i) held[i] = load_piece(p, row, i * team + member);
    RowScale scale = {};
    if constexpr (A::ROW_SCALE) {
        const float bound = p.scale_ub ? *p.scale_ub : __uint_as_float(INFINITY_BITS);
        u32 amax = 0;
#pragma unroll
        for (const Piece &piece : held) amax = max(amax, piece.amax());
#pragma unroll 1
        for (u32 at = HELD * team + member; at < out.pieces; at += team)
            amax = max(amax, load_piece(p, row, at).amax());
        scale = scale_of_row(amax_of_team(amax, out.team_warps), bound);
    }
    if (own_row != index) return;

    if (A::ROW_SCALE && member == 0) out.scales[index] = scale.stored;
    uint4 *to = reinterpret_cast<uint4 *>(out.elements) + u64(index) * out.pieces;
    const auto store = [&](const Piece &piece, u32 first) {
        const float multiplier = A::ROW_SCALE ? scale.multiplier : scale_step(out, index, first + member, piece);
        const uint4 ordered = in_order_of_weights(piece, multiplier);
        if (first + member < out.pieces) to[first + member] = ordered;
    };
#pragma unroll
    for (u32 i = 0; i < HELD; ++i)
        if (i * team < out.pieces) store(held[i], i * team);
#pragma unroll 1
    for (u32 first = HELD * team; first < out.pieces; first += team) store(load_piece(p, row, first + member), first);
}

extern "C" __global__ __launch_bounds__(THREADS) void tilejit_round_tokens(const __grid_constant__ Product p,
                                                                           const tj_rounded_tokens out) {
    let_next_kernel_start();
    const u32 teams = THREADS / 32 / out.team_warps;
    const auto has_rows = [&](u32 share) {
        const u32 matrix = share * teams / p.m, row = share * teams % p.m;
        return row < counted_rows(p.counts, matrix, p.m) || row + teams > p.m; // or it reaches the next matrix
    };
    for_each_share(ceil_div(out.rows, teams), has_rows, [&](u32 share) { round_rows(p, out, share * teams); });
}

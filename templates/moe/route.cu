// The first kernel of an expert layer: a stable counting sort of the choices by expert. It notes each row's token if
// gate_up gathers them, and otherwise copies the token there. A block takes a run of choices, but counts all of them
// itself, so no block needs another's result, and one launch serves any M.
#include "config.cuh"

#include "moe/choices.cuh"
#include "ptx/registers.cuh"
#include "ptx/sync.cuh"

enum : u32 { WARPS = THREADS / 32, EXPERTS_PER_THREAD = TJ_MOE_MOST_EXPERTS / THREADS };

// For each expert, its choices ahead of the block's run, and the rest. The former then becomes its next free row.
__shared__ u32 counts[2][TJ_MOE_MOST_EXPERTS];
__shared__ u32 warp_totals[WARPS];
__shared__ u32 placed[THREADS];

struct Choice {
    u32 token, j;

    // Being opaque keeps a division that is written ahead of the wait for earlier kernels there.
    INLINE Choice(const Parameters &p, u32 number) : token(opaque(number / p.top_k)), j(number - token * p.top_k) {}

    INLINE void advance(const Parameters &p, Choice by) {
        token += by.token;
        j += by.j;
        if (j >= p.top_k) {
            j -= p.top_k;
            ++token;
        }
    }

    // Choices past the last name no expert.
    template <class Id>
    INLINE Id id(const Parameters &p) const {
        return token < p.m ? id_of<Id>(p, token, j) : ~Id(0);
    }
};

template <class Id>
INLINE void count(const Parameters &p, u32 first, Choice choice, Choice step) {
    constexpr int BATCH = 8; // loads in flight
#pragma unroll 1
    for (u32 number = threadIdx.x; choice.token < p.m;) {
        Id ids[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i, choice.advance(p, step)) ids[i] = choice.id<Id>(p);
#pragma unroll
        for (int i = 0; i < BATCH; ++i, number += THREADS)
            if (ids[i] < p.experts) atomicAdd(&counts[number >= first][u32(ids[i])], 1);
    }
}

// The sum of `value` over the block's earlier threads.
INLINE u32 sum_before(u32 value) {
    u32 through = value;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const u32 before = __shfl_up_sync(~0u, through, distance);
        if (lane_index() >= distance) through += before;
    }
    const int warp = warp_index();
    if (lane_index() == 31) warp_totals[warp] = through;
    __syncthreads();
    return __reduce_add_sync(~0u, lane_index() < warp ? warp_totals[lane_index()] : 0) + through - value;
}

INLINE void find_free_rows(const Parameters &p) {
    const u32 first = threadIdx.x * EXPERTS_PER_THREAD;
    u32 totals[EXPERTS_PER_THREAD], sum = 0;
#pragma unroll
    for (u32 i = 0; i < EXPERTS_PER_THREAD; ++i) {
        totals[i] = counts[0][first + i] + counts[1][first + i];
        sum += totals[i];
    }
    u32 offset = sum_before(sum);
    if (blockIdx.x == 0 && threadIdx.x == 0) p.offsets[0] = 0;
#pragma unroll
    for (u32 i = 0; i < EXPERTS_PER_THREAD; ++i) {
        counts[0][first + i] += offset;
        offset += totals[i];
        if (blockIdx.x == 0 && first + i < p.experts) p.offsets[first + i + 1] = offset;
    }
}

// Gives rows to up to THREADS choices. Warps take turns, which keeps the order of an expert's choices.
INLINE void place(const Parameters &p, u32 first, u32 choices) {
    const Choice choice(p, first + threadIdx.x);
    const u32 expert = threadIdx.x < choices ? expert_of(p, choice.token, choice.j) : SKIPPED, warp = warp_index();
#pragma unroll 1
    for (u32 turn = 0; 32 * turn < choices; ++turn) {
        __syncthreads();
        if (turn != warp) continue;
        const u32 peers = __match_any_sync(~0u, expert), rank = __popc(peers & ((1u << lane_index()) - 1));
        const u32 row = expert == SKIPPED ? SKIPPED : counts[0][expert] + rank;
        __syncwarp();
        if (expert != SKIPPED && rank == 0) counts[0][expert] = row + __popc(peers);
        placed[threadIdx.x] = row;
        if (threadIdx.x < choices) p.rows[first + threadIdx.x] = row;
        if (p.sources && row != SKIPPED) p.sources[row] = choice.token;
    }
    __syncthreads();
}

// As much of one choice's token as a warp moves at once. The spans of a run of choices are numbered in order.
class Span {
  public:
    u32 choice; // within the run

    static INLINE u32 per_token(const Parameters &p) { return ceil_div(pieces_per_token(p), 32u * PIECES); }

    INLINE void locate(const Parameters &p, u32 first_choice, u32 number) {
        choice = number / per_token(p);
        first_piece = number % per_token(p) * 32 * PIECES + lane_index();
        token = p.tokens + Choice(p, first_choice + choice).token * p.token_stride;
    }

    INLINE void load(const Parameters &p) {
        if (u64(token) % TJ_MOE_PIECE == 0) {
#pragma unroll
            for (int i = 0; i < PIECES; ++i)
                if (has(p, i)) pieces[i] = reinterpret_cast<const uint4 *>(token)[first_piece + 32 * i];
        } else {
#pragma unroll
            for (int i = 0; i < PIECES; ++i)
                if (has(p, i))
                    pieces[i] = load_halves(reinterpret_cast<const u16 *>(token) + 8 * (first_piece + 32 * i));
        }
    }

    INLINE void store(const Parameters &p, u32 row) const {
        uint4 *to = reinterpret_cast<uint4 *>(p.wide) + u64(row) * pieces_per_token(p) + first_piece;
#pragma unroll
        for (int i = 0; i < PIECES; ++i)
            if (has(p, i)) to[32 * i] = pieces[i];
    }

  private:
    enum : int { PIECES = 4 };

    const u8 *token;
    u32 first_piece;
    uint4 pieces[PIECES];

    static INLINE u32 pieces_per_token(const Parameters &p) { return p.k / (TJ_MOE_PIECE / 2); }
    INLINE bool has(const Parameters &p, int i) const { return first_piece + 32 * i < pieces_per_token(p); }

    static INLINE uint4 load_halves(const u16 *from) {
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = from[2 * i] | u32(from[2 * i + 1]) << 16;
        return {words[0], words[1], words[2], words[3]};
    }
};

extern "C" __global__ __launch_bounds__(THREADS, 2) void tilejit_route(const __grid_constant__ Parameters p) {
    let_next_kernel_start();
    const u32 first = blockIdx.x * p.choices_per_block, end = min(first + p.choices_per_block, p.m * p.top_k);
    const u32 warp = warp_index();
    for (u32 expert = threadIdx.x; expert < TJ_MOE_MOST_EXPERTS; expert += THREADS)
        counts[0][expert] = counts[1][expert] = 0;
    Span span = {};
    span.locate(p, first, warp);
    const Choice own(p, threadIdx.x), step(p, THREADS);
    __syncthreads();
    wait_for_earlier_kernels();

    // With few tokens a warp has only one span, which is on its way during the sort.
    if (!p.sources && first + span.choice < end) span.load(p);
    if (p.id_bytes == 8)
        count<u64>(p, first, own, step);
    else
        count<u32>(p, first, own, step);
    __syncthreads();
    find_free_rows(p);

    bool loaded = true;
#pragma unroll 1
    for (u32 round = first; round < end; round += THREADS) {
        const u32 choices = min(end - round, u32(THREADS));
        place(p, round, choices);
        if (p.sources) continue;
#pragma unroll 1
        for (u32 number = warp; number < choices * Span::per_token(p); number += WARPS, loaded = false) {
            if (!loaded) span.locate(p, round, number);
            const u32 row = placed[span.choice];
            if (row == SKIPPED) continue;
            if (!loaded) span.load(p);
            span.store(p, row);
        }
    }
}

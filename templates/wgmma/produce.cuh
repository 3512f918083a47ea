// The producer warpgroup. One warp drives TMA, which moves tokens and weights as they are stored. Scale rows are too
// narrow for TMA, so the other warps take turns at loading a stage's scales, and decode them on the way.
#pragma once

#include "epilogue.cuh"
#include "wgmma/pipeline.cuh"

// More than STAGES would let a warp run two phases ahead of a barrier.
constexpr int SCALE_WARPS = STAGES < 3 ? STAGES : 3;

struct Maps {
    TensorMap tokens, weights[2]; // the first rows of all pairs, and the second
};

INLINE void produce_elements(const Product &p, const Maps &maps, Pipeline &pipe) {
    const auto load_weights = [&](const Tile &tile, int stage, int k_block) {
        pipe.full[stage].expect(Pipeline::TMA_BYTES);
#pragma unroll
        for (int i = 0; i < 2 * STEPS; ++i)
            load_box(pipe.weights[stage][i / 2][i % 2], maps.weights[i % 2], (k_block * STEPS + i / 2) * WEIGHT_BYTES,
                     tile.first_pair, tile.b_matrix, pipe.full[stage]);
    };
    const auto load_tokens = [&](const Tile &tile, int stage, int k_block) {
        constexpr int BOXES = TOKEN_BYTES / 128;
#pragma unroll
        for (int i = 0; i < STEPS * BOXES; ++i)
            load_box(pipe.tokens[stage][i / BOXES][i % BOXES], maps.tokens, k_block * BLOCK_K + i * (STEP / BOXES),
                     tile.first_token, tile.a_matrix, pipe.full[stage]);
    };

    const bool leader = lane_index() == 0;
    if (leader) prefetch_map(maps.tokens), prefetch_map(maps.weights[0]), prefetch_map(maps.weights[1]);
    const Scheduler scheduler(p);
    const Steps steps(p, BLOCK_K);
    u32 index = blockIdx.x / p.split;
    Tile tile;

    // Settled weights fill the ring while earlier kernels still run.
    int early = 0;
    if (p.settled && scheduler.find(index, tile)) early = min(STAGES, steps.end - steps.first);
#pragma unroll 1
    for (int stage = 0; stage < early && leader; ++stage) load_weights(tile, stage, steps.first + stage);
    wait_for_earlier_kernels();
    let_next_kernel_start();

#pragma unroll 1
    for (Slot slot; scheduler.find(index, tile); index += gridDim.x / p.split) {
#pragma unroll 1
        for (int k_block = steps.first; k_block < steps.end; ++k_block, slot.advance()) {
            pipe.empty[slot.stage].wait(slot.parity ^ 1);
            if (leader && early == 0) load_weights(tile, slot.stage, k_block);
            if (leader) load_tokens(tile, slot.stage, k_block);
            early = max(early - 1, 0);
        }
    }
}

// E4M3 and f16 both hold an E2M1 value as a normal number this many halvings below the reference.
constexpr u32 MAX_DROP = 11;

// From a step's four E8M0 bytes: each block's reference scale, and how many halvings below it the block's own is. The
// reference is the largest of the four, unless they are too far apart.
INLINE FourScales relate_scales(u32 bytes, bool &wide) {
    const u32 even = bytes & 0x00FF00FF, odd = bytes >> 8 & 0x00FF00FF, larger = __vmaxu2(even, odd);
    const u32 tops = max(larger & 0xFF, larger >> 16) * 0x01010101, drops = tops - bytes;
    if (((drops + (0x7F - MAX_DROP) * 0x01010101 | drops) & 0x80808080) == 0) return {tops, drops};
    wide = true;
    return {bytes, 0};
}

// Four scales of a row, in pieces of WIDTH bytes. Past K the last piece repeats: it meets zeros, where padding could
// hold a NaN.
template <int WIDTH>
INLINE u32 load_four_scales(const MatrixB &b, int row, int column, int columns) {
    u32 bytes = 0;
#pragma unroll
    for (int at = 0; at < 4; at += WIDTH) {
        const u8 *from = b.scale(row, min(column + at, columns - WIDTH));
        u32 piece;
        if constexpr (WIDTH == 4)
            asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(piece) : "l"(from));
        else if constexpr (WIDTH == 2)
            asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(piece) : "l"(from));
        else
            asm volatile("ld.global.L2::128B.u8 %0, [%1];" : "=r"(piece) : "l"(from));
        bytes |= piece << 8 * at;
    }
    return bytes;
}

template <int WIDTH, class Format = B>
INLINE void fill_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    // Neighbouring lanes take neighbouring words of a row.
    constexpr int WORDS = STEPS * SCALE_WORDS, ITEMS = BLOCK_N * WORDS / 32;
    constexpr int BATCH = WIDTH == 4 && ITEMS % 16 == 0 ? 16 : WIDTH > 1 && ITEMS % 8 == 0 ? 8 : ITEMS % 4 == 0 ? 4 : 2;
    const MatrixB b(p.b, tile.b_matrix);
    const u32 lane = opaque(lane_index()), word = lane % WORDS, half = lane / WORDS % 2,
              column = 4 * (k_block * WORDS + word);
    bool wide = false;
#pragma unroll 1
    for (int first = lane / WORDS / 2; first < PAIRS; first += BATCH * 16 / WORDS) {
        u32 bytes[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const int pair = first + i * 16 / WORDS;
            bytes[i] =
                load_four_scales<WIDTH>(b, weight_row(p, tile.first_pair + pair, half), column, p.k / Format::BLOCK);
        }
        pipe.empty[slot.stage].wait(slot.parity ^ 1);
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const int pair = first + i * 16 / WORDS;
            FourScales &to = pipe.scales[slot.stage][word / SCALE_WORDS][half][pair * SCALE_WORDS + word % SCALE_WORDS];
            if constexpr (RELATIVE)
                to = relate_scales(bytes[i], wide);
            else
                to = {Format::template multipliers<Compute>(bytes[i]),
                      Format::template multipliers<Compute>(bytes[i] >> 16)};
        }
    }
    if constexpr (RELATIVE) pipe.wide[slot.stage] = __any_sync(~0u, wide);
    __syncwarp();
    if (lane_index() == 0) pipe.full[slot.stage].arrive();
}

template <int WORDS = SCALE_WORDS>
INLINE void produce_scales(const Product &p, Pipeline &pipe, int warp) {
    if constexpr (WORDS > 0) {
        if (!p.settled) wait_for_earlier_kernels();
        const u32 alignment =
            u64(p.b.scales) | p.b.scale_row_stride | p.b.scale_matrix_stride | p.k / (STEP / 4 / WORDS);
        const Scheduler scheduler(p);
        const Steps steps(p, BLOCK_K);
        Slot slot;
        Tile tile;
#pragma unroll 1
        for (u32 index = blockIdx.x / p.split, turn = 0; scheduler.find(index, tile); index += gridDim.x / p.split) {
#pragma unroll 1
            for (int k_block = steps.first; k_block < steps.end; ++k_block, slot.advance()) {
                turn = turn == SCALE_WARPS - 1 ? 0 : turn + 1;
                if (turn != warp) continue;
                if (BScales::RUN >= 4 && alignment % 4 == 0)
                    fill_scales<4>(p, tile, k_block, pipe, slot);
                else if (BScales::RUN >= 2 && alignment % 2 == 0)
                    fill_scales<2>(p, tile, k_block, pipe, slot);
                else
                    fill_scales<1>(p, tile, k_block, pipe, slot);
            }
        }
    }
}

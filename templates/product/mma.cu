// The general kernel, for every shape, stride, layout and alignment. Both operands go to shared memory as they are
// stored, through a ring of cp.async stages, and are decoded on the way to mma.sync.

#include "formats/prepared.cuh"
#include "product/reduce.cuh"
#include "product/warp_mma.cuh"

enum : int { WARPS_M = WARPS / WARPS_N };
enum : int { ROW_TILES = BLOCK_N / 16 / WARPS_N, RUNS = BLOCK_M / 8 / WARPS_M }; // of one warp

// Copies BYTES of a row from `first` on; those past `row_bytes` become zeros. What is not aligned, or is cut by the
// row's end, goes in smaller pieces: no byte outside the row is touched.
template <int BYTES, int RUN, class Address>
INLINE void copy_piece(u8 *to, u32 first, u32 row_bytes, Address address) {
    struct alignas(BYTES) Piece {
        u8 bytes[BYTES];
    };
    if (first >= row_bytes) {
        *reinterpret_cast<Piece *>(to) = {};
        return;
    }
    const u8 *from = address(first);
    if constexpr (BYTES == 1) {
        *to = *from;
    } else if (RUN >= BYTES && u64(from) % BYTES == 0 && row_bytes - first >= BYTES) {
        start_copy<BYTES>(to, from);
    } else {
#pragma unroll(BYTES == 4 ? 4 : 1)
        for (int at = 0; at < BYTES; at += BYTES / 4)
            copy_piece<BYTES / 4, RUN>(to + at, first + at, row_bytes, address);
    }
}

// BLOCK_K of ROWS rows of one operand.
template <class Source, int ROWS>
struct alignas(16) Panel {
    using Format = typename Source::Format;
    enum : int { ROW_BYTES = BLOCK_K * Format::BITS / 8 };
    // A scale that multiplies sums has a word for each SPAN of K, which divides both its block and any BLOCK_K.
    enum : int { SPAN = Format::ANY_GROUP ? 32 : 64, SPANS = BLOCK_K / SPAN };
    enum : int { SCALES = Format::SCALES_SUMS ? 4 * SPANS : Format::BLOCK ? BLOCK_K / Format::BLOCK : 0 }; // bytes
    static_assert(!Format::SCALES_SUMS || Format::BLOCK % SPAN == 0);

    // The padding puts the rows that a warp reads together in different banks.
    u8 elements[ROWS][ROW_BYTES + 4 * Format::BITS];
    u8 scales[ROWS][SCALES + 4];

    // Rows of elements are stored padded to a multiple of `padding`. copy_word(to, row, column) fetches the word of the
    // span that starts at that column of K.
    template <class RowOf, class CopyWord>
    INLINE void fill(const Source &source, int k, int padding, int step, RowOf row_of, CopyWord copy_word) {
#pragma unroll 1
        for (int i = threadIdx.x; i < ROWS * ROW_BYTES / 16; i += THREADS) {
            const int r = i / (ROW_BYTES / 16), at = i % (ROW_BYTES / 16) * 16, row = row_of(r);
            copy_piece<16, Source::Elements::RUN>(&elements[r][at], u32(step) * ROW_BYTES + at,
                                                  ceil_div<u32>(k, padding) * padding / 8 * Format::BITS,
                                                  [&](u32 byte) { return source.byte(row, byte); });
        }
        if constexpr (Format::SCALES_SUMS) {
#pragma unroll 1
            for (int i = threadIdx.x; i < ROWS * SPANS; i += THREADS) {
                u32 *word = reinterpret_cast<u32 *>(scales[i / SPANS]) + i % SPANS;
                const u32 column = u32(step) * BLOCK_K + i % SPANS * SPAN;
                if (column < k)
                    copy_word(word, row_of(i / SPANS), column);
                else
                    *word = 0;
            }
        } else if constexpr (SCALES > 0) {
            constexpr int PIECE = SCALES % 4 ? 1 : 4;
#pragma unroll 1
            for (int i = threadIdx.x; i < ROWS * SCALES / PIECE; i += THREADS) {
                const int r = i / (SCALES / PIECE), at = i % (SCALES / PIECE) * PIECE, row = row_of(r);
                copy_piece<PIECE, Source::Scales::RUN>(&scales[r][at], step * SCALES + at, k / Format::BLOCK,
                                                       [&](u32 column) { return source.block_scale(row, column); });
            }
        }
    }

    INLINE Octet<Format> octet(int row, int index) const {
        return load_octet<Format>(&elements[row][index * Format::BITS]);
    }

    INLINE u32 word(int row, int chunk) const { return reinterpret_cast<const u32 *>(scales[row])[chunk * 32 / SPAN]; }

    // The byte that an octet's decode takes: its scale, or its zero point.
    INLINE u32 scale(int row, int index) const {
        if constexpr (Format::ANY_GROUP)
            return word(row, index / 4) >> 16;
        else if constexpr (SCALES > 0 && !Format::SCALES_SUMS)
            return scales[row][index / (Format::BLOCK / 8)];
        else
            return 0;
    }

    // What multiplies the sum of a chunk.
    INLINE float factor(int row, int chunk) const {
        if constexpr (!Format::SCALES_SUMS)
            return 1;
        else if constexpr (Format::ANY_GROUP)
            return Format::Scale::to_float(word(row, chunk));
        else
            return __uint_as_float(word(row, chunk));
    }
};

struct Stage {
    Panel<MatrixA, BLOCK_M> tokens;
    Panel<MatrixB, BLOCK_N> weights; // the first rows of all pairs, then the second
};
static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES);

template <class Format = A>
INLINE void copy_token_word(const Product &p, const MatrixA &a, u32 *to, u32 row, u32 column) {
    if constexpr (Format::SCALES_SUMS) {
        static_assert(has_scales<Format, F32> && Format::SCALE_ROWS == 1);
        start_copy<4>(to, a.scale(row, 0) + column / Format::BLOCK * p.a_scale_column_stride);
    }
}

// An fp32 scale, or a 16-bit one below its zero point.
template <class Format = B>
INLINE void copy_weight_word(const Product &p, const MatrixB &b, int matrix, u32 *to, u32 row, u32 column) {
    if constexpr (Format::ANY_GROUP) {
        const u32 group = group_of(column);
        const u32 zero = ZEROS ? *zero_point_of(p, matrix, row, group) : u32(Format::Element::USUAL_ZERO);
        *to = *reinterpret_cast<const u16 *>(b.scale(row, 2 * group)) | zero << 16;
    } else if constexpr (Format::SCALES_SUMS) {
        static_assert(has_scales<Format, F32>);
        start_copy<4>(to, b.scale(row / Format::SCALE_ROWS, 4 * (column / Format::BLOCK)));
    }
}

// Adds a chunk's product times its scales. Those of a and b are applied in turn, as in the epilogue.
INLINE void multiply_and_scale(float *sums, const u32 (&weights)[2][4], const TokenPairs &tokens,
                               const float (&weight_factors)[2], const float (&token_factors)[2]) {
    float partial[4] = {};
    multiply_octets(partial, weights, tokens);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = __fmaf_rn(partial[i] * token_factors[i % 2], weight_factors[i / 2], sums[i]);
}

// Piece `index` of 16 bytes.
INLINE uint4 weight_piece(const Stage &stage, int row, int index) {
    return *reinterpret_cast<const uint4 *>(&stage.weights.elements[row][16 * index]);
}

// This kernel does not look for wide scales, so it always decodes in the way that takes any.
template <class Format = B>
INLINE void decode_weight_octet(const Stage &stage, int row, int octet, u32 (&pairs)[4]) {
    const u32 multiplier = low_twice(weight_multipliers<Format>(stage.weights.scale(row, octet)));
    if constexpr (INTERLACED) {
        const uint4 piece = weight_piece(stage, row, octet / 2);
        u32 neighbours[4];
#pragma unroll
        for (int t = 0; t < 4; ++t)
            neighbours[t] = decode_interlaced<true, Format>((&piece.x)[t], octet % 2, multiplier);
        BF16::decode<BF16>(neighbours, 0, pairs); // which only pairs element j with j + 4
    } else if constexpr (SHUFFLED) {
        const u32 word = stored_word(weight_piece(stage, row, octet / 4), octet % 4);
        Format::template decode<Compute>(&word, multiplier, pairs);
    } else {
        Format::template decode<Compute>(stage.weights.octet(row, octet).words, multiplier, pairs);
    }
}

INLINE void multiply_stage(const Stage &stage, int pair, int token, float (&sums)[ROW_TILES][4 * RUNS]) {
#pragma unroll(ROW_TILES *RUNS > 8 ? 1 : 2)
    for (int chunk = 0; chunk < BLOCK_K / 32; ++chunk) {
        const int octet = 4 * chunk + lane_index() % 4;
        u32 weights[ROW_TILES][2][4];
        float weight_factors[ROW_TILES][2];
#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES; ++i) {
            const int row = i % 2 * (BLOCK_N / 2) + pair + i / 2 * 8;
            decode_weight_octet(stage, row, octet, weights[i / 2][i % 2]);
            weight_factors[i / 2][i % 2] = stage.weights.factor(row, chunk);
        }
#pragma unroll
        for (int run = 0; run < RUNS; ++run) {
            const int row = token + 8 * run;
            const TokenPairs tokens = decode_tokens(stage.tokens.octet(row, octet), stage.tokens.scale(row, octet));
            const int summed = row - lane_index() / 4 + lane_index() % 4 * 2; // the first token of this lane's sums
            const float token_factors[2] = {stage.tokens.factor(summed, chunk), stage.tokens.factor(summed + 1, chunk)};
#pragma unroll
            for (int r = 0; r < ROW_TILES; ++r) {
                if constexpr (A::SCALES_SUMS || B::SCALES_SUMS)
                    multiply_and_scale(&sums[r][4 * run], weights[r], tokens, weight_factors[r], token_factors);
                else
                    multiply_octets(&sums[r][4 * run], weights[r], tokens);
            }
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_mma(const __grid_constant__ Product p) {
    extern __shared__ Stage stages[];
    if (is_another_launchs_turn(p)) return;
    wait_for_earlier_kernels();
    let_next_kernel_start();
    Tile tile;
    if (!Scheduler(p).find(cluster_index(), tile)) return;

    const KBlocks k_blocks(p);
    const MatrixA a(p.a, tile.a_matrix);
    const MatrixB b(p.b, tile.b_matrix);
    const int pair = warp_index() % WARPS_N * 8 * ROW_TILES + lane_index() / 4;
    const int warp_token = warp_index() / WARPS_N * 8 * RUNS;
    float sums[ROW_TILES][4 * RUNS] = {};

    // Each turn requests one k-block and multiplies the one that was requested STAGES - 1 turns before.
#pragma unroll 1
    for (int ahead = k_blocks.first; ahead < k_blocks.end + STAGES - 1; ++ahead) {
        __syncthreads();
        if (ahead < k_blocks.end) {
            Stage &stage = stages[ahead % STAGES];
            stage.tokens.fill(
                a, p.k, 1, ahead, [&](int r) { return tile.first_token + min(r, tile.tokens - 1); },
                [&](u32 *to, u32 row, u32 column) { copy_token_word(p, a, to, row, column); });
            stage.weights.fill(
                b, p.k, SHUFFLED ? 32 : 1, ahead,
                [&](int r) { return weight_row(p, tile, r % (BLOCK_N / 2), r / (BLOCK_N / 2)); },
                [&](u32 *to, u32 row, u32 column) { copy_weight_word(p, b, tile.b_matrix, to, row, column); });
        }
        commit_and_wait_for_copies<STAGES - 1>();
        __syncthreads();
        if (const int k_block = ahead - (STAGES - 1); k_block >= k_blocks.first)
            multiply_stage(stages[k_block % STAGES], pair, warp_token + lane_index() / 4, sums);
    }

    tile.first_token += warp_token;
    tile.tokens = min(tile.tokens - warp_token, 8 * RUNS);
    PairOutput outputs[ROW_TILES];
    make_outputs(p, tile, pair, outputs);
    reduce_and_store<1>(p, tile, outputs, sums, A::GAIN * B::GAIN, stages);
}

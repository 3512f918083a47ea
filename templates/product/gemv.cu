// An FP4 matrix times an FP4 vector. Twice an E2M1 value is a small integer, so a table look-up and dp4a give each
// block's exact sum. The vector is a if BLOCK_M is 1, and b otherwise. A block's threads cover BLOCK_K of a row at a
// time, and the rest of its warps take other rows.

#include "formats/prepared.cuh"
#include "product/epilogue.cuh"

static_assert(same_type<A, B> && has_elements<A, E2M1>, "the table of `positives` is E2M1's, for both operands");
static_assert(same_type<Epilogue, NoEpilogue>);

enum : bool { A_IS_VECTOR = BLOCK_M == 1 };
enum : int { BLOCK_ROWS = A_IS_VECTOR ? BLOCK_N : BLOCK_M };
enum : int { WARPS_K = BLOCK_K / 1024, ROWS = BLOCK_ROWS / (WARPS / WARPS_K) }; // ROWS of one thread

template <class First, class Second>
INLINE auto pick_vector(const First &a, const Second &b) {
    if constexpr (A_IS_VECTOR)
        return a;
    else
        return b;
}

// Twice the value of each of the low four nibbles, as bytes; 0 where the nibble is negative, since every byte of the
// table has a clear sign.
INLINE int positives(u32 nibbles) { return permute(0x03020100, 0x0C080604, nibbles); }
INLINE int negatives(u32 nibbles) { return positives(nibbles ^ 0x88888888); }

// A chunk of prepared weights decides the order of K if they are the matrix, and the vector follows.
enum : bool { PREPARED_ORDER = PREPARED && A_IS_VECTOR };

struct Chunk {
    uint4 words;
    u32 scales;

    // The first four are the first 16 elements. Of those, a prepared word has some in its even bytes.
    INLINE u32 four_nibbles(int i) const {
        if constexpr (PREPARED_ORDER) return permute((&words.x)[i % 4], 0, i < 4 ? 0x20 : 0x31);
        return (&words.x)[i / 2] >> i % 2 * 16;
    }

    INLINE Chunk in_matrix_order() const {
        Chunk ordered = *this;
        if constexpr (PREPARED) {
#pragma unroll
            for (int i = 0; i < 4; ++i)
                (&ordered.words.x)[i] = A_IS_VECTOR ? prepared_word(words, i) : stored_word(words, i);
        }
        return ordered;
    }

    // Four times the dot product of the block that starts at element 4 · first.
    INLINE int dot(const int (&vector)[8], int first) const {
        int plus = 0, minus = 0;
#pragma unroll
        for (int i = first; i < first + A::BLOCK / 4; ++i) {
            plus = dot_bytes(positives(four_nibbles(i)), vector[i], plus);
            minus = dot_bytes(negatives(four_nibbles(i)), vector[i], minus);
        }
        return plus - minus;
    }
};

INLINE void multiply_chunks(const Chunk &vector, const Chunk (&rows)[ROWS], float (&sums)[ROWS]) {
    int x[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = __vsub4(positives(vector.four_nibbles(i)), negatives(vector.four_nibbles(i)));
    const float2 vector_scales = A::scales_to_floats(vector.scales);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        const float2 scales = A::scales_to_floats(rows[r].scales);
        float first = vector_scales.x / 4 * scales.x;
        // Two E8M0 scales can overflow together over a block whose products are all zero.
        if constexpr (has_scales<A, E8M0>) first = at_most(first, 0x1p127f);
        sums[r] = __fmaf_rn(first, rows[r].dot(x, 0), sums[r]);
        if constexpr (A::BLOCK == 16) sums[r] = __fmaf_rn(vector_scales.y / 4 * scales.y, rows[r].dot(x, 4), sums[r]);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void tilejit_gemv(const __grid_constant__ Product p) {
    const u32 all_rows = A_IS_VECTOR ? p.n : p.m, tiles = A_IS_VECTOR ? p.tiles_n : p.tiles_m;
    const u32 index = blockIdx.x / tiles, first_row = blockIdx.x % tiles * BLOCK_ROWS;
    const MatrixA a(p.a, index);
    const MatrixB b(p.b, index);
    const auto vector = pick_vector(a, b);
    const auto matrix = pick_vector(b, a);
    const auto row = [&](u32 r) { return min(first_row + r, all_rows - 1); };

    let_next_kernel_start();
    wait_for_earlier_kernels();

    const u32 result_row = row(threadIdx.x);
    const Column column = threadIdx.x < BLOCK_ROWS ? Column(p, index, A_IS_VECTOR ? result_row : 0) : Column();
    const u32 chunks = p.k / 32, team = warp_index() / WARPS_K;
    float sums[ROWS] = {};
#pragma unroll 1
    for (u32 first = threadIdx.x % (BLOCK_K / 32); first < chunks; first += STAGES * BLOCK_K / 32) {
        Chunk vectors[STAGES], rows[STAGES][ROWS];
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            const u32 chunk = min(first + s * BLOCK_K / 32, chunks - 1);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const u32 at = row(team * ROWS + r);
                rows[s][r] = {load_once(matrix.byte(at, 16 * chunk)), matrix.chunk_scales(at, chunk)};
            }
            vectors[s] = {*reinterpret_cast<const uint4 *>(vector.byte(0, 16 * chunk)), vector.chunk_scales(0, chunk)};
        }
#pragma unroll
        for (int s = 0; s < STAGES; ++s)
            if (first + s * BLOCK_K / 32 < chunks) multiply_chunks(vectors[s].in_matrix_order(), rows[s], sums);
    }

    __shared__ float partial[BLOCK_ROWS][WARPS_K];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
        for (int lanes = 16; lanes > 0; lanes /= 2) sums[r] += __shfl_xor_sync(~0u, sums[r], lanes);
        if (lane_index() == 0) partial[team * ROWS + r][threadIdx.x / 32 % WARPS_K] = sums[r];
    }
    __syncthreads();
    if (threadIdx.x >= min(BLOCK_ROWS, all_rows - first_row)) return;
    float sum = 0;
#pragma unroll
    for (const float part : partial[threadIdx.x]) sum += part;
    const auto offset = [&](i64 matrix_stride, i64 row_stride) {
        return index * matrix_stride + result_row * (A_IS_VECTOR ? OUT_BYTES : row_stride);
    };
    const Column::Terms terms = column.terms(p);
    float result = terms.applied(sum, terms.a_global);
    if (RESIDUAL && p.residual)
        result += load_one(p.residual + offset(p.residual_matrix_stride, p.residual_row_stride));
    store_one(p.out + offset(p.out_matrix_stride, p.out_row_stride), result);
}

// From fp32 sums to the output: global scales, bias, activation, residual and rounding.
//
// The tensor cores give a thread two of b's rows. Kernels choose these to be a pair: two neighbouring columns of the
// output, which make one store, or the gate and the up of one column, which meet without leaving the thread.
#pragma once

#include "product/activations.cuh"
#include "product/scheduler.cuh"

// Which of `rows` rows is this half of a pair.
INLINE int row_of_pair(int pair, int half, int rows) {
    return Epilogue::HALVES_APART ? pair + half * (rows / 2) : 2 * pair + half;
}

// Past N a tile reads the last row again, and drops their sums.
INLINE int weight_row(const Product &p, const Tile &tile, int pair, int half) {
    return min(row_of_pair(tile.first_pair + pair, half, p.n), p.n - 1);
}

INLINE u32 peak_of_row(const Product &p, int matrix, int row) { return p.b_peaks[i64(matrix) * p.n + row]; }

// What turns the sums of one row of b into results. It uses none of what it loads until it is applied, so a kernel that
// makes it before its main loop does not wait for memory after it.
class Column {
  public:
    Column() = default;

    INLINE Column(const Product &p, int matrix, int row) : a_global(1), b_global(1), b_row(1), bias_bits(0) {
        if (p.a_global) a_global = *p.a_global;
        if (p.b_global.values) b_global = *value<float>(p.b_global, matrix, row);
        if constexpr (B::ROW_SCALE) b_row = MatrixB(p.b, matrix).row_scale(row);
        if constexpr (ROUNDED) b_row = e8m0_to_float(peak_of_row(p, matrix, row));
        if constexpr (PEAK_UNITS) peak = peak_of_row(p, matrix, row);
        if constexpr (INTERLACED) peak = p.k ? peak_of_row(p, matrix, row) : 0; // an empty row has none
        if (p.bias.values && p.bias_type == TJ_BIAS_F32) bias_bits = *value<u32>(p.bias, matrix, row);
        if (p.bias.values && p.bias_type != TJ_BIAS_F32) bias_bits = *value<u16>(p.bias, matrix, row);
    }

    INLINE void set_row_scale(float scale) { b_row = scale; }

    // sum · unit · a's scales · scale + bias.
    struct Terms {
        float unit; // what 1 stands for in the sum: see PEAK_UNITS
        float a_global, scale, bias;

        // The scales of a and b are applied in turn, since their product may leave fp32's range when the result does
        // not. But a ROUNDED sum is large whatever its operands were, so a's scales alone could make it overflow.
        // Rounding towards zero keeps the product of the scales finite, for a sum of zero.
        INLINE float applied(float sum, float of_a) const {
            return ROUNDED ? __fmaf_rn(sum, __fmul_rz(of_a, scale), bias) : __fmaf_rn(sum * unit * of_a, scale, bias);
        }
    };

    INLINE Terms terms(const Product &p) const {
        const float narrow = p.bias_type == TJ_BIAS_F16 ? F16::to_float(bias_bits) : BF16::to_float(bias_bits);
        const float unit = PEAK_UNITS ? e8m0_to_float(min(peak, u32(HIGHEST_UNIT))) * relative_unit() : 1;
        const float of_row = INTERLACED && peak == E8M0::NAN_BYTE ? e8m0_to_float(E8M0::NAN_BYTE) : b_row;
        return {unit, a_global, of_row * b_global,
                opaque(p.bias_type == TJ_BIAS_F32 ? __uint_as_float(bias_bits) : narrow)};
    }

  private:
    float a_global, b_global, b_row;
    u32 bias_bits, peak;

    template <class T>
    static INLINE const T *value(const tj_per_column &array, int matrix, int row) {
        return reinterpret_cast<const T *>(array.values + matrix * array.matrix_stride + row * array.stride);
    }
};

template <class T = Out>
INLINE void store_one(u8 *to, float value) {
    if constexpr (T::BITS == 32)
        *reinterpret_cast<float *>(to) = value;
    else
        *reinterpret_cast<u16 *>(to) = T::pack(value, 0);
}

INLINE float load_one(const u8 *from) { return Out::to_float(*reinterpret_cast<const Out::Stored *>(from)); }

// A gated pair has one result, which is the first.
template <class E = Epilogue>
INLINE float2 activate_pair(const Product &p, float left, float right) {
    if constexpr (E::GATED)
        return {E::activate(p, left, right), 0};
    else
        return {E::activate(left), E::activate(right)};
}

// What a pair leaves in a row of the output.
enum : int { OUT_BYTES = Out::BITS / 8, PAIR_BYTES = Epilogue::GATED ? OUT_BYTES : 2 * OUT_BYTES };

// `to` is aligned to PAIR_BYTES.
template <class T = Out>
INLINE void store_pair(u8 *to, float2 x) {
    if constexpr (Epilogue::GATED)
        store_one(to, x.x);
    else if constexpr (T::BITS == 32)
        *reinterpret_cast<float2 *>(to) = x;
    else
        *reinterpret_cast<u32 *>(to) = T::pack(x.x, x.y);
}

// In the first row of the tile's matrix.
INLINE const u8 *residual_of(const Product &p, const Tile &tile, int pair) {
    return p.residual + tile.a_matrix * p.residual_matrix_stride + i64(pair) * PAIR_BYTES;
}

// A thread's pair of columns. For each run of 8 tokens the tensor cores give it four sums: the first row's for two
// tokens, then the second's.
class PairOutput {
  public:
    PairOutput() = default;

    // A kernel that quantizes its tokens to fp8-row gives the scales of those in the tile.
    INLINE PairOutput(const Product &p, const Tile &tile, int index, const float *token_scales = nullptr)
        : pair(tile.first_pair + index), own_scales(token_scales) {
#pragma unroll
        for (int half = 0; half < 2; ++half) columns[half] = Column(p, tile.b_matrix, weight_row(p, tile, index, half));
    }

    // The pair's results for each of the thread's tokens, ready to be rounded. A warp calls this together.
    template <int COUNT>
    INLINE void finish(const Product &p, const Tile &tile, const float (&sums)[COUNT], float gain,
                       float2 (&results)[COUNT / 2], int first_run = 0, int run_step = 1) const {
        const Column::Terms left = columns[0].terms(p), right = columns[1].terms(p);
        float factors[ceil_div(COUNT, 16)]; // a lane loads that of one token in every four runs
#pragma unroll
        for (int i = 0; i < ceil_div(COUNT, 16); ++i) {
            const int run = first_run + (4 * i + lane_index() / 8) * run_step;
            factors[i] = gain * row_scale(p, tile, 8 * run + lane_index() % 8) * left.a_global;
        }
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) {
            float factor = factors[i / 8];
            if constexpr (A::ROW_SCALE) factor = __shfl_sync(~0u, factor, i / 2 % 4 * 8 + lane_index() % 4 * 2 + i % 2);
            const float *own = &sums[i / 2 * 4 + i % 2];
            results[i] = activate_pair(p, left.applied(own[0], factor), right.applied(own[2], factor));
        }
        if constexpr (RESIDUAL)
            if (p.residual) add_residual(p, tile, results, first_run, run_step);
    }

    // A warp calls this together, and takes every branch together: otherwise ptxas gives up uniform registers in a loop
    // around it.
    template <int COUNT>
    INLINE void store(const Product &p, const Tile &tile, const float (&sums)[COUNT], float gain, int first_run = 0,
                      int run_step = 1) const {
        float2 results[COUNT / 2];
        finish(p, tile, sums, gain, results, first_run, run_step);

        const int first = 8 * first_run + lane_index() % 4 * 2; // of this thread's tokens
        const int tokens = 2 * pair < p.n ? tile.tokens - first : 0;
        const int foreign = tile.foreign - first;
        u8 *out = p.out + tile.a_matrix * p.out_matrix_stride + (tile.first_token + first) * p.out_row_stride +
                  i64(pair) * PAIR_BYTES;
        const bool whole = 2 * pair + 1 < p.n;
        if (Epilogue::GATED ||
            __all_sync(~0u, (whole || tokens <= 0) && (u64(out) | p.out_row_stride) % PAIR_BYTES == 0)) {
            for_each_token(out, p.out_row_stride, 8 * run_step, foreign, tokens, results,
                           [](u8 *to, float2 x) { store_pair(to, x); });
        } else {
            for_each_token(out, p.out_row_stride, 8 * run_step, foreign, tokens, results, [whole](u8 *to, float2 x) {
                store_one(to, x.x);
                if (whole) store_one(to + OUT_BYTES, x.y);
            });
        }
    }

  private:
    int pair;
    const float *own_scales;
    Column columns[2];

    template <int COUNT, class Write>
    static INLINE void for_each_token(u8 *out, i64 stride, int step, int foreign, int tokens,
                                      const float2 (&results)[COUNT], Write write) {
        tokens = opaque(tokens);
        stride = opaque(stride);
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            if (const int token = i / 2 * step + i % 2; token < tokens && (!PACKED || token >= foreign))
                write(out, results[i]);
            out += i % 2 ? (step - 1) * stride : stride;
        }
    }

    // A thread loads all its share before it stores any, so the loads overlap even where the residual is the output.
    // Past the tile's tokens and past N it loads the last again.
    template <int COUNT>
    INLINE void add_residual(const Product &p, const Tile &tile, float2 (&results)[COUNT], int first_run,
                             int run_step) const {
        const u8 *left = residual_of(p, tile, min(pair, (p.n - 1) / 2));
        const u32 to_right = 2 * pair + 1 < p.n ? OUT_BYTES : 0;
        const int first = tile.first_token + 8 * first_run + opaque(lane_index()) % 4 * 2;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            // Leaving early also keeps ptxas from putting more loads in flight than there are registers.
            if (i > 0 && i % 8 == 0 && 8 * (first_run + i / 2 * run_step) >= opaque(tile.tokens)) return;
            const u32 token = min(first + i / 2 * 8 * run_step + i % 2, tile.first_token + tile.tokens - 1);
            const u8 *from = left + token * p.residual_row_stride;
            results[i].x = __fadd_rn(results[i].x, load_one(from));
            if constexpr (!Epilogue::GATED) results[i].y = __fadd_rn(results[i].y, load_one(from + to_right));
        }
    }

    INLINE float row_scale(const Product &p, const Tile &tile, int token) const {
        if constexpr (!A::ROW_SCALE) return 1;
        token = min(token, tile.tokens - 1);
        if constexpr (!same_type<Unquantized, void>) return own_scales[token];
        return MatrixA(p.a, tile.a_matrix).row_scale(row_of_token(p, tile.first_token + token));
    }
};

// The computing warps ask for a tile's residual before their main loop, so that it is in the L2 afterwards.
INLINE void prefetch_residual(const Product &p, const Tile &tile) {
    if (!RESIDUAL || !p.residual) return;
    constexpr int LINE = 128, LINES = ceil_div(BLOCK_N / 2 * PAIR_BYTES, LINE); // to a token
#pragma unroll 1
    for (int i = opaque(threadIdx.x); i < tile.tokens * LINES; i += 32 * WARPS) {
        const int pair = min(tile.first_pair + i % LINES * (LINE / PAIR_BYTES), (p.n - 1) / 2);
        prefetch_to_l2(residual_of(p, tile, pair) + (tile.first_token + i / LINES) * p.residual_row_stride);
    }
}

// A thread's pairs are eight apart, from the tile's pair `first` on.
template <int COUNT>
INLINE void make_outputs(const Product &p, const Tile &tile, int first, PairOutput (&outputs)[COUNT],
                         const float *token_scales = nullptr) {
#pragma unroll
    for (int r = 0; r < COUNT; ++r) outputs[r] = PairOutput(p, tile, first + 8 * r, token_scales);
}

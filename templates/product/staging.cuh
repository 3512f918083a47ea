// How the warps of `direct` share the work of bringing a round of tokens into shared memory.
//
// A lane takes a piece of a token, and a warp a span of 32 pieces. A round is a table of spans: tokens by their place
// along K. Each warp walks in a straight line along the table's longer side, so every address is the last plus a
// stride.
#pragma once

#include "product/slice.cuh"
#include "product/tokens.cuh"

// Rounding shares a scale's arithmetic between two octets. With more, a warp's loads would be too far apart for the L1.
enum : bool { QUANTIZES = !same_type<Unquantized, void> };
enum : int { OCTETS = QUANTIZES ? 2 : 1, PIECE = 8 * OCTETS };

// What meets word i of every chunk of the weights is in row i. The padding keeps both stores and loads free of bank
// conflicts.
struct Token {
    using Row = uint4[BLOCK_K / 32 + 2];
    Row octets[PLANES][4];
    uint4 padding[4];

    // In bytes. Spans are evenly spaced.
    static INLINE u32 place_of(u32 piece) {
        constexpr u32 TO_A_CHUNK = 4 / OCTETS;
        return SHUFFLED ? piece * 4 * OCTETS : piece % TO_A_CHUNK * OCTETS * sizeof(Row) + piece / TO_A_CHUNK * 16;
    }

    // What meets part i of this lane's chunk in a step of the round.
    INLINE TokenPairs meeting_part(int step, int i) const {
        TokenPairs pairs;
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) {
            const uint4 words = octets[plane][i][4 * step + lane_index() % 4];
#pragma unroll
            for (int j = 0; j < 4; ++j) pairs.planes[plane][j] = (&words.x)[j];
        }
        return pairs;
    }

    static INLINE void store(u8 *place, const TokenPairs (&pairs)[OCTETS]) {
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane, place += 4 * sizeof(Row)) {
#pragma unroll
            for (int i = 0; i < (SHUFFLED ? 4 : OCTETS); ++i) {
                constexpr int COUNT = SHUFFLED ? OCTETS : 4;
                struct alignas(4 * COUNT) Words {
                    u32 at[COUNT];
                } words;
#pragma unroll
                for (int j = 0; j < COUNT; ++j) words.at[j] = pairs[SHUFFLED ? j : i].planes[plane][SHUFFLED ? i : j];
                *reinterpret_cast<Words *>(place + i * sizeof(Row)) = words;
            }
        }
    }
};

// The scales of a that multiply sums, for each step of a round. They follow the tokens.
struct StepScales {
    enum : int { TOKENS = BLOCK_M > 1 ? BLOCK_M : 2 };
    alignas(8) float at[BLOCK_K / STEP][TOKENS];

    static INLINE StepScales &after(Token *staged) { return *reinterpret_cast<StepScales *>(staged + BLOCK_M); }
};

// One step of a round, as a Slice takes it.
struct StagedStep {
    const Token *const *tokens; // the one that this lane brings to each run
    const StepScales &step_scales;
    int step;

    INLINE TokenPairs meeting_part(int run, int i) const { return tokens[run]->meeting_part(step, i); }

    // Tokens past the tile's get any scale, and their sums are dropped.
    INLINE float2 scales(int run) const {
        const u32 first = 8 * run + u32(lane_index()) % 4 * 2 % StepScales::TOKENS;
        return *reinterpret_cast<const float2 *>(&step_scales.at[step][first]);
    }
};

INLINE constexpr int floor_log2(int x) { return x > 1 ? 1 + floor_log2(x / 2) : 0; }

// One warp's way through a round of `elements` from element `first` of K on, SPANS spans at a time. Past K it stages
// zeros.
template <int SPANS>
class Stager {
  public:
    // This reads no memory.
    INLINE Stager(const Product &p, const Tile &tile, u32 first, u32 elements)
        : first_octet(first / 8), stored_pieces(min(elements, p.k - first) / PIECE) {
        const u32 spans = ceil_div(elements, 32u * PIECE), tokens = BLOCK_M == 1 ? 1 : tile.tokens, warp = warp_index();
        along_k = BLOCK_M == 1 || spans > tokens;
        lines = along_k ? tokens : spans;
        length = along_k ? spans : tokens;
        // Where there are fewer lines than warps, 2^shift warps take turns at the spans of each.
        shift = max(floor_log2(WARPS) - (32 - __clz(lines - 1)), 0);
        line = warp >> shift;
        position = warp - (line << shift);
        aim(p, tile);
    }

    INLINE void request(const Product &p, const Tile &tile) {
        const MatrixA a(p.a, tile.a_matrix);
        const u8 *address = from;
#pragma unroll
        for (int i = 0; i < SPANS; ++i, address = opaque(address + from_step)) {
            __builtin_assume(__isGlobal(address));
#pragma unroll
            for (int j = 0; j < OCTETS; ++j) {
                loaded[i][j] = {};
                if (i >= loads) continue;
                loaded[i][j].octet = load_octet<Stored>(address + j * Stored::BITS);
                if constexpr (!QUANTIZES)
                    loaded[i][j].scale =
                        load_token_scale<Stored>(p, a, tile.first_token + token(i), first_octet + piece(i));
            }
        }
    }

    // Stages what has been requested, and then the rest. `multipliers` are the tokens', for rounding to fp8-row.
    INLINE void finish(const Product &p, const Tile &tile, const TokenReader<> &reader, const float *multipliers,
                       Token *staged) {
#pragma unroll 1
        for (;;) {
            u32 place = opaque(shared_address(staged + token(0)) + Token::place_of(piece(0)));
            const u32 place_step = (along_k ? Token::place_of(32) : u32(sizeof(Token))) << shift;
#pragma unroll
            for (int i = 0; i < SPANS; ++i, place += place_step) {
                if (i >= count) break;
                if (QUANTIZES && A::ROW_SCALE && i < loads) loaded[i][0].scale = __float_as_uint(multipliers[token(i)]);
                TokenPairs pairs[OCTETS];
                const float scale = reader.decode(loaded[i], pairs);
                if (BLOCK_K % (32 * PIECE) == 0 || piece(i) < BLOCK_K / PIECE) {
                    Token::store(static_cast<u8 *>(__cvta_shared_to_generic(place)), pairs);
                    if (A::SCALES_SUMS && lane_index() % (STEP / PIECE) == 0)
                        StepScales::after(staged).at[piece(i) / (STEP / PIECE)][token(i)] = scale;
                }
            }
            position += SPANS << shift;
            if (position >= length) {
                position = 0;
                line += WARPS; // warps that take turns have no second line
            }
            if (line >= lines) break;
            aim(p, tile);
            request(p, tile);
        }
    }

  private:
    using Stored = TokenReader<>::Stored;

    u32 first_octet, stored_pieces;
    bool along_k;
    u32 lines, length, shift;
    u32 line, position;

    // Of the spans from `position` on: how many the warp has, and how many of them this lane loads.
    int count, loads;
    const u8 *from;
    i64 from_step;
    TokenReader<>::Loaded loaded[SPANS][OCTETS];

    INLINE u32 token(int i) const { return along_k ? line : position + (i << shift); }
    INLINE u32 piece(int i) const { return 32 * (along_k ? position + (i << shift) : line) + lane_index(); }

    INLINE int turns_before(u32 end) const { return int(end - position + (1 << shift) - 1) >> shift; }

    INLINE int loads_among(u32 stored_spans) const {
        if (line >= lines) return 0;
        if (along_k) return turns_before(stored_spans);
        return line < stored_spans ? count : 0;
    }

    // `opaque` keeps this work where it is called, instead of repeated at each load.
    INLINE void aim(const Product &p, const Tile &tile) {
        count = line < lines ? turns_before(length) : 0;
        const u32 stored_spans = (stored_pieces + 31 - lane_index()) / 32; // those with a piece for this lane
        loads = opaque(loads_among(stored_spans));
        const MatrixA a(p.a, tile.a_matrix);
        from = opaque(a.byte(tile.first_token + token(0), (first_octet + OCTETS * piece(0)) * Stored::BITS));
        from_step = opaque((along_k ? 32 * OCTETS * Stored::BITS : a.row_stride) << shift);
    }
};

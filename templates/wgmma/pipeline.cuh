// The ring of stages in shared memory, which producers fill and consumers multiply. The host must know its size, so it
// gives the constants that are no tile keys, such as STEPWISE and SCALE_WORDS: see src/codegen/families/wgmma_shape.h.
#pragma once

#include "product/epilogue.cuh"
#include "ptx/tma.cuh"
#include "wgmma/heights.cuh"
#include "wgmma/jobs.cuh"

enum : int { STEP = 128 };             // elements of K
enum : int { STEPS = BLOCK_K / STEP }; // in a stage
enum : int { PAIRS = BLOCK_N / 2 };    // of rows of b: see epilogue.cuh
enum : int { WEIGHT_BYTES = STEP * B::BITS / 8, TOKEN_BYTES = STEP * Compute::BITS / 8 }; // of a row in a step

static_assert(ARRANGE || same_type<A::Element, Compute>,
              "tokens that no pass has rewritten are multiplied as they are");

// TMA moves weights in boxes of up to 128 bytes to a row, and swizzles over that width.
enum : int { BOX_STEPS = WEIGHT_BYTES == 64 && STEPS > 1 ? 2 : 1, BOX_BYTES = BOX_STEPS * WEIGHT_BYTES };

// Where TMA keeps piece `index` of 16 bytes in a row of a box that is WIDTH bytes wide.
template <int WIDTH>
INLINE u32 swizzled(u32 row, u32 index) {
    return 16 * (index ^ (WIDTH == 128 ? row % 8 : row / 2 % 4));
}

// Types without the range of mxfp4's scales hold weights relative to a reference scale: see relative.cuh.
enum : bool { RELATIVE = has_scales<B, E8M0> && !same_type<Compute, BF16> && !ROUNDED };
enum : bool { READS_PEAKS = ROUNDED || PEAK_UNITS };
enum : bool { MAY_BE_WIDE = (B::MAY_BE_WIDE || (B::ANY_GROUP && !STEPWISE)) && !ROUNDED };

// Block scales in fp32 multiply each step's sums. Those of b are ROW_FACTORS, unless they are FOLDED into the tokens':
// see token_factors.cuh. So are int4's in a STEPWISE tile.
enum : bool { TOKEN_FACTORS = A::SCALES_SUMS };
enum : bool { ROW_FACTORS = B::SCALES_SUMS && STEPWISE && !FOLDED };
enum : bool { BYTE_SCALES = B::BLOCK > 0 && B::SCALE_BYTES == 1, SCALES_BY_TMA = BYTE_SCALES && PREPARED };

// mxfp4 tokens in E4M3 are relative to the largest scale of their row: see fp8_rows.cuh.
enum : bool { TOKEN_UNITS = has_scales<A, E8M0> && same_type<Compute, E4M3> };
static_assert(!RELATIVE || same_type<B, MXFP4>, "relate_scales and RelativeReader take E2M1, in blocks of 32");
static_assert(!TOKEN_UNITS || same_type<A, MXFP4>, "as does fp8_rows.cuh");

// What the producers make of four scale bytes: four multipliers, or references and drops as in relative.cuh. Wider
// scales use the same room: see group_scales.cuh.
using FourScales = uint2;

// A row has SCALE_WORDS FourScales in a step.
enum : int { STAGE_WORDS = STEPS * SCALE_WORDS, SCALE_SLOTS = (STAGE_WORDS + 1) / 2 };

// A stage's scales have their rows in the order of b's.
INLINE int scale_row(int pair, int half) { return row_of_pair(pair, half, BLOCK_N); }

INLINE int weight_row_at(const Product &p, const Tile &tile, u32 row) {
    return Epilogue::HALVES_APART ? weight_row(p, tile, row % PAIRS, row / PAIRS)
                                  : min(2 * tile.first_pair + int(row), p.n - 1);
}

enum : int { ROW_TILES = BLOCK_N / 16 / WARPS_N }; // of 16 rows, to a consumer warp
enum : int { OUT_BOX_BYTES = 32 * ROW_TILES * PAIR_BYTES < 128 ? 64 : 128 };

// Tokens that the producers of scales pass on: to reorder them, or to put a fence between gathering them and wgmma.
enum : bool { REORDERS_IN_STAGE = REORDER && !ARRANGE, RELAYED = REORDERS_IN_STAGE || GATHER };

struct Maps {
    TensorMap weights[2]; // the first rows of all pairs, and the second
    TensorMap out;
    TensorMap tokens[SHRINK ? HEIGHTS : 2]; // see TokenBox
};

// The tokens that TMA copies for a tile, and the map that has a box of as many. With SHRINK there is one for each
// height. Otherwise there is one for BLOCK_M rows, and one for the rows that M leaves over. The rest of a stage's
// tokens stay as they are, and reach only sums that are never stored.
struct TokenBox {
    int map, rows;

    INLINE TokenBox(const Product &p, const Tile &tile) {
        if constexpr (SHRINK) {
            map = height_index(tile.tokens);
            rows = min(height_for(tile.tokens), p.m);
        } else {
            map = p.m - (PACKED ? 0 : tile.first_token) < BLOCK_M;
            rows = map ? u32(p.m) % BLOCK_M : BLOCK_M;
        }
    }
};

// An array that a kernel does not need keeps one element, since C++ has no empty ones.
enum : int { RESULT_BOXES = STAGED ? PAIRS * PAIR_BYTES / OUT_BOX_BYTES : 1, RESULT_ROWS = STAGED ? BLOCK_M : 1 };
enum : int { SCALE_PLANES = SCALE_SLOTS ? SCALE_SLOTS : 1, SCALE_ROWS = SCALE_SLOTS ? BLOCK_N : 1 };

struct Pipeline {
    u8 tokens[STAGES][STEPS][TOKEN_BYTES / 128][BLOCK_M][128];
    u8 weights[STAGES][STEPS / BOX_STEPS][2][PAIRS][BOX_BYTES];
    u8 results[RESULT_BOXES][RESULT_ROWS][OUT_BOX_BYTES]; // see staged_output.cuh
    FourScales scales[STAGES][SCALE_PLANES][SCALE_ROWS][2];
    Barrier full[STAGES], empty[STAGES];
    Barrier arrived[1 + RELAYED][STAGES]; // what has yet to pass through the producers of scales
    Tile tiles[STAGES];                   // where a stage is the first of its job
    int wide_rows[STAGES];                // likewise: whether the tile has any
    int wide[STAGES];                     // some scale of the stage is outside the range of the quick way to decode

    INLINE Barrier &scales_barrier(int stage) { return arrived[0][stage]; } // for prepared ones
    INLINE Barrier &tokens_barrier(int stage) { return RELAYED ? arrived[RELAYED][stage] : full[stage]; }
};
static_assert(sizeof(Pipeline) <= SHARED_BYTES);

// The producers that ELEMENT_WARPS leave. More than STAGES would let a warp run two phases ahead of a barrier.
enum : int { SCALE_WARPS = STAGES < 4 - ELEMENT_WARPS ? STAGES : 4 - ELEMENT_WARPS };

// A stage is full when TMA has delivered it, and the warps that work on its scales have arrived.
enum : int { SCALE_ARRIVALS = SCALES_BY_TMA ? SCALE_WARPS : SCALE_WORDS > 0 || TOKEN_FACTORS || RELAYED };
enum : int { PRODUCER_ARRIVALS = 1 + SCALE_ARRIVALS };

// TMA is slow to fetch rows past M, so a group's tile that would reach there starts earlier.
INLINE Tile find_tile(const Product &p, const Scheduler &scheduler, u32 index) {
    Tile tile = scheduler.tile_at<HEIGHT_GRAIN>(index);
    if constexpr (PACKED && !GATHER) {
        tile.foreign = max(tile.first_token - max(p.m - height_for(tile.tokens), 0), 0);
        tile.first_token -= tile.foreign;
        tile.tokens += tile.foreign;
    }
    return tile;
}

// A place in the ring. Every role walks all of it.
struct Slot {
    int stage = 0, parity = 0;

    INLINE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
};

// How a producer warp decodes a stage's weight scales of one byte. Prepared ones arrive through TMA. The rows of the
// other layouts are too narrow for it, so there the warp loads them itself.
#pragma once

#include "wgmma/group_scales.cuh"
#include "wgmma/relative.cuh"

enum : int { STAGE_SCALES = 4 * STAGE_WORDS }; // of a row

template <class Format>
INLINE FourScales decode_scales(u32 bytes, u32 peak, u32 &wide) {
    if constexpr (ROUNDED) {
        return {Format::over_peak(bytes, peak), Format::over_peak(bytes >> 16, peak)};
    } else if constexpr (PEAK_UNITS) {
        return relate_to_peak(bytes, peak, wide);
    } else if constexpr (RELATIVE) {
        return relate_scales(bytes, wide);
    } else {
        const FourScales four = {weight_multipliers<Format>(bytes), weight_multipliers<Format>(bytes >> 16)};
        wide |= Format::wide_bits(four.x) | Format::wide_bits(four.y);
        return four;
    }
}

// The same for several words. The warp calls it together.
template <class Format, int WORDS>
INLINE void decode_words(const u32 (&words)[WORDS], u32 peak, u32 &wide, FourScales (&decoded)[WORDS]) {
    if constexpr (same_type<Format, NVFP4> && same_type<Compute, BF16>) {
        u32 unusual = 0;
#pragma unroll
        for (const u32 word : words) unusual |= Format::unusual_bits(word);
        if (!__any_sync(~0u, unusual & 0x80808080)) {
#pragma unroll
            for (int i = 0; i < WORDS; ++i) decoded[i] = Format::usual_bf16_multipliers(words[i]);
            return;
        }
    } else if constexpr (PEAK_UNITS) {
        u32 unusual = 0;
#pragma unroll
        for (int i = 0; i < WORDS; ++i) decoded[i] = relate_usual_to_peak(words[i], peak, unusual);
        if (!__any_sync(~0u, unusual)) return;
    }
#pragma unroll
    for (int i = 0; i < WORDS; ++i) decoded[i] = decode_scales<Format>(words[i], peak, wide);
}

// ---- Scales as a checkpoint stores them ----

// An item is four or more scales of a row, read in pieces of WIDTH bytes. Past K the last piece repeats: it meets
// zeros, where padding could hold a NaN. The rest of the line holds the next stages' scales.
template <int WIDTH, int WORDS>
INLINE void load_item(const MatrixB &b, int row, int column, int columns, u32 (&words)[WORDS]) {
#pragma unroll
    for (int at = 0; at < 4; at += WIDTH) {
        u32 piece;
        load_with_line<WIDTH>(b.scale(row, min(column + at, columns - WIDTH)), at ? &piece : words);
        if (at) words[0] |= piece << 8 * at;
    }
}

template <int WIDTH, class Format>
INLINE u32 fill_in_pieces(const Product &p, const Tile &tile, int k_block, int columns, Pipeline &pipe, Slot slot) {
    // Neighbouring lanes take the items of a row, then those of the other row of its pair.
    constexpr int WORDS = WIDTH < 4 ? 1 : WIDTH / 4, ACROSS = STAGE_SCALES / 4 / WORDS, ITEMS = BLOCK_N * ACROSS / 32;
    constexpr int BATCH = items_in_flight(ITEMS, (WIDTH < 4 ? 4 * WIDTH : 16 / WORDS) / (ROUNDED ? 2 : 1));
    const MatrixB b(p.b, tile.b_matrix);
    const u32 lane = opaque(lane_index()), first_word = lane % ACROSS * WORDS, half = lane / ACROSS % 2;
    u32 wide = 0;
#pragma unroll 1
    for (int first = lane / ACROSS / 2; first < PAIRS; first += BATCH * 16 / ACROSS) {
        u32 items[BATCH][WORDS], peaks[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const int row = weight_row(p, tile, first + i * 16 / ACROSS, half);
            load_item<WIDTH>(b, row, k_block * STAGE_SCALES + 4 * first_word, columns, items[i]);
            peaks[i] = ROUNDED ? peak_of_row(p, tile.b_matrix, row) : 0;
        }
        pipe.empty[slot.stage].wait(slot.parity ^ 1);
#pragma unroll
        for (int i = 0; i < BATCH * WORDS; ++i) {
            const u32 pair = first + i / WORDS * 16 / ACROSS, word = first_word + i % WORDS;
            pipe.scales[slot.stage][word / 2][scale_row(pair, half)][word % 2] =
                decode_scales<Format>(items[i / WORDS][i % WORDS], peaks[i / WORDS], wide);
        }
    }
    return wide;
}

// Returns whether one of the lane's scales is wide.
template <class Format>
INLINE u32 fill_byte_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, Slot slot) {
    static_assert(Format::BLOCK == 16 || Format::BLOCK == 32, "a step's scales are whole words");
    constexpr int LONGEST = BScales::RUN < 16 ? BScales::RUN : 16; // load that the layout allows
    constexpr int WIDEST = STAGE_SCALES < LONGEST ? STAGE_SCALES : LONGEST;
    const int columns = p.k / Format::BLOCK;
    const u32 alignment = u64(p.b.scales) | p.b.scale_row_stride | p.b.scale_matrix_stride | columns;
    if (alignment % WIDEST == 0) return fill_in_pieces<WIDEST, Format>(p, tile, k_block, columns, pipe, slot);
    if (alignment % 2 == 0) return fill_in_pieces<2, Format>(p, tile, k_block, columns, pipe, slot);
    return fill_in_pieces<1, Format>(p, tile, k_block, columns, pipe, slot);
}

// ---- Prepared scales ----

enum : int { STRIP = ScalesPrepared::RUN, STRIPS = (STAGE_SCALES + STRIP - 1) / STRIP }; // to a stage

// A tile's rows are one run in b, or two where the halves of its pairs lie apart.
enum : int { ROW_RUNS = Epilogue::HALVES_APART ? 2 : 1, RUN_ROWS = BLOCK_N / ROW_RUNS };

INLINE int rows_in_a_run(const Product &p, const Tile &tile) {
    return min(RUN_ROWS, (p.n - 2 * tile.first_pair) / ROW_RUNS);
}

// Each strip lands in the first of the two slots that it decodes to. Past K the last strip repeats.
INLINE void request_scales(const Product &p, const Tile &tile, int k_block, Pipeline &pipe, int stage) {
    const MatrixB b(p.b, tile.b_matrix);
    const u32 bytes = STRIP * rows_in_a_run(p, tile), last = (p.k - 1) / (STEP / 4 / max(SCALE_WORDS, 1));
    pipe.scales_barrier(stage).expect(STRIPS * ROW_RUNS * bytes);
#pragma unroll
    for (int i = 0; i < STRIPS * ROW_RUNS; ++i) {
        const u32 strip = i / ROW_RUNS, run = i % ROW_RUNS, column = min(k_block * STAGE_SCALES + STRIP * strip, last);
        load_bytes(pipe.scales[stage][2 * strip][run * RUN_ROWS],
                   b.scale(weight_row(p, tile, 0, run), column / STRIP * STRIP), bytes, pipe.scales_barrier(stage));
    }
}

// The peaks of a lane's rows of a tile, which are one in every 32. They are loaded once, ahead of the tile's scales.
class LanePeaks {
  public:
    INLINE LanePeaks(const Product &p, const Tile &tile) {
        if constexpr (!READS_PEAKS || !SCALES_BY_TMA) return;
#pragma unroll
        for (int i = 0; i < BLOCK_N / 32; ++i) {
            const u32 row = 32 * i + lane_index(), in_run = min(row % RUN_ROWS, u32(rows_in_a_run(p, tile) - 1));
            words[i / 4] |= peak_of_row(p, tile.b_matrix, weight_row(p, tile, 0, row / RUN_ROWS) + in_run) << i % 4 * 8;
        }
    }

    INLINE u32 of(u32 i) const {
        const u32 front = permute(words[0], words[1], i % 8), back = permute(words[2], words[3], i % 8);
        return (BLOCK_N <= 256 || i < 8 ? front : back) & 0xFF;
    }

  private:
    static_assert(BLOCK_N <= 512);
    u32 words[4] = {};
};

// A lane takes one row of a strip, and the warps take turns at 32 of those.
template <class Format>
INLINE u32 decode_prepared_scales(int rows, const LanePeaks &peaks, int k_block, Pipeline &pipe, Slot slot, u32 &next) {
    constexpr int WORDS = BLOCK_K / Format::BLOCK < STRIP ? STAGE_WORDS : 4, ITEMS = STRIPS * BLOCK_N / 32;
    struct alignas(4 * WORDS) Raw {
        u32 words[WORDS];
    };
    pipe.scales_barrier(slot.stage).wait(slot.parity);
    u32 wide = 0;
#pragma unroll 1
    for (; next < ITEMS; next += SCALE_WARPS) {
        const u32 strip = next / (BLOCK_N / 32), row = next % (BLOCK_N / 32) * 32 + lane_index();
        auto *slots = &pipe.scales[slot.stage][2 * strip];
        u32 peak = 0;
        Raw raw = {};
        if (!MAY_BE_WIDE || row % RUN_ROWS < rows) { // what an earlier stage left past N must not count as wide
            peak = peaks.of(row / 32);
            raw = reinterpret_cast<const Raw *>(slots[0][row])[u32(k_block) % (4 / WORDS)];
        }
        __syncwarp(); // the stores below are of another type, and must stay below
        FourScales decoded[WORDS];
        decode_words<Format>(raw.words, peak, wide, decoded);
#pragma unroll
        for (int i = 0; i < WORDS; i += 2) {
            const FourScales x = decoded[i], y = decoded[(i + 1) % WORDS];
            *reinterpret_cast<uint4 *>(slots[i / 2][row]) = {x.x, x.y, y.x, y.y};
        }
    }
    next -= ITEMS;
    return wide;
}

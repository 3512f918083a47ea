#include "format/layouts.h"

static int64_t row_major(int64_t row, int64_t column, int64_t stride) { return row * stride + column; }

static int64_t column_major(int64_t row, int64_t column, int64_t stride) { return column * stride + row; }

static int64_t scales_128x4(int64_t row, int64_t column, int64_t columns) {
    return (row / 128 * (columns / 4) + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
}

static int64_t scales_aiter(int64_t row, int64_t column, int64_t columns) {
    return row / 32 * 32 * columns + column / 8 * 256 + column % 4 * 64 + row % 16 * 4 + column % 8 / 4 * 2 +
           row % 32 / 16;
}

static int64_t weights_aiter(int64_t row, int64_t byte, int64_t stride) {
    return row / 16 * 16 * stride + byte / 16 * 256 + row % 16 * 16 + byte % 16;
}

const tj_scale_layout tj_scale_layouts[TJ_SCALE_LAYOUT_COUNT] = {
    [TILEJIT_SCALES_ROWS] = {"rows", "ScalesRows", 1, 1, 128, 4, row_major},
    [TILEJIT_SCALES_128X4] = {"128x4", "Scales128x4", 128, 4, 128, 4, scales_128x4},
    [TILEJIT_SCALES_AITER] = {"aiter", "ScalesAiter", 32, 8, 32, 8, scales_aiter},
};

const tj_weight_layout tj_weight_layouts[TJ_WEIGHT_LAYOUT_COUNT] = {
    [TILEJIT_WEIGHTS_NK] = {"nk", "ElementsNK", 1, 1, row_major, .transposed = false},
    [TILEJIT_WEIGHTS_KN] = {"kn", "ElementsKN", 1, 1, column_major, .transposed = true},
    [TILEJIT_WEIGHTS_AITER] = {"aiter", "ElementsAiter", 16, 32, weights_aiter, .transposed = false},
};

int64_t tj_padded_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t row_bytes) {
    const tj_scale_layout *padding = &tj_scale_layouts[tj_has_byte_scales(format) ? layout : TILEJIT_SCALES_ROWS];
    return tj_round_up(tj_scale_row_count(format, rows), padding->pad_rows) *
           tj_round_up(row_bytes, padding->pad_columns);
}

int64_t tj_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t k) {
    return tj_padded_scale_bytes(format, layout, rows, tj_scale_row_bytes(format, k));
}

// Where each layout keeps a matrix's scales and elements. A layout is one offset function, and RUN: how many bytes from
// a multiple of RUN along a row are contiguous.
#pragma once

#include "ptx/types.cuh"

enum : int { UNBROKEN = 1 << 30 }; // the RUN of a layout whose rows are contiguous

// `stride` is the bytes to a row; in the swizzled layouts, the padded count of columns.

struct ScalesRows {
    enum : int { RUN = UNBROKEN, PAD_ROWS = 1, PAD_COLUMNS = 1 };
    static INLINE i64 offset(u32 row, u32 column, i64 stride) { return row * stride + column; }
};

struct Scales128x4 {
    enum : int { RUN = 4, PAD_ROWS = 128, PAD_COLUMNS = 4 };
    static INLINE i64 offset(u32 row, u32 column, i64 stride) {
        return row / 128 * 128 * stride + (row % 32 * 16 + row % 128 / 32 * 4) + i64(column / 4) * 512 + column % 4;
    }
};

struct ScalesAiter {
    enum : int { RUN = 1, PAD_ROWS = 32, PAD_COLUMNS = 8 };
    static INLINE i64 offset(u32 row, u32 column, i64 stride) {
        return row / 32 * 32 * stride + (row % 16 * 4 + row % 32 / 16) +
               (column / 8 * 256 + column % 4 * 64 + column % 8 / 4 * 2);
    }
};

// Strips of 16 bytes, `stride` apart.
struct ScalesPrepared {
    enum : int { RUN = 16 };
    static INLINE i64 offset(u32 row, u32 column, i64 stride) {
        return column / 16 * stride + i64(row) * 16 + column % 16;
    }
};

struct ElementsNK {
    enum : int { RUN = UNBROKEN };
    static INLINE i64 offset(u32 row, u32 byte, i64 stride) { return row * stride + byte; }
};

struct ElementsKN {
    enum : int { RUN = 1 };
    static INLINE i64 offset(u32 row, u32 byte, i64 stride) { return byte * stride + row; }
};

struct ElementsAiter {
    enum : int { RUN = 16 };
    static INLINE i64 offset(u32 row, u32 byte, i64 stride) {
        return row / 16 * 16 * stride + row % 16 * 16 + i64(byte / 16) * 256 + byte % 16;
    }
};

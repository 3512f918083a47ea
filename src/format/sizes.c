/* The public buffer sizes, and the conversions between layouts. */
#include "format/problem.h"
#include "support/error.h"

#include <inttypes.h>
#include <string.h>

static tilejit_status check_matrix(tilejit_format format, int64_t rows, int64_t k) {
    if (!format || (unsigned)format >= TJ_FORMAT_COUNT) return TJ_INVALID("format: %d is not a format", (int)format);
    if (rows < 0 || k < 0 || rows > TJ_MAX_DIMENSION || k > TJ_MAX_DIMENSION || rows * k > TJ_MAX_ELEMENTS)
        return TJ_INVALID("rows, k: %" PRId64 "×%" PRId64 " is out of range", rows, k);
    const int multiple = tj_k_multiple(format);
    if (tj_has_block_scales(format) && k % multiple)
        return TJ_INVALID("k: %" PRId64 " is not a multiple of %d, as %s needs", k, multiple, tj_formats[format].name);
    return TILEJIT_OK;
}

static tilejit_status check_buffers(const void *from, const void *to) {
    if (!from || !to) return TJ_INVALID("%s: the pointer is NULL", from ? "to" : "from");
    return from == to ? TJ_INVALID("to: a layout cannot be converted in place. Give another buffer.") : TILEJIT_OK;
}

tilejit_status tilejit_element_bytes(tilejit_format format, int64_t rows, int64_t k, int64_t *bytes) {
    if (!bytes) return TJ_INVALID("bytes: the pointer is NULL");
    TJ_TRY(check_matrix(format, rows, k));
    *bytes = rows * tj_row_bytes(format, k);
    return TILEJIT_OK;
}

tilejit_status tilejit_scale_bytes(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t k,
                                   int64_t *bytes) {
    if (!bytes) return TJ_INVALID("bytes: the pointer is NULL");
    if ((unsigned)layout >= TJ_SCALE_LAYOUT_COUNT) return TJ_INVALID("layout: %d is not a scale layout", (int)layout);
    TJ_TRY(check_matrix(format, rows, k));
    if (tj_has_group_size(format))
        return TJ_INVALID("format: the scales of %s depend on group_size. They have %d bytes to each group.",
                          tj_formats[format].name, tj_scale_size(format));
    *bytes = tj_scale_bytes(format, layout, rows, k);
    return TILEJIT_OK;
}

/* A packed matrix of bytes in some layout. */
typedef struct arrangement {
    int64_t (*offset)(int64_t row, int64_t column, int64_t stride);
    int64_t stride;
} arrangement;

/* Works in squares, so that a transposition stays within the cache. */
static void rearrange(int64_t rows, int64_t columns, arrangement from_order, const uint8_t *from, arrangement to_order,
                      uint8_t *to) {
    enum { SIDE = 64 };
    for (int64_t top = 0; top < rows; top += SIDE)
        for (int64_t left = 0; left < columns; left += SIDE)
            for (int64_t row = top; row < tj_min(top + SIDE, rows); row++)
                for (int64_t column = left; column < tj_min(left + SIDE, columns); column++)
                    to[to_order.offset(row, column, to_order.stride)] =
                        from[from_order.offset(row, column, from_order.stride)];
}

static arrangement of_scales(tilejit_scale_layout layout, int64_t columns) {
    return (arrangement){tj_scale_layouts[layout].offset, tj_round_up(columns, tj_scale_layouts[layout].pad_columns)};
}

tilejit_status tilejit_convert_scales(tilejit_format format, int64_t rows, int64_t k, tilejit_scale_layout from_layout,
                                      const void *from, tilejit_scale_layout to_layout, void *to) {
    int64_t bytes = 0;
    TJ_TRY(tilejit_scale_bytes(format, from_layout, rows, k, &bytes));
    TJ_TRY(tilejit_scale_bytes(format, to_layout, rows, k, &bytes));
    if (!tj_has_byte_scales(format))
        return TJ_INVALID("format: %s has no block scales of one byte to lay out", tj_formats[format].name);
    if (!bytes) return TILEJIT_OK;
    TJ_TRY(check_buffers(from, to));
    memset(to, 0, (size_t)bytes);
    const int64_t columns = tj_scale_columns(format, k);
    rearrange(rows, columns, of_scales(from_layout, columns), from, of_scales(to_layout, columns), to);
    return TILEJIT_OK;
}

static tilejit_status of_weights(tilejit_weight_layout layout, tilejit_format format, int64_t rows, int64_t k,
                                 arrangement *order) {
    if ((unsigned)layout >= TJ_WEIGHT_LAYOUT_COUNT) return TJ_INVALID("layout: %d is not a weight layout", (int)layout);
    TJ_TRY(tj_check_weight_layout(format, layout, "rows", rows, "k", k));
    const tj_weight_layout *facts = &tj_weight_layouts[layout];
    *order = (arrangement){facts->offset, facts->transposed ? rows : tj_row_bytes(format, k)};
    return TILEJIT_OK;
}

tilejit_status tilejit_convert_weights(tilejit_format format, int64_t rows, int64_t k,
                                       tilejit_weight_layout from_layout, const void *from,
                                       tilejit_weight_layout to_layout, void *to) {
    arrangement from_order, to_order;
    TJ_TRY(check_matrix(format, rows, k));
    TJ_TRY(of_weights(from_layout, format, rows, k, &from_order));
    TJ_TRY(of_weights(to_layout, format, rows, k, &to_order));
    if (!rows || !k) return TILEJIT_OK;
    TJ_TRY(check_buffers(from, to));
    rearrange(rows, tj_row_bytes(format, k), from_order, from, to_order, to);
    return TILEJIT_OK;
}

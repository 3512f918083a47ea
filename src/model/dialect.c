#include "model/dialect.h"

#include "model/packed.h"
#include "model/table.h"

const char *tj_dialect_scales(const json_t *dialect) {
    const char *suffix = tj_row_text(dialect, "scales");
    return suffix ? suffix : tj_row_text(dialect, "global_scale");
}

/* Whether the elements can be the dialect's. If so, `*shape` is theirs as [..., N, bytes]. */
static bool has_elements(const json_t *dialect, const tj_tensor *elements, tj_shape *shape) {
    const tilejit_format format = tj_row_format(dialect);
    const bool blocked = tj_row_flag(dialect, "blocked");
    const bool signed_bytes = elements->dtype == TJ_DTYPE_I8 && tj_row_flag(dialect, "signed_bytes");
    if (tj_has_group_size(format) || elements->shape.rank < (blocked ? 3 : 2)) return false;
    if (!signed_bytes && !tj_holds_elements(elements->dtype, format)) return false;
    /* Untyped bytes hold FP4 or integers. */
    if (tj_element_bits(format) == 8 && elements->dtype == TJ_DTYPE_U8) return false;

    const int64_t block_bytes = tj_row_bytes(format, tj_block_k(format));
    *shape = elements->shape;
    if (blocked) {
        if (tj_size_from_end(*shape, 1) != block_bytes) return false;
        *shape = tj_shape_append(tj_shape_drop(*shape, 2), tj_size_from_end(*shape, 2) * block_bytes);
    }
    return !tj_has_byte_scales(format) || tj_size_from_end(*shape, 1) % block_bytes == 0;
}

/* Of the scales of `elements`, as the dialect stores them. */
static tj_shape scale_shape(const json_t *dialect, tj_shape elements) {
    const tilejit_format format = tj_row_format(dialect);
    if (!tj_formats[format].scale) return (tj_shape){0};
    const int64_t rows = tj_max(tj_row_number(dialect, "scale_rows"), tj_formats[format].scale_rows);
    const int64_t k = tj_min(tj_elements_in(tj_size_from_end(elements, 1), format), INT64_MAX / 2);
    const int64_t n = tj_min(tj_size_from_end(elements, 2), INT64_MAX / 2);
    return tj_shape_append(tj_shape_append(tj_shape_drop(elements, 2), tj_ceil_div(n, rows)),
                           tj_scale_columns(format, k));
}

static bool has_scale_type(tilejit_format format, tj_dtype dtype) {
    if (tj_has_byte_scales(format)) return tj_holds_scales(dtype, format);
    return tj_is_float(dtype) || (tj_has_block_scales(format) && dtype == TJ_DTYPE_F8_E8M0);
}

/* One value, or one or two for each expert. Any more are the scales of another format. */
static bool is_global(tj_shape scales, tj_shape elements) {
    const tj_shape experts = tj_shape_drop(elements, 2);
    while (scales.rank > experts.rank && tj_size_from_end(scales, 1) == 1) scales = tj_shape_drop(scales, 1);
    if (tj_shape_count(scales) == 1 || tj_shape_equal(scales, experts)) return true;
    return experts.rank && tj_shape_equal(scales, tj_shape_append(experts, 2));
}

bool tj_dialect_fits(const json_t *dialect, const tj_tensor *elements, const tj_tensor *scales) {
    const tilejit_format format = tj_row_format(dialect);
    tj_shape shape = {0};
    if (!scales->present) return false;
    if (tj_has_group_size(format)) return tj_packed_fits(dialect, elements, scales);
    if (!has_elements(dialect, elements, &shape) || !has_scale_type(format, scales->dtype)) return false;
    if (!tj_formats[format].scale) return is_global(scales->shape, shape);

    const tj_shape expected = scale_shape(dialect, shape);
    if (tj_shape_equal(scales->shape, expected)) return true;
    if (tj_has_row_scales(format)) return tj_shape_equal(scales->shape, tj_shape_drop(expected, 1));
    /* ModelOpt keeps a 1 for the rows and for the columns of a block. */
    const tj_shape with_ones = {4, {expected.sizes[0], 1, expected.sizes[1], 1}};
    return tj_formats[format].scale_rows > 1 && expected.rank == 2 && tj_shape_equal(scales->shape, with_ones);
}

void tj_dialect_expect(const json_t *dialect, const tj_tensor *elements, tj_buffer *text) {
    const tilejit_format format = tj_row_format(dialect);
    tj_shape shape = {0};
    if (!has_elements(dialect, elements, &shape)) return;
    const char *type = tj_has_byte_scales(format) ? tj_dtypes[tj_dtype_of_scales(format)].name : "floats";
    tj_buffer_printf(text, "%s%s [", text->size ? ", or " : "", type);
    tj_shape_print(scale_shape(dialect, shape), text);
    tj_buffer_printf(text, "] for %s", tj_formats[format].name);
}

static tilejit_status widen_powers_of_two(tj_checkpoint *checkpoint, tj_tensor *scales) {
    const uint8_t *powers = scales->data;
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, scales, TJ_DTYPE_F32, scales->shape, &bytes));
    for (int64_t i = 0; i < tj_shape_count(scales->shape); i++)
        tj_store_float(TILEJIT_F32, tj_decode(TJ_E8M0, powers[i]), bytes + i * (int64_t)sizeof(float));
    return TILEJIT_OK;
}

tilejit_status tj_repeat_scale_rows(tj_checkpoint *checkpoint, int64_t n, int64_t shared, tj_tensor *scales) {
    const tj_tensor stored = *scales;
    const int64_t columns = tj_size_from_end(stored.shape, 1), stored_rows = tj_size_from_end(stored.shape, 2);
    const int64_t row_bytes = columns * tj_dtypes[stored.dtype].bytes;
    const tj_shape shape = tj_shape_append(tj_shape_append(tj_shape_drop(stored.shape, 2), n), columns);
    uint8_t *bytes = NULL;
    TJ_TRY(tj_checkpoint_remake(checkpoint, scales, stored.dtype, shape, &bytes));
    for (int64_t row = 0; row * row_bytes < scales->bytes; row++) {
        const int64_t stored_row = row / n * stored_rows + row % n / shared;
        memcpy(bytes + row * row_bytes, (const uint8_t *)stored.data + stored_row * row_bytes, (size_t)row_bytes);
    }
    return TILEJIT_OK;
}

tilejit_status tj_dialect_read(tj_checkpoint *checkpoint, const json_t *dialect, tj_operand_tensors *weights) {
    tj_tensor *elements = &weights->elements, *scales = &weights->scales;
    (void)has_elements(dialect, elements, &elements->shape);
    if (elements->dtype == TJ_DTYPE_I8) elements->dtype = TJ_DTYPE_U8;
    if (!tj_formats[weights->format].scale) scales->present = false;
    if (tj_has_f32_block_scales(weights->format)) {
        scales->shape = scale_shape(dialect, elements->shape);
        if (scales->dtype == TJ_DTYPE_F8_E8M0) return widen_powers_of_two(checkpoint, scales);
    }
    const int64_t shared = tj_row_number(dialect, "scale_rows");
    return shared ? tj_repeat_scale_rows(checkpoint, tj_size_from_end(elements->shape, 2), shared, scales) : TILEJIT_OK;
}

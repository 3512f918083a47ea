#include "format/matrix.h"

#include "format/prepared.h"

/* Of a byte of the scales or the zero points. */
static int64_t offset_of(const tj_matrix *matrix, int64_t row, int64_t byte, int64_t row_stride) {
    if (matrix->prepared && tj_has_block_scales(matrix->format))
        return tj_prepared_scale_offset(matrix->format, row_stride / TJ_PREPARED_CHUNK, row, byte);
    return tj_scale_layouts[matrix->scale_layout].offset(row, byte, row_stride);
}

double tj_matrix_scale(const tj_matrix *matrix, int64_t row, int64_t column) {
    const tilejit_format format = matrix->format;
    const int64_t byte = column * (matrix->scale_column_stride ? matrix->scale_column_stride : tj_scale_size(format));
    return tj_load_number(tj_has_group_size(format) ? matrix->scale_type : tj_formats[format].scale,
                          matrix->scales +
                              offset_of(matrix, tj_scale_row_of(format, row), byte, matrix->scale_row_stride));
}

/* The value of the element that stands for zero. */
static double zero_of(const tj_matrix *matrix, int64_t row, int64_t column) {
    if (!matrix->zeros) return 0;
    const uint8_t byte = matrix->zeros[offset_of(matrix, row, column, matrix->zero_row_stride)];
    return tj_decode(tj_formats[matrix->format].element, byte & 15);
}

/* Elements that share a scale. */
typedef struct block {
    int64_t row, first, count;
    double scale, zero;
} block;

/* The even element is in a byte's low half. */
static void read_nibbles(const tj_matrix *matrix, const double *code_values, block from, double *values) {
    const tj_weight_layout *layout = &tj_weight_layouts[matrix->layout];
    const uint8_t *whole_row = matrix->elements + from.row * matrix->row_stride; /* of prepared weights */
    const uint8_t *bytes = matrix->elements + layout->offset(from.row, from.first / 2, matrix->row_stride);
    /* In every layout the bytes of one block are evenly spaced. */
    const int64_t step = layout->transposed ? matrix->row_stride : 1;
    for (int64_t i = 0; i < from.count / 2; i++) {
        const uint8_t byte =
            matrix->prepared ? tj_unprepared_byte(matrix->format, whole_row, from.first / 2 + i) : bytes[i * step];
        values[2 * i] = (code_values[byte & 15] - from.zero) * from.scale;
        values[2 * i + 1] = (code_values[byte >> 4] - from.zero) * from.scale;
    }
}

static void read_bytes(const tj_matrix *matrix, const double *code_values, block from, double *values) {
    const uint8_t *row = matrix->elements + from.row * matrix->row_stride;
    const bool shuffled = matrix->prepared && tj_prepared_is_shuffled(matrix->format);
    for (int64_t i = 0; i < from.count; i++) {
        const int64_t at = from.first + i;
        values[i] = code_values[shuffled ? tj_unprepared_byte(matrix->format, row, at) : row[at]] * from.scale;
    }
}

static void read_wide_elements(const tj_matrix *matrix, block from, double *values) {
    const int64_t size = tj_row_bytes(matrix->format, 1);
    const uint8_t *bytes = matrix->elements + from.row * matrix->row_stride + from.first * size;
    for (int64_t i = 0; i < from.count; i++) values[i] = tj_load_float(matrix->format, bytes + i * size) * from.scale;
}

void tj_matrix_read(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    const tj_format *format = &tj_formats[matrix->format];
    const double *code_values = tj_values_of(format->element);
    const int bits = tj_element_bits(matrix->format);
    const int64_t block_k = format->group_size ? matrix->group_size : tj_block_k(matrix->format);
    int64_t step = block_k ? block_k : count;
    if (format->group_size) step = TJ_LEAST_GROUP; /* a run may start within a group */
    for (int64_t done = 0; done < count; done += step) {
        const int64_t column = block_k ? (first + done) / block_k : 0;
        const block next = {.row = row,
                            .first = first + done,
                            .count = tj_min(step, count - done),
                            .scale = format->scale ? tj_matrix_scale(matrix, row, column) : 1,
                            .zero = zero_of(matrix, row, column)};
        if (bits == 4)
            read_nibbles(matrix, code_values, next, values + done);
        else if (bits == 8)
            read_bytes(matrix, code_values, next, values + done);
        else
            read_wide_elements(matrix, next, values + done);
    }
}

#include "format/matrix.h"

#include "format/codes.h"
#include "format/prepared.h"
#include "format/reference.h"

#include <pthread.h>

/* Looking a byte up is several times faster than decoding it. */
static double e2m1_pairs[256][2], e4m3_values[256], e8m0_values[256];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        e2m1_pairs[byte][0] = tj_decode(tj_e2m1, byte & 15);
        e2m1_pairs[byte][1] = tj_decode(tj_e2m1, byte >> 4);
        e4m3_values[byte] = tj_decode(tj_e4m3, byte);
        e8m0_values[byte] = tj_decode_e8m0(byte);
    }
}

static inline uint16_t load_16(const void *from) {
    uint16_t code = 0;
    memcpy(&code, from, sizeof code);
    return code;
}

static inline float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline double load_float(tilejit_format format, const void *from) {
    if (format == TILEJIT_BF16) return float_of((uint32_t)load_16(from) << 16);
    if (format == TILEJIT_F16) return tj_decode(tj_f16, load_16(from));
    float value = 0;
    memcpy(&value, from, sizeof value);
    return value;
}

double tj_load_float(tilejit_format format, const void *from) { return load_float(format, from); }

void tj_store_float(tilejit_format format, double value, void *to) {
    if (format == TILEJIT_F32) {
        const float rounded = (float)value;
        memcpy(to, &rounded, sizeof rounded);
    } else {
        const uint16_t code = (uint16_t)tj_encode(format == TILEJIT_F16 ? tj_f16 : tj_bf16, value);
        memcpy(to, &code, sizeof code);
    }
}

static void read_floats(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    const tilejit_format format = matrix->format;
    const int64_t size = tj_row_bytes(format, 1);
    const uint8_t *elements = matrix->elements + row * matrix->row_stride + first * size;
    for (int64_t i = 0; i < count; i++) values[i] = load_float(format, elements + i * size);
}

static void read_fp8_row(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    const uint8_t *elements = matrix->elements + row * matrix->row_stride + first;
    const double scale = load_float(TILEJIT_F32, matrix->scales + row * matrix->scale_row_stride);
    for (int64_t i = 0; i < count; i++) values[i] = e4m3_values[elements[i]] * scale;
}

static void read_fp4(const tj_matrix *matrix, const double *scale_values, int64_t row, int64_t first, int64_t count,
                     double *values) {
    const tj_weight_layout *layout = &tj_weight_layouts[matrix->layout];
    const tj_scale_layout *scale_layout = &tj_scale_layouts[matrix->scale_layout];
    const int64_t block = tj_formats[matrix->format].block;
    /* In every layout the bytes of one block are evenly spaced. */
    const int64_t step = layout->offset(0, 1, matrix->row_stride);
    const uint8_t *whole_row = matrix->elements + layout->offset(row, 0, matrix->row_stride);
    for (int64_t column = first / block, end = (first + count) / block; column < end; column++) {
        const int64_t at =
            matrix->prepared
                ? tj_prepared_scale_offset(matrix->format, matrix->scale_row_stride / TJ_PREPARED_CHUNK, row, column)
                : scale_layout->offset(row, column, matrix->scale_row_stride);
        const double scale = scale_values[matrix->scales[at]];
        const uint8_t *bytes = matrix->elements + layout->offset(row, column * block / 2, matrix->row_stride);
        for (int64_t i = 0; i < block / 2; i++, values += 2) {
            const double *pair =
                e2m1_pairs[matrix->prepared ? tj_unprepared_byte(whole_row, column * block / 2 + i) : bytes[i * step]];
            const double even = pair[0] * scale, odd = pair[1] * scale;
            values[0] = even;
            values[1] = odd;
        }
    }
}

static void read_nvfp4(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    read_fp4(matrix, e4m3_values, row, first, count, values);
}

static void read_mxfp4(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    read_fp4(matrix, e8m0_values, row, first, count, values);
}

void tj_matrix_read(const tj_matrix *matrix, int64_t row, int64_t first, int64_t count, double *values) {
    static void (*const readers[TJ_FORMAT_COUNT])(const tj_matrix *, int64_t, int64_t, int64_t, double *) = {
        [TILEJIT_BF16] = read_floats, [TILEJIT_F16] = read_floats,  [TILEJIT_F32] = read_floats,
        [TILEJIT_NVFP4] = read_nvfp4, [TILEJIT_MXFP4] = read_mxfp4, [TILEJIT_FP8_ROW] = read_fp8_row,
    };
    pthread_once(&tables_once, fill_tables);
    if (count) readers[matrix->format](matrix, row, first, count, values);
}

/* The values of a drawn call.
 *
 * Each stretch of K has an exponent for b, and the opposite one for a as far as its type allows. So all stretches weigh
 * about the same in a sum, and one that a kernel flushes or saturates shows. */
#include "product_data.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { STRETCH = 32 }; /* columns that share an exponent */

typedef struct filler {
    product_data *data;
    tj_random random;
} filler;

/* The exponents at which values stay normal numbers. */
typedef struct exponent_range {
    int lowest, highest;
} exponent_range;

/* Whether an operand's scales carry its exponents. Otherwise its elements do, and any fp32 scales stay near one value.
 */
static bool scales_set_range(tilejit_format format) {
    return tj_has_block_scales(format) && tj_scale_size(format) <= 2;
}

static bool has_f32_scales(tilejit_format format) { return tj_formats[format].scale == TJ_F32; }

static bool has_fp8_range(tilejit_format format) {
    return tj_formats[format].element == TJ_E4M3 && !scales_set_range(format);
}

static exponent_range range_of(const tj_problem *problem, tilejit_format format) {
    /* Scaled integers fit the type of their scales. */
    static const exponent_range of_scales[TJ_TYPE_COUNT] = {
        [TJ_E4M3] = {-9, 8}, [TJ_E8M0] = {-127, 127}, [TJ_BF16] = {-80, 80}, [TJ_F16] = {-14, 11}};
    static const exponent_range of_elements[TJ_TYPE_COUNT] = {
        [TJ_BF16] = {-120, 120}, [TJ_F16] = {-14, 12}, [TJ_E4M3] = {-9, 7}};
    const tj_format *row = &tj_formats[format];
    const exponent_range range =
        scales_set_range(format) ? of_scales[tj_scale_type_in(problem, format)] : of_elements[row->element];
    if (range.highest) return range;
    (void)fprintf(stderr, "%s cannot draw values of %s yet\n", __FILE__, row->name);
    abort();
}

/* Sums must also be finite before int4's scale is applied. */
static exponent_range range_of_a(const tj_problem *problem) {
    exponent_range range = range_of(problem, problem->a);
    if (tj_has_group_size(problem->b)) range.highest = (int)tj_min(range.highest, 112);
    return range;
}

static int clamp(int value, int low, int high) { return (int)tj_max(tj_min(value, high), low); }

typedef struct operand {
    tilejit_format format;
    tilejit_weight_layout layout;
    tilejit_scale_layout scale_layout;
    uint8_t *elements, *scales;
    int64_t row_stride, batch_stride, scale_row_stride, scale_batch_stride;
    int64_t scale_column_stride;
    const int *exponents; /* for each stretch */
    int row_exponent;     /* of fp32 scales */
} operand;

static uint8_t *element_at(const operand *x, int64_t matrix, int64_t row, int64_t byte) {
    return x->elements + matrix * x->batch_stride + tj_weight_layouts[x->layout].offset(row, byte, x->row_stride);
}

static uint8_t *scale_at(const operand *x, int64_t matrix, int64_t row, int64_t column) {
    return x->scales + matrix * x->scale_batch_stride +
           tj_scale_layouts[x->scale_layout].offset(tj_scale_row_of(x->format, row), column * x->scale_column_stride,
                                                    x->scale_row_stride);
}

static double draw_near_one(tj_random *random) { return 0.5 + tj_random_fraction(random); }

static double draw_value(filler *fill, int exponent) {
    const uint64_t bits = tj_random_bits(&fill->random);
    const double bell = (double)((bits & 0xFFF) + (bits >> 12 & 0xFFF) + (bits >> 24 & 0xFFF)) / 2048 - 3;
    const double binade = (bits >> 63 ? -1 : 1) * (1 + (double)(bits & 0xFFFFFF) * 0x1p-24);
    return (fill->data->spec.values == VALUES_EXTREME ? binade : bell) * tj_power_of_two(exponent);
}

/* An E2M1 code whose value is zero or a normal fp32 number under this E8M0 byte. */
static unsigned normal_code(unsigned code, int scale) {
    const double value = fabs(tj_decode(TJ_E2M1, code)) * tj_decode(TJ_E8M0, (uint32_t)scale);
    return value > FLT_MAX ? code & 0xB : value < FLT_MIN && value > 0 ? code | 4 : code;
}

static void fill_fp4_block(filler *fill, const operand *x, int64_t matrix, int64_t row, int64_t column) {
    const int block = tj_block_k(x->format);
    const int exponent = x->exponents[column * block / STRETCH] - draw_int(&fill->random, 0, 2);
    const int scale = tj_has_power_of_two_scales(x->format)
                          ? clamp(exponent + TJ_E8M0_BIAS, 0, TJ_E8M0_NAN - 1)
                          : (int)tj_encode(tj_formats[x->format].scale,
                                           (1 + tj_random_fraction(&fill->random)) * tj_power_of_two(exponent));
    /* What a quantizer makes of zeros. */
    const bool empty = fill->data->spec.values == VALUES_EXTREME && one_in(&fill->random, 1000);
    *scale_at(x, matrix, row, column) = empty ? 0 : (uint8_t)scale;
    const bool at_an_end = tj_has_power_of_two_scales(x->format) && (scale < 2 || scale > 252);
    uint64_t bits = 0;
    for (int byte = 0; byte < block / 2; ++byte, bits >>= 8) {
        if (byte % 8 == 0 && !empty) bits = tj_random_bits(&fill->random);
        *element_at(x, matrix, row, column * block / 2 + byte) =
            (uint8_t)(at_an_end ? normal_code(bits & 15, scale) | normal_code(bits >> 4 & 15, scale) << 4 : bits);
    }
}

/* The elements lie anywhere in their own range, and the scale makes up for that. */
static void fill_fp8_block(filler *fill, const operand *x, int64_t matrix, int64_t row, int64_t column) {
    const int block = tj_block_k(x->format),
              exponent = x->exponents[column * block / STRETCH] - draw_int(&fill->random, 0, 2);
    const int scale = clamp(exponent - draw_int(&fill->random, -6, 7), -TJ_E8M0_BIAS, TJ_E8M0_BIAS);
    *scale_at(x, matrix, row, column) = (uint8_t)(scale + TJ_E8M0_BIAS);
    for (int i = 0; i < block; ++i) {
        const uint32_t code = tj_encode(TJ_E4M3, draw_value(fill, exponent - scale));
        const double value = fabs(ldexp(tj_decode(TJ_E4M3, code), scale));
        *element_at(x, matrix, row, column * block + i) = value >= FLT_MIN && value <= FLT_MAX ? (uint8_t)code : 0;
    }
}

/* Scales have either sign, and the high bits of a zero point's byte hold anything. */
static void fill_integer_group(filler *fill, const operand *b, int64_t matrix, int64_t row, int64_t column) {
    const tj_problem *problem = &fill->data->spec.problem;
    const tilejit_gemm_args *args = &fill->data->args;
    const int64_t first = column * problem->group_size;
    const double scale =
        ldexp(draw_near_one(&fill->random), b->exponents[first / STRETCH] - draw_int(&fill->random, 0, 2));
    tj_store_float(problem->b_scale_type, one_in(&fill->random, 2) ? scale : -scale, scale_at(b, matrix, row, column));
    if (problem->zeros)
        ((uint8_t *)args->b_zero)[matrix * args->b_zero_batch_stride + row * args->b_zero_row_stride + column] =
            (uint8_t)tj_random_bits(&fill->random);
    for (int64_t byte = 0; byte < problem->group_size / 2; byte += sizeof(uint64_t))
        memcpy(element_at(b, matrix, row, first / 2 + byte), &(uint64_t){tj_random_bits(&fill->random)},
               sizeof(uint64_t));
}

static void fill_block(filler *fill, const operand *x, int64_t matrix, int64_t row, int64_t column) {
    if (tj_has_fp4_elements(x->format))
        fill_fp4_block(fill, x, matrix, row, column);
    else if (tj_has_group_size(x->format))
        fill_integer_group(fill, x, matrix, row, column);
    else if (tj_has_byte_scales(x->format))
        fill_fp8_block(fill, x, matrix, row, column);
    else
        tj_store_float(TILEJIT_F32, ldexp(draw_near_one(&fill->random), x->row_exponent),
                       scale_at(x, matrix, row, column));
}

static void fill_row(filler *fill, const operand *x, int64_t matrix, int64_t row, int boost) {
    const tj_problem *problem = &fill->data->spec.problem;
    for (int64_t column = 0; column < problem->k && !scales_set_range(x->format); ++column)
        tj_store_float(x->format, draw_value(fill, x->exponents[column / STRETCH] + boost),
                       element_at(x, matrix, row, tj_row_bytes(x->format, column)));
    for (int64_t column = 0; column < tj_scale_columns_in(problem, x->format); ++column)
        fill_block(fill, x, matrix, row, column);
}

static void plant_nan(filler *fill, const operand *x, int64_t matrices, int64_t rows) {
    tj_random *random = &fill->random;
    const tj_problem *problem = &fill->data->spec.problem;
    const int64_t k = problem->k, matrix = tj_random_between(random, 0, matrices - 1);
    const int64_t row = tj_random_between(random, 0, rows - 1), block = tj_block_k_in(problem, x->format);
    const int64_t column = one_in(random, 3) ? k - 1 : tj_random_between(random, 0, k - 1);
    const tj_type scale = tj_scale_type_in(problem, x->format);
    if (tj_element_bits(x->format) < 8 || (scale && one_in(random, 2)))
        tj_store_number(scale, NAN, scale_at(x, matrix, row, block ? column / block : 0));
    else
        memset(element_at(x, matrix, row, tj_row_bytes(x->format, column)), NAN_BYTE,
               (size_t)tj_row_bytes(x->format, 1));
}

/* Sets b's highest exponent and its spread, and returns a's lowest. */
static int draw_levels(filler *fill, int unit_exponent) {
    static const int spreads[] = {0, 2, 9, 11, 12, 13, 14, 17, 26, 60, 254};
    product_data *data = fill->data;
    const tj_problem *problem = &data->spec.problem;
    const int a_lowest = range_of_a(problem).lowest, a_highest = range_of_a(problem).highest;
    if (data->spec.values != VALUES_EXTREME) {
        data->spread = draw_int(&fill->random, 0, 2);
        data->exponent = has_fp8_range(problem->b) ? 5 : -2;
        return has_f32_scales(problem->a) ? 3 : clamp(unit_exponent - data->exponent, a_lowest + 5, a_highest);
    }
    /* A quantizer stretches each row over E4M3's range, and the sums of those elements must stay normal too. */
    const int limit = has_fp8_range(problem->quantize_a) ? 100 : 127;
    const int room_for_sums = 121 + unit_exponent - a_lowest;
    const int lowest = clamp(range_of(problem, problem->b).lowest, -limit, 0),
              highest = clamp(range_of(problem, problem->b).highest, 0, (int)tj_min(limit, room_for_sums));
    data->spread = clamp(spreads[draw_int(&fill->random, 0, TJ_COUNT(spreads) - 1)], 0, highest - lowest);
    const int ends[] = {lowest + data->spread, highest, draw_int(&fill->random, lowest + data->spread, highest)};
    data->exponent = ends[clamp(draw_int(&fill->random, 0, 3), 0, 2)];
    int wanted = tj_has_power_of_two_scales(problem->b) ? -data->exponent : draw_int(&fill->random, -20, 20);
    /* Ordinary tokens take the quick way, until they meet extreme weights. */
    if (tj_has_power_of_two_scales(tj_product_a(problem)) && one_in(&fill->random, 2))
        wanted = clamp(draw_int(&fill->random, -36, 20), -100 - data->exponent, 100 - data->exponent);
    return clamp(wanted, a_lowest, (int)tj_max(a_lowest, a_highest - data->spread));
}

static void store_near(filler *fill, const void *array, int64_t offset, int exponent) {
    tj_store_float(TILEJIT_F32, ldexp(draw_near_one(&fill->random), exponent), (uint8_t *)array + offset);
}

/* `a_top` is a's highest exponent, and 2^`correction` brings sums to about 1. */
static void fill_extras(filler *fill, int a_top, int correction) {
    const tj_problem *problem = &fill->data->spec.problem;
    const tilejit_gemm_args *args = &fill->data->args;
    if (args->a_global_scale)
        store_near(fill, args->a_global_scale, 0, tj_formats[problem->quantize_a].global_scale ? a_top - 9 : 0);
    if (args->scale_ub) store_near(fill, args->scale_ub, 0, a_top + 1);
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); ++matrix)
        for (int64_t row = 0; row < problem->n; ++row) {
            if (args->b_global_scale)
                store_near(fill, args->b_global_scale,
                           matrix * args->b_global_scale_batch_stride + row * args->b_global_scale_row_stride,
                           clamp(correction, -120, 118));
            if (args->bias)
                tj_store_float(args->bias_format, tj_random_normal(&fill->random),
                               (uint8_t *)args->bias + matrix * args->bias_batch_stride +
                                   tj_row_bytes(args->bias_format, row));
        }
}

static void fill_a(filler *fill, const operand *a) {
    const tj_problem *problem = &fill->data->spec.problem;
    for (int64_t matrix = 0; matrix < problem->batch; ++matrix) {
        /* Rows of no group stay NaN; or are large, where a computed global scale must not see them. */
        const int64_t used = used_rows(fill->data, matrix);
        const int64_t filled = tj_formats[problem->quantize_a].global_scale ? problem->m : used;
        for (int64_t row = 0; row < filled; ++row) fill_row(fill, a, matrix, row, row < used ? 0 : 2);
    }
}

static void fill_residual(filler *fill) {
    const tj_problem *problem = &fill->data->spec.problem;
    const tilejit_gemm_args *args = &fill->data->args;
    for (int64_t matrix = 0; matrix < problem->batch; ++matrix)
        for (int64_t row = 0; row < used_rows(fill->data, matrix); ++row) {
            uint8_t *values =
                (uint8_t *)args->residual + matrix * args->residual_batch_stride + row * args->residual_row_stride;
            for (int64_t column = 0; column < tj_out_columns(problem); ++column)
                tj_store_float(problem->out, draw_value(fill, 0), values + tj_row_bytes(problem->out, column));
        }
}

void product_data_fill(product_data *data, tj_random random) {
    filler *fill = &(filler){data, random};
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    const int64_t stretches = tj_ceil_div(problem->k, STRETCH);
    int *a_exponents = calloc((size_t)(2 * stretches + 1), sizeof(int)), *b_exponents = a_exponents + stretches;
    if (!a_exponents) abort();

    /* Products of this size add up to about 1. */
    const int unit_exponent = -(int)(log2((double)problem->k + 1) / 2);
    const int a_base = draw_levels(fill, unit_exponent), a_highest = range_of_a(problem).highest;
    int below = 0;
    for (int64_t i = 0; i < stretches; ++i) {
        const bool shares_a_scale = problem->group_size && i * STRETCH % problem->group_size;
        if (!shares_a_scale)
            below = one_in(&fill->random, 2) ? data->spread * draw_int(&fill->random, 0, 1)
                                             : draw_int(&fill->random, 0, data->spread);
        b_exponents[i] = data->exponent - below;
        a_exponents[i] = (int)tj_min(a_base + below, a_highest);
    }
    int correction = unit_exponent - a_base - data->exponent;
    const bool by_rows = has_f32_scales(problem->a) && data->spec.values != VALUES_EXTREME;
    const int row_exponent = by_rows ? correction : -1;
    if (has_f32_scales(problem->a)) correction -= row_exponent;

    const operand a = {problem->a,
                       TILEJIT_WEIGHTS_NK,
                       problem->a_scales,
                       (uint8_t *)args->a,
                       (uint8_t *)args->a_scale,
                       args->a_row_stride,
                       args->a_batch_stride,
                       args->a_scale_row_stride,
                       args->a_scale_batch_stride,
                       tj_has_f32_block_scales(problem->a) ? args->a_scale_column_stride : tj_scale_size(problem->a),
                       a_exponents,
                       row_exponent};
    const operand b = {problem->b,
                       problem->b_layout,
                       problem->b_scales,
                       (uint8_t *)args->b,
                       (uint8_t *)args->b_scale,
                       args->b_row_stride,
                       args->b_batch_stride,
                       args->b_scale_row_stride,
                       args->b_scale_batch_stride,
                       tj_scale_size(problem->b),
                       b_exponents,
                       0};
    fill_a(fill, &a);
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); ++matrix)
        for (int64_t row = 0; row < problem->n; ++row) fill_row(fill, &b, matrix, row, 0);
    fill_extras(fill, (int)tj_min(a_base + data->spread, a_highest), correction);
    if (args->residual) fill_residual(fill);
    if (data->spec.values == VALUES_WITH_NAN && problem->k) {
        if (problem->m > 1) plant_nan(fill, &a, problem->batch, problem->m);
        if (problem->n > 1) plant_nan(fill, &b, tj_b_matrices(problem), problem->n);
    }
    free(a_exponents);
}

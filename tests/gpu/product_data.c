#include "product_data.h"

#include "format/prepared.h"
#include "format/reference.h"
#include "format/types.h"
#include "support/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { GUARD_BYTES = 512, NAN_BYTE = 0xFF, STRETCH = 32 /* columns that share an exponent */ };

static const size_t pointers[] = {offsetof(tilejit_gemm_args, a),        offsetof(tilejit_gemm_args, a_scale),
                                  offsetof(tilejit_gemm_args, b),        offsetof(tilejit_gemm_args, a_global_scale),
                                  offsetof(tilejit_gemm_args, b_scale),  offsetof(tilejit_gemm_args, b_global_scale),
                                  offsetof(tilejit_gemm_args, scale_ub), offsetof(tilejit_gemm_args, bias),
                                  offsetof(tilejit_gemm_args, offsets),  offsetof(tilejit_gemm_args, out),
                                  offsetof(tilejit_gemm_args, workspace)};

/* Moves every pointer that is not NULL. */
static tilejit_gemm_args moved(tilejit_gemm_args args, uintptr_t by) {
    for (int i = 0; i < TJ_COUNT(pointers); ++i) {
        uintptr_t address = 0;
        memcpy(&address, (char *)&args + pointers[i], sizeof address);
        if (address) address += by;
        memcpy((char *)&args + pointers[i], &address, sizeof address);
    }
    return args;
}

tilejit_gemm_args product_arguments_at(const product_data *data, uint8_t *base) {
    tilejit_gemm_args args = data->given;
    if (data->prepared) args.b = data->prepared;
    return moved(args, (uintptr_t)base - (uintptr_t)data->image);
}

tilejit_prepare_args prepare_arguments_at(const product_data *data, uint8_t *base) {
    const tilejit_gemm_args args = moved(data->given, (uintptr_t)base - (uintptr_t)data->image);
    return (tilejit_prepare_args){.size = sizeof(tilejit_prepare_args),
                                  .b = (void *)args.b,
                                  .b_row_stride = args.b_row_stride,
                                  .b_batch_stride = args.b_batch_stride,
                                  .b_scale = (void *)args.b_scale,
                                  .b_scale_row_stride = args.b_scale_row_stride,
                                  .b_scale_batch_stride = args.b_scale_batch_stride,
                                  .prepared = base + (data->prepared - data->image),
                                  .prepared_bytes = (size_t)data->prepared_bytes};
}

/* ---- Where the arrays lie. Until the image exists, their pointers count from 0. ---- */

typedef struct builder {
    product_data *data;
    tj_random random;
} builder;

static void *place(builder *build, const char *name, int64_t bytes, int alignment) {
    const int64_t start = tj_round_up(build->data->bytes, GUARD_BYTES) + GUARD_BYTES +
                          (int64_t)alignment * draw_int(&build->random, 0, 3);
    build->data->bytes = start + bytes;
    note_array(&build->data->bounds, name, start, bytes);
    return (void *)(uintptr_t)start; /* NOLINT(performance-no-int-to-ptr) */
}

/* Gives `stride` 0 where the array is packed, and returns its bytes either way. */
static int64_t draw_stride(builder *build, int64_t packed, int alignment, int64_t *stride) {
    const int64_t padding = one_in(&build->random, 2) ? 0 : draw_int(&build->random, 1, 5);
    const int64_t bytes = tj_round_up(packed, alignment) + padding * alignment;
    *stride = bytes == packed ? 0 : bytes;
    return bytes;
}

typedef struct extent {
    int64_t matrices, rows, row_bytes;
    int alignment;
} extent;

/* Without `row_stride`, rows are packed. */
static void *place_matrices(builder *build, const char *name, extent size, int64_t *row_stride, int64_t *batch_stride) {
    const int64_t row = row_stride ? draw_stride(build, size.row_bytes, size.alignment, row_stride) : size.row_bytes;
    const int64_t matrix = draw_stride(build, size.rows * row, size.alignment, batch_stride);
    void *array = place(build, name, size.matrices * matrix, size.alignment);
    if (size.rows) trim_array(&build->data->bounds, matrix - (size.rows - 1) * row - size.row_bytes);
    return array;
}

static int at_least(int alignment, tilejit_format format) {
    return (int)tj_max(alignment, tj_element_bits(format) / 8);
}

typedef struct scales_place {
    tilejit_format format;
    tilejit_scale_layout layout;
    int64_t matrices, rows;
} scales_place;

static void *place_scales(builder *build, const char *name, scales_place of, int64_t *row_stride,
                          int64_t *batch_stride) {
    const product_spec *spec = &build->data->spec;
    if (!tj_is_quantized(of.format)) return NULL;
    const bool swizzled = of.layout != TILEJIT_SCALES_ROWS;
    const int alignment = tj_has_row_scales(of.format) ? (int)sizeof(float) : spec->scale_alignment;
    const int64_t bytes = tj_scale_bytes(of.format, of.layout, swizzled ? of.rows : 1, spec->problem.k);
    /* A checkpoint's rows of scales are packed, whatever their length. */
    const bool packed = swizzled || (bytes % tj_min(alignment, 2) == 0 && one_in(&build->random, 2));
    return place_matrices(build, name, (extent){of.matrices, swizzled ? 1 : of.rows, bytes, alignment},
                          packed ? NULL : row_stride, batch_stride);
}

static void place_operands(builder *build) {
    const product_spec *spec = &build->data->spec;
    const tj_problem *problem = &spec->problem;
    tilejit_gemm_args *args = &build->data->given;
    const extent a = {problem->batch, problem->m, tj_row_bytes(problem->a, problem->k),
                      at_least(spec->element_alignment, problem->a)};
    args->a = place_matrices(build, "a", a, &args->a_row_stride, &args->a_batch_stride);
    args->a_scale =
        place_scales(build, "a_scale", (scales_place){problem->a, problem->a_scales, problem->batch, problem->m},
                     &args->a_scale_row_stride, &args->a_scale_batch_stride);

    const int64_t matrices = tj_b_matrices(problem), bytes = tj_row_bytes(problem->b, problem->k);
    const bool transposed = problem->b_layout == TILEJIT_WEIGHTS_KN;
    const extent b = {matrices, transposed ? bytes : problem->n, transposed ? problem->n : bytes,
                      spec->element_alignment};
    args->b = place_matrices(build, "b", b, &args->b_row_stride, &args->b_batch_stride);
    args->b_scale = place_scales(build, "b_scale", (scales_place){problem->b, problem->b_scales, matrices, problem->n},
                                 &args->b_scale_row_stride, &args->b_scale_batch_stride);
}

/* The strides of b's global scales and of the bias are literal, and 0 broadcasts. */
static void place_extras(builder *build) {
    const product_spec *spec = &build->data->spec;
    const tj_problem *problem = &spec->problem;
    tilejit_gemm_args *args = &build->data->given;
    tj_random *random = &build->random;
    const int64_t matrices = tj_b_matrices(problem), size = sizeof(float);
    if (one_in(random, 2)) args->a_global_scale = place(build, "a_global_scale", size, size);
    if (tj_has_row_scales(problem->quantize_a) && one_in(random, 2))
        args->scale_ub = place(build, "scale_ub", size, size);
    /* Only a global scale brings extreme sums into an activation's range. */
    if (!one_in(random, 3) || (problem->epilogue && spec->values == VALUES_EXTREME)) {
        args->b_global_scale_row_stride = size * draw_int(random, 0, 2);
        const int64_t matrix = tj_max(problem->n * args->b_global_scale_row_stride, size);
        args->b_global_scale_batch_stride = one_in(random, 3) ? 0 : matrix;
        args->b_global_scale = place(build, "b_global_scale", matrices * matrix, size);
    }
    if (one_in(random, 2)) {
        args->bias_format = (tilejit_format)draw_int(random, TILEJIT_NO_FORMAT, TILEJIT_F32);
        const tilejit_format format = args->bias_format ? args->bias_format : problem->out;
        const int alignment = at_least(spec->out_alignment, format);
        const int64_t matrix = tj_round_up(tj_row_bytes(format, problem->n), alignment);
        args->bias_batch_stride = one_in(random, 3) ? 0 : matrix;
        args->bias = place(build, "bias", matrices * matrix, alignment);
        trim_array(&build->data->bounds, matrix - tj_row_bytes(format, problem->n));
    }
    if (tj_epilogues[problem->epilogue].limits.gate != 0 && !one_in(random, 3)) {
        args->gate_limit = ldexpf(1.25F, draw_int(random, -2, 4));
        args->up_limit = ldexpf(1.5F, draw_int(random, -2, 4));
    }
    if (problem->groups) args->offsets = place(build, "offsets", (problem->groups + 1) * size, size);
}

static void place_all(builder *build) {
    product_data *data = build->data;
    const tj_problem *problem = &data->spec.problem;
    tilejit_gemm_args *args = &data->given;
    *args = (tilejit_gemm_args){.size = sizeof *args, .m = problem->m, .workspace_bytes = data->spec.workspace_bytes};
    args->flags = one_in(&build->random, 2) ? TILEJIT_WEIGHTS_SETTLED : 0;
    place_operands(build);
    place_extras(build);
    const extent out = {problem->batch, problem->m, tj_row_bytes(problem->out, tj_out_columns(problem)),
                        at_least(data->spec.out_alignment, problem->out)};
    args->out = place_matrices(build, "out", out, &args->out_row_stride, &args->out_batch_stride);
    if (args->workspace_bytes) args->workspace = place(build, "workspace", (int64_t)args->workspace_bytes, 256);
    const uintptr_t prepared =
        data->prepared_bytes ? (uintptr_t)place(build, "prepared", data->prepared_bytes, 256) : 0;
    data->bytes = tj_round_up(data->bytes, GUARD_BYTES) + GUARD_BYTES;

    data->image = aligned_alloc(GUARD_BYTES, (size_t)data->bytes);
    if (!data->image) abort();
    memset(data->image, NAN_BYTE, (size_t)data->bytes);
    *args = moved(*args, (uintptr_t)data->image);
    if (prepared) data->prepared = data->image + prepared;
    if (tj_gemm_arguments(problem, args, &data->args) == TILEJIT_OK) return;
    printf("the drawn arguments were refused: %s\n", tilejit_last_error());
    abort();
}

/* ---- Values ----
 *
 * Each stretch of K has an exponent for b, and the opposite one for a as far as its type allows. So all stretches weigh
 * about the same in a sum, and one that a kernel flushes or saturates shows. */

/* The exponents at which values stay normal numbers. */
typedef struct exponent_range {
    int lowest, highest;
} exponent_range;

/* Block scales set an operand's range, and without them its elements do. */
static exponent_range range_of(tilejit_format format) {
    static const exponent_range of_scales[TJ_TYPE_COUNT] = {[TJ_E4M3] = {-9, 8}, [TJ_E8M0] = {-127, 127}};
    static const exponent_range of_elements[TJ_TYPE_COUNT] = {
        [TJ_BF16] = {-120, 120}, [TJ_F16] = {-14, 12}, [TJ_E4M3] = {-9, 7}};
    const tj_format *row = &tj_formats[format];
    const exponent_range range = tj_has_block_scales(format) ? of_scales[row->scale] : of_elements[row->element];
    /* fill_block writes only FP4 elements. */
    const bool can_be_filled = !tj_has_block_scales(format) || tj_has_fp4_elements(format);
    if (range.highest && can_be_filled) return range;
    (void)fprintf(stderr, "%s cannot draw values of %s yet\n", __FILE__, row->name);
    abort();
}

static int clamp(int value, int low, int high) { return (int)tj_max(tj_min(value, high), low); }

typedef struct operand {
    tilejit_format format;
    tilejit_weight_layout layout;
    tilejit_scale_layout scale_layout;
    uint8_t *elements, *scales;
    int64_t row_stride, batch_stride, scale_row_stride, scale_batch_stride;
    const int *exponents; /* for each stretch */
    int row_exponent;     /* of row scales */
} operand;

static uint8_t *element_at(const operand *x, int64_t matrix, int64_t row, int64_t byte) {
    return x->elements + matrix * x->batch_stride + tj_weight_layouts[x->layout].offset(row, byte, x->row_stride);
}

static uint8_t *scale_at(const operand *x, int64_t matrix, int64_t row, int64_t column) {
    return x->scales + matrix * x->scale_batch_stride +
           tj_scale_layouts[x->scale_layout].offset(row, column, x->scale_row_stride);
}

static double draw_near_one(tj_random *random) { return 0.5 + tj_random_fraction(random); }

static double draw_value(builder *build, int exponent) {
    const uint64_t bits = tj_random_bits(&build->random);
    const double bell = (double)((bits & 0xFFF) + (bits >> 12 & 0xFFF) + (bits >> 24 & 0xFFF)) / 2048 - 3;
    const double binade = (bits >> 63 ? -1 : 1) * (1 + (double)(bits & 0xFFFFFF) * 0x1p-24);
    return (build->data->spec.values == VALUES_EXTREME ? binade : bell) * tj_power_of_two(exponent);
}

/* An E2M1 code whose value is zero or a normal fp32 number under this E8M0 byte. */
static unsigned normal_code(unsigned code, int scale) {
    const double value = fabs(tj_decode(TJ_E2M1, code)) * tj_decode(TJ_E8M0, (uint32_t)scale);
    return value > FLT_MAX ? code & 0xB : value < FLT_MIN && value > 0 ? code | 4 : code;
}

static void fill_block(builder *build, const operand *x, int64_t matrix, int64_t row, int64_t column) {
    const int block = tj_block_k(x->format);
    const int exponent = x->exponents[column * block / STRETCH] - draw_int(&build->random, 0, 2);
    const int scale = tj_has_power_of_two_scales(x->format)
                          ? clamp(exponent + TJ_E8M0_BIAS, 0, TJ_E8M0_NAN - 1)
                          : (int)tj_encode(tj_formats[x->format].scale,
                                           (1 + tj_random_fraction(&build->random)) * tj_power_of_two(exponent));
    /* What a quantizer makes of zeros. */
    const bool empty = build->data->spec.values == VALUES_EXTREME && one_in(&build->random, 1000);
    *scale_at(x, matrix, row, column) = empty ? 0 : (uint8_t)scale;
    const bool at_an_end = tj_has_power_of_two_scales(x->format) && (scale < 2 || scale > 252);
    uint64_t bits = 0;
    for (int byte = 0; byte < block / 2; ++byte, bits >>= 8) {
        if (byte % 8 == 0 && !empty) bits = tj_random_bits(&build->random);
        *element_at(x, matrix, row, column * block / 2 + byte) =
            (uint8_t)(at_an_end ? normal_code(bits & 15, scale) | normal_code(bits >> 4 & 15, scale) << 4 : bits);
    }
}

static void fill_row(builder *build, const operand *x, int64_t matrix, int64_t row, int boost) {
    const int64_t k = build->data->spec.problem.k;
    if (tj_has_block_scales(x->format)) {
        for (int64_t column = 0; column < tj_scale_columns(x->format, k); ++column)
            fill_block(build, x, matrix, row, column);
        return;
    }
    uint8_t *elements = element_at(x, matrix, row, 0);
    for (int64_t column = 0; column < k; ++column) {
        const double value = draw_value(build, x->exponents[column / STRETCH] + boost);
        if (tj_has_row_scales(x->format))
            elements[column] = (uint8_t)tj_encode(tj_formats[x->format].element, value);
        else
            tj_store_float(x->format, value, elements + 2 * column);
    }
    if (tj_has_row_scales(x->format))
        tj_store_float(TILEJIT_F32, ldexp(draw_near_one(&build->random), x->row_exponent), scale_at(x, matrix, row, 0));
}

static void plant_nan(builder *build, const operand *x, int64_t matrices, int64_t rows) {
    tj_random *random = &build->random;
    const int64_t k = build->data->spec.problem.k, matrix = tj_random_between(random, 0, matrices - 1);
    const int64_t row = tj_random_between(random, 0, rows - 1);
    const int64_t column = one_in(random, 3) ? k - 1 : tj_random_between(random, 0, k - 1);
    if (tj_has_block_scales(x->format))
        *scale_at(x, matrix, row, column / tj_formats[x->format].scale_k) =
            (uint8_t)tj_encode(tj_formats[x->format].scale, NAN);
    else if (tj_has_row_scales(x->format) && one_in(random, 2))
        tj_store_float(TILEJIT_F32, NAN, scale_at(x, matrix, row, 0));
    else
        memset(element_at(x, matrix, row, tj_row_bytes(x->format, column)), NAN_BYTE,
               (size_t)tj_row_bytes(x->format, 1));
}

/* Sets b's highest exponent and its spread, and returns a's lowest. */
static int draw_levels(builder *build, int unit_exponent) {
    static const int spreads[] = {0, 2, 9, 11, 12, 13, 14, 17, 26, 60, 254};
    product_data *data = build->data;
    const tj_problem *problem = &data->spec.problem;
    const int a_lowest = range_of(problem->a).lowest, a_highest = range_of(problem->a).highest;
    if (data->spec.values != VALUES_EXTREME) {
        data->spread = draw_int(&build->random, 0, 2);
        data->exponent = tj_has_row_scales(problem->b) ? 5 : -2;
        return tj_has_row_scales(problem->a) ? 3 : clamp(unit_exponent - data->exponent, a_lowest + 5, a_highest);
    }
    /* A quantizer stretches each row over E4M3's range, and the sums of those elements must stay normal too. */
    const int limit = tj_has_row_scales(problem->quantize_a) ? 100 : 127;
    const int lowest = clamp(range_of(problem->b).lowest, -limit, 0),
              highest = clamp(range_of(problem->b).highest, 0, limit);
    data->spread = clamp(spreads[draw_int(&build->random, 0, TJ_COUNT(spreads) - 1)], 0, highest - lowest);
    const int ends[] = {lowest + data->spread, highest, draw_int(&build->random, lowest + data->spread, highest)};
    data->exponent = ends[clamp(draw_int(&build->random, 0, 3), 0, 2)];
    int wanted = tj_has_power_of_two_scales(problem->b) ? -data->exponent : draw_int(&build->random, -20, 20);
    /* Ordinary tokens take the quick way, until they meet extreme weights. */
    if (tj_has_power_of_two_scales(tj_product_a(problem)) && one_in(&build->random, 2))
        wanted = clamp(draw_int(&build->random, -36, 20), -100 - data->exponent, 100 - data->exponent);
    return clamp(wanted, a_lowest, (int)tj_max(a_lowest, a_highest - data->spread));
}

static void store_near(builder *build, const void *array, int64_t offset, int exponent) {
    tj_store_float(TILEJIT_F32, ldexp(draw_near_one(&build->random), exponent), (uint8_t *)array + offset);
}

/* `a_top` is a's highest exponent, and 2^`correction` brings sums to about 1. */
static void fill_extras(builder *build, int a_top, int correction) {
    const tj_problem *problem = &build->data->spec.problem;
    const tilejit_gemm_args *args = &build->data->args;
    if (args->a_global_scale)
        store_near(build, args->a_global_scale, 0, tj_formats[problem->quantize_a].global_scale ? a_top - 9 : 0);
    if (args->scale_ub) store_near(build, args->scale_ub, 0, a_top + 1);
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); ++matrix)
        for (int64_t row = 0; row < problem->n; ++row) {
            if (args->b_global_scale)
                store_near(build, args->b_global_scale,
                           matrix * args->b_global_scale_batch_stride + row * args->b_global_scale_row_stride,
                           clamp(correction, -120, 118));
            if (args->bias)
                tj_store_float(args->bias_format, tj_random_normal(&build->random),
                               (uint8_t *)args->bias + matrix * args->bias_batch_stride +
                                   tj_row_bytes(args->bias_format, row));
        }
}

static void fill_a(builder *build, const operand *a) {
    const product_spec *spec = &build->data->spec;
    const tj_problem *problem = &spec->problem;
    const bool routed = problem->groups && spec->routing != ROUTING_HOSTILE;
    const int64_t used = routed ? build->data->args.offsets[problem->groups] : problem->m;
    /* Rows of no group stay NaN; or are large, where a computed global scale must not see them. */
    const int64_t filled = tj_formats[problem->quantize_a].global_scale ? problem->m : used;
    for (int64_t matrix = 0; matrix < problem->batch; ++matrix)
        for (int64_t row = 0; row < filled; ++row) fill_row(build, a, matrix, row, row < used ? 0 : 2);
}

static void fill_all(builder *build) {
    product_data *data = build->data;
    const tj_problem *problem = &data->spec.problem;
    const tilejit_gemm_args *args = &data->args;
    const int64_t stretches = tj_ceil_div(problem->k, STRETCH);
    int *a_exponents = calloc((size_t)(2 * stretches + 1), sizeof(int)), *b_exponents = a_exponents + stretches;
    if (!a_exponents) abort();

    /* Products of this size add up to about 1. */
    const int unit_exponent = -(int)(log2((double)problem->k + 1) / 2);
    const int a_base = draw_levels(build, unit_exponent), a_highest = range_of(problem->a).highest;
    for (int64_t i = 0; i < stretches; ++i) {
        const int below = one_in(&build->random, 2) ? data->spread * draw_int(&build->random, 0, 1)
                                                    : draw_int(&build->random, 0, data->spread);
        b_exponents[i] = data->exponent - below;
        a_exponents[i] = (int)tj_min(a_base + below, a_highest);
    }
    int correction = unit_exponent - a_base - data->exponent;
    const bool by_rows = tj_has_row_scales(problem->a) && data->spec.values != VALUES_EXTREME;
    const int row_exponent = by_rows ? correction : -1;
    if (tj_has_row_scales(problem->a)) correction -= row_exponent;

    const operand a = {problem->a,
                       TILEJIT_WEIGHTS_NK,
                       problem->a_scales,
                       (uint8_t *)args->a,
                       (uint8_t *)args->a_scale,
                       args->a_row_stride,
                       args->a_batch_stride,
                       args->a_scale_row_stride,
                       args->a_scale_batch_stride,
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
                       b_exponents,
                       0};
    fill_a(build, &a);
    for (int64_t matrix = 0; matrix < tj_b_matrices(problem); ++matrix)
        for (int64_t row = 0; row < problem->n; ++row) fill_row(build, &b, matrix, row, 0);
    fill_extras(build, (int)tj_min(a_base + data->spread, a_highest), correction);
    if (data->spec.values == VALUES_WITH_NAN && problem->k) {
        if (problem->m > 1) plant_nan(build, &a, problem->batch, problem->m);
        if (problem->n > 1) plant_nan(build, &b, tj_b_matrices(problem), problem->n);
    }
    free(a_exponents);
}

/* ---- Routings ---- */

void product_data_route(product_data *data, routing_kind routing, tj_random *random) {
    const int64_t groups = data->spec.problem.groups, m = data->spec.problem.m;
    int32_t *offsets = (int32_t *)data->args.offsets;
    data->spec.routing = routing;
    if (routing == ROUTING_HOSTILE) {
        for (int64_t i = 0; i <= groups; ++i) {
            const int64_t choices[] = {INT32_MIN,
                                       INT32_MAX,
                                       -1,
                                       m + 1,
                                       0,
                                       m,
                                       tj_random_between(random, 0, m),
                                       tj_random_between(random, -m, 2 * m)};
            offsets[i] = (int32_t)choices[draw_int(random, 0, TJ_COUNT(choices) - 1)];
        }
        return;
    }
    memset(offsets, 0, (size_t)(groups + 1) * sizeof *offsets);
    const int64_t rows = routing == ROUTING_NO_ROWS ? 0
                         : routing == ROUTING_SHORT ? tj_random_between(random, 0, tj_max(m - 1, 0))
                                                    : m;
    const int64_t favourite = tj_random_between(random, 0, groups - 1);
    for (int64_t row = 0; row < rows; ++row) {
        const double fraction = 1 - tj_random_fraction(random);
        const double away = routing == ROUTING_ONE_GROUP ? 0 : routing == ROUTING_SKEWED ? pow(fraction, 8) : fraction;
        ++offsets[1 + (favourite + (int64_t)(away * (double)groups)) % groups];
    }
    for (int64_t i = 0; i < groups; ++i) offsets[i + 1] += offsets[i];
}

void product_data_draw(const product_spec *spec, product_data *data) {
    *data = (product_data){.spec = *spec};
    data->spec.problem = tj_unprepared(&spec->problem);
    if (spec->problem.prepare) data->prepared_bytes = tj_prepared_of(&spec->problem).bytes;
    builder build = {data, {spec->seed, 0}};
    place_all(&build);
    if (spec->problem.groups) product_data_route(data, spec->routing, &build.random);
    fill_all(&build);
    if (!data->prepared) return;
    const tilejit_weights weights = tj_weights_of(&spec->problem);
    const tilejit_prepare_args args = prepare_arguments_at(data, data->image);
    if (tilejit_reference_prepare(&weights, &args) != TILEJIT_OK) abort();
}

void product_data_free(product_data *data) { free(data->image); }

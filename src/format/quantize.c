#include "format/quantize.h"

#include "format/matrix.h"
#include "support/error.h"

#include <fenv.h>
#include <math.h>

/* Evenly spaced elements of x. */
typedef struct span {
    tilejit_format format;
    uint8_t *data;
    int64_t stride, count;
} span;

static span x_row(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix, int64_t row) {
    const int64_t offset = matrix / args->inner_batch * args->x_outer_stride +
                           matrix % args->inner_batch * args->x_batch_stride + row * args->x_row_stride;
    return (span){problem->a, tj_at(args->x, offset), args->x_element_stride, problem->k};
}

/* The last may be short. */
static span block_of(span row, int64_t column, int64_t block) {
    return (span){row.format, row.data + column * block * row.stride, row.stride,
                  tj_min(block, row.count - column * block)};
}

static float element(span x, int64_t index) { return (float)tj_load_float(x.format, x.data + index * x.stride); }

/* NaN if any element is NaN or infinite. */
static float amax_of(span x) {
    float amax = 0;
    for (int64_t i = 0; i < x.count; i++) {
        const float magnitude = fabsf(element(x, i));
        if (!isfinite(magnitude)) return NAN;
        if (magnitude > amax) amax = magnitude;
    }
    return amax;
}

static float largest(tj_type type) { return (float)tj_types[type].largest; }

/* ---- A scale of one byte to each block ---- */

typedef struct block_scale {
    uint8_t byte;
    float multiplier; /* what takes x to the elements' range */
} block_scale;

typedef block_scale scale_function(const tj_problem *problem, float amax, float global_scale);

static block_scale power_of_two_scale(const tj_problem *problem, float amax, float global_scale) {
    (void)global_scale;
    int exponent = TJ_NO_EXPONENT;
    if (!isnan(amax)) exponent = tj_scale_rules[problem->scale_rule].exponent(tj_formats[problem->to].element, amax);
    if (exponent < -TJ_E8M0_BIAS) exponent = -TJ_E8M0_BIAS;
    return (block_scale){(uint8_t)(exponent + TJ_E8M0_BIAS), (float)tj_power_of_two(-exponent)};
}

static block_scale e4m3_scale(const tj_problem *problem, float amax, float global_scale) {
    const float smallest_normal = 0x1p-6F;
    if (isnan(amax)) return (block_scale){(uint8_t)tj_encode(TJ_E4M3, NAN), 0};
    const float exact = amax / largest(tj_formats[problem->to].element) / global_scale;
    const uint32_t code = tj_encode(TJ_E4M3, fmaxf(exact, smallest_normal));
    return (block_scale){(uint8_t)code, 1 / global_scale / (float)tj_decode(TJ_E4M3, code)};
}

static int64_t valid_rows_of(const tilejit_quantize_args *args, int64_t matrix) {
    if (!args->valid_rows) return args->m;
    return args->valid_rows_bytes == sizeof(int64_t) ? ((const int64_t *)args->valid_rows)[matrix]
                                                     : ((const int32_t *)args->valid_rows)[matrix];
}

/* Leaves out each block that holds a NaN or an infinity; without blocks, each such element. */
static float tensor_amax(const tj_problem *problem, const tilejit_quantize_args *args, int64_t rows) {
    const int64_t block = tj_max(tj_block_k(problem->to), 1);
    float amax = 0;
    for (int64_t matrix = 0; matrix < problem->batch; matrix++)
        for (int64_t row = 0; row < tj_min(rows, valid_rows_of(args, matrix)); row++) {
            const span x = x_row(problem, args, matrix, row);
            /* fmaxf skips a block whose amax is NaN. */
            for (int64_t column = 0; column < x.count / block; column++)
                amax = fmaxf(amax, amax_of(block_of(x, column, block)));
        }
    return amax;
}

static float computed_global_scale(const tj_format *to, float amax) {
    if (!to->scale) return fmaxf(amax, 1e-12F) / largest(to->element);
    return amax > 0 ? fmaxf(amax / (largest(to->element) * largest(to->scale)), 0x1p-120F) : 1;
}

/* The given one, or else one that is computed from each matrix's first `rows`. Also tells it to the caller. */
static float settle_global_scale(const tj_problem *problem, const tilejit_quantize_args *args, int64_t rows) {
    float global_scale = 1;
    if (args->global_scale)
        global_scale = *args->global_scale;
    else if (problem->k && args->m)
        global_scale = computed_global_scale(&tj_formats[problem->to], tensor_amax(problem, args, rows));
    if (args->global_scale_out) *args->global_scale_out = global_scale;
    return global_scale;
}

static uint8_t *q_row(const tilejit_quantize_args *args, int64_t matrix, int64_t row) {
    return tj_at(args->q, matrix * args->q_batch_stride + row * args->q_row_stride);
}

static uint8_t *scale_row(const tilejit_quantize_args *args, int64_t matrix, int64_t row) {
    return tj_at(args->scale, matrix * args->scale_batch_stride + row * args->scale_row_stride);
}

/* Two 4-bit elements share a byte, with the even one in its low half. */
static void encode_block(tilejit_format to, span x, float multiplier, uint8_t *q) {
    const tj_type type = tj_formats[to].element;
    for (int64_t i = 0; i < x.count; i++) {
        const uint8_t code = (uint8_t)tj_encode(type, element(x, i) * multiplier);
        if (tj_element_bits(to) == 8)
            q[i] = code;
        else if (i % 2 == 0)
            q[i / 2] = code;
        else
            q[i / 2] |= (uint8_t)(code << 4);
    }
}

static void quantize_blocks(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix,
                            scale_function *scale_of, float global_scale) {
    if (!problem->k) return;
    const int block = tj_block_k(problem->to);
    uint8_t *scales = (uint8_t *)args->scale + matrix * args->scale_batch_stride;
    if (problem->a_scales != TILEJIT_SCALES_ROWS)
        memset(scales, 0, (size_t)tj_scale_bytes(problem->to, problem->a_scales, args->m, problem->k));

    for (int64_t row = 0; row < args->m; row++) {
        const span x = x_row(problem, args, matrix, row);
        uint8_t *q = q_row(args, matrix, row);
        for (int64_t column = 0; column < tj_scale_columns(problem->to, x.count); column++) {
            const span values = block_of(x, column, block);
            const block_scale scale = scale_of(problem, amax_of(values), global_scale);
            scales[tj_scale_layouts[problem->a_scales].offset(row, column, args->scale_row_stride)] = scale.byte;
            encode_block(problem->to, values, scale.multiplier, q + tj_row_bytes(problem->to, column * block));
        }
    }
}

static void quantize_with_power_of_two_scales(const tj_problem *problem, const tilejit_quantize_args *args,
                                              int64_t amax_rows) {
    (void)amax_rows;
    for (int64_t matrix = 0; args->m && matrix < problem->batch; matrix++)
        quantize_blocks(problem, args, matrix, power_of_two_scale, 1);
}

static void quantize_with_global_scale(const tj_problem *problem, const tilejit_quantize_args *args,
                                       int64_t amax_rows) {
    const float global_scale = settle_global_scale(problem, args, amax_rows);
    for (int64_t matrix = 0; args->m && matrix < problem->batch; matrix++)
        quantize_blocks(problem, args, matrix, e4m3_scale, global_scale);
}

/* ---- A scale to each row ---- */

static void quantize_rows(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix) {
    const int64_t valid_rows = valid_rows_of(args, matrix), padded_k = tj_padded_k(problem);
    for (int64_t row = 0; row < args->m; row++) {
        span x = x_row(problem, args, matrix, row);
        if (row >= valid_rows) x.count = 0;
        const float amax = amax_of(x);
        const float bounded = fminf(fmaxf(amax, 1e-12F), args->scale_ub ? *args->scale_ub : INFINITY);
        const float multiplier = isnan(amax) ? NAN : largest(TJ_E4M3) / bounded;
        tj_store_float(TILEJIT_F32, 1 / multiplier, scale_row(args, matrix, row));

        uint8_t *q = q_row(args, matrix, row);
        for (int64_t i = 0; i < padded_k; i++)
            q[i] = i < x.count ? (uint8_t)tj_encode(TJ_E4M3, element(x, i) * multiplier) : 0;
    }
}

static void quantize_with_row_scales(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    (void)amax_rows;
    for (int64_t matrix = 0; args->m && matrix < problem->batch; matrix++) quantize_rows(problem, args, matrix);
}

/* ---- Only a global scale ---- */

static void quantize_without_scales(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    const float multiplier = 1 / settle_global_scale(problem, args, amax_rows);
    for (int64_t index = 0; index < problem->batch * args->m; index++) {
        const span x = x_row(problem, args, index / args->m, index % args->m);
        uint8_t *q = q_row(args, index / args->m, index % args->m);
        for (int64_t i = 0; i < x.count; i++)
            q[i] = (uint8_t)tj_encode(TJ_E4M3, isfinite(element(x, i)) ? element(x, i) * multiplier : NAN);
    }
}

/* ---- An fp32 scale to each block, which may have several rows ---- */

static float f32_scale(const tj_problem *problem, float amax) {
    if (isnan(amax)) return NAN;
    const float scale = fmaxf(amax, 1e-4F) / largest(TJ_E4M3);
    if (problem->scale_rule != TILEJIT_RULE_RCEIL) return scale;
    const float below = (float)tj_power_of_two(ilogbf(scale));
    return scale > below ? 2 * below : below;
}

/* The rows that share row `band` of a matrix's scales. */
static void quantize_band(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix, int64_t band) {
    const int block = tj_block_k(problem->to), height = tj_formats[problem->to].scale_rows;
    const int64_t first = band * height, end = tj_min(first + height, args->m);
    for (int64_t column = 0; column < tj_scale_columns(problem->to, problem->k); column++) {
        float amax = 0;
        for (int64_t row = first; row < end; row++) {
            const float own = amax_of(block_of(x_row(problem, args, matrix, row), column, block));
            if (isnan(own) || own > amax) amax = own;
        }
        const float scale = f32_scale(problem, amax);
        tj_store_float(TILEJIT_F32, scale, scale_row(args, matrix, band) + tj_row_bytes(TILEJIT_F32, column));
        for (int64_t row = first; row < end; row++)
            encode_block(problem->to, block_of(x_row(problem, args, matrix, row), column, block), 1 / scale,
                         q_row(args, matrix, row) + column * block);
    }
}

static void quantize_with_f32_scales(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    (void)amax_rows;
    const int64_t bands = tj_scale_row_count(problem->to, args->m);
    for (int64_t index = 0; index < problem->batch * bands; index++)
        quantize_band(problem, args, index / bands, index % bands);
}

/* ---- Integers, with a 16-bit scale to each group ---- */

/* Under a scale of zero or NaN, every element is zero. */
static uint32_t integer_code(float value, float scale) { return tj_encode(TJ_INT4, scale > 0 ? value / scale : 0); }

static void quantize_to_integers(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    (void)amax_rows;
    const int64_t groups = tj_scale_columns_in(problem, problem->to);
    for (int64_t index = 0; index < problem->batch * args->m * groups; index++) {
        const int64_t matrix = index / groups / args->m, row = index / groups % args->m, column = index % groups;
        const span x = block_of(x_row(problem, args, matrix, row), column, problem->group_size);
        uint8_t *stored = scale_row(args, matrix, row) + tj_row_bytes(problem->b_scale_type, column);
        tj_store_float(problem->b_scale_type, amax_of(x) / 7.5F, stored);
        const float scale = (float)tj_load_float(problem->b_scale_type, stored);
        uint8_t *q = q_row(args, matrix, row) + tj_row_bytes(problem->to, column * problem->group_size);
        for (int64_t i = 0; i < x.count; i += 2)
            q[i / 2] = (uint8_t)(integer_code(element(x, i), scale) | integer_code(element(x, i + 1), scale) << 4);
    }
}

/* ---- The quantizers ---- */

/* A quantizer copies another library's arithmetic to the bit, which no property tells. So each format names its own. */
static void (*const quantizers[TJ_FORMAT_COUNT])(const tj_problem *, const tilejit_quantize_args *, int64_t) = {
    [TILEJIT_NVFP4] = quantize_with_global_scale,        [TILEJIT_MXFP4] = quantize_with_power_of_two_scales,
    [TILEJIT_FP8_ROW] = quantize_with_row_scales,        [TILEJIT_FP8_TENSOR] = quantize_without_scales,
    [TILEJIT_FP8_GROUP] = quantize_with_f32_scales,      [TILEJIT_FP8_BLOCK] = quantize_with_f32_scales,
    [TILEJIT_MXFP8] = quantize_with_power_of_two_scales, [TILEJIT_INT4] = quantize_to_integers,
};

tilejit_status tj_quantize_on_host(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    if (!quantizers[problem->to]) return TJ_INVALID("to: %s has no quantizer", tj_formats[problem->to].name);
    /* The caller's thread may flush subnormals or round another way. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);
    quantizers[problem->to](problem, args, amax_rows);
    (void)fesetenv(&callers);
    return TILEJIT_OK;
}

tilejit_status tilejit_reference_quantize(const tilejit_quantize *quantize, const tilejit_quantize_args *args) {
    tj_problem problem;
    tilejit_quantize_args checked;
    TJ_TRY(tj_problem_from_quantize(quantize, TJ_OP_QUANTIZE, &problem));
    TJ_TRY(tj_quantize_arguments(&problem, args, &checked));
    return tj_quantize_on_host(&problem, &checked, checked.m);
}

static void dequantize_row(const tj_matrix *quantized, int64_t row, double global_scale, span x) {
    double values[TJ_RUN];
    for (int64_t first = 0; first < x.count; first += TJ_RUN) {
        const int64_t count = tj_min(TJ_RUN, x.count - first);
        tj_matrix_read(quantized, row, first, count, values);
        for (int64_t i = 0; i < count; i++)
            tj_store_float(x.format, values[i] * global_scale, x.data + (first + i) * x.stride);
    }
}

tilejit_status tilejit_reference_dequantize(const tilejit_quantize *quantize, const tilejit_quantize_args *args) {
    tj_problem problem;
    tilejit_quantize_args checked;
    TJ_TRY(tj_problem_from_quantize(quantize, TJ_OP_DEQUANTIZE, &problem));
    TJ_TRY(tj_quantize_arguments(&problem, args, &checked));
    const double global_scale = checked.global_scale ? *checked.global_scale : 1;
    for (int64_t matrix = 0; matrix < problem.batch; matrix++) {
        const tj_matrix quantized = {.format = problem.to,
                                     .scale_layout = problem.a_scales,
                                     .elements = tj_at(checked.q, matrix * checked.q_batch_stride),
                                     .scales = tj_at(checked.scale, matrix * checked.scale_batch_stride),
                                     .row_stride = checked.q_row_stride,
                                     .scale_row_stride = checked.scale_row_stride,
                                     .group_size = problem.group_size,
                                     .scale_type = tj_scale_type_in(&problem, problem.to),
                                     .zeros = tj_at(checked.zero, matrix * checked.zero_batch_stride),
                                     .zero_row_stride = checked.zero_row_stride};
        for (int64_t row = 0; row < checked.m; row++)
            dequantize_row(&quantized, row, global_scale, x_row(&problem, &checked, matrix, row));
    }
    return TILEJIT_OK;
}

#include "format/quantize.h"

#include "format/codes.h"
#include "format/matrix.h"
#include "format/reference.h"
#include "support/error.h"

#include <fenv.h>

static const float e2m1_largest = 6, e4m3_largest = 448;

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

static span block_of(span row, int64_t column, int block) {
    return (span){row.format, row.data + column * block * row.stride, row.stride, block};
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

/* ---- A block's scale ---- */

typedef struct block_scale {
    uint8_t byte;
    float multiplier; /* what takes x to the elements' range */
} block_scale;

static int floor_log2(float value) { return value > 0 ? ilogbf(value) : -2 * TJ_E8M0_BIAS; }

static int ceil_log2(float value) {
    const int exponent = floor_log2(value);
    return exponent + (value > tj_power_of_two(exponent));
}

/* The largest E2M1 is 1.5 · 2². */
enum { E2M1_TOP_EXPONENT = 2, NO_EXPONENT = TJ_E8M0_NAN - TJ_E8M0_BIAS };

static int exponent_floor(float amax) { return floor_log2(amax) - E2M1_TOP_EXPONENT; }
static int exponent_ceil(float amax) { return ceil_log2(amax) - E2M1_TOP_EXPONENT; }
static int exponent_rceil(float amax) { return ceil_log2(amax * (1 / e2m1_largest)); }

static int exponent_even(float amax) {
    enum { HALF_AN_E2M1_STEP = 0x200000 };
    uint32_t bits = 0;
    memcpy(&bits, &amax, sizeof bits);
    bits += HALF_AN_E2M1_STEP;
    memcpy(&amax, &bits, sizeof amax);
    return isfinite(amax) ? exponent_floor(amax) : NO_EXPONENT;
}

static block_scale scale_mxfp4(const tj_problem *problem, float amax, float global_scale) {
    static int (*const rules[TJ_SCALE_RULE_COUNT])(float) = {
        [TILEJIT_RULE_EVEN] = exponent_even,
        [TILEJIT_RULE_FLOOR] = exponent_floor,
        [TILEJIT_RULE_RCEIL] = exponent_rceil,
        [TILEJIT_RULE_CEIL] = exponent_ceil,
    };
    (void)global_scale;
    const int exponent = isnan(amax) ? NO_EXPONENT : (int)tj_max(rules[problem->scale_rule](amax), -TJ_E8M0_BIAS);
    return (block_scale){(uint8_t)(exponent + TJ_E8M0_BIAS), (float)tj_power_of_two(-exponent)};
}

static block_scale scale_nvfp4(const tj_problem *problem, float amax, float global_scale) {
    (void)problem;
    if (isnan(amax)) return (block_scale){(uint8_t)tj_e4m3.nan, 0};
    const uint32_t code = tj_encode(tj_e4m3, fmaxf(amax / e2m1_largest / global_scale, 0x1p-6F));
    return (block_scale){(uint8_t)code, 1 / global_scale / (float)tj_decode(tj_e4m3, code)};
}

static float computed_global_scale(const tj_problem *problem, const tilejit_quantize_args *args, int64_t rows) {
    const int block = tj_formats[problem->to].block;
    float amax = 0;
    for (int64_t matrix = 0; matrix < problem->batch; matrix++)
        for (int64_t row = 0; row < rows; row++) {
            const span x = x_row(problem, args, matrix, row);
            /* fmaxf skips a block whose amax is NaN. */
            for (int64_t column = 0; column < x.count / block; column++)
                amax = fmaxf(amax, amax_of(block_of(x, column, block)));
        }
    return amax > 0 ? fmaxf(amax / (e2m1_largest * e4m3_largest), 0x1p-120F) : 1;
}

/* ---- One matrix ---- */

static void quantize_fp4(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix,
                         float global_scale) {
    static block_scale (*const scale_of[TJ_FORMAT_COUNT])(const tj_problem *, float, float) = {
        [TILEJIT_NVFP4] = scale_nvfp4,
        [TILEJIT_MXFP4] = scale_mxfp4,
    };
    if (!problem->k) return;
    const int block = tj_formats[problem->to].block;
    uint8_t *scales = (uint8_t *)args->scale + matrix * args->scale_batch_stride;
    if (problem->a_scales != TILEJIT_SCALES_ROWS)
        memset(scales, 0, (size_t)tj_scale_bytes(problem->to, problem->a_scales, args->m, problem->k));

    for (int64_t row = 0; row < args->m; row++) {
        const span x = x_row(problem, args, matrix, row);
        uint8_t *q = (uint8_t *)args->q + matrix * args->q_batch_stride + row * args->q_row_stride;
        for (int64_t column = 0; column < x.count / block; column++) {
            const span values = block_of(x, column, block);
            const block_scale scale = scale_of[problem->to](problem, amax_of(values), global_scale);
            scales[tj_scale_layouts[problem->a_scales].offset(row, column, args->scale_row_stride)] = scale.byte;
            for (int i = 0; i < block; i += 2)
                *q++ = (uint8_t)(tj_encode(tj_e2m1, element(values, i) * scale.multiplier) |
                                 tj_encode(tj_e2m1, element(values, i + 1) * scale.multiplier) << 4);
        }
    }
}

static int64_t valid_rows_of(const tilejit_quantize_args *args, int64_t matrix) {
    if (!args->valid_rows) return args->m;
    return args->valid_rows_bytes == sizeof(int64_t) ? ((const int64_t *)args->valid_rows)[matrix]
                                                     : ((const int32_t *)args->valid_rows)[matrix];
}

static void quantize_fp8_rows(const tj_problem *problem, const tilejit_quantize_args *args, int64_t matrix) {
    const int64_t valid_rows = valid_rows_of(args, matrix), padded_k = tj_padded_k(problem);
    for (int64_t row = 0; row < args->m; row++) {
        span x = x_row(problem, args, matrix, row);
        if (row >= valid_rows) x.count = 0;
        const float amax = amax_of(x);
        const float bounded = fminf(fmaxf(amax, 1e-12F), args->scale_ub ? *args->scale_ub : INFINITY);
        const float multiplier = isnan(amax) ? NAN : e4m3_largest / bounded;
        tj_store_float(TILEJIT_F32, 1 / multiplier,
                       tj_at(args->scale, matrix * args->scale_batch_stride + row * args->scale_row_stride));

        uint8_t *q = tj_at(args->q, matrix * args->q_batch_stride + row * args->q_row_stride);
        for (int64_t i = 0; i < padded_k; i++)
            q[i] = i < x.count ? (uint8_t)tj_encode(tj_e4m3, element(x, i) * multiplier) : 0;
    }
}

void tj_quantize_on_host(const tj_problem *problem, const tilejit_quantize_args *args, int64_t amax_rows) {
    /* The caller's thread may flush subnormals or round another way. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);

    float global_scale = 1;
    if (args->global_scale)
        global_scale = *args->global_scale;
    else if (tj_formats[problem->to].global_scale && problem->k && args->m)
        global_scale = computed_global_scale(problem, args, amax_rows);
    if (args->global_scale_out) *args->global_scale_out = global_scale;

    for (int64_t matrix = 0; args->m && matrix < problem->batch; matrix++) {
        if (tj_formats[problem->to].row_scale)
            quantize_fp8_rows(problem, args, matrix);
        else
            quantize_fp4(problem, args, matrix, global_scale);
    }
    (void)fesetenv(&callers);
}

tilejit_status tilejit_reference_quantize(const tilejit_quantize *quantize, const tilejit_quantize_args *args) {
    tj_problem problem;
    tilejit_quantize_args checked;
    TJ_TRY(tj_problem_from_quantize(quantize, TJ_OP_QUANTIZE, &problem));
    TJ_TRY(tj_quantize_arguments(&problem, args, &checked));
    tj_quantize_on_host(&problem, &checked, checked.m);
    return TILEJIT_OK;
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
                                     .scale_row_stride = checked.scale_row_stride};
        for (int64_t row = 0; row < checked.m; row++)
            dequantize_row(&quantized, row, global_scale, x_row(&problem, &checked, matrix, row));
    }
    return TILEJIT_OK;
}

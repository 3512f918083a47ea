#include "tuning/operands.h"

#include "support/error.h"
#include "support/numbers.h"
#include "support/random.h"

#include <math.h>
#include <string.h>

enum { ROUTING_SEED = 1, MANTISSA_JITTER = 0x7F };

/* Far above any GPU's memory, and far enough below 2^63 that sums of sizes need no check. */
static const int64_t most_bytes = (int64_t)1 << 48;

typedef enum role { ACTIVATIONS, WEIGHTS } role;

/* The root mean square of an operand's values. With these, sums suit an f16. */
static const double typical_value[] = {[ACTIVATIONS] = 1, [WEIGHTS] = 1.0 / 40};

static void noise_between(uint64_t seed, int first, int last, tj_noise *noise) {
    *noise = (tj_noise){.seed = seed, .width = 1};
    for (int i = 0; i < TJ_PALETTE; ++i) noise->palette[i] = (uint32_t)(first + i % (last - first + 1));
}

void tj_noise_bytes(uint64_t seed, tj_noise *noise) { noise_between(seed, 0, UINT8_MAX, noise); }

/* Each value comes with its negative, so that the mean is zero. */
static void normal_values(uint64_t seed, float values[TJ_PALETTE]) {
    tj_random random = {~seed, 0};
    for (int i = 0; i < TJ_PALETTE; i += 2) {
        values[i] = (float)tj_random_normal(&random);
        values[i + 1] = -values[i];
    }
}

void tj_noise_normal(uint64_t seed, tilejit_format format, double deviation, tj_noise *noise) {
    float values[TJ_PALETTE];
    normal_values(seed, values);
    *noise = (tj_noise){.seed = seed, .width = (uint32_t)tj_element_bits(format) / 8, .jitter = MANTISSA_JITTER};
    for (int i = 0; i < TJ_PALETTE; ++i) tj_store_float(format, values[i] * deviation, &noise->palette[i]);
}

/* ---- Quantized operands, with elements and scales about as a quantizer leaves them ---- */

/* The first value in each entry of the palette, which is all of it but for 4-bit types. */
static double root_mean_square(const tj_noise *noise, tj_type type) {
    const uint32_t mask = (uint32_t)((UINT64_C(1) << tj_types[type].bits) - 1);
    double squares = 0;
    for (int i = 0; i < TJ_PALETTE; ++i) squares += pow(tj_decode(type, noise->palette[i] & mask), 2);
    return sqrt(squares / TJ_PALETTE);
}

/* A 4-bit type uses all its codes about evenly. A wider one gets normal values that fill its range. */
static void noise_of_elements(uint64_t seed, tj_type type, tj_noise *noise) {
    if (tj_types[type].bits < 8) {
        tj_noise_bytes(seed, noise);
        return;
    }
    float values[TJ_PALETTE], amax = 0;
    normal_values(seed, values);
    for (int i = 0; i < TJ_PALETTE; ++i) amax = fmaxf(amax, values[i]);
    *noise = (tj_noise){.seed = seed, .width = 1};
    for (int i = 0; i < TJ_PALETTE; ++i) noise->palette[i] = tj_encode(type, values[i] / amax * tj_types[type].largest);
}

/* A scale of one byte takes every code of a few binades. A wider one is within half of `typical`. */
static void noise_of_scales(uint64_t seed, tj_type type, double typical, tj_noise *noise) {
    if (tj_types[type].bits == 8) {
        const double highest = fmin(2 * typical, tj_types[type].largest);
        noise_between(seed, (int)tj_encode(type, highest / 8), (int)tj_encode(type, highest), noise);
        return;
    }
    *noise = (tj_noise){.seed = seed, .width = (uint32_t)tj_types[type].bits / 8};
    for (int i = 0; i < TJ_PALETTE; ++i) noise->palette[i] = tj_encode(type, typical * (0.5 + (double)i / TJ_PALETTE));
}

/* Fills in the elements, scales and global scale of an operand that has its format. */
static void draw_quantized(tj_random_operand *operand, role as, tj_type scale_type, uint64_t element_seed,
                           uint64_t scale_seed) {
    const tj_format *format = &tj_formats[operand->format];
    noise_of_elements(element_seed, format->element, &operand->elements);
    double scale = typical_value[as] / root_mean_square(&operand->elements, format->element);
    if (operand->zero_bytes) noise_between(~scale_seed, 5, 10, &operand->zeros); /* around the middle of a nibble */
    if (scale_type != TJ_NO_TYPE) {
        /* Under a global scale, the others fill their type's range. */
        const double typical = format->global_scale ? tj_types[scale_type].largest : scale;
        noise_of_scales(scale_seed, scale_type, typical, &operand->scales);
        scale /= root_mean_square(&operand->scales, scale_type);
    }
    if (format->global_scale) operand->global_scale = (float)scale;
}

/* As if calibrated on the normal activations: their largest takes the largest element and the largest scale. */
static float calibrated_global_scale(tilejit_format to) {
    const double amax = 5.6 * typical_value[ACTIVATIONS];
    const tj_format *format = &tj_formats[to];
    return (float)(amax / tj_types[format->element].largest / (format->scale ? tj_types[format->scale].largest : 1));
}

/* ---- Reading noise on the host ---- */

static uint32_t value_at(const tj_noise *noise, uint64_t quad_bits, uint64_t index) {
    const uint32_t draw = (uint16_t)(quad_bits >> index % 4 * 16);
    return noise->palette[draw % TJ_PALETTE] ^ (draw / TJ_PALETTE & noise->jitter);
}

void tj_noise_read(const tj_noise *noise, int64_t offset, int64_t bytes, void *to) {
    if (!bytes) return; /* an array that an operand lacks has no width */
    const uint32_t width = noise->width;
    uint64_t index = (uint64_t)offset / width;
    uint64_t bits = tj_random_at(noise->seed, index / 4);
    for (uint8_t *next = to, *end = next + bytes; next < end;) {
        const uint32_t value = value_at(noise, bits, index);
        for (uint32_t byte = 0; byte < width; ++byte) *next++ = (uint8_t)(value >> 8 * byte);
        if (++index % 4 == 0) bits = tj_random_at(noise->seed, index / 4);
    }
}

static uint8_t byte_at(const tj_noise *noise, int64_t offset) {
    return (uint8_t)value_at(noise, tj_random_at(noise->seed, (uint64_t)offset / 4), (uint64_t)offset);
}

/* ---- The operands of a problem ---- */

static tilejit_status total_bytes(int64_t matrices, int64_t rows, int64_t row_bytes, int64_t *total) {
    if (tj_multiply(matrices, rows, total) && tj_multiply(*total, row_bytes, total) && *total <= most_bytes)
        return TILEJIT_OK;
    return TJ_FAIL(TILEJIT_ERROR_MEMORY, "the problem does not fit in a GPU's memory");
}

/* Completes an operand that has its format, layouts and dimensions. */
static tilejit_status describe(const tj_problem *problem, tj_random_operand *operand, role as, uint64_t seed) {
    const int64_t row_bytes = tj_row_bytes(operand->format, operand->k);
    TJ_TRY(total_bytes(operand->matrices, operand->rows, row_bytes, &operand->used_bytes));
    operand->element_bytes = operand->rows * row_bytes;
    operand->scale_row_bytes = tj_scale_row_bytes_in(problem, operand->format);
    operand->scale_bytes = tj_scale_bytes_in(problem, operand->format, operand->scale_layout, operand->rows);
    if (as == WEIGHTS) operand->zero_bytes = operand->rows * tj_zero_row_bytes(problem);
    operand->used_bytes = operand->matrices * tj_matrix_bytes(operand);

    const uint64_t element_seed = tj_random_at(seed, 2 * (uint64_t)as);
    const uint64_t scale_seed = tj_random_at(seed, 2 * (uint64_t)as + 1);
    if (tj_is_quantized(operand->format))
        draw_quantized(operand, as, tj_scale_type_in(problem, operand->format), element_seed, scale_seed);
    else
        tj_noise_normal(element_seed, operand->format, typical_value[as], &operand->elements);
    return TILEJIT_OK;
}

/* Sends each row to a group at random, and returns how many groups have rows. */
static int64_t route(const tj_problem *problem, int32_t *offsets) {
    tj_random random = {ROUTING_SEED, 0};
    /* First the count of group g goes to offsets[g + 1], and then the counts are summed. */
    for (int64_t row = 0; row < problem->m; ++row) ++offsets[tj_random_between(&random, 1, problem->groups)];
    int64_t busy = 0;
    for (int64_t group = 0; group < problem->groups; ++group) {
        if (offsets[group + 1] > 0) ++busy;
        offsets[group + 1] += offsets[group];
    }
    return busy;
}

static tilejit_status describe_weights(const tj_problem *problem, uint64_t seed, tj_random_operand *b) {
    const tilejit_weights original = tj_weights_of(problem);
    *b = (tj_random_operand){.format = problem->b,
                             .layout = original.b_layout,
                             .scale_layout = original.b_scales,
                             .matrices = tj_b_matrices(problem),
                             .rows = problem->n,
                             .k = problem->k};
    return describe(problem, b, WEIGHTS, seed);
}

static tilejit_status describe_product(tj_operands *operands) {
    const tj_problem *problem = &operands->problem;
    tj_random_operand *b = &operands->b;
    TJ_TRY(describe_weights(problem, operands->seed, b));
    if (problem->groups) b->used_bytes = route(problem, operands->offsets) * tj_matrix_bytes(b);
    operands->out_row_bytes = tj_row_bytes(problem->out, tj_out_columns(problem));
    return TILEJIT_OK;
}

void tj_draw_choices(const tj_problem *layer, int64_t token, int32_t *ids, float *weights) {
    tj_random random = {tj_random_at(ROUTING_SEED, (uint64_t)token), 0};
    bool taken[TJ_MAX_GROUPS] = {0};
    for (int64_t j = 0; j < layer->top_k; ++j) {
        do ids[j] = (int32_t)tj_random_between(&random, 0, layer->groups - 1);
        while (j < layer->groups && taken[ids[j]]);
        taken[ids[j]] = true;
        weights[j] = (float)((0.5 + tj_random_fraction(&random)) / (double)layer->top_k);
    }
}

static int64_t busy_experts(const tj_problem *layer) {
    int32_t ids[TJ_MAX_GROUPS];
    float weights[TJ_MAX_GROUPS];
    bool chosen[TJ_MAX_GROUPS] = {0};
    int64_t busy = 0;
    for (int64_t token = 0; token < layer->m && busy < layer->groups; ++token) {
        tj_draw_choices(layer, token, ids, weights);
        for (int64_t j = 0; j < layer->top_k; ++j) {
            if (!chosen[ids[j]]) ++busy;
            chosen[ids[j]] = true;
        }
    }
    return busy;
}

static tilejit_status describe_layer(tj_operands *operands) {
    const tj_problem *layer = &operands->problem;
    const int64_t busy = busy_experts(layer);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; ++projection) {
        const tj_problem product = tj_projection_problem(layer, projection);
        tj_random_operand *b = projection == TJ_GATE_UP ? &operands->b : &operands->down;
        TJ_TRY(describe_weights(&product, operands->seed + projection, b));
        b->used_bytes = busy * tj_matrix_bytes(b);
    }
    operands->out_row_bytes = tj_row_bytes(layer->out, layer->k);
    return TILEJIT_OK;
}

tilejit_status tj_check_timeable(const tj_problem *problem) {
    if (problem->op == TJ_OP_DEQUANTIZE) return TJ_INVALID("op: only gemm, quantize and moe can be timed");
    if (!problem->m_first) return TJ_INVALID("m: with 0 rows there is nothing to time");
    if (!problem->k) return TJ_INVALID("k: with 0 columns there is nothing to time");
    if (!problem->n && problem->op != TJ_OP_QUANTIZE) return TJ_INVALID("n: with 0 columns there is nothing to time");
    return TILEJIT_OK;
}

tilejit_status tj_operands_describe(const tj_problem *problem, uint64_t seed, tj_operands *operands) {
    TJ_TRY(tj_check_timeable(problem));
    const bool product = problem->op != TJ_OP_QUANTIZE;
    memset(operands, 0, sizeof *operands);
    operands->problem = *problem;
    operands->problem.m_first = problem->m;
    operands->seed = seed;
    operands->a = (tj_random_operand){.format = problem->a,
                                      .scale_layout = problem->a_scales,
                                      .matrices = problem->batch,
                                      .rows = problem->m,
                                      .k = problem->k};
    TJ_TRY(describe(problem, &operands->a, ACTIVATIONS, seed));
    const tilejit_format quantized = product ? problem->quantize_a : problem->to;
    if (tj_formats[quantized].global_scale) operands->a.global_scale = calibrated_global_scale(quantized);

    if (product) {
        TJ_TRY(problem->op == TJ_OP_MOE ? describe_layer(operands) : describe_product(operands));
    } else {
        operands->out_row_bytes = tj_row_bytes(problem->to, tj_padded_k(problem));
        operands->out_scale_bytes =
            problem->batch * tj_scale_bytes_in(problem, problem->to, problem->a_scales, problem->m);
    }
    return total_bytes(problem->batch, problem->m, operands->out_row_bytes, &operands->out_bytes);
}

int64_t tj_operands_traffic(const tj_operands *operands) {
    return operands->a.used_bytes + operands->b.used_bytes + operands->down.used_bytes + operands->out_bytes +
           operands->out_scale_bytes;
}

int64_t tj_packed_scale_offset(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t row_bytes,
                               int64_t matrix, int64_t row, int64_t column) {
    const tj_scale_layout *facts = &tj_scale_layouts[tj_has_byte_scales(format) ? layout : TILEJIT_SCALES_ROWS];
    return matrix * tj_padded_scale_bytes(format, layout, rows, row_bytes) +
           facts->offset(tj_scale_row_of(format, row), column, tj_round_up(row_bytes, facts->pad_columns));
}

void tj_operand_row(const tj_random_operand *operand, int64_t matrix, int64_t row, uint8_t *elements, uint8_t *scales) {
    const int64_t bytes = tj_row_bytes(operand->format, operand->k);
    const int64_t start = matrix * operand->element_bytes;
    if (operand->layout == TILEJIT_WEIGHTS_NK) {
        tj_noise_read(&operand->elements, start + row * bytes, bytes, elements);
    } else {
        const int64_t stride = tj_weight_layouts[operand->layout].transposed ? operand->rows : bytes;
        for (int64_t byte = 0; byte < bytes; ++byte)
            elements[byte] =
                byte_at(&operand->elements, start + tj_weight_layouts[operand->layout].offset(row, byte, stride));
    }

    const int64_t scale_bytes = operand->scale_row_bytes;
    if (!scale_bytes) return;
    if (operand->scale_layout == TILEJIT_SCALES_ROWS || !tj_has_byte_scales(operand->format)) {
        const int64_t first =
            tj_packed_scale_offset(operand->format, TILEJIT_SCALES_ROWS, operand->rows, scale_bytes, matrix, row, 0);
        tj_noise_read(&operand->scales, first, scale_bytes, scales);
        return;
    }
    for (int64_t column = 0; column < scale_bytes; ++column)
        scales[column] =
            byte_at(&operand->scales, tj_packed_scale_offset(operand->format, operand->scale_layout, operand->rows,
                                                             scale_bytes, matrix, row, column));
}

void tj_operand_zeros(const tj_random_operand *operand, int64_t matrix, int64_t row, uint8_t *zeros) {
    const int64_t bytes = operand->zero_bytes / operand->rows;
    tj_noise_read(&operand->zeros, (matrix * operand->rows + row) * bytes, bytes, zeros);
}

/* The random inputs of a trial, as a description: the device fills memory from it, and the host computes the few rows
 * that a check needs from it. */
#pragma once

#include "format/moe.h"

enum { TJ_PALETTE = 512 };

/* An endless array. Value i takes 16 bits of tj_random_at(seed, i / 4): nine choose from the palette, and the rest flip
 * the bits of `jitter`. templates/timing/fill.cu has the same struct. */
typedef struct tj_noise {
    uint64_t seed;
    uint32_t width; /* bytes to a value: 1, 2 or 4 */
    uint32_t jitter;
    uint32_t palette[TJ_PALETTE];
} tj_noise;

/* Uniform bytes. */
void tj_noise_bytes(uint64_t seed, tj_noise *noise);

/* Normal values of a bf16, f16 or f32. */
void tj_noise_normal(uint64_t seed, tilejit_format format, double deviation, tj_noise *noise);

/* `offset` and `bytes` are multiples of the noise's width. */
void tj_noise_read(const tj_noise *noise, int64_t offset, int64_t bytes, void *to);

/* Packed matrices, one after another. */
typedef struct tj_random_operand {
    tilejit_format format;
    tilejit_weight_layout layout;
    tilejit_scale_layout scale_layout;
    int64_t matrices, rows, k;
    int64_t element_bytes, scale_bytes, zero_bytes; /* of one matrix */
    int64_t scale_row_bytes;                        /* without padding */
    int64_t used_bytes;                             /* of all that a call reads: groups without rows do not count */
    float global_scale;                             /* 0 if the call is given none */
    tj_noise elements, scales, zeros;
} tj_random_operand;

typedef struct tj_operands {
    tj_problem problem;
    uint64_t seed;
    tj_random_operand a, b;             /* b is the original, before any prepare; a quantizer has no matrices of it */
    tj_random_operand down;             /* of an expert layer, whose gate_up is b */
    int64_t out_row_bytes;              /* of the product, or of a quantizer's elements */
    int64_t out_bytes, out_scale_bytes; /* of the whole batch */
    int32_t offsets[TJ_MAX_GROUPS + 1]; /* the same for every seed */
} tj_operands;

/* Refuses an empty problem, and an operation that has no trial. */
tilejit_status tj_check_timeable(const tj_problem *problem);

/* `problem` is normalized, and its last M is taken. */
tilejit_status tj_operands_describe(const tj_problem *problem, uint64_t seed, tj_operands *operands);

/* A token's top_k experts, which differ if there are that many, and their weights. The same for every seed. */
void tj_draw_choices(const tj_problem *layer, int64_t token, int32_t *ids, float *weights);

/* The bytes that a call must read and write. */
int64_t tj_operands_traffic(const tj_operands *operands);

/* Where byte `column` of a row's scales is in packed matrices of `rows` rows, each with `row_bytes` of scales. */
int64_t tj_packed_scale_offset(tilejit_format format, tilejit_scale_layout layout, int64_t rows, int64_t row_bytes,
                               int64_t matrix, int64_t row, int64_t column);

/* One row's elements and scales, each contiguous whatever the operand's layouts. */
void tj_operand_row(const tj_random_operand *operand, int64_t matrix, int64_t row, uint8_t *elements, uint8_t *scales);

/* One row's zero points, if the operand has any. */
void tj_operand_zeros(const tj_random_operand *operand, int64_t matrix, int64_t row, uint8_t *zeros);

/* The elements, scales and zero points of one matrix. */
static inline int64_t tj_matrix_bytes(const tj_random_operand *operand) {
    return operand->element_bytes + operand->scale_bytes + operand->zero_bytes;
}

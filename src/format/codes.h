/* The small floating-point types, between their bit patterns and doubles. Every value of each is exact in a double. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* A sign bit, above a magnitude that counts the type's values from zero upwards. */
typedef struct tj_minifloat {
    int bits, mantissa_bits, least_exponent; /* the exponent of the smallest normal number */
    uint32_t largest;                        /* the magnitude of the largest finite number */
    uint32_t overflow;                       /* what larger numbers become: `largest`, or infinity */
    uint32_t nan;                            /* `largest` if the type has none */
} tj_minifloat;

static const tj_minifloat tj_e2m1 = {4, 1, 0, 0x7, 0x7, 0x7};
static const tj_minifloat tj_e4m3 = {8, 3, -6, 0x7E, 0x7E, 0x7F};
static const tj_minifloat tj_f16 = {16, 10, -14, 0x7BFF, 0x7C00, 0x7E00};
static const tj_minifloat tj_bf16 = {16, 7, -126, 0x7F7F, 0x7F80, 0x7FC0};

enum { TJ_E8M0_BIAS = 127, TJ_E8M0_NAN = 255 };
enum { TJ_DOUBLE_MANTISSA_BITS = 52, TJ_DOUBLE_BIAS = 1023 };

/* ldexp(1, exponent) for a normal result, without the call. */
static inline double tj_power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + TJ_DOUBLE_BIAS) << TJ_DOUBLE_MANTISSA_BITS;
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline double tj_decode(tj_minifloat type, uint32_t code) {
    static const double signs[2] = {1, -1};
    const double sign = signs[code >> (type.bits - 1)];
    const uint32_t magnitude = code & ((1U << (type.bits - 1)) - 1);
    if (magnitude > type.largest) return magnitude == type.overflow ? sign * INFINITY : NAN;
    /* Subnormals are spaced as the first binade is, and lack only its implicit one. */
    const uint32_t field = magnitude >> type.mantissa_bits, binade = field - (field > 0);
    const uint32_t steps = magnitude - (binade << type.mantissa_bits);
    return sign * steps * tj_power_of_two((int)binade + type.least_exponent - type.mantissa_bits);
}

/* Rounds to nearest, ties to the even code, and keeps the sign of what rounds to zero. */
static inline uint32_t tj_encode(tj_minifloat type, double value) {
    if (isnan(value)) return type.nan;
    const uint32_t sign = (uint32_t)(signbit(value) != 0) << (type.bits - 1);
    if (fabs(value) > FLT_MAX) return sign | type.overflow;
    value = fabs(value);

    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> TJ_DOUBLE_MANTISSA_BITS) - TJ_DOUBLE_BIAS;
    if (exponent < type.least_exponent) exponent = type.least_exponent;
    const double steps = rint(value * tj_power_of_two(type.mantissa_bits - exponent));
    const uint32_t magnitude = ((uint32_t)(exponent - type.least_exponent) << type.mantissa_bits) + (uint32_t)steps;
    return sign | (magnitude > type.largest ? type.overflow : magnitude);
}

static inline double tj_decode_e8m0(uint32_t code) {
    return code == TJ_E8M0_NAN ? NAN : tj_power_of_two((int)code - TJ_E8M0_BIAS);
}

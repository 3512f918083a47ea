#include "format/types.h"

#include <float.h>
#include <math.h>
#include <pthread.h>

/* ---- Small floating-point types: a sign bit, above a magnitude that counts the values from zero upwards ---- */

typedef struct minifloat {
    int bits, mantissa_bits;
    int least_exponent; /* of the smallest normal number */
    uint32_t largest;   /* the magnitude of the largest finite number */
    uint32_t overflow;  /* what larger numbers become: `largest`, or infinity */
    uint32_t nan;       /* `largest` if the type has none */
} minifloat;

static const minifloat e2m1 = {4, 1, 0, 0x7, 0x7, 0x7};
static const minifloat e4m3 = {8, 3, -6, 0x7E, 0x7E, 0x7F};
static const minifloat f16 = {16, 10, -14, 0x7BFF, 0x7C00, 0x7E00};
static const minifloat bf16 = {16, 7, -126, 0x7F7F, 0x7F80, 0x7FC0};

static inline double decode_minifloat(minifloat type, uint32_t code) {
    static const double signs[2] = {1, -1}; /* a branch on a random sign is slow */
    const double sign = signs[code >> (type.bits - 1)];
    const uint32_t magnitude = code & ((1U << (type.bits - 1)) - 1);
    if (magnitude > type.largest) return magnitude == type.overflow ? sign * INFINITY : NAN;
    /* Subnormals are spaced as the first binade is, and lack only its implicit one. */
    const uint32_t exponent_field = magnitude >> type.mantissa_bits;
    const uint32_t binade = exponent_field > 0 ? exponent_field - 1 : 0;
    const uint32_t steps = magnitude - (binade << type.mantissa_bits);
    return sign * steps * tj_power_of_two((int)binade + type.least_exponent - type.mantissa_bits);
}

static inline uint32_t encode_minifloat(minifloat type, double value) {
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

/* ---- Each type's codes ---- */

static double decode_e2m1(uint32_t code) { return decode_minifloat(e2m1, code); }
static uint32_t encode_e2m1(double value) { return encode_minifloat(e2m1, value); }

static double decode_e4m3(uint32_t code) { return decode_minifloat(e4m3, code); }
static uint32_t encode_e4m3(double value) { return encode_minifloat(e4m3, value); }

static double decode_e8m0(uint32_t code) {
    return code == TJ_E8M0_NAN ? NAN : tj_power_of_two((int)code - TJ_E8M0_BIAS);
}
static uint32_t encode_e8m0(double value) {
    if (isnan(value)) return TJ_E8M0_NAN;
    return (uint32_t)(ilogb(fmin(fmax(value, 0x1p-127), 0x1p127)) + TJ_E8M0_BIAS);
}

static double decode_f32(uint32_t code) {
    float value = 0;
    memcpy(&value, &code, sizeof value);
    return value;
}
static uint32_t encode_f32(double value) {
    const float rounded = (float)value;
    uint32_t code = 0;
    memcpy(&code, &rounded, sizeof code);
    return code;
}

static double decode_bf16(uint32_t code) { return decode_f32(code << 16); }
static uint32_t encode_bf16(double value) { return encode_minifloat(bf16, value); }

static double decode_f16(uint32_t code) { return decode_minifloat(f16, code); }
static uint32_t encode_f16(double value) { return encode_minifloat(f16, value); }

/* The code is the value plus 8, as checkpoints store it. */
static double decode_int4(uint32_t code) { return (double)code - 8; }
static uint32_t encode_int4(double value) { return (uint32_t)(fmax(fmin(rint(value), 7), -8) + 8); }

const tj_type_facts tj_types[TJ_TYPE_COUNT] = {
    [TJ_E2M1] = {"e2m1", "E2M1", "F4", 4, 1, 0.5, 6, decode_e2m1, encode_e2m1},
    [TJ_E4M3] = {"e4m3", "E4M3", "F8_E4M3", 8, 3, 0x1p-9, 448, decode_e4m3, encode_e4m3},
    [TJ_E8M0] = {"e8m0", "E8M0", "F8_E8M0", 8, 0, 0x1p-127, 0x1p127, decode_e8m0, encode_e8m0},
    [TJ_BF16] = {"bf16", "BF16", "BF16", 16, 7, 0x1p-133, 0x1.FEp127, decode_bf16, encode_bf16},
    [TJ_F16] = {"f16", "F16", "F16", 16, 10, 0x1p-24, 65504, decode_f16, encode_f16},
    [TJ_F32] = {"f32", "F32", "F32", 32, 23, 0x1p-149, FLT_MAX, decode_f32, encode_f32},
    [TJ_INT4] = {"u4", "INT4", "U8", 4, 3, 1, 7, decode_int4, encode_int4},
};

/* ---- What follows from the table ---- */

double tj_load_number(tj_type type, const void *from) {
    const uint8_t *bytes = from;
    uint32_t code = 0;
    for (int i = 0; i < tj_types[type].bits / 8; i++) code |= (uint32_t)bytes[i] << (8 * i);
    return tj_decode(type, code);
}

void tj_store_number(tj_type type, double value, void *to) {
    uint8_t *bytes = to;
    const uint32_t code = tj_encode(type, value);
    for (int i = 0; i < tj_types[type].bits / 8; i++) bytes[i] = (uint8_t)(code >> (8 * i));
}

static double code_values[TJ_TYPE_COUNT][256];

static void fill_code_values(void) {
    for (tj_type type = TJ_NO_TYPE + 1; type < TJ_TYPE_COUNT; type++) {
        if (tj_types[type].bits > 8) continue;
        for (uint32_t code = 0; code < 1U << tj_types[type].bits; code++)
            code_values[type][code] = tj_decode(type, code);
    }
}

const double *tj_values_of(tj_type type) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_code_values);
    return code_values[type];
}

bool tj_type_holds(tj_type wide, tj_type narrow) {
    const tj_type_facts *outer = &tj_types[wide], *inner = &tj_types[narrow];
    return outer->mantissa_bits >= inner->mantissa_bits && outer->smallest <= inner->smallest &&
           outer->largest >= inner->largest;
}

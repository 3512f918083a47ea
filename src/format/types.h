/* The table of number types: what an element or a scale can be. Every value of each is exact in a double. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef enum tj_type { TJ_NO_TYPE, TJ_E2M1, TJ_E4M3, TJ_E8M0, TJ_BF16, TJ_F16, TJ_F32, TJ_INT4, TJ_TYPE_COUNT } tj_type;

typedef struct tj_type_facts {
    const char *name;        /* as PTX spells it; NULL for TJ_NO_TYPE */
    const char *device_type; /* its struct in templates/formats/ */
    const char *file_type;   /* as safetensors spells it */
    int bits, mantissa_bits;
    double smallest, largest; /* of its finite values above zero */
    double (*decode)(uint32_t code);
    uint32_t (*encode)(double value);
} tj_type_facts;

extern const tj_type_facts tj_types[TJ_TYPE_COUNT];

enum { TJ_E8M0_BIAS = 127, TJ_E8M0_NAN = 255 };

static inline double tj_decode(tj_type type, uint32_t code) { return tj_types[type].decode(code); }

/* Rounds to nearest, ties to the even code, and keeps the sign of what rounds to zero. A type without infinities
 * saturates, and one without a NaN gives its largest value for that. E8M0 rounds down. */
static inline uint32_t tj_encode(tj_type type, double value) { return tj_types[type].encode(value); }

/* A number of one or more whole bytes, at any address. */
double tj_load_number(tj_type type, const void *from);
void tj_store_number(tj_type type, double value, void *to);

/* The values of all codes of a type of up to 8 bits. Looking one up is several times faster than decoding it. */
const double *tj_values_of(tj_type type);

/* Whether every value of `narrow` is also one of `wide`. */
bool tj_type_holds(tj_type wide, tj_type narrow);

enum { TJ_DOUBLE_MANTISSA_BITS = 52, TJ_DOUBLE_BIAS = 1023 };

/* ldexp(1, exponent) for a normal result, without the call. */
static inline double tj_power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + TJ_DOUBLE_BIAS) << TJ_DOUBLE_MANTISSA_BITS;
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

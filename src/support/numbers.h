/* Small integer arithmetic for sizes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TJ_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t tj_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tj_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tj_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t tj_round_up(int64_t a, int64_t multiple) { return tj_ceil_div(a, multiple) * multiple; }
static inline bool tj_is_power_of_two(int64_t a) { return a > 0 && (a & (a - 1)) == 0; }

/* False on overflow. */
static inline bool tj_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}
static inline bool tj_add(int64_t a, int64_t b, int64_t *sum) { return !__builtin_add_overflow(a, b, sum); }

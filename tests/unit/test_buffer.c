#include "testing.h"

#include "support/buffer.h"

#include <limits.h>
#include <stdio.h>

#define ASSERT_AS_STDIO(...)                                                                                           \
    do {                                                                                                               \
        char expected[256];                                                                                            \
        tj_buffer text = {0};                                                                                          \
        const int size = snprintf(expected, sizeof expected, __VA_ARGS__);                                             \
        tj_buffer_printf(&text, __VA_ARGS__);                                                                          \
        ck_assert_str_eq(text.data, expected);                                                                         \
        ck_assert_int_eq(text.size, size);                                                                             \
        tj_buffer_free(&text);                                                                                         \
    } while (0)

START_TEST(printing_gives_what_stdio_gives) {
    ASSERT_AS_STDIO("%s", "");
    ASSERT_AS_STDIO("no conversion");
    ASSERT_AS_STDIO("%d %d %d%d.", 0, INT_MIN, INT_MAX, -10);
    ASSERT_AS_STDIO("%s%%%d, %c%%s%%", "%d", 7, '%');
    ASSERT_AS_STDIO("%s: %70s|%.2s %zu %02x %.1f", "plain", "wide", "cut", sizeof(int), 10U, 0.25);
}
END_TEST

START_TEST(a_decimal_spells_every_number_of_64_bits) {
    char digits[TJ_DECIMAL_BYTES];
    ck_assert_str_eq(tj_decimal(INT64_MIN, digits), "-9223372036854775808");
    ck_assert_str_eq(tj_decimal(INT64_MAX, digits), "9223372036854775807");
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("buffer", printing_gives_what_stdio_gives, a_decimal_spells_every_number_of_64_bits);
}

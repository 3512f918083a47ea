#include "testing.h"

#include "support/names.h"

#include <string.h>

START_TEST(distance_counts_edits_and_ignores_case) {
    ck_assert_int_eq(tj_name_distance("kitten", "sitting"), 3);
    ck_assert_int_eq(tj_name_distance("block_m", "BLOCK_M"), 0);
    ck_assert_int_eq(tj_name_distance("wraps", "warps"), 1);
    ck_assert_int_eq(tj_name_distance("", "tune"), 4);
}
END_TEST

START_TEST(a_very_long_word_is_far_from_every_name) {
    static char word[100001];
    memset(word, 'a', sizeof word - 1);
    ck_assert_int_eq(tj_name_distance(word, "a"), 99999);
}
END_TEST

START_TEST(only_a_near_name_is_suggested) {
    tj_nearest slip = {.word = "stage"}, other = {.word = "colour"};
    const char *const names[] = {"warps", "stages", "staged"};
    for (int i = 0; i < 3; ++i) {
        tj_nearest_offer(&slip, names[i]);
        tj_nearest_offer(&other, names[i]);
    }
    ck_assert_str_eq(slip.name, "stages");
    ck_assert_ptr_null(other.name);
}
END_TEST

Suite *test_suite(void) {
    return SUITE_OF("names", distance_counts_edits_and_ignores_case, a_very_long_word_is_far_from_every_name,
                    only_a_near_name_is_suggested);
}

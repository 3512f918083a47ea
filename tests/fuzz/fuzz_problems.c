/* Problems, as a workload file and as words. A problem prints as words that read back the same. */
#include "fuzz.h"

#include <string.h>

static void read_words(const char *text, size_t size, tj_workload *workload) {
    tj_pattern pattern = {0};
    if (add_words(&pattern, text, size)) accepted(tj_workload_add(workload, NULL, &pattern));
    tj_pattern_free(&pattern);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tj_workload workload = {0}, again = {0};
    tj_buffer words = {0};
    if (!accepted(tj_workload_load(&workload, as_file(bytes, size), NULL)))
        read_words((const char *)bytes, size, &workload);
    if (workload.count) {
        const tj_problem *last = &workload.problems[workload.count - 1];
        tj_problem_print(last, &words);
        read_words(words.data, words.size, &again);
        REQUIRE(again.count == 1 && memcmp(again.problems, last, sizeof *last) == 0);
        select_and_generate((tj_selector){0}, last);
    }
    tj_buffer_free(&words);
    tj_workload_free(&again);
    tj_workload_free(&workload);
    return 0;
}

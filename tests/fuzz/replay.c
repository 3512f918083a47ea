/* Takes libFuzzer's place in other builds: runs a target on each file named, and on seeded cuts and changes of it. */
#include "fuzz.h"

#include "support/file.h"
#include "support/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 1 << 20, CHANGES = 16, CHANGED_SPAN = 1024 };

/* In memory of exactly that size, so that a sanitizer sees a read past its end. */
static void run_on(const char *bytes, size_t size, tj_random *changes) {
    uint8_t *copy = malloc(size);
    REQUIRE(copy);
    memcpy(copy, bytes, size);
    const int64_t last = tj_min((int64_t)size, CHANGED_SPAN) - 1;
    if (changes) copy[tj_random_between(changes, 0, last)] = copy[tj_random_between(changes, 0, last)];
    LLVMFuzzerTestOneInput(copy, size);
    free(copy);
}

int main(int count, char **paths) {
    for (int i = 1; i < count; ++i) {
        tj_buffer file = {0};
        tj_random random = {1, 0};
        (void)fprintf(stderr, "%s\n", paths[i]);
        REQUIRE(tj_file_read(paths[i], MOST_BYTES, &file) == TILEJIT_OK && file.size > 0);
        run_on(file.data, file.size, NULL);
        for (int change = 0; change < CHANGES; ++change) {
            run_on(file.data, (size_t)tj_random_between(&random, 1, (int64_t)file.size), NULL);
            run_on(file.data, file.size, &random);
        }
        tj_buffer_free(&file);
    }
    return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

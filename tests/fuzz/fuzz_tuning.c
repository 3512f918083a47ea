/* Tuning files. What is read prints as a file that reads back, and no record makes the selector choose a bad tile. */
#include "fuzz.h"

#include "runtime/records_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tj_records *records = NULL, *again = NULL;
    tj_buffer text = {0};
    REQUIRE(tj_records_create(NULL, &records) == TILEJIT_OK && tj_records_create(NULL, &again) == TILEJIT_OK);
    if (accepted(tj_records_parse(records, "tuning", (const char *)bytes, size))) {
        int count = 0, count_again = 0;
        const tj_record *list = tj_records_list(records, &count);
        REQUIRE(tj_records_print(records, &text) == TILEJIT_OK);
        REQUIRE(tj_records_parse(again, "again", text.data, text.size) == TILEJIT_OK);
        tj_records_list(again, &count_again);
        REQUIRE(count_again == count);
        if (count) select_and_generate((tj_selector){.records = records}, &list[0].problem);
    }
    tj_buffer_free(&text);
    tj_records_free(again);
    tj_records_free(records);
    return 0;
}

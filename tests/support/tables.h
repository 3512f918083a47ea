/* The formats that have a property, for tests that go through all of them. */
#pragma once

#include "format/formats.h"

typedef struct format_list {
    tilejit_format at[TJ_FORMAT_COUNT];
    int count;
} format_list;

/* `rule` if the format's quantizer has it, and otherwise its default. */
static inline tilejit_scale_rule rule_or_default(tilejit_format format, int64_t rule) {
    return (tilejit_scale_rule)(tj_formats[format].rules >> rule & 1 ? rule : 0);
}

static inline format_list formats_that(bool (*test)(tilejit_format format)) {
    format_list list = {.count = 0};
    for (int format = TILEJIT_NO_FORMAT + 1; format < TJ_FORMAT_COUNT; format++)
        if (test((tilejit_format)format)) list.at[list.count++] = (tilejit_format)format;
    return list;
}

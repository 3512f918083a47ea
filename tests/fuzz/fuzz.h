/* What the fuzz targets share. A target hands any bytes to one reader, and what that accepts to the code behind it. It
 * aborts where a promise is broken. */
#pragma once

#include "codegen/workload.h"
#include "runtime/select.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition))
_Noreturn void broken(const char *condition);

/* Whether a reader took its input. A refusal must blame the input, with a message. */
bool accepted(tilejit_status status);

/* The path of a file with these bytes, until the next call. */
const char *as_file(const void *bytes, size_t size);

/* Adds words that spaces divide, and says whether all were accepted. */
bool add_words(tj_pattern *pattern, const char *text, size_t size);

/* Selects for an H100, and generates the source of the first rung. The selector's GPU is filled in. */
void select_and_generate(tj_selector selector, const tj_problem *problem);

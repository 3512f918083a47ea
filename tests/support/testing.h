/* What every C test program shares. A program defines test_suite(), and main.c runs it. */
#pragma once

#include <check.h>
#include <tilejit/tilejit.h>

enum { EXIT_SKIPPED = 77 }; /* the status of a program that cannot run its tests here */

Suite *test_suite(void);

/* A suite of the tests named: return SUITE_OF("cache", first_test, second_test);
 * $CK_RUN_CASE picks one by its name. */
#define SUITE_OF(name, ...) suite_of(name, (const TTest *const[]){__VA_ARGS__, NULL})
Suite *suite_of(const char *name, const TTest *const *tests);

#define ASSERT_OK(call) assert_status(call, TILEJIT_OK, "", #call, __FILE__, __LINE__)
/* The call fails with this status, and a message that holds `words`. */
#define ASSERT_FAILS(call, status, words) assert_status(call, status, words, #call, __FILE__, __LINE__)
void assert_status(tilejit_status got, tilejit_status expected, const char *words, const char *call, const char *file,
                   int line);

/* A whole number from the environment. */
int64_t setting_or(const char *variable, int64_t otherwise);

/* A path in a folder that is removed when the program ends. Each process, and so each unit test, has its own. The text
 * lives as long as the process. */
const char *scratch_path(const char *name);

/* A path beside the test program, where the build also puts the fake driver. */
const char *beside_program(const char *name);

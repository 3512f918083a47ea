/* The table of a problem's keys: one spelling for the command line, YAML, logs and tuning records. */
#pragma once

#include "codegen/values.h"
#include "format/problem.h"

typedef enum tj_problem_key {
    TJ_PROBLEM_OP,
    TJ_PROBLEM_A,
    TJ_PROBLEM_QUANTIZE_A,
    TJ_PROBLEM_B,
    TJ_PROBLEM_OUT,
    TJ_PROBLEM_TO,
    TJ_PROBLEM_GROUP_SIZE,
    TJ_PROBLEM_ZEROS,
    TJ_PROBLEM_B_SCALE_TYPE,
    TJ_PROBLEM_SCALES, /* ahead of the two keys that refine it */
    TJ_PROBLEM_A_SCALES,
    TJ_PROBLEM_B_SCALES,
    TJ_PROBLEM_B_LAYOUT,
    TJ_PROBLEM_PREPARE,
    TJ_PROBLEM_SCALE_RULE,
    TJ_PROBLEM_ALIGN,
    TJ_PROBLEM_EPILOGUE,
    TJ_PROBLEM_RESIDUAL,
    TJ_PROBLEM_PRECISION,
    TJ_PROBLEM_BATCH_INVARIANT,
    TJ_PROBLEM_BATCH,
    TJ_PROBLEM_MASKED,
    TJ_PROBLEM_GROUPS,
    TJ_PROBLEM_TOP_K,
    TJ_PROBLEM_N,
    TJ_PROBLEM_K,
    TJ_PROBLEM_M, /* last, so that it varies fastest where several keys are lists */
    TJ_PROBLEM_KEY_COUNT
} tj_problem_key;

/* A number, an enum's value or a switch. Only a range of M has two different ends. */
typedef struct tj_key_value {
    int64_t first, last;
} tj_key_value;

extern const tj_names tj_problem_keys;

/* Appends what the key means, and the names that it takes. */
void tj_problem_key_help(int key, tj_buffer *text);

/* One value, not a list. The caller adds the key and the place to an error. */
tilejit_status tj_problem_key_parse(int key, const char *text, tj_key_value *value);
void tj_problem_set(tj_problem *problem, int key, tj_key_value value);

/* Whether this is a size that the op cannot do without. Zero is a valid size, so only a reader can tell it is missing.
 */
bool tj_problem_needs(const tj_problem *problem, int key);

/* The keys that give this normalized problem back, in the order to print them; returns how many. Those at their
 * default are left out, but for `op` and `out`. A range of M is text, such as "1..8192". */
int tj_problem_fields(const tj_problem *problem, tj_field fields[TJ_PROBLEM_KEY_COUNT]);

/* Appends those keys as key=value words, or as one YAML flow mapping. */
void tj_problem_print(const tj_problem *problem, tj_buffer *text);
void tj_problem_print_mapping(const tj_problem *problem, tj_buffer *text);

#include "codegen/problem_keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(tilejit_format) == sizeof(int) && sizeof(tj_op) == sizeof(int), "enums are stored as ints");

static const char *const op_names[TJ_OP_COUNT] = {
    [TJ_OP_GEMM] = "gemm", [TJ_OP_QUANTIZE] = "quantize", [TJ_OP_DEQUANTIZE] = "dequantize", [TJ_OP_MOE] = "moe"};

static const char *const precision_names[TJ_PRECISION_COUNT] = {
    [TILEJIT_PRECISION_FULL] = "full", [TILEJIT_PRECISION_FAST] = "fast"};

static const tj_names precisions = TJ_NAME_LIST(precision_names);
static const tj_names ops = TJ_NAME_LIST(op_names), formats = TJ_NAMES(tj_formats),
                      scale_layouts = TJ_NAMES(tj_scale_layouts), weight_layouts = TJ_NAMES(tj_weight_layouts),
                      scale_rules = TJ_NAMES(tj_scale_rules), epilogues = TJ_NAMES(tj_epilogues);

/* A size is an int64_t; the others are ints. */
typedef enum key_kind { SIZE, CHOICE, SWITCH } key_kind;

static bool is_quantized_a(tilejit_format format) { return tj_is_quantized(format) && tj_can_be_a(format); }

#define AT(field) offsetof(tj_problem, field)

static const struct {
    const char *name;
    size_t offset;
    key_kind kind;
    int least; /* of a size; printing leaves out a size of 1 where this is 1 */
    const tj_names *choices;
    const char *help;
    bool (*takes)(tilejit_format format); /* of a key that names a format: those that its help lists */
} keys[TJ_PROBLEM_KEY_COUNT] = {
    [TJ_PROBLEM_OP] = {"op", AT(op), CHOICE, 0, &ops, .help = "the operation"},
    [TJ_PROBLEM_A] = {"a", AT(a), CHOICE, 0, &formats, .help = "the activations' format, or a quantizer's input type",
                      .takes = tj_can_be_a},
    [TJ_PROBLEM_QUANTIZE_A] = {"quantize_a", AT(quantize_a), CHOICE, 0, &formats,
                               .help = "what a 16-bit a is quantized to within the call", .takes = is_quantized_a},
    [TJ_PROBLEM_B] = {"b", AT(b), CHOICE, 0, &formats, .help = "the weights' format", .takes = tj_is_quantized},
    [TJ_PROBLEM_OUT] = {"out", AT(out), CHOICE, 0, &formats,
                        .help = "the result's type, by default a 16-bit a's and else bf16", .takes = tj_is_unquantized},
    [TJ_PROBLEM_TO] = {"to", AT(to), CHOICE, 0, &formats,
                       .help = "the format that quantize writes and dequantize reads", .takes = tj_is_quantized},
    [TJ_PROBLEM_GROUP_SIZE] = {"group_size", AT(group_size), SIZE, TJ_WHOLE_ROW,
                               .help = "integer weights: elements to a scale, by default 128; -1 is a whole row"},
    [TJ_PROBLEM_ZEROS] = {"zeros", AT(zeros), SWITCH, 0, .help = "integer weights: yes if each scale has a zero point"},
    [TJ_PROBLEM_B_SCALE_TYPE] = {"b_scale_type", AT(b_scale_type), CHOICE, 0, &formats,
                                 .help = "integer weights: the scales' type, by default a 16-bit a's",
                                 .takes = tj_is_16_bit},
    [TJ_PROBLEM_SCALES] = {"scales", AT(a_scales), CHOICE, 0, &scale_layouts,
                           .help = "both operands' scale layout, or a quantizer's"},
    [TJ_PROBLEM_A_SCALES] = {"a_scales", AT(a_scales), CHOICE, 0, &scale_layouts,
                             .help = "the layout of a's scales alone"},
    [TJ_PROBLEM_B_SCALES] = {"b_scales", AT(b_scales), CHOICE, 0, &scale_layouts,
                             .help = "the layout of b's scales alone"},
    [TJ_PROBLEM_B_LAYOUT] = {"b_layout", AT(b_layout), CHOICE, 0, &weight_layouts,
                             .help = "the layout of b's elements"},
    [TJ_PROBLEM_PREPARE] = {"prepare", AT(prepare), SWITCH, 0,
                            .help = "yes: b first goes through the one-time prepare"},
    [TJ_PROBLEM_SCALE_RULE] = {"scale_rule", AT(scale_rule), CHOICE, 0, &scale_rules,
                               .help = "how a power-of-two scale is picked, where each format has its own default"},
    [TJ_PROBLEM_ALIGN] = {"align", AT(align), SIZE, 1,
                          .help = "a quantizer with row scales pads each row to a multiple of this"},
    [TJ_PROBLEM_EPILOGUE] = {"epilogue", AT(epilogue), CHOICE, 0, &epilogues,
                             .help = "the activation that follows the product"},
    [TJ_PROBLEM_RESIDUAL] = {"residual", AT(residual), SWITCH, 0, .help = "yes: a product's calls may add a residual"},
    [TJ_PROBLEM_PRECISION] = {"precision", AT(precision), CHOICE, 0, &precisions,
                              .help = "fast lets a plan round both operands to FP8 where that is quicker"},
    [TJ_PROBLEM_BATCH_INVARIANT] = {"batch_invariant", AT(batch_invariant), SWITCH, 0,
                                    .help = "yes: a row's bits depend on no other row, and not on M"},
    [TJ_PROBLEM_MASKED] = {"masked", AT(masked), SWITCH, 0,
                           .help = "yes: each matrix of the batch has a count of rows, and m is their capacity"},
    [TJ_PROBLEM_BATCH] = {"batch", AT(batch), SIZE, 1, .help = "independent products or matrices in one call"},
    [TJ_PROBLEM_GROUPS] = {"groups", AT(groups), SIZE, 0, .help = "groups in a grouped product; m counts all rows"},
    [TJ_PROBLEM_TOP_K] = {"top_k", AT(top_k), SIZE, 0, .help = "moe: experts to a token"},
    [TJ_PROBLEM_N] = {"n", AT(n), SIZE, 0, .help = "rows of b"},
    [TJ_PROBLEM_K] = {"k", AT(k), SIZE, 0, .help = "elements to a row"},
    [TJ_PROBLEM_M] = {"m", AT(m), SIZE, 0, .help = "rows of a; 1..8192 is every M in that range, and 1.. has no end"},
};

/* `run` takes these, as arguments of its one call. */
static const char *const limits[] = {"gate_limit", "up_limit", NULL};

const tj_names tj_problem_keys = {
    .names = &keys[0].name, .stride = sizeof keys[0], .count = TJ_COUNT(keys), .foreign = limits};

/* Appends every name in the table. A key that is left out is 0, so the first is the default. */
static void list_choices(const tj_names *choices, tj_buffer *text) {
    tj_buffer_printf(text, "%s (default)", tj_name_at(choices, 0));
    for (int row = 1; row < choices->count; row++)
        tj_buffer_printf(text, "%s%s", row == choices->count - 1 ? " or " : ", ", tj_name_at(choices, row));
}

void tj_problem_key_help(int key, tj_buffer *text) {
    tj_buffer_printf(text, "%s%s", keys[key].help, keys[key].kind == CHOICE ? ": " : "");
    if (keys[key].takes)
        tj_buffer_printf(text, "%s", tj_names_of_formats(keys[key].takes).text);
    else if (keys[key].kind == CHOICE)
        list_choices(keys[key].choices, text);
}

static tilejit_status parse_range(const char *text, const char *dots, tj_key_value *value) {
    char *first = strndup(text, (size_t)(dots - text));
    if (!first) return TJ_OUT_OF_MEMORY();
    const tilejit_status status = tj_parse_integer(first, 0, TJ_MAX_DIMENSION, &value->first);
    free(first);
    TJ_TRY(status);
    value->last = TJ_MAX_DIMENSION;
    if (!tj_same_name(dots, "..")) TJ_TRY(tj_parse_integer(dots + 2, 0, TJ_MAX_DIMENSION, &value->last));
    if (value->first == 0 && value->last > 0) value->first = 1; /* every plan takes 0 rows */
    if (value->last >= value->first) return TILEJIT_OK;
    return TJ_INVALID("this range is empty. Write %" PRId64 "..%" PRId64 ".", value->last, value->first);
}

tilejit_status tj_problem_key_parse(int key, const char *text, tj_key_value *value) {
    int64_t number = 0;
    if (keys[key].kind == SIZE) {
        const char *dots = strstr(text, "..");
        if (dots && key == TJ_PROBLEM_M) return parse_range(text, dots, value);
        if (dots) return TJ_INVALID("only m takes a range. List the values, such as 4096,8192.");
        TJ_TRY(tj_parse_integer(text, keys[key].least, TJ_MAX_DIMENSION, &number));
    } else if (keys[key].kind == SWITCH) {
        bool on = false;
        TJ_TRY(tj_parse_switch(text, &on));
        number = on;
    } else if (key != TJ_PROBLEM_QUANTIZE_A || !tj_same_name(text, "none")) {
        int row = 0;
        TJ_TRY(tj_parse_name(text, keys[key].choices == &formats ? "format" : "value", keys[key].choices, &row));
        number = row;
    }
    *value = (tj_key_value){number, number};
    return TILEJIT_OK;
}

void tj_problem_set(tj_problem *problem, int key, tj_key_value value) {
    char *field = (char *)problem + keys[key].offset;
    const int choice = (int)value.last;
    if (keys[key].kind == SIZE)
        memcpy(field, &value.last, sizeof value.last);
    else
        memcpy(field, &choice, sizeof choice);
    if (key == TJ_PROBLEM_M) problem->m_first = value.first;
    if (key == TJ_PROBLEM_SCALES) problem->b_scales = problem->a_scales;
}

static int64_t get(const tj_problem *problem, int key) {
    const char *field = (const char *)problem + keys[key].offset;
    return keys[key].kind == SIZE ? *(const int64_t *)field : *(const int *)field;
}

bool tj_problem_needs(const tj_problem *problem, int key) {
    return key == TJ_PROBLEM_M || key == TJ_PROBLEM_K || (key == TJ_PROBLEM_N && !tj_is_quantizer(problem));
}

static bool is_printed(const tj_problem *problem, int key) {
    if (key == TJ_PROBLEM_OP || tj_problem_needs(problem, key)) return true;
    if (key == (tj_is_quantizer(problem) ? TJ_PROBLEM_A_SCALES : TJ_PROBLEM_SCALES)) return false;
    return keys[key].least < 0 ? get(problem, key) != 0 : get(problem, key) > keys[key].least;
}

static tj_field field_of(const tj_problem *problem, int key) {
    const int64_t value = get(problem, key);
    if (keys[key].kind == CHOICE)
        return tj_make_field(keys[key].name, TJ_FIELD_TEXT, 0, tj_name_at(keys[key].choices, (int)value));
    if (keys[key].kind == SWITCH) return tj_make_field(keys[key].name, TJ_FIELD_SWITCH, value, value ? "yes" : "no");
    if (key != TJ_PROBLEM_M || problem->m_first == value)
        return tj_make_field(keys[key].name, TJ_FIELD_NUMBER, value, NULL);
    tj_field range = {.key = keys[key].name, .kind = TJ_FIELD_TEXT};
    if (value == TJ_MAX_DIMENSION)
        (void)snprintf(range.text, sizeof range.text, "%" PRId64 "..", problem->m_first);
    else
        (void)snprintf(range.text, sizeof range.text, "%" PRId64 "..%" PRId64, problem->m_first, value);
    return range;
}

int tj_problem_fields(const tj_problem *problem, tj_field fields[TJ_PROBLEM_KEY_COUNT]) {
    tj_problem given = tj_unprepared(problem); /* in words, the layouts are the original's */
    given.prepare = problem->prepare;
    int count = 0;
    for (int key = 0; key < TJ_PROBLEM_M; key++) {
        if (key == TJ_PROBLEM_N) fields[count++] = field_of(&given, TJ_PROBLEM_M); /* people read m, n, k */
        if (is_printed(&given, key)) fields[count++] = field_of(&given, key);
    }
    return count;
}

void tj_problem_print(const tj_problem *problem, tj_buffer *text) {
    tj_field fields[TJ_PROBLEM_KEY_COUNT];
    const int count = tj_problem_fields(problem, fields);
    for (int i = 0; i < count; i++) tj_buffer_printf(text, "%s%s=%s", i ? " " : "", fields[i].key, fields[i].text);
}

void tj_problem_print_mapping(const tj_problem *problem, tj_buffer *text) {
    tj_field fields[TJ_PROBLEM_KEY_COUNT];
    tj_fields_print(fields, tj_problem_fields(problem, fields), text);
}

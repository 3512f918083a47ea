#include "model/verdict.h"

#include "codegen/values.h"
#include "model/table.h"

#include <inttypes.h>

tilejit_status tj_verdict_of_form(tj_form form, json_t **verdict) {
    *verdict = json_pack("[iiiii]", form.format, form.quantize_a, form.group_size, form.zeros, form.scale_type);
    return *verdict ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
}

static int field(const json_t *verdict, size_t index) {
    return (int)json_integer_value(json_array_get(verdict, index));
}

tj_form tj_form_of_verdict(const json_t *verdict) {
    return (tj_form){field(verdict, 0), field(verdict, 1), field(verdict, 2), field(verdict, 3), field(verdict, 4)};
}

tilejit_status tj_verdict_of_error(json_t **verdict) {
    /* A path need not be UTF-8. */
    *verdict = json_string_nocheck(tilejit_last_error());
    return *verdict ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
}

bool tj_verdict_quantizes(const json_t *verdict) {
    return json_is_string(verdict) || tj_form_of_verdict(verdict).format;
}

static bool is_same_value(const json_t *found, const json_t *wanted) {
    if (json_is_null(wanted)) return !found;
    if (json_is_integer(wanted)) return tj_json_whole_number(found) == json_integer_value(wanted);
    if (json_is_string(wanted) && json_is_string(found))
        return tj_same_name(json_string_value(found), json_string_value(wanted));
    return json_equal(found, wanted);
}

static bool is_same_value_or_list(const json_t *found, const json_t *wanted) {
    if (!json_is_array(wanted)) return is_same_value(found, wanted);
    for (size_t i = 0; i < json_array_size(wanted); i++)
        if (!is_same_value(json_array_get(found, i), json_array_get(wanted, i))) return false;
    return json_array_size(found) == json_array_size(wanted);
}

static bool has_values(json_t *description, json_t *wanted) {
    const tj_json_section section = {.object = description};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (wanted, key, value)
        if (!is_same_value_or_list(tj_json_get(&section, key), value)) return false;
    return true;
}

/* Quark describes an operand whose scales are quantized in turn as a list of stages. Others have one stage. */
static size_t count_stages(const json_t *operand) { return json_is_array(operand) ? json_array_size(operand) : 1; }
static json_t *stage(json_t *operand, size_t index) {
    return json_is_array(operand) ? json_array_get(operand, index) : operand;
}

static bool fits(json_t *operand, json_t *wanted) {
    if (count_stages(operand) != count_stages(wanted)) return false;
    for (size_t i = 0; i < count_stages(wanted); i++)
        if (!has_values(stage(operand, i), stage(wanted, i))) return false;
    return true;
}

/* Appends the keys that tell schemes apart, as "num_bits 4, type int". */
static void describe(json_t *description, const json_t *keys, tj_buffer *text) {
    const tj_json_section section = {.object = description};
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        const json_t *value = tj_json_get(&section, key);
        const char *comma = text->size ? ", " : "";
        if (json_is_string(value)) tj_buffer_printf(text, "%s%s %.40s", comma, key, json_string_value(value));
        if (json_is_number(value)) tj_buffer_printf(text, "%s%s %" PRId64, comma, key, tj_json_whole_number(value));
        if (json_is_array(value))
            tj_buffer_printf(text, "%s%s %" PRId64 " x %" PRId64, comma, key,
                             tj_json_whole_number(json_array_get(value, 0)),
                             tj_json_whole_number(json_array_get(value, 1)));
    }
}

static tilejit_status refuse(const json_t *method, const tj_json_section *description, json_t **verdict) {
    tj_buffer text = {0};
    describe(description->object, json_object_get(method, "operand_keys"), &text);
    tj_json_set_error(description->parent, description->key,
                      "{%s} is not a scheme that tilejit runs. " TJ_SCHEME_REMEDY, tj_buffer_text(&text));
    tj_buffer_free(&text);
    return tj_verdict_of_error(verdict);
}

const json_t *tj_matching_row(const json_t *method, const char *role, json_t *description) {
    const json_t *rows = json_object_get(method, role);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (fits(description, json_object_get(json_array_get(rows, i), "has"))) return json_array_get(rows, i);
    return NULL;
}

tilejit_status tj_verdict_of_row(const json_t *method, const json_t *row, const tj_json_section *description,
                                 json_t **verdict) {
    if (!row) return refuse(method, description, verdict);
    tj_form form = {.format = tj_row_format(row), .quantize_a = tj_row_format_at(row, "inputs")};
    if (!tj_has_group_size(form.format)) return tj_verdict_of_form(form, verdict);

    json_t *with_zeros = json_object_get(row, "zeros");
    form.zeros = with_zeros && has_values(description->object, with_zeros);
    form.scale_type = tj_row_format_at(method, "scale_type");
    int64_t size = TJ_WHOLE_ROW; /* which producers write as -1, or not at all */
    if (json_number_value(tj_json_get(description, "group_size")) != -1)
        TJ_TRY(tj_json_integer(description, "group_size", 1, INT32_MAX, &size));
    form.group_size = (int)size;
    if (size == TJ_WHOLE_ROW || size % TJ_LEAST_GROUP == 0) return tj_verdict_of_form(form, verdict);
    tj_json_set_error(description, "group_size", "%" PRId64 " is not a multiple of %d. " TJ_SCHEME_REMEDY, size,
                      TJ_LEAST_GROUP);
    return tj_verdict_of_error(verdict);
}

tilejit_status tj_verdict_of_operand(const json_t *method, const char *role, const tj_json_section *owner,
                                     const char *key, json_t **verdict) {
    json_t *operand = tj_json_get(owner, key);
    if (!operand) return tj_verdict_of_form((tj_form){0}, verdict);
    if (!json_is_object(stage(operand, 0))) return TJ_JSON_INVALID(owner, key, "expected an object in { }");
    const tj_json_section description = {owner->path, owner, key, stage(operand, 0)};
    return tj_verdict_of_row(method, tj_matching_row(method, role, operand), &description, verdict);
}

tilejit_status tj_verdict_add_inputs(tilejit_format activations, json_t **verdict) {
    tj_form form = tj_form_of_verdict(*verdict);
    if (!form.format || !activations) return TILEJIT_OK;
    json_t *table = NULL;
    TJ_TRY(tj_table_read("configs/dialects.json", &table));
    const json_t *choices = json_object_get(json_object_get(table, "inputs"), tj_formats[form.format].name);
    form.quantize_a = tj_row_format_at(choices, tj_formats[activations].name);
    json_decref(table);
    json_decref(*verdict);
    return tj_verdict_of_form(form, verdict);
}

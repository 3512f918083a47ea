#include "model/model_problems.h"

#include "support/numbers.h"

#include <jansson.h>

/* Whether `value` is one that the words give for `key`, or without any, the model's `own`. */
static bool is_wanted(const tj_pattern *words, tj_problem_key key, int64_t own, int64_t value) {
    const tj_key_value *values = (const tj_key_value *)words->values[key].data;
    for (size_t i = 0; i < words->values[key].size / sizeof *values; i++)
        if (values[i].first == value) return true;
    return !tj_pattern_has(words, key) && value == own;
}

/* A word for `op` picks among the model's problems, where other words change them. */
static tilejit_status add_prepared_and_not(tj_problem problem, const tj_pattern *words, tj_workload *workload) {
    if (!is_wanted(words, TJ_PROBLEM_OP, problem.op, problem.op)) return TILEJIT_OK;
    tj_pattern others = *words;
    others.values[TJ_PROBLEM_OP] = (tj_buffer){0};
    problem.prepare = false;
    TJ_TRY(tj_workload_add(workload, &problem, &others));
    problem.prepare = true;
    return tj_workload_add(workload, &problem, &others);
}

/* Adds problems that follow from a shape's plain product. */
typedef tilejit_status (*adder)(const tj_model_shape *shape, tj_problem problem, const tj_pattern *words,
                                tj_workload *workload);

/* from_pretrained decodes the rows that it looks up to f32. Of the words, only `op` and `m` concern that. */
static tilejit_status add_look_up(tj_problem product, const tj_pattern *words, tj_workload *workload) {
    if (!is_wanted(words, TJ_PROBLEM_OP, TJ_OP_DEQUANTIZE, TJ_OP_DEQUANTIZE)) return TILEJIT_OK;
    const tj_problem rows = {.op = TJ_OP_DEQUANTIZE,
                             .m_first = 1,
                             .m = product.m,
                             .k = product.k,
                             .a = TILEJIT_F32,
                             .to = product.b,
                             .group_size = product.group_size,
                             .zeros = product.zeros,
                             .b_scale_type = product.b_scale_type};
    tj_pattern own = {0};
    own.values[TJ_PROBLEM_M] = words->values[TJ_PROBLEM_M];
    return tj_workload_add(workload, &rows, &own);
}

static tilejit_status add_products(const tj_model_shape *shape, tj_problem problem, const tj_pattern *words,
                                   tj_workload *workload) {
    if (shape->looked_up) return add_look_up(problem, words, workload);
    TJ_TRY(add_prepared_and_not(problem, words, workload));
    problem.epilogue = shape->epilogue;
    return shape->epilogue ? add_prepared_and_not(problem, words, workload) : TILEJIT_OK;
}

/* A whole layer has 16-bit tokens, and always its activation. */
static tilejit_status add_expert_layer(const tj_model_shape *shape, tj_problem problem, const tj_pattern *words,
                                       tj_workload *workload) {
    if (!shape->groups || !shape->epilogue || shape->mixed_layer || tj_is_quantized(problem.a) ||
        !is_wanted(words, TJ_PROBLEM_EPILOGUE, shape->epilogue, shape->epilogue))
        return TILEJIT_OK;
    problem.op = TJ_OP_MOE;
    problem.m = TJ_MODEL_TOKENS;
    problem.top_k = shape->top_k;
    problem.epilogue = shape->epilogue;
    tj_pattern others = *words;
    others.values[TJ_PROBLEM_EPILOGUE] = (tj_buffer){0};
    return add_prepared_and_not(problem, &others, workload);
}

static tj_problem product_of(const tj_model *model, const tj_model_shape *shape, tilejit_format a, tilejit_format b) {
    const tj_form form = b == shape->weights.format ? shape->weights : tj_usual_form(b);
    tj_problem problem = {.m_first = 1,
                          .m = TJ_MODEL_TOKENS * tj_max(1, shape->top_k),
                          .n = shape->n,
                          .k = shape->k,
                          .batch = shape->batch,
                          .groups = shape->groups,
                          .a = a,
                          .b = b,
                          .quantize_a = tj_is_quantized(a) ? TILEJIT_NO_FORMAT : form.quantize_a,
                          .group_size = form.group_size,
                          .zeros = form.zeros,
                          .b_scale_type = form.scale_type};
    /* A checkpoint's scales keep their type, whatever a word makes of the activations. */
    if (form.group_size && !form.scale_type) problem.b_scale_type = model->activations;
    return problem;
}

/* As in from_pretrained, FP4 inputs are only for those layers of a mixed model that have FP4 weights. */
static bool ignores_quantize_a(const tj_model_shape *shape, const tj_pattern *words) {
    const tj_key_value *asked = (const tj_key_value *)words->values[TJ_PROBLEM_QUANTIZE_A].data;
    return tj_pattern_has(words, TJ_PROBLEM_QUANTIZE_A) && tj_has_fp4_elements((tilejit_format)asked->first) &&
           !tj_pattern_has(words, TJ_PROBLEM_B) && !tj_has_fp4_elements(shape->weights.format);
}

/* The first b= is already in the shape, where fusing may have changed it. */
static bool is_wanted_b(const tj_model_shape *shape, const tj_pattern *words, tilejit_format b) {
    const tj_key_value *asked = (const tj_key_value *)words->values[TJ_PROBLEM_B].data;
    if (b == shape->weights.format) return true;
    return tj_pattern_has(words, TJ_PROBLEM_B) && b != asked->first && is_wanted(words, TJ_PROBLEM_B, b, b);
}

/* The config's scale rule holds for one format of inputs, whether the config or a word asks for that. */
static tilejit_status add_each_quantizer(const tj_model *model, const tj_model_shape *shape, adder add,
                                         tj_problem problem, const tj_pattern *words, tj_workload *workload) {
    tj_pattern others = *words;
    others.values[TJ_PROBLEM_QUANTIZE_A] = (tj_buffer){0};
    const tilejit_format own = problem.quantize_a;
    for (int inputs = 0; inputs < TJ_FORMAT_COUNT; inputs++) {
        if (!is_wanted(words, TJ_PROBLEM_QUANTIZE_A, own, inputs)) continue;
        problem.quantize_a = (tilejit_format)inputs;
        problem.scale_rule = problem.quantize_a == model->input_rule.inputs ? model->input_rule.rule : 0;
        TJ_TRY(add(shape, problem, &others, workload));
    }
    return TILEJIT_OK;
}

static tilejit_status add_shape(const tj_model *model, const tj_model_shape *shape, adder add, const tj_pattern *words,
                                tj_workload *workload) {
    /* quantize_a depends on both formats, so their lists are expanded here. The copy borrows the other keys. */
    tj_pattern others = *words;
    others.values[TJ_PROBLEM_A] = others.values[TJ_PROBLEM_B] = (tj_buffer){0};
    if (ignores_quantize_a(shape, words)) others.values[TJ_PROBLEM_QUANTIZE_A] = (tj_buffer){0};
    for (int b = 0; b < TJ_FORMAT_COUNT; b++)
        for (int a = 0; a < TJ_FORMAT_COUNT; a++)
            if (is_wanted(words, TJ_PROBLEM_A, model->activations, a) && is_wanted_b(shape, words, b))
                TJ_TRY(add_each_quantizer(model, shape, add, product_of(model, shape, a, b), &others, workload));
    return TILEJIT_OK;
}

/* Two layers may have one shape, and a word may make two variants one. */
static tilejit_status drop_repeats(tj_workload *workload, int first) {
    json_t *seen = json_object();
    bool failed = !seen;
    int kept = first;
    for (int i = first; i < workload->count && !failed; i++) {
        const char *bytes = (const char *)&workload->problems[i];
        if (json_object_getn(seen, bytes, sizeof(tj_problem))) continue;
        failed = json_object_setn_nocheck(seen, bytes, sizeof(tj_problem), json_true()) != 0;
        workload->problems[kept++] = workload->problems[i];
    }
    workload->count = kept;
    json_decref(seen);
    return failed ? TJ_OUT_OF_MEMORY() : TILEJIT_OK;
}

static tilejit_status add_shapes(const tj_model_options *options, const tj_model *model, adder add,
                                 const tj_pattern *words, tj_workload *workload) {
    for (int i = 0; i < model->count; i++) {
        const tj_model_shape *shape = &model->shapes[i];
        const tilejit_status status = add_shape(model, shape, add, words, workload);
        const char *share = options->tp > 1 ? " as --tp splits it" : "";
        if (status != TILEJIT_OK)
            return TJ_FAIL(status, "%s: %s%s: %s", options->path, shape->name, share, tilejit_last_error());
    }
    return TILEJIT_OK;
}

tilejit_status tj_model_problems(const char *path, int64_t tp, int64_t ep, const tj_pattern *words,
                                 tj_workload *workload) {
    tj_model_options options = {.path = path, .tp = tj_max(1, tp), .ep = tj_max(1, ep)};
    if (tj_pattern_has(words, TJ_PROBLEM_B))
        options.weights = (tilejit_format)((const tj_key_value *)words->values[TJ_PROBLEM_B].data)->first;
    const int first = workload->count;
    tj_model model;
    tilejit_status status = tj_model_read(&options, &model);
    /* Whole layers come last, so that an error names the projection at fault. */
    if (status == TILEJIT_OK) status = add_shapes(&options, &model, add_products, words, workload);
    if (status == TILEJIT_OK) status = add_shapes(&options, &model, add_expert_layer, words, workload);
    tj_model_free(&model);
    TJ_TRY(status);
    if (workload->count == first) return TJ_INVALID("%s: op: the model has no such problem. Leave the word out.", path);
    return drop_repeats(workload, first);
}

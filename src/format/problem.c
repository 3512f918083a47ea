#include "format/problem.h"

#include "support/buffer.h"
#include "support/error.h"

#include <inttypes.h>

static const char *name_of(tilejit_format format) { return tj_formats[format].name; }

/* Comes first: everything after it indexes tables with the enums, and multiplies two sizes without a check. */
static tilejit_status check_ranges(const tj_problem *problem) {
    const struct {
        const char *key;
        int64_t value, most;
    } fields[] = {
        {"op", (int)problem->op, TJ_OP_COUNT - 1},
        {"a", (int)problem->a, TJ_FORMAT_COUNT - 1},
        {"b", (int)problem->b, TJ_FORMAT_COUNT - 1},
        {"out", (int)problem->out, TJ_FORMAT_COUNT - 1},
        {"quantize_a", (int)problem->quantize_a, TJ_FORMAT_COUNT - 1},
        {"to", (int)problem->to, TJ_FORMAT_COUNT - 1},
        {"a_scales", (int)problem->a_scales, TJ_SCALE_LAYOUT_COUNT - 1},
        {"b_scales", (int)problem->b_scales, TJ_SCALE_LAYOUT_COUNT - 1},
        {"b_layout", (int)problem->b_layout, TJ_WEIGHT_LAYOUT_COUNT - 1},
        {"scale_rule", (int)problem->scale_rule, TJ_SCALE_RULE_COUNT - 1},
        {"epilogue", (int)problem->epilogue, TJ_EPILOGUE_COUNT - 1},
        {"precision", (int)problem->precision, TJ_PRECISION_COUNT - 1},
        {"prepare", problem->prepare, 1},
        {"b_scale_type", (int)problem->b_scale_type, TJ_FORMAT_COUNT - 1},
        {"zeros", problem->zeros, 1},
        {"batch_invariant", problem->batch_invariant, 1},
        {"masked", problem->masked, 1},
        {"residual", problem->residual, 1},
        {"group_size", problem->group_size == TJ_WHOLE_ROW ? 0 : problem->group_size, TJ_MAX_DIMENSION},
        {"m", problem->m, TJ_MAX_DIMENSION},
        {"m", problem->m_first, TJ_MAX_DIMENSION},
        {"n", problem->n, TJ_MAX_DIMENSION},
        {"k", problem->k, TJ_MAX_DIMENSION},
        {"batch", problem->batch, TJ_MAX_DIMENSION},
        {"align", problem->align, TJ_MAX_DIMENSION},
        {"groups", problem->groups, TJ_MAX_GROUPS},
        {"top_k", problem->top_k, TJ_MAX_GROUPS},
    };
    for (int i = 0; i < TJ_COUNT(fields); i++)
        if (fields[i].value < 0 || fields[i].value > fields[i].most)
            return TJ_INVALID("%s: %" PRId64 " is out of range. Use 0 to %" PRId64 ".", fields[i].key, fields[i].value,
                              fields[i].most);
    if (problem->m_first > problem->m)
        return TJ_INVALID("m: the range %" PRId64 "..%" PRId64 " is empty. Put the smaller count first.",
                          problem->m_first, problem->m);
    return TILEJIT_OK;
}

/* Leaves room for 4 bytes an element and for the padding of any scale layout. */
static tilejit_status check_elements(const char *key, int64_t matrices, int64_t rows, int64_t columns) {
    int64_t elements = 0;
    if (tj_multiply(rows * columns, matrices, &elements) && elements <= TJ_MAX_ELEMENTS) return TILEJIT_OK;
    return TJ_INVALID("%s: %" PRId64 "×%" PRId64 "×%" PRId64 " is more than 2^48 elements", key, matrices, rows,
                      columns);
}

static tilejit_status check_multiple(const char *key, int64_t size, int multiple, const char *needed_by) {
    if (size % multiple == 0) return TILEJIT_OK;
    return TJ_INVALID("%s: %" PRId64 " is not a multiple of %d, as %s needs. Pad it with zeros to %" PRId64 ".", key,
                      size, multiple, needed_by, tj_round_up(size, multiple));
}

static tilejit_status refuse_pair(const tj_problem *problem) {
    tj_buffer advice = {0};
    for (int i = 0; i < tj_pair_count(); i++) {
        const tj_pair pair = tj_pair_at(i);
        if (pair.b != problem->b) continue;
        const bool by_quantizing = tj_is_16_bit(problem->a) && tj_is_quantized(pair.a);
        tj_buffer_printf(&advice, "%s%s=%s", advice.size ? " or " : "", by_quantizing ? "quantize_a" : "a",
                         name_of(pair.a));
    }
    tj_set_error("%s: there is no product of %s × %s. Use %s.", problem->quantize_a ? "quantize_a" : "a",
                 name_of(tj_product_a(problem)), name_of(problem->b), tj_buffer_text(&advice));
    tj_buffer_free(&advice);
    return TILEJIT_ERROR_INVALID;
}

static tilejit_status check_operand_formats(const tj_problem *problem) {
    if (!problem->a) return TJ_INVALID("a: the activations' format is missing. Give one, such as a=bf16.");
    if (!problem->b) return TJ_INVALID("b: the weights' format is missing. Give one, such as b=nvfp4.");
    if (!tj_is_quantized(problem->b))
        return TJ_INVALID("b: %s is not a quantized format. Quantize the weights first.", name_of(problem->b));
    if (problem->quantize_a && !tj_is_quantized(problem->quantize_a))
        return TJ_INVALID("quantize_a: %s is not a quantized format. Leave it out.", name_of(problem->quantize_a));
    if (problem->quantize_a && !tj_is_16_bit(problem->a))
        return TJ_INVALID("quantize_a: a is %s, and only bf16 and f16 are quantized within a product",
                          name_of(problem->a));
    if (!tj_is_pair(tj_product_a(problem), problem->b)) return refuse_pair(problem);
    if (problem->out && !tj_is_unquantized(problem->out))
        return TJ_INVALID("out: a product cannot write %s. Use %s.", name_of(problem->out),
                          tj_names_of_formats(tj_is_unquantized).text);
    return TILEJIT_OK;
}

tilejit_status tj_check_weight_layout(tilejit_format format, tilejit_weight_layout layout, const char *n_key, int64_t n,
                                      const char *k_key, int64_t k) {
    const tj_weight_layout *facts = &tj_weight_layouts[layout];
    if (layout != TILEJIT_WEIGHTS_NK && !tj_has_weight_layouts(format))
        return TJ_INVALID("b_layout: %s is a layout of FP4 weights. Use nk for %s.", facts->name, name_of(format));
    if (n % facts->row_multiple || tj_row_bytes(format, k) % facts->byte_multiple)
        return TJ_INVALID("b_layout: %s needs %s to be a multiple of %d and %s of %d, not %" PRId64 " and %" PRId64
                          ". Use nk.",
                          facts->name, n_key, facts->row_multiple, k_key, 2 * facts->byte_multiple, n, k);
    return TILEJIT_OK;
}

static tilejit_status check_row_length(const tj_problem *problem, tilejit_format format, const char *key, int64_t k) {
    TJ_TRY(check_multiple(key, k, tj_k_multiple(format), name_of(format)));
    if (problem->group_size <= 0 || k % problem->group_size == 0) return TILEJIT_OK;
    return TJ_INVALID("group_size: %" PRId64 " does not divide %s, which is %" PRId64
                      ". Use a multiple of %d that does, or -1 for whole rows.",
                      problem->group_size, key, k, TJ_LEAST_GROUP);
}

static tilejit_status check_weights(const tj_problem *problem, const char *n_key, int64_t n, const char *k_key,
                                    int64_t k) {
    TJ_TRY(check_row_length(problem, problem->b, k_key, k));
    TJ_TRY(check_row_length(problem, tj_product_a(problem), k_key, k));
    TJ_TRY(tj_check_weight_layout(problem->b, problem->b_layout, n_key, n, k_key, k));
    /* Prepared rows of no elements still have their scales. */
    return check_elements(n_key, tj_b_matrices(problem), n, tj_max(k, problem->prepare));
}

/* Only block scales have a layout. */
static tilejit_status normalize_scale_layout(const char *key, tilejit_format format, tilejit_scale_layout *layout) {
    if (!tj_has_block_scales(format)) *layout = TILEJIT_SCALES_ROWS;
    if (*layout == TILEJIT_SCALES_ROWS || tj_has_byte_scales(format)) return TILEJIT_OK;
    return TJ_INVALID("%s: %s is a layout of one-byte scales. Use rows for %s.", key, tj_scale_layouts[*layout].name,
                      name_of(format));
}

/* The keys that complete `format`, which is b or `to`. */
static tilejit_status normalize_group_keys(tj_problem *problem, tilejit_format format) {
    if (!tj_has_group_size(format)) {
        problem->group_size = problem->zeros = 0;
        problem->b_scale_type = TILEJIT_NO_FORMAT;
        return TILEJIT_OK;
    }
    if (!problem->group_size) problem->group_size = tj_block_k(format);
    if (!problem->b_scale_type) problem->b_scale_type = tj_is_16_bit(problem->a) ? problem->a : TILEJIT_BF16;
    if (!tj_is_16_bit(problem->b_scale_type))
        return TJ_INVALID("b_scale_type: the scales of %s cannot be %s. Use %s.", name_of(format),
                          name_of(problem->b_scale_type), tj_names_of_formats(tj_is_16_bit).text);
    if (problem->group_size != TJ_WHOLE_ROW && problem->group_size % TJ_LEAST_GROUP)
        return TJ_INVALID("group_size: %" PRId64 " is not a multiple of %d", problem->group_size, TJ_LEAST_GROUP);
    if (problem->op != TJ_OP_MOE) tj_spell_out_group_size(problem);
    return TILEJIT_OK;
}

static tilejit_format quantized_to(const tj_problem *problem) {
    if (problem->op == TJ_OP_DEQUANTIZE) return TILEJIT_NO_FORMAT;
    return problem->op == TJ_OP_QUANTIZE ? problem->to : problem->quantize_a;
}

tilejit_status tj_check_named_rule(const tj_problem *problem) {
    const tj_format *to = &tj_formats[quantized_to(problem)];
    if (!to->rules || to->rules & 1U << problem->scale_rule) return TILEJIT_OK;
    tj_buffer advice = {0};
    for (int rule = 0; rule < TJ_SCALE_RULE_COUNT; rule++)
        if (to->rules & 1U << rule) tj_buffer_printf(&advice, "%s, ", tj_scale_rules[rule].name);
    tj_set_error("scale_rule: %s has no rule %s. Use %sor leave it out.", to->name,
                 tj_scale_rules[problem->scale_rule].name, tj_buffer_text(&advice));
    tj_buffer_free(&advice);
    return TILEJIT_ERROR_INVALID;
}

static tilejit_status normalize_scale_rule(tj_problem *problem) {
    const tj_format *to = &tj_formats[quantized_to(problem)];
    if (to->rules && problem->scale_rule) return tj_check_named_rule(problem);
    problem->scale_rule = to->default_rule;
    return TILEJIT_OK;
}

static tilejit_status normalize_product(tj_problem *problem) {
    TJ_TRY(check_operand_formats(problem));
    if (!problem->out) problem->out = tj_is_16_bit(problem->a) ? problem->a : TILEJIT_BF16;
    TJ_TRY(normalize_scale_layout("a_scales", problem->a, &problem->a_scales));
    TJ_TRY(normalize_scale_layout("b_scales", problem->b, &problem->b_scales));
    TJ_TRY(normalize_group_keys(problem, problem->b));
    TJ_TRY(normalize_scale_rule(problem));
    problem->to = TILEJIT_NO_FORMAT;
    problem->align = 0;

    if (problem->groups && problem->batch > 1)
        return TJ_INVALID("groups: a grouped product cannot also have a batch. Leave one of them out.");
    if (problem->masked && problem->groups)
        return TJ_INVALID("masked: it is for a batch, whose matrices each have room for m rows. Use batch for groups.");
    if (problem->masked && problem->batch > TJ_MAX_GROUPS)
        return TJ_INVALID("batch: a masked product has at most %d matrices, not %" PRId64, TJ_MAX_GROUPS,
                          problem->batch);
    if (problem->groups && problem->a_scales)
        return TJ_INVALID("a_scales: a grouped product cannot read %s scales for a. Use rows.",
                          tj_scale_layouts[problem->a_scales].name);
    if (tj_is_gated(problem->epilogue) && problem->n % 2)
        return TJ_INVALID("n: %" PRId64 " is odd, and %s takes columns in pairs of gate and up", problem->n,
                          tj_epilogues[problem->epilogue].name);
    TJ_TRY(check_weights(problem, "n", problem->n, "k", problem->k));
    return check_elements("m", problem->batch, problem->m_first, tj_max(problem->n, problem->k));
}

static tilejit_status normalize_gemm(tj_problem *problem) {
    if (problem->top_k) return TJ_INVALID("top_k: only a whole expert layer routes tokens. Add op=moe.");
    return normalize_product(problem);
}

static tilejit_status normalize_moe(tj_problem *problem) {
    if (problem->masked) return TJ_INVALID("masked: an expert layer routes its own tokens. Leave it out.");
    if (!problem->groups) return TJ_INVALID("groups: an expert layer needs its count of experts");
    /* It may pass `groups`, since other GPUs may hold the rest of the experts. */
    if (!problem->top_k) return TJ_INVALID("top_k: an expert layer needs the count of experts that a token goes to");
    if (problem->a && !tj_is_16_bit(problem->a))
        return TJ_INVALID("a: an expert layer's tokens are bf16 or f16, not %s. Use quantize_a to quantize them.",
                          name_of(problem->a));
    if (problem->m_first * problem->top_k > TJ_MAX_DIMENSION)
        return TJ_INVALID("m: m · top_k is above %" PRId64 " rows", TJ_MAX_DIMENSION);
    if (!problem->epilogue) problem->epilogue = TILEJIT_EPILOGUE_SWIGLU;
    problem->residual = false; /* every layer's calls may give one */
    TJ_TRY(normalize_product(problem));
    /* The down projection. */
    return check_weights(problem, "k", problem->k, tj_is_gated(problem->epilogue) ? "n/2" : "n",
                         tj_out_columns(problem));
}

static tilejit_status normalize_quantizer(tj_problem *problem) {
    if (!problem->a)
        return TJ_INVALID("a: the unquantized type is missing. Give %s.", tj_names_of_formats(tj_is_unquantized).text);
    if (!tj_is_unquantized(problem->a))
        return TJ_INVALID("a: the unquantized type cannot be %s. Use %s.", name_of(problem->a),
                          tj_names_of_formats(tj_is_unquantized).text);
    if (!problem->to) return TJ_INVALID("to: the quantized format is missing. Give one, such as to=nvfp4.");
    if (!tj_is_quantized(problem->to)) return TJ_INVALID("to: %s is not a quantized format", name_of(problem->to));

    *problem = (tj_problem){.op = problem->op,
                            .a = problem->a,
                            .to = problem->to,
                            .m_first = problem->m_first,
                            .m = problem->m,
                            .k = problem->k,
                            .batch = problem->batch,
                            .align = problem->align > 1 ? problem->align : 0,
                            .a_scales = problem->a_scales,
                            .scale_rule = problem->scale_rule,
                            .group_size = problem->group_size,
                            .b_scale_type = problem->b_scale_type,
                            .zeros = problem->zeros};

    TJ_TRY(normalize_scale_layout("scales", problem->to, &problem->a_scales));
    TJ_TRY(normalize_group_keys(problem, problem->to));
    TJ_TRY(normalize_scale_rule(problem));
    if (problem->zeros && problem->op == TJ_OP_QUANTIZE)
        return TJ_INVALID("zeros: the quantizer is symmetric, and writes no zero points. Leave it out.");
    if (!tj_has_row_scales(problem->to)) {
        TJ_TRY(check_row_length(problem, problem->to, "k", problem->k));
        if (problem->align) return TJ_INVALID("align: %s rows are not padded. Leave it out.", name_of(problem->to));
    }
    if (tj_padded_k(problem) > TJ_MAX_DIMENSION)
        return TJ_INVALID("align: a padded row has more than %" PRId64 " elements", TJ_MAX_DIMENSION);
    return check_elements("m", problem->batch, problem->m_first, tj_padded_k(problem));
}

tj_problem tj_unprepared(const tj_problem *problem) {
    tj_problem plain = *problem;
    if (!plain.b_scales) plain.b_scales = plain.original_scales;
    if (!plain.b_layout) plain.b_layout = plain.original_layout;
    plain.prepare = 0;
    plain.original_scales = TILEJIT_SCALES_ROWS;
    plain.original_layout = TILEJIT_WEIGHTS_NK;
    return plain;
}

tilejit_status tj_problem_normalize(tj_problem *problem) {
    static tilejit_status (*const normalize[TJ_OP_COUNT])(tj_problem *) = {
        [TJ_OP_GEMM] = normalize_gemm,
        [TJ_OP_QUANTIZE] = normalize_quantizer,
        [TJ_OP_DEQUANTIZE] = normalize_quantizer,
        [TJ_OP_MOE] = normalize_moe,
    };
    const int prepare = problem->prepare;
    *problem = tj_unprepared(problem);
    problem->prepare = prepare;
    TJ_TRY(check_ranges(problem));
    if (!problem->m_first) problem->m_first = problem->m;
    if (!problem->batch) problem->batch = 1;
    TJ_TRY(normalize[problem->op](problem));
    if (problem->prepare) {
        problem->original_scales = problem->b_scales;
        problem->original_layout = problem->b_layout;
        problem->b_scales = TILEJIT_SCALES_ROWS;
        problem->b_layout = TILEJIT_WEIGHTS_NK;
    }
    return TILEJIT_OK;
}

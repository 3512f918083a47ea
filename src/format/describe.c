/* The tables as the public API gives them. */
#include "format/problem.h"
#include "support/error.h"

/* Writes as much of `info` as the caller's struct has room for, and leaves that struct's size as it is. */
static tilejit_status give(const char *name, const void *info, size_t size, void *to) {
    if (!to) return TJ_INVALID("%s: the pointer is NULL", name);
    size_t room = 0;
    memcpy(&room, to, sizeof room);
    if (room <= sizeof room || room % sizeof room)
        return TJ_INVALID("%s: size is %zu. Set it to sizeof(%s).", name, room, name);
    memcpy((char *)to + sizeof room, (const char *)info + sizeof room, (room < size ? room : size) - sizeof room);
    return TILEJIT_OK;
}

static bool is_format(tilejit_format format) { return format && (unsigned)format < TJ_FORMAT_COUNT; }

tilejit_status tilejit_describe_format(tilejit_format format, tilejit_format_info *info) {
    if (!is_format(format)) return TJ_INVALID("format: %d is not a format", (int)format);
    const tj_format *row = &tj_formats[format];
    const tilejit_format_info known = {
        .name = row->name,
        .element_type = tj_types[row->element].name,
        .scale_type = tj_types[row->scale].name,
        .element_bits = tj_element_bits(format),
        .scale_bits = tj_types[row->scale].bits,
        .scale_rows = row->scale_rows,
        .scale_k = tj_block_k(format),
        .k_multiple = tj_k_multiple(format),
        .unit_scale = row->scale ? tj_encode(row->scale, 1) : 0,
        .has_global_scale = row->global_scale,
        .has_scale_rules = row->rules != 0,
        .has_scale_layouts = tj_has_byte_scales(format),
        .has_weight_layouts = tj_has_weight_layouts(format),
        .has_group_size = row->group_size,
        .scale_rules = row->rules,
    };
    return give("tilejit_format_info", &known, sizeof known, info);
}

int tilejit_is_pair(tilejit_format a, tilejit_format b) { return is_format(a) && is_format(b) && tj_is_pair(a, b); }

tilejit_status tilejit_describe_scale_layout(tilejit_scale_layout layout, tilejit_layout_info *info) {
    if ((unsigned)layout >= TJ_SCALE_LAYOUT_COUNT) return TJ_INVALID("layout: %d is not a scale layout", (int)layout);
    const tj_scale_layout *row = &tj_scale_layouts[layout];
    const tilejit_layout_info known = {
        .name = row->name, .row_multiple = row->pad_rows, .byte_multiple = row->pad_columns};
    return give("tilejit_layout_info", &known, sizeof known, info);
}

tilejit_status tilejit_describe_weight_layout(tilejit_weight_layout layout, tilejit_layout_info *info) {
    if ((unsigned)layout >= TJ_WEIGHT_LAYOUT_COUNT) return TJ_INVALID("layout: %d is not a weight layout", (int)layout);
    const tj_weight_layout *row = &tj_weight_layouts[layout];
    const tilejit_layout_info known = {.name = row->name,
                                       .row_multiple = row->row_multiple,
                                       .byte_multiple = row->byte_multiple,
                                       .transposed = row->transposed};
    return give("tilejit_layout_info", &known, sizeof known, info);
}

tilejit_status tilejit_describe_epilogue(tilejit_epilogue epilogue, tilejit_epilogue_info *info) {
    if ((unsigned)epilogue >= TJ_EPILOGUE_COUNT) return TJ_INVALID("epilogue: %d is not an epilogue", (int)epilogue);
    const tj_epilogue *row = &tj_epilogues[epilogue];
    const tilejit_epilogue_info known = {
        .name = row->name, .gating = row->gating, .gate_limit = row->limits.gate, .up_limit = row->limits.up};
    return give("tilejit_epilogue_info", &known, sizeof known, info);
}

tilejit_status tilejit_describe_scale_rule(tilejit_scale_rule rule, tilejit_scale_rule_info *info) {
    if ((unsigned)rule >= TJ_SCALE_RULE_COUNT) return TJ_INVALID("rule: %d is not a scale rule", (int)rule);
    const tilejit_scale_rule_info known = {.name = tj_scale_rules[rule].name};
    return give("tilejit_scale_rule_info", &known, sizeof known, info);
}

#include "codegen/config.h"

#include "codegen/family.h"
#include "format/prepared.h"

/* A NULL type is one that the kernel does not have. */
static void write_type(const char *alias, const char *type, tj_buffer *source) {
    if (type)
        tj_buffer_printf(source, "using %s = struct %s;\n", alias, type);
    else
        tj_buffer_printf(source, "using %s = void;\n", alias);
}

static void write_format(const tj_problem *problem, const char *alias, tilejit_format format, tj_buffer *source) {
    const tj_format *row = &tj_formats[format];
    const char *element = tj_types[row->element].device_type;
    if (row->scale == TJ_NO_TYPE) {
        write_type(alias, element, source);
        return;
    }
    tj_buffer_printf(source, "using %s = Scaled<struct %s, struct %s, %d, ", alias, element,
                     tj_types[tj_scale_type_in(problem, format)].device_type, row->scale_rows);
    if (tj_has_row_scales(format))
        tj_buffer_printf(source, "WHOLE_ROW>;\n");
    else if (tj_has_group_size(format))
        tj_buffer_printf(source, "GROUP_SIZE_GIVEN>;\n");
    else
        tj_buffer_printf(source, "%d>;\n", row->scale_k);
}

static void write_types(const tj_kernel *kernel, tj_buffer *source) {
    const tj_problem *problem = &kernel->problem;
    tj_buffer_printf(source, "template <class Element, class Scale, int ROWS, int K> struct Scaled;\n"
                             "enum : int { WHOLE_ROW = 0, GROUP_SIZE_GIVEN = -1 };\n");
    write_format(problem, "A", tj_product_a(problem), source);
    if (kernel->rewritten_b)
        write_type("B", tj_types[kernel->rewritten_b].device_type, source);
    else
        write_format(problem, "B", problem->b, source);
    write_type("Compute", tj_types[kernel->compute].device_type, source);
    write_format(problem, "Out", problem->out, source);
    write_format(problem, "To", problem->to, source);
    write_format(problem, "Unquantized", problem->quantize_a ? problem->a : TILEJIT_NO_FORMAT, source);
    write_type("AScales", tj_scale_layouts[problem->a_scales].device_type, source);
    write_type("BScales", problem->prepare ? "ScalesPrepared" : tj_scale_layouts[problem->b_scales].device_type,
               source);
    write_type("BElements", tj_weight_layouts[problem->b_layout].device_type, source);
    write_type("Rule", tj_scale_rules[problem->scale_rule].device_type, source);
    write_type("Epilogue", tj_epilogues[problem->epilogue].device_type, source);
}

/* NVRTC would make a device variable of a constexpr, which the driver must then allocate and fill at each load. */
void tj_write_constant(const char *name, int value, tj_buffer *source) {
    tj_buffer_printf(source, "enum : int { ");
    for (; *name; name++) tj_buffer_printf(source, "%c", *name >= 'a' && *name <= 'z' ? *name - 'a' + 'A' : *name);
    tj_buffer_printf(source, " = %d };\n", value);
}

static bool reads_shuffled_weights(const tj_kernel *kernel) {
    return kernel->problem.prepare && !kernel->rewritten_b && tj_prepared_is_shuffled(kernel->problem.b);
}

void tj_kernel_config(const tj_kernel *kernel, tj_buffer *source) {
    tj_buffer_printf(source, "// ");
    tj_kernel_describe(kernel, source);
    tj_buffer_printf(source, "\n");
    if (kernel->generation) tj_buffer_printf(source, "#define TILEJIT_ARCH %d\n", kernel->generation);
    write_types(kernel, source);
    for (int key = TJ_KEY(block_m); key < TJ_TILE_KEY_COUNT; key++) {
        const int value = tj_tile_get(&kernel->tile, key);
        if (value != TJ_UNSET)
            tj_write_constant(tj_tile_key_name(key), value, source);
        else if (key >= TJ_FIRST_OPTIONAL_SWITCH)
            tj_write_constant(tj_tile_key_name(key), false, source);
    }
    tj_write_constant("GROUPED", (int)kernel->problem.groups, source);
    tj_write_constant("MASKED", kernel->problem.masked, source);
    tj_write_constant("RESIDUAL", kernel->problem.residual, source);
    tj_write_constant("PREPARED", kernel->problem.prepare, source);
    tj_write_constant("SHUFFLED", reads_shuffled_weights(kernel), source);
    tj_write_constant("GROUP_SIZE", (int)kernel->problem.group_size, source);
    tj_write_constant("ZEROS", kernel->problem.zeros, source);
    tj_write_constant("THREADS", kernel->resources.threads, source);
    tj_write_constant("SHARED_BYTES", kernel->resources.shared_bytes, source);
    const tj_family *family = kernel->tile.kernel == TJ_UNSET ? NULL : tj_family_of(&kernel->tile);
    if (family && family->write_header) family->write_header(kernel, source);
}

#include "product_data.h"

#include "format/prepared.h"
#include "format/reference.h"
#include "support/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { GUARD_BYTES = 512 };

static const size_t pointers[] = {offsetof(tilejit_gemm_args, a),         offsetof(tilejit_gemm_args, a_scale),
                                  offsetof(tilejit_gemm_args, b),         offsetof(tilejit_gemm_args, a_global_scale),
                                  offsetof(tilejit_gemm_args, b_scale),   offsetof(tilejit_gemm_args, b_global_scale),
                                  offsetof(tilejit_gemm_args, scale_ub),  offsetof(tilejit_gemm_args, bias),
                                  offsetof(tilejit_gemm_args, offsets),   offsetof(tilejit_gemm_args, out),
                                  offsetof(tilejit_gemm_args, workspace), offsetof(tilejit_gemm_args, b_zero),
                                  offsetof(tilejit_gemm_args, residual),  offsetof(tilejit_gemm_args, counts)};

/* Moves every pointer that is not NULL. */
static tilejit_gemm_args moved(tilejit_gemm_args args, uintptr_t by) {
    for (int i = 0; i < TJ_COUNT(pointers); ++i) {
        uintptr_t address = 0;
        memcpy(&address, (char *)&args + pointers[i], sizeof address);
        if (address) address += by;
        memcpy((char *)&args + pointers[i], &address, sizeof address);
    }
    return args;
}

tilejit_gemm_args product_arguments_at(const product_data *data, uint8_t *base) {
    tilejit_gemm_args args = data->given;
    if (data->prepared) args.b = data->prepared;
    return moved(args, (uintptr_t)base - (uintptr_t)data->image);
}

tilejit_prepare_args prepare_arguments_at(const product_data *data, uint8_t *base) {
    const tilejit_gemm_args args = moved(data->given, (uintptr_t)base - (uintptr_t)data->image);
    return (tilejit_prepare_args){.size = sizeof(tilejit_prepare_args),
                                  .b = (void *)args.b,
                                  .b_row_stride = args.b_row_stride,
                                  .b_batch_stride = args.b_batch_stride,
                                  .b_scale = (void *)args.b_scale,
                                  .b_scale_row_stride = args.b_scale_row_stride,
                                  .b_scale_batch_stride = args.b_scale_batch_stride,
                                  .prepared = base + (data->prepared - data->image),
                                  .prepared_bytes = (size_t)data->prepared_bytes,
                                  .b_zero = (void *)args.b_zero,
                                  .b_zero_row_stride = args.b_zero_row_stride,
                                  .b_zero_batch_stride = args.b_zero_batch_stride};
}

int64_t used_rows(const product_data *data, int64_t matrix) {
    const tj_problem *problem = &data->spec.problem;
    if (!problem->groups) return tj_rows_of_matrix(problem, &data->args, matrix).end;
    return data->spec.routing == ROUTING_HOSTILE ? problem->m : data->args.offsets[problem->groups];
}

int64_t out_offset(const product_data *data, int64_t matrix, int64_t row) {
    return (uint8_t *)data->args.out - data->image + matrix * data->args.out_batch_stride +
           row * data->args.out_row_stride;
}

/* ---- Where the arrays lie. Until the image exists, their pointers count from 0. ---- */

typedef struct builder {
    product_data *data;
    tj_random random;
} builder;

static void *place(builder *build, const char *name, int64_t bytes, int alignment) {
    const int64_t start = tj_round_up(build->data->bytes, GUARD_BYTES) + GUARD_BYTES +
                          (int64_t)alignment * draw_int(&build->random, 0, 3);
    build->data->bytes = start + bytes;
    note_array(&build->data->bounds, name, start, bytes);
    return (void *)(uintptr_t)start; /* NOLINT(performance-no-int-to-ptr) */
}

/* Gives `stride` 0 where the array is packed, and returns its bytes either way. */
static int64_t draw_stride(builder *build, int64_t packed, int alignment, int64_t *stride) {
    const int64_t padding = one_in(&build->random, 2) ? 0 : draw_int(&build->random, 1, 5);
    const int64_t bytes = tj_round_up(packed, alignment) + padding * alignment;
    *stride = bytes == packed ? 0 : bytes;
    return bytes;
}

typedef struct extent {
    int64_t matrices, rows, row_bytes;
    int alignment;
} extent;

/* Without `row_stride`, rows are packed. */
static void *place_matrices(builder *build, const char *name, extent size, int64_t *row_stride, int64_t *batch_stride) {
    const int64_t row = row_stride ? draw_stride(build, size.row_bytes, size.alignment, row_stride) : size.row_bytes;
    const int64_t matrix = draw_stride(build, size.rows * row, size.alignment, batch_stride);
    void *array = place(build, name, size.matrices * matrix, size.alignment);
    if (size.rows) trim_array(&build->data->bounds, matrix - (size.rows - 1) * row - size.row_bytes);
    return array;
}

static int at_least(int alignment, tilejit_format format) {
    return (int)tj_max(alignment, tj_element_bits(format) / 8);
}

typedef struct scales_place {
    tilejit_format format;
    tilejit_scale_layout layout;
    int64_t matrices, rows;
} scales_place;

static void *place_scales(builder *build, const char *name, scales_place of, int64_t *row_stride,
                          int64_t *batch_stride) {
    const product_spec *spec = &build->data->spec;
    if (!tj_formats[of.format].scale) return NULL;
    const bool swizzled = of.layout != TILEJIT_SCALES_ROWS;
    const int size = tj_scale_size(of.format);
    const int alignment = tj_has_row_scales(of.format) ? size : (int)tj_max(spec->scale_alignment, size);
    const int64_t bytes = tj_scale_bytes_in(&spec->problem, of.format, of.layout, swizzled ? of.rows : 1);
    /* A checkpoint's rows of scales are packed, whatever their length. */
    const bool packed = swizzled || (bytes % tj_min(alignment, 2) == 0 && one_in(&build->random, 2));
    return place_matrices(
        build, name, (extent){of.matrices, swizzled ? 1 : tj_scale_row_count(of.format, of.rows), bytes, alignment},
        packed ? NULL : row_stride, batch_stride);
}

static void place_a_scales(builder *build) {
    const tj_problem *problem = &build->data->spec.problem;
    tilejit_gemm_args *args = &build->data->given;
    if (tj_has_f32_block_scales(problem->a) && problem->m > 1 && one_in(&build->random, 2)) {
        /* With M innermost, and padded as DeepGEMM's callers have it. */
        args->a_scale_column_stride = tj_round_up(tj_row_bytes(TILEJIT_F32, problem->m), 16);
        const extent columns = {problem->batch, tj_scale_columns(problem->a, problem->k), args->a_scale_column_stride,
                                sizeof(float)};
        args->a_scale = place_matrices(build, "a_scale", columns, NULL, &args->a_scale_batch_stride);
        return;
    }
    args->a_scale =
        place_scales(build, "a_scale", (scales_place){problem->a, problem->a_scales, problem->batch, problem->m},
                     &args->a_scale_row_stride, &args->a_scale_batch_stride);
}

static void place_operands(builder *build) {
    const product_spec *spec = &build->data->spec;
    const tj_problem *problem = &spec->problem;
    tilejit_gemm_args *args = &build->data->given;
    const extent a = {problem->batch, problem->m, tj_row_bytes(problem->a, problem->k),
                      at_least(spec->element_alignment, problem->a)};
    args->a = place_matrices(build, "a", a, &args->a_row_stride, &args->a_batch_stride);
    place_a_scales(build);

    const int64_t matrices = tj_b_matrices(problem), bytes = tj_row_bytes(problem->b, problem->k);
    const bool transposed = problem->b_layout == TILEJIT_WEIGHTS_KN;
    const extent b = {matrices, transposed ? bytes : problem->n, transposed ? problem->n : bytes,
                      problem->batch_invariant ? 16 : spec->element_alignment};
    args->b = place_matrices(build, "b", b, &args->b_row_stride, &args->b_batch_stride);
    args->b_scale = place_scales(build, "b_scale", (scales_place){problem->b, problem->b_scales, matrices, problem->n},
                                 &args->b_scale_row_stride, &args->b_scale_batch_stride);
    if (problem->zeros)
        args->b_zero = place_matrices(build, "b_zero",
                                      (extent){matrices, problem->n, tj_zero_row_bytes(problem), spec->scale_alignment},
                                      &args->b_zero_row_stride, &args->b_zero_batch_stride);
}

/* The strides of b's global scales and of the bias are literal, and 0 broadcasts. */
static void place_extras(builder *build) {
    const product_spec *spec = &build->data->spec;
    const tj_problem *problem = &spec->problem;
    tilejit_gemm_args *args = &build->data->given;
    tj_random *random = &build->random;
    const int64_t matrices = tj_b_matrices(problem), size = sizeof(float);
    const bool needs_global = problem->batch_invariant && tj_formats[problem->quantize_a].global_scale;
    if (one_in(random, 2) || needs_global) args->a_global_scale = place(build, "a_global_scale", size, size);
    if (tj_has_row_scales(problem->quantize_a) && one_in(random, 2))
        args->scale_ub = place(build, "scale_ub", size, size);
    /* Only a global scale brings extreme sums into an activation's range. */
    if (!one_in(random, 3) || (problem->epilogue && spec->values == VALUES_EXTREME)) {
        args->b_global_scale_row_stride = size * draw_int(random, 0, 2);
        const int64_t matrix = tj_max(problem->n * args->b_global_scale_row_stride, size);
        args->b_global_scale_batch_stride = one_in(random, 3) ? 0 : matrix;
        args->b_global_scale = place(build, "b_global_scale", matrices * matrix, size);
    }
    if (one_in(random, 2)) {
        args->bias_format = (tilejit_format)draw_int(random, TILEJIT_NO_FORMAT, TILEJIT_F32);
        const tilejit_format format = args->bias_format ? args->bias_format : problem->out;
        const int alignment = at_least(spec->out_alignment, format);
        const int64_t matrix = tj_round_up(tj_row_bytes(format, problem->n), alignment);
        args->bias_batch_stride = one_in(random, 3) ? 0 : matrix;
        args->bias = place(build, "bias", matrices * matrix, alignment);
        trim_array(&build->data->bounds, matrix - tj_row_bytes(format, problem->n));
    }
    if (tj_epilogues[problem->epilogue].limits.gate != 0 && !one_in(random, 3)) {
        args->gate_limit = ldexpf(1.25F, draw_int(random, -2, 4));
        args->up_limit = ldexpf(1.5F, draw_int(random, -2, 4));
    }
    if (problem->groups) args->offsets = place(build, "offsets", (problem->groups + 1) * size, size);
    if (problem->masked) args->counts = place(build, "counts", problem->batch * size, size);
}

static void place_all(builder *build) {
    product_data *data = build->data;
    const tj_problem *problem = &data->spec.problem;
    tilejit_gemm_args *args = &data->given;
    *args = (tilejit_gemm_args){.size = sizeof *args, .m = problem->m, .workspace_bytes = data->spec.workspace_bytes};
    args->flags = one_in(&build->random, 2) ? TILEJIT_WEIGHTS_SETTLED : 0;
    place_operands(build);
    place_extras(build);
    const extent out = {problem->batch, problem->m, tj_row_bytes(problem->out, tj_out_columns(problem)),
                        at_least(data->spec.out_alignment, problem->out)};
    args->out = place_matrices(build, "out", out, &args->out_row_stride, &args->out_batch_stride);
    if (problem->residual)
        args->residual =
            place_matrices(build, "residual", out, &args->residual_row_stride, &args->residual_batch_stride);
    if (args->workspace_bytes) args->workspace = place(build, "workspace", (int64_t)args->workspace_bytes, 256);
    const uintptr_t prepared =
        data->prepared_bytes ? (uintptr_t)place(build, "prepared", data->prepared_bytes, 256) : 0;
    data->bytes = tj_round_up(data->bytes, GUARD_BYTES) + GUARD_BYTES;

    data->image = aligned_alloc(GUARD_BYTES, (size_t)data->bytes);
    if (!data->image) abort();
    memset(data->image, NAN_BYTE, (size_t)data->bytes);
    *args = moved(*args, (uintptr_t)data->image);
    if (prepared) data->prepared = data->image + prepared;
    if (tj_gemm_arguments(problem, args, &data->args) == TILEJIT_OK) return;
    printf("the drawn arguments were refused: %s\n", tilejit_last_error());
    abort();
}

/* ---- Routings ---- */

static int64_t draw_count(routing_kind routing, int64_t m, bool is_favourite, tj_random *random) {
    const int64_t hostile[] = {INT32_MIN, INT32_MAX, -1, m + 1, m / 2};
    switch (routing) {
    case ROUTING_UNIFORM:
        return m;
    case ROUTING_SKEWED:
        return (int64_t)(pow(tj_random_fraction(random), 4) * (double)m);
    case ROUTING_ONE_GROUP:
        return is_favourite ? m : 0;
    case ROUTING_SHORT:
        return tj_random_between(random, 0, m);
    case ROUTING_HOSTILE:
        return hostile[draw_int(random, 0, TJ_COUNT(hostile) - 1)];
    default:
        return 0;
    }
}

static void draw_counts(product_data *data, routing_kind routing, tj_random *random) {
    const tj_problem *problem = &data->spec.problem;
    const int64_t favourite = tj_random_between(random, 0, problem->batch - 1);
    for (int64_t i = 0; i < problem->batch; ++i)
        ((int32_t *)data->args.counts)[i] = (int32_t)draw_count(routing, problem->m, i == favourite, random);
}

void product_data_route(product_data *data, routing_kind routing, tj_random *random) {
    const int64_t groups = data->spec.problem.groups, m = data->spec.problem.m;
    int32_t *offsets = (int32_t *)data->args.offsets;
    data->spec.routing = routing;
    if (data->spec.problem.masked) {
        draw_counts(data, routing, random);
        return;
    }
    if (routing == ROUTING_HOSTILE) {
        for (int64_t i = 0; i <= groups; ++i) {
            const int64_t choices[] = {INT32_MIN,
                                       INT32_MAX,
                                       -1,
                                       m + 1,
                                       0,
                                       m,
                                       tj_random_between(random, 0, m),
                                       tj_random_between(random, -m, 2 * m)};
            offsets[i] = (int32_t)choices[draw_int(random, 0, TJ_COUNT(choices) - 1)];
        }
        return;
    }
    memset(offsets, 0, (size_t)(groups + 1) * sizeof *offsets);
    const int64_t rows = routing == ROUTING_NO_ROWS ? 0
                         : routing == ROUTING_SHORT ? tj_random_between(random, 0, tj_max(m - 1, 0))
                                                    : m;
    const int64_t favourite = tj_random_between(random, 0, groups - 1);
    for (int64_t row = 0; row < rows; ++row) {
        const double fraction = 1 - tj_random_fraction(random);
        const double away = routing == ROUTING_ONE_GROUP ? 0 : routing == ROUTING_SKEWED ? pow(fraction, 8) : fraction;
        ++offsets[1 + (favourite + (int64_t)(away * (double)groups)) % groups];
    }
    for (int64_t i = 0; i < groups; ++i) offsets[i + 1] += offsets[i];
}

void product_data_draw(const product_spec *spec, product_data *data) {
    *data = (product_data){.spec = *spec};
    data->spec.problem = tj_unprepared(&spec->problem);
    if (spec->problem.prepare) data->prepared_bytes = tj_prepared_of(&spec->problem).bytes;
    builder build = {data, {spec->seed, 0}};
    place_all(&build);
    if (tj_is_routed(&spec->problem)) product_data_route(data, spec->routing, &build.random);
    product_data_fill(data, build.random);
    if (!data->prepared) return;
    const tilejit_weights weights = tj_weights_of(&spec->problem);
    const tilejit_prepare_args args = prepare_arguments_at(data, data->image);
    if (tilejit_reference_prepare(&weights, &args) != TILEJIT_OK) abort();
}

void product_data_free(product_data *data) { free(data->image); }

#include "layer_data.h"

#include "format/prepared.h"
#include "format/reference.h"
#include "testing.h"
#include "tuning/operands.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 512, NAN_BYTE = 0xFF };

#define AT(field) offsetof(tilejit_moe_args, field)
#define OF_PROJECTION(name)                                                                                            \
    AT(name), AT(name##_scale), AT(name##_global_scale), AT(name##_bias), AT(name##_a_global_scale),                   \
        AT(name##_scale_ub), AT(name##_zero)
static const size_t pointers[] = {AT(a),         AT(topk_ids), AT(topk_weights),       AT(out),
                                  AT(workspace), AT(residual), OF_PROJECTION(gate_up), OF_PROJECTION(down)};

/* Moves every pointer that is not NULL. */
static tilejit_moe_args moved(tilejit_moe_args args, uintptr_t by) {
    for (int i = 0; i < TJ_COUNT(pointers); ++i) {
        uintptr_t *address = (uintptr_t *)((char *)&args + pointers[i]), value = 0;
        memcpy(&value, address, sizeof value);
        memcpy(address, &(uintptr_t){value ? value + by : 0}, sizeof value);
    }
    return args;
}

tilejit_moe_args layer_arguments_at(const layer_data *data, uint8_t *base) {
    return moved(data->args, (uintptr_t)base - (uintptr_t)data->image);
}

tilejit_moe_args layer_call_at(const layer_data *data, uint8_t *base) {
    tilejit_moe_args args = layer_arguments_at(data, base);
    if (data->prepared[TJ_GATE_UP]) {
        args.gate_up = base + data->prepared[TJ_GATE_UP];
        args.down = base + data->prepared[TJ_DOWN];
    }
    return args;
}

/* The image grows, so until it is complete pointers count from 0. */
typedef struct builder {
    layer_data *data;
    tj_buffer image;
} builder;

static uint8_t *in_image(const builder *build, const void *array) {
    return (uint8_t *)build->image.data + (uintptr_t)array;
}

static void *place(builder *build, int64_t bytes, int64_t misalignment) {
    const int64_t end = (int64_t)build->image.size, start = tj_round_up(end, GUARD_BYTES) + GUARD_BYTES + misalignment;
    void *added = tj_buffer_extend(&build->image, (size_t)(start + bytes - end));
    ck_assert_ptr_nonnull(added);
    memset(added, NAN_BYTE, (size_t)(start + bytes - end));
    note_array(&build->data->bounds, "an array", start, bytes);
    return (void *)(uintptr_t)start; /* NOLINT(performance-no-int-to-ptr) */
}

static void *place_rows(builder *build, int64_t columns, int64_t element_bytes, int64_t *stride) {
    const layer_spec *spec = &build->data->spec;
    *stride = (columns + spec->ragged) * element_bytes;
    return place(build, spec->problem.m * *stride, spec->ragged * element_bytes);
}

static void *place_noise(builder *build, const tj_noise *noise, int64_t bytes) {
    void *array = place(build, bytes, 0);
    tj_noise_read(noise, 0, bytes, in_image(build, array));
    return array;
}

static void *place_between(builder *build, tilejit_format format, int64_t count, double low, double high) {
    void *array = place(build, tj_row_bytes(format, count), 0);
    for (int64_t i = 0; i < count; ++i)
        tj_store_float(format, low + (high - low) * tj_random_fraction(&build->data->random),
                       in_image(build, array) + tj_row_bytes(format, i));
    return array;
}

/* A row of K normal values for each token. */
static void *place_tokens(builder *build, tilejit_format format, int64_t *stride) {
    const tj_problem *layer = &build->data->spec.problem;
    void *array = place_rows(build, layer->k, tj_row_bytes(format, 1), stride);
    for (int64_t i = 0; i < layer->m * layer->k; ++i)
        tj_store_float(format, tj_random_normal(&build->data->random),
                       in_image(build, array) + i / layer->k * *stride + tj_row_bytes(format, i % layer->k));
    return array;
}

/* The fields that a product and a projection share. */
static tilejit_gemm_args place_projection(builder *build, tj_projection projection) {
    const layer_spec *spec = &build->data->spec;
    const tj_problem product = tj_projection_problem(&spec->problem, projection);
    static tj_operands operands;
    ASSERT_OK(tj_operands_describe(&product, tj_random_bits(&build->data->random), &operands));
    const tj_random_operand *b = &operands.b;
    /* Sums of about 4, which reach gpt-oss's clamps now and then. */
    const double gain = (b->global_scale ? b->global_scale : 1) * 160 / sqrt((double)product.k);
    const int64_t scales = spec->per_row ? product.n : 1;

    tilejit_gemm_args args = {.b_global_scale_row_stride = spec->per_row ? sizeof(float) : 0,
                              .b_global_scale_batch_stride = tj_row_bytes(TILEJIT_F32, scales),
                              .bias_format = spec->bias,
                              .bias_batch_stride = tj_row_bytes(spec->bias, product.n)};
    args.b = place_noise(build, &b->elements, b->matrices * b->element_bytes);
    args.b_scale = place_noise(build, &b->scales, b->matrices * b->scale_bytes);
    if (b->zero_bytes) args.b_zero = place_noise(build, &b->zeros, b->matrices * b->zero_bytes);
    args.b_global_scale = place_between(build, TILEJIT_F32, b->matrices * scales, gain / 2, gain);
    if (spec->bias) args.bias = place_between(build, spec->bias, b->matrices * product.n, -2, 2);
    if (spec->calibrated) {
        args.a_global_scale = place_between(build, TILEJIT_F32, 1, 0.01, 0.04);
        args.scale_ub = place_between(build, TILEJIT_F32, 1, 2, 8);
    }
    return args;
}

static int64_t place_prepared(builder *build, const tj_problem *product, const tilejit_gemm_args *stored) {
    const tilejit_weights weights = tj_weights_of(product);
    const size_t bytes = (size_t)tj_prepared_of(product).bytes;
    void *array = place(build, (int64_t)bytes, 0);
    const tilejit_prepare_args args = {.size = sizeof args,
                                       .b = in_image(build, stored->b),
                                       .b_scale = in_image(build, stored->b_scale),
                                       .b_zero = stored->b_zero ? in_image(build, stored->b_zero) : NULL,
                                       .prepared = aligned_alloc(TJ_PREPARED_SECTION, bytes),
                                       .prepared_bytes = bytes};
    ck_assert_ptr_nonnull(args.prepared);
    ASSERT_OK(tilejit_reference_prepare(&weights, &args));
    memcpy(in_image(build, array), args.prepared, bytes);
    free(args.prepared);
    return (int64_t)(uintptr_t)array;
}

void layer_data_draw(const layer_spec *spec, size_t workspace_bytes, layer_data *data) {
    const tj_problem *layer = &spec->problem;
    *data = (layer_data){.spec = *spec, .random = {(uint64_t)(layer->m + layer->k), 0}};
    data->spec.problem = tj_unprepared(layer);
    builder build = {data, {0}};
    tilejit_moe_args args = {.size = sizeof args,
                             .m = layer->m,
                             .topk_id_bytes = spec->id_bytes,
                             .topk_weights_format = spec->weights,
                             .workspace_bytes = workspace_bytes,
                             .flags = spec->ragged ? 0 : TILEJIT_WEIGHTS_SETTLED};
    if (tj_epilogues[layer->epilogue].limits.gate != 0) args.gate_limit = 3; /* up keeps its default */
    args.a = place_tokens(&build, layer->a, &args.a_row_stride);
    if (spec->residual) args.residual = place_tokens(&build, layer->out, &args.residual_row_stride);
    args.topk_ids = place_rows(&build, layer->top_k, spec->id_bytes, &args.topk_ids_row_stride);
    args.topk_weights = place_rows(&build, layer->top_k, tj_row_bytes(spec->weights, 1), &args.topk_weights_row_stride);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; ++projection) {
        const tilejit_gemm_args product = place_projection(&build, projection);
        tj_set_projection(&args, projection, &product);
        const tj_problem problem = tj_projection_problem(layer, projection);
        if (layer->prepare) data->prepared[projection] = place_prepared(&build, &problem, &product);
    }
    args.out = place_rows(&build, layer->k, tj_row_bytes(layer->out, 1), &args.out_row_stride);
    args.workspace = place(&build, (int64_t)workspace_bytes, 0);
    place(&build, 0, 0);

    data->image = (uint8_t *)build.image.data;
    data->bytes = (int64_t)build.image.size;
    data->args = moved(args, (uintptr_t)data->image);
}

void layer_data_route(layer_data *data, layer_routing routing) {
    const tj_problem *layer = &data->spec.problem;
    const tilejit_moe_args *args = &data->args;
    tj_random *random = &data->random;
    /* The low half of the last is an expert's id. */
    const int64_t strangers[] = {-1,        -1,        layer->groups,
                                 INT32_MIN, INT32_MAX, args->topk_id_bytes == 8 ? 1LL << 32 : -2};
    const int64_t favourite = tj_random_between(random, 0, layer->groups - 1);
    for (int64_t token = 0; token < layer->m; ++token)
        for (int64_t j = 0; j < layer->top_k; ++j) {
            const double fraction = 1 - tj_random_fraction(random);
            const bool skipped = routing == LAYER_NO_ROWS || (routing == LAYER_SKIPS && tj_random_bits(random) % 2);
            const double away = routing == LAYER_SKEWED && tj_random_bits(random) % 4 ? 0 : fraction;
            const int64_t id = skipped ? strangers[tj_random_between(random, 0, TJ_COUNT(strangers) - 1)]
                                       : (favourite + (int64_t)(away * (double)layer->groups)) % layer->groups;
            memcpy((uint8_t *)args->topk_ids + token * args->topk_ids_row_stride + j * args->topk_id_bytes, &id,
                   (size_t)args->topk_id_bytes);
            tj_store_float(args->topk_weights_format, skipped ? NAN : tj_random_fraction(random) - 0.25,
                           (uint8_t *)args->topk_weights + token * args->topk_weights_row_stride +
                               tj_row_bytes(args->topk_weights_format, j));
        }
}

void layer_poison(const layer_data *data, uint8_t *image, uint8_t byte) {
    const tj_problem *layer = &data->spec.problem;
    const tilejit_moe_args args = layer_arguments_at(data, image);
    for (int64_t token = 0; token < layer->m; ++token)
        memset((uint8_t *)args.out + token * args.out_row_stride, byte, (size_t)tj_row_bytes(layer->out, layer->k));
    memset(args.workspace, byte, args.workspace_bytes);
}

/* Preparing and its inverse against the CPU's, byte for byte, on drawn formats, layouts, sizes, strides and addresses.
 */
#include "format/problem.h"
#include "product_draw.h"
#include "runtime/context.h"
#include "tables.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWS = 150, GUARD = 512 };

/* The original, the prepared form and room for the original again lie in one image, among random bytes. */
typedef struct drawn_call {
    tilejit_weights weights;
    int64_t scale_rows, scale_row_bytes, zero_row_bytes;
    tilejit_prepare_args strides;
    int64_t b, scales, zeros, again, prepared, bytes; /* `again` is from the original to its second copy */
} drawn_call;

static tilejit_weights draw_weights(tj_random *random, bool large) {
    tilejit_weights weights = {.size = sizeof weights, .matrices = draw_int(random, 1, 3)};
    const format_list formats = formats_that(tj_is_quantized);
    weights.b = formats.at[draw_int(random, 0, formats.count - 1)];
    if (tj_has_byte_scales(weights.b))
        weights.b_scales = (tilejit_scale_layout)draw_int(random, 0, TJ_SCALE_LAYOUT_COUNT - 1);
    if (tj_has_weight_layouts(weights.b))
        weights.b_layout = (tilejit_weight_layout)draw_int(random, 0, TJ_WEIGHT_LAYOUT_COUNT - 1);
    tj_problem keys = {0};
    if (tj_has_group_size(weights.b)) draw_group_keys(random, &keys);
    weights.group_size = keys.group_size;
    weights.b_scale_type = keys.b_scale_type;
    weights.zeros = keys.zeros;
    const tj_weight_layout *layout = &tj_weight_layouts[weights.b_layout];
    /* A large one has more chunks than a launch has threads. */
    if (large) weights.matrices = 3;
    weights.n = tj_round_up(large ? 2001 : draw_int(random, 1, 300), layout->row_multiple);
    weights.k = tj_round_up(large ? 7000 : draw_int(random, 1, 1200),
                            tj_max(tj_k_multiple(weights.b), 2 * (int64_t)layout->byte_multiple));
    if (weights.group_size) weights.k = tj_round_up(weights.k, weights.group_size);
    return weights;
}

static drawn_call draw_arrays(tj_random *random, bool large) {
    drawn_call call = {.weights = draw_weights(random, large), .strides.size = sizeof call.strides};
    const tilejit_weights *w = &call.weights;
    tilejit_prepare_args *args = &call.strides;
    const int slack = one_in(random, 2) ? 0 : 19, unit = (int)tj_max(tj_scale_size(w->b), 1);
    tj_problem problem;
    ASSERT_OK(tj_problem_from_weights(w, &problem));
    call.scale_rows = tj_scale_row_count(w->b, w->n);
    call.scale_row_bytes = tj_scale_row_bytes_in(&problem, w->b);
    call.zero_row_bytes = tj_zero_row_bytes(&problem);
    const int64_t row_bytes = tj_row_bytes(w->b, w->k);
    const bool transposed = w->b_layout == TILEJIT_WEIGHTS_KN;
    args->b_row_stride = (transposed ? w->n : row_bytes) + draw_int(random, 0, slack);
    args->b_batch_stride = (transposed ? row_bytes : w->n) * args->b_row_stride + draw_int(random, 0, slack);
    if (!w->b_scales) args->b_scale_row_stride = call.scale_row_bytes + (int64_t)unit * draw_int(random, 0, slack);
    args->b_scale_batch_stride =
        (w->b_scales ? tj_scale_bytes(w->b, w->b_scales, w->n, w->k) : call.scale_rows * args->b_scale_row_stride) +
        (int64_t)unit * draw_int(random, 0, slack);
    args->b_zero_row_stride = call.zero_row_bytes + draw_int(random, 0, slack);
    args->b_zero_batch_stride = w->n * args->b_zero_row_stride + draw_int(random, 0, slack);

    int64_t prepared_bytes = 0;
    ASSERT_OK(tilejit_prepared_bytes(w, &prepared_bytes));
    args->prepared_bytes = (size_t)prepared_bytes;
    call.b = GUARD + draw_int(random, 0, slack);
    call.scales = tj_round_up(call.b + w->matrices * args->b_batch_stride, GUARD) + GUARD +
                  (int64_t)unit * draw_int(random, 0, slack);
    call.zeros = call.scales + w->matrices * args->b_scale_batch_stride + GUARD;
    call.again = tj_round_up(call.zeros + w->matrices * args->b_zero_batch_stride, GUARD);
    call.prepared = 2 * call.again + GUARD;
    call.bytes = call.prepared + prepared_bytes + GUARD;
    return call;
}

static tilejit_prepare_args arguments_at(const drawn_call *call, uint8_t *image, bool again) {
    tilejit_prepare_args args = call->strides;
    args.b = image + call->b + again * call->again;
    args.b_scale = image + call->scales + again * call->again;
    if (call->weights.zeros) args.b_zero = image + call->zeros + again * call->again;
    args.prepared = image + call->prepared;
    return args;
}

static image_bounds bounds_of(const drawn_call *call) {
    image_bounds bounds = {0};
    const int64_t matrices = call->weights.matrices;
    for (int64_t copy = 0; copy < 2; ++copy) {
        note_array(&bounds, "b", call->b + copy * call->again, matrices * call->strides.b_batch_stride);
        note_array(&bounds, "b_scale", call->scales + copy * call->again,
                   matrices * call->strides.b_scale_batch_stride);
        note_array(&bounds, "b_zero", call->zeros + copy * call->again, matrices * call->strides.b_zero_batch_stride);
    }
    note_array(&bounds, "prepared", call->prepared, (int64_t)call->strides.prepared_bytes);
    return bounds;
}

static void run_on_gpu(tilejit_context *context, const drawn_call *call, uint8_t *image) {
    tilejit_plan *plan = NULL;
    CUdeviceptr memory = 0;
    ASSERT_OK(tilejit_plan_prepare(context, &call->weights, NULL, &plan));
    ASSERT_OK(TJ_CUDA(cuMemAlloc, &memory, (size_t)call->bytes));
    const image_bounds bounds = bounds_of(call);
    confine_kernels(memory, &bounds);
    ASSERT_OK(TJ_CUDA(cuMemcpyHtoD, memory, image, (size_t)call->bytes));
    const tilejit_prepare_args there = arguments_at(call, tj_device_pointer(memory), false),
                               back = arguments_at(call, tj_device_pointer(memory), true);
    ASSERT_OK(tilejit_execute_prepare(plan, &there, NULL));
    ASSERT_OK(tilejit_execute_unprepare(plan, &back, NULL));
    ASSERT_OK(TJ_CUDA(cuMemcpyDtoH, image, memory, (size_t)call->bytes));
    ASSERT_OK(TJ_CUDA(cuMemFree, memory));
    tilejit_plan_destroy(plan);
}

/* Prepares on the CPU, and copies the original by its layouts' offsets: the inverse has no say in what it must give. */
static void expect(const drawn_call *call, uint8_t *image) {
    const tilejit_weights *w = &call->weights;
    const tilejit_prepare_args args = arguments_at(call, image, false);
    ASSERT_OK(tilejit_reference_prepare(w, &args));
    const tj_scale_layout *scales = &tj_scale_layouts[w->b_scales];
    const int64_t columns = call->scale_row_bytes;
    const int64_t padded = tj_round_up(columns, scales->pad_columns);
    for (int64_t matrix = 0; matrix < w->matrices; ++matrix)
        for (int64_t row = 0; row < tj_round_up(w->n, scales->pad_rows); ++row) {
            for (int64_t byte = 0; row < w->n && byte < tj_row_bytes(w->b, w->k); ++byte) {
                uint8_t *at = image + call->b + matrix * args.b_batch_stride +
                              tj_weight_layouts[w->b_layout].offset(row, byte, args.b_row_stride);
                at[call->again] = *at;
            }
            if (row < w->n) {
                uint8_t *at = image + call->zeros + matrix * args.b_zero_batch_stride + row * args.b_zero_row_stride;
                memcpy(at + call->again, at, (size_t)call->zero_row_bytes);
            }
            for (int64_t column = 0; row < tj_round_up(call->scale_rows, scales->pad_rows) && column < padded;
                 ++column) {
                uint8_t *at = image + call->scales + matrix * args.b_scale_batch_stride +
                              scales->offset(row, column, w->b_scales ? padded : args.b_scale_row_stride);
                at[call->again] = row < w->n && column < columns ? *at : 0;
            }
        }
}

static bool passes(tilejit_context *context, tj_random *random, int index) {
    const drawn_call call = draw_arrays(random, index == 0);
    uint8_t *got = malloc((size_t)call.bytes), *wanted = malloc((size_t)call.bytes);
    ck_assert(got && wanted);
    for (int64_t i = 0; i < call.bytes; i += (int64_t)sizeof(uint64_t))
        memcpy(got + i, &(uint64_t){tj_random_bits(random)}, sizeof(uint64_t));
    memcpy(wanted, got, (size_t)call.bytes);
    run_on_gpu(context, &call, got);
    expect(&call, wanted);

    /* Backwards, since a fault in the prepared form spoils its inverse too. */
    long long at = call.bytes - 1;
    while (at >= 0 && got[at] == wanted[at]) --at;
    const tilejit_weights *w = &call.weights;
    if (at >= 0)
        printf("FAIL #%d %s %s %s %d×%d×%d: prepared%+lld, b%+lld or b_scale%+lld is %#x, not %#x\n", index,
               tj_formats[w->b].name, tj_weight_layouts[w->b_layout].name, tj_scale_layouts[w->b_scales].name,
               (int)w->matrices, (int)w->n, (int)w->k, at - call.prepared, at - call.again - call.b,
               at - call.again - call.scales, got[at], wanted[at]);
    free(got);
    free(wanted);
    return at < 0;
}

START_TEST(the_gpu_prepares_as_the_cpu_does_and_gives_the_original_back) {
    tilejit_context *context = NULL;
    bool pushed = false;
    ASSERT_OK(tilejit_context_create(NULL, &context));
    ASSERT_OK(tj_context_enter(context, &pushed));
    tj_random random = {1, 0};
    int passed = 0;
    for (int i = 0; i < DRAWS; ++i) passed += passes(context, &random, i);
    tj_context_leave(pushed);
    tilejit_context_destroy(context);
    printf("prepare: %d of %d calls passed\n", passed, DRAWS);
    ck_assert_int_eq(passed, DRAWS);
}
END_TEST

Suite *test_suite(void) { return SUITE_OF("prepare", the_gpu_prepares_as_the_cpu_does_and_gives_the_original_back); }

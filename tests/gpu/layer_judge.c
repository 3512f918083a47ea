/* Judges an expert layer in two stages, each by a product's bound. A bound carried through both would be far too loose
 * with quantize_a, where a last bit of the activation can change a code. So:
 *   1. each row of the activation, as the workspace holds it, is within gate_up's bound of the reference;
 *   2. with y and e the reference and the bound of down on that activation, and T = Σ |w|·(|y| + e),
 *      |out − Σ w·y| ≤ Σ |w|·e + top_k·2^-24·T + u·T + d: the terms' errors, those of the fp32 sum, and one rounding.
 *      A residual is one more term, with no error of its own.
 * Without quantize_a, the output's norm is also compared with tilejit_reference_moe's, from the inputs alone. */
#include "layer_data.h"

#include "format/reference.h"
#include "format/rounding.h"
#include "support/parallel.h"
#include "testing.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { ENOUGH_FOR_A_NORM = 256 };

typedef struct stage {
    tj_problem problem;
    tilejit_gemm_args args; /* as tj_reference_output takes them */
    uint8_t *quantized;
    float global_scale;

    atomic_llong wrong;
    long long token, column; /* of one of those */
    double got;
    tj_expected expected;
} stage;

typedef struct judgement {
    const tj_problem *layer;
    tilejit_moe_args gpu;
    const int32_t *offsets, *rows; /* the reference's */
    stage stages[TJ_PROJECTION_COUNT];
} judgement;

static void set_up(stage *step, const judgement *all, const tilejit_moe_args *source, tj_projection projection) {
    step->problem = tj_projection_problem(all->layer, projection);
    tilejit_gemm_args *args = &step->args;
    *args = tj_projection_arguments(all->layer, source, projection);
    ASSERT_OK(tj_gemm_arguments(&step->problem, args, args));
    step->problem = tj_with_rounded_tokens(&step->problem);
    const tilejit_format to = step->problem.quantize_a;
    if (!to) return;

    const int64_t k = step->problem.k, bytes = args->m * tj_row_bytes(to, k);
    step->quantized = malloc((size_t)(bytes + tj_scale_bytes(to, TILEJIT_SCALES_ROWS, args->m, k)));
    ck_assert_ptr_nonnull(step->quantized);
    const tilejit_quantize quantize = {.size = sizeof quantize, .k = k, .from = step->problem.a, .to = to};
    const tilejit_quantize_args used = {.size = sizeof used,
                                        .m = all->offsets[all->layer->groups],
                                        .x = (void *)args->a,
                                        .q = step->quantized,
                                        .scale = step->quantized + bytes,
                                        .global_scale = args->a_global_scale,
                                        .global_scale_out = &step->global_scale,
                                        .scale_ub = args->scale_ub};
    ASSERT_OK(tilejit_reference_quantize(&quantize, &used));
    if (tj_formats[to].global_scale) args->a_global_scale = &step->global_scale;
    args->a = used.q;
    args->a_row_stride = tj_row_bytes(to, k);
    args->a_scale = used.scale;
    args->a_scale_row_stride = tj_scale_bytes(to, TILEJIT_SCALES_ROWS, 1, k);
}

static tj_expected expected_of(const judgement *all, tj_projection projection, int64_t row, int64_t column) {
    int64_t expert = 0;
    for (int64_t step = TJ_MAX_GROUPS / 2; step; step /= 2)
        if (expert + step < all->layer->groups && all->offsets[expert + step] <= row) expert += step;
    return tj_reference_output(&all->stages[projection].problem, &all->stages[projection].args, expert, row, column);
}

static void compare(stage *step, const uint8_t *row, int64_t token, int64_t column, tj_expected expected) {
    const tilejit_format type = step->problem.out;
    const double got = tj_load_float(type, row + tj_row_bytes(type, column));
    if ((isfinite(got) && tj_expected_admits(expected, type, got)) || step->wrong++) return;
    step->token = token;
    step->column = column;
    step->got = got;
    step->expected = expected;
}

static tilejit_status judge_token(void *shared, int64_t token) {
    judgement *all = shared;
    const tj_problem *layer = all->layer;
    const int32_t *rows = all->rows + token * layer->top_k;
    const uint8_t *hidden = tj_projection_arguments(layer, &all->gpu, TJ_DOWN).a;
    for (int64_t j = 0; j < layer->top_k; ++j)
        for (int64_t column = 0; column < tj_out_columns(layer) && rows[j] >= 0; ++column)
            compare(&all->stages[TJ_GATE_UP], hidden + rows[j] * tj_row_bytes(layer->a, tj_out_columns(layer)), token,
                    column, expected_of(all, TJ_GATE_UP, rows[j], column));

    for (int64_t column = 0; column < layer->k; ++column) {
        tj_expected sum = {0, 0};
        const void *residual =
            tj_at(all->gpu.residual, token * all->gpu.residual_row_stride + tj_row_bytes(layer->out, column));
        if (residual) sum.value = tj_load_float(layer->out, residual);
        double magnitude = fabs(sum.value);
        for (int64_t j = 0; j < layer->top_k; ++j) {
            if (rows[j] < 0) continue;
            const tj_expected term = expected_of(all, TJ_DOWN, rows[j], column);
            const double weight = tj_choice_weight(&all->gpu, token, j);
            sum.value += weight * term.value;
            sum.tolerance += fabs(weight) * term.tolerance;
            magnitude += fabs(weight) * (fabs(term.value) + term.tolerance);
        }
        sum.tolerance +=
            ((double)(layer->top_k + (residual != NULL)) * 0x1p-24 + tj_unit_roundoff(layer->out)) * magnitude;
        if (layer->out == TILEJIT_F16 && magnitude > 0) sum.tolerance += 0x1p-24;
        compare(&all->stages[TJ_DOWN], (uint8_t *)all->gpu.out + token * all->gpu.out_row_stride, token, column, sum);
    }
    return TILEJIT_OK;
}

static void compare_routing(const char *name, const int32_t *got, const int32_t *wanted, int64_t count,
                            tj_buffer *faults) {
    for (int i = 0; i < count; ++i)
        if (got[i] != wanted[i]) {
            tj_buffer_printf(faults, " %s[%d] is %d, not %d.", name, i, got[i], wanted[i]);
            return;
        }
}

/* Puts the GPU's activations into the reference's order. */
static void sort_activations(const tj_problem *layer, const tilejit_moe_args *gpu, const int32_t *rows) {
    const int64_t choices = layer->m * layer->top_k, row_bytes = tj_row_bytes(layer->a, tj_out_columns(layer));
    uint8_t *hidden = tj_projection_arguments(layer, gpu, TJ_GATE_UP).out;
    tj_buffer unsorted = {0};
    tj_buffer_append(&unsorted, hidden, (size_t)(choices * row_bytes));
    ASSERT_OK(tj_buffer_status(&unsorted));
    for (int64_t choice = 0; choice < choices; ++choice)
        if (rows[choice] >= 0)
            memcpy(hidden + rows[choice] * row_bytes, unsorted.data + choice * row_bytes, (size_t)row_bytes);
    tj_buffer_free(&unsorted);
}

static void judge_stages(const tj_problem *layer, bool unsorted, const tilejit_moe_args *gpu,
                         const tilejit_moe_args *cpu, tj_buffer *faults) {
    const tj_moe_workspace at = tj_moe_workspace_of(layer, layer->m);
    const int32_t *wanted = cpu->workspace, *got = gpu->workspace;
    const int64_t offsets = at.offsets / (int64_t)sizeof *got, rows = at.rows / (int64_t)sizeof *got;
    tj_route_on_host(layer, cpu);
    if (unsorted) {
        sort_activations(layer, gpu, wanted + rows);
    } else {
        compare_routing("offsets", got + offsets, wanted + offsets, layer->groups + 1, faults);
        compare_routing("rows", got + rows, wanted + rows, layer->m * layer->top_k, faults);
    }

    judgement all = {layer, *gpu, wanted + offsets, .rows = wanted + rows};
    set_up(&all.stages[TJ_GATE_UP], &all, cpu, TJ_GATE_UP);
    set_up(&all.stages[TJ_DOWN], &all, gpu, TJ_DOWN);
    ASSERT_OK(tj_parallel_for(layer->m, 0, judge_token, &all));
    for (int i = 0; i < TJ_PROJECTION_COUNT; ++i) {
        const stage *step = &all.stages[i];
        if (step->wrong)
            tj_buffer_printf(faults, " %lld wrong after %s; token %lld, column %lld is %.6g, not %.6g ± %.3g.",
                             (long long)step->wrong, tj_projection_names[i], step->token, step->column, step->got,
                             step->expected.value, step->expected.tolerance);
        free(step->quantized);
    }
}

/* Each product may differ from the reference's by u + 2^-11, and the sum's rounding by another u. */
static void judge_norm(const tj_problem *layer, const tilejit_moe_args *gpu, const tilejit_moe_args *cpu,
                       tj_buffer *faults) {
    const tilejit_moe moe = tj_moe_of(layer);
    ASSERT_OK(tilejit_reference_moe(&moe, cpu));
    tj_norms sums = {0};
    for (int64_t i = 0; i < layer->m * layer->k; ++i) {
        const int64_t at = i / layer->k * gpu->out_row_stride + tj_row_bytes(layer->out, i % layer->k);
        tj_add_to_norms(&sums, tj_load_float(layer->out, (uint8_t *)gpu->out + at),
                        tj_load_float(layer->out, (uint8_t *)cpu->out + at));
    }
    if (tj_relative_error(sums) > tj_unit_roundoff(layer->a) + 2 * tj_unit_roundoff(layer->out) + 0x1p-10)
        tj_buffer_printf(faults, " the relative error is %.3g.", tj_relative_error(sums));
}

static void judge_surroundings(const layer_data *data, uint8_t *image, tj_buffer *faults) {
    layer_poison(data, image, UINT8_MAX);
    if (memcmp(image, data->image, (size_t)data->bytes) == 0) return;
    long long at = 0;
    while (image[at] == data->image[at]) ++at;
    tj_buffer_printf(faults, " a stray write at out%+lld, workspace%+lld.",
                     at - ((uint8_t *)data->args.out - data->image),
                     at - ((uint8_t *)data->args.workspace - data->image));
}

void layer_judge(const layer_data *data, bool unsorted, uint8_t *first, uint8_t *second, tj_buffer *faults) {
    const tj_problem *layer = &data->spec.problem;
    const tilejit_moe_args gpu = layer_arguments_at(data, first), other = layer_arguments_at(data, second);
    if (memcmp(gpu.out, other.out, (size_t)(layer->m * gpu.out_row_stride)) != 0)
        tj_buffer_printf(faults, " a second run gives other bits.");
    judge_surroundings(data, second, faults);

    /* From here on the second image is the reference's memory. */
    judge_stages(layer, unsorted, &gpu, &other, faults);
    if (!tj_with_rounded_tokens(layer).quantize_a && layer->m * layer->k >= ENOUGH_FOR_A_NORM)
        judge_norm(layer, &gpu, &other, faults);
    judge_surroundings(data, first, faults);
}

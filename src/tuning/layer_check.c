#include "tuning/layer_check.h"

#include "format/reference.h"
#include "support/error.h"
#include "support/parallel.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The arrays have an entry, or a row, for each choice of the sampled tokens. */
typedef struct check {
    const tj_operands *operands;
    const tj_problem *layer;
    const tilejit_precision *precisions; /* of each projection */
    int64_t tokens;
    int32_t *ids;
    float *weights;
    uint8_t *hidden;                      /* as the GPU left it */
    float *expected[TJ_PROJECTION_COUNT]; /* each product's result */
    uint8_t *out;                         /* of one token */
} check;

static int64_t token_of(const check *sample, int64_t index) {
    return index * (sample->layer->m - 1) / tj_max(sample->tokens - 1, 1);
}

static int64_t hidden_bytes(const tj_problem *layer) { return tj_row_bytes(layer->a, tj_out_columns(layer)); }

static tilejit_status read_hidden(check *sample, tj_result_reader read_workspace, void *source) {
    const tj_problem *layer = sample->layer;
    const tj_moe_workspace at = tj_moe_workspace_of(layer, layer->m);
    int32_t rows[TJ_MAX_GROUPS];
    const int64_t bytes = layer->top_k * (int64_t)sizeof *rows;
    for (int64_t i = 0; i < sample->tokens; ++i) {
        const int64_t token = token_of(sample, i), first = i * layer->top_k;
        tj_draw_choices(layer, token, sample->ids + first, sample->weights + first);
        TJ_TRY(read_workspace(source, at.rows + token * bytes, bytes, rows));
        for (int64_t j = 0; j < layer->top_k; ++j) {
            if (rows[j] < 0 || rows[j] >= layer->m * layer->top_k)
                return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT, "token %" PRId64 " was routed to row %" PRId32, token,
                               rows[j]);
            TJ_TRY(read_workspace(source, at.hidden + rows[j] * hidden_bytes(layer), hidden_bytes(layer),
                                  sample->hidden + (first + j) * hidden_bytes(layer)));
        }
    }
    return TILEJIT_OK;
}

static tj_problem product_of(const check *sample, tj_projection projection) {
    tj_problem product = tj_projection_problem(sample->layer, projection);
    product.precision = sample->precisions[projection];
    return tj_unprepared(&product);
}

/* One product of one choice. */
static tilejit_status expect_row(void *shared, int64_t step) {
    const check *sample = shared;
    const tj_operands *operands = sample->operands;
    const int64_t choice = step / TJ_PROJECTION_COUNT, expert = sample->ids[choice];
    const tj_projection projection = (tj_projection)(step % TJ_PROJECTION_COUNT);
    const tj_random_operand *b = projection == TJ_GATE_UP ? &operands->b : &operands->down;
    tj_problem product = product_of(sample, projection);
    product.m_first = product.m = 1;
    product.groups = 0;
    product.out = TILEJIT_F32;

    const int64_t token_bytes = tj_row_bytes(product.a, product.k);
    uint8_t *token = malloc((size_t)(token_bytes + tj_matrix_bytes(b)));
    if (!token) return TJ_OUT_OF_MEMORY();
    uint8_t *elements = token + token_bytes, *scales = elements + b->element_bytes, *zeros = scales + b->scale_bytes;
    if (projection == TJ_GATE_UP)
        tj_operand_row(&operands->a, 0, token_of(sample, choice / sample->layer->top_k), token, NULL);
    tj_noise_read(&b->elements, expert * b->element_bytes, b->element_bytes, elements);
    tj_noise_read(&b->scales, expert * b->scale_bytes, b->scale_bytes, scales);
    tj_noise_read(&b->zeros, expert * b->zero_bytes, b->zero_bytes, zeros);

    const tilejit_gemm gemm = tj_gemm_of(&product);
    const tilejit_gemm_args args = {.size = sizeof args,
                                    .m = 1,
                                    .a = projection == TJ_GATE_UP ? token : sample->hidden + choice * token_bytes,
                                    .a_global_scale = operands->a.global_scale ? &operands->a.global_scale : NULL,
                                    .b = elements,
                                    .b_scale = scales,
                                    .b_zero = b->zero_bytes ? zeros : NULL,
                                    .b_global_scale = b->global_scale ? &b->global_scale : NULL,
                                    .out = sample->expected[projection] + choice * tj_out_columns(&product)};
    const tilejit_status status = tilejit_reference_gemm(&gemm, &args);
    free(token);
    return status;
}

static tilejit_status judge(const char *what, tj_norms sums, double most, double *error) {
    *error = tj_relative_error(sums);
    if (*error <= most) return TILEJIT_OK;
    return TJ_FAIL(TILEJIT_ERROR_WRONG_RESULT, "the relative error of the %s is %.3g, and may be %.3g", what, *error,
                   most);
}

static tilejit_status compare(const check *sample, tj_result_reader read_output, void *source, double *error) {
    const tj_problem *layer = sample->layer;
    tj_norms hidden = {0}, out = {0};
    for (int64_t i = 0; i < sample->tokens * layer->top_k * tj_out_columns(layer); ++i)
        tj_add_to_norms(&hidden, tj_load_float(layer->a, sample->hidden + tj_row_bytes(layer->a, i)),
                        sample->expected[TJ_GATE_UP][i]);
    const tj_problem gate_up = product_of(sample, TJ_GATE_UP), down = product_of(sample, TJ_DOWN);
    TJ_TRY(judge("activations", hidden, tj_most_relative_error(&gate_up), error));

    const int64_t bytes = sample->operands->out_row_bytes;
    for (int64_t i = 0; i < sample->tokens; ++i) {
        TJ_TRY(read_output(source, token_of(sample, i) * bytes, bytes, sample->out));
        for (int64_t column = 0; column < layer->k; ++column) {
            double sum = 0;
            for (int64_t choice = i * layer->top_k; choice < (i + 1) * layer->top_k; ++choice)
                sum += (double)sample->weights[choice] * sample->expected[TJ_DOWN][choice * layer->k + column];
            tj_add_to_norms(&out, tj_load_float(layer->out, sample->out + tj_row_bytes(layer->out, column)), sum);
        }
    }
    /* The weighted sum is rounded once more. */
    return judge("outputs", out, tj_most_relative_error(&down) + tj_unit_roundoff(layer->out), error);
}

tilejit_status tj_layer_check(const tj_operands *operands, const tilejit_precision precisions[TJ_PROJECTION_COUNT],
                              tj_result_reader read_output, tj_result_reader read_workspace, void *source,
                              double *error) {
    const tj_problem *layer = &operands->problem;
    const int64_t tokens = tj_min(layer->m, tj_max(tj_ceil_div(TJ_SAMPLED_OUTPUTS, layer->k), 2));
    const size_t choices = (size_t)(tokens * layer->top_k);
    check sample = {
        operands,
        layer,
        precisions,
        tokens,
        .ids = calloc(choices, sizeof(int32_t)),
        .weights = calloc(choices, sizeof(float)),
        .hidden = calloc(choices, (size_t)hidden_bytes(layer)),
        .expected = {calloc(choices, (size_t)tj_out_columns(layer) * sizeof(float)),
                     calloc(choices, (size_t)layer->k * sizeof(float))},
        .out = malloc((size_t)operands->out_row_bytes),
    };
    void *const owned[] = {
        sample.ids, sample.weights, sample.hidden, sample.expected[TJ_GATE_UP], sample.expected[TJ_DOWN], sample.out};
    tilejit_status status = TILEJIT_OK;
    for (int i = 0; i < TJ_COUNT(owned); ++i)
        if (!owned[i]) status = TJ_OUT_OF_MEMORY();
    if (status == TILEJIT_OK) status = read_hidden(&sample, read_workspace, source);
    if (status == TILEJIT_OK) status = tj_parallel_for((int64_t)choices * TJ_PROJECTION_COUNT, 0, expect_row, &sample);
    if (status == TILEJIT_OK) status = compare(&sample, read_output, source, error);
    for (int i = 0; i < TJ_COUNT(owned); ++i) free(owned[i]);
    return status;
}

#include "format/epilogues.h"

#include <math.h>

/* Unlike fmin and fmax, keeps a NaN. */
static double clamp(double value, double low, double high) {
    if (value < low) return low;
    return value > high ? high : value;
}

static double sigmoid(double value) { return 1 / (1 + exp(-value)); }

static double swiglu(double gate, double up, tj_limits limits, double error) {
    (void)limits;
    return gate * (sigmoid(gate) + error) * up;
}

static double swiglu_clamped(double gate, double up, tj_limits limits, double error) {
    return swiglu(clamp(gate, -INFINITY, limits.gate), clamp(up, -limits.up, limits.up), limits, error);
}

static double swiglu_oss(double gate, double up, tj_limits limits, double error) {
    (void)limits;
    const double limit = 7, slope = 1.702;
    gate = clamp(gate, -INFINITY, limit);
    return gate * (sigmoid(slope * gate) + error) * (clamp(up, -limit, limit) + 1);
}

static double soft_limit(double value, double limit, double error) {
    return limit * tanh(value / limit) * (1 + 2 * error);
}

static double situ(double gate, double up, tj_limits limits, double error) {
    return soft_limit(gate, limits.gate, error) * (sigmoid(gate) + error) * soft_limit(up, limits.up, error);
}

static double geglu(double gate, double up, tj_limits limits, double error) {
    (void)limits;
    const double inner = sqrt(2 / M_PI) * (gate + 0.044715 * gate * gate * gate);
    return gate * (sigmoid(2 * inner) + error) * up; /* σ(2x) is (1 + tanh x) / 2 */
}

static double relu2(double gate, double up, tj_limits limits, double error) {
    (void)up, (void)limits, (void)error;
    return gate < 0 ? 0 : gate * gate;
}

const tj_epilogue tj_epilogues[TJ_EPILOGUE_COUNT] = {
    [TILEJIT_EPILOGUE_NONE] = {"none", "NoEpilogue", TILEJIT_UNGATED, .activate = NULL},
    [TILEJIT_EPILOGUE_SWIGLU] = {"swiglu", "Swiglu", TILEJIT_GATED_HALVES, .activate = swiglu},
    [TILEJIT_EPILOGUE_SWIGLU_OSS] = {"swiglu-oss", "SwigluOss", TILEJIT_GATED_INTERLEAVED, .activate = swiglu_oss},
    [TILEJIT_EPILOGUE_SWIGLU_CLAMPED] = {"swiglu-clamped", "SwigluClamped", TILEJIT_GATED_HALVES,
                                         .activate = swiglu_clamped, .limits = {10, 10}},
    [TILEJIT_EPILOGUE_SWIGLU_OSS_HALVES] = {"swiglu-oss-halves", "SwigluOssHalves", TILEJIT_GATED_HALVES,
                                            .activate = swiglu_oss},
    [TILEJIT_EPILOGUE_SITU] = {"situ", "Situ", TILEJIT_GATED_HALVES, .activate = situ, .limits = {4, 25}},
    [TILEJIT_EPILOGUE_GEGLU] = {"geglu", "Geglu", TILEJIT_GATED_HALVES, .activate = geglu},
    [TILEJIT_EPILOGUE_RELU2] = {"relu2", "Relu2", TILEJIT_UNGATED, .activate = relu2},
};

int tj_rows_behind_output(tilejit_epilogue epilogue, int64_t n, int64_t column, int64_t rows[2]) {
    if (tj_epilogues[epilogue].gating == TILEJIT_GATED_INTERLEAVED) {
        rows[0] = 2 * column;
        rows[1] = 2 * column + 1;
    } else {
        rows[0] = column;
        rows[1] = n / 2 + column;
    }
    return tj_columns_per_output(epilogue);
}

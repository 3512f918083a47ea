/* The table of epilogues: what each takes of a product's columns, and its arithmetic on the CPU. */
#pragma once

#include <tilejit/tilejit.h>

#include <stdbool.h>

/* Run-time arguments of some activations. */
typedef struct tj_limits {
    float gate, up;
} tj_limits;

typedef struct tj_epilogue {
    const char *name, *device_type;
    tilejit_gating gating;
    /* One output. An ungated epilogue gets its column as `gate`, and ignores `up`. `error` is added to the sigmoid,
     * and is half of the share by which a tanh is off. NULL leaves the column as it is.
     *
     * The result is monotonic in up. In gate it turns at most once, between TJ_LOWEST_TURN and 0. */
    double (*activate)(double gate, double up, tj_limits limits, double error);
    tj_limits limits; /* the defaults; 0 if it takes none */
} tj_epilogue;

enum { TJ_EPILOGUE_COUNT = TILEJIT_EPILOGUE_RELU2 + 1, TJ_LOWEST_TURN = -2 };

extern const tj_epilogue tj_epilogues[TJ_EPILOGUE_COUNT];

static inline bool tj_is_gated(tilejit_epilogue epilogue) { return tj_epilogues[epilogue].gating != TILEJIT_UNGATED; }

/* The columns of the product, and so the rows of b, that make one column of the output. */
static inline int tj_columns_per_output(tilejit_epilogue epilogue) { return tj_is_gated(epilogue) ? 2 : 1; }

/* Those of `n` rows of b behind an output column: one, or the gate's and then up's. Returns how many. */
int tj_rows_behind_output(tilejit_epilogue epilogue, int64_t n, int64_t column, int64_t rows[2]);

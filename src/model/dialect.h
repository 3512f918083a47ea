/* Whether a layer's elements and scales are in a row of configs/dialects.json, and their form in its format. */
#pragma once

#include "model/checkpoint.h"
#include "model/operand.h"

/* The suffix of the scales that tell it from others: those of blocks or rows, else the global scale. */
const char *tj_dialect_scales(const json_t *dialect);

bool tj_dialect_fits(const json_t *dialect, const tj_tensor *elements, const tj_tensor *scales);

/* Appends the scales that the dialect would have for these elements, if it can have them, as "fp8-row: [64, 1]". */
void tj_dialect_expect(const json_t *dialect, const tj_tensor *elements, tj_buffer *text);

/* Gives elements and scales that fit, and are not packed integers, the types and shapes that products take. */
tilejit_status tj_dialect_read(tj_checkpoint *checkpoint, const json_t *dialect, tj_operand_tensors *weights);

/* Gives each of a matrix's `n` rows its own copy of the scales that `shared` rows have in common. */
tilejit_status tj_repeat_scale_rows(tj_checkpoint *checkpoint, int64_t n, int64_t shared, tj_tensor *scales);

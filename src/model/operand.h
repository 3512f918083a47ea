/* An operand of a product as tensors, and the checks on the scales of one that comes from a checkpoint. */
#pragma once

#include "format/epilogues.h"
#include "model/tensor.h"

enum { TJ_USUAL_ZERO_POINT = 8 }; /* of integer weights that have none of their own */

/* Its scales may be in any layout; a checkpoint's are in rows. */
typedef struct tj_operand_tensors {
    tilejit_format format; /* TILEJIT_NO_FORMAT where the tensors do not say */
    tj_tensor elements, scales, zeros, global_scale, bias;
    bool global_scale_divides;
} tj_operand_tensors;

/* The format with the same elements and scales, but no scale that several rows share. */
static inline tilejit_format tj_with_scales_for_each_row(tilejit_format format) {
    return tj_find_format(tj_formats[format].element, tj_formats[format].scale, 1, tj_formats[format].scale_k);
}

/* Refuses a scale that is NaN or infinite, and zeros that erase a whole matrix or the row that they scale. */
tilejit_status tj_operand_check_scales(const tj_operand_tensors *weights);

/* Fills in the multiplier of each row of each matrix. The tensor may hold one value, or one for each expert, for each
 * expert's gate and up, which `epilogue` places, or for each row. Each must be positive and finite, unless its rows
 * hold only zeros, as those of a pruned expert do. */
tilejit_status tj_operand_spread_global_scale(const tj_operand_tensors *weights, tilejit_epilogue epilogue,
                                              float *multipliers);

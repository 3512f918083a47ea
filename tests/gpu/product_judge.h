/* Judges what a product left in memory against the CPU reference. */
#pragma once

#include "product_data.h"
#include "support/buffer.h"

/* Writes `byte` over the outputs and the workspace of a copy of the image. */
void product_poison(const product_data *data, uint8_t *image, uint8_t byte);

/* The bytes that the two runs poison with. The first makes NaN of every output type. */
enum { FIRST_POISON = 0xFF, SECOND_POISON = 0x5A };

/* `first` and `second` are the image after each run, and are overwritten. Appends what is wrong, if anything: a changed
 * byte that is no output, outputs outside their bound, a large relative error, or bits that differ between the runs. */
void product_judge(const product_data *data, uint8_t *first, uint8_t *second, tj_buffer *faults);

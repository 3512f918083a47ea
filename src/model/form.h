/* How a layer is quantized, beyond its sizes. */
#pragma once

#include "format/formats.h"

/* What does not apply is zero, so equal forms have equal bytes. */
typedef struct tj_form {
    tilejit_format format;     /* of the weights; none for a layer that is not quantized */
    tilejit_format quantize_a; /* none for 16-bit inputs */
    int group_size, zeros;     /* for int4. The first may be TJ_WHOLE_ROW, and 0 is the default */
    tilejit_format scale_type; /* for int4; none for the model's type */
} tj_form;

/* How a model picks the scales of inputs that it quantizes to one format. Zero leaves every format its default. */
typedef struct tj_input_rule {
    tilejit_format inputs;
    tilejit_scale_rule rule;
} tj_input_rule;

static inline bool tj_same_form(tj_form a, tj_form b) { return memcmp(&a, &b, sizeof a) == 0; }

/* Of weights that only a word describes. As in Python, those with row scales take quantized inputs unless told not to.
 */
static inline tj_form tj_usual_form(tilejit_format format) {
    return (tj_form){.format = format, .quantize_a = tj_has_row_scales(format) ? format : TILEJIT_NO_FORMAT};
}

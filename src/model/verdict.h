/* From a config's description of an operand to a verdict, as scheme.h defines it. The caller owns each verdict. */
#pragma once

#include "model/form.h"
#include "model/json_file.h"

#define TJ_SCHEME_REMEDY "Give b=FORMAT, such as b=nvfp4, for the format that the weights will have."

tilejit_status tj_verdict_of_form(tj_form form, json_t **verdict);

/* It has no format unless the verdict is one that tilejit can run. */
tj_form tj_form_of_verdict(const json_t *verdict);

/* By a row of configs/schemes.json that has a `format`, and the `description` that it matched. Without a row it
 * is an error that quotes the description, which must have a parent. */
tilejit_status tj_verdict_of_row(const json_t *method, const json_t *row, const tj_json_section *description,
                                 json_t **verdict);

/* The first of the method's rows for this `role` whose `has` fits the description, or NULL. */
const json_t *tj_matching_row(const json_t *method, const char *role, json_t *description);

/* Keeps the latest error's message. */
tilejit_status tj_verdict_of_error(json_t **verdict);

/* On the operand that `owner` describes under `key`, by the `role` ("weights" or "activations") of the method's row.
 * An operand that is not described has no format. */
tilejit_status tj_verdict_of_operand(const json_t *method, const char *role, const tj_json_section *owner,
                                     const char *key, json_t **verdict);

/* Gives weights the quantize_a that follows from the format of their config's activations. Replaces `*verdict`. */
tilejit_status tj_verdict_add_inputs(tilejit_format activations, json_t **verdict);

/* Whether the layers are quantized, in a format that tilejit has or lacks. */
bool tj_verdict_quantizes(const json_t *verdict);

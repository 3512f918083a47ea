/* The wgmma tiles of a batch-invariant or a masked product: see one_method.h. */
#pragma once

#include "codegen/family_interface.h"

/* `tile` has all its defaults. */
bool tj_wgmma_check_one_method(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal);

/* Which pairs the wgmma family multiplies, and which of a tile's switches suit them. */
#pragma once

#include "codegen/family_interface.h"

/* The family's `reads` and `accepts`. */
bool tj_wgmma_reads(tilejit_format format);
bool tj_wgmma_accepts(const tj_problem *problem, const tj_gpu *gpu, tj_refusal *refusal);

/* `expand` comes first, since it changes the problem as multiplied. */
bool tj_wgmma_check_expand(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal);

/* The default of `arrange`. */
bool tj_wgmma_usually_arranges(const tj_problem *given, const tj_tile *tile);

/* Whether a tile may have `reorder`. */
bool tj_wgmma_can_reorder(const tj_problem *problem);

/* `arrange`, `reorder`, `gather`, and a BLOCK_N that must suit b's blocks. */
bool tj_wgmma_check_operands(const tj_problem *given, const tj_tile *tile, tj_refusal *refusal);

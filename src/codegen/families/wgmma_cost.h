/* The estimate of a wgmma tile's time. */
#pragma once

#include "codegen/family_interface.h"

/* The family's `cost`. */
double tj_wgmma_cost(const tj_costs *costs, const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile);

/* The estimate of a wgmma tile's time, and whether gathering tokens shortens it. */
#pragma once

#include "codegen/family_interface.h"

/* The family's `cost`. */
double tj_wgmma_cost(const tj_costs *costs, const tj_problem *given, const tj_gpu *gpu, const tj_tile *tile);

/* The family's `gathering_pays`. */
bool tj_wgmma_gathering_pays(const tj_problem *problem, const tj_tile *tile);

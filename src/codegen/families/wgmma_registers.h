/* Estimates of the registers that ptxas gives a wgmma tile. tests/unit/test_short_list.c finds where they are too low.
 * `problem` is the problem as multiplied. */
#pragma once

#include "codegen/family_interface.h"

bool tj_wgmma_check_registers(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal);

/* Sets what the producers give to the consumers, and whether those can hold the output's scales early. */
void tj_wgmma_share_registers(const tj_problem *problem, const tj_tile *tile, tj_resources *resources);

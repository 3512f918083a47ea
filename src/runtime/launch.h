/* What every execute does: check the plan and the workspace, and launch a kernel. */
#pragma once

#include "runtime/plan.h"

/* Checks that the plan is for `op`, covers `m` and has its workspace, and finds the recipe; NULL when m is 0.
 * A product that is given no workspace gets a recipe that needs none, if the plan has one. */
tilejit_status tj_execute_begin(const tilejit_plan *plan, tj_op op, int64_t m, const void *workspace,
                                size_t workspace_bytes, const tj_loaded_recipe **loaded);

/* Whether a call's workspace has even the part that it could do without. */
bool tj_is_whole_workspace(tj_workspace wanted, const void *workspace, size_t workspace_bytes);

/* Launches the kernel of one role in the context, which the caller has entered. From sm_90 on a kernel may start before
 * the one ahead of it ends, so each calls wait_for_earlier_kernels() before it touches memory. */
tilejit_status tj_launch(const tilejit_context *context, const tj_loaded_recipe *loaded, tj_role role, tj_grid grid,
                         void **parameters, void *stream);

#include "codegen/families/wgmma_one_method.h"

#include "codegen/families/wgmma_launch.h"
#include "codegen/families/wgmma_operands.h"
#include "codegen/families/wgmma_shape.h"
#include "codegen/one_method.h"
#include "format/rounding.h"

/* precision=fast then rounds at every M. */
static bool rounds(const tj_problem *problem) {
    return tj_is_fast(problem) && tj_groups_are_whole_steps(problem, STEP);
}

static bool check_switch(const tj_problem *problem, const tj_tile *tile, int key, bool wanted, tj_refusal *refusal) {
    if (tj_is_on(tj_tile_get(tile, key)) == wanted) return true;
    return tj_refuse(refusal, key, "%s fixes it for this problem. Use %s.", tj_one_method_key(problem),
                     wanted ? "true" : "false");
}

static bool check_passes(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!check_switch(problem, tile, TJ_KEY(fast), rounds(problem), refusal) ||
        !check_switch(problem, tile, TJ_KEY(expand), false, refusal))
        return false;
    /* Tokens are reordered alike with a pass and without. */
    if (tj_is_on(tile->reorder) && !problem->masked) return true;
    return check_switch(problem, tile, TJ_KEY(arrange), tj_wgmma_usually_arranges(problem, tile), refusal);
}

static bool check_order(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (teams(tile) > 1)
        return tj_refuse(refusal, TJ_KEY(warps), "with batch_invariant no teams divide K. Use %d.", tile->warps_n);
    const int scale_rows = tj_formats[problem->b].scale_rows;
    if (has_token_factors(problem) && scale_rows > 1 && !folds_weight_scales(problem, tile))
        return tj_refuse(refusal, TJ_KEY(block_n),
                         "with batch_invariant a tile lies in one block of b. Use %d or less.", scale_rows);
    const bool reorders = tj_wgmma_can_reorder(problem) && !problem->masked && !rounds(problem);
    return check_switch(problem, tile, TJ_KEY(stream_k), false, refusal) &&
           check_switch(problem, tile, TJ_KEY(reorder), reorders, refusal);
}

bool tj_wgmma_check_one_method(const tj_problem *problem, const tj_tile *tile, tj_refusal *refusal) {
    if (!tj_needs_one_method(problem)) return true;
    /* Most launches of a masked product find nothing to do, which only one wave of blocks does quickly. */
    if (problem->masked && !tj_wgmma_persists(tile))
        return tj_refuse(refusal, tile->split > 1 ? TJ_KEY(split) : TJ_KEY(warps),
                         "a masked product divides K only by stream_k. Leave it out.");
    return check_passes(problem, tile, refusal) && (!problem->batch_invariant || check_order(problem, tile, refusal));
}

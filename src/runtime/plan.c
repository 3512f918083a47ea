#include "runtime/plan.h"

#include "codegen/one_method.h"
#include "codegen/prepare.h"
#include "codegen/problem_keys.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/parallel.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The rungs' recipes, then the fallback's. */
static tj_loaded_recipe *recipe_at(tilejit_plan *plan, int64_t index) {
    return index < plan->count ? &plan->rungs[index].loaded : &plan->fallback;
}

static tilejit_status load(tilejit_context *context, tj_loaded_recipe *loaded, bool may_compile) {
    for (int role = 0; role < TJ_ROLE_COUNT; role++)
        if (tj_recipe_has(&loaded->recipe, role))
            TJ_TRY(tj_context_function(context, &loaded->recipe.kernels[role], may_compile, &loaded->functions[role]));
    return TILEJIT_OK;
}

static tilejit_status compile_recipe(void *plan, int64_t index) {
    return load(((tilejit_plan *)plan)->context, recipe_at(plan, index), true);
}

/* Adds to the message of a miss the `warm` command that would have prevented it. Passes any status on. */
static tilejit_status explain_miss(const tilejit_plan *plan, const tj_plan_request *request, tilejit_status status) {
    if (!tj_is_miss(status)) return status;
    tj_buffer words = {0};
    tj_problem named_by = request->layer ? *request->layer : plan->problem;
    if (named_by.op == TJ_OP_PREPARE) named_by.op = TJ_OP_GEMM;
    tj_problem_print(&named_by, &words);
    const tj_gpu *gpu = tj_context_gpu(plan->context);
    const tj_gpu *profile = NULL;
    tj_buffer cause = {0};
    tj_buffer_printf(&cause, "%s", tilejit_last_error());
    if (cause.size && cause.data[cause.size - 1] == '.') cause.data[--cause.size] = '\0';
    /* No option names a GPU without a profile, but `warm` takes the machine's own. */
    const bool named = tj_gpu_by_name(gpu->name, &profile) == TILEJIT_OK;
    if (named) tj_buffer_printf(&words, " --gpu %s", gpu->name);
    const int64_t cap = request->layer ? request->layer_max_workspace : request->max_workspace;
    if (cap) tj_buffer_printf(&words, " --max-workspace %" PRId64, cap);
    if (request->tile) tj_buffer_printf(&words, " --tile FILE");
    tj_set_error("%s. This would have covered it%s: tilejit warm %s", tj_buffer_text(&cause),
                 named ? "" : ", on a machine with this GPU", tj_buffer_text(&words));
    tj_buffer_free(&cause);
    tj_buffer_free(&words);
    return status;
}

/* Loads what is cached on this thread, and starts others only if something has to be compiled. */
static tilejit_status load_all(tilejit_plan *plan, const tj_plan_request *request) {
    const int count = plan->count + plan->has_fallback;
    tilejit_status status = TILEJIT_OK;
    for (int i = 0; i < count && status == TILEJIT_OK; i++) status = load(plan->context, recipe_at(plan, i), false);
    if (status == TILEJIT_ERROR_NOT_CACHED && request->effort != TILEJIT_EFFORT_CACHED_ONLY)
        status = tj_parallel_for(count, 0, compile_recipe, plan);
    return explain_miss(plan, request, status);
}

/* Gives a rung whose kernels are not cached the cheapest tile whose kernels are. */
static tilejit_status substitute(tilejit_plan *plan, const tj_plan_request *request, tj_plan_rung *rung) {
    const tj_gpu *gpu = tj_context_gpu(plan->context);
    tj_problem problem = plan->problem;
    problem.m_first = problem.m = rung->m_last;
    const int64_t most_rows = problem.masked ? plan->problem.m : rung->m_last; /* of the calls that launch it */
    tj_tiles ranked = {0};
    tilejit_status status = tj_rank_tiles(&problem, gpu, NULL, &ranked);
    if (status == TILEJIT_OK && plan->has_fallback && !tj_needs_one_method(&problem))
        status = tj_tiles_add(&ranked, &plan->fallback.recipe.tile);
    if (status == TILEJIT_OK) status = TILEJIT_ERROR_NOT_CACHED;
    for (int i = 0; i < ranked.count && status == TILEJIT_ERROR_NOT_CACHED; i++) {
        const int64_t workspace = tj_workspace_of(&problem, &ranked.tiles[i], most_rows).bytes;
        if (request->max_workspace && workspace > request->max_workspace) continue;
        rung->loaded.recipe = tj_recipe_make(&plan->problem, gpu, &ranked.tiles[i]);
        status = load(plan->context, &rung->loaded, false);
        if (status != TILEJIT_ERROR_NOT_CACHED || !request->gathers) continue;
        tj_gather_if_quicker(&problem, gpu, &ranked.tiles[i]);
        rung->loaded.recipe = tj_recipe_make(&plan->problem, gpu, &ranked.tiles[i]);
        status = load(plan->context, &rung->loaded, false);
    }
    tj_tiles_free(&ranked);
    return status;
}

/* Very few tokens can take the way of any number. */
static tilejit_status substitute_for_layer(tilejit_plan *plan, tj_plan_rung *rung) {
    const tj_tile none = tj_tile_unset();
    rung->loaded.recipe = tj_recipe_make(&plan->problem, tj_context_gpu(plan->context), &none);
    return load(plan->context, &rung->loaded, false);
}

static tilejit_status load_substitutes(tilejit_plan *plan, const tj_plan_request *request) {
    for (int i = 0; i < plan->count; i++) {
        tilejit_status status = load(plan->context, &plan->rungs[i].loaded, false);
        if (status == TILEJIT_ERROR_NOT_CACHED)
            status = plan->problem.op == TJ_OP_MOE ? substitute_for_layer(plan, &plan->rungs[i])
                                                   : substitute(plan, request, &plan->rungs[i]);
        TJ_TRY(status);
    }
    if (plan->has_fallback) {
        const tilejit_status status = load(plan->context, &plan->fallback, false);
        if (status != TILEJIT_ERROR_NOT_CACHED) TJ_TRY(status);
        plan->has_fallback = status == TILEJIT_OK;
        plan->fallback_missed = !plan->has_fallback;
    }
    return TILEJIT_OK;
}

/* When nothing can be compiled, a slower kernel is better than none. The warning, or the error if none is cached
 * either, is that of the first miss. */
static tilejit_status stand_in(tilejit_plan *plan, const tj_plan_request *request, tilejit_status miss) {
    tj_buffer cause = {0};
    tj_buffer_printf(&cause, "%s", tilejit_last_error());
    tilejit_status status = tj_buffer_status(&cause);
    if (status == TILEJIT_OK) status = load_substitutes(plan, request);
    if (status == TILEJIT_OK)
        tj_log(TILEJIT_LOG_WARN, "other kernels stand in for one that is missing: %s", cause.data);
    if (status == TILEJIT_ERROR_NOT_CACHED) status = TJ_FAIL(miss, "%s", cause.data);
    tj_buffer_free(&cause);
    return status;
}

static tilejit_status choose_recipes_for(tilejit_plan *plan, const tj_plan_request *request, const tj_gpu *gpu,
                                         const tj_records *records) {
    const tj_selector selector = {
        gpu, records, request->tile, request->origin, request->max_workspace, request->gathers};
    tj_selection selection;
    TJ_TRY(tj_select(&selector, &plan->problem, &selection));

    plan->rungs = calloc((size_t)selection.count, sizeof *plan->rungs);
    plan->count = plan->rungs ? selection.count : 0;
    for (int i = 0; i < plan->count; i++) {
        plan->rungs[i].m_last = selection.rungs[i].m_last;
        plan->rungs[i].loaded.recipe = tj_recipe_make(&plan->problem, gpu, &selection.rungs[i].tile);
    }
    plan->has_fallback = selection.has_fallback;
    if (plan->has_fallback) plan->fallback.recipe = tj_recipe_make(&plan->problem, gpu, &selection.fallback);
    tj_selection_free(&selection);
    return plan->rungs ? TILEJIT_OK : TJ_OUT_OF_MEMORY();
}

static tilejit_status choose_recipes(tilejit_plan *plan, const tj_plan_request *request) {
    const tj_records *records = tj_context_lock_records(plan->context);
    const tilejit_status status = choose_recipes_for(plan, request, tj_context_gpu(plan->context), records);
    tj_context_unlock_records(plan->context);
    return status;
}

/* A folder that was warmed for the GPU's former profile holds that profile's choices. The plan takes those if all are
 * cached. Otherwise it stays as it is, and so does the error of its own `miss`. */
static tilejit_status take_former_choices(tilejit_plan *plan, const tj_plan_request *request, tilejit_status miss) {
    const tj_gpu *former = tj_gpu_former(tj_context_gpu(plan->context));
    if (!former) return miss;
    tj_buffer cause = {0};
    tj_buffer_printf(&cause, "%s", tilejit_last_error());
    TJ_TRY(tj_buffer_status(&cause));

    tilejit_plan other = {.context = plan->context, .problem = plan->problem};
    tilejit_status status = choose_recipes_for(&other, request, former, tj_context_former_records(plan->context));
    if (status == TILEJIT_OK) status = load_all(&other, &(tj_plan_request){.effort = TILEJIT_EFFORT_CACHED_ONLY});
    if (status == TILEJIT_OK) {
        tj_log(TILEJIT_LOG_INFO, "using the kernels that were warmed for %s: %s", former->name, cause.data);
        free(plan->rungs);
        *plan = other;
    } else {
        free(other.rungs);
        if (tj_is_miss(status) || status == TILEJIT_ERROR_INVALID) status = TJ_FAIL(miss, "%s", cause.data);
    }
    tj_buffer_free(&cause);
    return status;
}

/* Which tiles need a workspace changes with the records and the cost model, and a caller who never gave one must go on.
 * This is the cheapest of the plan's recipes that such a call can run in place of a rung's. */
static const tj_loaded_recipe *without_workspace(tilejit_plan *plan, const tj_plan_rung *rung) {
    const tj_problem problem = tj_problem_at(&plan->problem, tj_min(rung->m_last, tj_ladder_top(&plan->problem)));
    if (!tj_workspace_of(&problem, &rung->loaded.recipe.tile, problem.m).required_bytes) return &rung->loaded;
    const tj_gpu *gpu = tj_context_gpu(plan->context);
    const tj_loaded_recipe *best = NULL;
    double least = INFINITY;
    for (int i = 0; i < plan->count + plan->has_fallback; i++) {
        tj_tile tile = recipe_at(plan, i)->recipe.tile;
        tile.stream_k = TJ_UNSET; /* which is how it runs then */
        if (tj_workspace_of(&problem, &tile, problem.m).bytes || !tj_tile_try(&problem, gpu, &tile)) continue;
        const double us = tj_tile_cost(&problem, gpu, &tile);
        if (us < least) {
            least = us;
            best = recipe_at(plan, i);
        }
    }
    return best;
}

static tilejit_status fill(tilejit_plan *plan, const tj_plan_request *request) {
    TJ_TRY(choose_recipes(plan, request));
    tilejit_status status = load_all(plan, request);
    if (tj_is_miss(status)) status = take_former_choices(plan, request, status);
    TJ_TRY(tj_is_miss(status) && !request->tile ? stand_in(plan, request, status) : status);

    /* A layer aligns the tokens of its products itself. */
    plan->asks_room_to_realign =
        tj_recipe_has(&plan->rungs[0].loaded.recipe, TJ_ROLE_REALIGN) && !request->layer && !request->max_workspace;
    int64_t workspace = 0;
    for (tj_plan_rung *rung = plan->rungs; rung < plan->rungs + plan->count; rung++) {
        rung->workspace_below = workspace;
        workspace = tj_max(workspace, tj_recipe_workspace(&plan->problem, &rung->loaded.recipe, rung->m_last));
        if (plan->problem.op == TJ_OP_GEMM) rung->without_workspace = without_workspace(plan, rung);
        tj_tile_print(&rung->loaded.recipe.tile, &rung->tile_text);
        TJ_TRY(tj_buffer_status(&rung->tile_text));
    }
    return TILEJIT_OK;
}

static tilejit_status fill_preparer(tilejit_plan *plan, const tj_plan_request *request) {
    plan->has_fallback = true;
    plan->fallback.recipe.kernels[TJ_ROLE_MAIN] = tj_prepare_kernel(tj_context_gpu(plan->context));
    return load_all(plan, &(tj_plan_request){.effort = request->effort});
}

/* NOLINTBEGIN(misc-no-recursion): the plans within an expert layer's hold none */

static tilejit_status fill_layer(tilejit_plan *plan, const tj_plan_request *request) {
    TJ_TRY(choose_recipes(plan, request));
    const tilejit_status status = load_all(plan, request);
    TJ_TRY(tj_is_miss(status) ? stand_in(plan, request, status) : status);
    tj_tile_print(&plan->rungs[0].loaded.recipe.tile, &plan->rungs[0].tile_text);
    TJ_TRY(tj_buffer_status(&plan->rungs[0].tile_text));

    tj_plan_request inner = *request;
    inner.layer = &plan->problem;
    inner.layer_max_workspace = request->max_workspace;
    inner.max_workspace = tj_projection_max_workspace(&plan->problem, request->max_workspace);
    for (tj_projection projection = 0; projection < TJ_PROJECTION_COUNT; projection++) {
        const tj_problem product = tj_projection_problem(&plan->problem, projection);
        inner.gathers = projection == TJ_GATE_UP;
        TJ_TRY(tj_projection_status(projection,
                                    tj_plan_create(plan->context, &product, &inner, &plan->projections[projection])));
    }
    return TILEJIT_OK;
}

tilejit_status tj_plan_create(tilejit_context *context, const tj_problem *problem, const tj_plan_request *request,
                              tilejit_plan **plan) {
    *plan = calloc(1, sizeof **plan);
    if (!*plan) return TJ_OUT_OF_MEMORY();
    (*plan)->context = context;
    (*plan)->problem = *problem;
    tilejit_status status = TILEJIT_OK;
    if (problem->op == TJ_OP_MOE)
        status = fill_layer(*plan, request);
    else if (problem->op == TJ_OP_PREPARE)
        status = fill_preparer(*plan, request);
    else
        status = fill(*plan, request);
    if (status != TILEJIT_OK) {
        tilejit_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}

void tilejit_plan_destroy(tilejit_plan *plan) {
    if (!plan) return;
    for (int i = 0; i < plan->count; i++) tj_buffer_free(&plan->rungs[i].tile_text);
    for (int i = 0; i < TJ_PROJECTION_COUNT; i++) tilejit_plan_destroy(plan->projections[i]);
    free(plan->rungs);
    free(plan);
}

const tj_plan_rung *tj_plan_rung_for(const tilejit_plan *plan, int64_t m) {
    if (!plan->count || m < plan->problem.m_first || m > plan->problem.m) return NULL;
    const tj_plan_rung *rung = plan->rungs;
    while (rung->m_last < m) rung++;
    return rung;
}

int64_t tj_projections_workspace(const tilejit_plan *plan, int64_t m) {
    if (plan->problem.op != TJ_OP_MOE) return 0;
    return tj_max((int64_t)tilejit_plan_workspace(plan->projections[TJ_GATE_UP], m * plan->problem.top_k),
                  (int64_t)tilejit_plan_workspace(plan->projections[TJ_DOWN], m * plan->problem.top_k));
}

int64_t tj_realigning_workspace(const tj_problem *problem, int64_t m) {
    int64_t bytes = 0;
    const bool fits = tj_multiply(m * problem->batch, tj_realigned_row_bytes(problem), &bytes);
    return fits ? tj_min(bytes, INT64_MAX / 4) : INT64_MAX / 4;
}

size_t tilejit_plan_workspace(const tilejit_plan *plan, int64_t m) {
    if (!plan || !plan->count || m <= 0) return 0;
    m = tj_max(tj_min(m, plan->problem.m), plan->problem.m_first);
    const tj_plan_rung *rung = tj_plan_rung_for(plan, m);
    int64_t own = tj_max(rung->workspace_below, tj_recipe_workspace(&plan->problem, &rung->loaded.recipe, m));
    /* A masked call launches the rungs below too. */
    for (const tj_plan_rung *below = plan->rungs; plan->problem.masked && below < rung; below++)
        own = tj_max(own, tj_recipe_workspace(&plan->problem, &below->loaded.recipe, m));
    if (plan->asks_room_to_realign) own += tj_realigning_workspace(&plan->problem, m);
    return (size_t)(own + tj_projections_workspace(plan, m));
}

const char *tilejit_plan_tile(const tilejit_plan *plan, int64_t m) {
    const tj_plan_rung *rung = plan ? tj_plan_rung_for(plan, m) : NULL;
    if (rung && plan->problem.op == TJ_OP_MOE && !tj_serves_few_tokens(&rung->loaded.recipe))
        return tilejit_plan_tile(plan->projections[TJ_GATE_UP], m * plan->problem.top_k);
    return rung ? tj_buffer_text(&rung->tile_text) : NULL;
}

/* NOLINTEND(misc-no-recursion) */

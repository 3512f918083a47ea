#include "runtime/select.h"

#include "codegen/few_tokens.h"
#include "codegen/one_method.h"
#include "support/array.h"
#include "support/embedded.h"
#include "support/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

/* ---- Ranking tiles ---- */

/* configs/tiles.yaml, which is parsed at its first use and then kept. */
static tilejit_status short_list(const tj_tiles **tiles) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static tj_tiles list;
    tilejit_status status = TILEJIT_OK;
    pthread_mutex_lock(&lock);
    if (!list.count) {
        const tj_embedded_file *file = tj_embedded_find("configs/tiles.yaml");
        status = tj_space_parse(file->path, file->text, file->size, &list);
        if (status != TILEJIT_OK) tj_tiles_free(&list);
    }
    pthread_mutex_unlock(&lock);
    *tiles = &list;
    return status;
}

static bool resolve_candidate(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile) {
    /* Such a problem fixes the size of a cluster, perhaps at one that is not listed. */
    if (problem->batch_invariant) tile->split = tile->split > 1 ? TJ_UNSET : 1;
    return tj_tile_try(problem, gpu, tile) && tj_takes_packed_operands(problem, tile);
}

/* The cost model's estimate. For a masked product it is a geometric mean over the range of counts. Below the last range
 * memory is the bound, and a tile that is too low for the counts reads the weights several times. */
static double price(const tj_problem *problem, const tj_gpu *gpu, const tj_tile *tile) {
    const double us = tj_tile_cost(problem, gpu, tile);
    if (!problem->masked) return us;
    const tj_masked_range range = tj_masked_range_of(problem->m);
    const tj_problem least = tj_problem_at(problem, range.least_priced),
                     most = tj_problem_at(problem, range.most_priced);
    const int64_t readings = range.last < TJ_MAX_DIMENSION ? tj_ceil_div(range.last, tile->block_m) : 1;
    return (double)readings * cbrt(tj_tile_cost(&least, gpu, tile) * us * tj_tile_cost(&most, gpu, tile));
}

typedef struct priced_tile {
    double us;
    tj_tile tile;
} priced_tile;

static int compare_priced(const void *first, const void *second) {
    const priced_tile *a = first, *b = second;
    if (a->us != b->us) return a->us < b->us ? -1 : 1;
    return memcmp(&a->tile, &b->tile, sizeof a->tile);
}

tilejit_status tj_rank_tiles(const tj_problem *problem, const tj_gpu *gpu, const tj_tiles *space, tj_tiles *ranked) {
    if (!space) TJ_TRY(short_list(&space));
    priced_tile *priced = calloc((size_t)space->count + 1, sizeof *priced);
    if (!priced) return TJ_OUT_OF_MEMORY();
    size_t count = 0;
    for (int i = 0; i < space->count; i++) {
        tj_tile tile = space->tiles[i];
        if (resolve_candidate(problem, gpu, &tile)) priced[count++] = (priced_tile){price(problem, gpu, &tile), tile};
    }
    qsort(priced, count, sizeof *priced, compare_priced);
    tilejit_status status = TILEJIT_OK;
    for (size_t i = 0; i < count && status == TILEJIT_OK; i++) {
        const bool is_repeat = i > 0 && compare_priced(&priced[i - 1], &priced[i]) == 0;
        if (!is_repeat) status = tj_tiles_add(ranked, &priced[i].tile);
    }
    free(priced);
    return status;
}

/* ---- The workspace ---- */

static bool is_under_cap(const tj_selector *selector, const tj_problem *problem, const tj_tile *tile, int64_t m) {
    return !selector->max_workspace || tj_workspace_of(problem, tile, m).bytes <= selector->max_workspace;
}

/* Unless it names such a tile, a server that only decodes never needs room for a copy of its weights. */
static bool fits_workspace(const tj_selector *selector, const tj_problem *problem, const tj_tile *tile, int64_t m) {
    enum { MOST_DECODING_ROWS = 256 };
    if (m <= MOST_DECODING_ROWS && tj_method_of(problem, tile).copies_b) return false;
    return is_under_cap(selector, problem, tile, m);
}

static tilejit_status refuse_workspace(const tj_selector *selector, int64_t m) {
    return TJ_INVALID("max_workspace: %" PRId64 " bytes are too few for m=%" PRId64 ". Raise it, or lower max_m.",
                      selector->max_workspace, m);
}

/* The most rows from range->m_first to range->m that the tile has workspace for. It has it for the first. */
static int64_t last_fitting(const tj_selector *selector, const tj_problem *range, const tj_tile *tile) {
    int64_t fitting = range->m_first, beyond = range->m + 1;
    while (beyond - fitting > 1) {
        const int64_t m = (fitting + beyond) / 2;
        if (fits_workspace(selector, range, tile, m))
            fitting = m;
        else
            beyond = m;
    }
    return fitting;
}

/* ---- The tile for one range of M ---- */

/* The short list's legal tiles, resolved. They are the same for every M but 1, so they are kept from range to range. */
typedef struct candidates {
    tj_tiles tiles;
    bool single_row;
} candidates;

static tilejit_status find_candidates(const tj_problem *problem, const tj_gpu *gpu, candidates *found) {
    if (found->tiles.count && found->single_row == (problem->m == 1)) return TILEJIT_OK;
    found->tiles.count = 0;
    found->single_row = problem->m == 1;
    const tj_tiles *list = NULL;
    TJ_TRY(short_list(&list));
    for (int i = 0; i < list->count; i++) {
        tj_tile tile = list->tiles[i];
        if (resolve_candidate(problem, gpu, &tile)) TJ_TRY(tj_tiles_add(&found->tiles, &tile));
    }
    return TILEJIT_OK;
}

/* The cheapest tile at problem->m that has workspace for `rows`. */
static tilejit_status cheapest(const tj_selector *selector, const tj_problem *problem, candidates *legal, int64_t rows,
                               tj_tile *best) {
    TJ_TRY(find_candidates(problem, selector->gpu, legal));
    double least = INFINITY;
    for (int i = 0; i < legal->tiles.count; i++) {
        const tj_tile *tile = &legal->tiles.tiles[i];
        const double us = price(problem, selector->gpu, tile);
        if (us < least && fits_workspace(selector, problem, tile, rows)) {
            least = us;
            *best = *tile;
        }
    }
    if (least < INFINITY) return TILEJIT_OK;
    if (!legal->tiles.count) {
        /* A tile that leaves out every key gets the refusal that is about the problem. */
        tj_tile any = tj_tile_unset();
        TJ_TRY(tj_tile_resolve(problem, selector->gpu, NULL, &any));
    }
    if (selector->max_workspace) return refuse_workspace(selector, rows);
    return TJ_FAIL(TILEJIT_ERROR_UNAVAILABLE, "no kernel for this problem fits %s", selector->gpu->arch);
}

/* Whether there is a record whose tile can serve `rows`. */
static bool recorded(const tj_selector *selector, const tj_problem *problem, bool exact_m, int64_t rows,
                     tj_tile *tile) {
    return selector->records && tj_records_find(selector->records, problem, selector->gpu, exact_m, tile) &&
           tj_takes_packed_operands(problem, tile) && fits_workspace(selector, problem, tile, rows);
}

/* Whether this very shape was tuned at some M of the ladder's range that ends at typical->m. */
static bool is_tuned(const tj_selector *selector, const tj_problem *typical) {
    tj_problem range = *typical;
    range.m_first = tj_ladder_first(range.m);
    return tj_records_next_m(selector->records, &range, selector->gpu) != 0;
}

/* A record for a like shape, or for full precision, which is as fast wherever rounding does not pay. But a problem
 * that needs one method cannot round at some M and not at others. */
static bool recorded_for_another(const tj_selector *selector, const tj_problem *typical, int64_t rows, tj_tile *tile) {
    if (recorded(selector, typical, false, rows, tile)) return true;
    if (tj_needs_one_method(typical)) return false;
    tj_problem full = *typical;
    full.precision = TILEJIT_PRECISION_FULL;
    return typical->precision != full.precision && recorded(selector, &full, false, rows, tile);
}

/* The tile for those M of a range that have no record of their own. */
static tilejit_status usual_tile(const tj_selector *selector, const tj_problem *typical, candidates *legal,
                                 int64_t rows, tj_tile *tile) {
    tj_tile on_record;
    if (!recorded_for_another(selector, typical, rows, &on_record))
        return cheapest(selector, typical, legal, rows, tile);
    if (is_tuned(selector, typical)) {
        *tile = on_record;
        return TILEJIT_OK;
    }
    /* Another shape's record may leave this one's last wave of tiles almost empty, so the cost model has a veto. */
    const double most_slowdown = 1.03;
    TJ_TRY(cheapest(selector, typical, legal, rows, tile));
    if (price(typical, selector->gpu, &on_record) <= most_slowdown * price(typical, selector->gpu, tile))
        *tile = on_record;
    return TILEJIT_OK;
}

/* ---- Rungs for all of M ---- */

/* Gives the tile every M up to m_last that has none yet. A last rung that has the same tile just grows. */
static tilejit_status add_rung(tj_selection *selection, int64_t m_last, const tj_tile *tile) {
    if (selection->count) {
        tj_rung *last = &selection->rungs[selection->count - 1];
        if (tj_same_tile(&last->tile, tile)) {
            last->m_last = m_last;
            return TILEJIT_OK;
        }
    }
    tj_rung *rungs = tj_reserve(selection->rungs, sizeof *rungs, selection->count + 1, &selection->capacity);
    if (!rungs) return TJ_OUT_OF_MEMORY();
    selection->rungs = rungs;
    rungs[selection->count++] = (tj_rung){m_last, *tile};
    return TILEJIT_OK;
}

/* Gives each M of the range that has a record its own tile, and the others the usual one. */
static tilejit_status add_rungs(const tj_selector *selector, tj_problem range, const tj_tile *usual,
                                tj_selection *selection) {
    while (range.m_first <= range.m) {
        const int64_t m = selector->records ? tj_records_next_m(selector->records, &range, selector->gpu) : 0;
        if (!m) return add_rung(selection, range.m, usual);
        if (m > range.m_first) TJ_TRY(add_rung(selection, m - 1, usual));
        const tj_problem exact = tj_problem_at(&range, m);
        tj_tile tile;
        if (!recorded(selector, &exact, true, m, &tile)) tile = *usual;
        TJ_TRY(add_rung(selection, m, &tile));
        range.m_first = m + 1;
    }
    return TILEJIT_OK;
}

/* The last of the rows that share a choice with `m`: those of the ladder's range, or of a part of it. With many rows,
 * which tile leaves the last wave fullest changes within a range, and so does the one that fits a group. Groups have
 * coarser parts, since their sizes are only known on average. A range that was tuned keeps its one tile. */
static int64_t last_of_choice(const tj_selector *selector, const tj_problem *problem, int64_t m) {
    enum { PARTS_TO_A_DOUBLING = 16, LEAST_PART = 32, GROUPED_PARTS_TO_A_DOUBLING = 4, LEAST_GROUPED_PART = 2048 };
    const tj_problem whole = tj_problem_at(problem, tj_ladder_last(m));
    if (problem->op != TJ_OP_GEMM || m > tj_ladder_top(problem)) return whole.m;
    if (selector->records && is_tuned(selector, &whole)) return whole.m;
    const int parts_to_a_doubling = problem->groups ? GROUPED_PARTS_TO_A_DOUBLING : PARTS_TO_A_DOUBLING;
    int64_t part = problem->groups ? LEAST_GROUPED_PART : LEAST_PART;
    while (2 * part * parts_to_a_doubling < m) part *= 2;
    return tj_min(tj_round_up(m, part), whole.m);
}

/* Covers a range from its m_first to the end of its choice, or of the best tile's workspace if that comes first, and
 * shortens it to that. The choice does not depend on how many of its rows a plan asks for. */
static tilejit_status select_start(const tj_selector *selector, tj_problem *range, candidates *legal,
                                   tj_selection *selection) {
    const int64_t first = range->m_first, last = last_of_choice(selector, range, first);
    const tj_problem typical = tj_problem_at(range, tj_min(last, tj_ladder_top(range)));
    tj_tile usual = tj_tile_unset();
    TJ_TRY(usual_tile(selector, &typical, legal, first, &usual));
    range->m = tj_min(range->m, last);
    range->m = last_fitting(selector, range, &usual);
    return add_rungs(selector, *range, &usual, selection);
}

static tilejit_status select_by_ranges(const tj_selector *selector, const tj_problem *problem, int64_t last,
                                       tj_selection *selection) {
    candidates legal = {0};
    tilejit_status status = TILEJIT_OK;
    int64_t next = tj_max(problem->m_first, 1);
    while (next <= last && status == TILEJIT_OK) {
        tj_problem range = *problem;
        range.m_first = next;
        range.m = last;
        status = select_start(selector, &range, &legal, selection);
        next = range.m + 1;
    }
    tj_tiles_free(&legal.tiles);
    return status;
}

/* Only the device knows the counts of masked matrices, so a call launches the rung of each mean count that its m
 * allows. */
static tilejit_status select_for_masked(const tj_selector *selector, const tj_problem *problem, int64_t last,
                                        tj_selection *selection) {
    candidates legal = {0};
    tilejit_status status = TILEJIT_OK;
    for (int64_t mean = 1; mean <= last && status == TILEJIT_OK; mean = tj_masked_range_of(mean).last + 1) {
        const tj_masked_range range = tj_masked_range_of(mean);
        const tj_problem typical = tj_problem_at(problem, range.typical);
        tj_tile tile = tj_tile_unset();
        status = usual_tile(selector, &typical, &legal, last, &tile);
        if (status == TILEJIT_OK) status = add_rung(selection, tj_min(range.last, last), &tile);
    }
    tj_tiles_free(&legal.tiles);
    return status;
}

static tilejit_status select_one(const tj_selector *selector, const tj_problem *problem, tj_tile tile, int64_t last,
                                 tj_selection *selection) {
    if (!is_under_cap(selector, problem, &tile, last)) return refuse_workspace(selector, last);
    return add_rung(selection, last, &tile);
}

static tilejit_status select_for_layer(const tj_selector *selector, const tj_problem *layer, int64_t last,
                                       tj_selection *selection) {
    const int64_t few = selector->tile ? 0 : tj_min(tj_few_tokens(layer, selector->gpu), last);
    if (few >= tj_max(layer->m_first, 1)) TJ_TRY(select_one(selector, layer, tj_few_tokens_tile(), few, selection));
    return few < last ? select_one(selector, layer, tj_tile_unset(), last, selection) : TILEJIT_OK;
}

void tj_gather_if_quicker(const tj_problem *problem, const tj_gpu *gpu, tj_tile *tile) {
    const tj_family *family = tj_family_of(tile);
    if (!family->gathering_pays || !family->gathering_pays(problem, tile)) return;
    tj_tile gathering = *tile;
    gathering.gather = true;
    if (tj_tile_try(problem, gpu, &gathering)) *tile = gathering;
}

static tilejit_status select_all(const tj_selector *selector, const tj_problem *problem, tj_selection *selection) {
    const int64_t last = tj_max(problem->m, 1);
    if (problem->op == TJ_OP_MOE) return select_for_layer(selector, problem, last, selection);
    if (selector->tile) {
        tj_tile tile = *selector->tile;
        TJ_TRY(tj_tile_resolve(problem, selector->gpu, selector->origin, &tile));
        return select_one(selector, problem, tile, last, selection);
    }

    TJ_TRY((problem->masked ? select_for_masked : select_by_ranges)(selector, problem, last, selection));
    for (int i = 0; selector->gathers && i < selection->count; i++)
        tj_gather_if_quicker(problem, selector->gpu, &selection->rungs[i].tile);
    if (tj_is_quantizer(problem)) return TILEJIT_OK; /* it takes any pointer itself */
    if (problem->batch_invariant) return TILEJIT_OK; /* another family would give other bits */

    /* One fallback serves every shape. */
    tj_problem unmasked = *problem;
    unmasked.masked = false;
    selection->has_fallback = true;
    selection->fallback = tj_tile_unset();
    selection->fallback.kernel = TJ_GENERAL_FAMILY;
    return tj_tile_resolve(&unmasked, selector->gpu, NULL, &selection->fallback);
}

tilejit_status tj_select(const tj_selector *selector, const tj_problem *problem, tj_selection *selection) {
    *selection = (tj_selection){0};
    const tilejit_status status = select_all(selector, problem, selection);
    if (status != TILEJIT_OK) tj_selection_free(selection);
    return status;
}

void tj_selection_free(tj_selection *selection) {
    free(selection->rungs);
    *selection = (tj_selection){0};
}

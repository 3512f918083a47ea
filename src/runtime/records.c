#include "runtime/records.h"

#include <stdlib.h>
#include <string.h>

/* Sorted by compare(), so all that one look-up may use is a run that two binary searches find. */
struct tj_records {
    tj_record *sorted;
    int count;
    tj_records *behind;
};

static const int64_t ladder[] = {
    1,    4,    8,    16,   24,   32,   48,   64,    96,    128,   160,    192,    256,
    320,  384,  480,  512,  640,  768,  896,  1024,  1280,  1536,  1792,   2048,   2304,
    2560, 3072, 3584, 4096, 5120, 6144, 8192, 16384, 32768, 65536, 131072, 262144, TJ_MAX_DIMENSION};

static int rung_of(int64_t m) {
    int rung = 0;
    while (rung < TJ_COUNT(ladder) - 1 && ladder[rung] < m) rung++;
    return rung;
}

int64_t tj_ladder_first(int64_t m) { return rung_of(m) ? ladder[rung_of(m) - 1] + 1 : 1; }
int64_t tj_ladder_last(int64_t m) { return ladder[rung_of(m)]; }

int64_t tj_ladder_top(const tj_problem *problem) {
    const int64_t groups = problem->op == TJ_OP_GEMM ? problem->groups : 0;
    return tj_ladder_last(tj_min(tj_max(1024 * groups, 8192), ladder[TJ_COUNT(ladder) - 2]));
}

tj_masked_range tj_masked_range_of(int64_t mean) {
    /* Counts scatter around their mean, so each range ends a little below the height of a tile. */
    static const tj_masked_range ranges[] = {
        {28, 2, 16, 24}, {56, 32, 48, 48}, {88, 60, 64, 80}, {TJ_MAX_DIMENSION, 96, 128, 1024}};
    int i = 0;
    while (i < TJ_COUNT(ranges) - 1 && ranges[i].last < mean) i++;
    return ranges[i];
}

static tj_problem with_shape(const tj_problem *problem, int64_t m, int64_t n, int64_t k) {
    tj_problem shaped = *problem;
    shaped.m_first = shaped.m = m;
    shaped.n = n;
    shaped.k = k;
    shaped.residual = false; /* it does not change which tile is best */
    shaped.original_scales = TILEJIT_SCALES_ROWS;
    shaped.original_layout = TILEJIT_WEIGHTS_NK;
    return shaped;
}

static int order_of(int64_t a, int64_t b) { return (a > b) - (a < b); }

/* By GPU, then all of the problem but its shape, then the ladder's range, N, K and M. */
static int compare(const tj_record *record, const char *gpu, const tj_problem *problem) {
    const tj_problem *own = &record->problem;
    const tj_problem own_kind = with_shape(own, 0, 0, 0), kind = with_shape(problem, 0, 0, 0);
    int order = strcmp(record->gpu, gpu);
    if (!order) order = memcmp(&own_kind, &kind, sizeof kind);
    if (!order) order = order_of(rung_of(own->m), rung_of(problem->m));
    if (!order) order = order_of(own->n, problem->n);
    if (!order) order = order_of(own->k, problem->k);
    return order ? order : order_of(own->m, problem->m);
}

/* The index of the first record that does not come before this problem. */
static int search(const tj_records *records, const char *gpu, const tj_problem *problem) {
    int low = 0, high = records->count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (compare(&records->sorted[middle], gpu, problem) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

tilejit_status tj_records_create(tj_records *behind, tj_records **records) {
    *records = calloc(1, sizeof **records);
    if (!*records) {
        tj_records_free(behind);
        return TJ_OUT_OF_MEMORY();
    }
    (*records)->behind = behind;
    return TILEJIT_OK;
}

void tj_records_free(tj_records *records) {
    while (records) {
        tj_records *behind = records->behind;
        free(records->sorted);
        free(records);
        records = behind;
    }
}

const tj_record *tj_records_list(const tj_records *records, int *count) {
    *count = records->count;
    return records->sorted;
}

static bool replaces(const tj_record *later, const tj_record *earlier, tj_keep keep) {
    if (keep == TJ_KEEP_LATEST) return true;
    if (later->us <= 0 || earlier->us <= 0) return later->us > 0;
    if (later->kernels && earlier->kernels && later->kernels != earlier->kernels)
        return later->kernels > earlier->kernels;
    return later->us < earlier->us;
}

/* Of two indexes into `records`; equal records stay in the order given. */
static int compare_indexes(const void *a, const void *b, void *records) {
    const int i = *(const int *)a, j = *(const int *)b;
    const tj_record *all = records;
    const int order = compare(&all[i], all[j].gpu, &all[j].problem);
    return order ? order : i - j;
}

tilejit_status tj_records_add(tj_records *records, const tj_record *added, int count, tj_keep keep) {
    if (!count) return TILEJIT_OK;
    if (count > TJ_MAX_RECORDS - records->count)
        return TJ_INVALID("more than the limit of %d tuning records.", TJ_MAX_RECORDS);
    int *order = calloc((size_t)count, sizeof *order);
    tj_record *merged = calloc((size_t)records->count + (size_t)count, sizeof *merged);
    if (!order || !merged) {
        free(order);
        free(merged);
        return TJ_OUT_OF_MEMORY();
    }
    for (int i = 0; i < count; i++) order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, compare_indexes, (void *)added);

    int kept = 0, old = 0;
    for (int i = 0; i < count; i++) {
        const tj_record *next = &added[order[i]];
        while (old < records->count && compare(&records->sorted[old], next->gpu, &next->problem) <= 0)
            merged[kept++] = records->sorted[old++];
        if (!kept || compare(&merged[kept - 1], next->gpu, &next->problem) != 0)
            merged[kept++] = *next;
        else if (replaces(next, &merged[kept - 1], keep))
            merged[kept - 1] = *next;
    }
    while (old < records->count) merged[kept++] = records->sorted[old++];
    free(order);
    free(records->sorted);
    records->sorted = merged;
    records->count = kept;
    return TILEJIT_OK;
}

bool tj_record_serves(const tj_record *record, const tj_gpu *gpu) {
    return !record->gpu[0] || strcmp(record->gpu, gpu->name) == 0;
}

tilejit_status tj_records_adopt(tj_records *records, const tj_records *from, const tj_gpu *owner, const tj_gpu *gpu) {
    tj_record *adopted = calloc((size_t)from->count + 1, sizeof *adopted);
    if (!adopted) return TJ_OUT_OF_MEMORY();
    int count = 0;
    for (int i = 0; i < from->count; i++) {
        if (!tj_record_serves(&from->sorted[i], owner)) continue;
        adopted[count] = from->sorted[i];
        memcpy(adopted[count].gpu, gpu->name, sizeof gpu->name);
        count++;
    }
    const tilejit_status status = tj_records_add(records, adopted, count, TJ_KEEP_LATEST);
    free(adopted);
    return status;
}

/* A GPU's own records come before those for any GPU. */
enum { OWNERS = 2 };
static const char *owner(const tj_gpu *gpu, int which) { return which ? "" : gpu->name; }

const tj_record *tj_records_get(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu) {
    for (; records; records = records->behind)
        for (int which = 0; which < OWNERS; which++) {
            const int i = search(records, owner(gpu, which), problem);
            if (i < records->count && compare(&records->sorted[i], owner(gpu, which), problem) == 0)
                return &records->sorted[i];
        }
    return NULL;
}

/* Shapes from `least` to `most` in each of M, N and K. Both Ms lie in one range of the ladder. */
typedef struct window {
    tj_problem least, most;
} window;

typedef struct run {
    int first, end;
} run;

/* Holds every record within the window; if N varies there, also some whose K or M is outside it. */
static run run_of(const tj_records *records, const char *gpu, const window *shapes) {
    run found = {search(records, gpu, &shapes->least), search(records, gpu, &shapes->most)};
    if (found.end < records->count && compare(&records->sorted[found.end], gpu, &shapes->most) == 0) found.end++;
    return found;
}

static double ratio(int64_t a, int64_t b) { return a == b ? 1 : (double)tj_max(a, b) / (double)tj_min(a, b); }

/* One look-up within one window, and its best answer so far. */
typedef struct look_up {
    const tj_problem *problem;
    const tj_gpu *gpu;
    const window *shapes;
    const tj_record *best;
    double distance;
    tj_tile tile;
} look_up;

/* Ties in N and K go to the largest M, which does not depend on the M that was asked for. */
static void consider(look_up *q, const tj_record *record) {
    const tj_problem *own = &record->problem;
    if (own->k < q->shapes->least.k || own->k > q->shapes->most.k) return;
    const double distance = ratio(own->n, q->problem->n) * ratio(own->k, q->problem->k);
    if (q->best && (distance > q->distance || (distance == q->distance && own->m <= q->best->problem.m))) return;

    /* The tile must be legal for every M of the window. The open range has no last M, so the record's stands in. */
    tj_problem span = *q->problem;
    span.m_first = q->shapes->least.m;
    span.m = q->shapes->most.m == TJ_MAX_DIMENSION ? own->m : q->shapes->most.m;
    tj_tile tile = record->tile;
    if (!tj_tile_try(&span, q->gpu, &tile)) return;
    q->best = record;
    q->distance = distance;
    q->tile = tile;
}

/* Walks away from the problem's N in each direction, until N alone is further off than the best record. */
static void search_nearest(look_up *q, const tj_records *records, const char *gpu) {
    const tj_problem centre = with_shape(q->problem, q->shapes->least.m, q->problem->n, q->problem->k);
    const run candidates = run_of(records, gpu, q->shapes);
    const int middle = search(records, gpu, &centre);
    for (int step = 1; step >= -1; step -= 2)
        for (int i = step > 0 ? middle : middle - 1; i >= candidates.first && i < candidates.end; i += step) {
            if (q->best && ratio(records->sorted[i].problem.n, centre.n) > q->distance) break;
            consider(q, &records->sorted[i]);
        }
}

bool tj_records_find(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu, bool exact_m,
                     tj_tile *tile) {
    const int64_t m = problem->m, n = problem->n, k = problem->k;
    const int64_t first = tj_ladder_first(m), last = tj_ladder_last(m);
    const window windows[] = {
        {with_shape(problem, m, n, k), with_shape(problem, m, n, k)},
        {with_shape(problem, first, n, k), with_shape(problem, last, n, k)},
        {with_shape(problem, first, tj_ceil_div(n, 2), tj_ceil_div(k, 2)), with_shape(problem, last, 2 * n, 2 * k)},
    };
    for (int i = exact_m ? 0 : 1; i < TJ_COUNT(windows); i++)
        for (const tj_records *set = records; set; set = set->behind) {
            look_up q = {.problem = problem, .gpu = gpu, .shapes = &windows[i]};
            for (int which = 0; which < OWNERS; which++) search_nearest(&q, set, owner(gpu, which));
            if (!q.best) continue;
            *tile = q.tile;
            return true;
        }
    return false;
}

int64_t tj_records_next_m(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu) {
    for (int64_t m = tj_max(problem->m_first, 1); m <= problem->m; m = tj_ladder_last(m) + 1) {
        const window shapes = {with_shape(problem, m, problem->n, problem->k),
                               with_shape(problem, tj_min(tj_ladder_last(m), problem->m), problem->n, problem->k)};
        int64_t least = INT64_MAX;
        for (const tj_records *set = records; set; set = set->behind)
            for (int which = 0; which < OWNERS; which++) {
                const run found = run_of(set, owner(gpu, which), &shapes);
                if (found.first < found.end) least = tj_min(least, set->sorted[found.first].problem.m);
            }
        if (least != INT64_MAX) return least;
    }
    return 0;
}

/* Tuning records: the tile that won for a problem on a GPU. */
#pragma once

#include "codegen/family.h"

/* Raise this when a change to the kernels makes older times incomparable. */
enum { TJ_KERNELS_VERSION = 3 };

enum { TJ_MAX_RECORDS = 100000 };

/* The ranges of M that share a tile are one fixed ladder. These give the ends of the range that holds `m`; the last
 * range ends at TJ_MAX_DIMENSION. */
int64_t tj_ladder_first(int64_t m);
int64_t tj_ladder_last(int64_t m);

/* The ranges past this M all take its tile, so what is warmed up to here covers every M. Groups reach further, since
 * each has only a share of the rows. */
int64_t tj_ladder_top(const tj_problem *problem);

/* A masked product has few ranges, of mean counts, since a call launches the tile of each and all take a little time.
 * A range's record is that for its `typical` count. The cost model weighs a tile at `least_priced` and `most_priced`
 * too, which favours those that shrink. */
typedef struct tj_masked_range {
    int64_t last, least_priced, typical, most_priced;
} tj_masked_range;

tj_masked_range tj_masked_range_of(int64_t mean);

/* The M to tune at, so that calls of `m` rows find the record. */
static inline int64_t tj_recorded_m(const tj_problem *problem, int64_t m) {
    return problem->masked ? tj_masked_range_of(m).typical : m;
}

typedef struct tj_record {
    tj_problem problem; /* of one M */
    tj_tile tile;
    int kernels;       /* the version of the kernels that were timed; 0 if unknown */
    char gpu[16];      /* a profile's name; empty for any GPU */
    double us;         /* 0 if not measured */
    double default_us; /* of the untuned choice, in the same run; 0 if not measured */
} tj_record;

bool tj_record_serves(const tj_record *record, const tj_gpu *gpu);

/* A set with one record for each problem and GPU, which may stand in front of other sets. */
typedef struct tj_records tj_records;

/* Which of two records for one problem and GPU stays. */
typedef enum tj_keep {
    TJ_KEEP_FASTER, /* of the newer kernels, if they differ; a measured one before one that is not */
    TJ_KEEP_LATEST
} tj_keep;

/* An empty set in front of `behind`, which may be NULL. It owns `behind` from then on, even if this fails. */
tilejit_status tj_records_create(tj_records *behind, tj_records **records);
void tj_records_free(tj_records *records);

/* Adds to the front set. */
tilejit_status tj_records_add(tj_records *records, const tj_record *added, int count, tj_keep keep);

/* Adds those of `from`'s front set that serve `owner`, as records of `gpu`. They replace any for the same problems. */
tilejit_status tj_records_adopt(tj_records *records, const tj_records *from, const tj_gpu *owner, const tj_gpu *gpu);

/* The front set's records, in a fixed order. Valid until it changes. */
const tj_record *tj_records_list(const tj_records *records, int *count);

/* The record of exactly this problem and GPU, legal or not, from the first set that has one; else NULL. */
const tj_record *tj_records_get(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu);

/* The resolved tile of the best record for problem->m whose tile is legal. In order: the exact (M, N, K); the ladder's
 * range that holds M, at the same N and K; the nearest shape in that range with N and K within a factor of two.
 * At each of the three, a set in front comes first. `records` may be NULL.
 * With `exact_m` false the first is skipped, and the answer holds for all of that range. */
bool tj_records_find(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu, bool exact_m,
                     tj_tile *tile);

/* The smallest M from problem->m_first to problem->m that has a record at this N and K, or 0. */
int64_t tj_records_next_m(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu);

/* Tuning records: the tile that won for a problem on a GPU. */
#pragma once

#include "codegen/family.h"

/* The ranges of M that share a tile are one fixed ladder. These give the ends of the range that holds `m`; the last
 * range ends at TJ_MAX_DIMENSION. */
int64_t tj_ladder_first(int64_t m);
int64_t tj_ladder_last(int64_t m);

typedef struct tj_record {
    tj_problem problem; /* of one M */
    tj_tile tile;
    char gpu[16]; /* a profile's name; empty for any GPU */
    double us;    /* 0 if not measured */
    int kernels;  /* the version of the kernels that were timed; 0 if unknown */
} tj_record;

typedef struct tj_records tj_records;

/* The resolved tile of the best record for problem->m whose tile is legal. In order: the exact (M, N, K); the ladder's
 * range that holds M, at the same N and K; the nearest shape in that range with N and K within a factor of two.
 * With `exact_m` false the first is skipped, and the answer holds for all of that range. */
bool tj_records_find(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu, bool exact_m,
                     tj_tile *tile);

/* The smallest M from problem->m_first to problem->m that has a record at this N and K, or 0. */
int64_t tj_records_next_m(const tj_records *records, const tj_problem *problem, const tj_gpu *gpu);

/* The parts of the cost model that the families of products share. */
#pragma once

#include "codegen/family_interface.h"

/* The weights that an SM has decoded when each of its 4 schedulers has done a word: 8 in each of 32 lanes. */
enum { TJ_WEIGHTS_PER_SM_WORD = 4 * 32 * 8 };

/* How a product divides into blocks. With groups, rows are taken to fall at random. */
typedef struct tj_product_work {
    double k;                 /* of one block, in whole steps */
    double tokens;            /* of a typical tile */
    double tiles_to_a_matrix; /* along M, in the mean of those that have rows */
    double turns;             /* blocks that the busiest SM runs */
    double mean_turns;        /* and the average SM */
    double waves;             /* the same, counting those that it runs together as one */
    double scheduler_warps;   /* computing warps that each of its schedulers has to choose from */
    double memory_us;         /* to move each operand once */
    double launch_us;         /* that no tile can change */
    bool starts_early;        /* the blocks fit beside those of a call like it, and so start before that ends */
} tj_product_work;

tj_product_work tj_product_work_of(const tj_costs *costs, const tj_problem *problem, const tj_gpu *gpu,
                                   const tj_tile *tile, tj_method method);

/* The larger of two overlapping times, and more where they are close. */
double tj_overlapped(double a, double b);

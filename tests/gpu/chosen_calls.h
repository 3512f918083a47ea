/* Calls that a test chooses, where test_products.c draws them: a problem in words, and values set by hand. */
#pragma once

#include "product_run.h"

/* A NULL folder is the usual cache. */
tilejit_context *create_context(const char *cache_dir);

tilejit_plan *plan_for(tilejit_context *context, const tj_problem *problem, tilejit_effort effort);

/* Typical values, aligned. */
product_spec typical_call(const tilejit_plan *plan, int64_t m);

typedef struct chosen_calls {
    const char *problems[8]; /* ended by NULL */
    /* Sets values in a typical call's image. It returns false to get another draw, with other optional arguments. */
    bool (*adjust)(product_data *data);
    product_launcher launch; /* is given a product_call */
    bool short_list;         /* its tiles too, up to $TILEJIT_TEST_COUNT to a family */
} chosen_calls;

typedef struct product_call {
    const tilejit_plan *plan;
    const product_data *data;
} product_call;

/* Runs each problem, or only number $TILEJIT_TEST_ONLY, under the default tile of each family that takes it. With
 * precision=fast, only tiles that round take it. */
void assert_calls_pass(const chosen_calls *calls);

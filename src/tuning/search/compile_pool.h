/* Kernels compiled in the background on all cores: in the order asked for, and each only once. */
#pragma once

#include "codegen/recipe.h"

/* Leaves the kernel where a worker finds it, and says which TJ_FLAW_* it has. */
typedef tilejit_status (*tj_compiler)(const void *user, const tj_kernel *kernel, unsigned *flaws);

/* The tj_compiler whose `user` is a tj_cubin_request. */
tilejit_status tj_compile_into_cache(const void *user, const tj_kernel *kernel, unsigned *flaws);

typedef struct tj_pool tj_pool;
typedef struct tj_compilation tj_compilation;

tilejit_status tj_pool_start(tj_compiler compile, const void *user, tj_pool **pool);

/* Drops what has not begun, and waits for the rest. */
void tj_pool_stop(tj_pool *pool);

/* The kernels of a recipe, NULL for a role that it lacks. They live as long as the pool. */
typedef struct tj_order {
    tj_compilation *roles[TJ_ROLE_COUNT];
} tj_order;

/* `owner` says whom the kernels are for; once tj_pool_drop_before has passed it, they may never be compiled. */
tilejit_status tj_pool_order(tj_pool *pool, const tj_recipe *recipe, int owner, tj_order *order);
void tj_pool_drop_before(tj_pool *pool, int owner);

bool tj_order_is_done(const tj_order *order);

/* Of an order that is done: the first failure with its message, and the main kernel's flaws. */
tilejit_status tj_order_status(const tj_order *order, unsigned *flaws);

typedef struct tj_pool_counts {
    int64_t ordered, done; /* distinct kernels */
} tj_pool_counts;

/* Returns when more than `done` kernels are, or after a fraction of a second. */
tj_pool_counts tj_pool_wait(tj_pool *pool, int64_t done);

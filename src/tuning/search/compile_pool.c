#include "tuning/search/compile_pool.h"

#include "runtime/cubin.h"
#include "support/parallel.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { NICENESS = 10, WAIT_NANOSECONDS = 100000000, NANOSECONDS = 1000000000 };

struct tj_compilation {
    tj_kernel kernel; /* first, so that a kernel serves as a key of the tree */
    bool begun;
    atomic_bool done; /* what follows may be read once this is set */
    tilejit_status status;
    unsigned flaws;
    char *message;
};

typedef struct queued {
    tj_compilation *compilation;
    int owner;
} queued;

struct tj_pool {
    tj_compiler compile;
    const void *user;
    pthread_t leader;

    pthread_mutex_t lock; /* of all below, and of each `begun` */
    pthread_cond_t work_added, work_done;
    void *tree;      /* of tj_compilation, which it owns */
    tj_buffer queue; /* of `queued` */
    size_t taken;    /* bytes of the queue */
    int first_owner;
    tj_pool_counts counts;
    bool stopping;
};

tilejit_status tj_compile_into_cache(const void *user, const tj_kernel *kernel, unsigned *flaws) {
    tj_cubin cubin = {0};
    const tilejit_status status = tj_cubin_get(user, kernel, &cubin, NULL);
    *flaws = cubin.flaws;
    tj_cubin_free(&cubin);
    return status;
}

/* Waits for work; NULL once the pool is stopping. */
static tj_compilation *take(tj_pool *pool) {
    tj_compilation *taken = NULL;
    pthread_mutex_lock(&pool->lock);
    while (!taken && !pool->stopping) {
        if (pool->taken == pool->queue.size) {
            pthread_cond_wait(&pool->work_added, &pool->lock);
            continue;
        }
        queued next;
        memcpy(&next, pool->queue.data + pool->taken, sizeof next);
        pool->taken += sizeof next;
        if (next.owner < pool->first_owner || next.compilation->begun) continue;
        taken = next.compilation;
        taken->begun = true;
    }
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

static tilejit_status compile_until_stopped(void *shared, int64_t thread) {
    (void)thread;
    tj_pool *pool = shared;
    /* The process that feeds the GPU should never wait for a core. */
    (void)setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS);
    for (tj_compilation *next = take(pool); next; next = take(pool)) {
        next->status = pool->compile(pool->user, &next->kernel, &next->flaws);
        if (next->status != TILEJIT_OK) next->message = strdup(tilejit_last_error());
        pthread_mutex_lock(&pool->lock);
        next->done = true;
        ++pool->counts.done;
        pthread_cond_broadcast(&pool->work_done);
        pthread_mutex_unlock(&pool->lock);
    }
    return TILEJIT_OK;
}

static void *lead(void *pool) {
    (void)tj_parallel_for(tj_core_count(), 0, compile_until_stopped, pool);
    return NULL;
}

tilejit_status tj_pool_start(tj_compiler compile, const void *user, tj_pool **pool) {
    *pool = malloc(sizeof **pool);
    if (!*pool) return TJ_OUT_OF_MEMORY();
    **pool = (tj_pool){.compile = compile,
                       .user = user,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .work_added = PTHREAD_COND_INITIALIZER,
                       .work_done = PTHREAD_COND_INITIALIZER};
    const int error = pthread_create(&(*pool)->leader, NULL, lead, *pool);
    if (!error) return TILEJIT_OK;
    free(*pool);
    *pool = NULL;
    return TJ_FAIL(TILEJIT_ERROR_MEMORY, "cannot start a thread: %s", strerror(error));
}

static void free_compilation(void *node) {
    free(((tj_compilation *)node)->message);
    free(node);
}

void tj_pool_stop(tj_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work_added);
    pthread_mutex_unlock(&pool->lock);
    pthread_join(pool->leader, NULL);
    tdestroy(pool->tree, free_compilation);
    tj_buffer_free(&pool->queue);
    free(pool);
}

static int compare_kernels(const void *a, const void *b) { return memcmp(a, b, sizeof(tj_kernel)); }

/* The caller holds the lock. */
static tilejit_status order_kernel(tj_pool *pool, const tj_kernel *kernel, int owner, tj_compilation **compilation) {
    tj_compilation **known = tfind(kernel, &pool->tree, compare_kernels);
    if (!known) {
        tj_compilation *added = calloc(1, sizeof *added);
        if (!added) return TJ_OUT_OF_MEMORY();
        memcpy(&added->kernel, kernel, sizeof *kernel);
        known = tsearch(added, &pool->tree, compare_kernels);
        if (!known) {
            free(added);
            return TJ_OUT_OF_MEMORY();
        }
        ++pool->counts.ordered;
    }
    *compilation = *known;
    if ((*known)->begun) return TILEJIT_OK;
    tj_buffer_append(&pool->queue, &(queued){*known, owner}, sizeof(queued));
    pthread_cond_signal(&pool->work_added);
    return tj_buffer_status(&pool->queue);
}

tilejit_status tj_pool_order(tj_pool *pool, const tj_recipe *recipe, int owner, tj_order *order) {
    tilejit_status status = TILEJIT_OK;
    *order = (tj_order){0};
    pthread_mutex_lock(&pool->lock);
    for (int role = 0; role < TJ_ROLE_COUNT && status == TILEJIT_OK; ++role)
        if (tj_recipe_has(recipe, role))
            status = order_kernel(pool, &recipe->kernels[role], owner, &order->roles[role]);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void tj_pool_drop_before(tj_pool *pool, int owner) {
    pthread_mutex_lock(&pool->lock);
    pool->first_owner = owner;
    pthread_mutex_unlock(&pool->lock);
}

bool tj_order_is_done(const tj_order *order) {
    for (int role = 0; role < TJ_ROLE_COUNT; ++role)
        if (order->roles[role] && !order->roles[role]->done) return false;
    return true;
}

tilejit_status tj_order_status(const tj_order *order, unsigned *flaws) {
    *flaws = order->roles[TJ_ROLE_MAIN] ? order->roles[TJ_ROLE_MAIN]->flaws : 0;
    for (int role = 0; role < TJ_ROLE_COUNT; ++role) {
        const tj_compilation *kernel = order->roles[role];
        if (kernel && kernel->status != TILEJIT_OK)
            return kernel->message ? TJ_FAIL(kernel->status, "%s", kernel->message) : TJ_OUT_OF_MEMORY();
    }
    return TILEJIT_OK;
}

tj_pool_counts tj_pool_wait(tj_pool *pool, int64_t done) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + WAIT_NANOSECONDS) / NANOSECONDS;
    until.tv_nsec = (until.tv_nsec + WAIT_NANOSECONDS) % NANOSECONDS;
    pthread_mutex_lock(&pool->lock);
    if (pool->counts.done <= done) pthread_cond_timedwait(&pool->work_done, &pool->lock, &until);
    const tj_pool_counts counts = pool->counts;
    pthread_mutex_unlock(&pool->lock);
    return counts;
}

#include "support/parallel.h"

#include "support/numbers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NVRTC recurses deeply, and a process's default for threads may be far smaller. */
enum { MAX_THREADS = 256, STACK_BYTES = 16 << 20 };

typedef struct loop {
    int64_t count;
    tj_parallel_step step;
    void *shared;
    atomic_int_fast64_t next;
    atomic_int status;
    char *message; /* written only by the thread that set `status` */
} loop;

int tj_core_count(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
    return (int)tj_max(1, sysconf(_SC_NPROCESSORS_ONLN));
}

static void *take_steps(void *argument) {
    loop *work = argument;
    while (work->status == TILEJIT_OK) {
        const int64_t index = work->next++;
        if (index >= work->count) break;
        const tilejit_status status = work->step(work->shared, index);
        int so_far = TILEJIT_OK;
        if (status != TILEJIT_OK && atomic_compare_exchange_strong(&work->status, &so_far, (int)status))
            work->message = strdup(tilejit_last_error());
    }
    return NULL;
}

tilejit_status tj_parallel_for(int64_t count, int threads, tj_parallel_step step, void *shared) {
    loop work = {.count = count, .step = step, .shared = shared};
    const int64_t wanted = tj_min(tj_min(threads > 0 ? threads : tj_core_count(), count), MAX_THREADS);

    /* A thread that cannot start only leaves more steps to the others. */
    pthread_t helpers[MAX_THREADS];
    int started = 0;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) == 0) {
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        while (started + 1 < wanted && pthread_create(&helpers[started], &attributes, take_steps, &work) == 0)
            ++started;
        pthread_attr_destroy(&attributes);
    }
    take_steps(&work);
    for (int i = 0; i < started; ++i) pthread_join(helpers[i], NULL);

    const tilejit_status status = (tilejit_status)work.status;
    if (status != TILEJIT_OK) tj_set_error("%s", work.message ? work.message : "out of host memory");
    free(work.message);
    return status;
}

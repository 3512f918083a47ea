/* A rig: a stream of its own in a context, on which calls are timed with a cold L2. */
#pragma once

#include "runtime/context.h"
#include "tuning/operands.h"

enum { TJ_REPLAYS = 7 };

typedef struct tj_rig {
    tilejit_context *context;
    CUstream stream;
    CUevent events[TJ_REPLAYS + 1];
    CUfunction fill;
    double quickest_probe_us; /* see tj_rig_cool_down; 0 before its first call */
    bool entered, pushed, relaxed;
    CUstreamCaptureMode callers_mode;
} tj_rig;

/* Enters the context until tj_rig_close, which the same thread calls whether or not this succeeds. Nothing that a rig
 * does disturbs another stream's capture. */
tilejit_status tj_rig_open(tilejit_context *context, tj_rig *rig);
void tj_rig_close(tj_rig *rig);

/* Arrays begin at multiples of this, and each is given a whole number of them. */
enum { TJ_RIG_ALIGNMENT = 512 };
static inline int64_t tj_rig_padded(int64_t bytes) { return tj_round_up(bytes, TJ_RIG_ALIGNMENT); }

/* `bytes` is padded. */
tilejit_status tj_rig_fill(const tj_rig *rig, const tj_noise *noise, CUdeviceptr to, int64_t bytes);

/* Frees memory that the stream may still be using, and zeroes the address. */
void tj_rig_free(const tj_rig *rig, CUdeviceptr *memory);

/* How many copies of an operand to rotate through, so that none is in the L2 when its turn comes again. A call reads
 * `used` of each copy's `bytes`. */
int tj_cold_copies(int64_t bytes, int64_t used);

/* Waits, for a quarter of a second at most, until the SMs are clocked as fast as at any earlier call. A GPU that has
 * met its power limit stays slower for a while, which would count against whatever is timed next. */
tilejit_status tj_rig_cool_down(tj_rig *rig);

/* What is timed. `run` puts one call on the rig's stream. */
typedef struct tj_calls {
    tilejit_status (*run)(const void *user, int copy);
    const void *user;
    int copies;
} tj_calls;

/* Microseconds to a call: the median of 7 replays of a graph of at least 20 calls. */
tilejit_status tj_rig_time(const tj_rig *rig, const tj_calls *calls, double *us);

/* The same from about a millisecond of calls, for telling many candidates apart; from two single calls if those are
 * clearly above `hopeless_us`. */
tilejit_status tj_rig_time_briefly(const tj_rig *rig, const tj_calls *calls, double hopeless_us, double *us);

/* Where the copies of an array lie. */
typedef struct tj_copies {
    CUdeviceptr first;
    int64_t stride;
    int count;
} tj_copies;

/* What a call adds when it follows a small plain kernel that writes to its input, as in a model, and so overlaps no
 * other call: the time of both by tj_rig_time, less that of the small kernels alone. */
tilejit_status tj_rig_time_after(const tj_rig *rig, const tj_calls *calls, tj_copies written, double *us);

/* The same from about a millisecond of calls, each of which takes about `call_us`. */
tilejit_status tj_rig_time_after_briefly(const tj_rig *rig, const tj_calls *calls, tj_copies written, double call_us,
                                         double *us);

/* The time of a plain launch that only reads `bytes`. */
tilejit_status tj_rig_floor(const tj_rig *rig, int64_t bytes, double *us);

/* The GPUs that a command compiles for without needing one: --gpu and --arch. */
#pragma once

#include "cli/command.h"
#include "codegen/gpu.h"

enum { TJ_MAX_TARGETS = 64 };

/* Distinct profiles. Starts as {0}. */
typedef struct tj_targets {
    tj_gpu gpus[TJ_MAX_TARGETS];
    int count;
} tj_targets;

/* Both options are lists. --arch alone stands for every profile of each architecture, and beside --gpu it must agree.
 * With neither there are no targets. */
tilejit_status tj_targets_read(const tj_invocation *invocation, tj_targets *targets);

/* Adds the profile of each GPU in this machine. */
tilejit_status tj_targets_add_present(tj_targets *targets);

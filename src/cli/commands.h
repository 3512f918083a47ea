/* The table of commands, in the order that --help lists them. X(name) is `const tj_command tj_name_command`. */
#pragma once

#include "cli/command.h"

/* clang-format off */
#define TJ_COMMANDS(X) \
    X(info) \
    X(emit) \
    X(run) \
    X(bench) \
    X(tune) \
    X(warm) \
    X(merge) \
    X(shapes) \
    X(cache) \
    X(keys) \
    X(worker) \
    /* end */
/* clang-format on */

#define TJ_DECLARE(name) extern const tj_command tj_##name##_command;
TJ_COMMANDS(TJ_DECLARE)
#undef TJ_DECLARE

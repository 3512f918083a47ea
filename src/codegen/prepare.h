/* The kernel that prepares weights, and undoes it. */
#pragma once

#include "codegen/kernel.h"

/* One serves every format and layout, so warming need not know how a server's checkpoint is laid out. */
static inline tj_kernel tj_prepare_kernel(const tj_gpu *gpu) {
    return tj_kernel_make("prepare", gpu, NULL, NULL, (tj_resources){.threads = 256});
}

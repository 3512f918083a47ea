/* A real kernel that compiles quickly, for tests of how kernels are cached and loaded. */
#pragma once

#include "runtime/cubin.h"

tj_kernel small_kernel(const tj_gpu *gpu);

/* Stores `cubin` in a cache folder as if it were that kernel's. */
void plant_entry(const char *folder, const tj_kernel *kernel, const tj_cubin *cubin);

/* The one header that is generated. */
#pragma once

#include "codegen/kernel.h"

/* Appends the header that stands for `#include "config.cuh"`: an alias for each format, layout, rule and epilogue of
 * the problem, a constant for each key of the tile, the resources, and what the kernel's family adds. */
void tj_kernel_config(const tj_kernel *kernel, tj_buffer *source);

/* One of its constants, whose name is written in capitals. */
void tj_write_constant(const char *name, int value, tj_buffer *source);

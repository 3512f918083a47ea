// A group's rows seldom fill its tiles. With SHRINK a tile loads and multiplies only its height: its tokens, rounded up
// to a multiple of HEIGHT_GRAIN. An instruction's number of tokens is part of its name, so each height has a main loop
// of its own. Without SHRINK, the only height is BLOCK_M.
#pragma once

#include "product/scheduler.cuh"

enum : int { HEIGHTS = ceil_div(int(BLOCK_M), int(HEIGHT_GRAIN)) };

INLINE int height_index(int tokens) { return SHRINK ? u32(tokens - 1) / HEIGHT_GRAIN : 0; }
INLINE int height_for(int tokens) { return min((height_index(tokens) + 1) * HEIGHT_GRAIN, BLOCK_M); }

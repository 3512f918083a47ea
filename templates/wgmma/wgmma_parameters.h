/* What the host passes to the wgmma kernel beside the product. Both C and CUDA compile this. */
#pragma once

/* The workspace may hold garbage, so a counter's count is its low byte only under this mark, and otherwise zero. As two
 * fp32 values the mark is NaNs that no instruction makes. No launch leaves one behind, where a later write of a single
 * byte would give it a count. */
#define TJ_COUNTER_MARK 0xFFD37FE9FFB57C00ULL

enum { TJ_OUT_BOX_ROWS = 32 }; /* the tokens of a staged tile that TMA stores at a time */

/* How blocks share tiles under `stream_k`: see jobs.cuh and parts.cuh. Without `parts` they share none. */
typedef struct tj_sharing {
    unsigned long long *counters; /* for each block, one to each of its computing warps */
    float *parts;                 /* for each block, room for two tiles' sums */
    unsigned most_left;           /* a last wave of more tiles than this is full enough */
    unsigned blocks_per_tile;     /* at most, on average */
    unsigned parts_in_turn; /* with IN_PARTS, where `parts` has room for one tile to a block and the rest is unused */
} tj_sharing;

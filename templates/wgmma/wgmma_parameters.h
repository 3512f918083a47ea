/* What the host passes to the wgmma kernel beside the product. Both C and CUDA compile this. */
#pragma once

/* How blocks share tiles under `stream_k`: see jobs.cuh and parts.cuh. Without `parts` they share none. */
typedef struct tj_sharing {
    unsigned long long *counters; /* for each block, one to each of its computing warps */
    float *parts;                 /* for each block, room for two tiles' sums */
    unsigned most_left;           /* a last wave of more tiles than this is full enough */
    unsigned blocks_per_tile;     /* at most, on average */
} tj_sharing;

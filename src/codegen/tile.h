/* A tile config, and the table of its keys. */
#pragma once

#include "codegen/values.h"

/* Every kernel family. X(ID, name) gives it the value TJ_ID, its name in tile configs, and its tj_name_family, which
 * families/name.c defines. */
#define TJ_FAMILIES(X) X(GEMV, gemv) X(DIRECT, direct) X(MMA, mma) X(WGMMA, wgmma) X(QUANTIZE, quantize)

#define TJ_FAMILY_ID(ID, name) TJ_##ID,
typedef enum tj_family_id { TJ_FAMILIES(TJ_FAMILY_ID) TJ_FAMILY_COUNT } tj_family_id;
#undef TJ_FAMILY_ID

enum { TJ_UNSET = -1 };

/* Every field is one key, and TJ_UNSET where the config leaves it out or its family has no such key. */
typedef struct tj_tile {
    int kernel; /* a tj_family_id */
    int block_m, block_n, block_k, stages, warps;
    int rep_m, rep_n, rep_k;
    int a_first;
    int split;    /* blocks of a cluster that divide K */
    int resident; /* blocks that must fit on an SM together */
    int arrange;  /* wgmma: a first pass rewrites a in the order that makes decoding b cheapest */
    int warps_n;  /* ways in which the warps divide BLOCK_N */
    int staged;   /* wgmma: results go through shared memory and TMA, while the next tile is multiplied */
    int decode_k; /* wgmma: elements of K that are decoded for one batch of instructions */
    int expand;   /* wgmma: a first pass rewrites FP4 weights with power-of-two scales as E4M3 */

    /* Resolving leaves these switches out where they are false. */
    int fast;     /* it rounds as precision=fast allows */
    int stream_k; /* the blocks share the steps of K of the last tiles evenly */
    int reorder;  /* wgmma: FP8 tokens are rewritten in the order of b: in shared memory, or by `arrange` */
    int gather;   /* tokens are copied row by row, and so may be any rows of a */
    int shrink;   /* a group's tile multiplies only about as many tokens as it has */
    int swap;     /* wgmma: tokens are the operand in registers, and weights the one in shared memory */
} tj_tile;

enum { TJ_TILE_KEY_COUNT = sizeof(tj_tile) / sizeof(int) };

/* A key's index in the table of keys, which follows the struct's order. */
#define TJ_KEY(field) ((int)(offsetof(tj_tile, field) / sizeof(int)))

/* A set of keys has a bit for each. Every family takes the common ones, which are those that come before `split`, and
 * `resident`. */
#define TJ_KEY_BIT(field) (1U << TJ_KEY(field))
#define TJ_COMMON_KEYS ((TJ_KEY_BIT(split) - 1) | TJ_KEY_BIT(resident))
#define TJ_FIRST_OPTIONAL_SWITCH TJ_KEY(fast)
#define TJ_ALL_KEYS ((1U << TJ_TILE_KEY_COUNT) - 1)

/* Where a tile was written, for errors. */
typedef struct tj_tile_origin {
    const char *file;             /* borrowed */
    int line;                     /* of the mapping */
    int lines[TJ_TILE_KEY_COUNT]; /* of each key; 0 where it is left out */
} tj_tile_origin;

/* A tile with every key left out. */
tj_tile tj_tile_unset(void);
const char *tj_tile_key_name(int key);
int tj_tile_get(const tj_tile *tile, int key);
void tj_tile_set(tj_tile *tile, int key, int value);
bool tj_same_tile(const tj_tile *first, const tj_tile *second);

static inline bool tj_is_on(int optional_switch) { return optional_switch > 0; }
static inline bool tj_is_fast_tile(const tj_tile *tile) { return tj_is_on(tile->fast); }

/* The keys that are not left out, as a set. */
unsigned tj_tile_keys_set(const tj_tile *tile);

extern const tj_names tj_tile_keys;
const char *tj_family_name(tj_family_id family);

/* Appends what the key means, and for `kernel` the names that it takes. */
void tj_tile_key_help(int key, tj_buffer *text);

/* One value, not a list. The caller adds the key and the place to an error. */
tilejit_status tj_tile_key_parse(int key, const char *text, int *value);

/* The keys that are set; returns how many. */
int tj_tile_fields(const tj_tile *tile, tj_field fields[TJ_TILE_KEY_COUNT]);

/* Appends the keys that are set as one YAML flow mapping. */
void tj_tile_print(const tj_tile *tile, tj_buffer *text);

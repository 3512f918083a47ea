/* A checkpoint's tensors by name: one safetensors file, or shards with an index, each opened at its first use. */
#pragma once

#include "model/safetensors.h"

typedef struct tj_shard {
    struct tj_shard *next;
    tj_buffer path;
    tj_safetensors file;
} tj_shard;

typedef struct tj_made_tensor {
    struct tj_made_tensor *next;
    uint8_t bytes[]; /* aligned as the pointer before them is */
} tj_made_tensor;

/* Starts as {0}, and may be closed after any failure. */
typedef struct tj_checkpoint {
    char *path;       /* of the file or the index */
    json_t *index;    /* NULL for a single file */
    json_t *names;    /* borrowed: an object whose keys name all the tensors */
    tj_shard *shards; /* those opened so far */
    tj_made_tensor *made;
} tj_checkpoint;

/* `path` is a file, an index, or a folder with model.safetensors.index.json or model.safetensors. */
tilejit_status tj_checkpoint_open(const char *path, tj_checkpoint *checkpoint);
void tj_checkpoint_close(tj_checkpoint *checkpoint);

/* Gives a tensor another type and shape, and new bytes that are zero and live until the checkpoint is closed. */
tilejit_status tj_checkpoint_remake(tj_checkpoint *checkpoint, tj_tensor *tensor, tj_dtype dtype, tj_shape shape,
                                    uint8_t **bytes);

/* Whether the folder's quantization config has any of these keys with its value. */
tilejit_status tj_checkpoint_config_says(const tj_checkpoint *checkpoint, json_t *values, bool *says);

/* As tj_safetensors_find. The tensor lives until the checkpoint is closed. */
tilejit_status tj_checkpoint_find(tj_checkpoint *checkpoint, const char *name, tj_tensor *tensor);

#include "model/checkpoint.h"

#include "model/json_file.h"
#include "support/numbers.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_INDEX_BYTES = 64 << 20 };

static const char single_name[] = "model.safetensors", index_name[] = "model.safetensors.index.json";

/* The file's path is the first `folder_bytes` of the checkpoint's, then `name`. */
static tilejit_status open_shard(tj_checkpoint *checkpoint, size_t folder_bytes, const char *name,
                                 const tj_safetensors **file) {
    tj_shard *shard = checkpoint->shards;
    while (shard && strcmp(tj_buffer_text(&shard->path) + folder_bytes, name) != 0) shard = shard->next;
    if (!shard) {
        shard = calloc(1, sizeof *shard);
        if (!shard) return TJ_OUT_OF_MEMORY();
        shard->next = checkpoint->shards;
        checkpoint->shards = shard;
        tj_buffer_printf(&shard->path, "%.*s%s", (int)folder_bytes, checkpoint->path, name);
        TJ_TRY(tj_buffer_status(&shard->path));
        TJ_TRY(tj_safetensors_open(shard->path.data, &shard->file));
    }
    *file = &shard->file;
    return TILEJIT_OK;
}

/* Whether the index beside `single`, the path of a model.safetensors, joins other files to it. */
static bool is_one_of_several_shards(const char *single) {
    const int folder_bytes = (int)(strlen(single) - strlen(single_name));
    tj_buffer path = {0};
    json_t *index = NULL;
    struct stat about;
    tj_buffer_printf(&path, "%.*s%s", folder_bytes, single, index_name);
    const bool has_index = !path.failed && stat(path.data, &about) == 0 &&
                           tj_json_file_read(path.data, MAX_INDEX_BYTES, &index) == TILEJIT_OK;
    json_t *shards = has_index ? json_object_get(index, "weight_map") : NULL;
    bool names_single = false, has_other = false;
    for (void *entry = json_object_iter(shards); entry; entry = json_object_iter_next(shards, entry)) {
        const char *name = json_string_value(json_object_iter_value(entry));
        if (name && strcmp(name, single_name) == 0) {
            names_single = true;
        } else if (name && !has_other) {
            path.size = 0;
            tj_buffer_printf(&path, "%.*s%s", folder_bytes, single, name);
            has_other = !path.failed && stat(path.data, &about) == 0;
        }
    }
    json_decref(index);
    tj_buffer_free(&path);
    return names_single && has_other;
}

static tilejit_status locate(const char *path, tj_buffer *found) {
    /* In transformers' order, since saving a model again can leave an old index behind. */
    static const char *const names[] = {single_name, index_name};
    struct stat about;
    tj_buffer_printf(found, "%s", path);
    if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode)) return tj_buffer_status(found);
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        found->size = 0;
        tj_buffer_printf(found, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", names[i]);
        TJ_TRY(tj_buffer_status(found));
        if (names[i] == single_name && is_one_of_several_shards(found->data)) continue;
        if (lstat(found->data, &about) == 0) return TILEJIT_OK;
    }
    return TJ_INVALID("%s: the folder has neither %s nor %s. Name the file itself.", path, names[0], names[1]);
}

tilejit_status tj_checkpoint_open(const char *path, tj_checkpoint *checkpoint) {
    tj_buffer found = {0};
    const tilejit_status status = locate(path, &found);
    checkpoint->path = found.data;
    TJ_TRY(status);

    if (fnmatch("*.json", checkpoint->path, FNM_CASEFOLD) != 0) {
        const tj_safetensors *file = NULL;
        TJ_TRY(open_shard(checkpoint, 0, checkpoint->path, &file));
        checkpoint->names = file->header;
        return TILEJIT_OK;
    }
    TJ_TRY(tj_json_file_read(checkpoint->path, MAX_INDEX_BYTES, &checkpoint->index));
    const tj_json_section root = {.path = checkpoint->path, .object = checkpoint->index};
    checkpoint->names = tj_json_get(&root, "weight_map");
    if (json_is_object(checkpoint->names)) return TILEJIT_OK;
    return TJ_JSON_INVALID(&root, "weight_map", "expected an object that gives each tensor's file");
}

void tj_checkpoint_close(tj_checkpoint *checkpoint) {
    while (checkpoint->shards) {
        tj_shard *shard = checkpoint->shards;
        checkpoint->shards = shard->next;
        tj_safetensors_close(&shard->file);
        tj_buffer_free(&shard->path);
        free(shard);
    }
    while (checkpoint->made) {
        tj_made_tensor *made = checkpoint->made;
        checkpoint->made = made->next;
        free(made);
    }
    json_decref(checkpoint->index);
    free(checkpoint->path);
    *checkpoint = (tj_checkpoint){0};
}

tilejit_status tj_checkpoint_remake(tj_checkpoint *checkpoint, tj_tensor *tensor, tj_dtype dtype, tj_shape shape,
                                    uint8_t **bytes) {
    const int64_t size = tj_shape_count(shape) * tj_dtypes[dtype].bytes;
    tj_made_tensor *made = calloc(1, sizeof *made + (size_t)size);
    if (!made) return TJ_OUT_OF_MEMORY();
    made->next = checkpoint->made;
    checkpoint->made = made;
    tensor->dtype = dtype;
    tensor->dtype_name = tj_dtypes[dtype].name;
    tensor->shape = shape;
    tensor->bytes = size;
    tensor->data = *bytes = made->bytes;
    return TILEJIT_OK;
}

static size_t folder_length(const tj_checkpoint *checkpoint) {
    const char *slash = strrchr(checkpoint->path, '/');
    return slash ? (size_t)(slash + 1 - checkpoint->path) : 0;
}

static bool has_any(const json_t *config, json_t *values) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (values, key, value)
        if (json_equal(json_object_get(config, key), value)) return true;
    return false;
}

tilejit_status tj_checkpoint_config_says(const tj_checkpoint *checkpoint, json_t *values, bool *says) {
    static const char *const names[] = {"config.json", "quantize_config.json"};
    tilejit_status status = TILEJIT_OK;
    *says = false;
    for (int i = 0; i < TJ_COUNT(names) && status == TILEJIT_OK && !*says; i++) {
        tj_buffer path = {0};
        json_t *root = NULL;
        struct stat about;
        tj_buffer_printf(&path, "%.*s%s", (int)folder_length(checkpoint), checkpoint->path, names[i]);
        status = tj_buffer_status(&path);
        if (status == TILEJIT_OK && stat(path.data, &about) == 0)
            status = tj_json_file_read(path.data, MAX_INDEX_BYTES, &root);
        const json_t *text = json_object_get(root, "text_config");
        *says = has_any(root, values) || has_any(json_object_get(root, "quantization_config"), values) ||
                has_any(json_object_get(text, "quantization_config"), values);
        json_decref(root);
        tj_buffer_free(&path);
    }
    return status;
}

/* This goes by the text alone, since in a hub cache every file is a link that leads out of the folder. */
static bool stays_inside(const char *name) {
    static const char *const outside[] = {"", "/*", "..", "../*", "*/..", "*/../*"};
    for (int i = 0; i < TJ_COUNT(outside); i++)
        if (fnmatch(outside[i], name, 0) == 0) return false;
    return true;
}

tilejit_status tj_checkpoint_find(tj_checkpoint *checkpoint, const char *name, tj_tensor *tensor) {
    if (!checkpoint->index) return tj_safetensors_find(&checkpoint->shards->file, name, tensor);
    *tensor = (tj_tensor){.path = checkpoint->path, .name = name};
    const json_t *entry = json_object_get(checkpoint->names, name);
    if (!entry) return TILEJIT_OK;
    const char *shard = json_string_value(entry);
    if (!shard || !stays_inside(shard))
        return TJ_TENSOR_INVALID(tensor, "expected the name of a file within the index's folder");

    const tj_safetensors *file = NULL;
    TJ_TRY(open_shard(checkpoint, folder_length(checkpoint), shard, &file));
    TJ_TRY(tj_safetensors_find(file, name, tensor));
    return tensor->present ? TILEJIT_OK : TJ_TENSOR_INVALID(tensor, "the index puts it in this file, which lacks it");
}

#include "model/neighbours.h"

#include "model/table.h"
#include "support/numbers.h"

#include <string.h>

/* An underscore joins a parameter's name to those of its scales. "mlp.gate_proj.weight" is not in "mlp.gate". */
const char *tj_suffix_in_layer(const char *tensor, const char *layer) {
    if (strncmp(tensor, layer, strlen(layer)) != 0) return NULL;
    const char *suffix = tensor + strlen(layer);
    if (suffix[0] == '_') return strchr(suffix, '.') ? NULL : suffix;
    return suffix[0] == '.' || !suffix[0] ? suffix : NULL;
}

/* `suffix` is the end of the tensor's `name`, with the dot or underscore before it. */
static tilejit_status expect_harmless(tj_checkpoint *checkpoint, const json_t *table, const char *name,
                                      const char *suffix) {
    const char *last_part = suffix[0] ? suffix + 1 : "";
    if (json_object_get(json_object_get(table, "harmless"), last_part)) return TILEJIT_OK;
    if (tj_list_holds(json_object_get(table, "harmless_if_zero"), last_part)) {
        tj_tensor tensor;
        TJ_TRY(tj_checkpoint_find(checkpoint, name, &tensor));
        if (tj_tensor_is_all_zero(&tensor)) return TILEJIT_OK;
    }
    return TJ_INVALID("%s: %s: this tensor may change what the layer computes, and tilejit does not apply it",
                      checkpoint->path, name);
}

static bool is_read(const json_t *dialect, const char *suffix) {
    static const char *const roles[] = {"elements", "scales", "global_scale", "zeros", "group_index", "bias"};
    for (int i = 0; i < TJ_COUNT(roles); i++)
        if (tj_row_says(dialect, roles[i], suffix)) return true;
    return false;
}

/* A shard may hold what its index leaves out. Other libraries would load that, so it cannot be passed over. */
static tilejit_status check_unlisted(const tj_checkpoint *checkpoint, const json_t *table, const char *layer) {
    for (const tj_shard *shard = checkpoint->shards; shard; shard = shard->next) {
        const char *name = NULL;
        json_t *entry = NULL;
        json_object_foreach (shard->file.header, name, entry) {
            const char *suffix = tj_suffix_in_layer(name, layer);
            if (!suffix || json_object_get(checkpoint->names, name)) continue;
            if (suffix[0] && json_object_get(json_object_get(table, "harmless"), suffix + 1)) continue;
            return TJ_INVALID("%s: %s: the index does not list this tensor, which is in %s", checkpoint->path, name,
                              shard->file.path);
        }
    }
    return TILEJIT_OK;
}

tilejit_status tj_check_beside_layer(tj_checkpoint *checkpoint, const json_t *table, const json_t *dialect,
                                     const char *layer) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (checkpoint->names, name, entry) {
        const char *suffix = tj_suffix_in_layer(name, layer);
        if (suffix && !is_read(dialect, suffix)) TJ_TRY(expect_harmless(checkpoint, table, name, suffix));
    }
    return check_unlisted(checkpoint, table, layer);
}

tilejit_status tj_check_within_experts(tj_checkpoint *checkpoint, const json_t *table, const char *module,
                                       const char *const *projections, int count) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (checkpoint->names, name, entry) {
        const char *suffix = tj_suffix_in_layer(name, module);
        if (!suffix || suffix[0] != '.') continue;
        if (tj_list_holds(json_object_get(table, "routers"), suffix + 1)) continue;
        bool in_projection = false;
        for (int i = 0; i < count; i++) in_projection = in_projection || tj_suffix_in_layer(suffix + 1, projections[i]);
        if (!in_projection) TJ_TRY(expect_harmless(checkpoint, table, name, suffix));
    }
    return check_unlisted(checkpoint, table, module);
}

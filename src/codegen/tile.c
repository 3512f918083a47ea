#include "codegen/tile.h"

#include <string.h>

/* Far above any legal value. It keeps the families' arithmetic on a user's numbers from overflowing 64 bits. */
enum { MAX_VALUE = 65536 };

typedef enum key_kind { POSITIVE, SWITCH, FAMILY } key_kind;

static const struct {
    const char *name, *alias;
    key_kind kind;
    const char *help;
} keys[] = {
    [TJ_KEY(kernel)] = {"kernel", NULL, FAMILY, "the family, by default the fastest that can run the tile"},
    [TJ_KEY(block_m)] = {"BLOCK_M", "BLOCK_SIZE_M", POSITIVE, "rows of a to a block"},
    [TJ_KEY(block_n)] = {"BLOCK_N", "BLOCK_SIZE_N", POSITIVE, "rows of b to a block"},
    [TJ_KEY(block_k)] = {"BLOCK_K", "BLOCK_SIZE_K", POSITIVE, "elements of K to a stage"},
    [TJ_KEY(stages)] = {"stages", "num_stages", POSITIVE, "depth of the load pipeline"},
    [TJ_KEY(warps)] = {"warps", "num_warps", POSITIVE, "warps that compute; wgmma adds four that load"},
    [TJ_KEY(rep_m)] = {"rep_m", NULL, POSITIVE, "tiles of scales to a stage along M; derived, or checked if given"},
    [TJ_KEY(rep_n)] = {"rep_n", NULL, POSITIVE, "tiles of scales to a stage along N; derived, or checked if given"},
    [TJ_KEY(rep_k)] = {"rep_k", NULL, POSITIVE, "tiles of scales to a stage along K; derived, or checked if given"},
    [TJ_KEY(a_first)] = {"A_FIRST", NULL, SWITCH, "a hint that a is the tensor-core instruction's first operand"},
    [TJ_KEY(split)] = {"split", NULL, POSITIVE, "blocks of a cluster that divide K"},
    [TJ_KEY(resident)] = {"resident", NULL, POSITIVE, "blocks that must fit on an SM together"},
    [TJ_KEY(arrange)] = {"arrange", NULL, SWITCH, "wgmma: a first pass rewrites a so that b is cheapest to decode"},
    [TJ_KEY(warps_n)] = {"warps_n", NULL, POSITIVE, "ways in which the warps divide BLOCK_N"},
    [TJ_KEY(staged)] = {"staged", NULL, SWITCH, "wgmma: TMA writes a tile's results while the next is multiplied"},
    [TJ_KEY(decode_k)] = {"decode_k", NULL, POSITIVE, "wgmma: elements of K decoded for one batch of instructions"},
    [TJ_KEY(expand)] = {"expand", NULL, SWITCH, "wgmma: a first pass rewrites FP4 weights for the FP8 tensor cores"},
    [TJ_KEY(fast)] = {"fast", NULL, SWITCH, "wgmma: rounds operands and sums as precision=fast allows"},
    [TJ_KEY(stream_k)] = {"stream_k", NULL, SWITCH, "wgmma: the blocks share the last tiles evenly, by steps of K"},
    [TJ_KEY(reorder)] = {"reorder", NULL, SWITCH, "wgmma: reorders FP8 tokens, to decode b sooner"},
    [TJ_KEY(gather)] = {"gather", NULL, SWITCH, "wgmma: reads an expert layer's tokens where they lie"},
    [TJ_KEY(shrink)] = {"shrink", NULL, SWITCH, "wgmma: a group's tile multiplies only the tokens that it has"},
    [TJ_KEY(swap)] = {"swap", NULL, SWITCH, "wgmma: holds tokens in registers, where block scales cost less"},
};
_Static_assert(TJ_COUNT(keys) == TJ_TILE_KEY_COUNT, "each field of tj_tile needs a row");

const tj_names tj_tile_keys = TJ_ALIASED_NAMES(keys);

#define FAMILY_NAME(ID, name) [TJ_##ID] = #name,
static const char *const families[TJ_FAMILY_COUNT] = {TJ_FAMILIES(FAMILY_NAME)};

const char *tj_tile_key_name(int key) { return keys[key].name; }
const char *tj_family_name(tj_family_id family) { return families[family]; }

void tj_tile_key_help(int key, tj_buffer *text) {
    tj_buffer_printf(text, "%s", keys[key].help);
    if (keys[key].kind != FAMILY) return;
    tj_buffer_printf(text, ": %s", families[0]);
    for (int family = 1; family < TJ_FAMILY_COUNT; family++)
        tj_buffer_printf(text, "%s%s", family == TJ_FAMILY_COUNT - 1 ? " or " : ", ", families[family]);
}

int tj_tile_get(const tj_tile *tile, int key) {
    int value;
    memcpy(&value, (const char *)tile + (size_t)key * sizeof value, sizeof value);
    return value;
}

void tj_tile_set(tj_tile *tile, int key, int value) {
    memcpy((char *)tile + (size_t)key * sizeof value, &value, sizeof value);
}

bool tj_same_tile(const tj_tile *first, const tj_tile *second) { return memcmp(first, second, sizeof *first) == 0; }

unsigned tj_tile_keys_set(const tj_tile *tile) {
    unsigned set = 0;
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++)
        if (tj_tile_get(tile, key) != TJ_UNSET) set |= 1U << key;
    return set;
}

tj_tile tj_tile_unset(void) {
    tj_tile tile = {0};
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++) tj_tile_set(&tile, key, TJ_UNSET);
    return tile;
}

tilejit_status tj_tile_key_parse(int key, const char *text, int *value) {
    if (keys[key].kind == FAMILY) return tj_parse_name(text, "family", &(tj_names)TJ_NAME_LIST(families), value);
    if (keys[key].kind == SWITCH) {
        bool on = false;
        TJ_TRY(tj_parse_switch(text, &on));
        *value = on;
    } else {
        int64_t number = 0;
        TJ_TRY(tj_parse_integer(text, 1, MAX_VALUE, &number));
        *value = (int)number;
    }
    return TILEJIT_OK;
}

int tj_tile_fields(const tj_tile *tile, tj_field fields[TJ_TILE_KEY_COUNT]) {
    int count = 0;
    for (int key = 0; key < TJ_TILE_KEY_COUNT; key++) {
        const int value = tj_tile_get(tile, key);
        if (value == TJ_UNSET) continue;
        if (keys[key].kind == FAMILY)
            fields[count++] = tj_make_field(keys[key].name, TJ_FIELD_TEXT, 0, families[value]);
        else if (keys[key].kind == SWITCH)
            fields[count++] = tj_make_field(keys[key].name, TJ_FIELD_SWITCH, value, value ? "true" : "false");
        else
            fields[count++] = tj_make_field(keys[key].name, TJ_FIELD_NUMBER, value, NULL);
    }
    return count;
}

void tj_tile_print(const tj_tile *tile, tj_buffer *text) {
    tj_field fields[TJ_TILE_KEY_COUNT];
    tj_fields_print(fields, tj_tile_fields(tile, fields), text);
}

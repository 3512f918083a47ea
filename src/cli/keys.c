/* `tilejit keys`: the keys of problems and tile configs, from the tables that parse them. */
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/work.h"

static tilejit_status print_key(const char *of, const char *key, const tj_buffer *help, bool json) {
    TJ_TRY(tj_buffer_status(help));
    if (json) return tj_print_json(json_pack("{ss ss ss}", "of", of, "key", key, "help", tj_buffer_text(help)));
    tj_print("  %-17s%s\n", key, tj_buffer_text(help));
    return TILEJIT_OK;
}

static tilejit_status print_keys(const char *of, const tj_names *names, void (*write_help)(int key, tj_buffer *text),
                                 bool json) {
    if (!json) tj_print("keys of a %s:\n", of);
    tilejit_status status = TILEJIT_OK;
    for (int key = 0; key < names->count && status == TILEJIT_OK; key++) {
        tj_buffer help = {0};
        write_help(key, &help);
        status = print_key(of, tj_name_at(names, key), &help, json);
        tj_buffer_free(&help);
    }
    return status;
}

static tilejit_status keys(const tj_invocation *invocation) {
    TJ_TRY(print_keys("problem", &tj_problem_keys, tj_problem_key_help, invocation->json));
    return print_keys("tile", &tj_tile_keys, tj_tile_key_help, invocation->json);
}

const tj_command tj_keys_command = {
    .name = "keys",
    .summary = "List the keys of a problem and of a tile config.",
    .options = (const tj_option[]){TJ_JSON_OPTION, {0}},
    .run = keys,
};

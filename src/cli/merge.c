/* `tilejit merge`: joins tuning files. */
#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/records_file.h"
#include "support/log.h"

static tilejit_status add_file(tj_records *records, const char *path) {
    tj_records *own = NULL;
    TJ_TRY(tj_records_create(NULL, &own));
    tilejit_status status = tj_records_load(own, path);
    int count = 0;
    const tj_record *list = tj_records_list(own, &count);
    if (!status && !count) tj_log(TILEJIT_LOG_WARN, "%s: holds no tuning records", path);
    if (!status) status = tj_records_add(records, list, count, TJ_KEEP_FASTER);
    tj_records_free(own);
    return status;
}

static tilejit_status join(const tj_invocation *invocation, const char *output, tj_records *records) {
    for (int i = 0; i < invocation->count; i++) TJ_TRY(add_file(records, invocation->arguments[i]));
    int count = 0;
    const tj_record *list = tj_records_list(records, &count);
    TJ_TRY(tj_records_store(output, list, count, TJ_KEEP_FASTER));
    if (invocation->json) return tj_print_json(json_pack("{si si}", "files", invocation->count, "records", count));
    tj_note("merged %d record%s into %s", count, count == 1 ? "" : "s", output);
    return TILEJIT_OK;
}

static tilejit_status merge(const tj_invocation *invocation) {
    const char *output = NULL;
    if (!invocation->count) return TJ_INVALID("merge needs tuning files: tilejit merge a.yaml b.yaml -o all.yaml");
    TJ_TRY(tj_option_required(invocation, "-o", &output));
    tj_records *records = NULL;
    TJ_TRY(tj_records_create(NULL, &records));
    const tilejit_status status = join(invocation, output, records);
    tj_records_free(records);
    return status;
}

const tj_command tj_merge_command = {
    .name = "merge",
    .usage = "FILE... -o FILE",
    .summary = "Join tuning files, keeping the faster record.",
    .details = "Of two records for one problem and GPU, the one timed on newer kernels stays, and else the faster.\n"
               "Records that the output already holds take part too.\n",
    .options = (const tj_option[]){TJ_OUTPUT_OPTION("the tuning file to write"), TJ_JSON_OPTION, {0}},
    .run = merge,
};

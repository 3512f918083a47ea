/* `tilejit cache`: lists, verifies, prunes and clears the cache. */
#include "runtime/cache.h"
#include "cli/cache_files.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "codegen/values.h"
#include "runtime/driver.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A younger temporary file may belong to a process that is still writing it. */
enum { ABANDONED_AFTER_SECONDS = 3600 };

typedef struct job {
    bool json, dry_run, with_records;
    double max_bytes, max_seconds;
    tj_cache_files found;
} job;

/* ---- Reports ---- */

static double mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

static tilejit_status print_json_file(const tj_cache_file *file, const char *used) {
    static const char *const kinds[TJ_FILE_KIND_COUNT] = {"kernel", "records", "temporary"};
    json_t *nvrtc = file->compiler ? json_sprintf("%d.%d", tj_major(file->compiler), tj_minor(file->compiler)) : NULL;
    return tj_print_json(json_pack("{so ss sI ss sb so so* ss*}", "path", tj_json_text(file->path.data), "kind",
                                   kinds[file->kind], "bytes", (json_int_t)file->bytes, "used", used, "damaged",
                                   file->damaged, "description", tj_json_text(tj_buffer_text(&file->description)),
                                   "nvrtc", nvrtc, "flaws", file->flaws ? tj_flaws_text(file->flaws) : NULL));
}

static tilejit_status print_file(const job *work, const tj_cache_file *file) {
    char used[32] = "";
    struct tm date;
    if (gmtime_r(&file->used, &date)) (void)strftime(used, sizeof used, "%Y-%m-%d", &date);
    if (work->json) return print_json_file(file, used);
    tj_print("%-14.14s %6.0f KiB  %s  %s%s", strrchr(file->path.data, '/') + 1, ceil((double)file->bytes / 1024), used,
             file->damaged ? "DAMAGED: " : "", tj_buffer_text(&file->description));
    if (file->compiler)
        tj_print(" (NVRTC %d.%d%s%s)", tj_major(file->compiler), tj_minor(file->compiler), file->flaws ? "; " : "",
                 tj_flaws_text(file->flaws));
    tj_print("\n");
    return TILEJIT_OK;
}

static tilejit_status report(job *work, bool every_file, int *damaged) {
    int counts[TJ_FILE_KIND_COUNT] = {0};
    int64_t bytes = 0;
    for (size_t i = 0; i < work->found.count; ++i) {
        tj_cache_file *file = &work->found.files[i];
        TJ_TRY(tj_cache_file_examine(file));
        if (every_file || file->damaged) TJ_TRY(print_file(work, file));
        ++counts[file->kind];
        bytes += file->bytes;
        *damaged += file->damaged;
    }
    if (work->json)
        return tj_print_json(json_pack("{si si sI si}", "kernels", counts[TJ_FILE_KERNEL], "tuning_files",
                                       counts[TJ_FILE_RECORDS], "bytes", (json_int_t)bytes, "damaged", *damaged));
    tj_print("kernels: %d, tuning files: %d, size: %.1f MiB, damaged: %d\n", counts[TJ_FILE_KERNEL],
             counts[TJ_FILE_RECORDS], mebibytes(bytes), *damaged);
    return TILEJIT_OK;
}

static tilejit_status list(job *work) { return report(work, true, &(int){0}); }

static tilejit_status verify(job *work) {
    int damaged = 0;
    TJ_TRY(report(work, false, &damaged));
    if (damaged == 0) return TILEJIT_OK;
    return TJ_FAIL(TILEJIT_ERROR_IO,
                   "damaged files in the cache: %d. `tilejit cache prune` removes such kernels; a tuning file is "
                   "yours to mend or delete.",
                   damaged);
}

/* ---- Removal ---- */

/* Files come most recently used first, so `kernel_bytes`, which counts the sound kernels up to this one, passes the
 * limit at the least recently used. */
static bool must_go(const job *work, const tj_cache_file *file, int64_t kernel_bytes) {
    const double age = difftime(time(NULL), file->used);
    if (file->kind == TJ_FILE_RECORDS) return work->with_records;
    if (file->kind == TJ_FILE_TEMPORARY) return age > ABANDONED_AFTER_SECONDS;
    return file->damaged || age > work->max_seconds || (double)kernel_bytes > work->max_bytes;
}

static tilejit_status prune(job *work) {
    int removed = 0, kept = 0;
    int64_t freed = 0, kernel_bytes = 0;
    for (size_t i = 0; i < work->found.count; ++i) {
        tj_cache_file *file = &work->found.files[i];
        TJ_TRY(tj_cache_file_examine(file));
        if (file->kind == TJ_FILE_KERNEL && !file->damaged) kernel_bytes += file->bytes;
        if (!must_go(work, file, kernel_bytes)) {
            ++kept;
            continue;
        }
        if (work->dry_run)
            TJ_TRY(print_file(work, file));
        else if (unlink(file->path.data) != 0 && errno != ENOENT)
            return TJ_FAIL(TILEJIT_ERROR_IO, "%s: cannot remove: %s", file->path.data, strerror(errno));
        ++removed;
        freed += file->bytes;
    }
    if (work->json)
        return tj_print_json(json_pack("{si sI si sb}", "removed", removed, "bytes", (json_int_t)freed, "kept", kept,
                                       "dry_run", work->dry_run));
    tj_print("files %s: %d (%.1f MiB), kept: %d\n", work->dry_run ? "to remove" : "removed", removed, mebibytes(freed),
             kept);
    return TILEJIT_OK;
}

static tilejit_status clear(job *work) {
    work->max_bytes = -1;
    return prune(work);
}

/* ---- The command line ---- */

typedef struct unit {
    const char *name;
    double worth;
} unit;

/* Each list ends without a name. An age has no default unit: 30 could mean days or seconds. */
static const unit sizes[] = {{"", 1},         {"B", 1},    {"K", 0x1p10}, {"KiB", 0x1p10}, {"KB", 1e3}, {"M", 0x1p20},
                             {"MiB", 0x1p20}, {"MB", 1e6}, {"G", 0x1p30}, {"GiB", 0x1p30}, {"GB", 1e9}, {0}};
static const unit ages[] = {{"s", 1}, {"min", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}, {0}};

static tilejit_status amount(const tj_invocation *invocation, const char *option, const unit *units,
                             const char *examples, double *value) {
    const char *text = tj_option_text(invocation, option);
    if (!text) return TILEJIT_OK;
    char *end = NULL;
    const double number = strtod(text, &end);
    for (; end != text && isfinite(number) && number >= 0 && units->name; ++units) {
        if (!tj_same_name(end, units->name)) continue;
        *value = number * units->worth;
        return TILEJIT_OK;
    }
    return TJ_INVALID("%s: '%s' is not an amount such as %s", option, text, examples);
}

static const struct action {
    const char *name;
    tilejit_status (*run)(job *work);
    bool removes;        /* and so sees only the folder that is written */
    const char *options; /* that apply to it */
} actions[] = {
    {"list", list, false, "--json"},
    {"verify", verify, false, "--json"},
    {"prune", prune, true, "--json --dry-run --max-size --max-age"},
    {"clear", clear, true, "--json --dry-run --records"},
};

static tilejit_status read_job(const tj_invocation *invocation, const struct action **action, job *work) {
    if (invocation->count != 1) return TJ_INVALID("cache needs one action: list, verify, prune or clear");
    int row = 0;
    TJ_TRY(tj_parse_name(invocation->arguments[0], "action", &(tj_names)TJ_NAMES(actions), &row));
    *action = &actions[row];
    for (const tj_option *option = invocation->command->options; option->name; ++option)
        if (tj_option_given(invocation, option->name) && !strstr((*action)->options, option->name))
            return TJ_INVALID("%s does not apply to `cache %s`", option->name, (*action)->name);
    *work = (job){.json = invocation->json,
                  .dry_run = tj_option_given(invocation, "--dry-run"),
                  .with_records = tj_option_given(invocation, "--records"),
                  .max_bytes = INFINITY,
                  .max_seconds = INFINITY};
    TJ_TRY(amount(invocation, "--max-size", sizes, "500M or 2G", &work->max_bytes));
    return amount(invocation, "--max-age", ages, "90min, 12h, 30d or 4w", &work->max_seconds);
}

static tilejit_status find_files(const tj_cache *cache, bool only_written, tj_cache_files *found) {
    if (!(only_written ? tj_cache_written_folder(cache) : tj_cache_folder(cache, 0)))
        return TJ_FAIL(TILEJIT_ERROR_IO, "there is no cache folder to work on. Set TILEJIT_CACHE_DIR.");
    for (int i = 0; tj_cache_folder(cache, i) && !(only_written && i > 0); ++i)
        TJ_TRY(tj_cache_files_find(tj_cache_folder(cache, i), found));
    return TILEJIT_OK;
}

static tilejit_status run(const tj_invocation *invocation) {
    const struct action *action = NULL;
    job work;
    TJ_TRY(read_job(invocation, &action, &work));
    tj_cache *cache = NULL;
    TJ_TRY(tj_cache_open(NULL, &cache));
    tilejit_status status = find_files(cache, action->removes, &work.found);
    if (status == TILEJIT_OK) status = action->run(&work);
    tj_cache_files_free(&work.found);
    tj_cache_close(cache);
    return status;
}

const tj_command tj_cache_command = {
    .name = "cache",
    .usage = "list|verify|prune|clear",
    .summary = "List, verify, prune or clear the cache of kernels.",
    .details = "  list    every kernel and tuning file, most recently used first\n"
               "  verify  check every byte, and fail if a file is damaged\n"
               "  prune   remove damaged kernels, abandoned writes, and kernels past --max-age or --max-size\n"
               "  clear   remove every kernel\n\n"
               "Only tilejit's own files are touched, and tuning records stay unless `clear --records` says so.\n"
               "With TILEJIT_CACHE_DIR=A:B, list and verify read both folders, and prune and clear change only A.\n",
    .options =
        (const tj_option[]){
            {"--max-size", "SIZE", "prune: keep the most recently used kernels that fit (500M, 2G)", NULL},
            {"--max-age", "AGE", "prune: keep the kernels used within this time (12h, 30d, 4w)", NULL},
            {"--records", NULL, "clear: remove the tuning records too", NULL},
            {"--dry-run", NULL, "prune, clear: only show what would be removed", NULL},
            TJ_JSON_OPTION,
            {0}},
    .run = run,
};

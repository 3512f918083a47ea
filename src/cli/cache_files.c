#include "cli/cache_files.h"

#include "runtime/cache_entry.h"
#include "runtime/records_file.h"
#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef bool (*name_test)(const char *name);

static bool names_kernel(const char *name) { return tj_entry_parse_name(name, &(tj_cache_key){{0}}); }

/* Records are named for a GPU profile, or for the architecture of a GPU that has none. */
static bool names_records(const char *name) {
    const tj_gpu *gpus = NULL;
    int count = 0;
    if (tj_gpus(&gpus, &count) != TILEJIT_OK) return false;
    for (int i = 0; i < count; ++i) {
        const size_t size = strlen(gpus[i].name);
        if (strncmp(name, gpus[i].name, size) == 0 && strcmp(name + size, ".yaml") == 0) return true;
    }
    return fnmatch("sm_+([0-9]).yaml", name, FNM_EXTMATCH) == 0;
}

static tilejit_status add(tj_cache_files *found, tj_file_kind kind, const char *folder, const char *name,
                          const struct stat *about) {
    if (found->count == found->capacity) {
        tj_cache_file *files = reallocarray(found->files, 2 * found->capacity + 1, sizeof *files);
        if (!files) return TJ_OUT_OF_MEMORY();
        found->files = files;
        found->capacity = 2 * found->capacity + 1;
    }
    tj_cache_file *file = &found->files[found->count++];
    *file = (tj_cache_file){.kind = kind, .bytes = about->st_size, .used = about->st_mtime};
    tj_buffer_printf(&file->path, "%s/%s", folder, name);
    return tj_buffer_status(&file->path);
}

/* Adds the files that pass `test` as `kind`, and temporary files. */
static tilejit_status scan(const char *folder, name_test test, tj_file_kind kind, tj_cache_files *found) {
    DIR *listing = opendir(folder);
    if (!listing && (errno == ENOENT || (errno == ENOTDIR && kind == TJ_FILE_RECORDS))) return TILEJIT_OK;
    if (!listing) return TJ_FAIL(TILEJIT_ERROR_IO, "%s: cannot list: %s", folder, strerror(errno));
    tilejit_status status = TILEJIT_OK;
    for (const struct dirent *entry = readdir(listing); entry && !status; entry = readdir(listing)) {
        const bool temporary = tj_file_is_temporary(entry->d_name);
        struct stat about;
        if ((temporary || test(entry->d_name)) && fstatat(dirfd(listing), entry->d_name, &about, 0) == 0 &&
            S_ISREG(about.st_mode))
            status = add(found, temporary ? TJ_FILE_TEMPORARY : kind, folder, entry->d_name, &about);
    }
    closedir(listing);
    return status;
}

static int latest_first(const void *left, const void *right) {
    const tj_cache_file *a = left, *b = right;
    if (a->used != b->used) return a->used > b->used ? -1 : 1;
    return strcmp(a->path.data, b->path.data);
}

tilejit_status tj_cache_files_find(const char *folder, tj_cache_files *found) {
    const size_t start = found->count;
    tj_buffer records = {0};
    tj_buffer_printf(&records, "%s/" TJ_RECORDS_FOLDER, folder);
    tilejit_status status = tj_buffer_status(&records);
    if (status == TILEJIT_OK) status = scan(folder, names_kernel, TJ_FILE_KERNEL, found);
    if (status == TILEJIT_OK) status = scan(records.data, names_records, TJ_FILE_RECORDS, found);
    if (status == TILEJIT_OK && found->count > start)
        qsort(found->files + start, found->count - start, sizeof *found->files, latest_first);
    tj_buffer_free(&records);
    return status;
}

void tj_cache_files_free(tj_cache_files *found) {
    for (size_t i = 0; i < found->count; ++i) {
        tj_buffer_free(&found->files[i].path);
        tj_buffer_free(&found->files[i].description);
    }
    free(found->files);
    *found = (tj_cache_files){0};
}

static tilejit_status examine_kernel(tj_cache_file *file) {
    tj_cache_key key = {{0}};
    tj_entry_parse_name(strrchr(file->path.data, '/') + 1, &key);
    tj_cubin cubin = {0};
    const tilejit_status status = tj_entry_read(file->path.data, key, &cubin, &file->description, NULL);
    file->compiler = cubin.compiler;
    file->flaws = cubin.flaws;
    tj_cubin_free(&cubin);
    return status;
}

static tilejit_status examine_records(tj_cache_file *file) {
    tj_records *records = NULL;
    TJ_TRY(tj_records_create(NULL, &records));
    const tilejit_status status = tj_records_load(records, file->path.data);
    int count = 0;
    tj_records_list(records, &count);
    if (status == TILEJIT_OK) tj_buffer_printf(&file->description, "%d tuning record%s", count, count == 1 ? "" : "s");
    tj_records_free(records);
    return status;
}

static tilejit_status examine_temporary(tj_cache_file *file) {
    tj_buffer_printf(&file->description, "an unfinished write");
    return TILEJIT_OK;
}

tilejit_status tj_cache_file_examine(tj_cache_file *file) {
    static tilejit_status (*const examine[TJ_FILE_KIND_COUNT])(tj_cache_file *) = {
        [TJ_FILE_KERNEL] = examine_kernel,
        [TJ_FILE_RECORDS] = examine_records,
        [TJ_FILE_TEMPORARY] = examine_temporary,
    };
    const tilejit_status status = examine[file->kind](file);
    if (status == TILEJIT_ERROR_MEMORY) return status;
    file->damaged = status != TILEJIT_OK && status != TILEJIT_ERROR_NOT_CACHED;
    if (status != TILEJIT_OK) tj_buffer_printf(&file->description, "%s", tilejit_last_error());
    return tj_buffer_status(&file->description);
}

#include "runtime/cache.h"

#include "support/file.h"
#include "support/log.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct tj_cache {
    tj_buffer paths; /* each ended by a NUL */
    int count;
    bool first_left_out;
    atomic_bool warned;
};

static bool open_to_everyone(const char *path) {
    const char *trust = tj_environment("TILEJIT_TRUST_CACHE");
    struct stat about;
    return !(trust && strcmp(trust, "1") == 0) && stat(path, &about) == 0 && S_ISDIR(about.st_mode) &&
           (about.st_mode & S_IWOTH);
}

/* The path is made absolute, since a server may change its working folder later. A shell leaves the ~ of A:~/B, of a
 * quoted value and of a Dockerfile's ENV as it is. */
static void add_folder(tj_cache *cache, const char *name, size_t size) {
    const size_t start = cache->paths.size;
    const char *home = tj_environment("HOME");
    if (home && name[0] == '~' && (size == 1 || name[1] == '/')) {
        tj_buffer_printf(&cache->paths, "%s", home);
        ++name;
        --size;
    } else if (name[0] != '/') {
        char *working = getcwd(NULL, 0);
        if (working) tj_buffer_printf(&cache->paths, "%s/", working);
        free(working);
    }
    tj_buffer_append(&cache->paths, name, size);
    tj_buffer_append(&cache->paths, "", 1);
    if (cache->paths.failed) return;
    if (!open_to_everyone(cache->paths.data + start)) {
        ++cache->count;
        return;
    }
    tj_log(TILEJIT_LOG_WARN,
           "ignoring the cache %s: everyone can write to it, and kernels are code. Remove that permission (chmod o-w) "
           "or set TILEJIT_TRUST_CACHE=1.",
           cache->paths.data + start);
    cache->paths.size = start;
    if (cache->count == 0) cache->first_left_out = cache->warned = true;
}

static void add_list(tj_cache *cache, const char *list) {
    while (*list) {
        const size_t size = strcspn(list, ":");
        if (size) add_folder(cache, list, size);
        list += size + (list[size] == ':');
    }
}

static void add_default(tj_cache *cache) {
    const char *xdg = tj_environment("XDG_CACHE_HOME"), *home = tj_environment("HOME");
    tj_buffer path = {0};
    if (xdg && xdg[0] == '/')
        tj_buffer_printf(&path, "%s/tilejit", xdg);
    else if (home)
        tj_buffer_printf(&path, "%s/.cache/tilejit", home);
    if (path.size) add_folder(cache, path.data, path.size);
    cache->paths.failed |= path.failed;
    tj_buffer_free(&path);
}

tilejit_status tj_cache_open(const char *folders, tj_cache **cache) {
    *cache = NULL;
    tj_cache *opened = calloc(1, sizeof *opened);
    if (!opened) return TJ_OUT_OF_MEMORY();
    if (!folders || !*folders) folders = tj_environment("TILEJIT_CACHE_DIR");
    if (folders)
        add_list(opened, folders);
    else
        add_default(opened);
    if (opened->paths.failed) {
        tj_cache_close(opened);
        return TJ_OUT_OF_MEMORY();
    }
    *cache = opened;
    return TILEJIT_OK;
}

void tj_cache_close(tj_cache *cache) {
    if (!cache) return;
    tj_buffer_free(&cache->paths);
    free(cache);
}

const char *tj_cache_folder(const tj_cache *cache, int index) {
    if (index >= cache->count) return NULL;
    const char *path = cache->paths.data;
    for (int i = 0; i < index; ++i) path += strlen(path) + 1;
    return path;
}

const char *tj_cache_written_folder(const tj_cache *cache) {
    return cache->first_left_out ? NULL : tj_cache_folder(cache, 0);
}

tilejit_status tj_cache_prepare(const tj_cache *cache, const char **folder) {
    *folder = tj_cache_written_folder(cache);
    if (cache->first_left_out) return TJ_FAIL(TILEJIT_ERROR_IO, "the cache is ignored, as everyone can write to it");
    if (!*folder) return TJ_FAIL(TILEJIT_ERROR_IO, "there is no cache: TILEJIT_CACHE_DIR and HOME name no folder");
    TJ_TRY(tj_make_folders(*folder));
    if (access(*folder, W_OK) != 0) return TJ_FAIL(TILEJIT_ERROR_IO, "%s: cannot write: %s", *folder, strerror(errno));
    return TILEJIT_OK;
}

void tj_cache_warn_unwritable(tj_cache *cache) {
    tj_log(atomic_exchange(&cache->warned, true) ? TILEJIT_LOG_DEBUG : TILEJIT_LOG_WARN,
           "%s. New kernels and tuning will last only for this process; set TILEJIT_CACHE_DIR to a writable folder.",
           tilejit_last_error());
}

static tilejit_status entry_path(const char *folder, tj_cache_key key, tj_buffer *path) {
    tj_buffer_printf(path, "%s/", folder);
    tj_entry_name(key, path);
    return tj_buffer_status(path);
}

static bool load_from(const char *folder, tj_cache_key key, int compiler, tj_cubin *cubin) {
    tj_buffer path = {0};
    tilejit_status status = entry_path(folder, key, &path);
    if (status == TILEJIT_OK) status = tj_entry_read(path.data, key, cubin, NULL);
    if (status == TILEJIT_ERROR_IO) tj_log(TILEJIT_LOG_WARN, "ignoring a cache entry: %s", tilejit_last_error());
    tj_buffer_free(&path);
    if (status == TILEJIT_OK && (compiler == 0 || cubin->compiler == compiler)) return true;
    tj_cubin_free(cubin);
    return false;
}

bool tj_cache_load(const tj_cache *cache, tj_cache_key key, int compiler, tj_cubin *cubin) {
    for (int i = 0; i < cache->count; ++i)
        if (load_from(tj_cache_folder(cache, i), key, compiler, cubin)) return true;
    return false;
}

tilejit_status tj_cache_store(const tj_cache *cache, tj_cache_key key, const char *description, const tj_cubin *cubin) {
    const char *folder = NULL;
    TJ_TRY(tj_cache_prepare(cache, &folder));
    tj_buffer path = {0}, bytes = {0};
    tilejit_status status = entry_path(folder, key, &path);
    if (status == TILEJIT_OK) status = tj_entry_encode(key, description, cubin, &bytes);
    if (status == TILEJIT_OK) status = tj_file_publish(path.data, bytes.data, bytes.size);
    tj_buffer_free(&path);
    tj_buffer_free(&bytes);
    return status;
}

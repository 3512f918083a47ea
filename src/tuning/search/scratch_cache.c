#include "tuning/search/scratch_cache.h"

#include "support/file.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REMOVALS = 10 };

static tilejit_status make_folder(tj_buffer *folder) {
    const char *parent = tj_environment("TMPDIR");
    if (!parent || strchr(parent, ':')) parent = "/tmp"; /* a colon would split the list of folders */
    tj_buffer_printf(folder, "%s/tilejit-tune-XXXXXX", parent);
    if (!folder->failed && mkdtemp(folder->data)) return TILEJIT_OK;
    tj_set_error("cannot make a folder in %s: %s. Set TMPDIR.", parent, strerror(errno));
    tj_buffer_free(folder);
    return TILEJIT_ERROR_IO;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

/* Other threads may still be adding files, so it takes a few tries. */
static void remove_folder(const tj_scratch_cache *scratch) {
    for (int i = 0; i < REMOVALS && access(scratch->folder.data, F_OK) == 0; ++i)
        nftw(scratch->folder.data, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void *remove_on_signal(void *user) {
    const tj_scratch_cache *scratch = user;
    int received = 0;
    if (sigwait(&scratch->signals, &received) != 0) return NULL;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    remove_folder(scratch);
    pthread_sigmask(SIG_UNBLOCK, &scratch->signals, NULL);
    (void)raise(received);
    return NULL;
}

/* Later threads and children inherit the blocked signals, so only the guard sees them. */
static void start_guard(tj_scratch_cache *scratch) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&scratch->signals);
    for (int i = 0; i < TJ_COUNT(endings); ++i) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&scratch->signals, endings[i]);
    }
    pthread_sigmask(SIG_BLOCK, &scratch->signals, NULL);
    scratch->guarded = pthread_create(&scratch->guard, NULL, remove_on_signal, scratch) == 0;
    if (!scratch->guarded) pthread_sigmask(SIG_UNBLOCK, &scratch->signals, NULL);
}

tilejit_status tj_scratch_cache_open(const tj_cache *cache, bool lasting, tj_scratch_cache *scratch) {
    const char *written = NULL;
    if (!lasting || tj_cache_prepare(cache, &written) != TILEJIT_OK) TJ_TRY(make_folder(&scratch->folder));
    if (scratch->folder.size) start_guard(scratch);
    tj_buffer_printf(&scratch->folders, "%s", tj_buffer_text(&scratch->folder));
    for (int i = 0; tj_cache_folder(cache, i); ++i)
        tj_buffer_printf(&scratch->folders, "%s%s", scratch->folders.size ? ":" : "", tj_cache_folder(cache, i));
    TJ_TRY(tj_buffer_status(&scratch->folders));
    scratch->cubins.policy = TJ_CUBIN_ANY;
    return tj_cache_open(scratch->folders.data, &scratch->cubins.cache);
}

void tj_scratch_cache_close(tj_scratch_cache *scratch) {
    if (scratch->folder.size) remove_folder(scratch);
    if (scratch->guarded) {
        pthread_cancel(scratch->guard);
        pthread_join(scratch->guard, NULL);
        pthread_sigmask(SIG_UNBLOCK, &scratch->signals, NULL);
    }
    tj_cache_close(scratch->cubins.cache);
    tj_buffer_free(&scratch->folder);
    tj_buffer_free(&scratch->folders);
}

tilejit_status tj_scratch_cache_keep(const tj_scratch_cache *scratch, const tj_recipe *recipe, const tj_cache *cache) {
    for (int role = 0; role < TJ_ROLE_COUNT; ++role)
        if (tj_recipe_has(recipe, role)) TJ_TRY(tj_cubin_copy(&scratch->cubins, &recipe->kernels[role], cache));
    return TILEJIT_OK;
}

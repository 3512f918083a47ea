/* The `tilejit` command: finds a command, runs it, and turns its status into a message and an exit status. */
#include "cli/commands.h"
#include "cli/output.h"
#include "support/names.h"
#include "support/numbers.h"

#include <signal.h>
#include <string.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE, EXIT_UNAVAILABLE };

static const tj_command *const commands[] = {
#define ADDRESS(name) &tj_##name##_command,
    TJ_COMMANDS(ADDRESS)
#undef ADDRESS
};

static void print_overview(void) {
    tj_print(
        "usage: tilejit COMMAND [arguments]\n\n"
        "FP4, FP8 and INT4 matrix products on NVIDIA GPUs: compiled at first use, cached and tuned.\n\ncommands:\n");
    for (int i = 0; i < TJ_COUNT(commands); ++i)
        if (commands[i]->summary) tj_print("  %-8s%s\n", commands[i]->name, commands[i]->summary);
    tj_print("\n`tilejit COMMAND --help` tells more, and `tilejit --version` gives the version.\n\n"
             "environment:\n"
             "  TILEJIT_CACHE_DIR    the cache (default ~/.cache/tilejit); with A:B, A is written and both are read\n"
             "  TILEJIT_TRUST_CACHE  1 accepts a cache folder that everyone can write to\n"
             "  TILEJIT_TUNING       a tuning file to consult first\n"
             "  TILEJIT_RECORD       a workload file that each planned problem is added to\n"
             "  TILEJIT_NVRTC        the path of libnvrtc, or `none` to forbid compiling\n"
             "  TILEJIT_LOG          error, warn (default), info or debug\n\n"
             "exit status: 0 done; 1 the work failed; 2 bad usage or input; 3 no usable GPU, driver or NVRTC\n");
}

static tilejit_status find_command(const char *name, const tj_command **command) {
    tj_nearest nearest = {.word = name};
    for (int i = 0; i < TJ_COUNT(commands); ++i) {
        *command = commands[i];
        if (strcmp(name, commands[i]->name) == 0) return TILEJIT_OK;
        if (commands[i]->summary) tj_nearest_offer(&nearest, commands[i]->name);
    }
    if (nearest.name) return TJ_INVALID("'%s' is not a command. Did you mean '%s'?", name, nearest.name);
    return TJ_INVALID("'%s' is not a command. `tilejit --help` lists them.", name);
}

static tilejit_status help(const char *name) {
    if (!name) {
        print_overview();
        return TILEJIT_OK;
    }
    const tj_command *command = NULL;
    TJ_TRY(find_command(name, &command));
    tj_command_print_help(command);
    return TILEJIT_OK;
}

static tilejit_status dispatch(int argc, char **argv) {
    if (argc < 2) return TJ_INVALID("no command given. `tilejit --help` lists them.");
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0)
        return help(argv[2]);
    if (strcmp(argv[1], "--version") == 0) {
        tj_print("tilejit %s\n", tilejit_version());
        return TILEJIT_OK;
    }
    const tj_command *command = NULL;
    TJ_TRY(find_command(argv[1], &command));
    tj_invocation invocation;
    tilejit_status status = tj_invocation_parse(command, argc, argv, &invocation);
    if (status == TILEJIT_OK && invocation.help)
        tj_command_print_help(command);
    else if (status == TILEJIT_OK)
        status = command->run(&invocation);
    tj_invocation_free(&invocation);
    return status;
}

int main(int argc, char **argv) {
    /* Past a limit on file size, a write then fails and is cleaned up, where the signal would kill. */
    (void)signal(SIGXFSZ, SIG_IGN);
    tilejit_status status = tj_output_start();
    if (status == TILEJIT_OK) status = dispatch(argc, argv);
    if (status == TILEJIT_OK) status = tj_output_finish();
    if (status == TILEJIT_OK) return EXIT_DONE;
    tj_note("tilejit: %s", tilejit_last_error());
    if (status == TILEJIT_ERROR_INVALID) return EXIT_USAGE;
    return status == TILEJIT_ERROR_UNAVAILABLE ? EXIT_UNAVAILABLE : EXIT_FAILED;
}

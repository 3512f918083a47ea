/* A command, the table of its options, and one invocation of it. Parsing and --help both read these tables. */
#pragma once

#include "support/error.h"

#include <stdbool.h>

typedef struct tj_option {
    const char *name;  /* "--tile" or "-o" */
    const char *value; /* what --help calls its value, such as "FILE"; NULL for a switch */
    const char *help;  /* NULL hides it */
    const char *alias; /* a second spelling; may be NULL */
} tj_option;

#define TJ_JSON_OPTION                                                                                                 \
    { "--json", NULL, "print one JSON object per line", NULL }
#define TJ_OUTPUT_OPTION(help)                                                                                         \
    { "-o", "FILE", help, "--output" }

typedef struct tj_invocation tj_invocation;

typedef struct tj_command {
    const char *name;
    const char *usage;        /* what may follow the name, options aside; NULL if it takes only options */
    const char *summary;      /* one line; NULL hides the command */
    const char *details;      /* the rest of its --help, ending in a newline; may be NULL */
    const tj_option *options; /* ended by {0} */
    /* main prints the message of a failure, and turns its status into the exit status. */
    tilejit_status (*run)(const tj_invocation *invocation);
} tj_command;

struct tj_invocation {
    const tj_command *command;
    const char **arguments; /* all that are not options, in order */
    int count;
    const char **values; /* for each option; NULL where it is not given */
    char *const *argv;   /* the whole command line, ended by NULL */
    bool json, help;
};

/* `argv` holds the program, the command's name and the rest. The caller frees `invocation` either way. */
tilejit_status tj_invocation_parse(const tj_command *command, int argc, char *const *argv, tj_invocation *invocation);
void tj_invocation_free(tj_invocation *invocation);

/* An option's value, "" for a switch, or NULL if it was not given or this command has no such option. */
const char *tj_option_text(const tj_invocation *invocation, const char *name);
static inline bool tj_option_given(const tj_invocation *invocation, const char *name) {
    return tj_option_text(invocation, name) != NULL;
}
tilejit_status tj_option_required(const tj_invocation *invocation, const char *name, const char **value);

/* These leave `value` as it is when the option was not given. `choices` is ended by NULL, and matched ignoring case. */
tilejit_status tj_option_integer(const tj_invocation *invocation, const char *name, int64_t least, int64_t most,
                                 int64_t *value);
tilejit_status tj_option_number(const tj_invocation *invocation, const char *name, double least, double most,
                                double *value);
tilejit_status tj_option_choice(const tj_invocation *invocation, const char *name, const char *const *choices,
                                int *value);

void tj_command_print_help(const tj_command *command);

#include "cli/command.h"

#include "cli/output.h"
#include "support/names.h"
#include "support/numbers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const tj_option help_option = {"--help", NULL, "show this help", "-h"};

static bool spells(const char *name, const char *word, size_t size) {
    return name && strlen(name) == size && strncmp(name, word, size) == 0;
}

static bool is_option(const tj_option *option, const char *word, size_t size) {
    return spells(option->name, word, size) || spells(option->alias, word, size);
}

/* -1 if the command has no such option. */
static int find_option(const tj_command *command, const char *word, size_t size) {
    for (int i = 0; command->options[i].name; ++i)
        if (is_option(&command->options[i], word, size)) return i;
    return -1;
}

static tilejit_status unknown_option(const tj_command *command, const char *word, size_t size) {
    char *name = strndup(word, size);
    if (!name) return TJ_OUT_OF_MEMORY();
    tj_nearest nearest = {.word = name};
    tj_nearest_offer(&nearest, help_option.name);
    for (const tj_option *option = command->options; option->name; ++option) {
        if (option->help) tj_nearest_offer(&nearest, option->name);
        if (option->help && option->alias) tj_nearest_offer(&nearest, option->alias);
    }
    if (nearest.name)
        tj_set_error("%s has no option %s. Did you mean %s?", command->name, name, nearest.name);
    else
        tj_set_error("%s has no option %s. See `tilejit %s --help`.", command->name, name, command->name);
    free(name);
    return TILEJIT_ERROR_INVALID;
}

/* Takes the option at argv[*at], and moves past its value. */
static tilejit_status parse_option(tj_invocation *invocation, int *at) {
    const char *word = invocation->argv[*at], *next = invocation->argv[*at + 1];
    const size_t size = strcspn(word, "=");
    const int index = find_option(invocation->command, word, size);
    if (index < 0) return unknown_option(invocation->command, word, size);
    const tj_option *option = &invocation->command->options[index];
    const char *value = word[size] ? word + size + 1 : NULL;
    if (!option->value && value) return TJ_INVALID("%s takes no value", option->name);
    if (option->value && !value && next && strncmp(next, "--", 2) != 0) value = invocation->argv[++*at];
    if (option->value && (!value || !*value))
        return TJ_INVALID("%s needs a value: %s %s", option->name, option->name, option->value);
    if (value && invocation->values[index] && strcmp(value, invocation->values[index]) != 0)
        return TJ_INVALID("%s is given twice, as '%s' and '%s'", option->name, invocation->values[index], value);
    invocation->values[index] = value ? value : "";
    return TILEJIT_OK;
}

tilejit_status tj_invocation_parse(const tj_command *command, int argc, char *const *argv, tj_invocation *invocation) {
    *invocation = (tj_invocation){.command = command, .argv = argv};
    for (int at = 2; at < argc && strcmp(argv[at], "--") != 0; ++at)
        invocation->help |= is_option(&help_option, argv[at], strlen(argv[at]));
    if (invocation->help) return TILEJIT_OK;

    size_t options = 0;
    while (command->options[options].name) ++options;
    invocation->values = calloc(options + 1, sizeof *invocation->values);
    invocation->arguments = calloc((size_t)argc, sizeof *invocation->arguments);
    if (!invocation->values || !invocation->arguments) return TJ_OUT_OF_MEMORY();

    bool options_ended = false;
    for (int at = 2; at < argc; ++at) {
        if (options_ended || argv[at][0] != '-' || argv[at][1] == '\0')
            invocation->arguments[invocation->count++] = argv[at];
        else if (strcmp(argv[at], "--") == 0)
            options_ended = true;
        else
            TJ_TRY(parse_option(invocation, &at));
    }
    if (invocation->count && !command->usage)
        return TJ_INVALID("%s takes only options, not '%s'", command->name, invocation->arguments[0]);
    invocation->json = tj_option_given(invocation, "--json");
    return TILEJIT_OK;
}

void tj_invocation_free(tj_invocation *invocation) {
    free(invocation->arguments);
    free(invocation->values);
    *invocation = (tj_invocation){0};
}

const char *tj_option_text(const tj_invocation *invocation, const char *name) {
    const int index = find_option(invocation->command, name, strlen(name));
    return index < 0 ? NULL : invocation->values[index];
}

tilejit_status tj_option_required(const tj_invocation *invocation, const char *name, const char **value) {
    const char *command = invocation->command->name;
    *value = tj_option_text(invocation, name);
    return *value ? TILEJIT_OK : TJ_INVALID("%s needs %s. See `tilejit %s --help`.", command, name, command);
}

tilejit_status tj_option_integer(const tj_invocation *invocation, const char *name, int64_t least, int64_t most,
                                 int64_t *value) {
    const char *text = tj_option_text(invocation, name);
    if (!text) return TILEJIT_OK;
    char *end = NULL;
    errno = 0;
    const long long parsed = strtoll(text, &end, 10);
    if (end == text || *end || errno || parsed < least || parsed > most)
        return TJ_INVALID("%s: '%s' is not a whole number from %" PRId64 " to %" PRId64, name, text, least, most);
    *value = parsed;
    return TILEJIT_OK;
}

/* The command never calls setlocale, so strtod reads the same everywhere. */
tilejit_status tj_option_number(const tj_invocation *invocation, const char *name, double least, double most,
                                double *value) {
    const char *text = tj_option_text(invocation, name);
    if (!text) return TILEJIT_OK;
    char *end = NULL;
    const double parsed = strtod(text, &end);
    if (end == text || *end || !(parsed >= least && parsed <= most))
        return TJ_INVALID("%s: '%s' is not a number from %g to %g", name, text, least, most);
    *value = parsed;
    return TILEJIT_OK;
}

tilejit_status tj_option_choice(const tj_invocation *invocation, const char *name, const char *const *choices,
                                int *value) {
    const char *text = tj_option_text(invocation, name);
    if (!text) return TILEJIT_OK;
    for (int i = 0; choices[i]; ++i) {
        if (strcasecmp(text, choices[i]) != 0) continue;
        *value = i;
        return TILEJIT_OK;
    }
    tj_set_error("%s: '%s' is not one of %s", name, text, choices[0]);
    for (int i = 1; choices[i]; ++i) tj_set_error("%s, %s", tilejit_last_error(), choices[i]);
    return TILEJIT_ERROR_INVALID;
}

static int label_width(const tj_option *option) {
    return (int)(strlen(option->name) + (option->alias ? strlen(option->alias) + 2 : 0) +
                 (option->value ? strlen(option->value) + 1 : 0));
}

static void print_option(const tj_option *option, int width) {
    tj_print("  %s", option->name);
    if (option->alias) tj_print(", %s", option->alias);
    if (option->value) tj_print(" %s", option->value);
    tj_print("%*s  %s\n", width - label_width(option), "", option->help);
}

void tj_command_print_help(const tj_command *command) {
    tj_print("usage: tilejit %s%s%s [options]\n\n", command->name, command->usage ? " " : "",
             command->usage ? command->usage : "");
    if (command->summary) tj_print("%s\n\n", command->summary);
    if (command->details) tj_print("%s\n", command->details);
    int width = label_width(&help_option);
    for (const tj_option *option = command->options; option->name; ++option)
        if (option->help) width = (int)tj_max(width, label_width(option));
    tj_print("options:\n");
    for (const tj_option *option = command->options; option->name; ++option)
        if (option->help) print_option(option, width);
    print_option(&help_option, width);
}

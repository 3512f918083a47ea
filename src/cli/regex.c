/* Each part of a pattern maps the set of positions where it may start to the set where it may end, so nothing is
 * compiled and nothing backtracks. */
#include "cli/regex.h"

#include "support/numbers.h"

#include <stdlib.h>
#include <string.h>

/* Bit i is the position before the name's character i. */
__extension__ typedef unsigned __int128 positions;

enum { MAX_DEPTH = 32, UNBOUNDED = TJ_REGEX_MAX_NAME + 1 };

typedef struct matcher {
    const char *at, *name;
    int length, depth;
    int64_t steps;
    const char *fault;
} matcher;

static positions position(int index) { return (positions)1 << index; }

static positions fail(matcher *m, const char *fault) {
    if (!m->fault) m->fault = fault;
    return 0;
}

static bool accept(matcher *m, const char *text) {
    if (*m->at != *text || strncmp(m->at, text, strlen(text)) != 0) return false;
    m->at += strlen(text);
    return true;
}

/* ---- Characters. A set of them is the positions of the name that hold one. ---- */

static positions any_character(const matcher *m) { return position(m->length) - 1; }

static positions in_range(matcher *m, char first, char last) {
    m->steps -= 2;
    positions found = 0;
    for (int i = 0; i < m->length; i++)
        if (m->name[i] >= first && m->name[i] <= last) found |= position(i);
    return found;
}

static positions word_characters(matcher *m) {
    return in_range(m, '0', '9') | in_range(m, 'a', 'z') | in_range(m, 'A', 'Z') | in_range(m, '_', '_');
}

static positions word_boundaries(matcher *m) {
    const positions word = word_characters(m);
    return word ^ word << 1;
}

static bool accept_named_class(matcher *m, positions *found) {
    if (accept(m, "\\d")) {
        *found = in_range(m, '0', '9');
    } else if (accept(m, "\\D")) {
        *found = any_character(m) & ~in_range(m, '0', '9');
    } else if (accept(m, "\\w")) {
        *found = word_characters(m);
    } else if (accept(m, "\\W")) {
        *found = any_character(m) & ~word_characters(m);
    } else if (accept(m, "\\s")) {
        *found = 0;
    } else if (accept(m, "\\S")) {
        *found = any_character(m);
    } else {
        return false;
    }
    return true;
}

static char read_literal(matcher *m) {
    const bool escaped = accept(m, "\\");
    const char c = *m->at;
    if (!c) return (char)fail(m, escaped ? "it ends in a backslash" : "a [ is not closed");
    if (escaped && ((c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z')))
        fail(m, "back-references and escapes other than \\d \\w \\s \\b \\A \\Z are not supported");
    m->at++;
    return c;
}

static positions read_class(matcher *m) {
    const bool negated = accept(m, "^");
    positions found = 0, named = 0;
    do {
        if (accept_named_class(m, &named)) {
            found |= named;
            continue;
        }
        const char first = read_literal(m);
        char last = first;
        if (m->at[0] && m->at[1] != ']' && accept(m, "-")) last = read_literal(m);
        if ((unsigned char)last < (unsigned char)first) fail(m, "a range in [ ] runs backwards");
        found |= in_range(m, first, last);
    } while (!m->fault && !accept(m, "]"));
    return negated ? any_character(m) & ~found : found;
}

/* ---- Patterns ---- */

/* NOLINTBEGIN(misc-no-recursion): groups nest, at most MAX_DEPTH deep. */
static positions match_alternatives(matcher *m, positions from);

static positions match_ahead(matcher *m, positions from) {
    const char *start = m->at;
    positions found = match_alternatives(m, 0);
    for (int i = 0; i <= m->length && !m->fault; i++) {
        if (!(from & position(i))) continue;
        m->at = start;
        if (match_alternatives(m, position(i))) found |= position(i);
    }
    return found;
}

static positions match_group(matcher *m, positions from) {
    if (m->depth == MAX_DEPTH) return fail(m, "groups nest more than 32 deep");
    m->depth++;
    const positions everywhere = any_character(m) | position(m->length);
    positions to = 0;
    if (accept(m, "?=")) {
        to = match_ahead(m, from);
    } else if (accept(m, "?!")) {
        to = from & ~match_ahead(m, from);
    } else if (accept(m, "?<=")) {
        to = from & match_alternatives(m, everywhere);
    } else if (accept(m, "?<!")) {
        to = from & ~match_alternatives(m, everywhere);
    } else if (accept(m, "?:") || *m->at != '?') {
        to = match_alternatives(m, from);
    } else {
        fail(m, "flags, named groups and other (? forms are not supported");
    }
    m->depth--;
    return accept(m, ")") ? to : fail(m, "a ( is not closed");
}

static positions match_atom(matcher *m, positions from) {
    if (--m->steps < 0) return fail(m, "the patterns take too long to match");
    positions named = 0;
    if (accept(m, "(")) return match_group(m, from);
    if (accept(m, "[")) return (from & read_class(m)) << 1;
    if (accept(m, ".")) return (from & any_character(m)) << 1;
    if (accept(m, "^") || accept(m, "\\A")) return from & position(0);
    if (accept(m, "$") || accept(m, "\\Z")) return from & (position(m->length) | in_range(m, '.', '.'));
    if (accept(m, "\\b")) return from & word_boundaries(m);
    if (accept(m, "\\B")) return from & ~word_boundaries(m);
    if (accept_named_class(m, &named)) return (from & named) << 1;
    if (strchr("*+?", *m->at)) return fail(m, "a *, + or ? has nothing to repeat");
    const char c = read_literal(m);
    return from ? (from & in_range(m, c, c)) << 1 : 0;
}

/* No name is longer than UNBOUNDED, so a larger count means the same. */
static int read_count(const char **at, int fallback) {
    if (**at < '0' || **at > '9') return fallback;
    char *end = NULL;
    const long count = strtol(*at, &end, 10);
    *at = end;
    return (int)tj_min(count, UNBOUNDED);
}

/* A brace that does not open {n}, {n,}, {,n} or {n,n} is a literal. */
static bool accept_repetition(matcher *m, int *least, int *most) {
    *least = *m->at == '+';
    *most = *m->at == '?' ? 1 : UNBOUNDED;
    if (accept(m, "*") || accept(m, "+") || accept(m, "?")) return true;
    if (m->at[0] != '{' || m->at[1] == '}') return false;
    const char *at = m->at + 1;
    *least = *most = read_count(&at, 0);
    if (*at == ',') {
        at++;
        *most = read_count(&at, UNBOUNDED);
    }
    if (*at != '}') return false;
    if (*most < *least) fail(m, "a count in { } runs backwards");
    m->at = at + 1;
    return true;
}

static positions match_repeated(matcher *m, positions from) {
    const char *atom = m->at;
    positions latest = match_atom(m, from);
    int least = 0, most = 0;
    if (!accept_repetition(m, &least, &most)) return latest;
    (void)accept(m, "?"); /* laziness changes where a match ends, not whether there is one */
    const char *end = m->at;
    positions to = least == 0 ? from : 0;
    for (int count = 1; count <= most && (latest & ~to) && !m->fault; count++) {
        if (count >= least) to |= latest;
        m->at = atom;
        latest = match_atom(m, latest);
    }
    m->at = end;
    return to;
}

static positions match_alternatives(matcher *m, positions from) {
    positions to = 0;
    do {
        positions branch = from;
        m->steps--;
        while (!m->fault && *m->at && *m->at != '|' && *m->at != ')') branch = match_repeated(m, branch);
        to |= branch;
    } while (!m->fault && accept(m, "|"));
    return to;
}
/* NOLINTEND(misc-no-recursion) */

tilejit_status tj_regex_match(const char *pattern, const char *name, int64_t *steps, bool *matches) {
    matcher m = {.at = pattern, .name = name, .length = (int)strnlen(name, TJ_REGEX_MAX_NAME), .steps = *steps};
    *matches = match_alternatives(&m, position(0)) != 0;
    *steps = m.steps;
    if (*m.at) fail(&m, "a ) has no (");
    return m.fault ? TJ_INVALID("%s", m.fault) : TILEJIT_OK;
}

#include <tilejit/tilejit.h>

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define VERSION(major, minor, patch) SPELL(major, minor, patch)

const char *tilejit_version(void) {
    return VERSION(TILEJIT_VERSION_MAJOR, TILEJIT_VERSION_MINOR, TILEJIT_VERSION_PATCH);
}

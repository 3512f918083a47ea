/* A libnvrtc for tests that plan thousands of times. It compiles nothing: its cubin is an ELF header and the words of
 * the source, which is all that the fake driver looks for. The function that $FAKE_NVRTC_FAIL names fails. */
#include <tilejit/tilejit.h>

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* The signatures are NVRTC's. NOLINTBEGIN(misc-unused-parameters) */

enum { NVRTC_ERROR_OUT_OF_MEMORY = 1, NVRTC_ERROR_INTERNAL_ERROR = 11 };

static int result_of(const char *function) {
    const char *failing = getenv("FAKE_NVRTC_FAIL");
    return failing && strcmp(failing, function) == 0 ? NVRTC_ERROR_INTERNAL_ERROR : 0;
}

/* A program is its cubin, which ends at e_shoff. */
TILEJIT_API int nvrtcCreateProgram(Elf64_Ehdr **program, const char *source, const char *name, int count, void *texts,
                                   void *names) {
    if (result_of(__func__)) return result_of(__func__);
    *program = calloc(1, sizeof **program + strlen(source));
    if (!*program) return NVRTC_ERROR_OUT_OF_MEMORY;
    memcpy((*program)->e_ident, ELFMAG, SELFMAG);
    char *const start = (char *)*program, *end = start + sizeof **program;
    for (const char *at = strstr(source, "tilejit_"); at; at = strstr(at, "tilejit_"), ++end)
        while (isalnum((unsigned char)*at) || *at == '_') *end++ = *at++;
    (*program)->e_shoff = (Elf64_Off)(end - start);
    return 0;
}

TILEJIT_API int nvrtcDestroyProgram(void **program) {
    free(*program);
    return 0;
}

/* clang-format off */
#define DEFINE(name, parameters, effect) TILEJIT_API int name parameters { return result_of(#name) ? result_of(#name) : ((effect), 0); }
DEFINE(nvrtcVersion, (int *major, int *minor), (*major = 13, *minor = 0))
DEFINE(nvrtcCompileProgram, (void *program, int count, void *options), (void)0)
DEFINE(nvrtcGetCUBINSize, (const Elf64_Ehdr *program, size_t *size), *size = program->e_shoff)
DEFINE(nvrtcGetCUBIN, (const Elf64_Ehdr *program, char *bytes), memcpy(bytes, program, program->e_shoff))
DEFINE(nvrtcGetPTXSize, (void *program, size_t *size), *size = 1)
DEFINE(nvrtcGetPTX, (void *program, char *bytes), *bytes = '\0')
DEFINE(nvrtcGetProgramLogSize, (void *program, size_t *size), *size = 1)
DEFINE(nvrtcGetProgramLog, (void *program, char *bytes), *bytes = '\0')
/* clang-format on */

TILEJIT_API const char *nvrtcGetErrorString(int result) { return result ? "an error from the fake NVRTC" : "success"; }

/* NOLINTEND(misc-unused-parameters) */

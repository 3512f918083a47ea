/* The files of templates/ and configs/, built into the library. */
#pragma once

#include <stddef.h>

typedef struct tj_embedded_file {
    const char *path; /* from the repository's root, such as "configs/gpus.yaml" */
    const char *text; /* ends with a NUL that `size` does not count */
    size_t size;
    const char *digest; /* of this file and all that it includes, in hexadecimal */
} tj_embedded_file;

/* Sorted by path, and ended by an entry without one. */
extern const tj_embedded_file tj_embedded_files[];

/* NULL if there is no such file. */
const tj_embedded_file *tj_embedded_find(const char *path);

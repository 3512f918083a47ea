#include "support/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *tj_buffer_extend(tj_buffer *buffer, size_t size) {
    if (size >= SIZE_MAX / 2 - buffer->size) buffer->failed = true;
    if (buffer->failed) return NULL;
    const size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        const size_t capacity = needed > 2 * buffer->capacity ? needed : 2 * buffer->capacity;
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void tj_buffer_append(tj_buffer *buffer, const void *bytes, size_t size) {
    void *end = tj_buffer_extend(buffer, size);
    if (end && size) memcpy(end, bytes, size);
}

void tj_buffer_printf(tj_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = tj_buffer_extend(buffer, size < 0 ? SIZE_MAX : (size_t)size);
    if (!end) return;
    va_start(arguments, format);
    (void)vsnprintf(end, (size_t)size + 1, format, arguments);
    va_end(arguments);
}

void tj_buffer_free(tj_buffer *buffer) {
    free(buffer->data);
    *buffer = (tj_buffer){0};
}

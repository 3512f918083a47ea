#include "support/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

void *tj_buffer_extend(tj_buffer *buffer, size_t size) {
    if (size >= SIZE_MAX / 2 - buffer->size) buffer->failed = true;
    if (buffer->failed) return NULL;
    const size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        const size_t doubled = buffer->capacity ? 2 * buffer->capacity : FIRST_CAPACITY;
        const size_t capacity = needed > doubled ? needed : doubled;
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

const char *tj_decimal(int64_t number, char digits[TJ_DECIMAL_BYTES]) {
    char *first = digits + TJ_DECIMAL_BYTES - 1;
    *first = '\0';
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        *--first = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (number < 0) *--first = '-';
    return first;
}

static bool is_plain(const char *format) {
    for (; *format; format++)
        if (*format == '%' && *++format != 's' && *format != 'd' && *format != 'c' && *format != '%') return false;
    return true;
}

/* A plan writes each kernel's header in hundreds of small pieces, and stdio takes far longer to start on one than to
 * write it. So bare %s, %d, %c and %% are written here. */
static void print_plain(tj_buffer *buffer, const char *format, va_list arguments) {
    do {
        const char *run = format;
        while (*format && *format != '%') format++;
        tj_buffer_append(buffer, run, (size_t)(format - run));
        if (!*format) return;
        if (format[1] == 's' || format[1] == 'd') {
            char digits[TJ_DECIMAL_BYTES];
            const char *text =
                format[1] == 's' ? va_arg(arguments, const char *) : tj_decimal(va_arg(arguments, int), digits);
            if (!text) text = "(null)"; /* as glibc has it: a failed buffer's data may be passed on */
            tj_buffer_append(buffer, text, strlen(text));
        } else {
            tj_buffer_append(buffer, &(char){(char)(format[1] == 'c' ? va_arg(arguments, int) : '%')}, 1);
        }
        format += 2;
    } while (*format);
}

static void print_any(tj_buffer *buffer, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    const int size = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    char *end = tj_buffer_extend(buffer, size < 0 ? SIZE_MAX : (size_t)size);
    if (end) (void)vsnprintf(end, (size_t)size + 1, format, arguments);
}

void tj_buffer_printf(tj_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (is_plain(format) ? print_plain : print_any)(buffer, format, arguments);
    va_end(arguments);
}

void tj_buffer_free(tj_buffer *buffer) {
    free(buffer->data);
    *buffer = (tj_buffer){0};
}

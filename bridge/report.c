#include "report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool is_set(const char *variable) {
    const char *value = secure_getenv(variable);
    return value && value[0] && strcmp(value, "0") != 0;
}

/* It bypasses stdio, whose lock and orientation belong to the program. */
__attribute__((format(printf, 1, 0))) static void write_line(const char *format, va_list values) {
    char raw[LINE_SIZE], line[LINE_SIZE] = "libhipkpack: ";
    if (vsnprintf(raw, sizeof raw, format, values) < 0)
        return;
    size_t size = strlen(line);
    for (const char *at = raw; *at && size + sizeof "\\xff" < sizeof line; at++) {
        if (*at >= ' ' && *at <= '~')
            line[size++] = *at;
        else
            size += (size_t)snprintf(line + size, sizeof "\\xff", "\\x%02x", (unsigned char)*at);
    }
    line[size++] = '\n';
    while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR)
        continue;
}

void report(const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_line(format, values);
    va_end(values);
}

void debug(const char *format, ...) {
    if (!is_set("KPACK_DEBUG"))
        return;
    va_list values;
    va_start(values, format);
    write_line(format, values);
    va_end(values);
}

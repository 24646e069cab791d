/* The settings in the environment, and lines on stderr. */
#pragma once

#include <stdbool.h>

#define LINE_SIZE 4096 /* what a pipe takes in one piece */

/* Whether the variable is set to something other than 0. Never in a setuid program. */
bool is_set(const char *variable);

/* Each writes one line, in which every byte that is not printable ASCII is escaped. */
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);
/* Only under KPACK_DEBUG. */
__attribute__((format(printf, 1, 2))) void debug(const char *format, ...);

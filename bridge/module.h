/* A program or library as the dynamic loader has mapped it. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

#include "text.h"

struct module {
    const char *name; /* as it was loaded; empty for the program */
    uintptr_t base;
    uintptr_t start, end;
    const Elf64_Phdr *segments;
    size_t segment_count;
};

#define EACH_SEGMENT(segment, module, type)                                                        \
    for (const Elf64_Phdr *(segment) = (module)->segments;                                         \
         (segment) < (module)->segments + (module)->segment_count; (segment)++)                    \
        if ((segment)->p_type == (type))

/* These three take a lock of the dynamic loader. The other functions take none. */

/* Call `visit` for each loaded module until it returns true. Return whether it did. */
typedef bool module_visitor(const struct module *module, void *data);
bool module_for_each(module_visitor *visit, void *data);
/* Find the first module that passes the test, or the one that holds the address. */
typedef bool module_test(const struct module *module, const void *data);
bool module_find(module_test *test, const void *data, struct module *match);
bool module_at(const void *address, struct module *match);

/* The loadable segment that holds the address, or NULL. */
const Elf64_Phdr *module_segment(const struct module *module, uintptr_t address);
/* How many bytes can be read from `address` to the end of its segment. */
size_t module_readable(const struct module *module, const void *address);
/* Whether the text is among its constants. The names that it imports are not. */
bool module_has_constant(const struct module *module, const char *text);
/* Whether the text is among its constants or its dynamic strings. */
bool module_contains(const struct module *module, const char *text);
/* Whether the text is within its instructions. */
bool module_code_contains(const struct module *module, const char *text);

/* A table that the dynamic section points at, and how much of it is both stated and mapped. */
struct table {
    const void *start;
    size_t size;
};

/* The value of the dynamic section's first entry with this tag after `skip` others, or 0. */
uint64_t module_value(const struct module *module, int64_t tag, size_t skip);
struct table module_table(const struct module *module, int64_t tag, size_t size);
struct table module_strings(const struct module *module);
/* One of its dynamic strings. It is empty if the offset lies outside them. */
struct text string_at(struct table strings, size_t offset);

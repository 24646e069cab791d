/* A program or library as the dynamic loader has mapped it. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

struct module {
    const char *name; /* as it was loaded; empty for the program */
    uintptr_t base;
    uintptr_t start, end;
    const Elf64_Phdr *segments;
    size_t segment_count;
};

/* It takes a lock of the dynamic loader. The other functions take none. */
bool module_at(const void *address, struct module *module);
/* How many bytes can be read from `address` to the end of its segment. */
size_t module_readable(const struct module *module, const void *address);
/* Whether the text is among its dynamic strings or its constants. */
bool module_contains(const struct module *module, const char *text);

bool module_imports(const struct module *module, const char *function);
/* What the import is bound to. NULL if it has none such, or lazy binding has not reached it. */
void *module_binding(const struct module *module, const char *function);
/* Make the module's calls of an imported function go elsewhere. False if some may still not. */
bool module_rebind(const struct module *module, const char *function, void *replacement);

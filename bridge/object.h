/* A program or library as the dynamic loader has mapped it. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

struct object {
    const char *name; /* as it was loaded; empty for the program */
    uintptr_t base;
    uintptr_t start, end;
    const Elf64_Phdr *segments;
    size_t segment_count;
};

/* It takes a lock of the dynamic loader. The other functions take none. */
bool object_at(const void *address, struct object *object);
/* How many bytes can be read from `address` to the end of its segment. */
size_t object_readable(const struct object *object, const void *address);
/* Whether the text is among its dynamic strings or its constants. */
bool object_contains(const struct object *object, const char *text);

bool object_imports(const struct object *object, const char *function);
/* What the import is bound to. NULL if it has none such, or lazy binding has not reached it. */
void *object_binding(const struct object *object, const char *function);
/* Make the object's calls of an imported function go elsewhere. False if some may still not. */
bool object_rebind(const struct object *object, const char *function, void *replacement);

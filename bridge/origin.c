#include "origin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* The kernel writes a newline in a path as \012. */
static void unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from && *from != '\n'; to++) {
        bool newline = strncmp(from, "\\012", 4) == 0;
        *to = *(newline ? "\n" : from);
        from += newline ? 4 : 1;
    }
    *to = '\0';
}

static char *mapped_file(uintptr_t address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return NULL;
    char *line = NULL, *path = NULL;
    size_t room = 0;
    while (getline(&line, &room, maps) > 0) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16);
        if (*rest != '-' || address < start || address >= strtoul(rest + 1, &rest, 16))
            continue;
        char *slash = strchr(rest, '/');
        if (slash) {
            unescape(slash);
            path = strdup(slash);
        }
        break;
    }
    free(line);
    (void)fclose(maps);
    return path;
}

char *origin_of(const struct module *module) {
    /* A relative name is stale once the process has changed its folder, and /proc/self/exe is the
     * loader if that was run by hand. The list of mappings is always right, but slower. */
    char *path = module->name[0] == '/' ? realpath(module->name, NULL) : NULL;
    if (!path)
        path = mapped_file(module->start);
    const char *name = module->name[0] ? module->name : (const char *)getauxval(AT_EXECFN);
    if (!path && name)
        path = realpath(name, NULL);
    if (path)
        return path;
    const char *slash = name ? strrchr(name, '/') : NULL;
    return strdup(slash ? slash + 1 : "the program");
}

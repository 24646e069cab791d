/* Included ahead of each source. Whatever path an input names, the bridge then finds no file but
 * those that the fuzzer has made. */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static inline int confined_stat(const char *path, struct stat *file) {
    static const char own[] = "/proc/self/fd/";
    if (strncmp(path, own, strlen(own)) == 0 && !strchr(path + strlen(own), '/'))
        return stat(path, file);
    errno = ENOENT;
    return -1;
}

#define stat(path, file) confined_stat(path, file)

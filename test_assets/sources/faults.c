/* Preloaded, it makes the bridge meet what a test cannot otherwise arrange. Only calls from the
 * bridge are affected.
 *
 *   FAIL_ALLOCATION=N   its Nth allocation or mapping fails, and "injected" is printed
 *   FAIL_MPROTECT       it may not make a page writable
 *   FAIL_LISTING        it may not list a folder
 *   FAIL_OPEN=N         its first N attempts to open a file find no free descriptor
 *   SLOW_READS          each reading of an archive takes a while
 *   EXIT_IN_READ        a signal arrives during such a reading, and its handler calls exit(7)
 *   IN_EXPANSION=PATH   while it first expands code, another thread loads that library
 *   PARTIAL_GPUS        the first list that it gets from HSA ends after one GPU */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static bool is_bridge(void *caller) {
    Dl_info info;
    return dladdr(caller, &info) && strstr(info.dli_fname, "libhipkpack");
}

#define ASKED(variable) (getenv(variable) && is_bridge(__builtin_return_address(0)))

static bool is_due(void) {
    static int count;
    if (++count != atoi(getenv("FAIL_ALLOCATION")))
        return false;
    dprintf(STDOUT_FILENO, "injected\n");
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size) {
    return ASKED("FAIL_ALLOCATION") && is_due() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return ASKED("FAIL_ALLOCATION") && is_due() ? NULL : __libc_calloc(count, size);
}

void *reallocarray(void *old, size_t count, size_t size) {
    return ASKED("FAIL_ALLOCATION") && is_due() ? NULL : __libc_realloc(old, count * size);
}

void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset) {
    if (ASKED("FAIL_ALLOCATION") && is_due())
        return MAP_FAILED;
    return (void *)syscall(SYS_mmap, hint, size, protection, flags, fd, offset);
}

int mprotect(void *start, size_t size, int protection) {
    if (ASKED("FAIL_MPROTECT") && protection & PROT_WRITE)
        return errno = EACCES, -1;
    return syscall(SYS_mprotect, start, size, protection);
}

DIR *opendir(const char *path) {
    if (ASKED("FAIL_LISTING"))
        return errno = EACCES, NULL;
    return ((__typeof__(opendir) *)dlsym(RTLD_NEXT, "opendir"))(path);
}

/* Nothing in these programs creates a file. */
int open(const char *path, int flags, ...) {
    static int count;
    if (ASKED("FAIL_OPEN") && count++ < atoi(getenv("FAIL_OPEN")))
        return errno = EMFILE, -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, 0);
}

static void leave(int number) {
    exit(7);
}

/* The bridge calls this once it has read an archive's table, while it still holds its lock. */
int madvise(void *start, size_t size, int advice) {
    if (ASKED("EXIT_IN_READ")) {
        signal(SIGUSR1, leave);
        raise(SIGUSR1);
    }
    if (ASKED("SLOW_READS"))
        usleep(100000);
    return syscall(SYS_madvise, start, size, advice);
}

static void *load_library(void *path) {
    return dlopen(path, RTLD_LAZY);
}

void *ZSTD_createDCtx(void) {
    static bool has_loaded;
    if (ASKED("IN_EXPANSION") && !has_loaded) {
        has_loaded = true;
        pthread_t thread;
        void *library;
        pthread_create(&thread, NULL, load_library, getenv("IN_EXPANSION"));
        pthread_join(thread, &library);
        dprintf(STDOUT_FILENO, library ? "loaded meanwhile\n" : "not loaded\n");
    }
    if (ASKED("FAIL_ALLOCATION") && is_due())
        return NULL;
    void *zstd = dlopen("libzstd.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return ((__typeof__(ZSTD_createDCtx) *)dlsym(zstd, "ZSTD_createDCtx"))();
}

int hsa_iterate_agents(int (*visit)(uint64_t, void *), void *data) {
    static int calls;
    if (ASKED("PARTIAL_GPUS") && calls++ == 0)
        return visit(2, data);
    void *hsa = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return ((__typeof__(hsa_iterate_agents) *)dlsym(hsa, "hsa_iterate_agents"))(visit, data);
}

/* Preloaded, it makes the bridge meet what a test cannot otherwise arrange. Only calls from the
 * bridge are affected.
 *
 *   FAIL_ALLOCATION=N   its Nth allocation or mapping fails, and "injected" is printed
 *   FAIL_MPROTECT       it may not make a page writable
 *   SLOW_READS          each read of an archive takes a while
 *   EXIT_IN_READ        a signal arrives during such a read, and its handler calls exit(7)
 *   AS_SETUID           it is told that the program is setuid
 *   PARTIAL_GPUS        the first list that it gets from HSA ends after one GPU */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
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

static void leave(int number) {
    exit(7);
}

ssize_t pread(int fd, void *buffer, size_t size, off_t offset) {
    if (getenv("EXIT_IN_READ")) {
        signal(SIGUSR1, leave);
        raise(SIGUSR1);
    }
    if (getenv("SLOW_READS")) /* nothing else in these programs calls it */
        usleep(50000);
    return syscall(SYS_pread64, fd, buffer, size, offset);
}

unsigned long getauxval(unsigned long type) {
    __typeof__(getauxval) *original = dlsym(RTLD_NEXT, "getauxval");
    return type == AT_SECURE && ASKED("AS_SETUID") ? 1 : original(type);
}

int hsa_iterate_agents(int (*visit)(uint64_t, void *), void *data) {
    static int calls;
    if (ASKED("PARTIAL_GPUS") && calls++ == 0)
        return visit(2, data);
    void *hsa = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return ((__typeof__(hsa_iterate_agents) *)dlsym(hsa, "hsa_iterate_agents"))(visit, data);
}

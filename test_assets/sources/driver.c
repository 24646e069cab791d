/* Takes the steps that its arguments name, as a program that uses HIP libraries might.
 *
 *   open=PATH  global=PATH  deep=PATH   dlopen: lazy and local, global, or with RTLD_DEEPBIND
 *   close                               dlclose the last one opened
 *   start  use                          start HIP; load every wrapper's code on every GPU
 *   call=NAME                           call a function of the last one opened
 *   start=aside                         start HIP on another thread
 *   chdir=PATH  run=COMMAND  fork       after fork, the child goes on and the parent waits for it
 *   show=FILE                           copy a file, such as /proc/self/maps, to stdout
 *   files                               print how many files are open
 *   thread=PATH                         start a thread that opens, uses and closes a library often
 *   forks=PATH                          fork often; each child opens the library
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../hsa/kernels.h"

#define ROUNDS 10

static _Thread_local struct {
    void *handle;
    size_t wrappers_before;
} libraries[16];
static _Thread_local int library_count;
static pthread_t threads[16];
static int thread_count;

/* TSan cannot see the dynamic loader's lock, and so takes its allocations for races. */
const char *__tsan_default_suppressions(void) {
    return "called_from_lib:ld-linux\n";
}

static void require(int condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "driver: %s\n", what);
        _exit(2);
    }
}

static void open_library(const char *path, int flags) {
    libraries[library_count].wrappers_before = wrapper_count;
    libraries[library_count].handle = dlopen(path, flags);
    const char *error = dlerror();
    require(libraries[library_count++].handle && !error, error);
}

static void close_library(void) {
    dlclose(libraries[--library_count].handle);
    wrapper_count = libraries[library_count].wrappers_before;
}

static void *churn(void *path) {
    for (int round = 0; round < ROUNDS; round++) {
        open_library(path, RTLD_NOW);
        use_kernels();
        close_library();
    }
    return NULL;
}

static int wait_for(pid_t child) {
    int status;
    require(waitpid(child, &status, 0) == child && WIFEXITED(status), "a child died");
    return WEXITSTATUS(status);
}

static void fork_often(const char *path) {
    for (int round = 0; round < ROUNDS; round++) {
        usleep(5000);
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            open_library(path, RTLD_NOW);
            _exit(0);
        }
        require(wait_for(child) == 0, "a child failed");
    }
}

static void *start_thread(void *unused) {
    start_hip();
    return NULL;
}

static void show(const char *path) {
    FILE *file = fopen(path, "r");
    require(file != NULL, path);
    for (int byte; (byte = getc(file)) != EOF;)
        putchar(byte);
    fclose(file);
    puts("--");
}

static int count_files(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void take_step(const char *step, char *value) {
    pid_t child;
    if (!strcmp(step, "open"))
        open_library(value, RTLD_LAZY);
    else if (!strcmp(step, "global"))
        open_library(value, RTLD_LAZY | RTLD_GLOBAL);
    else if (!strcmp(step, "deep"))
        open_library(value, RTLD_NOW | RTLD_DEEPBIND);
    else if (!strcmp(step, "close"))
        close_library();
    else if (!strcmp(step, "start") && value)
        pthread_create(&threads[thread_count++], NULL, start_thread, NULL);
    else if (!strcmp(step, "start"))
        start_hip();
    else if (!strcmp(step, "call"))
        ((void (*)(void))dlsym(libraries[library_count - 1].handle, value))();
    else if (!strcmp(step, "use"))
        use_kernels();
    else if (!strcmp(step, "chdir"))
        require(chdir(value) == 0, value);
    else if (!strcmp(step, "run"))
        require(system(value) == 0, value);
    else if (!strcmp(step, "show"))
        show(value);
    else if (!strcmp(step, "files"))
        printf("files %d\n", count_files());
    else if (!strcmp(step, "thread"))
        pthread_create(&threads[thread_count++], NULL, churn, value);
    else if (!strcmp(step, "forks"))
        fork_often(value);
    else if (strcmp(step, "fork"))
        require(0, step);
    else if ((child = fork()))
        exit(wait_for(child));
}

int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        char *value = words[i], *step = strsep(&value, "=");
        take_step(step, value);
        fflush(stdout);
    }
    while (thread_count > 0)
        pthread_join(threads[--thread_count], NULL);
    return 0;
}

/* Takes the steps that its arguments name, as a program that uses HIP libraries might.
 *
 *   open=PATH  global=PATH  deep=PATH   dlopen: lazy and local, global, or with RTLD_DEEPBIND
 *   close                               dlclose the last one opened
 *   start  use                          start HIP; load every wrapper's code on every GPU
 *   count                               start HIP, and print how many GPUs it sees
 *   use=DEVICE                          load it on that GPU alone
 *   call=NAME                           call a function of the last one opened
 *   start=aside                         start HIP on another thread
 *   chdir=PATH  run=COMMAND  fork       after fork, the child goes on and the parent waits for it
 *   chroot=PATH  set=NAME=VALUE         change the root; set a variable
 *   spare=COUNT                         leave itself only so many free descriptors
 *   show=FILE                           copy a file, such as /proc/self/maps, to stdout
 *   files                               print how many files are open
 *   thread=PATH                         start a thread that opens, uses and closes a library often
 *   forks=PATH                          fork often; each child opens the library
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 10
#define HIP_6_3 60300000

static _Thread_local struct {
    void *handle, *kernel;
} wrappers[4096];
static _Thread_local size_t wrapper_count;
static _Thread_local bool has_used_a_gpu;

static int find_runtime(struct dl_phdr_info *object, size_t size, void *path) {
    *(const char **)path = object->dlpi_name;
    return strstr(object->dlpi_name, "libamdhip64.so") != NULL;
}

static void *optional_hip_function(const char *name) {
    const char *path;
    void *runtime = dl_iterate_phdr(find_runtime, &path) ? dlopen(path, RTLD_LAZY) : NULL;
    if (!runtime)
        return NULL;
    void *function = dlsym(runtime, name);
    dlclose(runtime);
    return function;
}

static void *hip_function(const char *name) {
    void *function = optional_hip_function(name);
    if (!function) {
        fprintf(stderr, "no loaded HIP runtime has %s\n", name);
        exit(2);
    }
    return function;
}

/* The program exports this, and so hears of each kernel on its way to the runtime. It does not link
 * to HIP, so that one build serves every version. */
void __hipRegisterFunction(void *handle, void *kernel, char *symbol, char *name, unsigned limit,
                           void *thread, void *block, void *block_size, void *grid, void *warp) {
    if (wrapper_count == 0 || wrappers[wrapper_count - 1].handle != handle) {
        if (wrapper_count == sizeof wrappers / sizeof *wrappers)
            abort();
        wrappers[wrapper_count].handle = handle;
        wrappers[wrapper_count++].kernel = kernel;
    }
    __typeof__(__hipRegisterFunction) *original = hip_function("__hipRegisterFunction");
    original(handle, kernel, symbol, name, limit, thread, block, block_size, grid, warp);
}

/* Return how many GPUs it sees. */
static int start_hip(void) {
    int (*count_devices)(int *) = hip_function("hipGetDeviceCount");
    int count = 0;
    return count_devices(&count) == 0 ? count : 0;
}

/* Ask for one kernel of each wrapper on each GPU, and print a line for each failure. */
static void use_kernels(const char *only) {
    int (*set_device)(int) = hip_function("hipSetDevice");
    int (*get_attributes)(void *, const void *) = hip_function("hipFuncGetAttributes");
    for (int device = 0, count = start_hip(); device < count; device++) {
        for (size_t i = 0; i < wrapper_count && (!only || atoi(only) == device); i++) {
            long attributes[64];
            int error = set_device(device);
            if (!error)
                error = get_attributes(attributes, wrappers[i].kernel);
            if (error)
                printf("error %d from wrapper %zu on device %d\n", error, i, device);
            else
                has_used_a_gpu = true;
        }
    }
    fflush(stdout);
}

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
        fprintf(stderr, "client: %s\n", what);
        _exit(2);
    }
}

static void open_library(const char *path, int flags) {
    libraries[library_count].wrappers_before = wrapper_count;
    libraries[library_count].handle = dlopen(path, flags);
    const char *error = dlerror();
    require(libraries[library_count++].handle && !error, error);
}

static void post(void *stream, int status, void *semaphore) {
    sem_post(semaphore);
}

/* HIP 6.3 can deadlock in dlclose, with fat libraries too. It holds the dynamic loader's lock and
 * waits for its event thread, whose first callback needs that lock. So get that callback done.
 * Older runtimes get none, as HIP 5.2 can crash if dlclose follows a callback at once. */
static void wait_for_event_thread(void) {
    int (*get_version)(int *) = optional_hip_function("hipRuntimeGetVersion");
    int version = 0;
    if (!get_version || get_version(&version) != 0 || version < HIP_6_3)
        return;
    int (*add_callback)(void *, __typeof__(post), void *, unsigned) =
        hip_function("hipStreamAddCallback");
    sem_t called;
    sem_init(&called, 0, 0);
    if (add_callback(NULL, post, &called, 0) == 0)
        sem_wait(&called);
}

static void close_library(void) {
    if (has_used_a_gpu)
        wait_for_event_thread();
    has_used_a_gpu = false;
    dlclose(libraries[--library_count].handle);
    wrapper_count = libraries[library_count].wrappers_before;
}

static void *churn(void *path) {
    for (int round = 0; round < ROUNDS; round++) {
        open_library(path, RTLD_NOW);
        use_kernels(NULL);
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

static void limit_files(int spare) {
    struct rlimit limit;
    int lowest_free = dup(STDIN_FILENO);
    close(lowest_free);
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = lowest_free + spare;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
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
    else if (!strcmp(step, "count"))
        printf("devices %d\n", start_hip());
    else if (!strcmp(step, "call"))
        ((void (*)(void))dlsym(libraries[library_count - 1].handle, value))();
    else if (!strcmp(step, "use"))
        use_kernels(value);
    else if (!strcmp(step, "chdir"))
        require(chdir(value) == 0, value);
    else if (!strcmp(step, "chroot"))
        require(chroot(value) == 0 && chdir("/") == 0, value);
    else if (!strcmp(step, "set"))
        putenv(value);
    else if (!strcmp(step, "spare"))
        limit_files(atoi(value));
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

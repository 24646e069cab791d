/* Load each library that is named. With "call" first, make one call of the last that launches a
 * kernel. Then print how many KiB of the process's memory are its own, and not pages of files. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int create_function(void **handle);
typedef int saxpyi_function(void *handle, int count, const float *alpha, const float *x,
                            const int *indexes, float *y, int base);

static int call(void *library) {
    static float one = 1, x, y;
    static int index;
    create_function *create = (create_function *)dlsym(library, "rocsparse_create_handle");
    saxpyi_function *saxpyi = (saxpyi_function *)dlsym(library, "rocsparse_saxpyi");
    int (*wait_for_gpu)(void) = (int (*)(void))dlsym(library, "hipDeviceSynchronize");
    void *handle;
    return create(&handle) || saxpyi(handle, 1, &one, &x, &index, &y, 0) || wait_for_gpu();
}

int main(int count, char **words) {
    void *library = NULL;
    for (int i = 2; i < count; i++)
        if (!(library = dlopen(words[i], RTLD_LAZY)))
            return fprintf(stderr, "%s\n", dlerror()), 2;
    if (strcmp(words[1], "call") == 0 && call(library) != 0)
        return 1;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            fputs(line, stdout);
    return 0;
}

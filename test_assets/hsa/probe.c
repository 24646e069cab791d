/* probe LIBRARY...: make the HIP runtime load all of the libraries' code for every GPU. */
#include <dlfcn.h>
#include <stdio.h>

#include "kernels.h"

int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        if (!dlopen(words[i], RTLD_LAZY)) {
            fprintf(stderr, "probe: %s\n", dlerror());
            return 2;
        }
    }
    if (wrapper_count == 0 || start_hip() == 0) {
        fprintf(stderr, "probe: there is no %s\n", wrapper_count ? "GPU" : "library with kernels");
        return 2;
    }
    return use_kernels() ? 1 : 0;
}

/* For the made-up driver: the CPU does the work of the kernels that on_gpu.hip launches. It gets
 * that wrong in a program whose path contains the value of WRONG_IN. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define COUNT 64

void play_kernel(const char *name, int **arguments) {
    const char *wrong_in = getenv("WRONG_IN");
    int error = wrong_in && strstr(program_invocation_name, wrong_in);
    if (strstr(name, "square")) {
        for (int i = 0; i < COUNT; i++)
            arguments[0][i] = i * i + error;
    } else if (strstr(name, "copyBuffer")) { /* HIP's own, for hipMemcpy */
        memcpy(arguments[1], arguments[0], COUNT * sizeof(int));
    }
}

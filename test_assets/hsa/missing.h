/* A runtime binds every import when it is loaded, so `build` gives each one this definition.
 * It is weak, and yields to the functions that we implement. */
#include <stdio.h>

#define MISSING(name)                                                                              \
    __attribute__((weak)) int name(void) {                                                         \
        fputs("the stand-in for HSA lacks " #name "\n", stderr);                                   \
        return 0x1000;                                                                             \
    }

/* Stands in for libhipkpack: it says that it was called, and passes the wrapper on. */
#include <stdio.h>

void **__hipRegisterFatBinary(const void *wrapper);

void **hipkpack_register(const void *wrapper) {
    puts("bridge");
    return __hipRegisterFatBinary(wrapper);
}

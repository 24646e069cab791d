/* Stands in for libamdhip64: it prints each wrapper that it is handed. */
#include <stdint.h>
#include <stdio.h>

struct wrapper {
    uint32_t magic, version;
    const unsigned char *pointer;
    uint64_t spare;
};

void **__hipRegisterFatBinary(const struct wrapper *wrapper) {
    static void *handle;
    printf("wrapper %.4s %lu ", (const char *)&wrapper->magic, (unsigned long)wrapper->spare);
    for (int i = 0; i < 48; i++)
        printf("%02x", wrapper->pointer[i]);
    printf("\n");
    return &handle;
}

void __hipUnregisterFatBinary(void) {}
void __hipRegisterFunction(void) {}
void __hipRegisterVar(void) {}
void __hipRegisterManagedVar(void) {}
void __hipRegisterSurface(void) {}
void __hipRegisterTexture(void) {}
int __hipPopCallConfiguration(void) { return 0; }
int hipLaunchKernel(void) { return 0; }

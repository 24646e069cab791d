/* Registers WRAPPERS wrappers, each with a kernel, as the compiler's own code would. They point at
 * the bundles in the file FATBIN, at OFFSETS. Without that they are split already, and point at
 * room for a marker that a test fills in. With -DFORGETFUL they are never unregistered. */
#include <stdlib.h>

struct wrapper {
    unsigned magic, version;
    const char *data;
    long index;
};

void **__hipRegisterFatBinary(struct wrapper *);
void **hipkpack_register(struct wrapper *);
void __hipUnregisterFatBinary(void **);
void __hipRegisterFunction(void **, void *, char *, char *, int, void *, void *, void *, void *,
                           void *);

#ifdef FATBIN
#define REGISTER __hipRegisterFatBinary
#define AT(offset) {0x48495046, 1, code + offset},
__asm__(".section .hip_fatbin,\"a\"\n.balign 4096\ncode: .incbin \"" FATBIN "\"\n.previous");
extern const char code[] __attribute__((visibility("hidden")));
static struct wrapper wrappers[] __attribute__((used, section(".hipFatBinSegment"))) = {OFFSETS};
#else
#define REGISTER hipkpack_register
static const char marker[8192] = "room for a marker";
static struct wrapper wrappers[WRAPPERS];
#endif

static void **handles[WRAPPERS];

static void unregister_all(void) {
    for (int i = WRAPPERS - 1; i >= 0; i--) {
#ifndef FORGETFUL
        __hipUnregisterFatBinary(handles[i]);
#endif
        handles[i] = NULL;
    }
}

__attribute__((constructor)) static void register_all(void) {
    for (int i = 0; i < WRAPPERS; i++) {
#ifndef FATBIN
        wrappers[i] = (struct wrapper){0x4b504948, 1, marker, i};
#endif
        handles[i] = REGISTER(&wrappers[i]);
        __hipRegisterFunction(handles[i], &handles[i], "kernel", "kernel", -1, 0, 0, 0, 0, 0);
    }
    atexit(unregister_all);
}

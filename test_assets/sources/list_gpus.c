/* Usage: list_gpus RUNTIME
 * Prints a line for each GPU that this HIP runtime shows, in its order: the node of the made-up
 * driver, and the target. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    void *hip = count == 2 ? dlopen(words[1], RTLD_LAZY) : NULL;
    if (!hip)
        return 2;
    int (*count_devices)(int *) = dlsym(hip, "hipGetDeviceCount");
    int (*get_address)(char *, int, int) = dlsym(hip, "hipDeviceGetPCIBusId");
    int (*get_properties)(void *, int) = dlsym(hip, "hipGetDeviceProperties");
    int devices = 0;
    if (count_devices(&devices) != 0)
        devices = 0;
    for (int device = 0; device < devices; device++) {
        char address[32], properties[4096] = {0};
        unsigned bus; /* the driver puts each node on the bus of that number */
        if (get_address(address, sizeof address, device) || get_properties(properties, device) ||
            sscanf(address, "%*x:%x", &bus) != 1)
            return 2;
        /* The properties differ from version to version, but each has the target after the name. */
        const char *target = memmem(properties + 256, sizeof properties - 256, "gfx", 3);
        if (!target)
            return 2;
        printf("%u %s\n", bus, target);
    }
    fflush(stdout);
    _exit(0); /* shutting the runtime down takes longer than all the rest */
}

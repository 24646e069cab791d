#include "binary.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "bundle.h"
#include "stub.h"

struct binary *binary_new(const struct module *module, char *path, const struct wrapper *first,
                          struct runtime runtime) {
    struct marker marker;
    size_t readable = module_readable(module, first->data);
    marker_read(&marker, readable ? first->data : "", readable);
    struct binary *binary = path ? calloc(1, sizeof *binary + marker.size) : NULL;
    if (!binary) {
        free(path);
        return NULL;
    }
    binary->runtime = runtime;
    binary->start = module->start;
    binary->end = module->end;
    binary->first_wrapper = first;
    binary->marker_address = first->data;
    if (marker.size)
        memcpy(binary->marker_bytes, first->data, marker.size);
    marker_read(&binary->marker, binary->marker_bytes, marker.size);
    /* Anyone can link a setuid program into a folder of their own, beside their own code. They
     * cannot choose where it finds its libraries, so those keep their relative paths. */
    bool is_program = module->name[0] == '\0';
    binary->search = (struct search){.marker = &binary->marker,
                                     .binary = path,
                                     .absolute_only = is_program && getauxval(AT_SECURE)};
    if (marker.size)
        search_run(&binary->search);
    return binary;
}

bool binary_owns(const struct binary *binary, const struct module *module,
                 const struct wrapper *wrapper) {
    size_t size = binary->marker.size;
    return wrapper->data == binary->marker_address && wrapper != binary->first_wrapper &&
           module->start == binary->start && module->end == binary->end &&
           module_readable(module, wrapper->data) >= size &&
           (size == 0 || memcmp(wrapper->data, binary->marker_bytes, size) == 0);
}

/* The memory must be anonymous, because HIP 6.0 to 6.3 open the file behind a bundle's address. */
bool bundle_allocate(struct bundle *bundle, size_t size) {
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    if (bundle->memory)
        munmap(bundle->memory, bundle->size);
    bundle->memory = memory;
    bundle->size = size;
    bundle->wrapper = (struct wrapper){.magic = FAT_MAGIC, .version = 1, .data = memory};
    return true;
}

struct bundle *binary_add_bundle(struct binary *binary, uint64_t index) {
    if (binary->bundle_count == binary->bundle_room) {
        size_t room = 2 * binary->bundle_room + 16;
        struct bundle **bundles = reallocarray(binary->bundles, room, sizeof(struct bundle *));
        if (!bundles)
            return NULL;
        binary->bundles = bundles;
        binary->bundle_room = room;
    }
    struct bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle || !bundle_allocate(bundle, TABLE_SIZE + GPU_LIMIT * STUB_SIZE)) {
        free(bundle);
        return NULL;
    }
    bundle->binary = binary;
    bundle->index = index;
    binary->bundles[binary->bundle_count++] = bundle;
    binary->in_use = binary->bundle_count;
    binary->users++;
    return bundle;
}

void binary_free(struct binary *binary) {
    for (size_t i = 0; i < binary->bundle_count; i++) {
        munmap(binary->bundles[i]->memory, binary->bundles[i]->size);
        free(binary->bundles[i]);
    }
    free(binary->bundles);
    search_free(&binary->search);
    free((void *)binary->search.binary);
    free(binary);
}

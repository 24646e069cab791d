/* The files under /sys that describe the GPUs of STAND_IN_GPUS. Each is written as it is opened. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kfd.h"

#define ROOT "/sys/devices/virtual/kfd/kfd/topology/"
#define MEMORY_SIZE (8UL << 30)
enum { AQL_DOORBELLS = 2, SRAM_ECC = 1 << 26, SHARED_ADDRESSES = 1 << 27 };
enum { SYSTEM_HEAP = 0, GPU_HEAP = 1, PCIE_LINK = 2, GPU_DATA_CACHE = 9 };

static struct gpu {
    unsigned major, minor, stepping;
    unsigned long device_id, unique_id, doorbells;
    bool has_ecc, is_denied;
} gpus[16];
static unsigned count;
static bool xnack;

/* The hexadecimal number after `key` in a GPU's name. */
static unsigned long option(const char *name, const char *key, unsigned long usual) {
    const char *place = strstr(name, key);
    return place ? strtoul(place + strlen(key), NULL, 16) : usual;
}

__attribute__((constructor)) static void read_gpus(void) {
    char *names = strdup(getenv("STAND_IN_GPUS") ?: ""), *rest = names;
    for (char *name; (name = strsep(&rest, ",")) && name[0] && count < COUNT(gpus);) {
        unsigned digits = strtoul(name + strlen("gfx"), NULL, 16); /* as in 0x1030 and 0x90a */
        gpus[count] = (struct gpu){.major = (digits >> 12) * 10 + (digits >> 8 & 15),
                                   .minor = digits >> 4 & 15,
                                   .stepping = digits & 15,
                                   .device_id = option(name, ":device=", 0xff01 + count),
                                   .unique_id = option(name, ":uuid=", 0xabc0 + count),
                                   .doorbells = option(name, ":doorbells=", AQL_DOORBELLS),
                                   .has_ecc = !strstr(name, ":sramecc-"),
                                   .is_denied = strstr(name, ":denied") != NULL};
        count++;
        xnack |= strstr(name, ":xnack+") != NULL;
    }
    free(names);
}

unsigned gpu_count(void) {
    return count;
}

bool is_denied(unsigned render_minor) {
    unsigned number = render_minor - RENDER_MINOR(1);
    return number < count && gpus[number].is_denied;
}

bool wants_xnack(void) {
    return xnack;
}

static void put(FILE *file, const char *name, unsigned long value) {
    fprintf(file, "%s %lu\n", name, value);
}

static void describe_cpu(FILE *file) {
    put(file, "cpu_cores_count", 1);
    put(file, "mem_banks_count", 1);
    put(file, "io_links_count", count);
    put(file, "max_engine_clk_ccompute", 2000);
}

static void describe_gpu(FILE *file, unsigned node) {
    const struct gpu *gpu = &gpus[node - 1];
    put(file, "gfx_target_version", gpu->major * 10000 + gpu->minor * 100 + gpu->stepping);
    put(file, "capability", gpu->doorbells << 12 | SHARED_ADDRESSES | (gpu->has_ecc ? SRAM_ECC : 0));
    put(file, "vendor_id", 0x1002);
    put(file, "device_id", gpu->device_id); /* HSA prefers a known one to the version above */
    put(file, "unique_id", gpu->unique_id);
    put(file, "location_id", node << 8);
    put(file, "drm_render_minor", RENDER_MINOR(node));
    put(file, "fw_version", 999);
    put(file, "max_engine_clk_fcompute", 1500);

    put(file, "mem_banks_count", 1);
    put(file, "caches_count", 1);
    put(file, "io_links_count", 1);
    put(file, "num_xcc", 1);
    put(file, "num_cp_queues", 16);

    put(file, "array_count", 1);
    put(file, "simd_arrays_per_engine", 1);
    put(file, "cu_per_simd_array", 2);
    put(file, "simd_per_cu", 2);
    put(file, "simd_count", 4);
    put(file, "simd_id_base", node << 16);
    put(file, "max_waves_per_simd", 8);
    put(file, "max_slots_scratch_cu", 32);
    put(file, "wave_front_size", gpu->major >= 10 ? 32 : 64);
    put(file, "lds_size_in_kb", 64);
}

static bool describe_node(FILE *file, unsigned node, const char *name) {
    unsigned link;
    if (strcmp(name, "gpu_id") == 0) {
        fprintf(file, "%u\n", node ? GPU_ID(node) : 0);
    } else if (strcmp(name, "properties") == 0) {
        node ? describe_gpu(file, node) : describe_cpu(file);
    } else if (strcmp(name, "mem_banks/0/properties") == 0) {
        put(file, "heap_type", node ? GPU_HEAP : SYSTEM_HEAP);
        put(file, "size_in_bytes", MEMORY_SIZE);
        put(file, "width", 128);
        put(file, "mem_clk_max", 1500);
    } else if (strcmp(name, "caches/0/properties") == 0) {
        put(file, "processor_id_low", node << 16);
        put(file, "type", GPU_DATA_CACHE);
        put(file, "level", 1);
        put(file, "size", 16);
        put(file, "cache_line_size", 64);
    } else if (sscanf(name, "io_links/%u/properties", &link) == 1) {
        put(file, "type", PCIE_LINK);
        put(file, "node_from", node);
        put(file, "node_to", node ? 0 : link + 1);
        put(file, "weight", 20);
        put(file, "flags", 1);
    } else {
        return false;
    }
    return true;
}

static bool describe(FILE *file, const char *name) {
    unsigned node;
    int length = 0;
    if (sscanf(name, "nodes/%u/%n", &node, &length) == 1 && length > 0)
        return node <= count && describe_node(file, node, name + length);
    if (strcmp(name, "generation_id") == 0)
        fputs("1\n", file);
    else if (strcmp(name, "system_properties") == 0)
        put(file, "platform_id", 0);
    else
        return false;
    return true;
}

static const char *within_topology(const char *path) {
    return strncmp(path, ROOT, strlen(ROOT)) == 0 ? path + strlen(ROOT) : NULL;
}

FILE *fopen(const char *path, const char *mode) {
    const char *name = within_topology(path);
    if (!name)
        return ORIGINAL(fopen)(path, mode);
    FILE *file = fdopen(memfd_create("topology", MFD_CLOEXEC), "w+");
    if (describe(file, name)) {
        rewind(file);
        return file;
    }
    fclose(file);
    errno = ENOENT;
    return NULL;
}

/* The one folder that HSA needs to list is that of the nodes. */
static struct {
    unsigned next;
    struct dirent item;
} nodes;

DIR *opendir(const char *path) {
    const char *name = within_topology(path);
    if (!name || strcmp(name, "nodes") != 0)
        return ORIGINAL(opendir)(path);
    nodes.next = 0;
    return (DIR *)&nodes;
}

struct dirent *readdir(DIR *folder) {
    if (folder != (DIR *)&nodes)
        return ORIGINAL(readdir)(folder);
    sprintf(nodes.item.d_name, "%u", nodes.next);
    return nodes.next++ <= count ? &nodes.item : NULL;
}

int closedir(DIR *folder) {
    return folder == (DIR *)&nodes ? 0 : ORIGINAL(closedir)(folder);
}

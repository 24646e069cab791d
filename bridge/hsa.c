#include "hsa.h"

#include <errno.h>
#include <stdio.h>

#include "comgr.h"
#include "imports.h"
#include "lock.h"
#include "registry.h"
#include "scope.h"
#include "serve.h"
#include "traits.h"
#include "visible.h"

/* From the HSA 1.1 specification and AMD's extension. Agents and instruction sets are handles. */
enum { SUCCESS = 0, ERROR = 0x1000, NOT_INITIALIZED = 0x100b, INVALID_CODE_OBJECT = 0x1010 };
enum { AGENT_DEVICE = 17, AGENT_UUID = 0xa011, DEVICE_GPU = 1, ISA_NAME_LENGTH = 0, ISA_NAME = 1 };
#define ISA_PREFIX "amdgcn-amd-amdhsa--"
/* A runtime lists memory pools as it starts: first the CPU's, and then each GPU's. It loads comgr
 * in between. */
#define ITERATE_POOLS "hsa_amd_agent_iterate_memory_pools"
#define CREATE_READER "hsa_code_object_reader_create_from_memory"
#define AGENT_LIMIT 256

typedef int visitor(uint64_t handle, void *data);

/* Set once, under the lock, before any hook is in place. */
static struct functions {
    int (*iterate_agents)(visitor *visit, void *data);
    int (*agent_info)(uint64_t agent, int attribute, void *value);
    int (*iterate_isas)(uint64_t agent, visitor *visit, void *data);
    int (*isa_info)(uint64_t isa, int attribute, void *value);
    int (*iterate_pools)(uint64_t agent, visitor *visit, void *data);
    int (*create_reader)(const void *code, size_t size, void *reader);
    unsigned hip_version;
} hsa;

/* The GPUs as they were when HIP started. The program may have changed its variables since. */
static struct gpus at_start;

/* Return a copy of `hsa`. A hook's thread took no lock on its way in, so taking it here is what
 * orders the read after the write. */
static struct functions hsa_functions(void) {
    lock();
    struct functions copy = hsa;
    unlock();
    return copy;
}

struct listing {
    struct functions hsa;
    struct gpus *gpus;
    struct gpu gpu; /* the one being visited */
    size_t agent_count;
    struct agent agents[AGENT_LIMIT];
    uint8_t places[AGENT_LIMIT]; /* each agent's among the distinct GPUs */
};

/* Note one of a GPU's instruction sets. The first is the GPU's own. A newer HSA then lists its
 * generic, which our table may lack. */
static int visit_isa(uint64_t isa, void *data) {
    struct listing *listing = data;
    char full[256] = "";
    uint32_t length = 0;
    if (listing->hsa.isa_info(isa, ISA_NAME_LENGTH, &length) != SUCCESS || length >= sizeof full ||
        listing->hsa.isa_info(isa, ISA_NAME, full) != SUCCESS ||
        !text_starts(text_of(full), text_of(ISA_PREFIX)))
        return ERROR;
    struct text name = text_of(full + strlen(ISA_PREFIX)), processor = processor_of(name);
    if (!is_target(name))
        return ERROR;
    if (!listing->gpu.name[0]) {
        memcpy(listing->gpu.name, name.data, name.size);
        processor = text_of(generic_of(processor));
    }
    if (is_generic(processor))
        (void)snprintf(listing->gpu.generic, TARGET_SIZE, "%.*s", SHOW(processor));
    return SUCCESS;
}

static int visit_agent(uint64_t agent, void *data) {
    struct listing *listing = data;
    struct gpus *gpus = listing->gpus;
    uint32_t device = 0;
    if (listing->hsa.agent_info(agent, AGENT_DEVICE, &device) != SUCCESS)
        return ERROR;
    if (device != DEVICE_GPU)
        return SUCCESS;
    listing->gpu = (struct gpu){.hidden = true};
    listing->hsa.iterate_isas(agent, visit_isa, listing);
    uint8_t place = 0;
    while (place < gpus->count && strcmp(gpus->each[place].name, listing->gpu.name) != 0)
        place++;
    if (!listing->gpu.name[0] || place == GPU_LIMIT || listing->agent_count == AGENT_LIMIT)
        return ERROR;
    if (place == gpus->count)
        gpus->each[gpus->count++] = listing->gpu;
    listing->hsa.agent_info(agent, AGENT_UUID, listing->agents[listing->agent_count].uuid);
    listing->places[listing->agent_count++] = place;
    return SUCCESS;
}

/* Ask HSA for its GPUs; false if it has not started. A hidden GPU is listed all the same, so a
 * misreading of HIP's variables cannot cost it its code. */
static bool ask_for_gpus(struct gpus *gpus) {
    *gpus = (struct gpus){.known = true};
    struct listing listing = {.hsa = hsa_functions(), .gpus = gpus};
    int status = listing.hsa.iterate_agents(visit_agent, &listing);
    if (status != SUCCESS) {
        *gpus = (struct gpus){.known = false};
        return status != NOT_INITIALIZED;
    }
    visible_mark(listing.agents, listing.agent_count, listing.hsa.hip_version);
    for (size_t i = 0; i < listing.agent_count; i++)
        if (listing.agents[i].visible)
            gpus->each[listing.places[i]].hidden = false;
    return true;
}

bool hsa_list_gpus(struct gpus *gpus) {
    lock();
    *gpus = at_start;
    unlock();
    return gpus->known || ask_for_gpus(gpus);
}

/* How far a runtime has come in its start. */
struct start {
    const struct gpus *gpus;
    bool has_loaded_comgr;
};

/* Serve a binary that waits for its runtime to start. Only a runtime that we know is sure to load
 * comgr before it reads a bundle, so any other gets its code at the first call. */
static void serve_at_start(struct binary *binary, const void *data) {
    const struct start *start = data;
    const struct runtime *runtime = &binary->runtime;
    if (!runtime->watched || (!start->has_loaded_comgr && traits_is_tested(runtime->version)))
        return;
    bool on_first_use = comgr_watch(runtime);
    lock();
    serve_binary(binary, start->gpus, on_first_use);
    unlock();
}

static int on_iterate_pools(uint64_t agent, visitor *visit, void *data) {
    int saved = errno;
    struct functions real = hsa_functions();
    struct gpus gpus;
    uint32_t device = DEVICE_GPU;
    real.agent_info(agent, AGENT_DEVICE, &device);
    if (hsa_list_gpus(&gpus)) {
        lock();
        at_start = gpus;
        unlock();
        struct start start = {.gpus = &gpus, .has_loaded_comgr = device == DEVICE_GPU};
        registry_for_each(serve_at_start, &start);
    }
    errno = saved;
    return real.iterate_pools(agent, visit, data);
}

static int on_create_reader(const void *code, size_t size, void *reader) {
    int saved = errno;
    struct stub_owner owner;
    /* HSA would refuse a stub a step later, but we need not rely on that. */
    bool is_code = !stub_read(code, size, &owner) || registry_swap(owner, serve_hsa, &code, &size);
    errno = saved;
    return is_code ? hsa_functions().create_reader(code, size, reader) : INVALID_CODE_OBJECT;
}

/* Return the function that the runtime calls by this name. What the import is bound to comes first,
 * because another tool may have hooked it before us. */
static void *find_import(const struct module *runtime, const char *name) {
    void *bound = import_binding(runtime, name);
    if (bound && bound != (void *)on_iterate_pools && bound != (void *)on_create_reader)
        return bound;
    return scope_find(runtime, name, "hsa_init");
}

bool hsa_watch(const struct runtime *runtime) {
    const struct module *module = &runtime->module;
    if (!import_exists(module, ITERATE_POOLS) || !import_exists(module, CREATE_READER))
        return false;
    struct functions imported = {
        .iterate_agents = find_import(module, "hsa_iterate_agents"),
        .agent_info = find_import(module, "hsa_agent_get_info"),
        .iterate_isas = find_import(module, "hsa_agent_iterate_isas"),
        .isa_info = find_import(module, "hsa_isa_get_info_alt"),
        .iterate_pools = find_import(module, ITERATE_POOLS),
        .create_reader = find_import(module, CREATE_READER),
        .hip_version = runtime->version,
    };
    struct module library;
    if (!imported.iterate_agents || !imported.agent_info || !imported.iterate_isas ||
        !imported.isa_info || !imported.iterate_pools || !imported.create_reader ||
        !module_at((void *)imported.iterate_pools, &library) || !scope_pin(&library))
        return false;

    lock();
    if (!hsa.iterate_pools)
        hsa = imported;
    /* A hook cannot tell which runtime called it, so all must share one HSA. */
    bool watching = hsa.iterate_pools == imported.iterate_pools &&
                    hsa.create_reader == imported.create_reader &&
                    import_rebind(module, CREATE_READER, (void *)on_create_reader) &&
                    import_rebind(module, ITERATE_POOLS, (void *)on_iterate_pools);
    unlock();
    return watching;
}

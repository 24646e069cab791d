#include "hsa.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "lock.h"
#include "stub.h"
#include "registry.h"
#include "scope.h"

/* From the HSA 1.1 specification. Agents and instruction sets are 64-bit handles. */
enum { SUCCESS = 0, ERROR = 0x1000, NOT_INITIALIZED = 0x100b, INVALID_CODE_OBJECT = 0x1010 };
enum { AGENT_DEVICE = 17, DEVICE_GPU = 1, ISA_NAME_LENGTH = 0, ISA_NAME = 1 };
#define ISA_PREFIX "amdgcn-amd-amdhsa--"
#define ITERATE_AGENTS "hsa_iterate_agents"
#define CREATE_READER "hsa_code_object_reader_create_from_memory"

typedef int visitor(uint64_t handle, void *data);

/* Set once, under the lock, before any hook is in place. */
static struct functions {
    int (*iterate_agents)(visitor *visit, void *data);
    int (*agent_info)(uint64_t agent, int attribute, void *value);
    int (*iterate_isas)(uint64_t agent, visitor *visit, void *data);
    int (*isa_info)(uint64_t isa, int attribute, void *value);
    int (*create_reader)(const void *code, size_t size, void *reader);
} hsa;

/* A hook's thread took no lock on its way in, so this is what orders it after the setting. */
static struct functions functions(void) {
    lock();
    struct functions copy = hsa;
    unlock();
    return copy;
}

struct listing {
    struct functions hsa;
    struct gpus *gpus;
    struct gpu gpu; /* the one being visited */
    unsigned long number;
};

/* It only decides what to tell the user, so a list that we cannot read hides nothing. */
static bool is_hidden(unsigned long number) {
    const char *list = secure_getenv("HIP_VISIBLE_DEVICES");
    if (!list || !list[0])
        list = secure_getenv("CUDA_VISIBLE_DEVICES");
    if (!list || !list[0] || list[strspn(list, "0123456789,-")])
        return false;
    for (const char *at = list; at; at = strchr(at, ',')) {
        at += *at == ',';
        if (strtoul(at, NULL, 10) == number)
            return false;
    }
    return true;
}

/* The first is the GPU's own. A newer HSA then lists its generic, which our table may lack. */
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
    uint32_t device = 0;
    if (listing->hsa.agent_info(agent, AGENT_DEVICE, &device) != SUCCESS)
        return ERROR;
    if (device != DEVICE_GPU)
        return SUCCESS;
    listing->gpu = (struct gpu){.hidden = is_hidden(listing->number++)};
    listing->hsa.iterate_isas(agent, visit_isa, listing);
    struct gpus *gpus = listing->gpus;
    for (size_t i = 0; i < gpus->count; i++) {
        if (strcmp(gpus->each[i].name, listing->gpu.name) == 0) {
            gpus->each[i].hidden &= listing->gpu.hidden;
            return SUCCESS;
        }
    }
    if (!listing->gpu.name[0] || gpus->count == GPU_LIMIT)
        return ERROR;
    gpus->each[gpus->count++] = listing->gpu;
    return SUCCESS;
}

bool hsa_list_gpus(struct gpus *gpus) {
    *gpus = (struct gpus){.known = true};
    struct listing listing = {.hsa = functions(), .gpus = gpus};
    int status = listing.hsa.iterate_agents(visit_agent, &listing);
    if (status != SUCCESS)
        *gpus = (struct gpus){.known = false};
    return status != NOT_INITIALIZED;
}

static int on_iterate_agents(visitor *visit, void *data) {
    int saved = errno;
    struct gpus gpus;
    if (hsa_list_gpus(&gpus))
        registry_serve(&gpus);
    errno = saved;
    return functions().iterate_agents(visit, data);
}

static int on_create_reader(const void *code, size_t size, void *reader) {
    /* HSA would refuse a stub a step later, but we need not rely on that. */
    if (is_stub(code, size) || !registry_is_intact(code, size))
        return INVALID_CODE_OBJECT;
    return functions().create_reader(code, size, reader);
}

/* What the import is bound to comes first, because another tool may have hooked it before us. */
static void *find(const struct module *runtime, const char *name) {
    void *bound = module_binding(runtime, name);
    if (bound && bound != (void *)on_iterate_agents && bound != (void *)on_create_reader)
        return bound;
    return scope_find(runtime, name, "hsa_init");
}

bool hsa_watch(const struct module *runtime) {
    if (!module_imports(runtime, ITERATE_AGENTS))
        return false;
    struct functions found = {
        find(runtime, ITERATE_AGENTS),
        find(runtime, "hsa_agent_get_info"),
        find(runtime, "hsa_agent_iterate_isas"),
        find(runtime, "hsa_isa_get_info_alt"),
        find(runtime, CREATE_READER),
    };
    struct module library;
    if (!found.iterate_agents || !found.agent_info || !found.iterate_isas || !found.isa_info ||
        !module_at((void *)found.iterate_agents, &library) || !scope_pin(&library))
        return false;

    lock();
    if (!hsa.iterate_agents)
        hsa = found;
    /* A hook cannot tell which runtime called it, so all must share one HSA. */
    bool watching = hsa.iterate_agents == found.iterate_agents &&
                    module_rebind(runtime, ITERATE_AGENTS, (void *)on_iterate_agents);
    if (watching && found.create_reader && hsa.create_reader == found.create_reader)
        module_rebind(runtime, CREATE_READER, (void *)on_create_reader);
    unlock();
    return watching;
}

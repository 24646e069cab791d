/* Loading code objects: each is logged, checked as the real loader checks it, and copied. */
#define _GNU_SOURCE
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

#include "hash.h"
#include "stand_in.h"

/* Both a reader and an executable are one of these. */
struct code {
    const char *bytes;
    size_t size;
};

struct symbol {
    bool is_kernel;
    uint32_t size;
    char memory[];
};

static const struct processor {
    const char *name, *generic;
    unsigned machine;
} PROCESSORS[] = {
#define GPU(name, machine, generic) {name, generic, machine},
#include "../../bridge/gpus.inc"
    {"", "", 0},
};

static const struct processor *processor_named(const char *name) {
    size_t size = strcspn(name, ":");
    const struct processor *processor = PROCESSORS;
    while (processor->name[0] && (strncmp(processor->name, name, size) || processor->name[size]))
        processor++;
    return processor;
}

static bool has_loadable_segment(const char *elf, const Elf64_Ehdr *header) {
    for (size_t i = 0; i < header->e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, elf + header->e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_LOAD)
            return true;
    }
    return false;
}

static bool runs_on(const struct code *code, const char *gpu) {
    Elf64_Ehdr header;
    if (code->size < sizeof header || memcmp(code->bytes, ELFMAG, SELFMAG) != 0)
        return false;
    memcpy(&header, code->bytes, sizeof header);
    const struct processor *processor = processor_named(gpu);
    unsigned machine = header.e_flags & 0xff;
    return has_loadable_segment(code->bytes, &header) && machine &&
           (machine == processor->machine ||
            machine == processor_named(processor->generic)->machine);
}

/* HIP compiles a few kernels of its own for copies and fills. */
static bool is_of_the_runtime(const struct code *code) {
    return memmem(code->bytes, code->size < 1 << 16 ? code->size : 1 << 16, "__amd_rocclr_", 13);
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void *bytes, size_t size,
                                                       hsa_code_object_reader_t *reader) {
    struct code *code = malloc(sizeof *code);
    *code = (struct code){bytes, size};
    return ANSWER(reader, uint64_t, (uintptr_t)code);
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
    free((void *)reader.handle);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile,
                                       hsa_default_float_rounding_mode_t rounding,
                                       const char *options, hsa_executable_t *executable) {
    return ANSWER(executable, uint64_t, (uintptr_t)calloc(1, sizeof(struct code)));
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader,
                                                   const char *options,
                                                   hsa_loaded_code_object_t *loaded) {
    const struct code *code = (void *)reader.handle;
    bool runs = runs_on(code, gpu_name(agent));
    if (!getenv("STAND_IN_QUIET") && !is_of_the_runtime(code)) {
        printf("%s %s %zu %016llx\n", runs ? "load" : "refuse", gpu_name(agent), code->size,
               hash_of(code->bytes, code->size));
        fflush(stdout);
    }
    if (!runs)
        return HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
    char *copy = memcpy(malloc(code->size), code->bytes, code->size);
    return ANSWER((void *)executable.handle, struct code, copy, code->size);
}

hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
    struct code *code = (void *)executable.handle;
    free((void *)code->bytes);
    free(code);
    return HSA_STATUS_SUCCESS;
}

static const Elf64_Sym *find_symbol(const char *elf, const char *name) {
    const Elf64_Ehdr *header = (const void *)elf;
    const Elf64_Shdr *sections = (const void *)(elf + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const void *)(elf + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (strcmp(elf + sections[table->sh_link].sh_offset + symbols[i].st_name, name) == 0)
                return &symbols[i];
    }
    return NULL;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name,
                                               const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *result) {
    const Elf64_Sym *found = find_symbol(((struct code *)executable.handle)->bytes, name);
    if (!found)
        return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
    const char *suffix = strrchr(name, '.');
    struct symbol *symbol = calloc(1, sizeof *symbol + found->st_size);
    symbol->is_kernel = suffix && strcmp(suffix, ".kd") == 0;
    symbol->size = found->st_size;
    return ANSWER(result, uint64_t, (uintptr_t)symbol);
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle,
                                            hsa_executable_symbol_info_t attribute, void *value) {
    struct symbol *symbol = (void *)handle.handle;
    switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
        return ANSWER(value, hsa_symbol_kind_t,
                      symbol->is_kernel ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE:
        return ANSWER(value, uint32_t, symbol->size);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS:
        return ANSWER(value, void *, symbol->memory);
    default: /* whether the kernel has a dynamic call stack */
        return ANSWER(value, bool, false);
    }
}

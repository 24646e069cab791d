/* What the fuzzers share: a binary is served in each of the three ways, and all its code is used.
 */
#pragma once

#include <stdlib.h>

#include "bundle.h"
#include "lock.h"
#include "serve.h"
#include "stub.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum way { ON_FIRST_USE, AT_START, FOR_ANY_GPU, WAYS };

static void require(bool condition) {
    if (!condition)
        abort();
}

/* Read each entry as a runtime would. */
static void use(struct binary *binary, const struct bundle *bundle) {
    static volatile uint8_t sink;
    const uint8_t *at = bundle->memory + sizeof "__CLANG_OFFLOAD_BUNDLE__" - 1;
    uint64_t count, numbers[3]; /* offset, size, length of the id */
    memcpy(&count, at, sizeof count);
    require(!binary->gpus.known || count == binary->gpus.count + 1);
    for (at += sizeof count; count > 1; count--, at += sizeof numbers + numbers[2]) {
        memcpy(numbers, at, sizeof numbers);
        require(at + sizeof numbers + numbers[2] < bundle->memory + TABLE_SIZE);
        const uint8_t *code = (const uint8_t *)((uintptr_t)bundle->memory + numbers[0]);
        size_t size = numbers[1];
        struct stub_owner owner = {0};
        if (stub_read(code, size, &owner) && code >= bundle->memory &&
            code < bundle->memory + bundle->size) {
            const struct blob *blob = serve_comgr(binary, owner.bundle, owner.gpu);
            require(blob == serve_hsa(binary, owner.bundle, owner.gpu));
            code = blob ? blob->code : code;
            size = blob ? blob->size : size;
        }
        sink += code[0] + code[size - 1];
    }
}

/* The binary is one segment that holds the marker, and the runtime one that shows the patch for
 * siblings. */
static struct binary *binary_of(const uint8_t *marker, size_t size) {
    static const char sign[] = "0269";
    static const Elf64_Phdr signed_segment = {
        .p_type = PT_LOAD, .p_flags = PF_R, .p_filesz = sizeof sign, .p_memsz = sizeof sign};
    const Elf64_Phdr segment = {.p_type = PT_LOAD, .p_flags = PF_R, .p_memsz = size};
    struct module module = {
        .name = "library", .base = (uintptr_t)marker, .segments = &segment, .segment_count = 1};
    struct runtime runtime = {.watched = true,
                              .module = {.base = (uintptr_t)sign,
                                         .start = (uintptr_t)sign,
                                         .segments = &signed_segment,
                                         .segment_count = 1}};
    struct wrapper wrapper = {.magic = SPLIT_MAGIC, .version = 1, .data = marker};
    return binary_new(&module, strdup("/no/such/library"), &wrapper, runtime);
}

/* The last way takes ten times as long as the others, so `choice` gives it to one input in eight.
 */
static void serve_in_every_way(const uint8_t *marker, size_t size, size_t choice) {
    static const struct gpus unknown;
    static const struct gpus known = {.known = true,
                                      .count = 3,
                                      .each = {{.name = "gfx90a:sramecc+:xnack-"},
                                               {.name = "gfx902:xnack-", .generic = "gfx9-generic"},
                                               {.name = "gfx1100", .generic = "gfx11-generic"}}};
    for (enum way way = 0; way < (choice % 8 == 0 ? WAYS : FOR_ANY_GPU); way++) {
        struct binary *binary = binary_of(marker, size);
        require(binary && binary_add_bundle(binary, 0) && binary_add_bundle(binary, 1));
        lock();
        serve_binary(binary, way == FOR_ANY_GPU ? &unknown : &known, way == ON_FIRST_USE);
        for (size_t place = 0; place < binary->bundle_count; place++)
            use(binary, binary->bundles[place]);
        unlock();
        binary_free(binary);
    }
}

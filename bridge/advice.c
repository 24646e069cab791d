#include "advice.h"

#include <stdio.h>

#include "report.h"

static bool has_code(const struct plan *plan, const struct gpu *gpu) {
    for (size_t i = 0; i < plan->count; i++)
        if (strcmp(plan->entries[i].target, gpu->name) == 0)
            return true;
    return false;
}

/* The processor whose package has the GPU's code, or an empty text if there is no such package. */
static struct text packaged_as(const struct marker *marker, const struct gpu *gpu) {
    struct text processor = processor_of(text_of(gpu->name));
    if (!is_present(marker->digests) || marker_lists(marker, processor))
        return processor;
    return text_of(marker_lists(marker, text_of(gpu->generic)) ? gpu->generic : "");
}

static void describe(char *words, size_t room, const struct marker *marker, const struct gpu *gpu,
                     bool installed) {
    struct text package = marker_package(marker), processor = packaged_as(marker, gpu);
    if (installed || processor.size == 0) /* if installed, then for other features */
        (void)snprintf(words, room, "it was not built for %s", gpu->name);
    else if (package.size == 0)
        (void)snprintf(words, room, "for %s, install the archive for %.*s", gpu->name,
                       SHOW(processor));
    else
        (void)snprintf(words, room, "for %s, install the package %.*s-%.*s", gpu->name,
                       SHOW(package), SHOW(processor));
}

void advise(const struct plan *plan, const struct marker *marker, const char *binary) {
    char words[1024] = "";
    bool any_left = false;
    for (size_t i = 0; i < plan->gpus.count; i++) {
        const struct gpu *gpu = &plan->gpus.each[i];
        if (gpu->hidden)
            continue;
        if (has_code(plan, gpu)) {
            any_left = true;
            continue;
        }
        size_t size = strlen(words);
        if (size > 0)
            (void)snprintf(words + size, sizeof words - size, "; ");
        size = strlen(words);
        describe(words + size, sizeof words - size, marker, gpu, plan->installed[i]);
    }
    if (words[0] && any_left)
        debug("%s has no code for some GPUs: %s", binary, words);
    else if (words[0])
        report("%s has no code for any GPU here: %s", binary, words);
}

#include "visible.h"

#include <stdio.h>
#include <stdlib.h>

#include "traits.h"

static struct text without_quotes(const char *value) {
    const char *first = value + strspn(value, " "), *last = strrchr(value, '"');
    if (*first == '"' && last > first && !last[1 + strspn(last + 1, " ")])
        return (struct text){first + 1, (size_t)(last - first - 1)};
    return text_of(value);
}

/* Its `data` is NULL if every GPU is visible. An empty variable hides them all, except in HIP 5.2,
 * which takes it for one that is not set. All take a pair of quotes for that. */
static struct text read_list(unsigned version) {
    static const char *const variables[] = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *value = getenv(variables[i]); /* HIP heeds it in a setuid program too */
        if (value && !value[0] && version > VERSION(5, 2))
            return text_of("");
        struct text list = without_quotes(value ? value : "");
        if (list.size > 0)
            return list;
    }
    return (struct text){NULL, 0};
}

/* An item is a GPU's number, in its plain spelling. From HIP 6.2 it may be the start of a UUID. */
static bool names(struct text item, const struct agent *agent, size_t number, unsigned version) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%zu", number);
    return text_equal(item, text_of(digits)) ||
           (version >= VERSION(6, 2) && text_starts(item, text_of("GPU-")) &&
            text_starts(text_of(agent->uuid), item));
}

void visible_mark(struct agent *agents, size_t count, unsigned version) {
    struct text list = read_list(version);
    for (size_t i = 0; i < count; i++)
        agents[i].visible = !list.data;
    while (list.size > 0) {
        struct text item = text_take(&list, ',');
        size_t number = 0;
        while (number < count && !names(item, &agents[number], number, version))
            number++;
        if (number == count) /* the list ends at the first item that names no GPU */
            return;
        agents[number].visible = true;
    }
}

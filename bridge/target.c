#include "target.h"

static const struct processor {
    char name[24], generic[24], siblings[64];
    uint8_t machine;
} TABLE[] = {
#define GPU(name, machine, generic, siblings) {name, generic, siblings, machine},
#include "gpus.inc"
#undef GPU
};

/* Return how many features the target has, and store as many as fit. Each keeps its colon. */
static unsigned features_of(struct text target, struct text features[FEATURE_LIMIT]) {
    unsigned count = 0;
    for (size_t at = processor_of(target).size; at < target.size; count++) {
        size_t size =
            1 + processor_of((struct text){target.data + at + 1, target.size - at - 1}).size;
        if (count < FEATURE_LIMIT)
            features[count] = (struct text){target.data + at, size};
        at += size;
    }
    return count;
}

bool is_target(struct text text) {
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz0123456789:+-";
    if (text.size >= TARGET_SIZE || !text_starts(text, text_of("gfx")))
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (!memchr(alphabet, text.data[i], sizeof alphabet - 1))
            return false;
    return feature_count(text) <= FEATURE_LIMIT;
}

unsigned feature_count(struct text target) {
    struct text features[FEATURE_LIMIT];
    return features_of(target, features);
}

bool is_generic(struct text processor) {
    return text_ends(processor, text_of("-generic"));
}

struct text processor_of(struct text target) {
    const char *colon = memchr(target.data, ':', target.size);
    return (struct text){target.data, colon ? (size_t)(colon - target.data) : target.size};
}

static const struct processor *look_up(struct text name) {
    static const struct processor unknown;
    for (size_t i = 0; i < COUNT(TABLE); i++)
        if (text_equal(name, text_of(TABLE[i].name)))
            return &TABLE[i];
    return &unknown;
}

const char *generic_of(struct text processor) {
    return look_up(processor)->generic;
}

struct text siblings_of(struct text processor) {
    return text_of(look_up(processor)->siblings);
}

uint8_t machine_of(struct text processor) {
    return look_up(processor)->machine;
}

const char *known_processor(size_t number) {
    return number < COUNT(TABLE) ? TABLE[COUNT(TABLE) - 1 - number].name : NULL;
}

/* A rank is a row of bits, each of which gives something up. The highest gives up the processor
 * for its generic, and the others give up the GPU's features, from the first down to the last. */
int rank_of(const struct gpu *gpu, struct text target) {
    struct text has[FEATURE_LIMIT], needs[FEATURE_LIMIT], processor = processor_of(target);
    unsigned count = features_of(text_of(gpu->name), has), needed = features_of(target, needs);
    if (count > FEATURE_LIMIT || needed > FEATURE_LIMIT)
        return -1;
    unsigned rank = (1U << count) - 1;
    if (gpu->generic[0] && text_equal(processor, text_of(gpu->generic)))
        rank |= 1U << count;
    else if (!text_equal(processor, processor_of(text_of(gpu->name))))
        return -1;
    for (unsigned n = 0; n < needed; n++) {
        unsigned i = 0;
        while (i < count && !text_equal(has[i], needs[n]))
            i++;
        if (i == count)
            return -1;
        rank &= ~(1U << (count - 1 - i));
    }
    return (int)rank;
}

int compare_targets(const char *one, const char *other) {
    bool generic = is_generic(processor_of(text_of(one)));
    if (generic != is_generic(processor_of(text_of(other))))
        return generic ? 1 : -1;
    /* Alphabetical, except that a name follows those that extend it by a feature. Features are
     * sorted within a name, so that is the order of ranks. A processor's names stay together. */
    while (*one && *one == *other)
        one++, other++;
    int left = *one ? 2 * *one : 2 * ':' + 1, right = *other ? 2 * *other : 2 * ':' + 1;
    return left - right;
}

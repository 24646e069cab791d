/* Strings that are not terminated, because they lie inside a marker or an archive's table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
/* The arguments of "%.*s". No text is longer than an archive's table, so the size fits. */
#define SHOW(text) (int)(text).size, (text).data

struct text {
    const char *data;
    size_t size;
};

static inline struct text text_of(const char *string) {
    return (struct text){string, strlen(string)};
}

static inline bool text_starts(struct text text, struct text head) {
    return text.size >= head.size && memcmp(text.data, head.data, head.size) == 0;
}

static inline bool text_ends(struct text text, struct text tail) {
    return text.size >= tail.size &&
           memcmp(text.data + text.size - tail.size, tail.data, tail.size) == 0;
}

static inline bool text_equal(struct text one, struct text other) {
    return one.size == other.size && text_starts(one, other);
}

/* Strings that are not terminated, because they lie inside a marker, a table or a list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ORDER(one, other) (((one) > (other)) - ((one) < (other)))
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

/* Take the first item off a list, together with the separator that follows it. */
static inline struct text text_take(struct text *list, char separator) {
    const char *end = memchr(list->data, separator, list->size);
    struct text first = {list->data, end ? (size_t)(end - list->data) : list->size};
    size_t taken = first.size + (end ? 1 : 0);
    *list = (struct text){list->data + taken, list->size - taken};
    return first;
}

/* Whether the word is in a list with spaces between its words. */
static inline bool text_lists(struct text list, struct text word) {
    while (list.size > 0)
        if (text_equal(text_take(&list, ' '), word))
            return true;
    return false;
}

#include "marker.h"

#include "target.h"

static bool are_texts(struct reader array) {
    for (size_t left = read_array(&array); left > 0; left--) {
        struct text text = read_text(&array);
        if (memchr(text.data, '\0', text.size))
            return false;
    }
    return !array.failed;
}

static bool are_digests(struct reader digests) {
    for (size_t left = 2 * read_map(&digests); left > 0; left--)
        read_text(&digests);
    return !digests.failed;
}

bool marker_read(struct marker *marker, const void *data, size_t size) {
    enum { NAME, PATHS, DIGESTS, LEFT_OUT, HOST_PACKAGE, HOST_HAS_ARCHIVES, FIELDS };
    static const char *const names[FIELDS] = {"kernel_name",  "kpack_search_paths",
                                              "code_digests", "left_out",
                                              "host_package", "host_has_archives"};
    const uint8_t *start = data;
    struct reader map = {start, start + (size < MARKER_LIMIT ? size : MARKER_LIMIT), false};
    struct reader fields[FIELDS];
    read_fields(&map, names, fields, FIELDS);
    struct text name = read_text(&fields[NAME]);
    if (map.failed || fields[NAME].failed || !are_texts(fields[PATHS]) ||
        (is_present(fields[DIGESTS]) && !are_digests(fields[DIGESTS])) ||
        (is_present(fields[LEFT_OUT]) && !are_texts(fields[LEFT_OUT]))) {
        struct reader absent = {.failed = true};
        *marker = (struct marker){
            .name = text_of(""),
            .paths = absent,
            .digests = absent,
            .left_out = absent,
            .host_package = text_of(""),
        };
        return false;
    }
    *marker = (struct marker){
        .size = (size_t)(map.at - start),
        .name = name,
        .paths = fields[PATHS],
        .digests = fields[DIGESTS],
        .left_out = fields[LEFT_OUT],
        .host_package = read_text(&fields[HOST_PACKAGE]),
        .host_has_archives = is_true(fields[HOST_HAS_ARCHIVES]),
    };
    return true;
}

bool marker_predates_digests(const struct marker *marker) {
    return !is_present(marker->digests);
}

bool marker_lists(const struct marker *marker, struct text processor) {
    struct reader digests = marker->digests;
    return is_present(read_field(&digests, processor));
}

bool marker_accepts(const struct marker *marker, struct text processor, struct text digest) {
    /* Another binary of the package can give the processor an archive of its own. This binary's
     * generic code is then copied into it, and keeps the generic's digest. */
    bool listed = marker_lists(marker, processor);
    struct reader digests = marker->digests;
    for (size_t left = read_map(&digests); left > 0; left--) {
        struct text name = read_text(&digests);
        if (text_equal(read_text(&digests), digest) &&
            (listed ? text_equal(name, processor) : is_generic(name)))
            return true;
    }
    return false;
}

bool split_search_path(struct text path, struct text *head, struct text *tail) {
    size_t size = strlen(PLACEHOLDER);
    const char *placeholder = memmem(path.data, path.size, PLACEHOLDER, size);
    *head = (struct text){path.data, placeholder ? (size_t)(placeholder - path.data) : path.size};
    *tail = placeholder ? (struct text){placeholder + size, path.size - head->size - size}
                        : text_of("");
    return placeholder != NULL;
}

bool is_debug_path(struct text path) {
    return text_ends(path, text_of(".debug"));
}

struct text package_in_path(struct text path) {
    struct text head, tail;
    if (!split_search_path(path, &head, &tail) || !text_ends(head, text_of("_")))
        return text_of("");
    const char *slash = memrchr(head.data, '/', head.size);
    const char *start = slash ? slash + 1 : head.data;
    return (struct text){start, (size_t)(head.data + head.size - 1 - start)};
}

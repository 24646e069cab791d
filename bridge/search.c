#include "search.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "payload.h"
#include "report.h"

/* A search path, with the folder that it starts at, cut around its placeholder. */
struct pattern {
    struct text folder, head, tail;
    bool has_placeholder, from_variable;
};

static bool is_relative(struct text path) {
    return !text_starts(path, text_of("/"));
}

static bool read_marker_path(const struct search *search, struct text path,
                             struct pattern *pattern) {
    *pattern = (struct pattern){.folder = text_of("")};
    if (is_relative(path)) {
        if (search->binary[0] != '/' || search->absolute_only)
            return false;
        /* A real path has no symlink in it, so each leading ".." simply takes a folder off. */
        const char *slash = strrchr(search->binary, '/');
        while (slash > search->binary && text_starts(path, text_of("../"))) {
            text_take(&path, '/');
            slash = memrchr(search->binary, '/', (size_t)(slash - search->binary));
        }
        pattern->folder = (struct text){search->binary, (size_t)(slash + 1 - search->binary)};
    }
    pattern->has_placeholder = split_search_path(path, &pattern->head, &pattern->tail);
    return true;
}

static bool join(const struct pattern *pattern, struct text name, char path[PATH_MAX]) {
    int size = snprintf(path, PATH_MAX, "%.*s%.*s%.*s%.*s", SHOW(pattern->folder),
                        SHOW(pattern->head), SHOW(name), SHOW(pattern->tail));
    return size >= 0 && size < PATH_MAX;
}

bool search_resolve(const struct search *search, struct text pattern, struct text name,
                    char path[PATH_MAX]) {
    struct pattern parts;
    return read_marker_path(search, pattern, &parts) &&
           join(&parts, parts.has_placeholder ? name : text_of(""), path);
}

static bool is_same_file(const struct found *found, const struct stat *file) {
    return found->device == file->st_dev && found->inode == file->st_ino;
}

/* Several paths may lead to one file. */
static void add_file(struct search *search, const struct pattern *pattern, struct text name) {
    char path[PATH_MAX];
    struct stat file;
    if (!join(pattern, name, path) || stat(path, &file) != 0)
        return;
    struct found **place = &search->found;
    for (; *place; place = &(*place)->next)
        if (is_same_file(*place, &file) && text_equal(text_of((*place)->name), name))
            return;
    struct found *found = calloc(1, sizeof *found + strlen(path) + 1);
    if (!found) {
        report("%s: not using %s: %s", search->binary, path, NO_MEMORY);
        return;
    }
    memcpy(found->name, name.data, name.size);
    memcpy(found->path, path, strlen(path) + 1);
    found->from_variable = pattern->from_variable;
    found->device = file.st_dev;
    found->inode = file.st_ino;
    found->size = S_ISREG(file.st_mode) ? (size_t)file.st_size : 0;
    debug("%s: found %s", search->binary, path);
    *place = found;
}

/* A folder may let us open its files though we cannot list it. */
static void add_likely_files(struct search *search, const struct pattern *pattern) {
    struct reader digests = search->marker->digests;
    for (size_t left = read_map(&digests); left > 0; left--) {
        struct text processor = read_text(&digests);
        skip_value(&digests);
        if (is_target(processor))
            add_file(search, pattern, processor);
    }
    for (size_t i = 0; known_processor(i); i++)
        add_file(search, pattern, text_of(known_processor(i)));
}

/* Add each file that has a target's name in the placeholder's place. */
static void add_listed_files(struct search *search, const struct pattern *pattern) {
    char path[PATH_MAX];
    struct pattern front = {.folder = pattern->folder, .head = pattern->head, .tail = text_of("")};
    if (!join(&front, text_of(""), path))
        return;
    char *slash = strrchr(path, '/');
    struct text tail = pattern->tail;
    struct text before = text_of(slash ? slash + 1 : path), after = text_take(&tail, '/');
    if (slash)
        *slash = '\0';
    DIR *folder = opendir(!slash ? "." : path[0] ? path : "/");
    if (!folder) {
        if (errno != ENOENT && errno != ENOTDIR)
            add_likely_files(search, pattern);
        return;
    }
    for (const struct dirent *item; (item = readdir(folder));) {
        struct text file = text_of(item->d_name);
        if (file.size <= before.size + after.size || !text_starts(file, before) ||
            !text_ends(file, after))
            continue;
        struct text name = {file.data + before.size, file.size - before.size - after.size};
        if (is_target(name))
            add_file(search, pattern, name);
    }
    closedir(folder);
}

static void add_files(struct search *search, const struct pattern *pattern) {
    debug("%s: looking for %.*s%.*s%s%.*s", search->binary, SHOW(pattern->folder),
          SHOW(pattern->head), pattern->has_placeholder ? PLACEHOLDER : "", SHOW(pattern->tail));
    if (pattern->has_placeholder)
        add_listed_files(search, pattern);
    else
        add_file(search, pattern, text_of(""));
}

/* False if the variable lists no path. */
static bool follow_variable(struct search *search, const char *variable) {
    const char *value = secure_getenv(variable);
    bool has_path = false;
    for (struct text list = text_of(value ? value : ""); list.size > 0;) {
        struct text path = text_take(&list, ':');
        if (path.size == 0)
            continue;
        struct pattern pattern = {.folder = text_of(""), .from_variable = true};
        pattern.has_placeholder = split_search_path(path, &pattern.head, &pattern.tail);
        add_files(search, &pattern);
        has_path = true;
    }
    return has_path;
}

static void follow_marker(struct search *search) {
    struct reader paths = search->marker->paths;
    for (size_t left = read_array(&paths); left > 0; left--) {
        struct text path = read_text(&paths);
        struct pattern pattern;
        if (read_marker_path(search, path, &pattern))
            add_files(search, &pattern);
        else
            debug("%s: not following the relative path %.*s", search->binary, SHOW(path));
    }
}

/* Return 0, or an errno. A file that is empty, or is no plain file, is left for the reader. */
static int map_file(struct found *found) {
    if (found->bytes || found->size == 0)
        return 0;
    /* Without O_NONBLOCK, a FIFO that had just taken the file's place would hang the program. */
    int fd = open(found->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno;
    struct stat file;
    int error = ESTALE;
    if (fstat(fd, &file) == 0 && is_same_file(found, &file) &&
        (size_t)file.st_size == found->size) {
        void *bytes = mmap(NULL, found->size, PROT_READ, MAP_PRIVATE, fd, 0);
        error = bytes == MAP_FAILED ? errno : 0;
        found->bytes = error ? NULL : bytes;
    }
    close(fd);
    return error;
}

void search_run(struct search *search) {
    search->overridden = follow_variable(search, ONLY_PATHS);
    if (!search->overridden) {
        follow_variable(search, FIRST_PATHS);
        follow_marker(search);
    }
    /* Only now, so that one free descriptor is enough. A failure matters only if a GPU needs the
     * file, and then `search_read` tries again. */
    for (struct found *found = search->found; found; found = found->next)
        map_file(found);
}

static fault check_build(const struct marker *marker, const struct found *found) {
    const struct archive *archive = &found->archive;
    struct text processor = found->name[0] ? processor_of(text_of(found->name)) : archive->family;
    if (!is_present(marker->digests))
        return NULL;
    /* The variables serve every library of the process, so they list other packages' archives. */
    bool fits = archive->row_count ? marker_accepts(marker, processor, archive->digest)
                                   : found->from_variable || !marker_lists(marker, processor);
    return fits ? NULL : "it is from another build";
}

bool search_read(const struct search *search, struct found *found) {
    if (found->state != UNREAD)
        return found->state == USABLE;
    char words[128];
    int error = map_file(found);
    fault wrong =
        error ? strerror_r(error, words, sizeof words)
              : archive_read(&found->archive, found->bytes, found->size, search->marker->name);
    if (!wrong)
        wrong = check_build(search->marker, found);
    search_drop_pages(found);
    if (wrong)
        report("%s: not using %s: %s", search->binary, found->path, wrong);
    else
        debug("%s: read %s, which has %zu rows for it", search->binary, found->path,
              found->archive.row_count);
    found->state = !wrong && found->archive.row_count > 0 ? USABLE : UNUSABLE;
    return found->state == USABLE;
}

void search_drop_pages(const struct found *found) {
    if (found->bytes)
        madvise((void *)found->bytes, found->size, MADV_DONTNEED);
}

void search_free(struct search *search) {
    while (search->found) {
        struct found *found = search->found;
        const struct archive *archive = &found->archive;
        search->found = found->next;
        for (size_t i = 0; i < archive->blob_count; i++)
            payload_free(archive, &archive->blobs[i], archive->blobs[i].code);
        archive_free(&found->archive);
        if (found->bytes)
            munmap((void *)found->bytes, found->size);
        free(found);
    }
}

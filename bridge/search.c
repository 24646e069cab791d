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

static bool is_same_file(const struct archive_file *file, const struct stat *status) {
    return file->device == status->st_dev && file->inode == status->st_ino;
}

/* Add the file for this name, if there is one and no earlier path has led to it. */
static void add_file(struct search *search, const struct pattern *pattern, struct text name) {
    char path[PATH_MAX];
    struct stat status;
    if (!join(pattern, name, path) || stat(path, &status) != 0)
        return;
    struct archive_file **place = &search->files;
    for (; *place; place = &(*place)->next)
        if (is_same_file(*place, &status) && text_equal(text_of((*place)->name), name))
            return;
    struct archive_file *file = calloc(1, sizeof *file + strlen(path) + 1);
    if (!file) {
        report("%s: not using %s: %s", search->binary, path, NO_MEMORY);
        return;
    }
    memcpy(file->name, name.data, name.size);
    memcpy(file->path, path, strlen(path) + 1);
    file->from_variable = pattern->from_variable;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->size = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    debug("%s: found %s", search->binary, path);
    *place = file;
}

/* Try the name of every known processor, for a folder whose files we may open but not list. */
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
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct text file_name = text_of(entry->d_name);
        if (file_name.size <= before.size + after.size || !text_starts(file_name, before) ||
            !text_ends(file_name, after))
            continue;
        struct text name = {file_name.data + before.size,
                            file_name.size - before.size - after.size};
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

/* Add the files that a variable lists. False if it lists no path. */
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
static int map_file(struct archive_file *file) {
    if (file->bytes || file->size == 0)
        return 0;
    /* Without O_NONBLOCK, a FIFO that had just taken the file's place would hang the program. */
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno;
    struct stat status;
    int error = ESTALE;
    if (fstat(fd, &status) == 0 && is_same_file(file, &status) &&
        (size_t)status.st_size == file->size) {
        void *bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
        error = bytes == MAP_FAILED ? errno : 0;
        file->bytes = error ? NULL : bytes;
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
    for (struct archive_file *file = search->files; file; file = file->next)
        map_file(file);
}

static fault check_build(const struct marker *marker, const struct archive_file *file) {
    const struct archive *archive = &file->archive;
    struct text processor = file->name[0] ? processor_of(text_of(file->name)) : archive->family;
    if (marker_predates_digests(marker))
        return NULL;
    /* The variables serve every library of the process, so they list other packages' archives. */
    bool fits = archive->row_count ? marker_accepts(marker, processor, archive->digest)
                                   : file->from_variable || !marker_lists(marker, processor);
    return fits ? NULL : "it is from another build";
}

bool search_read(const struct search *search, struct archive_file *file) {
    if (file->state != UNREAD)
        return file->state == USABLE;
    char error_text[128];
    int error = map_file(file);
    fault problem =
        error ? strerror_r(error, error_text, sizeof error_text)
              : archive_read(&file->archive, file->bytes, file->size, search->marker->name);
    if (!problem)
        problem = check_build(search->marker, file);
    search_drop_pages(file);
    if (problem)
        report("%s: not using %s: %s", search->binary, file->path, problem);
    else
        debug("%s: read %s, which has %zu rows for it", search->binary, file->path,
              file->archive.row_count);
    file->state = !problem && file->archive.row_count > 0 ? USABLE : UNUSABLE;
    return file->state == USABLE;
}

void search_drop_pages(const struct archive_file *file) {
    if (file->bytes)
        madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}

void search_free(struct search *search) {
    while (search->files) {
        struct archive_file *file = search->files;
        const struct archive *archive = &file->archive;
        search->files = file->next;
        for (size_t i = 0; i < archive->blob_count; i++)
            payload_free(archive, &archive->blobs[i], archive->blobs[i].code);
        archive_free(&file->archive);
        if (file->bytes)
            munmap((void *)file->bytes, file->size);
        free(file);
    }
}

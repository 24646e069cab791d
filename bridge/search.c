#include "search.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report.h"

static void name_unused(const struct search *search, const char *path, fault why) {
    report("%s: not using %s: %s", search->binary, path, why);
}

void search_reject(const struct search *search, struct found *found, fault why) {
    name_unused(search, found->path, why);
    found->usable = false;
}

/* `name` is what replaced the placeholder, and empty if the path has none. */
static fault check_build(const struct marker *marker, const struct archive *archive,
                         struct text name) {
    struct text processor = name.size ? processor_of(name) : archive->family;
    if (!is_present(marker->digests))
        return NULL;
    if (archive->row_count ? marker_accepts(marker, processor, archive->digest)
                           : !marker_lists(marker, processor))
        return NULL;
    return "it is from another build";
}

static struct found *add_archive(const struct search *search, const char *path, int fd,
                                 const struct stat *file, struct text name) {
    size_t size = strlen(path) + 1;
    struct found *found = malloc(sizeof *found + size);
    if (!found) {
        close(fd);
        name_unused(search, path, NO_MEMORY);
        return NULL;
    }
    *found = (struct found){.device = file->st_dev, .inode = file->st_ino};
    memcpy(found->path, path, size);
    uint64_t file_size = S_ISREG(file->st_mode) ? (uint64_t)file->st_size : 0;
    fault wrong = archive_read(&found->archive, fd, file_size, search->marker->name);
    if (!wrong)
        wrong = check_build(search->marker, &found->archive, name);
    found->usable = found->archive.row_count > 0;
    if (wrong)
        search_reject(search, found, wrong);
    else
        debug("%s: opened %s, which has %zu entries for it", search->binary, path,
              found->archive.row_count);
    return found;
}

/* Return whether the file is a usable archive. Several paths may lead to one file. */
static bool try_file(struct search *search, const char *path, struct text name) {
    /* Without O_NONBLOCK, a FIFO in the archive's place would hang the program. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0) {
        char words[128];
        if (errno == ENOENT || errno == ENOTDIR)
            debug("%s: there is no %s", search->binary, path);
        else
            name_unused(search, path, strerror_r(errno, words, sizeof words));
        if (fd >= 0)
            close(fd);
        return false;
    }
    struct found **place = &search->found;
    while (*place && ((*place)->device != file.st_dev || (*place)->inode != file.st_ino))
        place = &(*place)->next;
    if (*place)
        close(fd);
    else
        *place = add_archive(search, path, fd, &file, name);
    return *place && (*place)->usable;
}

/* Join the parts of a search path. False if it cannot be followed. */
static bool resolve(const struct search *search, struct text head, struct text name,
                    struct text tail, char path[PATH_MAX]) {
    struct text folder = text_of("");
    if (!text_starts(head, text_of("/"))) {
        /* Anyone can link a setuid program into a folder of their own, beside their own code. */
        if (search->binary[0] != '/' || getauxval(AT_SECURE))
            return false;
        folder.data = search->binary;
        folder.size = (size_t)(strrchr(search->binary, '/') + 1 - search->binary);
    }
    int size = snprintf(path, PATH_MAX, "%.*s%.*s%.*s%.*s", SHOW(folder), SHOW(head), SHOW(name),
                        SHOW(tail));
    return size >= 0 && size < PATH_MAX;
}

/* The first usable archive of a name wins, so a moved tree is not mixed with the system's copy. */
static void open_named(struct search *search, struct text name) {
    struct reader paths = search->marker->paths;
    for (size_t left = read_array(&paths); left > 0; left--) {
        struct text head, tail;
        char path[PATH_MAX];
        if (split_search_path(read_text(&paths), &head, &tail) &&
            resolve(search, head, name, tail, path) && try_file(search, path, name))
            return;
    }
}

/* Open the archive of each name that some file has in the placeholder's place. */
static void open_installed(struct search *search, struct text head, struct text tail) {
    char path[PATH_MAX];
    if (!resolve(search, head, text_of(""), text_of(""), path))
        return;
    char *slash = strrchr(path, '/');
    const char *stop = memchr(tail.data, '/', tail.size);
    struct text before = text_of(slash + 1);
    struct text after = {tail.data, stop ? (size_t)(stop - tail.data) : tail.size};
    *slash = '\0';
    DIR *folder = opendir(path[0] ? path : "/");
    if (!folder)
        return;
    for (const struct dirent *item; (item = readdir(folder));) {
        struct text file = text_of(item->d_name);
        if (file.size <= before.size + after.size || !text_starts(file, before) ||
            !text_ends(file, after))
            continue;
        struct text name = {file.data + before.size, file.size - before.size - after.size};
        if (is_target(name))
            open_named(search, name);
    }
    closedir(folder);
}

void search_run(struct search *search, const struct gpus *gpus) {
    if (gpus->known && gpus->count == 0)
        return;
    for (size_t i = 0; i < gpus->count; i++) {
        char name[TARGET_SIZE];
        for (unsigned rank = 0; accepted_name(&gpus->each[i], rank, name); rank++)
            open_named(search, text_of(name));
    }
    struct reader paths = search->marker->paths;
    for (size_t left = read_array(&paths); left > 0; left--) {
        struct text head, tail;
        char path[PATH_MAX];
        if (!split_search_path(read_text(&paths), &head, &tail)) {
            if (resolve(search, head, text_of(""), tail, path))
                try_file(search, path, text_of(""));
        } else if (!gpus->known) {
            open_installed(search, head, tail);
        }
    }
}

void search_close(struct search *search) {
    while (search->found) {
        struct found *found = search->found;
        search->found = found->next;
        archive_close(&found->archive);
        free(found);
    }
}

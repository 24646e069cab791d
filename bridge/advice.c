#include "advice.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "choice.h"
#include "report.h"

#define PRIVILEGED "a privileged program follows no relative path, such as %.*s"

struct message {
    char text[LINE_SIZE];
    size_t size;
};

__attribute__((format(printf, 2, 3))) static void append(struct message *message,
                                                         const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message->text + message->size, sizeof message->text - message->size, format,
                    values);
    va_end(values);
    message->size += strlen(message->text + message->size);
}

/* Whether the binary is the very file that its package installs. For a copy or a moved tree, the
 * package would put its archives elsewhere, or might be of another build. */
static bool is_packaged_file(const struct search *search) {
    char path[PATH_MAX];
    struct stat packaged, loaded;
    int size = snprintf(path, sizeof path, "/%.*s", SHOW(search->marker->name));
    return size > 0 && size < PATH_MAX && stat(path, &packaged) == 0 &&
           stat(search->binary, &loaded) == 0 && packaged.st_dev == loaded.st_dev &&
           packaged.st_ino == loaded.st_ino;
}

/* Where the marker's ordinary paths lead for one processor. */
struct expected_file {
    char path[PATH_MAX]; /* the one to name; empty if none can be followed */
    int error;           /* what looking for that file gives */
    struct text package;
    struct text relative; /* the first path that cannot be followed */
};

/* Work out which file to name: that of the first path, unless the binary is where its package put
 * it and a later path has a file. */
static void locate_archive(const struct search *search, struct text processor, bool is_packaged,
                           struct expected_file *expected) {
    *expected = (struct expected_file){.package = text_of(""), .relative = text_of("")};
    struct reader paths = search->marker->paths;
    for (size_t left = read_array(&paths); left > 0; left--) {
        struct text pattern = read_text(&paths);
        char path[PATH_MAX];
        struct stat file;
        if (is_debug_path(pattern))
            continue;
        if (!search_resolve(search, pattern, processor, path)) {
            expected->relative = expected->relative.size ? expected->relative : pattern;
            continue;
        }
        int error = stat(path, &file) == 0 ? 0 : errno;
        if (!expected->path[0] || (is_packaged && expected->error == ENOENT && error != ENOENT)) {
            memcpy(expected->path, path, strlen(path) + 1);
            expected->error = error;
            expected->package = package_in_path(pattern);
        }
    }
}

/* Say what brings back the archive of a binary that lies where its package put it. */
static void advise_package(struct message *message, const struct marker *marker,
                           const struct gpu *gpu, struct text processor,
                           struct text named_by_path) {
    if (marker->host_package.size == 0) { /* made by `offload`, or up to release 0.2 */
        append(message, "install the package %.*s-%.*s%s", SHOW(named_by_path), SHOW(processor),
               marker_predates_digests(marker) ? ", if there is one" : "");
    } else if (marker->host_has_archives) {
        append(message, "reinstall the package %.*s", SHOW(marker->host_package));
    } else {
        /* The host brings this package unless the machine's selection skips it. Installed by name,
         * it would go again with the next `select`, and no other library's code would come. */
        append(message,
               "the code of %.*s-%.*s is not installed; run 'kpack-pkg select' with %.*s "
               "among the GPUs, or 'kpack-pkg doctor' to find out why",
               SHOW(marker->host_package), SHOW(processor), SHOW(processor_of(text_of(gpu->name))));
    }
}

/* Say why this processor's archive, which the GPU needs, cannot be used, and what would help. */
static void explain_missing_archive(struct message *message, const struct search *search,
                                    const struct gpu *gpu, struct text processor) {
    char cause[128];
    struct expected_file expected;
    bool is_packaged = is_packaged_file(search);
    locate_archive(search, processor, is_packaged, &expected);
    if (search->overridden) {
        append(message, ONLY_PATHS " is set, and lists no usable archive for %.*s",
               SHOW(processor));
    } else if (!expected.path[0] && search->absolute_only) {
        append(message, PRIVILEGED, SHOW(expected.relative));
    } else if (!expected.path[0]) {
        append(message, "none of its search paths can be followed; name the archive for %.*s in %s",
               SHOW(processor), FIRST_PATHS);
    } else if (expected.error == 0) { /* an earlier line has said why */
        append(message, "%s cannot be used", expected.path);
    } else if (expected.error != ENOENT) {
        append(message, "%s cannot be opened: %s", expected.path,
               strerror_r(expected.error, cause, sizeof cause));
    } else if (is_packaged && expected.package.size > 0) {
        advise_package(message, search->marker, gpu, processor, expected.package);
    } else if (search->absolute_only && expected.relative.size > 0) {
        append(message, "there is no %s, and " PRIVILEGED, expected.path, SHOW(expected.relative));
    } else {
        append(message, "there is no %s; put the archive there%s", expected.path,
               getauxval(AT_SECURE) ? "" : ", or name it in " FIRST_PATHS);
    }
}

/* Whether the GPU could have run code that a repack dropped. */
static bool was_left_out(const struct marker *marker, const struct gpu *gpu) {
    struct text siblings = siblings_of(processor_of(text_of(gpu->name)));
    struct reader targets = marker->left_out;
    for (size_t left = read_array(&targets); left > 0; left--) {
        struct text target = read_text(&targets), processor = processor_of(target);
        if (is_generic(processor) && !gpu->runs_generic_code)
            continue;
        if (rank_of(gpu, target) >= 0 ||
            (gpu->runs_sibling_code && text_lists(siblings, processor)))
            return true;
    }
    return false;
}

/* Add one GPU's part of the line. */
static void explain_missing_code(struct message *message, const struct search *search,
                                 uint64_t wrapper, const struct gpu *gpu) {
    struct text lacking = choose(search, wrapper, gpu).lacking;
    if (message->size > 0)
        append(message, "; ");
    if (lacking.size > 0) {
        append(message, "for %s, ", gpu->name);
        explain_missing_archive(message, search, gpu, lacking);
    } else if (was_left_out(search->marker, gpu)) {
        append(message,
               "its code for %s was left out by 'kpack-pkg repack --gpu'; install the original "
               "package, or repack that with this GPU too",
               gpu->name);
    } else if (choose(search, ANY_WRAPPER, gpu).row) {
        append(message, "not all of it was built for %s", gpu->name);
    } else if (!gpu->runs_generic_code && marker_lists(search->marker, text_of(gpu->generic))) {
        append(message, "for %s it has only generic code, which this HIP runtime cannot run",
               gpu->name);
    } else {
        append(message, "it was not built for %s", gpu->name);
    }
}

static void report_missing_code(const struct search *search, const char *lack,
                                const struct message *message) {
    if (search->marker->size == 0)
        report("%s is damaged: its marker does not say where its GPU code is", search->binary);
    else
        report("%s %s: %s", search->binary, lack, message->text);
}

bool advise_at_start(const struct search *search, const struct gpus *gpus) {
    struct message message = {.size = 0};
    bool any_has_code = false;
    for (size_t i = 0; i < gpus->count; i++) {
        const struct gpu *gpu = &gpus->each[i];
        if (gpu->hidden)
            continue;
        if (choose(search, ANY_WRAPPER, gpu).row)
            any_has_code = true;
        else
            explain_missing_code(&message, search, ANY_WRAPPER, gpu);
    }
    if (message.size == 0)
        return false;
    /* The others may be integrated GPUs that the program never uses. */
    if (any_has_code)
        debug("%s has no code for some GPUs: %s", search->binary, message.text);
    else
        report_missing_code(search, "has no code for any GPU here", &message);
    return !any_has_code;
}

void advise_at_use(const struct search *search, uint64_t wrapper, const struct gpu *gpu) {
    struct message message = {.size = 0};
    explain_missing_code(&message, search, wrapper, gpu);
    report_missing_code(search, "lacks code for a GPU in use", &message);
}

void advise_unwatched(const struct search *search) {
    struct message message = {.size = 0};
    struct expected_file expected;
    locate_archive(search, text_of(PLACEHOLDER), false, &expected);
    append(&message, PRIVILEGED, SHOW(expected.relative));
    if (search->marker->size == 0 ||
        (search->absolute_only && !search->files && expected.relative.size > 0))
        report_missing_code(search, "has no GPU code", &message);
}

#include "advice.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "choice.h"
#include "report.h"

#define RAISED_RIGHTS "a program with raised rights follows no relative path, such as %.*s"

struct words {
    char text[LINE_SIZE];
    size_t size;
};

__attribute__((format(printf, 2, 3))) static void say(struct words *words, const char *format,
                                                      ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(words->text + words->size, sizeof words->text - words->size, format, values);
    va_end(values);
    words->size += strlen(words->text + words->size);
}

/* Whether the binary is the very file that its package installs. For a copy or a moved tree, the
 * package would put its archives elsewhere, or might be of another build. */
static bool is_in_its_place(const struct search *search) {
    char path[PATH_MAX];
    struct stat packaged, loaded;
    int size = snprintf(path, sizeof path, "/%.*s", SHOW(search->marker->name));
    return size > 0 && size < PATH_MAX && stat(path, &packaged) == 0 &&
           stat(search->binary, &loaded) == 0 && packaged.st_dev == loaded.st_dev &&
           packaged.st_ino == loaded.st_ino;
}

/* Where the marker's ordinary paths lead for one processor. */
struct sought {
    char path[PATH_MAX]; /* the one to name; empty if none can be followed */
    int error;           /* what looking for that file gives */
    struct text package;
    struct text relative; /* the first path that cannot be followed */
};

/* Name the first path. For a binary in its place, a later one may be the one that has a file. */
static void seek(const struct search *search, struct text processor, bool in_place,
                 struct sought *sought) {
    *sought = (struct sought){.package = text_of(""), .relative = text_of("")};
    struct reader paths = search->marker->paths;
    for (size_t left = read_array(&paths); left > 0; left--) {
        struct text pattern = read_text(&paths);
        char path[PATH_MAX];
        struct stat file;
        if (is_debug_path(pattern))
            continue;
        if (!search_resolve(search, pattern, processor, path)) {
            sought->relative = sought->relative.size ? sought->relative : pattern;
            continue;
        }
        int error = stat(path, &file) == 0 ? 0 : errno;
        if (!sought->path[0] || (in_place && sought->error == ENOENT && error != ENOENT)) {
            memcpy(sought->path, path, strlen(path) + 1);
            sought->error = error;
            sought->package = package_of(pattern);
        }
    }
}

/* Say what brings back the archive of a binary that lies where its package put it. */
static void advise_package(struct words *words, const struct marker *marker, const struct gpu *gpu,
                           struct text processor, struct text named_by_path) {
    if (marker->host_package.size == 0) {
        say(words, "install the package %.*s-%.*s%s", SHOW(named_by_path), SHOW(processor),
            is_present(marker->digests) ? "" : ", if there is one");
    } else if (marker->host_has_archives) {
        say(words, "reinstall the package %.*s", SHOW(marker->host_package));
    } else {
        /* The host brings this package unless the machine's selection skips it. Installed by name,
         * it would go again with the next `select`, and no other library's code would come. */
        say(words,
            "the code of %.*s-%.*s is not installed; run 'kpack-pkg select' with %.*s "
            "among the GPUs, or 'kpack-pkg doctor' to find out why",
            SHOW(marker->host_package), SHOW(processor), SHOW(processor_of(text_of(gpu->name))));
    }
}

static void explain_lack(struct words *words, const struct search *search, const struct gpu *gpu,
                         struct text processor) {
    char cause[128];
    struct sought sought;
    bool in_place = is_in_its_place(search);
    seek(search, processor, in_place, &sought);
    if (search->overridden) {
        say(words, ONLY_PATHS " is set, and lists no usable archive for %.*s", SHOW(processor));
    } else if (!sought.path[0] && search->absolute_only) {
        say(words, RAISED_RIGHTS, SHOW(sought.relative));
    } else if (!sought.path[0]) {
        say(words, "none of its search paths can be followed; name the archive for %.*s in %s",
            SHOW(processor), FIRST_PATHS);
    } else if (sought.error == 0) { /* an earlier line has said why */
        say(words, "%s cannot be used", sought.path);
    } else if (sought.error != ENOENT) {
        say(words, "%s cannot be opened: %s", sought.path,
            strerror_r(sought.error, cause, sizeof cause));
    } else if (in_place && sought.package.size > 0) {
        advise_package(words, search->marker, gpu, processor, sought.package);
    } else if (search->absolute_only && sought.relative.size > 0) {
        say(words, "there is no %s, and " RAISED_RIGHTS, sought.path, SHOW(sought.relative));
    } else {
        say(words, "there is no %s; put the archive there%s", sought.path,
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

static void explain(struct words *words, const struct search *search, uint64_t wrapper,
                    const struct gpu *gpu) {
    struct text lacking = choose(search, wrapper, gpu).lacking;
    if (words->size > 0)
        say(words, "; ");
    if (lacking.size > 0) {
        say(words, "for %s, ", gpu->name);
        explain_lack(words, search, gpu, lacking);
    } else if (was_left_out(search->marker, gpu)) {
        say(words,
            "its code for %s was left out by 'kpack-pkg repack --gpu'; install the original "
            "package, or repack that with this GPU too",
            gpu->name);
    } else if (choose(search, ANY_WRAPPER, gpu).row) {
        say(words, "not all of it was built for %s", gpu->name);
    } else if (!gpu->runs_generic_code && marker_lists(search->marker, text_of(gpu->generic))) {
        say(words, "for %s it has only generic code, which this HIP runtime cannot run", gpu->name);
    } else {
        say(words, "it was not built for %s", gpu->name);
    }
}

static void report_lack(const struct search *search, const char *lack, const struct words *words) {
    if (search->marker->size == 0)
        report("%s is damaged: its marker does not say where its GPU code is", search->binary);
    else
        report("%s %s: %s", search->binary, lack, words->text);
}

bool advise_at_start(const struct search *search, const struct gpus *gpus) {
    struct words words = {.size = 0};
    bool any_has_code = false;
    for (size_t i = 0; i < gpus->count; i++) {
        const struct gpu *gpu = &gpus->each[i];
        if (gpu->hidden)
            continue;
        if (choose(search, ANY_WRAPPER, gpu).row)
            any_has_code = true;
        else
            explain(&words, search, ANY_WRAPPER, gpu);
    }
    if (words.size == 0)
        return false;
    /* The others may be integrated GPUs that the program never uses. */
    if (any_has_code)
        debug("%s has no code for some GPUs: %s", search->binary, words.text);
    else
        report_lack(search, "has no code for any GPU here", &words);
    return !any_has_code;
}

void advise_at_use(const struct search *search, uint64_t wrapper, const struct gpu *gpu) {
    struct words words = {.size = 0};
    explain(&words, search, wrapper, gpu);
    report_lack(search, "lacks code for a GPU in use", &words);
}

void advise_unwatched(const struct search *search) {
    struct words words = {.size = 0};
    struct sought sought;
    seek(search, text_of(PLACEHOLDER), false, &sought);
    say(&words, RAISED_RIGHTS, SHOW(sought.relative));
    if (search->marker->size == 0 ||
        (search->absolute_only && !search->found && sought.relative.size > 0))
        report_lack(search, "has no GPU code", &words);
}

#include "audit/journal/segment.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/journal/batch.h"
#include "base/file.h"
#include "base/frame.h"
#include "base/log.h"
#include "base/mem.h"

#define DAMAGED_PREFIX "damaged-"
#define DRAFT_NAME "draft"

enum { DIGITS = 16, READ_SIZE = 1024 * 1024, DAMAGED_FILES_MAX = 100 };

/* Takes a hexadecimal number and the character after it. */
static bool take_field(const char **rest, char separator, uint64_t *value)
{
    if (strspn(*rest, "0123456789abcdef") != DIGITS || (*rest)[DIGITS] != separator)
        return false;
    *value = strtoull(*rest, NULL, 16);
    *rest += DIGITS + 1;
    return true;
}

static bool parse_name(const char *name, const char *extension, struct segment *segment)
{
    return take_field(&name, '-', &segment->start.offset) &&
           take_field(&name, '-', &segment->start.decisions) &&
           take_field(&name, '.', &segment->journal_id) && strcmp(name, extension) == 0;
}

static char *make_path(const char *directory, const struct segment *segment, const char *extension)
{
    struct buf path = {0};
    buf_printf(&path, "%s/%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 ".%s", directory,
               segment->start.offset, segment->start.decisions, segment->journal_id, extension);
    return path.data;
}

char *segment_path(const char *directory, const struct segment *segment)
{
    return make_path(directory, segment, "log");
}

char *segment_held_path(const char *directory, const struct segment *segment)
{
    return make_path(directory, segment, "held");
}

static int compare_starts(const void *a, const void *b)
{
    uint64_t first = ((const struct segment *)a)->start.offset;
    uint64_t second = ((const struct segment *)b)->start.offset;
    return (first > second) - (first < second);
}

bool segment_list(const char *directory, struct segment_list *list, struct error *error)
{
    *list = (struct segment_list){0};
    DIR *stream = opendir(directory);
    if (!stream)
        return error_system(error, "cannot list %s", directory);
    struct buf found = {0};
    for (const struct dirent *entry; (entry = readdir(stream));) {
        struct segment segment;
        if (parse_name(entry->d_name, "log", &segment)) {
            buf_add(&found, (struct str){(const char *)&segment, sizeof segment});
        } else if (parse_name(entry->d_name, "held", &segment)) {
            list->has_held = true;
            list->held = segment;
        }
        list->damaged_count += str_starts_with(str_from(entry->d_name), STR(DAMAGED_PREFIX));
    }
    closedir(stream);
    list->items = (struct segment *)found.data;
    list->count = found.len / sizeof *list->items;
    if (list->items)
        qsort(list->items, list->count, sizeof *list->items, compare_starts);
    return true;
}

bool segment_read(const char *directory, const struct segment *segment, uint64_t offset,
                  struct buf *out, struct error *error)
{
    char *path = segment_path(directory, segment);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : 1;
    for (out->len = 0; got > 0;) {
        off_t at = (off_t)(offset - segment->start.offset + out->len);
        got = pread(fd, buf_reserve(out, READ_SIZE), READ_SIZE, at);
        out->len += (size_t)MAX(got, 0);
    }
    if (got < 0)
        error_system(error, "cannot read %s", path);
    if (fd >= 0)
        close(fd);
    free(path);
    return got == 0;
}

bool segment_find_end(const char *directory, const struct segment *segment, struct position *end,
                      struct error *error)
{
    struct buf bytes = {0};
    bool ok = segment_read(directory, segment, segment->start.offset, &bytes, error);
    *end = (struct position){segment->start.offset + bytes.len, segment->start.decisions};
    for (struct str rest = buf_str(&bytes), payload; rest.len;) {
        if (frame_take(&rest, &payload) != FRAME_WHOLE) {
            frame_skip_damage(&rest);
            continue;
        }
        Journal__Batch *batch = batch_decode(payload);
        if (batch && batch->version == BATCH_VERSION)
            end->decisions = batch->decisions_before + batch->decisions;
        journal__batch__free_unpacked(batch, NULL);
    }
    buf_free(&bytes);
    return ok;
}

bool segment_hold(const char *directory, const struct segment *segment, struct str bytes,
                  struct error *error)
{
    char *draft = file_path(directory, DRAFT_NAME);
    char *path = segment_held_path(directory, segment);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = fd >= 0 && file_write_all(fd, bytes) && rename(draft, path) == 0;
    if (!ok) {
        error_system(error, "cannot write in %s", directory);
        unlink(draft);
    }
    if (fd >= 0)
        close(fd);
    free(path);
    free(draft);
    return ok;
}

bool segment_release(const char *directory, struct error *error)
{
    struct segment_list list;
    bool ok = segment_list(directory, &list, error);
    if (list.has_held) {
        char *from = segment_held_path(directory, &list.held);
        char *to = segment_path(directory, &list.held);
        ok = rename(from, to) == 0 || error_system(error, "cannot rename %s", from);
        free(to);
        free(from);
    }
    free(list.items);
    return ok;
}

size_t segment_damage(struct str bytes)
{
    size_t certain = 0;
    bool may_grow_whole = false;
    for (struct str rest = bytes; rest.len;) {
        struct str probe = rest;
        struct str payload;
        enum frame_status status = frame_take(&probe, &payload);
        /* A whole frame proves that a short one before it had its length damaged. Callers' text
         * cannot pose as one, as it has no NUL and every frame's length does. */
        if (status == FRAME_WHOLE)
            return bytes.len - rest.len;
        may_grow_whole |= status == FRAME_SHORT;
        frame_skip_damage(&rest);
        if (!may_grow_whole)
            certain = bytes.len - rest.len;
    }
    return certain;
}

void segment_set_aside(const char *directory, uint64_t offset, struct str bytes)
{
    struct buf path = {0};
    struct segment_list list;
    struct error error;
    buf_printf(&path, "%s/" DAMAGED_PREFIX "%016" PRIx64, directory, offset);
    bool kept = segment_list(directory, &list, &error) &&
                (list.damaged_count < DAMAGED_FILES_MAX ||
                 error_set(&error, "%d files are set aside already", DAMAGED_FILES_MAX)) &&
                file_replace(path.data, bytes, &error);
    if (kept)
        log_error("audit: skipped %zu damaged bytes of the journal, and set them aside as %s",
                  bytes.len, path.data);
    else
        log_error("audit: skipped %zu damaged bytes of the journal, and kept no copy: %s",
                  bytes.len, error.message);
    free(list.items);
    buf_free(&path);
}

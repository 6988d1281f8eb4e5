#include "audit/journal/progress.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/frame.h"
#include "proto/journal.pb-c.h"

#define FILE_NAME "progress"

enum { VERSION = 1, FILE_SIZE_MAX = 4096 };

static void decode(struct str bytes, struct progress *progress)
{
    struct str payload;
    if (frame_take(&bytes, &payload) != FRAME_WHOLE)
        return;
    Journal__Progress *note =
        journal__progress__unpack(NULL, payload.len, (const uint8_t *)payload.data);
    if (note && note->version == VERSION) {
        progress->shipped = (struct position){note->offset, note->decisions};
        progress->until_ms = note->until_ms;
        progress->kept_offset = note->kept_offset;
        progress->damaged_count = note->damaged;
        error_set(&progress->error, "%s", note->error);
    }
    journal__progress__free_unpacked(note, NULL);
}

void progress_read(const char *directory, struct progress *progress)
{
    char *path = file_path(directory, FILE_NAME);
    struct buf bytes = {0};
    struct error ignored;
    if (file_read(path, FILE_SIZE_MAX, &bytes, &ignored))
        decode(buf_str(&bytes), progress);
    buf_free(&bytes);
    free(path);
}

void progress_write(const char *directory, const struct progress *progress)
{
    Journal__Progress note = JOURNAL__PROGRESS__INIT;
    note.version = VERSION;
    note.offset = progress->shipped.offset;
    note.decisions = progress->shipped.decisions;
    note.until_ms = progress->until_ms;
    note.kept_offset = progress->kept_offset;
    note.damaged = progress->damaged_count;
    note.error = (char *)progress->error.message;

    struct buf bytes = {0};
    size_t start = frame_begin(&bytes);
    char *payload = buf_reserve(&bytes, journal__progress__get_packed_size(&note));
    bytes.len += journal__progress__pack(&note, (uint8_t *)payload);
    frame_end(&bytes, start);

    char *path = file_path(directory, FILE_NAME);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) {
        (void)file_write_all(fd, buf_str(&bytes));
        close(fd);
    }
    free(path);
    buf_free(&bytes);
}

/* The file is lines of text:
 *
 *     sentinel-policies 1 VERSION
 *     KIND NAME DOCUMENT          (any number)
 *     CHECKSUM                    (hash_stable() of all that precedes it, in 16 hex digits)
 */
#include "node/parts/policies/copy.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"

#define HEADER "sentinel-policies 1 "

enum {
    CHECKSUM_SIZE = 17,
    PAUSE_MS = 200, /* between writes, as each takes the loop a moment to prepare */
    RETRY_MS = 5000,
};

struct copy {
    uv_timer_t pause;
    const struct stored *stored;
    char *path;
    size_t size_max;
    bool stale, busy, closing, failing;
    struct buf next; /* the last text, if it closed while busy */

    /* These belong to the worker thread while `busy`. */
    uv_work_t work;
    struct buf text;
    bool ok;
    struct error error;
};

struct checksum {
    char line[CHECKSUM_SIZE + 1];
};

static struct checksum checksum(struct str text)
{
    struct checksum sum;
    (void)snprintf(sum.line, sizeof sum.line, "%016" PRIx64 "\n", hash_stable(text));
    return sum;
}

static void add_line(struct buf *text, enum entry_kind kind, struct str name, struct str document)
{
    const struct str parts[] = {
        str_from(entry_kind_name(kind)), STR(" "), name, STR(" "), document, STR("\n")};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buf_add(text, parts[i]);
}

static struct buf format(const struct stored *stored)
{
    struct buf text = {0};
    buf_printf(&text, HEADER "%" PRId64 "\n", stored->version);
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(stored->clients, &cursor));)
        add_line(&text, ENTRY_CLIENT, client->name, client->document);
    cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&stored->keys, &cursor));)
        add_line(&text, ENTRY_KEY, key->name, key->document);
    return text;
}

static bool parse(struct str text, int64_t *version, struct entries *entries, struct error *error)
{
    struct str rest = {text.data, text.len - MIN(text.len, CHECKSUM_SIZE)};
    if (!str_equal(str_skip(text, rest.len), str_from(checksum(rest).line)))
        return error_set(error, "it is damaged");
    struct str header = str_split(&rest, '\n');
    uint64_t number;
    if (!str_starts_with(header, STR(HEADER)) ||
        !str_to_u64(str_skip(header, strlen(HEADER)), INT64_MAX, &number))
        return error_set(error, "it is in the format of another release");
    *version = (int64_t)number;
    entries->whole = true;
    while (rest.len) {
        struct str line = str_split(&rest, '\n');
        struct str kind = str_split(&line, ' ');
        struct str name = str_split(&line, ' ');
        entries_add(entries, kind, name, line);
    }
    return true;
}

bool copy_load(const struct copy *copy, int64_t *version, struct entries *entries)
{
    if (access(copy->path, F_OK) != 0)
        return false;
    struct buf text = {0};
    struct error error;
    bool ok = file_read(copy->path, copy->size_max, &text, &error) &&
              parse(buf_str(&text), version, entries, &error);
    if (!ok)
        log_warn("ignoring the copy of the policies in %s: %s", copy->path, error.message);
    buf_free(&text);
    return ok;
}

struct copy *copy_open(uv_loop_t *loop, const char *state_dir, const struct stored *stored,
                       size_t size_max)
{
    struct copy *copy = mem_alloc(sizeof *copy);
    copy->stored = stored;
    copy->size_max = size_max;
    copy->path = file_path(state_dir, "policies");
    uv_timer_init(loop, &copy->pause);
    return copy;
}

static void write_text(uv_work_t *work)
{
    struct copy *copy = CONTAINER_OF(work, struct copy, work);
    buf_add(&copy->text, str_from(checksum(buf_str(&copy->text)).line));
    copy->ok = copy->text.len <= copy->size_max
                   ? file_replace(copy->path, buf_str(&copy->text), &copy->error)
                   : error_set(&copy->error, "they pass the cap of %zu bytes", copy->size_max);
    buf_free(&copy->text);
}

static void free_copy(uv_handle_t *pause)
{
    struct copy *copy = CONTAINER_OF(pause, struct copy, pause);
    free(copy->path);
    free(copy);
}

static void finish_write(uv_work_t *work, int status);

static void start_write(struct copy *copy, struct buf text)
{
    copy->text = text;
    copy->busy = true;
    copy->stale = false;
    uv_queue_work(copy->pause.loop, &copy->work, write_text, finish_write);
}

static void write_if_stale(uv_timer_t *pause)
{
    struct copy *copy = CONTAINER_OF(pause, struct copy, pause);
    if (copy->stale)
        start_write(copy, format(copy->stored));
}

static void continue_closing(struct copy *copy)
{
    if (!copy->next.len) {
        uv_close((uv_handle_t *)&copy->pause, free_copy);
        return;
    }
    start_write(copy, copy->next);
    copy->next = (struct buf){0};
}

static void finish_write(uv_work_t *work, int status)
{
    (void)status;
    struct copy *copy = CONTAINER_OF(work, struct copy, work);
    if (!copy->ok && !copy->failing)
        log_error("cannot keep a copy of the policies: %s", copy->error.message);
    copy->busy = false;
    copy->failing = !copy->ok;
    copy->stale |= copy->failing;
    if (copy->closing)
        continue_closing(copy);
    else
        uv_timer_start(&copy->pause, write_if_stale, copy->ok ? PAUSE_MS : RETRY_MS, 0);
}

void copy_update(struct copy *copy)
{
    copy->stale = true;
    if (!copy->busy && !uv_is_active((uv_handle_t *)&copy->pause))
        uv_timer_start(&copy->pause, write_if_stale, 0, 0);
}

void copy_close(struct copy *copy)
{
    copy->closing = true;
    uv_timer_stop(&copy->pause);
    if (copy->stale)
        copy->next = format(copy->stored);
    if (!copy->busy)
        continue_closing(copy);
}

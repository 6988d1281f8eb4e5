/* The engine's ledger on disk: its pages, each in a frame, appended to STATE_DIR/ledger.
 *
 * When the file has outgrown the table and doubled since it was last rewritten, it becomes
 * ledger.old, the engine saves everything again into a new one, and the old one is deleted. The
 * disk is synced every second, off the event loop. While writes fail, pages are dropped, and
 * everything is saved again once they succeed. */
#pragma once

#include <uv.h>

#include "base/buf.h"
#include "store/engine_io.h"

struct ledger_file {
    uv_loop_t *loop;
    struct engine *engine;
    char *path, *old_path;
    int fd;
    size_t size;
    size_t whole_size; /* after the last rewrite */
    struct buf frame;
    bool has_old; /* the current file is not yet whole */
    bool unsynced;
    bool failing; /* some page is missing */
    bool rewriting;
    int64_t chores_due_ms;
    struct sync_job *job;
    struct error error;
};

/* Replays the ledger into the engine. A damaged page is skipped and logged. Close it either way. */
bool ledger_file_open(struct ledger_file *file, uv_loop_t *loop, struct engine *engine,
                      const char *state_dir, struct error *error);
void ledger_file_append(struct ledger_file *file, struct str page);
/* Call before each engine_tick(), which comes at least every second. */
void ledger_file_turn(struct ledger_file *file, int64_t now_ms);
void ledger_file_close(struct ledger_file *file);

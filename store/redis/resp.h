/* Redis's protocol, without an allocation for each word. Replies are read by hiredis. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* A command is resp_begin(), then that many words. */
void resp_begin(struct buf *out, size_t word_count);
void resp_add(struct buf *out, struct str word);
void resp_add_number(struct buf *out, uint64_t number);

void resp_add_command(struct buf *out, const struct str *words, size_t count);
#define RESP_COMMAND(out, ...)                                                                     \
    resp_add_command(out, (const struct str[]){__VA_ARGS__},                                       \
                     COUNT_OF(((const struct str[]){__VA_ARGS__})))

/* A string, status or error is one item. An array gives its own strings, with nil as an empty one.
 * Integers and inner arrays are left out, as nothing here needs them. */
struct resp_reply {
    bool is_error;
    const struct str *items; /* the first may be read even if there is none: it is then empty */
    size_t count;
};

enum { RESP_ITEMS_MAX = 16384, RESP_SIZE_MAX = 8 * 1024 * 1024 };

struct resp_reader;

struct resp_reader *resp_reader_create(void);
void resp_reader_free(struct resp_reader *reader);
void resp_feed(struct resp_reader *reader, struct str bytes);
/* Sets `reply` to the next, which lasts until the next call, or to NULL if it has not all come.
 * After a failure the reader is of no more use. */
bool resp_read(struct resp_reader *reader, const struct resp_reply **reply, struct error *error);

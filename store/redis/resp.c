#include "store/redis/resp.h"

#include <hiredis/hiredis.h>

#include "base/mem.h"

/* hiredis frees its idle input above this size, and a full batch's reply should be well below. */
enum { IDLE_INPUT_MAX = 256 * 1024 };

static void add_line(struct buf *out, char type, uint64_t number)
{
    buf_add_char(out, type);
    buf_add_decimal(out, number);
    buf_add(out, STR("\r\n"));
}

void resp_begin(struct buf *out, size_t word_count)
{
    add_line(out, '*', word_count);
}

void resp_add(struct buf *out, struct str word)
{
    add_line(out, '$', word.len);
    buf_add(out, word);
    buf_add(out, STR("\r\n"));
}

void resp_add_number(struct buf *out, uint64_t number)
{
    size_t digits = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        digits++;
    add_line(out, '$', digits);
    buf_add_decimal(out, number);
    buf_add(out, STR("\r\n"));
}

void resp_add_command(struct buf *out, const struct str *words, size_t count)
{
    resp_begin(out, count);
    for (size_t i = 0; i < count; i++)
        resp_add(out, words[i]);
}

struct resp_reader {
    redisReader *parser;
    size_t size; /* fed since the last whole reply */
    struct resp_reply reply;
    /* Of the reply being read. Its items have only their lengths, since `text` may yet move. */
    bool is_error;
    size_t count;
    struct buf text;
    struct str items[RESP_ITEMS_MAX];
};

static void *keep(const redisReadTask *task, struct str text)
{
    struct resp_reader *reader = task->privdata;
    if (task->parent && task->parent->parent)
        return reader;
    if (reader->count < RESP_ITEMS_MAX)
        reader->items[reader->count].len = text.len;
    reader->count++;
    reader->is_error = task->type == REDIS_REPLY_ERROR && !task->parent;
    buf_add(&reader->text, text);
    return reader;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): hiredis fixes the signature. */
static void *on_string(const redisReadTask *task, char *data, size_t len)
{
    return keep(task, (struct str){data, len});
}

static void *on_nil(const redisReadTask *task)
{
    return keep(task, STR(""));
}

struct resp_reader *resp_reader_create(void)
{
    /* hiredis passes over a type that has no function. */
    static redisReplyObjectFunctions functions = {.createString = on_string, .createNil = on_nil};
    struct resp_reader *reader = mem_alloc(sizeof *reader);
    reader->parser = mem_check(redisReaderCreateWithFunctions(&functions));
    reader->parser->privdata = reader;
    reader->parser->maxbuf = IDLE_INPUT_MAX;
    return reader;
}

void resp_reader_free(struct resp_reader *reader)
{
    redisReaderFree(reader->parser);
    buf_free(&reader->text);
    free(reader);
}

void resp_feed(struct resp_reader *reader, struct str bytes)
{
    reader->size += bytes.len;
    redisReaderFeed(reader->parser, bytes.data, bytes.len);
}

static const struct resp_reply *finish_reply(struct resp_reader *reader)
{
    if (!reader->count)
        reader->items[0] = STR("");
    buf_reserve(&reader->text, 0);
    const char *next = reader->text.data;
    for (size_t i = 0; i < reader->count; next += reader->items[i++].len)
        reader->items[i].data = next;
    reader->reply = (struct resp_reply){reader->is_error, reader->items, reader->count};
    reader->size = reader->count = reader->text.len = 0;
    reader->is_error = false;
    return &reader->reply;
}

bool resp_read(struct resp_reader *reader, const struct resp_reply **reply, struct error *error)
{
    void *whole = NULL;
    if (redisReaderGetReply(reader->parser, &whole) != REDIS_OK)
        return error_set(error, "%s", reader->parser->errstr);
    if (reader->count > RESP_ITEMS_MAX || reader->size > RESP_SIZE_MAX)
        return error_set(error, "too long");
    *reply = whole ? finish_reply(reader) : NULL;
    return true;
}

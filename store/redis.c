#include "store/redis.h"

#include <assert.h>
#include <hiredis/hiredis.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/stream.h"

enum {
    SHA_SIZE = 40,
    WORDS_MAX = SCRIPT_KEYS_MAX + 4,
    /* The longest sound reply is a full register. */
    REPLY_ITEMS_MAX = 4 * ROSTER_PEERS_MAX,
    REPLY_SIZE_MAX = 8 * 1024 * 1024,
};

/* One attempt, from the name's lookup until its socket has closed. */
struct connection {
    struct redis *redis; /* NULL once abandoned */
    uv_getaddrinfo_t lookup;
    struct addrinfo *addresses;
    size_t address_count, addresses_tried;
    bool lookup_refused, has_stream;
    struct stream stream;
    uv_connect_t connect;

    redisReader *reader;
    size_t reply_size;    /* fed to the reader since its last whole reply */
    size_t greetings_due; /* replies, the last of which is the script's SHA */
    char sha[SHA_SIZE];

    const char *words[WORDS_MAX];
    size_t word_lens[WORDS_MAX];
    size_t word_count;
    struct str items[REPLY_ITEMS_MAX];
};

static void free_connection(struct connection *connection)
{
    uv_freeaddrinfo(connection->addresses);
    redisReaderFree(connection->reader);
    free(connection);
}

/* The engine disconnects in return. */
static void fail(struct connection *connection, const char *what, const char *why)
{
    struct error error;
    error_set(&error, "%s: %s", what, why);
    engine_failed(connection->redis->engine, 0, error.message, clock_now_us());
}

static void add_word(struct connection *connection, struct str word)
{
    assert(connection->word_count < WORDS_MAX);
    connection->words[connection->word_count] = word.len ? word.data : "";
    connection->word_lens[connection->word_count++] = word.len;
}

static void end_command(struct connection *connection)
{
    char *command = NULL;
    int len = redisFormatCommandArgv(&command, (int)connection->word_count, connection->words,
                                     connection->word_lens);
    buf_add(&connection->stream.out, (struct str){mem_check(command), (size_t)len});
    redisFreeCommand(command);
    connection->word_count = 0;
}

static void load_script(struct connection *connection)
{
    add_word(connection, STR("SCRIPT"));
    add_word(connection, STR("LOAD"));
    add_word(connection, script_source);
    end_command(connection);
}

static void greet(struct connection *connection)
{
    const struct redis_url *url = &connection->redis->url;
    if (url->user.len || url->password.len) {
        add_word(connection, STR("AUTH"));
        if (url->user.len)
            add_word(connection, buf_str(&url->user));
        add_word(connection, buf_str(&url->password));
        end_command(connection);
        connection->greetings_due++;
    }
    if (url->database.len) {
        add_word(connection, STR("SELECT"));
        add_word(connection, buf_str(&url->database));
        end_command(connection);
        connection->greetings_due++;
    }
    load_script(connection);
    connection->greetings_due++;
}

void redis_send(struct redis *redis, const struct script_call *call)
{
    struct connection *connection = redis->connection;
    char key_count[sizeof "18446744073709551615"];
    (void)snprintf(key_count, sizeof key_count, "%zu", call->key_count);
    add_word(connection, STR("EVALSHA"));
    add_word(connection, (struct str){connection->sha, SHA_SIZE});
    add_word(connection, str_from(key_count));
    for (size_t i = 0; i < call->key_count; i++)
        add_word(connection, call->keys[i]);
    add_word(connection, call->argument);
    end_command(connection);
}

void redis_flush(struct redis *redis)
{
    if (redis->connection && redis->connection->has_stream)
        stream_flush(&redis->connection->stream);
}

static void take_error(struct connection *connection, const redisReply *reply)
{
    struct str text = {reply->str, reply->len};
    if (str_starts_with(text, STR("NOSCRIPT"))) {
        load_script(connection);
        engine_skipped(connection->redis->engine, 0, 0);
    } else if (str_starts_with(text, STR("ERR unknown command"))) {
        /* The rest quotes the arguments, and those of AUTH are secret. */
        fail(connection, "it answered", "ERR unknown command");
    } else {
        fail(connection, "it answered", reply->str);
    }
}

static void take_reply(struct connection *connection, const redisReply *reply)
{
    struct engine *engine = connection->redis->engine;
    bool is_sha = reply->type == REDIS_REPLY_STRING && reply->len == SHA_SIZE;
    if (reply->type == REDIS_REPLY_ERROR) {
        take_error(connection, reply);
    } else if (connection->greetings_due > 1) {
        connection->greetings_due--;
    } else if (is_sha) {
        memcpy(connection->sha, reply->str, SHA_SIZE);
        if (connection->greetings_due) {
            connection->greetings_due = 0;
            engine_connected(engine, 0, clock_now_us());
        }
    } else if (reply->type == REDIS_REPLY_ARRAY && reply->elements <= REPLY_ITEMS_MAX) {
        for (size_t i = 0; i < reply->elements; i++)
            connection->items[i] = (struct str){reply->element[i]->str, reply->element[i]->len};
        engine_replied(engine, 0, (struct script_reply){connection->items, reply->elements},
                       clock_now_us());
    } else {
        fail(connection, "its reply is malformed", "not what the script returns");
    }
}

static struct connection *connection_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct connection, stream);
}

static void on_received(struct stream *stream, struct str bytes)
{
    struct connection *connection = connection_of(stream);
    connection->reply_size += bytes.len;
    redisReaderFeed(connection->reader, bytes.data, bytes.len);
    while (connection->redis) {
        void *reply = NULL;
        if (redisReaderGetReply(connection->reader, &reply) != REDIS_OK)
            fail(connection, "its reply is malformed", connection->reader->errstr);
        else if (!reply && connection->reply_size > REPLY_SIZE_MAX)
            fail(connection, "its reply is malformed", "too long");
        if (!reply)
            return;
        connection->reply_size = 0;
        take_reply(connection, reply);
        freeReplyObject(reply);
    }
}

static void on_ended(struct stream *stream, int status)
{
    fail(connection_of(stream), "the connection ended", uv_strerror(status));
}

static void try_next_address(struct connection *connection);

static void on_closed(struct stream *stream)
{
    struct connection *connection = connection_of(stream);
    if (connection->redis)
        try_next_address(connection);
    else
        free_connection(connection);
}

static void on_connected(uv_connect_t *request, int status)
{
    struct connection *connection = CONTAINER_OF(request, struct connection, connect);
    if (!connection->redis)
        return;
    if (status == 0) {
        stream_set_reading(&connection->stream, true);
        greet(connection);
        stream_flush(&connection->stream);
    } else if (connection->addresses_tried < connection->address_count) {
        stream_close(&connection->stream);
    } else {
        fail(connection, endpoint_format(&connection->redis->url.endpoint).text,
             uv_strerror(status));
    }
}

static void try_next_address(struct connection *connection)
{
    static const struct stream_hooks hooks = {on_received, on_ended, stream_flush, on_closed};

    /* Each attempt starts one address further on, in case the first is silent. */
    size_t skip = connection->redis->attempts - 1 + connection->addresses_tried++;
    const struct addrinfo *address = connection->addresses;
    for (skip %= connection->address_count; skip && address->ai_next; skip--)
        address = address->ai_next;

    stream_init(&connection->stream, connection->redis->loop, &hooks);
    connection->has_stream = true;
    int status = uv_tcp_connect(&connection->connect, &connection->stream.tcp, address->ai_addr,
                                on_connected);
    if (status < 0)
        on_connected(&connection->connect, status);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct connection *connection = CONTAINER_OF(lookup, struct connection, lookup);
    connection->addresses = addresses;
    if (connection->redis && status < 0)
        fail(connection, "its name does not resolve", uv_strerror(status));
    if (!connection->redis) {
        free_connection(connection);
        return;
    }
    assert(addresses);
    for (; addresses; addresses = addresses->ai_next)
        connection->address_count++;
    try_next_address(connection);
}

void redis_connect(struct redis *redis)
{
    assert(!redis->connection);
    struct connection *connection = mem_alloc(sizeof *connection);
    connection->redis = redis;
    connection->reader = mem_check(redisReaderCreate());
    redis->connection = connection;
    redis->attempts++;
    /* libuv refuses some names outright. The engine's deadline then ends the attempt. */
    connection->lookup_refused =
        uv_getaddrinfo(redis->loop, &connection->lookup, on_resolved, redis->url.endpoint.host,
                       redis->url.endpoint.port, &(struct addrinfo){.ai_socktype = SOCK_STREAM});
}

void redis_disconnect(struct redis *redis)
{
    struct connection *connection = redis->connection;
    redis->connection = NULL;
    connection->redis = NULL;
    if (connection->has_stream)
        stream_close(&connection->stream);
    else if (connection->lookup_refused)
        free_connection(connection);
    else
        uv_cancel((uv_req_t *)&connection->lookup);
}

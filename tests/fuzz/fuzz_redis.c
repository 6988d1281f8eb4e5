/* Redis's replies, from bytes to an engine with calls of every kind in flight.
 *
 * The first byte picks one server, Sentinel or Cluster; then each piece is a step. The servers run
 * the real script, so a step can spoil one field of a reply that is otherwise right. This file
 * stands in for store/redis/wire.c: no address that an input names is ever dialled. */
#include "base/list.h"
#include "base/mem.h"
#include "simulations/virtual/redis.h"
#include "store/redis/redis.h"
#include "store/redis/wire.h"
#include "tests/fuzz/workload.h"

enum step {
    CHECK,     /* two bytes for each check */
    AMEND,     /* one byte */
    PAUSE,     /* two */
    WAIT,      /* one: the square root of the milliseconds */
    ANSWER,    /* one: how many commands, truthfully */
    OVERWRITE, /* the next reply: an item, an offset, and the bytes to put there */
    CUT,       /* the same, and the item ends after them */
    SEND,      /* these bytes in place of the next reply */
    HANG_UP,
    LOSE_DATA,
    LEAVE,
    STEP_COUNT,
};

enum { ANSWERS_MAX = 64 };

struct wire {
    struct list link;
    struct wire_options options;
    struct buf out;
    struct resp_reader *reader;
};

static struct {
    struct workload workload;
    struct redis *redis;
    struct virtual_redis *server;
    struct list wires;
    struct wire *reading; /* NULL once a reply has made the node close it */
    bool has_lied;
} run;

struct wire *wire_open(const struct wire_options *options)
{
    struct wire *wire = mem_alloc(sizeof *wire);
    wire->options = *options;
    list_push(&run.wires, &wire->link);
    return wire;
}

struct buf *wire_out(struct wire *wire)
{
    return &wire->out;
}

void wire_flush(struct wire *wire)
{
    (void)wire;
}

void wire_close(struct wire *wire)
{
    if (wire == run.reading)
        run.reading = NULL;
    else if (wire->reader)
        resp_reader_free(wire->reader);
    list_remove(&wire->link);
    buf_free(&wire->out);
    free(wire);
}

static void deliver(struct wire *wire, struct str bytes)
{
    struct resp_reader *reader = wire->reader = wire->reader ? wire->reader : resp_reader_create();
    struct error error;
    const struct resp_reply *reply = NULL;
    resp_feed(reader, bytes);
    run.reading = wire;
    while (run.reading) {
        if (!resp_read(reader, &reply, &error))
            wire->options.failed(wire->options.owner, error.message);
        else if (reply)
            wire->options.replied(wire->options.owner, reply);
        else
            break;
    }
    if (!run.reading)
        resp_reader_free(reader);
    run.reading = NULL;
}

static size_t take_count(struct str *rest)
{
    uint64_t count;
    assert(str_to_u64(str_trim(str_skip(str_split(rest, '\n'), 1)), SIZE_MAX, &count));
    return count;
}

static struct str take_word(struct str *rest)
{
    size_t len = take_count(rest);
    struct str word = {rest->data, len};
    *rest = str_skip(*rest, len + 2);
    return word;
}

static void run_script(const struct str *words, size_t count, struct buf *items)
{
    struct buf call = {0};
    struct error error;
    item_add(&call, words[count - 1]);
    for (size_t i = 3; i < count - 1; i++)
        item_add(&call, words[i]);
    assert(virtual_redis_call(run.server, buf_str(&call), fuzz_now_us, items, &error) ||
           run.has_lied);
    buf_free(&call);
}

/* Removes the oldest command, and gives the items of the true reply. */
static void execute(struct wire *wire, struct buf *items)
{
    static struct str words[SCRIPT_KEYS_MAX + 4];
    struct str rest = buf_str(&wire->out);
    size_t count = take_count(&rest);
    for (size_t i = 0; i < count; i++)
        words[i] = take_word(&rest);
    if (str_equal(words[0], STR("EVALSHA"))) {
        run_script(words, count, items);
    } else if (str_equal(words[0], STR("SENTINEL"))) {
        item_add(items, STR("primary"));
        item_add(items, STR("6379"));
    } else {
        item_add(items, str_equal(words[0], STR("ROLE")) ? STR("master") : STR("OK"));
    }
    buf_drop(&wire->out, wire->out.len - rest.len);
}

static void add_spoiled(struct buf *reply, struct str item, enum step step, struct str patch)
{
    struct buf spoiled = {0};
    size_t offset = fuzz_byte(&patch) % (item.len + 1);
    buf_add(&spoiled, (struct str){item.data, offset});
    buf_add(&spoiled, patch);
    if (step == OVERWRITE && spoiled.len < item.len)
        buf_add(&spoiled, str_skip(item, spoiled.len));
    resp_add(reply, buf_str(&spoiled));
    buf_free(&spoiled);
}

static void write_reply(struct buf *reply, struct str items, enum step step, struct str patch)
{
    size_t count = 0;
    for (struct str rest = items; rest.len; item_take(&rest))
        count++;
    size_t victim = step == ANSWER || !count ? count : fuzz_byte(&patch) % count;
    resp_begin(reply, count);
    for (size_t i = 0; i < count; i++) {
        if (i == victim)
            add_spoiled(reply, item_take(&items), step, patch);
        else
            resp_add(reply, item_take(&items));
    }
}

static void turn(void)
{
    do
        engine_tick(run.workload.engine, fuzz_now_us);
    while (redis_advance(run.redis));
}

/* False if no command waits. */
static bool answer(enum step step, struct str argument)
{
    LIST_EACH (link, &run.wires) {
        struct wire *wire = CONTAINER_OF(link, struct wire, link);
        if (!wire->out.len)
            continue;
        struct buf items = {0};
        struct buf reply = {0};
        execute(wire, &items);
        write_reply(&reply, buf_str(&items), step, argument);
        run.has_lied |= step != ANSWER;
        if (step == HANG_UP)
            wire->options.failed(wire->options.owner, "hung up");
        else
            deliver(wire, step == SEND ? argument : buf_str(&reply));
        buf_free(&items);
        buf_free(&reply);
        turn();
        return true;
    }
    return false;
}

static void take_step(enum step step, struct str argument)
{
    struct str rest = argument;
    uint8_t first = fuzz_byte(&rest);
    if (step == CHECK) {
        for (size_t i = 0; i + 1 < MIN(argument.len, ANSWERS_MAX); i += 2)
            workload_check(&run.workload, (uint8_t)argument.data[i], (uint8_t)argument.data[i + 1]);
    } else if (step == AMEND) {
        workload_amend(&run.workload, first);
    } else if (step == PAUSE) {
        workload_pause(&run.workload, first, fuzz_byte(&rest));
    } else if (step == WAIT) {
        fuzz_now_us += INT64_C(1000) * first * first;
    } else if (step == ANSWER) {
        for (int left = first % ANSWERS_MAX; left && answer(ANSWER, STR(""));)
            left--;
    } else if (step == LOSE_DATA) {
        virtual_redis_restart(run.server, 0);
    } else if (step == LEAVE) {
        engine_leave(run.workload.engine, fuzz_now_us);
    } else {
        answer(step, argument);
    }
    turn();
}

static void on_connect(void *redis, size_t lane)
{
    redis_connect(redis, lane);
}

static void on_send(void *redis, size_t lane, const struct script_call *call)
{
    redis_send(redis, lane, call);
}

static void on_disconnect(void *redis, size_t lane)
{
    redis_disconnect(redis, lane);
}

/* The usual clients, and one that needs Redis. */
static const struct catalog *catalog(void)
{
    static struct catalog *clients;
    if (clients)
        return clients;
    clients = catalog_new();
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(fuzz_clients(), &cursor));)
        catalog_put(clients, client_retain(client));
    struct str closed =
        STR("{\"on_outage\":\"closed\",\"limits\":[{\"limit\":3,\"window\":\"5s\"}]}");
    catalog_put(clients, client_parse(STR("zoo"), closed, &(struct error){0}));
    return clients;
}

void fuzz_one(struct str input)
{
    static const char *const urls[] = {"redis://:secret@a/1", "redis+sentinel://a,b/service",
                                       "redis+cluster://a"};
    const struct redis_options options = {.url = urls[fuzz_byte(&input) % COUNT_OF(urls)]};
    struct error error;
    run.server = run.server ? run.server : virtual_redis_new(0);
    virtual_redis_restart(run.server, 0);
    run.has_lied = false;
    list_init(&run.wires);
    run.redis = redis_open(NULL, &options, "fuzz", &error);
    workload_open(&run.workload, (struct engine_host){
                                     .context = run.redis,
                                     .lane_count = redis_lane_count(run.redis),
                                     .connect = on_connect,
                                     .send = on_send,
                                     .disconnect = on_disconnect,
                                 });
    redis_set_engine(run.redis, run.workload.engine);
    workload_set_clients(&run.workload, catalog());

    turn();
    while (input.len) {
        struct str piece = fuzz_piece(&input);
        enum step step = fuzz_byte(&piece) % STEP_COUNT;
        take_step(step, piece);
    }
    workload_close(&run.workload);
    redis_close(run.redis);
}

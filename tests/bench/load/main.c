/* The benchmark's load generator.
 *
 *     load HOST:PORT [NAME=NUMBER...] < REQUEST
 *
 * Each of `connections` sends `depth` copies of the request in one write, and is free again when
 * all are answered. It speaks HTTP/1.1 (http.c), or with `grpc=1`, gRPC (grpc.c). Sending stops
 * after `ms` or `requests`, whichever comes first. With `tls=1` every handshake is over before the
 * clock starts, and no certificate is verified.
 *
 * Each "#######" in the request becomes a number below `keys`: in a scattered order that visits
 * them all before it repeats one, or with `skewed=1`, the nth about 1/n as often as the first,
 * drawn from `seed`. A shorter run of '#' takes the last digits of the number that follows it.
 *
 * Without `rate`, a connection sends as soon as it is free. With it, that many requests a second
 * fall due however the server fares, and latency runs from when each was due, not from when a
 * connection was free to send it: a stall counts against every request that it delayed.
 *
 * It differs from wrk where the benchmark needs it to: every request sent is awaited and counted,
 * each answer in a pipeline has its own latency, and varying the key costs next to nothing. Any
 * answer but a decision is fatal. The result is one JSON object. */
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/list.h"
#include "base/mem.h"
#include "base/rng.h"
#include "base/tls_session.h"
#include "tests/bench/load/protocol.h"

/* A prime above any number of keys, so that its multiples visit every key. */
#define KEY_STRIDE UINT64_C(2654435761)

enum {
    KEY_DIGITS = 7,
    KEYS_MAX = 10000000,
    MARKS_MAX = 1000,
    REQUEST_MAX = 1024 * 1024,
    CONNECTIONS_MAX = 50000,
    DEPTH_MAX = 128,
    EVENTS_MAX = 128,
    READ_SIZE = 64 * 1024,
    US_PER_SECOND = 1000000,
    LATENCY_MAX_US = 4 * US_PER_SECOND, /* slower answers are recorded as this */
    SILENCE_MAX_US = 30 * US_PER_SECOND,
};

struct connection {
    struct list link; /* while it is free */
    int fd;
    uint32_t sent;
    uint64_t awaited;
    int64_t due_us;
    struct buf partial; /* the start of an answer */
    struct tls_session *tls;
    struct buf sealed;
};

struct load {
    struct endpoint server;
    uint64_t connection_count, depth, keys, skewed, grpc, tls, rate, duration_ms, requests_max;
    const struct protocol *protocol;
    struct str request;
    struct mark {
        size_t at, digits;
    } marks[MARKS_MAX]; /* where the keys go in it */
    size_t mark_count;
    struct buf batch;

    struct connection connections[CONNECTIONS_MAX];
    struct tls_client *tls_client;
    struct list free;
    struct rng rng;
    int64_t start_us;
    uint64_t next_key, sent, allowed, refused;
    uint32_t latencies[LATENCY_MAX_US + 1]; /* answers, by microsecond */
};

static bool parse_option(struct load *load, struct str text, struct error *error)
{
    const struct {
        const char *name;
        uint64_t *value;
        uint64_t min, max;
    } options[] = {
        {"connections", &load->connection_count, 1, CONNECTIONS_MAX},
        {"depth", &load->depth, 1, DEPTH_MAX},
        {"keys", &load->keys, 1, KEYS_MAX},
        {"skewed", &load->skewed, 0, 1},
        {"grpc", &load->grpc, 0, 1},
        {"tls", &load->tls, 0, 1},
        {"seed", &load->rng.state, 0, UINT32_MAX},
        {"rate", &load->rate, 0, UINT32_MAX},
        {"ms", &load->duration_ms, 1, UINT32_MAX},
        {"requests", &load->requests_max, 1, UINT32_MAX},
    };
    struct str name = str_split(&text, '=');
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (str_equal(name, str_from(options[i].name)))
            return (str_to_u64(text, options[i].max, options[i].value) &&
                    *options[i].value >= options[i].min) ||
                   error_set(error, "%s must be a number from %" PRIu64 " to %" PRIu64,
                             options[i].name, options[i].min, options[i].max);
    return error_set(error, "there is no option \"%.*s\"", STR_ARG(name));
}

static bool parse_arguments(struct load *load, int argc, char **argv, struct error *error)
{
    if (argc < 2)
        return error_set(error, "usage: load HOST:PORT [NAME=NUMBER...] < REQUEST");
    load->connection_count = load->depth = load->keys = 1;
    load->duration_ms = load->requests_max = UINT32_MAX;
    for (int i = 2; i < argc; i++)
        if (!parse_option(load, str_from(argv[i]), error))
            return false;
    load->protocol = load->grpc ? &protocol_grpc : &protocol_http;
    return endpoint_parse(&load->server, str_from(argv[1]), 0, error);
}

static bool read_request(struct load *load, struct error *error)
{
    static char given[REQUEST_MAX + 1];
    load->request =
        load->protocol->prepare((struct str){given, fread(given, 1, REQUEST_MAX, stdin)});
    for (size_t at = 0; at < load->request.len; at++) {
        size_t digits = strspn(load->request.data + at, "#");
        if (!digits)
            continue;
        if (load->mark_count == MARKS_MAX)
            return error_set(error, "a request may have %d keys at most", MARKS_MAX);
        load->marks[load->mark_count++] = (struct mark){at, digits};
        at += digits;
    }
    return true;
}

static bool open_connection(struct connection *connection, const struct endpoint *server,
                            int poller, struct error *error)
{
    struct sockaddr_storage address;
    if (!endpoint_resolve(server, &address, error))
        return false;
    int fd = connection->fd = socket(address.ss_family, SOCK_STREAM, 0);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        /* The cheapest, where the default may pace each packet with a timer. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno") ||
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event))
        return error_system(error, "cannot connect to %s", endpoint_format(server).text);
    return true;
}

static bool send_bytes(struct connection *connection, struct str bytes, struct error *error)
{
    if (connection->tls) {
        tls_session_write(connection->tls, bytes);
        bytes = buf_str(&connection->sealed);
        connection->sealed.len = 0;
    }
    return file_write_all(connection->fd, bytes) || error_system(error, "cannot send");
}

/* `*bytes` lasts until the next call. */
static bool receive_bytes(struct connection *connection, struct str *bytes, struct error *error)
{
    static char space[READ_SIZE], plain[READ_SIZE + TLS_RECORD_MAX];
    ssize_t got = recv(connection->fd, space, sizeof space, 0);
    if (got <= 0)
        return got ? error_system(error, "cannot receive") : error_set(error, "the server hung up");
    *bytes = (struct str){space, (size_t)got};
    if (!connection->tls)
        return true;
    *bytes = (struct str){plain, tls_session_read(connection->tls, *bytes, plain)};
    return tls_session_state(connection->tls) != TLS_FAILED ||
           error_set(error, "TLS failed: %s", tls_session_failure(connection->tls));
}

static bool shake_hands(struct connection *connection, struct tls_client *client,
                        struct error *error)
{
    connection->tls = tls_session_connect(client, "bench", &connection->sealed);
    for (struct str nothing; send_bytes(connection, STR(""), error);) {
        if (tls_session_state(connection->tls) != TLS_HANDSHAKING)
            return true;
        if (!receive_bytes(connection, &nothing, error))
            break;
    }
    return false;
}

static uint64_t draw_key(struct load *load)
{
    if (!load->skewed)
        return load->next_key = (load->next_key + KEY_STRIDE) % load->keys;
    double uniform = (double)(rng_next(&load->rng) >> 11) * 0x1p-53;
    return (uint64_t)pow((double)load->keys + 1, uniform) - 1;
}

static void add_request(struct load *load, struct connection *connection)
{
    load->protocol->frame(&load->batch, connection->sent++);
    buf_add(&load->batch, load->request);
    char *request = load->batch.data + load->batch.len - load->request.len;
    uint64_t key = 0;
    for (size_t i = load->mark_count; i--;) {
        const struct mark *mark = &load->marks[i];
        if (mark->digits == KEY_DIGITS)
            key = draw_key(load);
        for (uint64_t place = mark->digits, rest = key; place--; rest /= 10)
            request[mark->at + place] = (char)('0' + rest % 10);
    }
}

/* CLOCK_NEVER once all has been sent. */
static int64_t next_due_us(const struct load *load, int64_t now_us)
{
    int64_t due_us =
        load->rate ? load->start_us + (int64_t)(load->sent * US_PER_SECOND / load->rate) : now_us;
    bool is_over = load->sent == load->requests_max ||
                   due_us - load->start_us >= (int64_t)load->duration_ms * 1000;
    return is_over ? CLOCK_NEVER : due_us;
}

static bool send_due(struct load *load, struct error *error)
{
    while (!list_is_empty(&load->free)) {
        int64_t now_us = clock_now_us();
        int64_t due_us = next_due_us(load, now_us);
        if (due_us > now_us)
            break;
        struct connection *connection =
            CONTAINER_OF(list_pop(&load->free), struct connection, link);
        connection->due_us = due_us;
        connection->awaited = MIN(load->depth, load->requests_max - load->sent);
        load->sent += connection->awaited;
        load->batch.len = 0;
        for (uint64_t i = 0; i < connection->awaited; i++)
            add_request(load, connection);
        if (!send_bytes(connection, buf_str(&load->batch), error))
            return false;
    }
    return true;
}

static bool receive(struct load *load, struct connection *connection, struct error *error)
{
    struct str input = {0};
    if (!receive_bytes(connection, &input, error))
        return false;
    if (!input.len)
        return true; /* part of a TLS record, or a ticket */
    int64_t latency_us = clock_now_us() - connection->due_us;

    struct buf joined = connection->partial;
    connection->partial = (struct buf){0};
    if (joined.len) {
        buf_add(&joined, input);
        input = buf_str(&joined);
    }
    enum answer answer;
    while ((answer = load->protocol->take(&input, error)) && answer != ANSWER_WRONG) {
        assert(connection->awaited);
        ++*(answer == ANSWER_ALLOWED ? &load->allowed : &load->refused);
        load->latencies[MIN(latency_us, LATENCY_MAX_US)]++;
        if (!--connection->awaited)
            list_push(&load->free, &connection->link);
    }
    buf_add(&connection->partial, input);
    buf_free(&joined);
    return answer != ANSWER_WRONG && send_due(load, error);
}

/* Waits for answers, but not past the time at which a free connection must send. */
static bool poll_answers(struct load *load, int poller, struct error *error)
{
    int64_t now_us = clock_now_us();
    int64_t due_us = list_is_empty(&load->free) ? CLOCK_NEVER : next_due_us(load, now_us);
    int64_t wait_us = due_us == CLOCK_NEVER ? SILENCE_MAX_US : MAX(due_us - now_us, 0);
    struct timespec wait = {wait_us / US_PER_SECOND, wait_us % US_PER_SECOND * 1000};
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_pwait2(poller, events, EVENTS_MAX, &wait, NULL);
    if (count < 0)
        return error_system(error, "cannot poll");
    if (!count && due_us == CLOCK_NEVER)
        return error_set(error, "no answer came");
    for (int i = 0; i < count; i++)
        if (!receive(load, events[i].data.ptr, error))
            return false;
    return send_due(load, error);
}

static int quantile_us(const struct load *load, uint64_t per_thousand)
{
    int us = 0;
    for (uint64_t seen = load->latencies[0]; seen * 1000 < load->sent * per_thousand;)
        seen += load->latencies[++us];
    return us;
}

static bool run(struct load *load, struct error *error)
{
    int poller = epoll_create1(0);
    list_init(&load->free);
    if (load->tls)
        load->tls_client = tls_client_open(&(struct tls_client_options){.unverified = true}, error);
    for (size_t i = 0; i < load->connection_count; i++) {
        if (!open_connection(&load->connections[i], &load->server, poller, error) ||
            (load->tls && !shake_hands(&load->connections[i], load->tls_client, error)))
            return false;
        list_push(&load->free, &load->connections[i].link);
    }

    prctl(PR_SET_TIMERSLACK, 1); /* or each paced request would be up to 50 us late */
    load->start_us = clock_now_us();
    while (load->allowed + load->refused < load->sent ||
           next_due_us(load, clock_now_us()) != CLOCK_NEVER)
        if (!poll_answers(load, poller, error))
            return false;

    printf("{\"allowed\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"elapsed_us\":%" PRId64
           ",\"p50_us\":%d,\"p99_us\":%d,\"p999_us\":%d}\n",
           load->allowed, load->refused, clock_now_us() - load->start_us, quantile_us(load, 500),
           quantile_us(load, 990), quantile_us(load, 999));
    return true;
}

int main(int argc, char **argv)
{
    static struct load load;
    struct error error;
    if (parse_arguments(&load, argc, argv, &error) && read_request(&load, &error) &&
        run(&load, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "load: %s\n", error.message);
    return EXIT_FAILURE;
}

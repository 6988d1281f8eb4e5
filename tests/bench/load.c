/* The benchmark's load generator.
 *
 *     load HOST:PORT CONNECTIONS DEPTH KEYS MILLISECONDS REQUESTS TEXT
 *
 * Each connection sends DEPTH copies of the request TEXT in one write, and sends again when all are
 * answered. The "#######" in TEXT becomes a number below KEYS, in a scattered order that visits
 * them all before it repeats one. Sending stops at MILLISECONDS or REQUESTS, whichever comes first.
 *
 * It differs from wrk where the benchmark needs it to: every request sent is awaited and counted,
 * each answer in a pipeline has its own latency, and varying the key costs next to nothing. Any
 * status but 200 and 429 is fatal. The result is one JSON object. */
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/mem.h"

#define KEY_MARK "#######"
/* A prime above any number of keys, so that its multiples visit every key. */
#define KEY_STRIDE UINT64_C(2654435761)

enum {
    KEY_DIGITS = sizeof KEY_MARK - 1,
    KEYS_MAX = 10000000,
    CONNECTIONS_MAX = 1000,
    DEPTH_MAX = 128,
    READ_SIZE = 64 * 1024,
    LATENCY_MAX_US = 1000000, /* slower answers are recorded as this */
    SILENCE_MAX_MS = 30000,
};

struct connection {
    int fd;
    uint64_t awaited;
    int64_t sent_us;
    struct buf partial; /* the start of an answer */
};

struct load {
    struct endpoint server;
    uint64_t connection_count, depth, keys, duration_ms, requests_max;
    struct buf batch; /* `depth` requests */
    size_t request_size, key_offset;

    int64_t stop_us;
    uint64_t next_key, sent, allowed, refused;
    uint32_t *latencies; /* answers, by microsecond */
};

static bool parse_count(const char *text, uint64_t max, uint64_t *count, struct error *error)
{
    if (str_to_u64(str_from(text), max, count) && *count)
        return true;
    return error_set(error, "\"%s\" is not a number from 1 to %" PRIu64, text, max);
}

static bool parse_arguments(struct load *load, int argc, char **argv, struct error *error)
{
    const char *mark = argc == 8 ? strstr(argv[7], KEY_MARK) : NULL;
    if (!mark)
        return error_set(error, "usage: load HOST:PORT CONNECTIONS DEPTH KEYS MILLISECONDS "
                                "REQUESTS TEXT, with " KEY_MARK " in TEXT");
    if (!endpoint_parse(&load->server, str_from(argv[1]), 0, error) ||
        !parse_count(argv[2], CONNECTIONS_MAX, &load->connection_count, error) ||
        !parse_count(argv[3], DEPTH_MAX, &load->depth, error) ||
        !parse_count(argv[4], KEYS_MAX, &load->keys, error) ||
        !parse_count(argv[5], UINT32_MAX, &load->duration_ms, error) ||
        !parse_count(argv[6], UINT32_MAX, &load->requests_max, error))
        return false;

    load->request_size = strlen(argv[7]);
    load->key_offset = (size_t)(mark - argv[7]);
    for (uint64_t i = 0; i < load->depth; i++)
        buf_add(&load->batch, str_from(argv[7]));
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
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event))
        return error_system(error, "cannot connect to %s", endpoint_format(server).text);
    return true;
}

static bool send_batch(struct load *load, struct connection *connection, struct error *error)
{
    connection->sent_us = clock_now_us();
    if (connection->sent_us >= load->stop_us)
        return true;
    connection->awaited = MIN(load->depth, load->requests_max - load->sent);
    load->sent += connection->awaited;
    for (uint64_t i = 0; i < connection->awaited; i++) {
        char *digits = load->batch.data + i * load->request_size + load->key_offset;
        uint64_t key = load->next_key = (load->next_key + KEY_STRIDE) % load->keys;
        for (size_t place = KEY_DIGITS; place--; key /= 10)
            digits[place] = (char)('0' + key % 10);
    }
    struct str batch = {load->batch.data, connection->awaited * load->request_size};
    return file_write_all(connection->fd, batch) || error_system(error, "cannot send");
}

/* Removes a whole answer from `*input`, or returns an empty one. Servers here all send a length. */
static struct str take_answer(struct str *input)
{
    const struct str name = STR("content-length:");
    uint64_t body_size = 0;
    for (struct str rest = *input; rest.len;) {
        const char *end = memchr(rest.data, '\n', rest.len);
        if (!end)
            break;
        struct str line = {rest.data, (size_t)(end - rest.data)};
        rest = str_skip(rest, line.len + 1);
        if (line.len > name.len && line.data[name.len - 1] == ':' &&
            str_equal_fold((struct str){line.data, name.len}, name))
            str_to_u64(str_trim(str_skip(line, name.len)), UINT32_MAX, &body_size);
        if (line.len > 1)
            continue;
        if (rest.len < body_size)
            break;
        struct str answer = {input->data, input->len - rest.len + body_size};
        *input = str_skip(*input, answer.len);
        return answer;
    }
    return (struct str){0};
}

static bool receive(struct load *load, struct connection *connection, struct error *error)
{
    static char space[READ_SIZE];
    ssize_t got = recv(connection->fd, space, sizeof space, 0);
    if (got <= 0)
        return got ? error_system(error, "cannot receive") : error_set(error, "the server hung up");
    int64_t latency_us = clock_now_us() - connection->sent_us;

    struct buf joined = connection->partial;
    connection->partial = (struct buf){0};
    struct str input = {space, (size_t)got};
    if (joined.len) {
        buf_add(&joined, input);
        input = buf_str(&joined);
    }
    bool ok = true;
    for (struct str answer; ok && (answer = take_answer(&input)).len;) {
        if (connection->awaited && str_starts_with(answer, STR("HTTP/1.1 200 ")))
            load->allowed++;
        else if (connection->awaited && str_starts_with(answer, STR("HTTP/1.1 429 ")))
            load->refused++;
        else
            ok = error_set(error, "unexpected answer: %.*s", STR_ARG(answer));
        connection->awaited--;
        load->latencies[MIN(latency_us, LATENCY_MAX_US)]++;
    }
    buf_add(&connection->partial, input);
    buf_free(&joined);
    return ok && (connection->awaited || send_batch(load, connection, error));
}

static int percentile_us(const struct load *load, uint64_t percent)
{
    int us = 0;
    for (uint64_t seen = load->latencies[0]; seen * 100 < load->sent * percent;)
        seen += load->latencies[++us];
    return us;
}

static bool run(struct load *load, struct connection *connections, struct error *error)
{
    int poller = epoll_create1(0);
    for (size_t i = 0; i < load->connection_count; i++)
        if (!open_connection(&connections[i], &load->server, poller, error))
            return false;

    int64_t start_us = clock_now_us();
    load->stop_us = start_us + (int64_t)load->duration_ms * 1000;
    for (size_t i = 0; i < load->connection_count; i++)
        if (!send_batch(load, &connections[i], error))
            return false;
    while (load->allowed + load->refused < load->sent) {
        struct epoll_event events[CONNECTIONS_MAX];
        int count = epoll_wait(poller, events, CONNECTIONS_MAX, SILENCE_MAX_MS);
        if (count <= 0)
            return count ? error_system(error, "cannot poll") : error_set(error, "no answer came");
        for (int i = 0; i < count; i++)
            if (!receive(load, events[i].data.ptr, error))
                return false;
    }

    int64_t elapsed_us = clock_now_us() - start_us;
    printf("{\"allowed\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"elapsed_us\":%" PRId64
           ",\"p50_us\":%d,\"p99_us\":%d}\n",
           load->allowed, load->refused, elapsed_us, percentile_us(load, 50),
           percentile_us(load, 99));
    return true;
}

int main(int argc, char **argv)
{
    static uint32_t latencies[LATENCY_MAX_US + 1];
    static struct connection connections[CONNECTIONS_MAX];
    static struct load load = {.latencies = latencies};
    struct error error;
    if (parse_arguments(&load, argc, argv, &error) && run(&load, connections, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "load: %s\n", error.message);
    return EXIT_FAILURE;
}

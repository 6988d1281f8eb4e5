/* The benchmark's load generator for gRPC.
 *
 *     load_grpc HOST:PORT CONNECTIONS DEPTH KEYS MILLISECONDS REQUESTS PATH KEY < MESSAGE
 *
 * Each connection opens DEPTH streams in one write, and opens more when all are answered. Each run
 * of '#' in MESSAGE becomes the last digits of a number below KEYS, in a scattered order. An answer
 * counts as allowed if its first field is 1, and a call that fails is fatal.
 *
 * h2load cannot vary the message or read the answers, and takes as much CPU as the server does.
 * This has nghttp2 compress the headers, so they cost the server what Envoy's do, but only once. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/file.h"

/* A prime above any number of keys, so that its multiples visit every key. */
#define KEY_STRIDE UINT64_C(2654435761)

enum {
    CONNECTIONS_MAX = 1000,
    FRAME_HEAD = 9,
    MESSAGE_PREFIX = 5,
    MESSAGE_MAX = 250,
    READ_SIZE = 64 * 1024,
    LATENCY_MAX_US = 1000000, /* slower answers are recorded as this */
    SILENCE_MAX_MS = 30000,
};

struct connection {
    int fd;
    uint32_t streams; /* opened so far */
    uint64_t awaited;
    int64_t sent_us;
    struct buf input;
};

static struct {
    uint64_t connection_count, depth, keys, duration_ms, requests_max;
    struct buf first_headers, later_headers, message, output;
    int64_t stop_us;
    uint64_t next_key, sent, answered, allowed, refused;
    uint32_t latencies[LATENCY_MAX_US + 1]; /* answers, by microsecond */
} load;

static void add_frame(uint8_t type, uint8_t flags, uint32_t stream, struct str payload)
{
    char head[FRAME_HEAD] = {0, (char)(payload.len >> 8), (char)payload.len, (char)type,
                             (char)flags};
    memcpy(head + FRAME_HEAD - sizeof stream, &(uint32_t){htonl(stream)}, sizeof stream);
    buf_add(&load.output, (struct str){head, sizeof head});
    buf_add(&load.output, payload);
}

static bool send_output(const struct connection *connection, struct error *error)
{
    bool ok = file_write_all(connection->fd, buf_str(&load.output));
    load.output.len = 0;
    return ok || error_system(error, "cannot send");
}

/* The first block fills the server's table, and every later one is the same. */
static void compress_headers(const char *path, const char *key)
{
    struct buf bearer = {0};
    buf_printf(&bearer, "Bearer %s", key);
    const char *const pairs[][2] = {{":method", "POST"},     {":scheme", "http"},
                                    {":path", path},         {":authority", "bench"},
                                    {"te", "trailers"},      {"content-type", "application/grpc"},
                                    {"grpc-timeout", "10S"}, {"authorization", bearer.data}};
    nghttp2_nv headers[COUNT_OF(pairs)];
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        headers[i] = (nghttp2_nv){(uint8_t *)pairs[i][0], (uint8_t *)pairs[i][1],
                                  strlen(pairs[i][0]), strlen(pairs[i][1]), NGHTTP2_NV_FLAG_NONE};
    nghttp2_hd_deflater *deflater = NULL;
    nghttp2_hd_deflate_new(&deflater, NGHTTP2_DEFAULT_HEADER_TABLE_SIZE);
    size_t room = nghttp2_hd_deflate_bound(deflater, headers, COUNT_OF(headers));
    struct buf *blocks[] = {&load.first_headers, &load.later_headers};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        uint8_t *out = (uint8_t *)buf_reserve(blocks[i], room);
        blocks[i]->len =
            (size_t)nghttp2_hd_deflate_hd(deflater, out, room, headers, COUNT_OF(headers));
    }
    nghttp2_hd_deflate_del(deflater);
    buf_free(&bearer);
}

static bool read_arguments(int argc, char **argv, struct endpoint *server, struct error *error)
{
    uint64_t *const counts[] = {&load.connection_count, &load.depth, &load.keys, &load.duration_ms,
                                &load.requests_max};
    bool ok = argc == 9;
    for (size_t i = 0; ok && i < COUNT_OF(counts); i++)
        ok = str_to_u64(str_from(argv[2 + i]), i < 2 ? CONNECTIONS_MAX : UINT32_MAX, counts[i]) &&
             *counts[i];
    if (!ok)
        return error_set(error, "usage: load_grpc HOST:PORT CONNECTIONS DEPTH KEYS MILLISECONDS "
                                "REQUESTS PATH KEY < MESSAGE");
    compress_headers(argv[7], argv[8]);
    char *message =
        memset(buf_reserve(&load.message, MESSAGE_PREFIX + MESSAGE_MAX), 0, MESSAGE_PREFIX);
    size_t size = fread(message + MESSAGE_PREFIX, 1, MESSAGE_MAX, stdin);
    message[MESSAGE_PREFIX - 1] = (char)size;
    load.message.len = MESSAGE_PREFIX + size;
    return endpoint_parse(server, str_from(argv[1]), 0, error);
}

/* The window for answers is opened wide once, and the server's is larger than any batch. */
static bool open_connection(struct connection *connection, const struct sockaddr_storage *address,
                            int poller, struct error *error)
{
    int fd = connection->fd = socket(address->ss_family, SOCK_STREAM, 0);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
    if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof *address) ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event))
        return error_system(error, "cannot connect");
    buf_add(&load.output, STR(NGHTTP2_CLIENT_MAGIC));
    add_frame(NGHTTP2_SETTINGS, 0, 0, STR(""));
    add_frame(NGHTTP2_WINDOW_UPDATE, 0, 0, STR("\x7f\x00\x00\x00"));
    return send_output(connection, error);
}

static void add_call(struct connection *connection)
{
    const struct buf *headers = connection->streams ? &load.later_headers : &load.first_headers;
    uint32_t stream = 2 * connection->streams++ + 1;
    add_frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, buf_str(headers));
    add_frame(NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, stream, buf_str(&load.message));

    char *message = load.output.data + load.output.len - load.message.len;
    uint64_t digits = load.next_key = (load.next_key + KEY_STRIDE) % load.keys;
    for (size_t i = load.message.len; i-- > MESSAGE_PREFIX;) {
        bool is_mark = message[i] == '#';
        if (is_mark)
            message[i] = (char)('0' + digits % 10);
        digits = is_mark ? digits / 10 : load.next_key;
    }
}

static bool send_batch(struct connection *connection, struct error *error)
{
    connection->sent_us = clock_now_us();
    if (connection->sent_us >= load.stop_us)
        return true;
    connection->awaited = MIN(load.depth, load.requests_max - load.sent);
    load.sent += connection->awaited;
    for (uint64_t i = 0; i < connection->awaited; i++)
        add_call(connection);
    return send_output(connection, error);
}

static bool receive(struct connection *connection, struct error *error)
{
    struct buf *input = &connection->input;
    ssize_t got = recv(connection->fd, buf_reserve(input, READ_SIZE), READ_SIZE, 0);
    if (got <= 0)
        return got ? error_system(error, "cannot receive") : error_set(error, "the server hung up");
    input->len += (size_t)got;
    int64_t latency_us = clock_now_us() - connection->sent_us;

    struct str rest = buf_str(input);
    while (rest.len >= FRAME_HEAD) {
        const uint8_t *head = (const uint8_t *)rest.data;
        size_t size = FRAME_HEAD + (size_t)(head[0] << 16 | head[1] << 8 | head[2]);
        if (rest.len < size)
            break;
        if (head[3] == NGHTTP2_GOAWAY || head[3] == NGHTTP2_RST_STREAM)
            return error_set(error, "the server ended a stream or the connection");
        if (head[3] == NGHTTP2_DATA) {
            struct str message =
                str_skip((struct str){rest.data, size}, FRAME_HEAD + MESSAGE_PREFIX);
            ++*(str_starts_with(message, STR("\x08\x01")) ? &load.allowed : &load.refused);
        } else if (head[3] == NGHTTP2_HEADERS && head[4] & NGHTTP2_FLAG_END_STREAM) {
            load.answered++;
            load.latencies[MIN(latency_us, LATENCY_MAX_US)]++;
            connection->awaited--;
        }
        rest = str_skip(rest, size);
    }
    buf_drop(input, input->len - rest.len);
    return connection->awaited || send_batch(connection, error);
}

static int percentile_us(uint64_t per_mille)
{
    int us = 0;
    for (uint64_t seen = load.latencies[0]; seen * 1000 < load.sent * per_mille;)
        seen += load.latencies[++us];
    return us;
}

static bool run(const struct endpoint *server, struct error *error)
{
    static struct connection connections[CONNECTIONS_MAX];
    struct sockaddr_storage address;
    int poller = epoll_create1(0);
    bool ok = endpoint_resolve(server, &address, error);
    for (size_t i = 0; ok && i < load.connection_count; i++)
        ok = open_connection(&connections[i], &address, poller, error);

    int64_t start_us = clock_now_us();
    load.stop_us = start_us + (int64_t)load.duration_ms * 1000;
    for (size_t i = 0; ok && i < load.connection_count; i++)
        ok = send_batch(&connections[i], error);
    while (ok && load.answered < load.sent) {
        struct epoll_event events[CONNECTIONS_MAX];
        int count = epoll_wait(poller, events, CONNECTIONS_MAX, SILENCE_MAX_MS);
        ok = count > 0 || error_set(error, "no answer came");
        for (int i = 0; ok && i < count; i++)
            ok = receive(events[i].data.ptr, error);
    }
    if (!ok || load.allowed + load.refused < load.answered)
        return ok && error_set(error, "some calls failed");
    printf("{\"allowed\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"elapsed_us\":%" PRId64
           ",\"p50_us\":%d,\"p99_us\":%d,\"p999_us\":%d}\n",
           load.allowed, load.refused, clock_now_us() - start_us, percentile_us(500),
           percentile_us(990), percentile_us(999));
    return true;
}

int main(int argc, char **argv)
{
    struct endpoint server;
    struct error error;
    if (read_arguments(argc, argv, &server, &error) && run(&server, &error))
        return EXIT_SUCCESS;
    (void)fprintf(stderr, "load_grpc: %s\n", error.message);
    return EXIT_FAILURE;
}

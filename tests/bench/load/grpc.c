/* gRPC. It is given a line with the path, a line with the authorization, and then the message. An
 * answer counts as allowed if its first field is 1.
 *
 * h2load cannot vary the message or read the answers, and takes as much CPU as the server does.
 * This has nghttp2 compress the headers, so they cost the server what Envoy's do, but only once. */
#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>

#include "tests/bench/load/protocol.h"

enum { FRAME_HEAD = 9, MESSAGE_PREFIX = 5 };

/* The first block fills the server's table, and every later one is the same. */
static struct buf header_blocks[2];
static size_t message_size;
static uint64_t awaiting_trailers;

static struct str prepare(struct str given)
{
    struct str path = str_split(&given, '\n');
    struct str authorization = str_split(&given, '\n');
    const struct str pairs[][2] = {
        {STR(":method"), STR("POST")},
        {STR(":scheme"), STR("http")},
        {STR(":path"), path},
        {STR(":authority"), STR("bench")},
        {STR("te"), STR("trailers")},
        {STR("content-type"), STR("application/grpc")},
        {STR("grpc-timeout"), STR("10S")},
        {STR("authorization"), authorization},
    };
    nghttp2_nv headers[COUNT_OF(pairs)];
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        headers[i] = (nghttp2_nv){(uint8_t *)pairs[i][0].data, (uint8_t *)pairs[i][1].data,
                                  pairs[i][0].len, pairs[i][1].len, NGHTTP2_NV_FLAG_NONE};

    nghttp2_hd_deflater *deflater = NULL;
    nghttp2_hd_deflate_new(&deflater, NGHTTP2_DEFAULT_HEADER_TABLE_SIZE);
    size_t room = nghttp2_hd_deflate_bound(deflater, headers, COUNT_OF(headers));
    for (size_t i = 0; i < COUNT_OF(header_blocks); i++) {
        uint8_t *out = (uint8_t *)buf_reserve(&header_blocks[i], room);
        header_blocks[i].len =
            (size_t)nghttp2_hd_deflate_hd(deflater, out, room, headers, COUNT_OF(headers));
    }
    nghttp2_hd_deflate_del(deflater);
    message_size = given.len;
    return given;
}

static void add_number(struct buf *out, uint32_t number)
{
    buf_add(out, (struct str){(const char *)&(uint32_t){htonl(number)}, sizeof number});
}

static void add_frame_head(struct buf *out, size_t size, uint8_t type, uint8_t flags,
                           uint32_t stream)
{
    add_number(out, (uint32_t)size << 8 | type);
    buf_add_char(out, (char)flags);
    add_number(out, stream);
}

/* The window for answers is opened wide once, and the server's is larger than any batch. */
static void greet(struct buf *out)
{
    buf_add(out, STR(NGHTTP2_CLIENT_MAGIC));
    add_frame_head(out, 0, NGHTTP2_SETTINGS, 0, 0);
    add_frame_head(out, sizeof(uint32_t), NGHTTP2_WINDOW_UPDATE, 0, 0);
    add_number(out, NGHTTP2_MAX_WINDOW_SIZE - NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE);
}

static void frame(struct buf *out, uint32_t number)
{
    if (!number)
        greet(out);
    struct str headers = buf_str(&header_blocks[number > 0]);
    uint32_t stream = 2 * number + 1;
    add_frame_head(out, headers.len, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream);
    buf_add(out, headers);
    add_frame_head(out, MESSAGE_PREFIX + message_size, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM,
                   stream);
    buf_add_char(out, 0); /* not compressed */
    add_number(out, (uint32_t)message_size);
}

static enum answer take(struct str *input, struct error *error)
{
    while (input->len >= FRAME_HEAD) {
        const uint8_t *head = (const uint8_t *)input->data;
        struct str whole = {input->data,
                            FRAME_HEAD + (size_t)(head[0] << 16 | head[1] << 8 | head[2])};
        if (input->len < whole.len)
            break;
        *input = str_skip(*input, whole.len);
        if (head[3] == NGHTTP2_DATA) {
            awaiting_trailers++;
            return str_starts_with(str_skip(whole, FRAME_HEAD + MESSAGE_PREFIX), STR("\x08\x01"))
                       ? ANSWER_ALLOWED
                       : ANSWER_REFUSED;
        }
        bool is_trailer = head[3] == NGHTTP2_HEADERS && head[4] & NGHTTP2_FLAG_END_STREAM;
        if (head[3] == NGHTTP2_GOAWAY || head[3] == NGHTTP2_RST_STREAM ||
            (is_trailer && !awaiting_trailers--)) {
            error_set(error, "a call ended without an answer");
            return ANSWER_WRONG;
        }
    }
    return ANSWER_INCOMPLETE;
}

const struct protocol protocol_grpc = {prepare, frame, take};

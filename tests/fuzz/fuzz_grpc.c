/* HTTP/2 and gRPC's framing, through both services to the engine. Each piece is one write, and its
 * first byte says what the rest is: the message or the DATA of a new call, or bytes as they are. */
#include <nghttp2/nghttp2.h>

#include "node/grpc/services.h"
#include "tests/fuzz/served.h"

enum manner {
    MESSAGE,
    DATA,      /* with no prefix added */
    OPEN_DATA, /* and the stream left open */
    TIMEOUT,   /* the value of grpc-timeout, for an empty message */
    RAW,
    MANNER_COUNT,
};

enum { METHODS = 6, SHORT_STRING_MAX = 126 }; /* HPACK's lengths take one byte up to this */

static void add_big_endian(struct buf *out, size_t width, size_t value)
{
    while (width--)
        buf_add_char(out, (char)(value >> 8 * width));
}

static void add_frame(struct buf *out, uint8_t type, uint8_t flags, size_t stream, struct str body)
{
    add_big_endian(out, 3, body.len);
    add_big_endian(out, 1, type);
    add_big_endian(out, 1, flags);
    add_big_endian(out, 4, stream);
    buf_add(out, body);
}

static void add_header(struct buf *block, struct str name, struct str value)
{
    value.len = MIN(value.len, SHORT_STRING_MAX);
    add_big_endian(block, 2, name.len);
    buf_add(block, name);
    add_big_endian(block, 1, value.len);
    buf_add(block, value);
}

static void add_call(struct buf *out, size_t stream, const char *path, enum manner manner,
                     struct str bytes)
{
    struct buf body = {0};
    add_header(&body, STR(":method"), STR("POST"));
    add_header(&body, STR(":scheme"), STR("http"));
    add_header(&body, STR(":authority"), STR("node"));
    add_header(&body, STR(":path"), str_from(path));
    add_header(&body, STR("content-type"), STR("application/grpc"));
    if (manner == TIMEOUT) {
        add_header(&body, STR("grpc-timeout"), bytes);
        bytes.len = 0;
    }
    add_frame(out, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, buf_str(&body));

    body.len = 0;
    if (manner == MESSAGE || manner == TIMEOUT)
        add_big_endian(&body, 5, bytes.len);
    buf_add(&body, bytes);
    add_frame(out, NGHTTP2_DATA, manner == OPEN_DATA ? 0 : NGHTTP2_FLAG_END_STREAM, stream,
              buf_str(&body));
    buf_free(&body);
}

void fuzz_one(struct str input)
{
    struct node *node = served_begin();
    served_connect(&node->ports[PORT_GRPC]->address);

    struct buf out = {0};
    struct buf replies = {0};
    buf_add(&out, STR(NGHTTP2_CLIENT_MAGIC));
    add_frame(&out, NGHTTP2_SETTINGS, 0, 0, STR(""));
    for (size_t stream = 1; input.len; stream += 2, out.len = 0) {
        struct str piece = fuzz_piece(&input);
        uint8_t choice = fuzz_byte(&piece);
        enum manner manner = choice / METHODS % MANNER_COUNT;
        if (manner == RAW)
            buf_add(&out, piece);
        else
            add_call(&out, stream, services_methods[choice % METHODS].path, manner, piece);
        served_exchange(buf_str(&out), &replies);
    }
    served_end(&replies);
    assert(grpc_stats(node->ports[PORT_GRPC])->calls == 0);
    buf_free(&out);
    buf_free(&replies);
}

#include "store/redis/wire.h"

#include <assert.h>

#include "base/mem.h"
#include "base/stream.h"

struct wire {
    struct wire_options options;
    bool closed;

    uv_getaddrinfo_t lookup;
    struct addrinfo *addresses;
    size_t address_count, addresses_tried;
    bool lookup_refused, has_stream;
    struct stream stream;
    uv_connect_t connect;

    struct buf early;           /* output from before it connected */
    struct resp_reader *reader; /* NULL until it has */
};

static void free_wire(struct wire *wire)
{
    uv_freeaddrinfo(wire->addresses);
    if (wire->reader)
        resp_reader_free(wire->reader);
    buf_free(&wire->early);
    free(wire);
}

static void fail(struct wire *wire, const char *what, const char *why)
{
    struct error error;
    error_set(&error, "%s: %s", what, why);
    wire->options.failed(wire->options.owner, error.message);
    assert(wire->closed);
}

static struct wire *wire_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct wire, stream);
}

static void on_received(struct stream *stream, struct str bytes)
{
    struct wire *wire = wire_of(stream);
    resp_feed(wire->reader, bytes);
    while (!wire->closed) {
        const struct resp_reply *reply;
        struct error error;
        if (!resp_read(wire->reader, &reply, &error))
            fail(wire, "its reply is malformed", error.message);
        else if (reply)
            wire->options.replied(wire->options.owner, reply);
        else
            return;
    }
}

static void on_ended(struct stream *stream, int status)
{
    fail(wire_of(stream), status == STREAM_TLS_FAILED ? "TLS failed" : "the connection ended",
         stream_explain(stream, status));
}

static void try_next_address(struct wire *wire);

static void on_closed(struct stream *stream)
{
    struct wire *wire = wire_of(stream);
    if (wire->closed)
        free_wire(wire);
    else
        try_next_address(wire);
}

static void start_talking(struct wire *wire)
{
    const struct wire_options *options = &wire->options;
    wire->reader = resp_reader_create();
    if (options->tls)
        stream_connect_tls(&wire->stream, options->tls, options->endpoint->host);
    stream_set_reading(&wire->stream, true);
    buf_add(&wire->stream.out, buf_str(&wire->early));
    buf_free(&wire->early);
    stream_flush(&wire->stream);
}

static void on_connected(uv_connect_t *request, int status)
{
    struct wire *wire = CONTAINER_OF(request, struct wire, connect);
    if (wire->closed)
        return;
    if (status == 0)
        start_talking(wire);
    else if (wire->addresses_tried < wire->address_count)
        stream_close(&wire->stream);
    else
        fail(wire, "cannot connect", uv_strerror(status));
}

static void try_next_address(struct wire *wire)
{
    static const struct stream_hooks hooks = {on_received, on_ended, stream_flush, on_closed};

    size_t skip = wire->options.attempt + wire->addresses_tried++;
    const struct addrinfo *address = wire->addresses;
    for (skip %= wire->address_count; skip && address->ai_next; skip--)
        address = address->ai_next;

    stream_init(&wire->stream, wire->options.loop, &hooks);
    wire->has_stream = true;
    int status = uv_tcp_connect(&wire->connect, &wire->stream.tcp, address->ai_addr, on_connected);
    if (status < 0)
        on_connected(&wire->connect, status);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct wire *wire = CONTAINER_OF(lookup, struct wire, lookup);
    wire->addresses = addresses;
    if (!wire->closed && status < 0)
        fail(wire, "its name does not resolve", uv_strerror(status));
    if (wire->closed) {
        free_wire(wire);
        return;
    }
    assert(addresses);
    for (; addresses; addresses = addresses->ai_next)
        wire->address_count++;
    try_next_address(wire);
}

struct wire *wire_open(const struct wire_options *options)
{
    struct wire *wire = mem_alloc(sizeof *wire);
    wire->options = *options;
    /* libuv refuses some names outright. The owner's deadline then ends the attempt. */
    wire->lookup_refused =
        uv_getaddrinfo(options->loop, &wire->lookup, on_resolved, options->endpoint->host,
                       options->endpoint->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM});
    return wire;
}

struct buf *wire_out(struct wire *wire)
{
    return wire->reader ? &wire->stream.out : &wire->early;
}

void wire_flush(struct wire *wire)
{
    if (wire->reader)
        stream_flush(&wire->stream);
}

void wire_close(struct wire *wire)
{
    wire->closed = true;
    if (wire->has_stream)
        stream_close(&wire->stream);
    else if (wire->lookup_refused)
        free_wire(wire);
    else
        uv_cancel((uv_req_t *)&wire->lookup);
}

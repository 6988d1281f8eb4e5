#include <arpa/inet.h>
#include <stdalign.h>

#include "base/mem.h"
#include "node/grpc/channel.h"

enum {
    SPARE_CALLS_MAX = 8192,
    SPARE_CAPACITY_MAX = 1024,
    FIELD_OVERHEAD = 32, /* what HTTP/2 adds to the size of each header */
    TIMEOUT_VALUE_MAX = 99999999,
    /* This part of the caller's time is left for the journey there and back. */
    MARGIN_DIVISOR = 4,
    MARGIN_MAX_US = 250000,
    /* A message that fills it has thousands of parts, which no valid one has. */
    ARENA_SIZE = 1024 * 1024,
};

void call_enter(struct grpc_call *call, enum call_state state)
{
    struct channel *channel = call->channel;
    call->state = state;
    call->since_ms = guest_now_ms(&channel->guest);
    list_remove(&call->link);
    list_push(state == CALL_HANDLED ? &channel->handled : &channel->peer_owes, &call->link);
}

static struct grpc_call *call_new(struct channel *channel, int32_t stream_id)
{
    struct grpc_server *server = channel->server;
    struct list *spare = list_pop(&server->spare_calls);
    struct grpc_call *call =
        spare ? CONTAINER_OF(spare, struct grpc_call, link) : mem_alloc(sizeof *call);
    server->spare_count -= spare != NULL;
    listener_hold(&server->listener);
    server->stats.calls++;
    *call = (struct grpc_call){
        .server = server, .channel = channel, .stream_id = stream_id, .bytes = call->bytes};
    call->bytes.len = 0;
    list_init(&call->link);
    call_enter(call, CALL_RECEIVING);
    return call;
}

void call_free(struct grpc_call *call)
{
    struct grpc_server *server = call->server;
    if (server->spare_count < SPARE_CALLS_MAX && call->bytes.capacity <= SPARE_CAPACITY_MAX) {
        list_push(server->spare_calls.next, &call->link);
        server->spare_count++;
    } else {
        buf_free(&call->bytes);
        free(call);
    }
    server->stats.calls--;
    listener_release(&server->listener);
}

void call_detach(struct grpc_call *call)
{
    struct grpc_server *server = call->server;
    channel_count(call->channel, &call->buffered, 0);
    nghttp2_rcbuf_decref(call->authorization);
    list_remove(&call->link);
    call->channel = NULL;
    if (call->state != CALL_HANDLED) {
        call_free(call);
        return;
    }
    server->stats.abandoned++;
    server->service.abandoned(server->service.context, call);
}

/* NULL unless the stream has a call that is still being received. */
static struct grpc_call *receiving(nghttp2_session *http2, int32_t stream_id)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream_id);
    return call && call->state == CALL_RECEIVING ? call : NULL;
}

static void fail(struct grpc_call *call, enum grpc_code code, const char *why)
{
    struct error error;
    error_set(&error, "%s", why);
    grpc_fail(call, code, &error);
}

static void fail_for_size(struct grpc_call *call, const char *what, int size_max)
{
    struct error error;
    error_set(&error, "%s may have %d bytes", what, size_max);
    grpc_fail(call, GRPC_RESOURCE_EXHAUSTED, &error);
}

static int on_begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct channel *channel = context;
    int32_t stream_id = frame->hd.stream_id;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (channel->server->stats.calls < GRPC_CALLS_MAX)
        return nghttp2_session_set_stream_user_data(http2, stream_id, call_new(channel, stream_id));
    channel->server->stats.refused++;
    return nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, stream_id, NGHTTP2_REFUSED_STREAM);
}

static struct str text_of(nghttp2_rcbuf *buffer)
{
    nghttp2_vec bytes = nghttp2_rcbuf_get_buf(buffer);
    return (struct str){(const char *)bytes.base, bytes.len};
}

static const struct grpc_method *find_method(const struct grpc_server *server, struct str path)
{
    for (const struct grpc_method *method = server->service.methods; method->path; method++)
        if (str_equal(str_from(method->path), path))
            return method;
    return NULL;
}

static bool parse_timeout(struct str text, int64_t *timeout_us)
{
    static const char units[] = {'H', 'M', 'S', 'm', 'u', 'n'};
    static const double unit_us[] = {3600e6, 60e6, 1e6, 1e3, 1, 1e-3};
    const char *unit = text.len ? memchr(units, text.data[text.len - 1], sizeof units) : NULL;
    uint64_t value;
    if (!unit || !str_to_u64((struct str){text.data, text.len - 1}, TIMEOUT_VALUE_MAX, &value))
        return false;
    *timeout_us = MAX(1, (int64_t)((double)value * unit_us[unit - units]));
    return true;
}

static bool is_protobuf_grpc(struct str content_type)
{
    struct str type = str_split(&content_type, ';');
    return str_equal(type, STR("application/grpc")) ||
           str_equal(type, STR("application/grpc+proto"));
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, nghttp2_rcbuf *name_buffer,
                     nghttp2_rcbuf *value_buffer, uint8_t flags, void *context)
{
    (void)flags;
    struct channel *channel = context;
    struct grpc_call *call = receiving(http2, frame->hd.stream_id);
    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct str name = text_of(name_buffer);
    struct str value = text_of(value_buffer);
    call->metadata_size += name.len + value.len + FIELD_OVERHEAD;

    if (str_equal(name, STR(":path"))) {
        call->method = find_method(channel->server, value);
    } else if (str_equal(name, STR(":method"))) {
        call->is_post = str_equal(value, STR("POST"));
    } else if (str_equal(name, STR("content-type"))) {
        call->is_grpc = is_protobuf_grpc(value);
    } else if (str_equal(name, STR("grpc-timeout"))) {
        call->has_bad_timeout = !parse_timeout(value, &call->timeout_us);
    } else if (str_equal(name, STR("grpc-encoding"))) {
        call->is_encoded = !str_equal(value, STR("identity"));
    } else if (str_equal(name, STR("authorization")) && !call->authorization) {
        nghttp2_rcbuf_incref(value_buffer);
        call->authorization = value_buffer;
        channel_count(channel, &call->buffered, value.len);
    }
    return 0;
}

/* Without waiting for the message, since a method that streams might never end its request. */
static void judge_headers(struct grpc_call *call)
{
    if (!call->is_post)
        call_refuse(call, "405");
    else if (!call->is_grpc)
        call_refuse(call, "415");
    else if (call->metadata_size > GRPC_METADATA_MAX)
        fail_for_size(call, "metadata", GRPC_METADATA_MAX);
    else if (!call->method)
        fail(call, GRPC_UNIMPLEMENTED, "there is no such method");
    else if (call->has_bad_timeout)
        fail(call, GRPC_INTERNAL, "grpc-timeout must be up to 8 digits and one of HMSmun");
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t size, void *context)
{
    (void)flags;
    struct grpc_call *call = receiving(http2, stream_id);
    if (!call)
        return 0;
    if (call->bytes.len + size > GRPC_PREFIX_SIZE + GRPC_MESSAGE_MAX) {
        fail_for_size(call, "a message", GRPC_MESSAGE_MAX);
        return 0;
    }
    buf_add(&call->bytes, (struct str){(const char *)data, size});
    channel_count(context, &call->buffered, call->buffered + size);
    return 0;
}

/* One message is unpacked at a time, and is dead when its handler returns. */
static void *arena_allocate(void *context, size_t size)
{
    static max_align_t arena[ARENA_SIZE / sizeof(max_align_t)];
    size_t *used = context;
    size_t start = *used;
    if (size > sizeof arena - start)
        return NULL;
    *used += (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    return (char *)arena + start;
}

static void arena_release(void *context, void *pointer)
{
    (void)context;
    (void)pointer;
}

static void hand_over(struct grpc_call *call, struct str packed)
{
    struct channel *channel = call->channel;
    ProtobufCAllocator arena = {arena_allocate, arena_release, &(size_t){0}};
    struct grpc_request request = {
        .message = protobuf_c_message_unpack(call->method->request, &arena, packed.len,
                                             (const uint8_t *)packed.data),
        .authorization = call->authorization ? text_of(call->authorization) : (struct str){0},
        .session = channel->session,
        .arrived_us = channel->read_us,
    };
    if (!request.message) {
        fail(call, GRPC_INTERNAL, "the message cannot be parsed");
        return;
    }
    int64_t margin_us = MIN(call->timeout_us / MARGIN_DIVISOR, MARGIN_MAX_US);
    if (call->timeout_us)
        request.deadline_ms = (request.arrived_us + call->timeout_us - margin_us) / 1000;
    call_enter(call, CALL_HANDLED);
    call->method->handler(call->server->service.context, &request, call);
}

static void finish_request(struct grpc_call *call)
{
    struct str bytes = buf_str(&call->bytes);
    uint32_t length = 0;
    if (bytes.len >= GRPC_PREFIX_SIZE)
        memcpy(&length, bytes.data + 1, sizeof length);
    size_t whole = GRPC_PREFIX_SIZE + (size_t)ntohl(length);

    if (!bytes.len || bytes.len > whole)
        fail(call, GRPC_UNIMPLEMENTED, "the method takes exactly one message");
    else if (bytes.len < whole)
        fail(call, GRPC_INTERNAL, "the message is cut short");
    else if (bytes.data[0])
        fail(call, call->is_encoded ? GRPC_UNIMPLEMENTED : GRPC_INTERNAL,
             "compression is not supported");
    else
        hand_over(call, str_skip(bytes, GRPC_PREFIX_SIZE));
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    (void)context;
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (!call)
        return 0;
    call->peer_done = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (call->state == CALL_RECEIVING && frame->hd.type == NGHTTP2_HEADERS)
        judge_headers(call);
    if (call->state == CALL_RECEIVING && call->peer_done)
        finish_request(call);
    return 0;
}

static int on_frame_sent(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct channel *channel = context;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
        channel->guest.listener->drops[DROP_PROTOCOL]++;
    if (frame->hd.type != NGHTTP2_HEADERS || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    /* A caller that was answered early is told to stop sending. */
    const struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (call && !call->peer_done)
        return nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, call->stream_id,
                                         NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *http2, int32_t stream_id, uint32_t code, void *context)
{
    (void)code;
    (void)context;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream_id);
    if (call)
        call_detach(call);
    return 0;
}

void call_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}

#include <arpa/inet.h>

#include "node/grpc/channel.h"

#define FIXED_HEADER(name, value)                                                                  \
    {                                                                                              \
        (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1,                \
            NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE                           \
    }

static nghttp2_nv header(struct str name, struct str value)
{
    return (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.len, value.len,
                        NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

void *grpc_scratch(struct grpc_call *call, size_t size)
{
    call->bytes.len = 0;
    return buf_reserve(&call->bytes, size);
}

/* False if nobody is left to answer, and so the call is gone. */
static bool begin_answer(struct grpc_call *call)
{
    if (!call->channel) {
        call_free(call);
        return false;
    }
    call->bytes.len = 0;
    call_enter(call, CALL_ANSWERED);
    guest_mark_dirty(&call->channel->guest);
    return true;
}

/* nghttp2 asks for as much as flow control allows. */
static ssize_t give_message(nghttp2_session *http2, int32_t stream_id, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    static const nghttp2_nv trailer = FIXED_HEADER("grpc-status", "0");
    (void)context;
    struct grpc_call *call = source->ptr;
    size_t size = MIN(room, call->bytes.len - call->sent);
    memcpy(out, call->bytes.data + call->sent, size);
    call->sent += size;
    if (call->sent == call->bytes.len) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(http2, stream_id, &trailer, 1) < 0)
            return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
    return (ssize_t)size;
}

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *message)
{
    static const nghttp2_nv headers[] = {FIXED_HEADER(":status", "200"),
                                         FIXED_HEADER("content-type", "application/grpc")};
    if (!begin_answer(call))
        return;
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *out = (uint8_t *)buf_reserve(&call->bytes, GRPC_PREFIX_SIZE + size);
    out[0] = 0;
    memcpy(out + 1, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
    call->bytes.len = GRPC_PREFIX_SIZE + protobuf_c_message_pack(message, out + GRPC_PREFIX_SIZE);
    channel_count(call->channel, &call->buffered, call->buffered + call->bytes.len);

    call->server->stats.replies[GRPC_OK]++;
    nghttp2_submit_response(call->channel->http2, call->stream_id, headers, COUNT_OF(headers),
                            &(nghttp2_data_provider){{.ptr = call}, give_message});
}

/* A header's value may not end in a space. */
static void add_percent_encoded(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (*text >= ' ' && *text <= '~' && *text != '%' && (*text != ' ' || text[1]))
            buf_add_char(out, *text);
        else
            buf_printf(out, "%%%02X", (uint8_t)*text);
    }
}

void grpc_fail(struct grpc_call *call, enum grpc_code code, const struct error *error)
{
    if (!begin_answer(call))
        return;
    struct buf *text = &call->bytes;
    buf_add_decimal(text, code);
    size_t digits = text->len;
    add_percent_encoded(text, error->message);
    const nghttp2_nv headers[] = {
        FIXED_HEADER(":status", "200"),
        FIXED_HEADER("content-type", "application/grpc"),
        FIXED_HEADER("grpc-accept-encoding", "identity"),
        header(STR("grpc-status"), (struct str){text->data, digits}),
        header(STR("grpc-message"), str_skip(buf_str(text), digits)),
    };
    call->server->stats.replies[code]++;
    nghttp2_submit_response(call->channel->http2, call->stream_id, headers, COUNT_OF(headers),
                            NULL);
}

void call_refuse(struct grpc_call *call, const char *status)
{
    const nghttp2_nv headers[] = {header(STR(":status"), str_from(status))};
    if (!begin_answer(call))
        return;
    call->server->stats.refused++;
    nghttp2_submit_response(call->channel->http2, call->stream_id, headers, COUNT_OF(headers),
                            NULL);
}

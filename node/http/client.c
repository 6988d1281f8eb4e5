#include "node/http/client.h"

#include <errno.h>
#include <llhttp.h>
#include <netdb.h>
#include <unistd.h>

#include "base/file.h"
#include "base/tls_session.h"
#include "base/units.h"

enum { READ_SIZE = 64 * 1024 };

struct channel {
    int fd;
    int64_t timeout_ms;
    struct tls_session *tls; /* NULL for plain HTTP */
    struct buf sealed;       /* what `tls` has for the server */
    bool ended;
    char bytes[READ_SIZE], plain[READ_SIZE + TLS_RECORD_MAX];
};

struct reader {
    struct http_response *response;
    struct buf header_name;
};

static int on_header_name(llhttp_t *llhttp, const char *at, size_t len)
{
    struct reader *reader = llhttp->data;
    buf_add(&reader->header_name, (struct str){at, len});
    return 0;
}

static int on_header_value(llhttp_t *llhttp, const char *at, size_t len)
{
    struct reader *reader = llhttp->data;
    if (str_equal_fold(buf_str(&reader->header_name), STR("etag")))
        buf_add(&reader->response->etag, (struct str){at, len});
    return 0;
}

static int on_header_end(llhttp_t *llhttp)
{
    struct reader *reader = llhttp->data;
    reader->header_name.len = 0;
    return 0;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
    struct reader *reader = llhttp->data;
    buf_add(&reader->response->body, (struct str){at, len});
    return 0;
}

static int on_message_end(llhttp_t *llhttp)
{
    struct reader *reader = llhttp->data;
    reader->response->status = llhttp->status_code;
    return HPE_PAUSED;
}

/* Explains errno, which a socket's timeout sets to one of these two. */
static bool explain(int64_t timeout_ms, struct error *error)
{
    if (errno == EAGAIN || errno == EINPROGRESS)
        return error_set(error, "no answer within %s", units_format_duration(timeout_ms).text);
    return error_set(error, "%s", strerror(errno));
}

/* A server that refuses a request stops reading it, and its reply says more than errno. */
static bool send_bytes(struct channel *channel, struct str bytes, struct error *error)
{
    return file_write_all(channel->fd, bytes) || errno != EAGAIN ||
           explain(channel->timeout_ms, error);
}

static bool send_sealed(struct channel *channel, struct error *error)
{
    bool ok = send_bytes(channel, buf_str(&channel->sealed), error);
    channel->sealed.len = 0;
    return ok;
}

/* Reads once. With TLS that may yield nothing, though the channel has not ended. */
static bool receive(struct channel *channel, struct str *bytes, struct error *error)
{
    ssize_t count = read(channel->fd, channel->bytes, sizeof channel->bytes);
    if (count < 0)
        return explain(channel->timeout_ms, error);
    channel->ended = !count;
    *bytes = (struct str){channel->bytes, (size_t)count};
    if (!channel->tls)
        return true;
    *bytes = (struct str){channel->plain, tls_session_read(channel->tls, *bytes, channel->plain)};
    return tls_session_state(channel->tls) != TLS_FAILED ||
           error_set(error, "TLS failed: %s", tls_session_failure(channel->tls));
}

static bool send_request(struct channel *channel, struct str request, struct error *error)
{
    if (!channel->tls)
        return send_bytes(channel, request, error);
    while (tls_session_state(channel->tls) == TLS_HANDSHAKING) {
        struct str nothing;
        if (!send_sealed(channel, error) || !receive(channel, &nothing, error))
            return false;
        if (channel->ended)
            return error_set(error, "the connection closed during the TLS handshake");
    }
    tls_session_write(channel->tls, request);
    return send_sealed(channel, error);
}

static bool read_response(struct channel *channel, struct reader *reader, struct error *error)
{
    static const llhttp_settings_t settings = {
        .on_header_field = on_header_name,
        .on_header_value = on_header_value,
        .on_header_value_complete = on_header_end,
        .on_body = on_body,
        .on_message_complete = on_message_end,
    };
    llhttp_t llhttp;
    llhttp_init(&llhttp, HTTP_RESPONSE, &settings);
    llhttp.data = reader;

    for (size_t total = 0; total <= HTTP_RESPONSE_MAX;) {
        struct str bytes = {0};
        if (!receive(channel, &bytes, error))
            return false;
        llhttp_errno_t status = channel->ended ? llhttp_finish(&llhttp)
                                               : llhttp_execute(&llhttp, bytes.data, bytes.len);
        if (reader->response->status)
            return true;
        if (channel->ended)
            return error_set(error, "the connection closed before the whole reply came");
        if (status != HPE_OK)
            return error_set(error, "the reply is not HTTP");
        total += bytes.len;
    }
    return error_set(error, "the reply is larger than %d bytes", HTTP_RESPONSE_MAX);
}

/* Tries each address: "localhost" has two, and a node listens on one. Returns -1 on failure. */
static int connect_to(const struct endpoint *server, int64_t timeout_ms, struct error *error)
{
    struct addrinfo *found;
    int status = getaddrinfo(server->host, server->port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status) {
        error_set(error, "%s", gai_strerror(status));
        return -1;
    }

    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    int fd = -1;
    for (const struct addrinfo *address = found; address && fd < 0; address = address->ai_next) {
        fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
            connect(fd, address->ai_addr, address->ai_addrlen) < 0) {
            explain(timeout_ms, error);
            if (fd >= 0)
                close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    return fd;
}

bool http_exchange(const struct http_origin *server, struct str request, int64_t timeout_ms,
                   struct http_response *response, struct error *error)
{
    struct channel channel = {.fd = connect_to(&server->endpoint, timeout_ms, error),
                              .timeout_ms = timeout_ms};
    if (channel.fd < 0)
        return error_wrap(error, "cannot reach %s", endpoint_format(&server->endpoint).text);
    if (server->tls)
        channel.tls = tls_session_connect(server->tls, server->tls_name, &channel.sealed);

    struct reader reader = {.response = response};
    bool sent = send_request(&channel, request, error);
    response->handshake_failed =
        !sent && channel.tls && tls_session_state(channel.tls) == TLS_FAILED;
    bool ok = sent && read_response(&channel, &reader, error);
    buf_free(&reader.header_name);
    tls_session_free(channel.tls);
    buf_free(&channel.sealed);
    close(channel.fd);
    return ok || error_wrap(error, "%s", endpoint_format(&server->endpoint).text);
}

void http_response_free(struct http_response *response)
{
    buf_free(&response->etag);
    buf_free(&response->body);
}

#include "node/http/client.h"

#include <errno.h>
#include <llhttp.h>
#include <netdb.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"

enum { READ_SIZE = 64 * 1024 };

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

static bool read_response(int fd, int64_t timeout_ms, struct reader *reader, struct error *error)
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

    char bytes[READ_SIZE];
    for (size_t total = 0; total <= HTTP_RESPONSE_MAX;) {
        ssize_t count = read(fd, bytes, sizeof bytes);
        if (count < 0)
            return explain(timeout_ms, error);
        llhttp_errno_t status =
            count ? llhttp_execute(&llhttp, bytes, (size_t)count) : llhttp_finish(&llhttp);
        if (reader->response->status)
            return true;
        if (!count)
            return error_set(error, "the connection closed before the whole reply came");
        if (status != HPE_OK)
            return error_set(error, "the reply is not HTTP");
        total += (size_t)count;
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

bool http_exchange(const struct endpoint *server, struct str request, int64_t timeout_ms,
                   struct http_response *response, struct error *error)
{
    int fd = connect_to(server, timeout_ms, error);
    if (fd < 0)
        return error_wrap(error, "cannot reach %s", endpoint_format(server).text);

    /* A server that refuses a request stops reading it, and its reply says more than errno. */
    struct reader reader = {.response = response};
    bool ok = file_write_all(fd, request) || errno != EAGAIN
                  ? read_response(fd, timeout_ms, &reader, error)
                  : explain(timeout_ms, error);
    buf_free(&reader.header_name);
    close(fd);
    return ok || error_wrap(error, "%s", endpoint_format(server).text);
}

void http_response_free(struct http_response *response)
{
    buf_free(&response->etag);
    buf_free(&response->body);
}

#include "node/http/reply.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/units.h"
#include "node/http/connection.h"
#include "node/http/json.h"

#define STATUS(code, text)                                                                         \
    [code] = {text, "HTTP/1.1 " #code " " text "\r\n", sizeof "HTTP/1.1 000 " text "\r\n" - 1}

static const struct status {
    const char *title;
    const char *line;
    size_t line_len;
} statuses[HTTP_STATUS_LIMIT] = {
    STATUS(200, "OK"),
    STATUS(201, "Created"),
    STATUS(202, "Accepted"),
    STATUS(204, "No Content"),
    STATUS(308, "Permanent Redirect"),
    STATUS(400, "Bad Request"),
    STATUS(401, "Unauthorized"),
    STATUS(403, "Forbidden"),
    STATUS(404, "Not Found"),
    STATUS(405, "Method Not Allowed"),
    STATUS(408, "Request Timeout"),
    STATUS(409, "Conflict"),
    STATUS(412, "Precondition Failed"),
    STATUS(413, "Content Too Large"),
    STATUS(414, "URI Too Long"),
    STATUS(422, "Unprocessable Content"),
    STATUS(429, "Too Many Requests"),
    STATUS(431, "Request Header Fields Too Large"),
    STATUS(500, "Internal Server Error"),
    STATUS(501, "Not Implemented"),
    STATUS(502, "Bad Gateway"),
    STATUS(503, "Service Unavailable"),
    STATUS(504, "Gateway Timeout"),
    STATUS(505, "HTTP Version Not Supported"),
};

bool http_status_is_known(int status)
{
    return status > 0 && status < HTTP_STATUS_LIMIT && statuses[status].line;
}

static const struct status *look_up(int status)
{
    assert(http_status_is_known(status));
    return &statuses[status];
}

/* Spelled once a second. The loop's clock, which costs nothing to read, says when. */
static struct str date_header(uint64_t loop_ms)
{
    static char line[sizeof "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n"];
    static uint64_t stale_ms;
    if (loop_ms >= stale_ms) {
        int64_t now_ms = clock_wall_ms();
        struct tm utc;
        gmtime_r(&(time_t){now_ms / MS_PER_SECOND}, &utc);
        (void)strftime(line, sizeof line, "Date: %a, %d %b %Y %T GMT\r\n", &utc);
        stale_ms = loop_ms + (uint64_t)(MS_PER_SECOND - now_ms % MS_PER_SECOND);
    }
    return (struct str){line, sizeof line - 1};
}

struct buf *http_reply_begin(struct http_reply *reply, int status)
{
    struct connection *connection = reply->connection;
    struct buf *out = connection_begin_reply(reply);
    const struct status *known = look_up(status);
    connection->server->replies[status]++;
    buf_add(out, (struct str){known->line, known->line_len});
    buf_add(out, date_header(guest_now_ms(&connection->guest)));
    buf_add(out, STR("Cache-Control: no-store\r\n"));
    if (reply->manner.last)
        buf_add(out, STR("Connection: close\r\n"));
    else if (reply->manner.version_1_0)
        buf_add(out, STR("Connection: keep-alive\r\n"));
    reply->has_body = status != 204;
    return out;
}

void http_reply_end(struct http_reply *reply, struct str content_type, struct str body)
{
    struct buf *out = reply->out;
    if (body.len) {
        buf_add(out, STR("Content-Type: "));
        buf_add(out, content_type);
        buf_add(out, STR("\r\n"));
    }
    if (reply->has_body) {
        buf_add(out, STR("Content-Length: "));
        buf_add_decimal(out, body.len);
        buf_add(out, STR("\r\n"));
    }
    buf_add(out, STR("\r\n"));
    if (reply->has_body && !reply->manner.head_only)
        buf_add(out, body);
    connection_end_reply(reply);
}

void http_reply_json_with(struct http_reply *reply, int status, struct str headers, json_t *body)
{
    struct buf text = {0};
    if (body) {
        http_json_add(&text, body);
        buf_add_char(&text, '\n');
        json_decref(body);
    }
    buf_add(http_reply_begin(reply, status), headers);
    http_reply_end(reply, status < 400 ? STR("application/json") : STR("application/problem+json"),
                   buf_str(&text));
    buf_free(&text);
}

void http_reply_json(struct http_reply *reply, int status, json_t *body)
{
    http_reply_json_with(reply, status, STR(""), body);
}

json_t *http_problem(int status, const struct error *error)
{
    return json_pack("{s:s, s:i, s:o, s:o*}", "title", look_up(status)->title, "status", status,
                     "detail", http_json_text(error->message), "field",
                     error->field[0] ? http_json_text(error->field) : NULL);
}

void http_reply_problem(struct http_reply *reply, int status, const struct error *error)
{
    struct str headers = status == 401   ? STR("WWW-Authenticate: Bearer\r\n")
                         : status == 503 ? STR("Retry-After: 1\r\n")
                                         : STR("");
    http_reply_json_with(reply, status, headers, http_problem(status, error));
}

void http_reply_fail(struct http_reply *reply, int status, const char *format, ...)
{
    struct error error = {0};
    va_list args;
    va_start(args, format);
    (void)vsnprintf(error.message, sizeof error.message, format, args);
    va_end(args);
    http_reply_problem(reply, status, &error);
}

#include "node/http/parser.h"

enum { TLS_HANDSHAKE = 0x16 };

static struct http_parser *parser_of(llhttp_t *llhttp)
{
    return CONTAINER_OF(llhttp, struct http_parser, llhttp);
}

static int refuse(struct http_parser *parser, int status)
{
    parser->progress.refusal = status;
    return -1;
}

/* llhttp delivers in pieces whatever straddles two reads. */
static void extend(const struct http_parser *parser, struct http_span *span, const char *at,
                   size_t len)
{
    uint32_t start = (uint32_t)(at - parser->base);
    if (span->start == span->end)
        span->start = start;
    span->end = start + (uint32_t)len;
}

static struct str text_of(const struct http_parser *parser, struct http_span span)
{
    return (struct str){parser->base + span.start, span.end - span.start};
}

static int on_target(llhttp_t *llhttp, const char *at, size_t len)
{
    struct http_parser *parser = parser_of(llhttp);
    struct http_span *target = &parser->progress.target;
    extend(parser, target, at, len);
    return target->end - target->start > HTTP_TARGET_MAX ? refuse(parser, 414) : 0;
}

static int on_header_name(llhttp_t *llhttp, const char *at, size_t len)
{
    struct http_parser *parser = parser_of(llhttp);
    size_t *count = &parser->progress.header_count;
    if (parser->progress.has_head)
        return 0; /* a trailer */
    if (!*count || parser->base + parser->headers[*count - 1].name.end != at) {
        if (*count == HTTP_HEADERS_MAX)
            return refuse(parser, 431);
        parser->headers[(*count)++] = (struct http_span_pair){0};
    }
    extend(parser, &parser->headers[*count - 1].name, at, len);
    return 0;
}

static int on_header_value(llhttp_t *llhttp, const char *at, size_t len)
{
    struct http_parser *parser = parser_of(llhttp);
    size_t count = parser->progress.header_count;
    if (parser->progress.has_head || !count)
        return 0;
    struct http_span *value = &parser->headers[count - 1].value;
    extend(parser, value, at, len);
    if (value->end > HTTP_HEAD_MAX)
        return refuse(parser, 431);
    while (value->end > value->start &&
           (parser->base[value->end - 1] == ' ' || parser->base[value->end - 1] == '\t'))
        value->end--;
    return 0;
}

static int on_head_end(llhttp_t *llhttp)
{
    struct http_parser *parser = parser_of(llhttp);
    parser->progress.has_head = true;
    llhttp->upgrade = 0; /* an offer of another protocol is declined by ignoring it */
    if (llhttp->http_major != 1)
        return refuse(parser, 505);
    return llhttp->content_length > parser->body_max ? refuse(parser, 413) : 0;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
    struct http_parser *parser = parser_of(llhttp);
    if (!(llhttp->flags & F_CHUNKED))
        extend(parser, &parser->progress.body, at, len);
    else if (parser->chunks.len + len <= parser->body_max)
        buf_add(&parser->chunks, (struct str){at, len});
    else
        return refuse(parser, 413);
    return 0;
}

static int on_message_end(llhttp_t *llhttp)
{
    parser_of(llhttp)->progress.manner = (struct http_manner){
        .head_only = llhttp->method == HTTP_HEAD,
        .last = !llhttp_should_keep_alive(llhttp),
        .version_1_0 = llhttp->http_minor == 0,
    };
    return HPE_PAUSED;
}

void http_parser_init(struct http_parser *parser, size_t body_max)
{
    static const llhttp_settings_t settings = {
        .on_url = on_target,
        .on_header_field = on_header_name,
        .on_header_value = on_header_value,
        .on_headers_complete = on_head_end,
        .on_body = on_body,
        .on_message_complete = on_message_end,
    };
    *parser = (struct http_parser){.body_max = body_max};
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
}

void http_parser_free(struct http_parser *parser)
{
    buf_free(&parser->chunks);
}

void http_parser_next(struct http_parser *parser)
{
    if (parser->chunks.data)
        buf_free(&parser->chunks);
    parser->progress = (struct http_progress){0};
    llhttp_resume(&parser->llhttp);
}

static enum http_method method_of(const llhttp_t *llhttp)
{
    switch (llhttp->method) {
    case HTTP_GET:
    case HTTP_HEAD:
        return METHOD_GET;
    case HTTP_POST:
        return METHOD_POST;
    case HTTP_PUT:
        return METHOD_PUT;
    case HTTP_DELETE:
        return METHOD_DELETE;
    default:
        return METHOD_OTHER;
    }
}

/* A proxy may put "http://HOST" before the path. */
static struct str without_origin(struct str path)
{
    for (int slashes = 0; path.len; path = str_skip(path, 1))
        if (path.data[0] == '/' && ++slashes == 3)
            break;
    return path;
}

static void fill_message(const struct http_parser *parser, struct http_message *message)
{
    const struct http_progress *progress = &parser->progress;
    for (size_t i = 0; i < progress->header_count; i++) {
        message->headers[i].name = text_of(parser, parser->headers[i].name);
        message->headers[i].value = text_of(parser, parser->headers[i].value);
    }
    struct str query = text_of(parser, progress->target);
    struct str path = str_split(&query, '?');
    message->manner = progress->manner;
    message->request = (struct http_request){
        .method = method_of(&parser->llhttp),
        .path = path.len && path.data[0] != '/' ? without_origin(path) : path,
        .query = query,
        .body = parser->chunks.len ? buf_str(&parser->chunks) : text_of(parser, progress->body),
        .headers = message->headers,
        .header_count = progress->header_count,
    };
}

static enum parse_result fail(const struct http_parser *parser, struct http_message *message,
                              struct error *error)
{
    bool is_http2 = llhttp_get_errno(&parser->llhttp) == HPE_PAUSED_H2_UPGRADE;
    message->status = is_http2 ? 505 : parser->progress.refusal;
    switch (message->status) {
    case 413:
        error_set(error, "the body is larger than %zu bytes", parser->body_max);
        break;
    case 414:
        error_set(error, "the path and query are longer than %d bytes", HTTP_TARGET_MAX);
        break;
    case 431:
        error_set(error, "a request may have %d headers and %d bytes before its body",
                  HTTP_HEADERS_MAX, HTTP_HEAD_MAX);
        break;
    case 505:
        error_set(error, "this port speaks HTTP/1.1 and HTTP/1.0");
        break;
    default:
        message->status = 400;
        if (parser->base[0] == TLS_HANDSHAKE)
            error_set(error, "this port speaks plain HTTP, not TLS");
        else
            error_set(error, "malformed HTTP: %s", llhttp_get_error_reason(&parser->llhttp));
    }
    return PARSE_FAILED;
}

static enum parse_result wait_for_more(struct http_parser *parser, struct http_message *message,
                                       struct error *error)
{
    /* Chunk sizes, extensions and trailers are input too, and may take as much as the body. */
    struct http_progress *progress = &parser->progress;
    if (progress->parsed > HTTP_HEAD_MAX + (progress->has_head ? 2 * parser->body_max : 0)) {
        refuse(parser, progress->has_head ? 413 : 431);
        return fail(parser, message, error);
    }
    if (!progress->has_head || progress->checked_expect || parser->llhttp.http_minor == 0)
        return PARSE_SHORT;

    progress->checked_expect = true;
    fill_message(parser, message);
    struct str expect = http_header(&message->request, STR("expect"));
    return str_equal_fold(expect, STR("100-continue")) ? PARSE_EXPECTING : PARSE_SHORT;
}

enum parse_result http_parser_read(struct http_parser *parser, struct str *input,
                                   struct http_message *message, struct error *error)
{
    /* Some clients send an empty line after a body. It does not begin a request. */
    size_t parsed = parser->progress.parsed;
    while (!parsed && input->len && (input->data[0] == '\r' || input->data[0] == '\n'))
        *input = str_skip(*input, 1);
    if (input->len == parsed)
        return PARSE_SHORT;

    parser->base = input->data;
    switch (llhttp_execute(&parser->llhttp, input->data + parsed, input->len - parsed)) {
    case HPE_OK:
        parser->progress.parsed = input->len;
        return wait_for_more(parser, message, error);
    case HPE_PAUSED:
        fill_message(parser, message);
        *input = str_skip(*input, (size_t)(llhttp_get_error_pos(&parser->llhttp) - input->data));
        return PARSE_DONE;
    default:
        return fail(parser, message, error);
    }
}

/* Cuts HTTP/1 requests out of a connection's input, by llhttp.
 *
 * Of an unfinished request it keeps only offsets, so the input may move between calls, and a
 * finished one points into the input: nothing is copied but the pieces of a chunked body. */
#pragma once

#include <llhttp.h>

#include "node/http/request.h"

/* How the answer to a request must be sent. */
struct http_manner {
    bool head_only;
    bool last;        /* the connection ends after it */
    bool version_1_0; /* so keeping the connection has to be announced */
};

struct http_message {
    struct http_request request;
    struct http_manner manner;
    struct http_field headers[HTTP_HEADERS_MAX];
    int status; /* with which to refuse it, after PARSE_FAILED */
};

struct http_span {
    uint32_t start, end;
};

struct http_parser {
    llhttp_t llhttp;
    size_t body_max;
    const char *base; /* the request's first byte, during a call */
    struct buf chunks;
    struct http_progress {
        size_t parsed;
        bool has_head, checked_expect;
        int refusal;
        struct http_manner manner;
        struct http_span target, body;
        size_t header_count;
    } progress;
    struct http_span_pair {
        struct http_span name, value;
    } headers[HTTP_HEADERS_MAX];
};

void http_parser_init(struct http_parser *parser, size_t body_max);
void http_parser_free(struct http_parser *parser);

enum parse_result {
    PARSE_DONE,      /* `message` is filled in, and the request is removed from the input */
    PARSE_SHORT,     /* call again with the same input and more */
    PARSE_EXPECTING, /* the same, but the caller waits for "100 Continue" before it sends more */
    PARSE_FAILED,    /* for good: nothing after it can be trusted */
};

/* `*input` starts at the request's first byte. The message lasts as long as the input does, and
 * until http_parser_next(). */
enum parse_result http_parser_read(struct http_parser *parser, struct str *input,
                                   struct http_message *message, struct error *error);
/* Call after each PARSE_DONE. */
void http_parser_next(struct http_parser *parser);

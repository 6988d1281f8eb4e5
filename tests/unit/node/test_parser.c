#include "tests/unit/unit.h"

#include "base/mem.h"
#include "base/rng.h"
#include "node/http/parser.h"

enum { BODY_MAX = 64 };

static const char requests[] =
    "GET /a?x=1 HTTP/1.1\r\nHost: h\r\nEmpty:\r\nPadded: \t two words \t \r\n\r\n"
    "POST /b HTTP/1.1\r\nContent-Length: 5\r\n\r\nhello\r\n"
    "PUT http://h:1/c? HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    "2\r\nwo\r\n3;e\r\nrld\r\n0\r\nTrailer: t\r\n\r\n"
    "HEAD /d HTTP/1.0\r\n\r\n";

static const char transcript[] = "0 /a ?x=1 [Host=h] [Empty=] [Padded=two words] <>\n"
                                 "1 /b ? [Content-Length=5] <hello>\n"
                                 "2 /c ? [Transfer-Encoding=chunked] <world>\n"
                                 "0 /d ? <> head last\n";

static void transcribe(struct buf *out, const struct http_message *message)
{
    const struct http_request *request = &message->request;
    buf_printf(out, "%d %.*s ?%.*s", request->method, STR_ARG(request->path),
               STR_ARG(request->query));
    for (size_t i = 0; i < request->header_count; i++)
        buf_printf(out, " [%.*s=%.*s]", STR_ARG(request->headers[i].name),
                   STR_ARG(request->headers[i].value));
    buf_printf(out, " <%.*s>%s%s\n", STR_ARG(request->body),
               message->manner.head_only ? " head" : "", message->manner.last ? " last" : "");
}

/* Delivers `text` in random pieces. The input moves to a block of its exact size each time, so that
 * the sanitizer catches a pointer that was kept, or a read past the end. */
static void parse_in_pieces(struct buf *out, struct str text, struct rng *rng, size_t piece_max)
{
    struct http_parser parser;
    http_parser_init(&parser, BODY_MAX);
    enum parse_result result = PARSE_SHORT;
    for (size_t start = 0, end = 0; end < text.len && result != PARSE_FAILED;) {
        size_t piece = 1 + rng_below(rng, piece_max);
        end = MIN(end + piece, text.len);
        char *block = memcpy(mem_alloc(end - start), text.data + start, end - start);
        struct str input = {block, end - start};
        struct http_message message;
        struct error error;
        while ((result = http_parser_read(&parser, &input, &message, &error)) == PARSE_DONE) {
            transcribe(out, &message);
            http_parser_next(&parser);
        }
        if (result == PARSE_FAILED)
            buf_printf(out, "refused with %d\n", message.status);
        start = end - input.len;
        free(block);
    }
    http_parser_free(&parser);
    buf_add_char(out, '\0');
}

TEST(requests_are_the_same_however_they_are_cut)
{
    struct rng rng = {1};
    for (size_t round = 0; round < 2000; round++) {
        struct buf out = {0};
        parse_in_pieces(&out, str_from(requests), &rng, 1 + round % sizeof requests);
        assert_string_equal(out.data, transcript);
        buf_free(&out);
    }
}

TEST(damage_leaves_earlier_requests_as_they_were)
{
    struct rng rng = {2};
    size_t first_len = (size_t)(strstr(requests, "POST") - requests);
    size_t refusals = 0;
    for (size_t round = 0; round < 20000; round++) {
        char damaged[sizeof requests];
        memcpy(damaged, requests, sizeof damaged);
        for (size_t hits = 0; hits <= round % 3; hits++)
            damaged[first_len + rng_below(&rng, sizeof damaged - first_len)] = (char)rng_next(&rng);

        struct buf out = {0};
        parse_in_pieces(&out, (struct str){damaged, sizeof damaged - 1}, &rng, 100);
        assert_memory_equal(out.data, transcript, strcspn(transcript, "\n"));
        refusals += strstr(out.data, "refused") != NULL;
        buf_free(&out);
    }
    assert_in_range(refusals, 1, 19999);
}

TEST(a_body_may_be_as_large_as_the_cap_and_no_larger)
{
    for (int size = BODY_MAX; size <= BODY_MAX + 1; size++) {
        struct buf texts[2] = {0};
        buf_printf(&texts[0], "PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%*s", size, size, "");
        buf_printf(&texts[1],
                   "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                   "1\r\n \r\n%x\r\n%*s\r\n0\r\n\r\n",
                   (unsigned)size - 1, size - 1, "");
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            struct buf out = {0};
            parse_in_pieces(&out, buf_str(&texts[i]), &(struct rng){3}, 10);
            assert_non_null(strstr(out.data, size > BODY_MAX ? "refused with 413" : "   >\n"));
            buf_free(&out);
            buf_free(&texts[i]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_are_the_same_however_they_are_cut),
        cmocka_unit_test(damage_leaves_earlier_requests_as_they_were),
        cmocka_unit_test(a_body_may_be_as_large_as_the_cap_and_no_larger),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

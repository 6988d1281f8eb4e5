#include <signal.h>
#include <unistd.h>

#include "base/stream.h"
#include "tests/unit/unit.h"

enum { MORE_THAN_A_SOCKET_TAKES = 4 * 1024 * 1024 };

struct end {
    struct stream stream;
    struct buf received;
    int ended; /* the status */
    int drains, closes;
};

static uv_loop_t loop;
static struct end near, far;

static struct end *end_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct end, stream);
}

static void on_received(struct stream *stream, struct str bytes)
{
    buf_add(&end_of(stream)->received, bytes);
}

static void on_ended(struct stream *stream, int status)
{
    end_of(stream)->ended = status;
}

static void on_drained(struct stream *stream)
{
    end_of(stream)->drains++;
    stream_flush(stream);
}

static void on_closed(struct stream *stream)
{
    end_of(stream)->closes++;
}

static void open_end(struct end *end, int fd)
{
    static const struct stream_hooks hooks = {on_received, on_ended, on_drained, on_closed};
    *end = (struct end){0};
    stream_init(&end->stream, &loop, &hooks);
    /* A Unix socket stands in for TCP, and has no Nagle algorithm to turn off. */
    uv_tcp_nodelay(&end->stream.tcp, 0);
    assert_int_equal(uv_tcp_open(&end->stream.tcp, fd), 0);
}

static void open_pair(void)
{
    int fds[2];
    signal(SIGPIPE, SIG_IGN);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    uv_loop_init(&loop);
    open_end(&near, fds[0]);
    open_end(&far, fds[1]);
}

static void close_pair(void)
{
    stream_close(&near.stream);
    stream_close(&far.stream);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(near.closes, 1);
    assert_int_equal(far.closes, 1);
    assert_int_equal(uv_loop_close(&loop), 0);
    buf_free(&near.received);
    buf_free(&far.received);
}

static void settle(void)
{
    for (int turn = 0; turn < 1000; turn++)
        uv_run(&loop, UV_RUN_NOWAIT);
}

static void send_too_much(void)
{
    buf_printf(&near.stream.out, "%*s", MORE_THAN_A_SOCKET_TAKES, "first");
    stream_flush(&near.stream);
}

TEST(output_that_must_wait_arrives_whole_and_in_order)
{
    open_pair();
    send_too_much();
    buf_add(&near.stream.out, STR("second"));
    stream_flush(&near.stream);
    settle();
    assert_int_equal(near.drains, 0);
    assert_true(stream_unsent(&near.stream) > 0);

    stream_set_reading(&far.stream, true);
    settle();
    assert_int_equal(near.drains, 1);
    assert_int_equal(stream_unsent(&near.stream), 0);
    struct str tail = str_skip(buf_str(&far.received), MORE_THAN_A_SOCKET_TAKES - 5);
    assert_true(str_equal(tail, STR("firstsecond")));
    close_pair();
}

TEST(writing_works_after_the_peer_has_finished_sending)
{
    open_pair();
    stream_set_reading(&near.stream, true);
    stream_set_reading(&far.stream, true);
    uv_shutdown_t request;
    uv_shutdown(&request, (uv_stream_t *)&far.stream.tcp, NULL);
    settle();
    assert_int_equal(near.ended, UV_EOF);

    buf_add(&near.stream.out, STR("reply"));
    stream_flush(&near.stream);
    settle();
    assert_true(str_equal(buf_str(&far.received), STR("reply")));
    close_pair();
}

TEST(a_failed_write_is_reported_from_the_loop)
{
    open_pair();
    stream_close(&far.stream);
    buf_add(&near.stream.out, STR("lost"));
    stream_flush(&near.stream);
    assert_int_equal(near.ended, 0);
    settle();
    assert_int_equal(near.ended, UV_EPIPE);
    close_pair();
}

TEST(closing_during_a_write_calls_no_other_hook)
{
    open_pair();
    send_too_much();
    stream_close(&near.stream);
    close_pair();
    assert_int_equal(near.ended, 0);
    assert_int_equal(near.drains, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_that_must_wait_arrives_whole_and_in_order),
        cmocka_unit_test(writing_works_after_the_peer_has_finished_sending),
        cmocka_unit_test(a_failed_write_is_reported_from_the_loop),
        cmocka_unit_test(closing_during_a_write_calls_no_other_hook),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

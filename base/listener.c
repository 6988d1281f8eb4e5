#include "base/listener.h"

#include "base/mem.h"

enum {
    LISTEN_BACKLOG = 4096,
    SWEEP_INTERVAL_MAX_MS = 1000,
    SWEEP_INTERVAL_MIN_MS = 10,
    LINGER_MS = 1000,
    DISPLACEABLE_AFTER_MS = 1000,
    PASSED_OVER_MAX = 1024,
};

const char *drop_cause_name(enum drop_cause cause)
{
    static const char *const names[] = {"idle",   "slow_sender", "slow_reader", "full",
                                        "memory", "tls",         "protocol"};
    _Static_assert(COUNT_OF(names) == DROP_COUNT, "a name for each");
    return names[cause];
}

void listener_hold(struct listener *listener)
{
    listener->references++;
}

void listener_release(struct listener *listener)
{
    if (!--listener->references)
        listener->protocol->released(listener);
}

void guest_mark_dirty(struct guest *guest)
{
    if (list_is_empty(&guest->dirty_link) && !stream_is_closing(&guest->stream))
        list_push(&guest->listener->dirty, &guest->dirty_link);
}

static void move_to_back(struct guest *guest)
{
    list_remove(&guest->link);
    list_push(&guest->listener->guests, &guest->link);
}

void guest_touch(struct guest *guest)
{
    guest->active_ms = guest_now_ms(guest);
    move_to_back(guest);
    guest_mark_dirty(guest);
}

void guest_set_buffered(struct guest *guest, size_t size)
{
    guest->listener->buffered += size - guest->buffered;
    guest->buffered = size;
}

void guest_send(struct guest *guest)
{
    if (guest->stream.out.len && !guest->stream.writing.len)
        guest->active_ms = guest_now_ms(guest);
    stream_flush(&guest->stream);
}

void guest_linger(struct guest *guest)
{
    guest->lingering = true;
    guest->active_ms = guest_now_ms(guest);
    if (!stream_shutdown(&guest->stream))
        guest_close(guest);
}

void guest_close(struct guest *guest)
{
    guest->listener->connections--;
    list_remove(&guest->link);
    list_remove(&guest->dirty_link);
    stream_close(&guest->stream);
    guest->listener->protocol->closing(guest);
    guest_set_buffered(guest, 0);
}

void guest_drop(struct guest *guest, enum drop_cause cause)
{
    guest->listener->drops[cause]++;
    guest_close(guest);
}

static struct guest *guest_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct guest, stream);
}

static void on_received(struct stream *stream, struct str bytes)
{
    struct guest *guest = guest_of(stream);
    if (!guest->lingering)
        guest->listener->protocol->received(guest, bytes);
}

static void on_ended(struct stream *stream, int status)
{
    struct guest *guest = guest_of(stream);
    const struct protocol *protocol = guest->listener->protocol;
    if (status == STREAM_TLS_ABSENT || status == STREAM_TLS_FAILED)
        guest->listener->drops[DROP_TLS]++;
    if (guest->lingering || !protocol->survives || !protocol->survives(guest, status))
        guest_close(guest);
}

static void on_drained(struct stream *stream)
{
    guest_touch(guest_of(stream));
}

static void on_closed(struct stream *stream)
{
    struct listener *listener = guest_of(stream)->listener;
    listener->protocol->closed(guest_of(stream));
    listener_release(listener);
}

/* Takes the connection that waits on the listener. NULL if it has gone. */
static struct guest *admit(struct listener *listener)
{
    static const struct stream_hooks hooks = {on_received, on_ended, on_drained, on_closed};
    struct guest *guest = mem_alloc(listener->guest_size);
    guest->listener = listener;
    listener_hold(listener);
    listener->connections++;
    listener->accepted++;
    list_push(&listener->guests, &guest->link);
    list_init(&guest->dirty_link);
    stream_init(&guest->stream, listener->tcp.loop, &hooks);
    guest->active_ms = guest_now_ms(guest);

    int status = uv_accept((uv_stream_t *)&listener->tcp, (uv_stream_t *)&guest->stream.tcp);
    listener->protocol->opened(guest);
    if (status < 0) {
        guest_close(guest);
        return NULL;
    }
    if (listener->options.tls)
        stream_accept_tls(&guest->stream, listener->options.tls, listener->protocol->alpn);
    stream_set_reading(&guest->stream, true);
    return guest;
}

/* A busy guest is not idle, however long it has been silent. A few of them go to the back at each
 * call, so that waiting checks do not shield the idle guests behind them. NULL if all were busy. */
static struct guest *find_longest_idle(struct listener *listener)
{
    for (int passed = 0; passed < PASSED_OVER_MAX; passed++) {
        struct guest *first = CONTAINER_OF(listener->guests.next, struct guest, link);
        if (!listener->protocol->is_busy(first))
            return first;
        move_to_back(first);
    }
    return NULL;
}

static void on_connection(uv_stream_t *tcp, int status)
{
    struct listener *listener = tcp->data;
    struct guest *newcomer = status == 0 ? admit(listener) : NULL;
    if (!newcomer || listener->connections <= listener->options.connections_max)
        return;

    struct guest *oldest = find_longest_idle(listener);
    if (oldest && newcomer->active_ms - oldest->active_ms >= DISPLACEABLE_AFTER_MS) {
        guest_drop(oldest, DROP_FULL);
        return;
    }
    /* Closed at once, so that a flood of connections holds no descriptors. */
    if (listener->protocol->turn_away)
        listener->protocol->turn_away(newcomer);
    guest_drop(newcomer, DROP_FULL);
}

static void enforce_timeouts(struct guest *guest)
{
    const struct listener *listener = guest->listener;
    int64_t quiet_ms = (int64_t)(guest_now_ms(guest) - guest->active_ms);
    bool is_late = quiet_ms >= listener->options.request_timeout_ms;

    if (stream_is_handshaking(&guest->stream)) {
        if (is_late || (listener->draining && quiet_ms >= LISTENER_GRACE_MS))
            guest_drop(guest, DROP_TLS);
    } else if (guest->stream.writing.len && is_late) {
        guest_drop(guest, DROP_SLOW_READER);
    } else if (!guest->lingering) {
        listener->protocol->sweep(guest, quiet_ms);
    } else if (quiet_ms >= (listener->draining ? LISTENER_GRACE_MS : LINGER_MS)) {
        guest_close(guest);
    }
}

/* One walk a second costs less than keeping a timer in order for each guest. */
static void on_sweep(uv_timer_t *sweeper)
{
    struct listener *listener = sweeper->data;
    LIST_EACH (link, &listener->guests)
        enforce_timeouts(CONTAINER_OF(link, struct guest, link));
}

static void start_sweeping(struct listener *listener, int64_t shortest_timeout_ms)
{
    uint64_t interval_ms =
        (uint64_t)MAX(SWEEP_INTERVAL_MIN_MS, MIN(shortest_timeout_ms / 4, SWEEP_INTERVAL_MAX_MS));
    uv_timer_start(&listener->sweeper, on_sweep, interval_ms, interval_ms);
}

static bool start_listening(struct listener *listener, struct error *error)
{
    const struct endpoint *wanted = &listener->options.endpoint;
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    if (!endpoint_resolve(wanted, &storage, error))
        return false;

    int status = uv_tcp_bind(&listener->tcp, address, 0);
    if (status == 0)
        status = uv_listen((uv_stream_t *)&listener->tcp, LISTEN_BACKLOG, on_connection);
    if (status == 0)
        status = uv_tcp_getsockname(&listener->tcp, address, &(int){sizeof storage});
    if (status < 0)
        return error_set(error, "cannot listen on %s: %s", endpoint_format(wanted).text,
                         uv_strerror(status));
    listener->address = endpoint_from_address(address);
    return true;
}

bool listener_open(struct listener *listener, uv_loop_t *loop,
                   const struct listener_options *options, const struct protocol *protocol,
                   size_t guest_size, struct error *error)
{
    listener->options = *options;
    listener->protocol = protocol;
    listener->guest_size = guest_size;
    list_init(&listener->guests);
    list_init(&listener->dirty);
    uv_tcp_init(loop, &listener->tcp);
    uv_timer_init(loop, &listener->sweeper);
    listener->tcp.data = listener->sweeper.data = listener;
    listener->references = 2;

    if (!start_listening(listener, error)) {
        listener_close(listener);
        return false;
    }
    start_sweeping(listener, MIN(options->idle_timeout_ms, options->request_timeout_ms));
    return true;
}

void listener_flush(struct listener *listener)
{
    for (struct list *link; (link = list_pop(&listener->dirty));) {
        struct guest *guest = CONTAINER_OF(link, struct guest, dirty_link);
        if (!guest->lingering)
            listener->protocol->flush(guest);
        if (listener->buffered > LISTENER_BUFFERED_MAX &&
            guest->buffered > listener->protocol->allowance)
            guest_drop(guest, DROP_MEMORY);
    }
}

static void on_handle_closed(uv_handle_t *handle)
{
    listener_release(handle->data);
}

void listener_drain(struct listener *listener)
{
    listener->draining = true;
    uv_close((uv_handle_t *)&listener->tcp, on_handle_closed);
    start_sweeping(listener, LISTENER_GRACE_MS);
    LIST_EACH (link, &listener->guests) {
        struct guest *guest = CONTAINER_OF(link, struct guest, link);
        if (listener->protocol->warn && !guest->lingering)
            listener->protocol->warn(guest);
    }
}

void listener_close(struct listener *listener)
{
    LIST_EACH (link, &listener->guests)
        guest_close(CONTAINER_OF(link, struct guest, link));
    if (!listener->draining)
        uv_close((uv_handle_t *)&listener->tcp, on_handle_closed);
    uv_close((uv_handle_t *)&listener->sweeper, on_handle_closed);
}

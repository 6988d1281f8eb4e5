#include "gossip/udp.h"

#include <netdb.h>
#include <sodium.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "gossip/advertise.h"
#include "gossip/seeds.h"

enum {
    SOCKET_BUFFER_SIZE = 1 << 20, /* the table of a full cluster arrives in one burst */
    COMPLAINT_GAP_MS = 60000,
};

struct gossip_udp {
    uv_udp_t socket;
    uv_timer_t timer;
    uv_prepare_t prepare;
    int open_handles;
    struct gossip *gossip;
    struct seeds *seeds;
    int64_t armed_ms; /* the deadline that the timer is set for */
    int64_t complained_ms;
    char packet[SEAL_PACKET_MAX + 1]; /* so that one that is too long shows it */
};

/* What the socket cannot take at once is lost, as the network might have lost it. */
static void transmit(void *context, const char *address, struct str packet)
{
    struct gossip_udp *udp = context;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_DGRAM};
    struct endpoint endpoint;
    struct error error;
    struct addrinfo *to;
    int status = UV_EINVAL;
    if (endpoint_parse(&endpoint, str_from(address), 0, &error) &&
        getaddrinfo(endpoint.host, endpoint.port, &hints, &to) == 0) {
        uv_buf_t bytes = uv_buf_init((char *)packet.data, (unsigned)packet.len);
        status = uv_udp_try_send(&udp->socket, &bytes, 1, to->ai_addr);
        freeaddrinfo(to);
    }
    if (status < 0 && status != UV_EAGAIN &&
        clock_now_ms() - udp->complained_ms >= COMPLAINT_GAP_MS) {
        udp->complained_ms = clock_now_ms();
        log_warn("cannot send gossip to %s: %s", address, uv_strerror(status));
    }
}

static void lend_buffer(uv_handle_t *socket, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct gossip_udp *udp = socket->data;
    *buffer = uv_buf_init(udp->packet, sizeof udp->packet);
}

static void on_packet(uv_udp_t *socket, ssize_t len, const uv_buf_t *buffer,
                      const struct sockaddr *from, unsigned flags)
{
    (void)flags;
    struct gossip_udp *udp = socket->data;
    if (len < 0 || !from)
        return;
    struct endpoint sender = endpoint_from_address(from);
    gossip_receive(udp->gossip, endpoint_format(&sender).text,
                   (struct str){buffer->base, (size_t)len}, clock_now_ms());
}

static void on_timer(uv_timer_t *timer)
{
    struct gossip_udp *udp = timer->data;
    udp->armed_ms = CLOCK_NEVER;
    gossip_tick(udp->gossip, clock_now_ms());
}

static void before_sleep(uv_prepare_t *prepare)
{
    struct gossip_udp *udp = prepare->data;
    int64_t deadline_ms = gossip_deadline_ms(udp->gossip);
    if (deadline_ms < udp->armed_ms) {
        udp->armed_ms = deadline_ms;
        int64_t wait_ms = deadline_ms - clock_now_ms();
        uv_timer_start(&udp->timer, on_timer, (uint64_t)MAX(wait_ms, 0), 0);
    }
}

static bool bind_socket(struct gossip_udp *udp, const char *text, struct sockaddr_storage *bound,
                        struct error *error)
{
    struct endpoint endpoint;
    if (!endpoint_parse(&endpoint, str_from(text), 0, error) ||
        !endpoint_resolve(&endpoint, bound, error))
        return error_wrap(error, "--gossip");
    int status = uv_udp_bind(&udp->socket, (struct sockaddr *)bound, 0);
    if (!status)
        status = uv_udp_getsockname(&udp->socket, (struct sockaddr *)bound, &(int){sizeof *bound});
    if (status)
        return error_set(error, "--gossip: cannot listen on %s: %s", text, uv_strerror(status));
    uv_recv_buffer_size((uv_handle_t *)&udp->socket, &(int){SOCKET_BUFFER_SIZE});
    uv_send_buffer_size((uv_handle_t *)&udp->socket, &(int){SOCKET_BUFFER_SIZE});
    return true;
}

static bool start(struct gossip_udp *udp, const struct gossip_udp_options *options,
                  struct error *error)
{
    if (!member_text_is_valid(str_from(options->name), GOSSIP_NAME_MAX))
        return error_set(error, "--name must be 1 to %d visible ASCII characters", GOSSIP_NAME_MAX);
    struct sockaddr_storage storage;
    const struct sockaddr *bound = (struct sockaddr *)&storage;
    struct endpoint advertised;
    if (!bind_socket(udp, options->bind, &storage, error) ||
        !advertise_address(bound, options->advertise, &advertised, error))
        return false;
    struct endpoint_text address = endpoint_format(&advertised);
    if (!member_text_is_valid(str_from(address.text), GOSSIP_ADDRESS_MAX))
        return error_set(error, "the gossip address %s is too long", address.text);

    struct gossip_options core = {options->name, address.text, options->keys, 0, transmit, udp};
    randombytes_buf(&core.seed, sizeof core.seed);
    udp->gossip = gossip_new(&core, clock_now_ms());

    udp->seeds = seeds_open(udp->socket.loop, options->join ? options->join : "",
                            address_port(bound), address_reach(bound), udp->gossip, error);
    return udp->seeds;
}

struct gossip_udp *gossip_udp_open(uv_loop_t *loop, const struct gossip_udp_options *options,
                                   struct error *error)
{
    struct gossip_udp *udp = mem_alloc(sizeof *udp);
    uv_udp_init(loop, &udp->socket);
    uv_timer_init(loop, &udp->timer);
    uv_prepare_init(loop, &udp->prepare);
    udp->socket.data = udp->timer.data = udp->prepare.data = udp;
    udp->open_handles = 3;
    udp->armed_ms = CLOCK_NEVER;
    if (!start(udp, options, error)) {
        gossip_udp_close(udp);
        return NULL;
    }
    uv_udp_recv_start(&udp->socket, lend_buffer, on_packet);
    uv_prepare_start(&udp->prepare, before_sleep);
    return udp;
}

struct gossip *gossip_udp_core(const struct gossip_udp *udp)
{
    return udp->gossip;
}

static void on_closed(uv_handle_t *handle)
{
    struct gossip_udp *udp = handle->data;
    if (--udp->open_handles == 0)
        free(udp);
}

void gossip_udp_close(struct gossip_udp *udp)
{
    if (udp->seeds)
        seeds_close(udp->seeds);
    if (udp->gossip)
        gossip_leave(udp->gossip);
    gossip_free(udp->gossip);
    uv_close((uv_handle_t *)&udp->socket, on_closed);
    uv_close((uv_handle_t *)&udp->timer, on_closed);
    uv_close((uv_handle_t *)&udp->prepare, on_closed);
}

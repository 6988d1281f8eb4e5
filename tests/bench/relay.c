/* A stand-in for a distant server.
 *
 *     relay HOST:PORT SERVER:PORT MICROSECONDS
 *
 * Relays each connection to the server, and holds back what the server sends for that long. It
 * shares the cores with what is being measured, so it does as little as it can. Its writes block,
 * which is safe while both ends keep reading, as Redis and its callers do. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/list.h"
#include "base/mem.h"

enum { DESCRIPTORS_MAX = 4096, EVENTS_MAX = 128, READ_SIZE = 64 * 1024, DELAY_MAX_US = 999999 };

struct parcel {
    struct list link;
    int64_t due_us;
    int fd;
    size_t len;
    char bytes[];
};

struct relay {
    struct sockaddr_storage server;
    uint64_t delay_us;
    int listener, poller;
    struct side {
        int other_fd; /* 0 once closed */
        bool is_server;
    } sides[DESCRIPTORS_MAX];
    struct list held; /* the soonest first, since all wait equally long */
};

static bool watch(const struct relay *relay, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    return fd >= 0 && fd < DESCRIPTORS_MAX &&
           setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
           epoll_ctl(relay->poller, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool accept_caller(struct relay *relay, struct error *error)
{
    int caller = accept(relay->listener, NULL, NULL);
    int server = socket(relay->server.ss_family, SOCK_STREAM, 0);
    if (!watch(relay, caller) || !watch(relay, server) ||
        connect(server, (struct sockaddr *)&relay->server, sizeof relay->server))
        return error_system(error, "cannot relay a connection");
    relay->sides[caller] = (struct side){server, false};
    relay->sides[server] = (struct side){caller, true};
    return true;
}

static void hang_up(struct relay *relay, int fd)
{
    int other_fd = relay->sides[fd].other_fd;
    LIST_EACH (link, &relay->held) {
        struct parcel *parcel = CONTAINER_OF(link, struct parcel, link);
        if (parcel->fd == fd || parcel->fd == other_fd)
            parcel->len = 0;
    }
    relay->sides[fd] = relay->sides[other_fd] = (struct side){0};
    close(fd);
    close(other_fd);
}

/* A write that fails needs no handling: the same socket then reports its end. */
static void pass_on(struct relay *relay, int fd)
{
    static char space[READ_SIZE];
    struct side side = relay->sides[fd];
    if (!side.other_fd)
        return;
    ssize_t got = recv(fd, space, sizeof space, 0);
    if (got <= 0) {
        hang_up(relay, fd);
    } else if (!side.is_server) {
        (void)file_write_all(side.other_fd, (struct str){space, (size_t)got});
    } else {
        struct parcel *parcel = mem_alloc(sizeof *parcel + (size_t)got);
        parcel->due_us = clock_now_us() + (int64_t)relay->delay_us;
        parcel->fd = side.other_fd;
        parcel->len = (size_t)got;
        memcpy(parcel->bytes, space, parcel->len);
        list_push(&relay->held, &parcel->link);
    }
}

/* Returns how long until the next is due. */
static int64_t deliver(struct relay *relay)
{
    while (!list_is_empty(&relay->held)) {
        struct parcel *parcel = CONTAINER_OF(relay->held.next, struct parcel, link);
        int64_t wait_us = parcel->due_us - clock_now_us();
        if (wait_us > 0)
            return wait_us;
        (void)file_write_all(parcel->fd, (struct str){parcel->bytes, parcel->len});
        free(CONTAINER_OF(list_pop(&relay->held), struct parcel, link));
    }
    return DELAY_MAX_US;
}

static bool resolve(const char *text, struct sockaddr_storage *address, struct error *error)
{
    struct endpoint endpoint;
    return endpoint_parse(&endpoint, str_from(text), 0, error) &&
           endpoint_resolve(&endpoint, address, error);
}

static bool start(struct relay *relay, int argc, char **argv, struct error *error)
{
    struct sockaddr_storage own;
    if (argc != 4 || !str_to_u64(str_from(argv[3]), DELAY_MAX_US, &relay->delay_us))
        return error_set(error, "usage: relay HOST:PORT SERVER:PORT MICROSECONDS");
    if (!resolve(argv[1], &own, error) || !resolve(argv[2], &relay->server, error))
        return false;
    list_init(&relay->held);
    relay->poller = epoll_create1(0);
    relay->listener = socket(own.ss_family, SOCK_STREAM, 0);
    return (watch(relay, relay->listener) &&
            bind(relay->listener, (struct sockaddr *)&own, sizeof own) == 0 &&
            listen(relay->listener, SOMAXCONN) == 0) ||
           error_system(error, "cannot listen on %s", argv[1]);
}

static bool turn(struct relay *relay, struct error *error)
{
    struct timespec wait = {.tv_nsec = deliver(relay) * 1000};
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_pwait2(relay->poller, events, EVENTS_MAX, &wait, NULL);
    bool has_caller = false;
    for (int i = 0; i < count; i++) {
        has_caller |= events[i].data.fd == relay->listener;
        pass_on(relay, events[i].data.fd);
    }
    /* Last, so that no event above is taken for that of a descriptor that is used again. */
    return !has_caller || accept_caller(relay, error);
}

int main(int argc, char **argv)
{
    static struct relay relay;
    struct error error;
    (void)signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, 1);
    for (bool ok = start(&relay, argc, argv, &error); ok;)
        ok = turn(&relay, &error);
    fprintf(stderr, "relay: %s\n", error.message);
    return EXIT_FAILURE;
}

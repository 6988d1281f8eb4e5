/* A TCP port and the connections that it has accepted, its guests: their cap, their timeouts, the
 * memory that they hold, and how they end. A protocol embeds both, and supplies the rest as hooks.
 *
 * Output only collects until listener_flush(), so the owner decides what must be on disk before any
 * of it leaves, and each guest gets one write for all that a turn of the loop produced. */
#pragma once

#include "base/endpoint.h"
#include "base/list.h"
#include "base/stream.h"

enum {
    /* Past this many bytes held by all guests, one that holds more than its allowance is dropped.
     */
    LISTENER_BUFFERED_MAX = 256 * 1024 * 1024,
    /* While draining, time for what a caller has sent, or is about to, to arrive. */
    LISTENER_GRACE_MS = 200,
};

struct listener_options {
    struct endpoint endpoint; /* port 0 picks a free one */
    struct tls_server *tls;   /* borrowed until listener_close(); NULL for none */
    /* At the cap, a newcomer displaces the guest that has been silent longest, of those that are
     * not busy; or is turned away, if that one spoke within the last second. */
    size_t connections_max;
    int64_t idle_timeout_ms;
    int64_t request_timeout_ms; /* for a handshake, one request, or one write of replies */
};

/* Why we ended a connection. */
enum drop_cause {
    DROP_IDLE,
    DROP_SLOW_SENDER,
    DROP_SLOW_READER,
    DROP_FULL,
    DROP_MEMORY,
    DROP_TLS,      /* a handshake that failed, stalled or never began; or a corrupt record */
    DROP_PROTOCOL, /* what it sent was malformed, or past a cap */
    DROP_COUNT
};

const char *drop_cause_name(enum drop_cause cause);

struct listener {
    /* Anyone may read these. */
    struct listener_options options;
    struct endpoint address; /* numeric, as it is bound */
    size_t connections;
    uint64_t accepted;
    uint64_t drops[DROP_COUNT];
    bool draining;

    const struct protocol *protocol;
    size_t guest_size;
    uv_tcp_t tcp;
    uv_timer_t sweeper;
    size_t references;
    struct list guests; /* the longest silent first */
    struct list dirty;  /* of guests that the next flush must visit */
    size_t buffered;
};

struct guest {
    struct stream stream;
    struct listener *listener;
    struct list link, dirty_link;
    uint64_t active_ms; /* on the loop's clock: the last read or write */
    size_t buffered;    /* its part of the listener's count */
    bool lingering;     /* all is sent; closing on unread input would destroy it in transit */
};

/* A guest that lingers gets no hook but the last two. */
struct protocol {
    const char *alpn;
    size_t allowance; /* bytes that a guest may hold, however many the others do */

    /* The guest starts a zeroed block of `guest_size` bytes. */
    void (*opened)(struct guest *guest);
    void (*received)(struct guest *guest, struct str bytes);
    /* Whether it carries on after its stream has ended with that status. NULL if it never does. */
    bool (*survives)(struct guest *guest, int status);
    void (*flush)(struct guest *guest);
    /* Now and then, for the protocol's own timeouts. */
    void (*sweep)(struct guest *guest, int64_t quiet_ms);
    /* Whether a request of its own keeps it from being displaced. */
    bool (*is_busy)(const struct guest *guest);
    /* These may be NULL. Last words to a newcomer at the cap; and notice that draining begins. */
    void (*turn_away)(struct guest *guest);
    void (*warn)(struct guest *guest);
    /* Within guest_close(); and on a later turn, from which the block is the protocol's to free. */
    void (*closing)(struct guest *guest);
    void (*closed)(struct guest *guest);

    /* After listener_close(), once nothing holds the listener. */
    void (*released)(struct listener *listener);
};

/* Starts a zeroed listener. If that fails, it has been closed. */
bool listener_open(struct listener *listener, uv_loop_t *loop,
                   const struct listener_options *options, const struct protocol *protocol,
                   size_t guest_size, struct error *error);
/* Sends what has been answered. Call it after the poll phase, and before the loop sleeps. */
void listener_flush(struct listener *listener);
/* Stops listening. The protocol ends each guest when its work is done, so `connections` falls to 0.
 */
void listener_drain(struct listener *listener);
/* Closes every guest. The loop must run on, and every request be answered, for it to be freed. */
void listener_close(struct listener *listener);

/* The rest is for protocols. */

/* For what needs the listener, and may outlast its guest. */
void listener_hold(struct listener *listener);
void listener_release(struct listener *listener);

static inline uint64_t guest_now_ms(const struct guest *guest)
{
    return uv_now(guest->stream.tcp.loop);
}

/* Has the next flush visit it. */
void guest_mark_dirty(struct guest *guest);
/* The same for one that has just made progress, and so is the last to be displaced. */
void guest_touch(struct guest *guest);
/* Sets how many bytes of unfinished requests and unread replies it holds. */
void guest_set_buffered(struct guest *guest, size_t size);
/* Flushes its stream. The caller has the request timeout to take the bytes. */
void guest_send(struct guest *guest);
/* Ends it gently, once all is sent. */
void guest_linger(struct guest *guest);
/* Ends it at once. Only once. */
void guest_close(struct guest *guest);
/* The same, and counts it. */
void guest_drop(struct guest *guest, enum drop_cause cause);

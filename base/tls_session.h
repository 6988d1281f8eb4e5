/* One TLS connection as a filter, without I/O: bytes from the peer go in and come out as plain
 * text, and whatever must go to the peer is appended to the `wire` that the session was given. */
#pragma once

#include "base/buf.h"
#include "base/tls.h"

/* Input can complete a record that began earlier, and so yield this much more than its own size. */
enum { TLS_RECORD_MAX = 16 * 1024 };

struct tls_session;

enum tls_state {
    TLS_HANDSHAKING,
    TLS_OPEN,
    TLS_ENDED,  /* the peer will send no more, but can still be written to */
    TLS_ABSENT, /* the client does not speak TLS; nothing was put on the wire */
    TLS_FAILED,
};

/* `protocol` is the one ALPN name to agree to, and must outlive the session. */
struct tls_session *tls_session_accept(struct tls_server *server, const char *protocol,
                                       struct buf *wire);
/* Begins the handshake. The certificate must be for `host`, a name or an address. */
struct tls_session *tls_session_connect(struct tls_client *client, const char *host,
                                        struct buf *wire);
/* Accepts NULL. */
void tls_session_free(struct tls_session *session);

/* Takes all of `input`. `plain` must have room for TLS_RECORD_MAX bytes more than that. Returns how
 * many it put there, which are good whatever the state has become. */
size_t tls_session_read(struct tls_session *session, struct str input, char *plain);
/* Does nothing unless tls_session_can_write(). */
void tls_session_write(struct tls_session *session, struct str plain);
/* Tells the peer that nothing more will be written. */
void tls_session_end(struct tls_session *session);

enum tls_state tls_session_state(const struct tls_session *session);
bool tls_session_can_write(const struct tls_session *session);
/* Why the state is TLS_FAILED. The text is static. */
const char *tls_session_failure(const struct tls_session *session);

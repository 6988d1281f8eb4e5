#include "base/tls_session.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>

#include "base/mem.h"
#include "base/tls_context.h"

struct tls_session {
    SSL *ssl;
    enum tls_state state;
    const char *failure;
    struct str input; /* what OpenSSL has yet to take, during tls_session_read() */
    struct buf *wire;
};

/* OpenSSL reads the caller's bytes and writes the caller's buffer, where its own memory BIOs would
 * hold a second copy of each. */
static BIO_METHOD *bio_method;

static int bio_read(BIO *bio, char *to, size_t room, size_t *count)
{
    struct tls_session *session = BIO_get_data(bio);
    *count = MIN(room, session->input.len);
    if (!*count) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(to, session->input.data, *count);
    session->input = str_skip(session->input, *count);
    return 1;
}

static int bio_write(BIO *bio, const char *from, size_t len, size_t *count)
{
    struct tls_session *session = BIO_get_data(bio);
    buf_add(session->wire, (struct str){from, len});
    *count = len;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_bio_method(void)
{
    bio_method = mem_check(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "session"));
    BIO_meth_set_read_ex(bio_method, bio_read);
    BIO_meth_set_write_ex(bio_method, bio_write);
    BIO_meth_set_ctrl(bio_method, bio_control);
}

static struct tls_session *new_session(SSL_CTX *context, struct buf *wire)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bio_method);

    struct tls_session *session = mem_alloc(sizeof *session);
    session->ssl = mem_check(SSL_new(context));
    session->wire = wire;
    BIO *bio = mem_check(BIO_new(bio_method));
    BIO_set_data(bio, session);
    SSL_set_bio(session->ssl, bio, bio);
    return session;
}

static void fail(struct tls_session *session)
{
    long verdict = SSL_get_verify_result(session->ssl);
    bool is_distrusted = verdict != X509_V_OK && SSL_get_verify_mode(session->ssl);
    const char *reason = tls_take_reason();
    session->failure = is_distrusted ? X509_verify_cert_error_string(verdict) : reason;
    session->state = TLS_FAILED;
}

/* After a call to OpenSSL that has not succeeded, which is mostly for want of input. */
static void note_halt(struct tls_session *session, int result)
{
    /* Asked first, since SSL_get_error() would blame us for what libpq left in the error queue. */
    if (SSL_want_read(session->ssl))
        return;
    if (session->state == TLS_OPEN && SSL_get_error(session->ssl, result) == SSL_ERROR_ZERO_RETURN)
        session->state = TLS_ENDED;
    else
        fail(session);
}

static void shake_hands(struct tls_session *session)
{
    int result = SSL_do_handshake(session->ssl);
    if (result == 1)
        session->state = TLS_OPEN;
    else
        note_halt(session, result);
}

struct tls_session *tls_session_accept(struct tls_server *server, const char *protocol,
                                       struct buf *wire)
{
    struct tls_session *session = new_session(server->context, wire);
    SSL_set_app_data(session->ssl, protocol);
    SSL_set_accept_state(session->ssl);
    return session;
}

struct tls_session *tls_session_connect(struct tls_client *client, const char *host,
                                        struct buf *wire)
{
    struct tls_session *session = new_session(client->context, wire);
    SSL *ssl = session->ssl;
    SSL_set_connect_state(ssl);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* SNI is for names alone. */
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) == 1 ||
        (SSL_set1_host(ssl, host) == 1 && SSL_set_tlsext_host_name(ssl, host) == 1))
        shake_hands(session);
    else
        fail(session);
    return session;
}

void tls_session_free(struct tls_session *session)
{
    if (session)
        SSL_free(session->ssl);
    free(session);
}

size_t tls_session_read(struct tls_session *session, struct str input, char *plain)
{
    session->input = input;
    if (session->state == TLS_HANDSHAKING) {
        if (SSL_in_before(session->ssl) && input.len && input.data[0] != SSL3_RT_HANDSHAKE)
            session->state = TLS_ABSENT;
        else
            shake_hands(session);
    }

    /* OpenSSL takes one record at a time, so when the input is gone it has nothing to give. */
    size_t len = 0;
    while (session->state == TLS_OPEN && session->input.len) {
        size_t count = 0;
        if (SSL_read_ex(session->ssl, plain + len, input.len + TLS_RECORD_MAX - len, &count) != 1)
            note_halt(session, 0);
        len += count;
    }
    session->input = (struct str){0};
    return len;
}

void tls_session_write(struct tls_session *session, struct str plain)
{
    size_t count;
    if (tls_session_can_write(session) &&
        SSL_write_ex(session->ssl, plain.data, plain.len, &count) != 1)
        fail(session);
}

void tls_session_end(struct tls_session *session)
{
    if (tls_session_can_write(session) && SSL_shutdown(session->ssl) < 0)
        ERR_clear_error();
}

enum tls_state tls_session_state(const struct tls_session *session)
{
    return session->state;
}

bool tls_session_can_write(const struct tls_session *session)
{
    return (session->state == TLS_OPEN || session->state == TLS_ENDED) &&
           !(SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN);
}

const char *tls_session_failure(const struct tls_session *session)
{
    return session->failure;
}

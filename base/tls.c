#include "base/tls.h"

#include <openssl/err.h>
#include <time.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/tls_context.h"

enum { PEM_FILE_MAX = 1024 * 1024 };

const char *tls_take_reason(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "TLS failed";
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = mem_check(SSL_CTX_new(method));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    /* Resumption is by ticket, and an idle connection holds no buffers: memory stays flat. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return context;
}

/* A client that offers only other protocols is refused, as RFC 7301 requires. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offers, unsigned offers_len, void *unused)
{
    (void)unused;
    struct str ours = str_from(SSL_get_app_data(ssl));
    /* OpenSSL has checked that each length stays within the list. */
    for (const unsigned char *offer = offers; offer < offers + offers_len; offer += 1 + *offer) {
        if (str_equal(ours, (struct str){(const char *)offer + 1, *offer})) {
            *chosen = offer + 1;
            *chosen_len = *offer;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool load_pair(SSL_CTX *context, const char *certificate_path, const char *key_path,
                      struct error *error)
{
    /* Given no passphrase at all, OpenSSL would ask for one on the terminal. */
    static char no_passphrase[] = "";
    SSL_CTX_set_default_passwd_cb_userdata(context, no_passphrase);

    /* In this order a key that does not match is dropped, and only the last step fails. */
    if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1)
        return error_set(error, "%s is not a PEM private key without a passphrase (%s)", key_path,
                         tls_take_reason());
    if (SSL_CTX_use_certificate_chain_file(context, certificate_path) != 1)
        return error_set(error, "%s is not a usable PEM certificate chain (%s)", certificate_path,
                         tls_take_reason());
    if (SSL_CTX_check_private_key(context) != 1) {
        ERR_clear_error();
        return error_set(error, "%s is not the key of the certificate in %s", key_path,
                         certificate_path);
    }
    return true;
}

static int64_t expiry_ms(SSL_CTX *context)
{
    struct tm utc = {0};
    ASN1_TIME_to_tm(X509_get0_notAfter(SSL_CTX_get0_certificate(context)), &utc);
    return (int64_t)timegm(&utc) * 1000;
}

static bool use_files(struct tls_server *server, struct error *error)
{
    SSL_CTX *context = new_context(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_num_tickets(context, 1);

    bool ok = load_pair(context, server->certificate_path, server->key_path, error);
    /* With nothing else to serve, an expired one is better than a limiter that will not start. */
    if (ok && server->context && expiry_ms(context) / 1000 < time(NULL))
        ok = error_set(error, "the certificate in %s has expired", server->certificate_path);
    if (!ok) {
        SSL_CTX_free(context);
        return false;
    }
    SSL_CTX_free(server->context);
    server->context = context;
    server->status = (struct tls_server_status){.expires_ms = expiry_ms(context)};
    return true;
}

/* By content, which no way of replacing a file can hide: a rename, a new link, a kept mtime. */
static bool hash_files(const struct tls_server *server, uint64_t *hash, struct error *error)
{
    struct buf both = {0};
    bool ok = file_read(server->certificate_path, PEM_FILE_MAX, &both, error) &&
              file_read(server->key_path, PEM_FILE_MAX, &both, error);
    *hash = ok ? hash_stable(buf_str(&both)) : 0;
    buf_free(&both);
    return ok;
}

struct tls_server *tls_server_open(const char *certificate_path, const char *key_path,
                                   struct error *error)
{
    struct tls_server *server = mem_alloc(sizeof *server);
    server->certificate_path = str_copy(str_from(certificate_path));
    server->key_path = str_copy(str_from(key_path));
    if (hash_files(server, &server->files_hash, error) && use_files(server, error))
        return server;
    tls_server_free(server);
    return NULL;
}

void tls_server_refresh(struct tls_server *server)
{
    struct error error;
    uint64_t before = server->files_hash;
    bool readable = hash_files(server, &server->files_hash, &error);
    if (server->files_hash == before)
        return;

    if (readable && use_files(server, &error)) {
        log_info("serving the new certificate in %s", server->certificate_path);
    } else {
        server->status.refusal = error;
        log_warn("keeping the old certificate: %s", error.message);
    }
}

const struct tls_server_status *tls_server_status(const struct tls_server *server)
{
    return &server->status;
}

void tls_server_free(struct tls_server *server)
{
    if (!server)
        return;
    SSL_CTX_free(server->context);
    free(server->certificate_path);
    free(server->key_path);
    free(server);
}

static bool trust(SSL_CTX *context, const char *ca_path, struct error *error)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!ca_path)
        SSL_CTX_set_default_verify_paths(context);
    else if (SSL_CTX_load_verify_file(context, ca_path) != 1)
        return error_set(error, "cannot read PEM certificates from %s: %s", ca_path,
                         tls_take_reason());
    return true;
}

struct tls_client *tls_client_open(const struct tls_client_options *options, struct error *error)
{
    struct tls_client *client = mem_alloc(sizeof *client);
    client->context = new_context(TLS_client_method());
    if ((options->unverified || trust(client->context, options->ca_path, error)) &&
        (!options->certificate_path ||
         load_pair(client->context, options->certificate_path, options->key_path, error)))
        return client;
    tls_client_free(client);
    return NULL;
}

void tls_client_free(struct tls_client *client)
{
    if (client)
        SSL_CTX_free(client->context);
    free(client);
}

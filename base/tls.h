/* What one side of a TLS connection presents or trusts. TLS 1.2 and 1.3 only. base/stream.h puts it
 * to use. A connection keeps what it began with, so either may be freed while connections last. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct tls_server;
struct tls_client;

struct tls_server_status {
    int64_t expires_ms;   /* of the certificate in use, since the epoch */
    struct error refusal; /* why the files as they now stand are not in use; else empty */
};

/* Both files are PEM: the certificate followed by its chain, and a key without a passphrase. */
struct tls_server *tls_server_open(const char *certificate_path, const char *key_path,
                                   struct error *error);
/* Reads the files again, and uses them for new connections if they have changed. A pair that is
 * unreadable, mismatched or expired leaves the old one in use. Logs each change. */
void tls_server_refresh(struct tls_server *server);
const struct tls_server_status *tls_server_status(const struct tls_server *server);
/* Both accept NULL. */
void tls_server_free(struct tls_server *server);
void tls_client_free(struct tls_client *client);

struct tls_client_options {
    const char *ca_path; /* a PEM file of the only authorities to trust; NULL for the system's */
    bool unverified;     /* accept any certificate, for any name */
    const char *certificate_path, *key_path; /* for a server that asks; both or neither */
};

struct tls_client *tls_client_open(const struct tls_client_options *options, struct error *error);

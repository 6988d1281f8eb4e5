/* What tls.c and tls_session.c share. */
#pragma once

#include <openssl/ssl.h>

#include "base/tls.h"

struct tls_server {
    SSL_CTX *context;
    struct tls_server_status status;
    char *certificate_path, *key_path;
    uint64_t files_hash; /* of what was last tried, whether or not it was good */
};

struct tls_client {
    SSL_CTX *context;
};

/* Empties this thread's queue of OpenSSL errors, and describes the first. The text is static. */
const char *tls_take_reason(void);

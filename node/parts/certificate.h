/* The certificate that a node's listeners present, kept in step with its files. */
#pragma once

#include <jansson.h>
#include <uv.h>

#include "base/buf.h"
#include "base/tls.h"
#include "node/port.h"

struct certificate;

struct certificate_options {
    const char *path, *key_path;
    const char *ports; /* such as "checks,admin"; NULL for all */
};

struct certificate *certificate_open(uv_loop_t *loop, const struct certificate_options *options,
                                     struct error *error);

/* The rest accept NULL, for a node that has no certificate. */

/* NULL if the port is plain. Valid until certificate_close(). */
struct tls_server *certificate_for(const struct certificate *certificate, enum port port);
/* Looks at the files now, as it does each second. */
void certificate_reload(struct certificate *certificate);
/* For the status: null, or an object. */
json_t *certificate_describe(const struct certificate *certificate);
void certificate_add_metrics(const struct certificate *certificate, struct buf *out);
void certificate_close(struct certificate *certificate);

/* Who is calling, and whether they may. */
#pragma once

#include "base/endpoint.h"
#include "node/api/route.h"
#include "store/keyring.h"

struct policies;

/* What a route asks of its caller. */
enum need {
    NEED_NOTHING,
    NEED_KEY,         /* of any role */
    NEED_CHECK,       /* a key that checks; none with --no-auth. The handler compares clients. */
    NEED_READ_CLIENT, /* a key that reads the client named by the path's first star */
    NEED_READ_ALL,
    NEED_MONITOR, /* the same, or nothing while the admin port is bound to loopback */
    NEED_ADMIN,
};

struct access_options {
    const struct policies *policies; /* borrowed */
    const char *admin_token;         /* may be NULL */
    bool no_auth;
    const struct endpoint *checks_address, *admin_address;
};

struct access {
    const struct policies *policies;
    bool has_admin_token;
    struct api_key_hash admin_token;
    bool no_auth;
    bool checks_on_loopback, admin_on_loopback;
};

/* A connection's last good credential. Callers send the same one every time, and hashing it would
 * cost more than the check. */
struct access_session {
    uint64_t policies_version;
    size_t len;
    char secret[128];
    struct identity identity;
};

void access_init(struct access *access, const struct access_options *options);

/* Sets `call->who`; or else answers the request, and returns false. The request's session is a
 * struct access_session. */
bool access_admit(const struct access *access, enum need need, struct route_call *call);

enum { ACCESS_GRANTED = 0 };

/* NEED_CHECK for a protocol that browsers cannot speak. Returns ACCESS_GRANTED after setting
 * `*who`, which lasts until the session is next used; or else the HTTP status of the problem. */
int access_admit_checker(const struct access *access, struct access_session *session,
                         struct str authorization, const struct identity **who,
                         struct error *error);

/* The same for forward auth, where Authorization is the end user's and Sentinel-Key the proxy's. */
int access_admit_proxy(const struct access *access, const struct http_request *request,
                       const struct identity **who, struct error *error);

/* Whether the caller may see `client`. If not, the error does not tell whether it exists. */
bool access_covers(const struct identity *who, struct str client, struct error *error);

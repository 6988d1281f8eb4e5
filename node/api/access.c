#include "node/api/access.h"

#include <arpa/inet.h>
#include <sodium.h>

#include "base/bytes.h"
#include "node/parts/policies.h"

static const struct identity nobody = {0};
static const struct identity anonymous_checker = {.checks = true};

static bool is_loopback(const char *host)
{
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, host, &v4) == 1)
        return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, host, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6);
    return strcasecmp(host, "localhost") == 0;
}

void access_init(struct access *access, const struct access_options *options)
{
    *access = (struct access){
        .policies = options->policies,
        .has_admin_token = options->admin_token != NULL,
        .no_auth = options->no_auth,
        .checks_on_loopback = is_loopback(options->checks_address->host),
        .admin_on_loopback = is_loopback(options->admin_address->host),
    };
    if (options->admin_token)
        access->admin_token = api_key_hash(str_trim(str_from(options->admin_token)));
}

/* A web page can point its own name at 127.0.0.1 and so reach a loopback port as its own origin,
 * but its requests still carry that name. */
static bool is_addressed_to_loopback(const struct http_request *request)
{
    struct str host = http_header(request, STR("host"));
    struct endpoint endpoint;
    struct error error;
    return !host.data || (endpoint_parse(&endpoint, host, 1, &error) && is_loopback(endpoint.host));
}

/* The HOST:PORT of a URL. */
static struct str authority_of(struct str url)
{
    str_split(&url, '/');
    str_split(&url, '/');
    return str_split(&url, '/');
}

/* Browsers send Sec-Fetch-Site only to HTTPS and loopback, and Origin not with every GET. */
static bool is_from_another_site(const struct access *access, const struct http_request *request)
{
    struct str site = http_header(request, STR("sec-fetch-site"));
    struct str page = http_header(request, STR("origin"));
    if (!page.data)
        page = http_header(request, STR("referer"));
    if (!site.data && !page.data)
        return false;
    if (access->checks_on_loopback && !is_addressed_to_loopback(request))
        return true;
    if (site.data)
        return !str_equal(site, STR("same-origin")) && !str_equal(site, STR("none"));
    return !str_equal_fold(authority_of(page), http_header(request, STR("host")));
}

static bool look_up(const struct access *access, struct str secret, struct identity *identity)
{
    struct api_key_hash hash = api_key_hash(secret);
    if (access->has_admin_token && sodium_memcmp(&hash, &access->admin_token, sizeof hash) == 0) {
        *identity =
            (struct identity){STR("admin"), .checks = true, .reads = true, .administers = true};
        return true;
    }
    const struct api_key *key = policies_find_key(access->policies, &hash);
    if (key)
        *identity = (struct identity){key->name, key->client, key->caller,
                                      .checks = key->role != ROLE_VIEWER,
                                      .reads = key->role != ROLE_GATEWAY};
    return key != NULL;
}

/* Takes the same time wherever they differ, since behind a proxy callers share a connection. It
 * goes by words because sodium_memcmp(), which goes by bytes, took a tenth of a check's time. */
static bool is_remembered(const struct access_session *session, struct str secret)
{
    enum { WORD = sizeof(uint64_t) };
    if (session->len < WORD || session->len != secret.len)
        return false;
    uint64_t difference = 0;
    for (size_t next = 0; next < session->len; next += WORD) {
        size_t at = MIN(next, session->len - WORD);
        difference |= bytes_get(session->secret + at, WORD) ^ bytes_get(secret.data + at, WORD);
    }
    return !difference;
}

/* Returns ACCESS_GRANTED with the caller in `session->identity`, or else 401 or 503. */
static int identify(const struct access *access, struct access_session *session, struct str secret,
                    struct error *error)
{
    uint64_t version = policies_version(access->policies);
    if (session->policies_version == version && is_remembered(session, secret))
        return ACCESS_GRANTED;

    if (!look_up(access, secret, &session->identity)) {
        bool ready = policies_ready(access->policies);
        error_set(error,
                  ready ? "the key is not known" : "this node is still waiting for its policies");
        return ready ? 401 : 503;
    }
    session->policies_version = version;
    session->len = secret.len <= sizeof session->secret ? secret.len : 0;
    memcpy(session->secret, secret.data, session->len);
    return ACCESS_GRANTED;
}

static int identify_bearer(const struct access *access, struct access_session *session,
                           struct str authorization, struct error *error)
{
    if (str_equal_fold(str_split(&authorization, ' '), STR("bearer")))
        return identify(access, session, str_trim(authorization), error);
    error_set(error, "a key is needed, as \"Authorization: Bearer KEY\"");
    return 401;
}

static bool may_check(const struct identity *who, struct error *error)
{
    return who->checks || error_set(error, "a viewer key cannot make checks");
}

int access_admit_checker(const struct access *access, struct access_session *session,
                         struct str authorization, const struct identity **who, struct error *error)
{
    *who = access->no_auth ? &anonymous_checker : &session->identity;
    int status =
        access->no_auth ? ACCESS_GRANTED : identify_bearer(access, session, authorization, error);
    return status == ACCESS_GRANTED && !may_check(*who, error) ? 403 : status;
}

int access_admit_proxy(const struct access *access, const struct http_request *request,
                       const struct identity **who, struct error *error)
{
    struct access_session *session = request->session;
    *who = access->no_auth ? &anonymous_checker : &session->identity;
    if (access->no_auth) {
        /* A proxy passes on its user's Origin, but it also adds what another site's page cannot. */
        if (http_header(request, STR("x-forwarded-for")).data ||
            !is_from_another_site(access, request))
            return ACCESS_GRANTED;
        error_set(error, "without keys, a browser's request needs X-Forwarded-For from a proxy");
        return 403;
    }
    struct str secret = str_trim(http_header(request, STR("sentinel-key")));
    if (!secret.len) {
        error_set(error, "the proxy needs a key, as \"Sentinel-Key: KEY\"");
        return 401;
    }
    int status = identify(access, session, secret, error);
    return status == ACCESS_GRANTED && !may_check(*who, error) ? 403 : status;
}

bool access_covers(const struct identity *who, struct str client, struct error *error)
{
    return !who->client.len || str_equal(who->client, client) ||
           error_field(error, "client", "this key is only for \"%.*s\"", STR_ARG(who->client));
}

static bool is_permitted(const struct route_call *call, enum need need, struct error *error)
{
    const struct identity *who = call->who;
    switch (need) {
    case NEED_KEY:
        return true;
    case NEED_CHECK:
        return may_check(who, error);
    case NEED_READ_CLIENT:
        return who->reads ? access_covers(who, call->segments[0], error)
                          : error_set(error, "a gateway key can only make checks");
    case NEED_READ_ALL:
    case NEED_MONITOR:
        return (who->reads && !who->client.len) ||
               error_set(error, "this needs a viewer key or the admin token");
    default:
        return who->administers || error_set(error, "this needs the admin token");
    }
}

bool access_admit(const struct access *access, enum need need, struct route_call *call)
{
    if (need == NEED_CHECK && access->no_auth) {
        call->who = &anonymous_checker;
        if (!is_from_another_site(access, call->request))
            return true;
        http_reply_fail(call->reply, 403, "without keys, other sites' pages may not make checks");
        return false;
    }
    if (need == NEED_NOTHING || (need == NEED_MONITOR && access->admin_on_loopback &&
                                 is_addressed_to_loopback(call->request))) {
        call->who = &nobody;
        return true;
    }

    struct access_session *session = call->request->session;
    struct error error;
    int status =
        identify_bearer(access, session, http_header(call->request, STR("authorization")), &error);
    call->who = &session->identity;
    if (status == ACCESS_GRANTED && is_permitted(call, need, &error))
        return true;
    http_reply_problem(call->reply, status == ACCESS_GRANTED ? 403 : status, &error);
    return false;
}

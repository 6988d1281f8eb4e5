#include "store/redis/url.h"

#include <ctype.h>
#include <sodium.h>
#include <stdio.h>

enum { DATABASE_MAX = INT32_MAX };

static const struct {
    const char *name, *suffix, *example;
    uint16_t default_port;
} topologies[] = {
    [REDIS_SINGLE] = {"single", "", "redis://10.0.0.5:6379", 6379},
    [REDIS_SENTINEL] = {"sentinel", "sentinel", "redis+sentinel://10.0.0.5,10.0.0.6:26379/mymaster",
                        26379},
    [REDIS_CLUSTER] = {"cluster", "cluster", "redis+cluster://10.0.0.5,10.0.0.6:6379", 6379},
};

const char *redis_topology_name(enum redis_topology topology)
{
    return topologies[topology].name;
}

static bool is_host(struct str host)
{
    for (size_t i = 0; i < host.len; i++)
        if (!host.data[i] ||
            (!isalnum((unsigned char)host.data[i]) && !strchr(".-_:%", host.data[i])))
            return false;
    return host.len;
}

bool redis_endpoint_from(struct endpoint *endpoint, struct str host, struct str port)
{
    uint64_t number;
    if (!is_host(host) || host.len >= sizeof endpoint->host ||
        !str_to_u64(port, UINT16_MAX, &number))
        return false;
    (void)snprintf(endpoint->host, sizeof endpoint->host, "%.*s", STR_ARG(host));
    (void)snprintf(endpoint->port, sizeof endpoint->port, "%hu", (uint16_t)number);
    return true;
}

static bool decode(struct str text, struct buf *out)
{
    while (text.len) {
        unsigned char byte = (unsigned char)text.data[0];
        size_t width = byte == '%' ? 3 : 1;
        if (width > text.len ||
            (byte == '%' && sodium_hex2bin(&byte, 1, text.data + 1, 2, NULL, NULL, NULL) != 0))
            return false;
        buf_add_char(out, (char)byte);
        text = str_skip(text, width);
    }
    return true;
}

static bool parse_scheme(struct redis_url *url, struct str scheme)
{
    struct str protocol = str_split(&scheme, '+');
    url->tls = str_equal_fold(protocol, STR("rediss"));
    for (url->topology = REDIS_SINGLE; url->topology <= REDIS_CLUSTER; url->topology++)
        if (str_equal_fold(scheme, str_from(topologies[url->topology].suffix)))
            return url->tls || str_equal_fold(protocol, STR("redis"));
    return false;
}

static bool parse_seeds(struct redis_url *url, struct str list, struct error *error)
{
    do {
        if (url->seed_count == REDIS_SEEDS_MAX)
            return error_set(error, "the Redis URL may list at most %d hosts", REDIS_SEEDS_MAX);
        struct endpoint *seed = &url->seeds[url->seed_count++];
        if (!endpoint_parse(seed, str_split(&list, ','), topologies[url->topology].default_port,
                            error) ||
            !is_host(str_from(seed->host)))
            return error_set(error, "the Redis URL needs HOST or HOST:PORT, as in %s",
                             topologies[url->topology].example);
    } while (list.len);
    if (url->topology == REDIS_SINGLE && url->seed_count > 1)
        return error_set(error, "a Redis URL that lists several hosts must start with "
                                "redis+sentinel:// or redis+cluster://");
    return true;
}

static bool parse_path(struct redis_url *url, struct str path, struct error *error)
{
    if (url->topology == REDIS_SENTINEL &&
        (!decode(str_split(&path, '/'), &url->service) || !url->service.len))
        return error_set(error, "the Redis URL needs the name that the Sentinels watch, as in %s",
                         topologies[REDIS_SENTINEL].example);

    uint64_t database = 0;
    if (path.len && !str_to_u64(path, DATABASE_MAX, &database))
        return error_set(error, "only a database number may follow the %s in the Redis URL",
                         url->service.len ? "service" : "host");
    if (database && url->topology == REDIS_CLUSTER)
        return error_set(error, "a Redis Cluster has only database 0");
    if (database)
        buf_add_decimal(&url->database, database);
    return true;
}

bool redis_url_parse(struct redis_url *url, const char *text, struct error *error)
{
    *url = (struct redis_url){0};
    struct str rest = str_trim(str_from(text));
    if (!parse_scheme(url, str_split(&rest, ':')) || !str_starts_with(rest, STR("//")))
        return error_set(error, "the Redis URL must start with redis://, redis+sentinel:// or "
                                "redis+cluster://, or the same with rediss for TLS");
    rest = str_skip(rest, 2);

    const char *at = memrchr(rest.data, '@', rest.len);
    if (at) {
        struct str password = {rest.data, (size_t)(at - rest.data)};
        rest = str_skip(rest, password.len + 1);
        struct str user = str_split(&password, ':');
        if (!decode(user, &url->user) || !decode(password, &url->password))
            return error_set(error, "in the Redis URL's user or password, write %% as %%25");
    }
    if (rest.len && memchr(rest.data, '?', rest.len))
        return error_set(error, "the Redis URL takes no options after a ?");
    return parse_seeds(url, str_split(&rest, '/'), error) && parse_path(url, rest, error);
}

void redis_url_free(struct redis_url *url)
{
    buf_free(&url->user);
    buf_free(&url->password);
    buf_free(&url->service);
    buf_free(&url->database);
}

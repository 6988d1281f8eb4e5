#include "node/api/forward/keys.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "store/keyring.h"
#include "store/policy/text.h"

#define ADDRESS_PREFIX "address:"
#define HASH_PREFIX "sha256:"

enum { ROOM = sizeof((struct forward_keys *)0)->spellings[0] };

_Static_assert(ROOM >= sizeof(struct api_key_hash_text) && (int)ROOM >= INET6_ADDRSTRLEN &&
                   ROOM >= sizeof ADDRESS_PREFIX + IP_SPELLING_MAX,
               "room for each spelling");

/* What the client's limits ask of one key. */
struct demand {
    bool as_ip, as_text, required;
};

struct key_source {
    struct str header; /* empty for the address */
    bool is_secret;
};

static struct demand demand_for(const struct client *client, struct str name)
{
    struct demand demand = {0};
    for (size_t i = 0; i < client->limit_count; i++) {
        const struct limit *limit = &client->limits[i];
        if (str_equal(limit->per, name)) {
            demand.as_ip |= limit->key_type == KEY_IP;
            demand.as_text |= limit->key_type == KEY_TEXT;
            demand.required |= !limit->optional;
        }
    }
    return demand;
}

static void add_default_keys(struct check_request *check, const struct client *client)
{
    for (size_t i = 0; i < client->limit_count && check->key_count < CHECK_KEYS_MAX; i++) {
        const struct limit *limit = &client->limits[i];
        bool is_wanted =
            limit->per.len && (limit->key_type == KEY_IP || str_equal(limit->per, STR("key")));
        for (size_t j = 0; is_wanted && j < check->key_count; j++)
            is_wanted = !str_equal(check->keys[j].name, limit->per);
        if (is_wanted)
            check->keys[check->key_count++] = (struct check_key){limit->per, STR("address")};
    }
}

static bool is_header_name(struct str name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!isalnum((unsigned char)name.data[i]) && name.data[i] != '-' && name.data[i] != '_')
            return false;
    return name.len > 0;
}

static bool is_authorization(struct str header)
{
    return str_equal_fold(header, STR("authorization"));
}

static bool parse_source(struct key_source *source, const struct check_key *key,
                         struct error *error)
{
    *source = (struct key_source){0};
    if (str_equal_fold(key->value, STR("address")))
        return true;
    source->header = key->value;
    struct str kind = str_split(&source->header, ':');
    bool is_secret = str_equal_fold(kind, STR("secret"));
    if (!is_header_name(source->header) || (!is_secret && !str_equal_fold(kind, STR("header"))))
        return http_refuse_field(error, key->name, "must be address, header:NAME or secret:NAME");
    source->is_secret = is_secret || is_authorization(source->header) ||
                        str_equal_fold(source->header, STR("cookie"));
    return true;
}

/* False if there are two, since the application may not read the one that we would. */
static bool find_only(const struct http_request *request, struct str name, struct str *value)
{
    size_t count = 0;
    *value = (struct str){0};
    for (size_t i = 0; i < request->header_count; i++) {
        if (http_field_is(&request->headers[i], name)) {
            *value = str_trim(request->headers[i].value);
            count++;
        }
    }
    /* "bearer  x" is the same credential as "Bearer x". */
    if (is_authorization(name) && value->len && memchr(value->data, ' ', value->len)) {
        str_split(value, ' ');
        *value = str_trim(*value);
    }
    return count <= 1;
}

/* A limit by address narrows IPv6 to its /64 itself, after looking for an override. */
static struct str spell_address(const struct ip *ip, struct demand demand, char *room)
{
    if (demand.as_text || ip_is_v4(ip))
        return ip_spell(ip, room);
    return str_from(inet_ntop(AF_INET6, ip->bytes, room, ROOM));
}

static struct str spell_stand_in(const struct ip *ip, char *room)
{
    char *address = stpcpy(room, ADDRESS_PREFIX);
    return (struct str){room, (size_t)(address - room) + ip_spell(ip, address).len};
}

/* Hashing what looks like our own spellings keeps a user from naming another's counter by them. */
static struct str spell_text(struct str value, bool is_secret, char *room)
{
    if (!is_secret && value.len <= POLICY_KEY_MAX && text_is_valid(value) &&
        !str_starts_with(value, STR(ADDRESS_PREFIX)) && !str_starts_with(value, STR(HASH_PREFIX)))
        return value;
    struct api_key_hash_text hash = api_key_format_hash(api_key_hash(value));
    memcpy(room, hash.text, sizeof hash.text);
    return (struct str){room, sizeof hash.text - 1};
}

static bool fill_key(struct str *value, struct key_source source, struct demand demand,
                     const struct proxies *proxies, const struct http_request *request, char *room)
{
    struct ip ip;
    *value = (struct str){0};
    if (source.header.len && !find_only(request, source.header, value))
        return false;

    if (value->len && demand.as_ip) {
        if (!ip_parse(&ip, *value))
            return false;
        *value = spell_address(&ip, demand, room);
    } else if (value->len) {
        *value = spell_text(*value, source.is_secret, room);
    } else if (!source.header.len || demand.required) {
        ip = proxies_find_user(proxies, request);
        *value = source.header.len && !demand.as_ip ? spell_stand_in(&ip, room)
                                                    : spell_address(&ip, demand, room);
    }
    return true;
}

enum forward_outcome forward_keys_fill(struct forward_keys *room, struct check_request *check,
                                       const struct client *client, const struct proxies *proxies,
                                       const struct http_request *request, struct error *error)
{
    add_default_keys(check, client);
    for (size_t i = 0; i < check->key_count; i++) {
        struct check_key *key = &check->keys[i];
        struct key_source source;
        if (!parse_source(&source, key, error))
            return FORWARD_MISCONFIGURED;
        if (!fill_key(&key->value, source, demand_for(client, key->name), proxies, request,
                      room->spellings[i]))
            return FORWARD_BAD_KEY;
    }
    return FORWARD_OK;
}

#include "store/policy/ip.h"

#include <arpa/inet.h>

enum { V4_AT = IP_V4_PREFIX_BITS / 8, HOST_GROUPS = 4 };

static const struct ip v4_prefix = {{[V4_AT - 2] = 0xff, [V4_AT - 1] = 0xff}};

static bool has_colon(struct str text)
{
    return text.len && memchr(text.data, ':', text.len);
}

static bool parse_bare(struct ip *ip, struct str text)
{
    char terminated[INET6_ADDRSTRLEN];
    if (!text.len || text.len >= sizeof terminated || memchr(text.data, '\0', text.len))
        return false;
    memcpy(terminated, text.data, text.len);
    terminated[text.len] = '\0';
    *ip = v4_prefix;
    return inet_pton(AF_INET, terminated, ip->bytes + V4_AT) == 1 ||
           inet_pton(AF_INET6, terminated, ip->bytes) == 1;
}

static bool is_port(struct str text)
{
    uint64_t port;
    return str_to_u64(text, UINT16_MAX, &port);
}

bool ip_parse(struct ip *ip, struct str text)
{
    if (parse_bare(ip, text))
        return true;
    struct str host = str_trim(text);
    struct str rest = host;
    if (str_starts_with(host, STR("["))) {
        rest = str_skip(rest, 1);
        host = str_split(&rest, ']');
        if (rest.len && (rest.data[0] != ':' || !is_port(str_skip(rest, 1))))
            return false;
    } else {
        struct str head = str_split(&rest, ':');
        if (is_port(rest))
            host = head;
    }
    if (!has_colon(host))
        return parse_bare(ip, host);
    rest = host;
    host = str_split(&rest, '/');
    return (!rest.len || str_equal(rest, STR("64"))) && parse_bare(ip, str_split(&host, '%'));
}

bool ip_parse_network(struct ip_network *network, struct str text, struct error *error)
{
    struct ip ip;
    struct str length = text;
    struct str host = str_split(&length, '/');
    uint64_t skipped = has_colon(host) ? 0 : IP_V4_PREFIX_BITS;
    uint64_t bits = IP_BITS - skipped;
    if (!parse_bare(&ip, host) || (host.len < text.len && !str_to_u64(length, bits, &bits)))
        return error_set(error, "is not an IP address, or a network such as 10.0.0.0/8");
    *network = ip_network(&ip, (uint8_t)(skipped + bits));
    if (memcmp(&network->ip, &ip, sizeof ip) != 0)
        return error_set(error, "is ambiguous: write the address alone, or the network with the "
                                "bits after its prefix at zero");
    return true;
}

bool ip_is_v4(const struct ip *ip)
{
    return memcmp(ip, &v4_prefix, V4_AT) == 0;
}

struct ip_network ip_network(const struct ip *ip, uint8_t bits)
{
    struct ip_network network = {.bits = bits};
    memcpy(network.ip.bytes, ip->bytes, bits / 8);
    if (bits % 8)
        network.ip.bytes[bits / 8] = ip->bytes[bits / 8] & (uint8_t)(0xff00 >> bits % 8);
    return network;
}

/* inet_ntop() goes through sprintf(), and would cost more than the rest of a check. */
static char *put_number(char *at, unsigned value, unsigned base)
{
    size_t len = 1;
    for (unsigned rest = value / base; rest; rest /= base)
        len++;
    for (size_t i = len; i--; value /= base)
        at[i] = "0123456789abcdef"[value % base];
    return at + len;
}

struct str ip_spell(const struct ip *ip, char room[static IP_SPELLING_MAX])
{
    char *at = room;
    if (ip_is_v4(ip)) {
        for (size_t i = V4_AT; i < sizeof ip->bytes; i++) {
            at = put_number(at, ip->bytes[i], 10);
            *at++ = '.';
        }
        return (struct str){room, (size_t)(at - room) - 1};
    }
    /* The zeros at the end are always the longest run, so they are the ones that "::" stands for.
     */
    size_t groups = HOST_GROUPS;
    while (groups && !ip->bytes[2 * groups - 2] && !ip->bytes[2 * groups - 1])
        groups--;
    for (size_t i = 0; i < groups; i++) {
        if (i)
            *at++ = ':';
        at = put_number(at, (unsigned)ip->bytes[2 * i] << 8 | ip->bytes[2 * i + 1], 16);
    }
    return (struct str){room, (size_t)(stpcpy(at, "::/64") - room)};
}

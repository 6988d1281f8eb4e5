#include "node/parts/cluster.h"

#include <inttypes.h>
#include <sodium.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "gossip/advertise.h"
#include "gossip/udp.h"
#include "node/monitor/prometheus.h"

enum { COMPLAINT_GAP_MS = 60000 };

struct cluster {
    struct cluster_options options;
    struct gossip_udp *udp; /* NULL without gossip, like the next */
    struct gossip *gossip;
    struct seal_keys keys; /* none without a secret */
    struct engine *engine;
    struct membership *membership;
    struct node_facts facts;
    bool has_rival;
    uint64_t rejected; /* packets, as of the last complaint */
    int64_t complained_ms;
};

static bool open_gossip(struct cluster *cluster, uv_loop_t *loop, struct error *error)
{
    const struct cluster_options *options = &cluster->options;
    if (!options->gossip && (options->join || options->advertise))
        return error_set(error, "--%s needs --gossip, the address on which this node gossips",
                         options->join ? "join" : "advertise");
    if (!options->gossip)
        return true;
    if (!options->secret)
        return error_set(error, "--gossip needs SENTINEL_CLUSTER_SECRET, the same on every node. "
                                "Make one with `openssl rand -base64 32`");

    const struct gossip_udp_options udp = {options->name, options->gossip, options->advertise,
                                           options->join, &cluster->keys};
    cluster->udp = gossip_udp_open(loop, &udp, error);
    if (!cluster->udp)
        return false;
    cluster->gossip = gossip_udp_core(cluster->udp);
    log_info("gossiping as %s at %s", options->name, cluster_address(cluster));
    return true;
}

struct cluster *cluster_open(uv_loop_t *loop, const struct cluster_options *options,
                             struct error *error)
{
    struct cluster *cluster = mem_alloc(sizeof *cluster);
    cluster->options = *options;
    if ((!options->secret ||
         seal_keys_derive(&cluster->keys, options->cluster, str_from(options->secret), error)) &&
        open_gossip(cluster, loop, error))
        return cluster;
    cluster_close(cluster);
    return NULL;
}

const char *cluster_address(const struct cluster *cluster)
{
    return cluster->gossip ? gossip_status(cluster->gossip).self->address : NULL;
}

static bool is_loopback(const struct endpoint *numeric)
{
    return str_starts_with(str_from(numeric->host), STR("127.")) ||
           strcmp(numeric->host, "::1") == 0;
}

static void locate_admin(struct cluster *cluster, const struct sockaddr *bound)
{
    struct endpoint admin = endpoint_from_address(bound);
    struct endpoint own;
    if (cluster->gossip &&
        endpoint_parse(&own, str_from(cluster_address(cluster)), 0, &(struct error){0})) {
        if (address_is_wildcard(bound))
            memcpy(admin.host, own.host, sizeof own.host);
        else if (is_loopback(&admin) && !is_loopback(&own))
            return; /* on another machine, that address is another node's */
    }
    struct endpoint_text address = endpoint_format(&admin);
    if (strlen(address.text) <= MEMBERSHIP_ADMIN_MAX)
        memcpy(cluster->facts.admin, address.text, strlen(address.text));
}

/* The engine derives its own keys from these, so a ticket's signature is no seal for a packet. */
static void key_tickets(struct cluster *cluster)
{
    const struct seal_keys *keys = &cluster->keys;
    struct str secrets[SEAL_SECRETS_MAX];
    for (size_t i = 0; i < keys->count; i++)
        secrets[i] = (struct str){(const char *)keys->keys[i], sizeof keys->keys[i]};
    engine_set_ticket_secrets(cluster->engine, secrets, keys->count);
}

void cluster_start(struct cluster *cluster, struct engine *engine, const struct sockaddr *admin)
{
    cluster->engine = engine;
    key_tickets(cluster);
    locate_admin(cluster, admin);
    cluster->membership = membership_new(cluster->options.name, engine, cluster->gossip);
    cluster_turn(cluster, 0, 0);
}

/* The two mistakes that would otherwise split a cluster in silence. */
static void complain(struct cluster *cluster, int64_t now_ms)
{
    const struct gossip_status status = gossip_status(cluster->gossip);
    if (status.rival && !cluster->has_rival)
        log_error("the node at %s is also named %s. The cluster counts the two as one, and may "
                  "overspend in an outage: give each node its own --name",
                  status.rival, status.self->name);
    else if (!status.rival && cluster->has_rival)
        log_info("no other node is named %s any more", status.self->name);
    cluster->has_rival = status.rival;

    const uint64_t *received = status.counters->packets_received;
    uint64_t rejected = received[SEAL_FORGED] + received[SEAL_FOREIGN];
    if (rejected != cluster->rejected && now_ms - cluster->complained_ms >= COMPLAINT_GAP_MS) {
        log_warn("dropping gossip packets: so far %" PRIu64 " not sealed with this node's "
                 "SENTINEL_CLUSTER_SECRET, and %" PRIu64 " not of its --cluster",
                 received[SEAL_FORGED], received[SEAL_FOREIGN]);
        cluster->rejected = rejected;
        cluster->complained_ms = now_ms;
    }
}

void cluster_turn(struct cluster *cluster, uint64_t policy_version, uint64_t audit_pending)
{
    int64_t now_ms = clock_now_ms();
    cluster->facts.policy_version = policy_version;
    cluster->facts.audit_pending = audit_pending;
    membership_turn(cluster->membership, &cluster->facts, now_ms);
    if (cluster->gossip)
        complain(cluster, now_ms);
}

void cluster_reload(struct cluster *cluster)
{
    const char *path = cluster->options.secret_file;
    if (!path)
        return;
    struct seal_keys keys;
    struct error error;
    char *text = file_read_secret(path, &error);
    if (text && seal_keys_derive(&keys, cluster->options.cluster, str_from(text), &error)) {
        cluster->keys = keys;
        key_tickets(cluster);
        if (cluster->gossip)
            gossip_set_keys(cluster->gossip, &keys);
        log_info("cluster secrets read from %s: %zu", path, keys.count);
    } else {
        log_error("keeping the old cluster secrets: %s", error.message);
    }
    sodium_memzero(&keys, sizeof keys);
    if (text)
        sodium_memzero(text, strlen(text));
    free(text);
}

void cluster_close(struct cluster *cluster)
{
    membership_free(cluster->membership);
    if (cluster->udp)
        gossip_udp_close(cluster->udp);
    sodium_memzero(&cluster->keys, sizeof cluster->keys);
    free(cluster);
}

struct membership *cluster_membership(const struct cluster *cluster)
{
    return cluster->membership;
}

static json_t *describe_report(const struct node_report *report)
{
    json_t *unheard = json_array();
    for (struct str rest = str_from(report->unheard); rest.len;) {
        struct str name = str_split(&rest, ' ');
        json_array_append_new(unheard, json_stringn(name.data, name.len));
    }
    return json_pack("{s:s, s:I, s:s, s:I, s:I, s:o, s:s*, s:I, s:I}", "mode",
                     engine_mode_name(report->mode), "mode_for_ms", (json_int_t)report->mode_for_ms,
                     "breaker", breaker_state_name(report->breaker), "live",
                     (json_int_t)report->cluster.live, "roster", (json_int_t)report->cluster.roster,
                     "unheard", unheard, "admin", *report->facts.admin ? report->facts.admin : NULL,
                     "policy_version", (json_int_t)report->facts.policy_version, "audit_pending",
                     (json_int_t)report->facts.audit_pending);
}

static json_t *describe_member(const struct cluster_member *member)
{
    json_t *object = mem_check(
        json_pack("{s:s, s:s, s:s*, s:b, s:b, s:b}", "name", member->name, "state", member->state,
                  "address", *member->address ? member->address : NULL, "self", member->self,
                  "counted", member->counted, "awaited", member->awaited));
    if (member->has_report)
        json_object_update_new(object, describe_report(&member->report));
    return object;
}

static json_t *describe_gossip(const struct gossip *gossip)
{
    const struct gossip_status status = gossip_status(gossip);
    json_t *packets = json_object();
    for (enum seal_verdict verdict = 0; verdict < SEAL_VERDICT_COUNT; verdict++)
        json_object_set_new(packets, seal_verdict_name(verdict),
                            json_integer((json_int_t)status.counters->packets_received[verdict]));
    return json_pack("{s:s, s:i, s:s*, s:o}", "address", status.self->address, "slowdown",
                     (int)status.slowdown, "name_conflict", status.rival, "received", packets);
}

void cluster_describe(const struct cluster *cluster, json_t *object)
{
    size_t count;
    struct cluster_member *members = membership_list(cluster->membership, &count);
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, describe_member(&members[i]));
    free(members);
    json_object_set_new(object, "members", array);
    if (cluster->gossip)
        json_object_set_new(object, "gossip", describe_gossip(cluster->gossip));
}

void cluster_write_metrics(const struct cluster *cluster, struct buf *out)
{
    if (!cluster->gossip)
        return;
    const struct gossip_status status = gossip_status(cluster->gossip);
    const struct gossip_counters *counters = status.counters;
    prometheus_describe(out, "gossip_packets_received_total", "counter",
                        "Packets received. Only the fresh are acted on.");
    for (enum seal_verdict verdict = 0; verdict < SEAL_VERDICT_COUNT; verdict++)
        prometheus_series(out, "gossip_packets_received_total",
                          (double)counters->packets_received[verdict], "verdict=\"%s\"",
                          seal_verdict_name(verdict));
    prometheus_counter(out, "gossip_packets_sent_total", "Packets sent.", counters->packets_sent);
    prometheus_counter(out, "gossip_received_bytes_total", "Bytes received.",
                       counters->bytes_received);
    prometheus_counter(out, "gossip_sent_bytes_total", "Bytes sent.", counters->bytes_sent);
    prometheus_counter(out, "gossip_suspicions_total", "Times that a peer was suspected.",
                       counters->suspicions);
    prometheus_counter(out, "gossip_deaths_total", "Times that a peer was declared dead.",
                       counters->deaths);
    prometheus_counter(out, "gossip_refutations_total",
                       "Times that this node had to correct what was said of it.",
                       counters->refutations);
    prometheus_counter(out, "gossip_turned_away_total",
                       "Times that a newcomer found the table of members full.",
                       counters->turned_away);
    prometheus_gauge(out, "gossip_slowdown",
                     "0 in good health; up to 3 while this node doubts its own network.",
                     status.slowdown);
    prometheus_gauge(out, "gossip_name_conflict", "1 while another live node has this one's name.",
                     status.rival != NULL);
}

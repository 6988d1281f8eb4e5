#include "node/parts/membership.h"

#include <assert.h>
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "proto/gossip.pb-c.h"

enum { REFRESH_MS = 250 }; /* of the parts of a report that are no news */

static_assert((int)GOSSIP_PEERS_MAX == ROSTER_PEERS_MAX &&
                  (int)GOSSIP_NAME_MAX == ROSTER_NAME_MAX &&
                  (int)GOSSIP_ADDRESS_MAX <= ROSTER_ADDRESS_MAX,
              "the roster has room for whatever gossip hears");

struct membership {
    const char *name;
    struct engine *engine;
    struct gossip *gossip;
    int64_t now_ms; /* of the last turn */
    struct node_facts facts;
    struct node_report published;
    int64_t published_ms; /* 0 before the first time */
    uint64_t roster_revision;
};

/* The one clock that the nodes share. */
static int64_t redis_now_ms(const struct membership *membership)
{
    return membership->now_ms + engine_status(membership->engine).redis.clock_offset_ms;
}

static bool is_printable(const char *text, size_t len_max)
{
    for (struct str rest = str_from(text); rest.len;)
        if (!member_text_is_valid(str_split(&rest, ' '), len_max))
            return false;
    return strlen(text) <= len_max;
}

static bool read_report(const struct membership *membership, const struct member *member,
                        struct node_report *report)
{
    *report = (struct node_report){0};
    if (!member->meta_len)
        return false;
    Wire__Report *wire =
        wire__report__unpack(NULL, member->meta_len, (const uint8_t *)member->meta);
    if (!wire)
        return false;
    bool ok = wire->mode <= MODE_LOCAL && wire->breaker <= BREAKER_HALF_OPEN &&
              is_printable(wire->admin, MEMBERSHIP_ADMIN_MAX) &&
              is_printable(wire->unheard, MEMBERSHIP_UNHEARD_MAX);
    if (ok) {
        uint64_t now_ms = (uint64_t)redis_now_ms(membership);
        *report = (struct node_report){
            .mode = wire->mode,
            .breaker = wire->breaker,
            .guards = wire->guards,
            .mode_for_ms = (int64_t)(now_ms - MIN(wire->mode_since_ms, now_ms)),
            .cluster = {wire->live, wire->roster},
            .facts = {.policy_version = wire->policy_version, .audit_pending = wire->audit_pending},
        };
        memcpy(report->facts.admin, wire->admin, strlen(wire->admin));
        memcpy(report->unheard, wire->unheard, strlen(wire->unheard));
    }
    wire__report__free_unpacked(wire, NULL);
    return ok;
}

static struct node_report own_report(const struct membership *membership)
{
    const struct engine_status status = engine_status(membership->engine);
    struct node_report report = {
        .mode = status.mode,
        .breaker = status.redis.breaker,
        .guards = status.recovery.guards,
        .mode_for_ms = MAX(membership->now_ms - status.mode_since_ms, 0),
        .cluster = status.cluster,
        .facts = membership->facts,
    };
    struct roster_entry entry;
    for (size_t cursor = 0, len = 0;
         status.cluster.live < status.cluster.roster &&
         roster_next(engine_roster(membership->engine), &cursor, &entry);) {
        bool is_heard = membership->gossip ? entry.live : entry.registered;
        if (entry.counted && !is_heard && len + 1 + strlen(entry.name) <= MEMBERSHIP_UNHEARD_MAX)
            len += (size_t)snprintf(report.unheard + len, sizeof report.unheard - len, "%s%s",
                                    len ? " " : "", entry.name);
    }
    return report;
}

/* The breaker probes all through an outage, which is no news. */
static enum breaker_state coarse(enum breaker_state breaker)
{
    return breaker == BREAKER_HALF_OPEN ? BREAKER_OPEN : breaker;
}

static void publish(struct membership *membership, bool is_news)
{
    struct node_report *report = &membership->published;
    *report = own_report(membership);
    membership->published_ms = membership->now_ms;

    Wire__Report wire = WIRE__REPORT__INIT;
    wire.mode = report->mode;
    wire.breaker = coarse(report->breaker);
    wire.guards = report->guards;
    wire.admin = report->facts.admin;
    wire.policy_version = report->facts.policy_version;
    wire.audit_pending = report->facts.audit_pending;
    wire.live = report->cluster.live;
    wire.roster = report->cluster.roster;
    wire.unheard = report->unheard;
    wire.mode_since_ms = (uint64_t)(redis_now_ms(membership) - report->mode_for_ms);
    uint8_t meta[GOSSIP_META_MAX];
    assert(wire__report__get_packed_size(&wire) <= sizeof meta);
    gossip_set_meta(membership->gossip, (struct str){(char *)meta, wire__report__pack(&wire, meta)},
                    is_news);
}

static bool has_news(const struct membership *membership)
{
    const struct engine_status status = engine_status(membership->engine);
    const struct node_report *old = &membership->published;
    return !membership->published_ms || status.mode != old->mode ||
           coarse(status.redis.breaker) != coarse(old->breaker) ||
           status.recovery.guards != old->guards ||
           membership->facts.policy_version != old->facts.policy_version;
}

static void on_member(void *context, const struct member *member, enum member_state was)
{
    const struct membership *membership = context;
    struct roster *roster = engine_roster(membership->engine);
    struct str name = str_from(member->name);
    bool live = member_is_live(member);
    if (member->state != was)
        log_write(member->state == MEMBER_DEAD ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
                  "member %s%s%s is now %s", member->name, *member->address ? " at " : "",
                  member->address, member_state_name(member->state));

    if (live || was == MEMBER_ALIVE || was == MEMBER_SUSPECT) {
        /* If it cannot be read, the safe guess is that the peer must be waited for. */
        struct node_report report;
        bool guards = !read_report(membership, member, &report) || report.guards;
        roster_hear(roster, name, str_from(member->address), live, guards);
    }
    /* The roster rightly refuses if it never had the name, or if Redis still hears from it. */
    if (member->state == MEMBER_FORGOTTEN)
        roster_forget(roster, name, &(struct error){0});
}

struct membership *membership_new(const char *name, struct engine *engine, struct gossip *gossip)
{
    struct membership *membership = mem_alloc(sizeof *membership);
    membership->name = name;
    membership->engine = engine;
    membership->gossip = gossip;
    membership->roster_revision = roster_revision(engine_roster(engine)) - 1;
    if (gossip)
        gossip_observe(gossip, on_member, membership);
    return membership;
}

void membership_free(struct membership *membership)
{
    if (membership && membership->gossip)
        gossip_observe(membership->gossip, NULL, NULL);
    free(membership);
}

static void introduce_roster(struct membership *membership)
{
    const struct roster *roster = engine_roster(membership->engine);
    if (membership->roster_revision == roster_revision(roster))
        return;
    membership->roster_revision = roster_revision(roster);
    struct roster_entry entry;
    for (size_t cursor = 0; roster_next(roster, &cursor, &entry);)
        if (!entry.live)
            gossip_introduce(membership->gossip, str_from(entry.name), str_from(entry.address),
                             membership->now_ms);
}

void membership_turn(struct membership *membership, const struct node_facts *facts, int64_t now_ms)
{
    membership->now_ms = now_ms;
    membership->facts = *facts;
    if (!membership->gossip)
        return;
    bool is_news = has_news(membership);
    if (is_news || now_ms - membership->published_ms >= REFRESH_MS)
        publish(membership, is_news);
    introduce_roster(membership);
}

bool membership_forget(struct membership *membership, struct str name, int64_t now_ms,
                       struct error *error)
{
    if (!roster_forget(engine_roster(membership->engine), name, error))
        return false;
    if (membership->gossip)
        gossip_forget(membership->gossip, name, now_ms);
    return true;
}

static struct cluster_member from_gossip(const struct membership *membership,
                                         const struct member *member)
{
    struct cluster_member listed = {
        .name = member->name,
        .state = member_state_name(member->state),
        .address = member->address,
        .live = member_is_live(member),
    };
    listed.has_report = listed.live && read_report(membership, member, &listed.report);
    return listed;
}

static struct cluster_member from_roster(const struct membership *membership,
                                         const struct roster_entry *entry)
{
    const struct member *member =
        membership->gossip
            ? gossip_find(membership->gossip, str_from(entry->name), membership->now_ms)
            : NULL;
    struct cluster_member listed = {
        .name = entry->name,
        .state = entry->registered ? "registered" : "unheard",
        .address = entry->address,
    };
    if (member && !(member->state == MEMBER_DEAD && entry->registered))
        listed = from_gossip(membership, member);
    listed.counted = entry->counted;
    listed.awaited = entry->awaited;
    return listed;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct cluster_member *)a)->name,
                  ((const struct cluster_member *)b)->name);
}

/* Whoever gossip hears is on the roster, and the roster decides when the others are dropped. */
struct cluster_member *membership_list(const struct membership *membership, size_t *count)
{
    const struct roster *roster = engine_roster(membership->engine);
    struct roster_entry entry;
    size_t capacity = 1;
    for (size_t cursor = 0; roster_next(roster, &cursor, &entry);)
        capacity++;

    struct cluster_member *members = mem_alloc(capacity * sizeof *members);
    members[0] = (struct cluster_member){
        .name = membership->name,
        .state = member_state_name(MEMBER_ALIVE),
        .address = membership->gossip ? gossip_status(membership->gossip).self->address : "",
        .self = true,
        .live = true,
        .counted = true,
        .has_report = true,
        .report = own_report(membership),
    };
    *count = 1;
    for (size_t cursor = 0; roster_next(roster, &cursor, &entry);)
        if (entry.counted || entry.awaited)
            members[(*count)++] = from_roster(membership, &entry);
    qsort(members, *count, sizeof *members, compare_names);
    return members;
}

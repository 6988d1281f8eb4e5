#include "node/membership.h"

#include <assert.h>
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "proto/gossip.pb-c.h"

/* Each report costs every node some traffic. With this gap times the number of live nodes between
 * one node's reports of its audit lag, the cluster makes as many at any size. */
enum { LAG_REPORT_GAP_MS = 2000 };

static_assert((int)GOSSIP_PEERS_MAX == ROSTER_PEERS_MAX &&
                  (int)GOSSIP_NAME_MAX == ROSTER_NAME_MAX &&
                  (int)GOSSIP_ADDRESS_MAX <= ROSTER_ADDRESS_MAX,
              "the roster has room for whatever gossip hears");

struct membership {
    const char *name;
    struct engine *engine;
    struct gossip *gossip;
    int64_t now_ms; /* of the last turn */
    struct node_report current, published;
    int64_t published_ms;
    bool has_published;
    uint64_t roster_revision;
};

static bool read_report(const struct member *member, struct node_report *report)
{
    *report = (struct node_report){0};
    if (!member->meta_len)
        return false;
    Wire__Report *wire =
        wire__report__unpack(NULL, member->meta_len, (const uint8_t *)member->meta);
    if (!wire)
        return false;
    bool ok = wire->mode <= MODE_LOCAL && wire->breaker <= BREAKER_HALF_OPEN &&
              (!*wire->admin || member_text_is_valid(str_from(wire->admin), MEMBERSHIP_ADMIN_MAX));
    if (ok) {
        *report = (struct node_report){
            .mode = wire->mode,
            .breaker = wire->breaker,
            .guards = wire->guards,
            .facts = {.policy_version = wire->policy_version, .audit_pending = wire->audit_pending},
        };
        (void)snprintf(report->facts.admin, sizeof report->facts.admin, "%s", wire->admin);
    }
    wire__report__free_unpacked(wire, NULL);
    return ok;
}

static void publish(struct membership *membership, const struct node_report *report)
{
    Wire__Report wire = WIRE__REPORT__INIT;
    wire.mode = report->mode;
    wire.breaker = report->breaker;
    wire.guards = report->guards;
    wire.admin = (char *)report->facts.admin;
    wire.policy_version = report->facts.policy_version;
    wire.audit_pending = report->facts.audit_pending;
    uint8_t meta[GOSSIP_META_MAX];
    assert(wire__report__get_packed_size(&wire) <= sizeof meta);
    gossip_set_meta(membership->gossip,
                    (struct str){(char *)meta, wire__report__pack(&wire, meta)});
    membership->published = *report;
    membership->published_ms = membership->now_ms;
    membership->has_published = true;
}

static bool is_worth_publishing(const struct membership *membership, const struct node_report *now)
{
    const struct node_report *old = &membership->published;
    if (!membership->has_published || now->mode != old->mode || now->breaker != old->breaker ||
        now->guards != old->guards || now->facts.policy_version != old->facts.policy_version ||
        strcmp(now->facts.admin, old->facts.admin) != 0)
        return true;
    return now->facts.audit_pending != old->facts.audit_pending &&
           membership->now_ms - membership->published_ms >=
               LAG_REPORT_GAP_MS * (int64_t)gossip_status(membership->gossip).live;
}

static void on_member(void *context, const struct member *member, enum member_state was,
                      int64_t now_ms)
{
    struct roster *roster = engine_roster(((struct membership *)context)->engine);
    struct str name = str_from(member->name);
    bool live = member_is_live(member);
    if (member->state != was)
        log_write(member->state == MEMBER_DEAD ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
                  "member %s%s%s is now %s", member->name, *member->address ? " at " : "",
                  member->address, member_state_name(member->state));

    if (live || was == MEMBER_ALIVE || was == MEMBER_SUSPECT) {
        /* If it cannot be read, the safe guess is that the peer must be waited for. */
        struct node_report report;
        bool guards = !read_report(member, &report) || report.guards;
        roster_hear(roster, name, str_from(member->address), live, guards, now_ms);
    }
    /* The roster rightly refuses if it never had the name, or if Redis still hears from it. */
    if (member->state == MEMBER_FORGOTTEN)
        roster_forget(roster, name, now_ms, &(struct error){0});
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
    const struct engine_status status = engine_status(membership->engine);
    membership->now_ms = now_ms;
    membership->current =
        (struct node_report){status.mode, status.redis.breaker, status.recovery.guards, *facts};
    if (!membership->gossip)
        return;

    /* The breaker probes all through an outage, which is no news. */
    struct node_report report = membership->current;
    if (report.breaker == BREAKER_HALF_OPEN)
        report.breaker = BREAKER_OPEN;
    if (is_worth_publishing(membership, &report))
        publish(membership, &report);
    introduce_roster(membership);
}

bool membership_forget(struct membership *membership, struct str name, int64_t now_ms,
                       struct error *error)
{
    if (!roster_forget(engine_roster(membership->engine), name, now_ms, error))
        return false;
    if (membership->gossip)
        gossip_forget(membership->gossip, name, now_ms);
    return true;
}

static struct cluster_member from_gossip(const struct member *member)
{
    struct cluster_member listed = {
        .name = member->name,
        .state = member_state_name(member->state),
        .address = member->address,
        .live = member_is_live(member),
    };
    listed.has_report = listed.live && read_report(member, &listed.report);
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
    if (member)
        listed = from_gossip(member);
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
        .report = membership->current,
    };
    *count = 1;
    for (size_t cursor = 0; roster_next(roster, &cursor, &entry);)
        if (entry.counted || entry.awaited)
            members[(*count)++] = from_roster(membership, &entry);
    qsort(members, *count, sizeof *members, compare_names);
    return members;
}

#include "store/engine/peers.h"

#include "base/bytes.h"
#include "base/log.h"
#include "base/mem.h"
#include "store/counter.h"

enum {
    /* After a restart, peers that were live are taken to be so until gossip has had time to say.
     * Alone, a node would get a larger share than it had. */
    TRUST_SAVED_MS = 5000,
    SAVED_LIVE = 1,
    SAVED_ACTIVE = 2,
};

enum offer { OFFER_NONE, OFFER_DUE, OFFER_SENT };

struct peer {
    char name[ROSTER_NAME_MAX + 1];
    char address[ROSTER_ADDRESS_MAX + 1];
    int64_t heard_ms, admitted_ms;
    uint64_t restored;
    int64_t silent_ms;
    bool live;       /* gossip hears it */
    bool presumed;   /* live before this node restarted */
    bool registered; /* its lease was running when the register was last read */
    bool active;     /* and it guards fail-closed clients */
    bool forgotten;
    /* Gossip says that it guards, so it has signed the register, where this node has not seen it.
     * If a read begun since does not find it there, Redis has lost what it admitted. */
    enum { CLAIM_NONE, CLAIM_MADE, CLAIM_ASKED } claim;
    enum offer offer;
};

#define EACH_PEER(peer, roster)                                                                    \
    for (size_t peer##_cursor = 0, peer##_once = 1; peer##_once; peer##_once = 0)                  \
        for (struct peer * peer; ((peer) = map_next(&(roster)->peers, &peer##_cursor));)

void entry_encode(const struct entry *entry, struct buf *out)
{
    size_t start = bytes_begin_run(out);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)entry->heard_ms);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)entry->admitted_ms);
    bytes_add(out, 8, entry->restored);
    bytes_add(out, 1, entry->flags);
    bytes_add_run(out, entry->address);
    bytes_end_run(out, start);
}

static bool entry_decode(struct entry *entry, struct str bytes)
{
    struct bytes_reader reader = {bytes, false};
    entry->heard_ms = (int64_t)bytes_read(&reader, COUNTER_FIELD_SIZE);
    entry->admitted_ms = (int64_t)bytes_read(&reader, COUNTER_FIELD_SIZE);
    entry->restored = bytes_read(&reader, 8);
    entry->flags = (uint8_t)bytes_read(&reader, 1);
    entry->address = bytes_read_run(&reader);
    return !reader.failed;
}

static void encode_peer(const struct peer *peer, struct buf *out)
{
    bytes_add_run(out, str_from(peer->name));
    entry_encode(&(struct entry){peer->heard_ms, peer->admitted_ms, peer->restored,
                                 peer->forgotten ? ENTRY_FORGOTTEN : 0, str_from(peer->address)},
                 out);
}

static bool is_counted(const struct peer *peer)
{
    return !peer->forgotten && peer->silent_ms < ROSTER_MEMORY_MS;
}

/* Without gossip, the register is all that a node hears of the others. */
static bool is_live(const struct roster *roster, const struct peer *peer)
{
    return roster->gossips ? peer->live || peer->presumed : peer->registered;
}

static bool owes_restore(const struct roster *roster, const struct peer *peer)
{
    return !peer->forgotten && peer->admitted_ms && peer->restored != roster->epoch;
}

static void recount(struct roster *roster)
{
    struct headcount count = {1, 1};
    roster->awaited_ms = 0;
    EACH_PEER (peer, roster) {
        count.live += is_live(roster, peer);
        count.roster += is_counted(peer);
        if (owes_restore(roster, peer))
            roster->awaited_ms = MAX(roster->awaited_ms, peer->admitted_ms);
    }
    count.roster = MAX(count.roster, roster->min_nodes);
    roster->count = count;
}

static void revise(struct roster *roster)
{
    roster->revision++;
    roster->changes++;
}

void roster_init(struct roster *roster, const char *own_name, bool gossips, uint32_t min_nodes,
                 int64_t now_ms)
{
    *roster = (struct roster){
        .own_name = own_name,
        .gossips = gossips,
        .min_nodes = min_nodes,
        .trust_saved_until_ms = now_ms + TRUST_SAVED_MS,
        .aged_ms = now_ms,
    };
    recount(roster);
}

void roster_free(struct roster *roster)
{
    EACH_PEER (peer, roster)
        free(peer);
    map_free(&roster->peers);
}

/* Finds or adds a peer. NULL for this node, for a name that no node can have, and at the cap. */
static struct peer *enrol(struct roster *roster, struct str name, struct str address)
{
    struct peer *peer = map_get(&roster->peers, name);
    if (!peer) {
        if (!name.len || name.len > ROSTER_NAME_MAX || memchr(name.data, 0, name.len) ||
            str_equal(name, str_from(roster->own_name)) || roster->peers.count == ROSTER_PEERS_MAX)
            return NULL;
        peer = mem_alloc(sizeof *peer);
        memcpy(peer->name, name.data, name.len);
        map_put(&roster->peers, str_from(peer->name), peer);
        revise(roster);
    }
    if (address.len && address.len <= ROSTER_ADDRESS_MAX &&
        !str_equal(address, str_from(peer->address))) {
        memcpy(peer->address, address.data, address.len);
        peer->address[address.len] = '\0';
        revise(roster);
    }
    return peer;
}

static void set_flag(struct roster *roster, bool *flag, bool value)
{
    roster->changes += *flag != value;
    *flag = value;
}

static void mark_heard(struct roster *roster, struct peer *peer)
{
    if (!is_counted(peer))
        revise(roster);
    peer->forgotten = false;
    peer->silent_ms = 0;
}

void roster_hear(struct roster *roster, struct str name, struct str address, bool live, bool guards,
                 int64_t now_ms)
{
    (void)now_ms;
    struct peer *peer = enrol(roster, name, address);
    if (!peer)
        return;
    set_flag(roster, &peer->live, live);
    peer->presumed = false;
    if (live)
        mark_heard(roster, peer);
    if (guards && !peer->heard_ms && !peer->admitted_ms && peer->claim == CLAIM_NONE) {
        peer->claim = CLAIM_MADE;
        roster->wants_sync = true;
    }
    recount(roster);
}

bool roster_forget(struct roster *roster, struct str name, int64_t now_ms, struct error *error)
{
    (void)now_ms;
    struct peer *peer = map_get(&roster->peers, name);
    if (str_equal(name, str_from(roster->own_name)))
        return error_set(error, "%.*s is this node, and is running", STR_ARG(name));
    if (!peer || peer->forgotten)
        return error_set(error, "no node named %.*s is known", STR_ARG(name));
    if (peer->live || peer->registered)
        return error_set(error, "%s is still heard from; stop it, or try again in a few seconds",
                         peer->name);
    peer->forgotten = true;
    peer->presumed = peer->active = false;
    peer->heard_ms = MAX(peer->heard_ms, roster->redis_ms);
    peer->offer = OFFER_DUE;
    roster->wants_sync = true;
    revise(roster);
    recount(roster);
    log_info("node %s is forgotten", peer->name);
    return true;
}

bool roster_next(const struct roster *roster, size_t *cursor, struct roster_entry *entry)
{
    const struct peer *peer;
    do
        peer = map_next(&roster->peers, cursor);
    while (peer && peer->forgotten);
    if (!peer)
        return false;
    *entry = (struct roster_entry){
        .name = peer->name,
        .address = peer->address,
        .live = peer->live,
        .registered = peer->registered,
        .counted = is_counted(peer),
        .awaited = owes_restore(roster, peer) && roster->closed_lifetime_ms &&
                   peer->admitted_ms + roster->closed_lifetime_ms > roster->redis_ms,
    };
    return true;
}

uint64_t roster_revision(const struct roster *roster)
{
    return roster->revision;
}

static struct peer *find_obsolete(const struct roster *roster)
{
    int64_t memory_ms = MAX(roster->closed_lifetime_ms, ROSTER_MEMORY_MS);
    EACH_PEER (peer, roster)
        if (!is_counted(peer) &&
            MAX(peer->heard_ms, peer->admitted_ms) + memory_ms < roster->redis_ms)
            return peer;
    return NULL;
}

void roster_tick(struct roster *roster, int64_t now_ms, int64_t redis_ms, bool counts,
                 int64_t closed_lifetime_ms)
{
    /* A longer gap means that this node was not running, and so was not listening. */
    int64_t elapsed_ms = counts ? MIN(now_ms - roster->aged_ms, 2 * HEARTBEAT_MS) : 0;
    roster->aged_ms = now_ms;
    roster->redis_ms = redis_ms;
    roster->closed_lifetime_ms = closed_lifetime_ms;

    EACH_PEER (peer, roster) {
        peer->presumed &= now_ms < roster->trust_saved_until_ms;
        if (peer->live || peer->registered || !is_counted(peer))
            continue;
        peer->silent_ms += elapsed_ms;
        if (!is_counted(peer)) {
            log_info("node %s has been silent for ten minutes, and leaves the roster", peer->name);
            revise(roster);
        }
    }
    for (struct peer *peer; (peer = find_obsolete(roster)); revise(roster))
        free(map_remove(&roster->peers, str_from(peer->name)));
    recount(roster);
}

void roster_lose_redis(struct roster *roster)
{
    EACH_PEER (peer, roster)
        peer->registered = false;
    recount(roster);
}

void roster_begin_epoch(struct roster *roster, uint64_t epoch, int64_t began_ms)
{
    EACH_PEER (peer, roster) {
        if (peer->active)
            peer->admitted_ms = MAX(peer->admitted_ms, began_ms);
        peer->active = peer->registered = false;
        if (peer->heard_ms || peer->admitted_ms) {
            peer->offer = OFFER_DUE;
            roster->wants_sync = true;
        }
    }
    roster->epoch = epoch;
    roster->changes++;
    recount(roster);
}

void roster_offer(struct roster *roster, struct buf *out)
{
    roster->wants_sync = false;
    EACH_PEER (peer, roster) {
        if (peer->claim == CLAIM_MADE)
            peer->claim = CLAIM_ASKED;
        if (peer->offer != OFFER_NONE) {
            encode_peer(peer, out);
            peer->offer = OFFER_SENT;
        }
    }
}

void roster_offers_taken(struct roster *roster)
{
    EACH_PEER (peer, roster)
        if (peer->offer == OFFER_SENT)
            peer->offer = OFFER_NONE;
}

static void read_entry(struct roster *roster, struct str name, const struct entry *entry,
                       int64_t redis_ms)
{
    bool known = map_get(&roster->peers, name);
    int64_t age_ms = MAX(redis_ms - entry->heard_ms, 0);
    bool registered = (entry->flags & ENTRY_RUNNING) && age_ms < LEASE_MS;
    struct peer *peer = enrol(roster, name, known && !registered ? STR("") : entry->address);
    if (!peer || (peer->forgotten && entry->heard_ms <= peer->heard_ms))
        return;

    /* Until the peer has restored, the entry may itself have been rewound. */
    bool guards = entry->flags & ENTRY_GUARDS;
    int64_t admitted_ms = guards ? entry->heard_ms + LEASE_MS : entry->admitted_ms;
    bool restored = entry->restored == roster->epoch;
    peer->admitted_ms = restored ? admitted_ms : MAX(peer->admitted_ms, admitted_ms);
    roster->changes += peer->restored != entry->restored;
    peer->restored = entry->restored;
    peer->heard_ms = entry->heard_ms;
    peer->registered = registered;
    peer->claim = CLAIM_NONE;
    set_flag(roster, &peer->active, registered && guards);

    if ((entry->flags & ENTRY_FORGOTTEN) && !peer->live) {
        peer->forgotten = true;
        peer->presumed = false;
        revise(roster);
    } else if (registered) {
        mark_heard(roster, peer);
    } else if (!known) {
        peer->silent_ms = age_ms;
    }
}

void roster_read(struct roster *roster, const struct str *fields, size_t count, int64_t redis_ms)
{
    EACH_PEER (peer, roster)
        peer->registered = false;
    for (size_t i = 0; i + 1 < count; i += 2) {
        struct entry entry;
        if (entry_decode(&entry, fields[i + 1]))
            read_entry(roster, fields[i], &entry, redis_ms);
    }
    EACH_PEER (peer, roster) {
        if (peer->claim == CLAIM_ASKED) {
            peer->claim = CLAIM_NONE;
            peer->admitted_ms = redis_ms;
            roster->changes++;
        }
    }
    roster->redis_ms = redis_ms;
    recount(roster);
}

void roster_save(const struct roster *roster, struct buf *out)
{
    EACH_PEER (peer, roster) {
        encode_peer(peer, out);
        bytes_add(out, 4, (uint64_t)MIN(peer->silent_ms, ROSTER_MEMORY_MS));
        bytes_add(out, 1,
                  (peer->live || peer->presumed ? SAVED_LIVE : 0U) |
                      (peer->active ? SAVED_ACTIVE : 0U));
    }
}

bool roster_load(struct roster *roster, struct str saved)
{
    struct bytes_reader reader = {saved, false};
    roster_free(roster);
    while (reader.rest.len) {
        struct entry entry;
        struct str name = bytes_read_run(&reader);
        bool whole = entry_decode(&entry, bytes_read_run(&reader));
        int64_t silent_ms = (int64_t)bytes_read(&reader, 4);
        uint64_t flags = bytes_read(&reader, 1);
        if (!whole || reader.failed)
            return false;
        struct peer *peer = enrol(roster, name, entry.address);
        if (!peer)
            continue;
        peer->heard_ms = entry.heard_ms;
        peer->admitted_ms = entry.admitted_ms;
        peer->restored = entry.restored;
        peer->forgotten = entry.flags & ENTRY_FORGOTTEN;
        peer->offer = peer->forgotten ? OFFER_DUE : OFFER_NONE;
        peer->silent_ms = silent_ms;
        peer->presumed = flags & SAVED_LIVE;
        peer->active = flags & SAVED_ACTIVE;
    }
    recount(roster);
    return true;
}

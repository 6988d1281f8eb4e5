/* The roster's dealings with each lane's register in Redis, and with the ledger. */
#include "store/counter.h"
#include "store/engine/peers.h"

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

static struct entry entry_of(const struct peer *peer, const struct signature *signature)
{
    return (struct entry){signature->heard_ms, signature->admitted_ms, signature->restored,
                          peer->forgotten ? ENTRY_FORGOTTEN : 0, str_from(peer->address)};
}

void roster_lose_redis(struct roster *roster, size_t lane)
{
    EACH_PEER (peer, roster)
        peer->signatures[lane].registered = false;
    roster_recount(roster);
}

void roster_begin_epoch(struct roster *roster, size_t lane, uint64_t epoch, int64_t began_ms)
{
    EACH_PEER (peer, roster) {
        struct signature *signature = &peer->signatures[lane];
        if (signature->active)
            signature->admitted_ms = MAX(signature->admitted_ms, began_ms);
        signature->active = signature->registered = false;
        if (signature->heard_ms || signature->admitted_ms) {
            signature->offer = OFFER_DUE;
            roster->lanes[lane].wants_sync = true;
        }
    }
    roster->lanes[lane].epoch = epoch;
    roster->changes++;
    roster_recount(roster);
}

void roster_offer(struct roster *roster, size_t lane, struct buf *out)
{
    roster->lanes[lane].wants_sync = false;
    EACH_PEER (peer, roster) {
        struct signature *signature = &peer->signatures[lane];
        if (signature->claim == CLAIM_MADE)
            signature->claim = CLAIM_ASKED;
        if (signature->offer != OFFER_NONE) {
            struct entry entry = entry_of(peer, signature);
            bytes_add_run(out, str_from(peer->name));
            entry_encode(&entry, out);
            signature->offer = OFFER_SENT;
        }
    }
}

void roster_offers_taken(struct roster *roster, size_t lane)
{
    EACH_PEER (peer, roster)
        if (peer->signatures[lane].offer == OFFER_SENT)
            peer->signatures[lane].offer = OFFER_NONE;
}

static void read_entry(struct roster *roster, size_t lane, struct str name,
                       const struct entry *entry, int64_t redis_ms)
{
    bool known = map_get(&roster->peers, name);
    int64_t age_ms = MAX(redis_ms - entry->heard_ms, 0);
    bool registered = (entry->flags & ENTRY_RUNNING) && age_ms < LEASE_MS;
    struct peer *peer = roster_enrol(roster, name, known && !registered ? STR("") : entry->address);
    if (!peer)
        return;
    struct signature *signature = &peer->signatures[lane];
    if (peer->forgotten && entry->heard_ms <= signature->heard_ms)
        return;

    /* Until the peer has restored, the entry may itself have been rewound. */
    bool guards = entry->flags & ENTRY_GUARDS;
    int64_t admitted_ms = guards ? entry->heard_ms + LEASE_MS : entry->admitted_ms;
    if (entry->restored != roster->lanes[lane].epoch)
        admitted_ms = MAX(admitted_ms, signature->admitted_ms);
    roster->changes +=
        signature->restored != entry->restored || signature->active != (registered && guards);
    *signature = (struct signature){entry->heard_ms,      admitted_ms, entry->restored, registered,
                                    registered && guards, CLAIM_NONE,  signature->offer};

    if ((entry->flags & ENTRY_FORGOTTEN) && !peer->live) {
        peer->forgotten = true;
        peer->presumed = false;
        roster_revise(roster);
    } else if (registered) {
        roster_mark_heard(roster, peer);
    } else if (!known) {
        peer->silent_ms = age_ms;
    }
}

/* Only gossip says that the peer may have admitted until then. A node that joins after the peer has
 * died will not hear that, so the register must. */
static void suspect(struct roster *roster, size_t lane, struct signature *signature,
                    int64_t admitted_ms)
{
    signature->admitted_ms = admitted_ms;
    signature->offer = OFFER_DUE;
    roster->lanes[lane].wants_sync = true;
    roster->changes++;
}

void roster_read(struct roster *roster, size_t lane, const struct str *fields, size_t count,
                 int64_t began_ms, int64_t redis_ms)
{
    EACH_PEER (peer, roster)
        peer->signatures[lane].registered = false;
    for (size_t i = 0; i + 1 < count; i += 2) {
        struct entry entry;
        if (entry_decode(&entry, fields[i + 1]))
            read_entry(roster, lane, fields[i], &entry, redis_ms);
    }
    EACH_PEER (peer, roster) {
        struct signature *signature = &peer->signatures[lane];
        if (signature->claim == CLAIM_ASKED) {
            signature->claim = CLAIM_NONE;
            suspect(roster, lane, signature, redis_ms);
        }
        /* A running peer's entry may have been rewound to before its last admission. */
        if (peer->live && peer->guards && signature->heard_ms &&
            signature->admitted_ms < began_ms && signature->restored != roster->lanes[lane].epoch)
            suspect(roster, lane, signature, began_ms);
    }
    roster->redis_ms = redis_ms;
    roster_recount(roster);
}

/* With no Redis, one empty entry carries the address. */
void roster_save(const struct roster *roster, struct buf *out)
{
    static const struct signature unsigned_peer;
    size_t count = MAX(roster->lane_count, 1);
    EACH_PEER (peer, roster) {
        bytes_add_run(out, str_from(peer->name));
        bytes_add(out, 4, (uint64_t)MIN(peer->silent_ms, ROSTER_MEMORY_MS));
        bytes_add(out, 1, peer->live || peer->presumed);
        bytes_add(out, 1, count);
        for (size_t lane = 0; lane < count; lane++) {
            const struct signature *signature =
                roster->lane_count ? &peer->signatures[lane] : &unsigned_peer;
            struct entry entry = entry_of(peer, signature);
            entry.flags |= signature->active ? ENTRY_GUARDS : 0;
            entry.flags |= signature->claim != CLAIM_NONE ? ENTRY_CLAIMED : 0;
            entry_encode(&entry, out);
        }
    }
}

static bool load_peer(struct roster *roster, struct bytes_reader *reader)
{
    struct str name = bytes_read_run(reader);
    int64_t silent_ms = (int64_t)bytes_read(reader, 4);
    bool live = bytes_read(reader, 1);
    size_t count = bytes_read(reader, 1);
    for (size_t saved = 0; saved < count; saved++) {
        struct entry entry;
        if (!entry_decode(&entry, bytes_read_run(reader)))
            return false;
        struct peer *peer = roster_enrol(roster, name, entry.address);
        if (!peer)
            continue;
        peer->silent_ms = silent_ms;
        peer->presumed = live;
        peer->forgotten = entry.flags & ENTRY_FORGOTTEN;
        for (size_t lane = saved; lane < roster->lane_count; lane += count)
            peer->signatures[lane] = (struct signature){
                .heard_ms = entry.heard_ms,
                .admitted_ms = entry.admitted_ms,
                .restored = entry.restored,
                .active = entry.flags & ENTRY_GUARDS,
                .claim = entry.flags & ENTRY_CLAIMED ? CLAIM_MADE : CLAIM_NONE,
                .offer = peer->forgotten ? OFFER_DUE : OFFER_NONE,
            };
    }
    return !reader->failed;
}

bool roster_load(struct roster *roster, struct str saved)
{
    struct bytes_reader reader = {saved, false};
    roster_free(roster);
    while (reader.rest.len)
        if (!load_peer(roster, &reader))
            return false;
    roster_recount(roster);
    return true;
}

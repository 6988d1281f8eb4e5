#include "store/engine/peers.h"

#include "base/log.h"
#include "base/mem.h"

/* After a restart, peers that were live are taken to be so until gossip has had time to say. Alone,
 * a node would get a larger share than it had. */
enum { TRUST_SAVED_MS = 5000 };

static bool is_counted(const struct peer *peer)
{
    return !peer->forgotten && peer->silent_ms < ROSTER_MEMORY_MS;
}

static bool is_registered(const struct roster *roster, const struct peer *peer)
{
    for (size_t lane = 0; lane < roster->lane_count; lane++)
        if (peer->signatures[lane].registered)
            return true;
    return false;
}

/* The last admission that the peer has yet to restore to a lane; 0 if there is none. */
static int64_t unrestored_ms(const struct roster *roster, const struct peer *peer, size_t lane)
{
    const struct signature *signature = &peer->signatures[lane];
    bool restored = peer->forgotten || signature->restored == roster->lanes[lane].epoch;
    return restored ? 0 : signature->admitted_ms;
}

void roster_recount(struct roster *roster)
{
    struct headcount count = {1, 1};
    for (size_t lane = 0; lane < roster->lane_count; lane++)
        roster->lanes[lane].awaited_ms = 0;
    EACH_PEER (peer, roster) {
        /* Without gossip, the register is all that a node hears of the others. */
        count.live += roster->gossips ? peer->live || peer->presumed : is_registered(roster, peer);
        count.roster += is_counted(peer);
        for (size_t lane = 0; lane < roster->lane_count; lane++)
            roster->lanes[lane].awaited_ms =
                MAX(roster->lanes[lane].awaited_ms, unrestored_ms(roster, peer, lane));
    }
    count.roster = MAX(count.roster, roster->min_nodes);
    roster->count = count;
}

void roster_revise(struct roster *roster)
{
    roster->revision++;
    roster->changes++;
}

void roster_init(struct roster *roster, const struct engine_options *options, size_t lane_count,
                 int64_t now_ms)
{
    *roster = (struct roster){
        .own_name = options->name,
        .gossips = options->address != NULL,
        .min_nodes = options->min_nodes,
        .trust_saved_until_ms = now_ms + TRUST_SAVED_MS,
        .aged_ms = now_ms,
        .lane_count = lane_count,
    };
    roster_recount(roster);
}

void roster_free(struct roster *roster)
{
    EACH_PEER (peer, roster)
        free(peer);
    map_free(&roster->peers);
}

struct peer *roster_enrol(struct roster *roster, struct str name, struct str address)
{
    struct peer *peer = map_get(&roster->peers, name);
    if (!peer) {
        if (!name.len || name.len > ROSTER_NAME_MAX || memchr(name.data, 0, name.len) ||
            str_equal(name, str_from(roster->own_name)) || roster->peers.count == ROSTER_PEERS_MAX)
            return NULL;
        peer = mem_alloc(sizeof *peer + roster->lane_count * sizeof(struct signature));
        memcpy(peer->name, name.data, name.len);
        map_put(&roster->peers, str_from(peer->name), peer);
        roster_revise(roster);
    }
    if (address.len && address.len <= ROSTER_ADDRESS_MAX &&
        !str_equal(address, str_from(peer->address))) {
        memcpy(peer->address, address.data, address.len);
        peer->address[address.len] = '\0';
        roster_revise(roster);
    }
    return peer;
}

void roster_mark_heard(struct roster *roster, struct peer *peer)
{
    if (!is_counted(peer))
        roster_revise(roster);
    peer->forgotten = false;
    peer->silent_ms = 0;
}

void roster_hear(struct roster *roster, struct str name, struct str address, bool live, bool guards)
{
    struct peer *peer = roster_enrol(roster, name, address);
    if (!peer)
        return;
    roster->changes += peer->live != live;
    peer->live = live;
    peer->guards = guards;
    peer->presumed = false;
    if (live)
        roster_mark_heard(roster, peer);
    for (size_t lane = 0; guards && lane < roster->lane_count; lane++) {
        struct signature *signature = &peer->signatures[lane];
        if (!signature->heard_ms && !signature->admitted_ms && signature->claim == CLAIM_NONE) {
            signature->claim = CLAIM_MADE;
            roster->changes++;
        }
        roster->lanes[lane].wants_sync |=
            signature->claim == CLAIM_MADE || signature->restored != roster->lanes[lane].epoch;
    }
    roster_recount(roster);
}

bool roster_forget(struct roster *roster, struct str name, struct error *error)
{
    struct peer *peer = map_get(&roster->peers, name);
    if (str_equal(name, str_from(roster->own_name)))
        return error_set(error, "%.*s is this node, and is running", STR_ARG(name));
    if (!peer || peer->forgotten)
        return error_set(error, "no node named %.*s is known", STR_ARG(name));
    if (peer->live || is_registered(roster, peer))
        return error_set(error, "%s is still heard from; stop it, or try again in a few seconds",
                         peer->name);
    peer->forgotten = true;
    peer->presumed = false;
    for (size_t lane = 0; lane < roster->lane_count; lane++) {
        struct signature *signature = &peer->signatures[lane];
        signature->active = false;
        signature->heard_ms = MAX(signature->heard_ms, roster->redis_ms);
        signature->offer = OFFER_DUE;
        roster->lanes[lane].wants_sync = true;
    }
    roster_revise(roster);
    roster_recount(roster);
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
        .registered = is_registered(roster, peer),
        .counted = is_counted(peer),
    };
    for (size_t lane = 0; roster->closed_lifetime_ms && lane < roster->lane_count; lane++) {
        int64_t admitted_ms = unrestored_ms(roster, peer, lane);
        entry->awaited |=
            admitted_ms && admitted_ms + roster->closed_lifetime_ms > roster->redis_ms;
    }
    return true;
}

uint64_t roster_revision(const struct roster *roster)
{
    return roster->revision;
}

static struct peer *find_obsolete(const struct roster *roster)
{
    int64_t horizon_ms = roster->redis_ms - MAX(roster->closed_lifetime_ms, ROSTER_MEMORY_MS);
    EACH_PEER (peer, roster) {
        bool obsolete = !is_counted(peer);
        for (size_t lane = 0; obsolete && lane < roster->lane_count; lane++)
            obsolete = peer->signatures[lane].heard_ms < horizon_ms &&
                       peer->signatures[lane].admitted_ms < horizon_ms;
        if (obsolete)
            return peer;
    }
    return NULL;
}

void roster_tick(struct roster *roster, int64_t now_ms, int64_t redis_ms, bool witnessed,
                 int64_t closed_lifetime_ms)
{
    /* A longer gap means that this node was not running, and so was not listening. */
    int64_t elapsed_ms = witnessed ? MIN(now_ms - roster->aged_ms, 2 * HEARTBEAT_MS) : 0;
    roster->aged_ms = now_ms;
    roster->redis_ms = redis_ms;
    roster->closed_lifetime_ms = closed_lifetime_ms;

    EACH_PEER (peer, roster) {
        peer->presumed &= now_ms < roster->trust_saved_until_ms;
        if (peer->live || is_registered(roster, peer) || !is_counted(peer))
            continue;
        peer->silent_ms += elapsed_ms;
        if (!is_counted(peer)) {
            log_info("node %s has been silent for ten minutes, and leaves the roster", peer->name);
            roster_revise(roster);
        }
    }
    for (struct peer *peer; (peer = find_obsolete(roster)); roster_revise(roster))
        free(map_remove(&roster->peers, str_from(peer->name)));
    roster_recount(roster);
}

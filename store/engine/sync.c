/* A lane's heartbeat: it finds the epoch, signs and reads the register of nodes, and exchanges
 * pauses.
 *
 * A new epoch means that Redis lost data. Every node then restores what it saw, and says so in the
 * register. Fail-closed clients wait for each node that may have admitted a charge that still
 * counts: a node that admitted on its own restore alone could grant what another had seen spent.
 *
 *     keys       the marker, the register and the list of pauses
 *     argument   a spare epoch[8] and ticket key[32], pauses read[6] returning[1] reads[1]
 *                memory_ms[6], this node's name and entry (runs), what pauses_offer() writes,
 *                then names and entries for its peers
 *     reply      epoch[8] began_ms[6] pauses[6] ticket key[32] eviction policy (a run), and the
 *                pauses not yet read; then items for names and entries */
#include <stdio.h>

#include "base/log.h"
#include "store/engine/state.h"

enum {
    /* A node that joined just before the loss may be known to nobody. It probes at least this soon
     * after the epoch begins, and is then awaited like any other. */
    QUIET_MS = PROBE_INTERVAL_MS + 200,
    WAITING_HEARTBEAT_MS = 100,
    /* A large cluster reads the register less often, so that Redis's load grows only linearly. */
    READ_MS_PER_NODE = 10,
};

bool sync_holds(const struct lane *lane, int64_t lifetime_ms)
{
    struct moment now = lane_moment(lane);
    int64_t awaited_ms = lane->engine->roster.lanes[lane->index].awaited_ms;
    return lane->epoch.restored != lane->epoch.id || now.node_ms < lane->epoch.quiet_until_ms ||
           (awaited_ms && awaited_ms + lifetime_ms > now.redis_ms);
}

bool sync_holds_any(const struct lane *lane)
{
    return lane->engine->closed_lifetime_ms && sync_holds(lane, lane->engine->closed_lifetime_ms);
}

static bool expects_peers(const struct engine *engine)
{
    return engine->options.joins || engine->options.min_nodes > 1;
}

bool sync_is_starting(const struct lane *lane)
{
    const struct epoch *epoch = &lane->epoch;
    return lane->engine->closed_lifetime_ms && expects_peers(lane->engine) &&
           (!epoch->id || (epoch->is_first && engine_now_ms(lane->engine) < epoch->quiet_until_ms));
}

static bool roster_wants_sync(const struct lane *lane)
{
    return lane->engine->roster.lanes[lane->index].wants_sync;
}

static void add_own_entry(const struct lane *lane, struct buf *out)
{
    const struct engine *engine = lane->engine;
    struct entry entry = {
        .admitted_ms = lane->epoch.admitted_ms,
        .restored = lane->epoch.restored,
        .address = engine->options.address ? str_from(engine->options.address) : STR(""),
    };
    if (!lane->sync.signing_off)
        entry.flags = engine->closed_lifetime_ms ? ENTRY_RUNNING | ENTRY_GUARDS : ENTRY_RUNNING;
    bytes_add_run(out, str_from(engine->options.name));
    entry_encode(&entry, out);
}

static void send_sync(struct lane *lane)
{
    struct engine *engine = lane->engine;
    struct sync *sync = &lane->sync;
    int64_t interval_ms = sync_holds_any(lane) ? WAITING_HEARTBEAT_MS : HEARTBEAT_MS;
    sync->due_us = engine->now_us + interval_ms * US_PER_MS;
    sync->reading = lane->link.state == LINK_GREETING || roster_wants_sync(lane) ||
                    engine->now_us >= sync->read_due_us;
    if (sync->reading)
        sync->read_due_us =
            engine->now_us + (int64_t)engine->roster.peers.count * READ_MS_PER_NODE * US_PER_MS;

    struct command *command = command_begin(lane);
    name_control(lane, STR("nodes"), &command->names);
    command_end_key(command);
    name_control(lane, STR("pauses"), &command->names);
    command_end_key(command);

    struct buf *out = &command->argument;
    bytes_add(out, 8, rng_next(&engine->rng) | 1);
    buf_add(out, (struct str){(const char *)engine->ticket_keys.agreed.keys[0], TICKET_KEY_SIZE});
    bytes_add(out, COUNTER_FIELD_SIZE, sync->pauses_read);
    bytes_add(out, 1, sync->returning);
    bytes_add(out, 1, sync->reading);
    bytes_add(out, COUNTER_FIELD_SIZE, (uint64_t)MAX(engine->closed_lifetime_ms, ROSTER_MEMORY_MS));
    add_own_entry(lane, out);
    pauses_offer(lane, out);
    roster_offer(&engine->roster, lane->index, out);
    link_send(lane, SCRIPT_SYNC, engine->now_us + engine_timeout_us(engine));
}

/* Notices what should be announced at once. */
static void review(struct lane *lane)
{
    struct engine *engine = lane->engine;
    struct epoch *epoch = &lane->epoch;
    struct sync *sync = &lane->sync;
    if (epoch->restored != epoch->id && reconcile_is_done(lane, true)) {
        epoch->restored = epoch->id;
        engine->ledger.node_unsaved = true;
        sync->due_us = 0;
    }
    if (engine->leave_by_us && !sync->signing_off && !engine->pending_count &&
        !engine->errand_count && list_is_empty(&lane->deferred[0]) &&
        list_is_empty(&lane->deferred[1]) && epoch->restored == epoch->id &&
        reconcile_is_done(lane, false)) {
        sync->signing_off = true;
        sync->due_us = 0;
    }
    if (roster_wants_sync(lane) || pauses_want_sync(lane))
        sync->due_us = 0;

    bool holding = !sync_is_starting(lane) && sync_holds_any(lane);
    if (holding && !sync->holding)
        log_warn("%s: fail-closed clients are refused until every node has restored its counts; "
                 "`sentinel status` names those awaited, and `sentinel forget` drops a dead one",
                 lane->label);
    else if (!holding && sync->holding)
        log_info("%s: fail-closed clients are served again", lane->label);
    sync->holding = holding;
}

int64_t sync_tick(struct lane *lane)
{
    const struct link *link = &lane->link;
    if (link->state < LINK_GREETING || link->resume_us || link->in_flight[SCRIPT_SYNC] ||
        lane->sync.signed_off)
        return CLOCK_NEVER;
    if (link->state == LINK_UP) {
        review(lane);
        if (lane->engine->now_us < lane->sync.due_us)
            return lane->sync.due_us;
    }
    send_sync(lane);
    return CLOCK_NEVER;
}

static void begin_epoch(struct lane *lane, uint64_t id, int64_t age_ms, int64_t began_ms)
{
    struct engine *engine = lane->engine;
    struct epoch *epoch = &lane->epoch;
    if (epoch->id) {
        if (!lane->reconciler.restoring)
            log_warn("%s may have lost data (restarted, failed over, moved, flushed or evicting): "
                     "restoring what this node saw",
                     lane->label);
        engine->state_losses++;
        lane->reconciler.restoring = true;
        lane->sync.pauses_taken = 0;
        lane->sync.pauses_lost = engine->pauses.serial;
        reconcile_review_all(lane);
    } else {
        epoch->restored = id;
    }
    /* A newcomer cannot tell a new cluster from one whose Redis has just come back empty. Hearing
     * peers does not settle it, since they may be newcomers too. */
    epoch->is_first = !epoch->id;
    if (!epoch->is_first || expects_peers(engine))
        epoch->quiet_until_ms = engine_now_ms(engine) - age_ms + QUIET_MS;
    epoch->id = id;
    engine->ledger.node_unsaved = true;
    roster_begin_epoch(&engine->roster, lane->index, id, began_ms);
}

static void learn_eviction_policy(struct lane *lane, struct str policy)
{
    struct sync *sync = &lane->sync;
    if (str_equal(policy, str_from(sync->eviction_policy)))
        return;
    (void)snprintf(sync->eviction_policy, sizeof sync->eviction_policy, "%.*s", STR_ARG(policy));
    bool unknown = str_equal(policy, STR("unknown"));
    sync->evicts = !unknown && !str_equal(policy, STR("noeviction"));
    if (sync->evicts)
        log_warn("%s may evict counters (maxmemory-policy %s): set it to noeviction", lane->label,
                 sync->eviction_policy);
    else if (unknown)
        log_warn("%s does not let this user run INFO, so evictions go unseen, and every "
                 "reconnection is treated as a loss of data",
                 lane->label);
}

static void learn_pauses(struct lane *lane, struct bytes_reader *news)
{
    while (news->rest.len && !news->failed) {
        int64_t until_ms = (int64_t)bytes_read(news, COUNTER_FIELD_SIZE);
        struct str subject = bytes_read_run(news);
        pause_learn(lane->engine, subject, until_ms - lane->link.offset_us / US_PER_MS, true);
    }
}

bool sync_apply(struct lane *lane, struct outcome *outcome)
{
    struct engine *engine = lane->engine;
    struct sync *sync = &lane->sync;
    struct bytes_reader *heading = &outcome->heading;
    uint8_t ticket_key[TICKET_KEY_SIZE];
    uint64_t id = bytes_read(heading, 8);
    int64_t began_ms = (int64_t)bytes_read(heading, COUNTER_FIELD_SIZE);
    uint64_t pauses = bytes_read(heading, COUNTER_FIELD_SIZE);
    bytes_read_into(heading, ticket_key, sizeof ticket_key);
    struct str policy = bytes_read_run(heading);
    if (heading->failed || !id || policy.len >= sizeof sync->eviction_policy)
        return false;

    sync->returning = false;
    sync->signed_off = sync->signing_off;
    sync->sent_us = outcome->sent_us;
    sync->pauses_read = pauses;
    sync->pauses_taken = sync->pauses_offered;
    roster_offers_taken(&engine->roster, lane->index);
    learn_eviction_policy(lane, policy);
    if (lane->index == 0)
        engine->ledger.node_unsaved |= ticket_keys_adopt(&engine->ticket_keys.agreed, ticket_key);
    if (id != lane->epoch.id)
        begin_epoch(lane, id, MAX(outcome->redis_ms - began_ms, 0), began_ms);
    learn_pauses(lane, heading);
    if (sync->reading)
        roster_read(&engine->roster, lane->index, outcome->items, outcome->item_count, began_ms,
                    outcome->redis_ms);
    return true;
}

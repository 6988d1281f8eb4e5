/* The heartbeat: it finds the epoch, signs the register of nodes, and reads it.
 *
 * A new epoch means that Redis lost data. Every node then restores what it saw, and says so in the
 * register. Fail-closed clients wait for each node that may have admitted a charge that still
 * counts: a node that admitted on its own restore alone could grant what another had seen spent.
 *
 *     keys       the marker and the register
 *     argument   spare epoch[8] returning[1] reads[1] memory_ms[6], then names and entries as runs:
 *                this node's, and those that it offers for its peers
 *     reply      epoch[8] began_ms[6] eviction policy; then items for names and entries */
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

bool sync_guards(const struct engine *engine)
{
    return engine->epoch.id && engine->closed_lifetime_ms;
}

bool sync_holds(const struct engine *engine, int64_t lifetime_ms)
{
    int64_t now_ms = engine_moment(engine).redis_ms;
    int64_t awaited_ms = engine->roster.awaited_ms;
    return engine->epoch.restored != engine->epoch.id ||
           engine_moment(engine).node_ms < engine->epoch.quiet_until_ms ||
           (awaited_ms && awaited_ms + lifetime_ms > now_ms);
}

bool sync_holds_any(const struct engine *engine)
{
    return engine->closed_lifetime_ms && sync_holds(engine, engine->closed_lifetime_ms);
}

static void add_own_entry(struct engine *engine, struct buf *out)
{
    const char *address = engine->options.address;
    struct entry entry = {
        .admitted_ms = engine->epoch.admitted_ms,
        .restored = engine->epoch.restored,
        .address = address ? str_from(address) : STR(""),
    };
    if (!engine->sync.signing_off)
        entry.flags = engine->closed_lifetime_ms ? ENTRY_RUNNING | ENTRY_GUARDS : ENTRY_RUNNING;
    bytes_add_run(out, str_from(engine->options.name));
    entry_encode(&entry, out);
}

static void send_sync(struct engine *engine)
{
    struct sync *sync = &engine->sync;
    struct command *command = &engine->command;
    int64_t interval_ms = sync_holds_any(engine) ? WAITING_HEARTBEAT_MS : HEARTBEAT_MS;
    sync->due_us = engine->now_us + interval_ms * US_PER_MS;
    sync->reading = engine->link.state == LINK_GREETING || engine->roster.wants_sync ||
                    engine->now_us >= sync->read_due_us;
    if (sync->reading)
        sync->read_due_us =
            engine->now_us + (int64_t)engine->roster.peers.count * READ_MS_PER_NODE * US_PER_MS;

    command_begin(command);
    command_add_register(command);
    bytes_add(&command->argument, 8, rng_next(&engine->rng) | 1);
    bytes_add(&command->argument, 1, sync->returning);
    bytes_add(&command->argument, 1, sync->reading);
    bytes_add(&command->argument, COUNTER_FIELD_SIZE,
              (uint64_t)MAX(engine->closed_lifetime_ms, ROSTER_MEMORY_MS));
    add_own_entry(engine, &command->argument);
    roster_offer(&engine->roster, &command->argument);
    link_send(engine, SCRIPT_SYNC, engine->now_us + link_timeout_us(engine));
}

/* Notices what should be announced at once. */
static void review(struct engine *engine)
{
    struct epoch *epoch = &engine->epoch;
    struct sync *sync = &engine->sync;
    if (epoch->restored != epoch->id && settle_is_done(engine, true)) {
        epoch->restored = epoch->id;
        engine->ledger.node_unsaved = true;
        sync->due_us = 0;
    }
    if (engine->leave_by_us && !sync->signing_off && !engine->pending_count &&
        epoch->restored == epoch->id && settle_is_done(engine, false)) {
        sync->signing_off = true;
        sync->due_us = 0;
    }

    bool holding = sync_holds_any(engine);
    if (holding && !sync->holding)
        log_warn("fail-closed clients are refused until every node has restored its counts; "
                 "`sentinel status` names those awaited, and `sentinel forget` drops a dead one");
    else if (!holding && sync->holding)
        log_info("fail-closed clients are served again");
    sync->holding = holding;
}

int64_t sync_tick(struct engine *engine)
{
    const struct link *link = &engine->link;
    if (link->state < LINK_GREETING || link->in_flight[SCRIPT_SYNC] || engine->has_left)
        return CLOCK_NEVER;
    if (link->state == LINK_UP)
        review(engine);
    if (link->state == LINK_UP && !engine->roster.wants_sync &&
        engine->now_us < engine->sync.due_us)
        return engine->sync.due_us;
    send_sync(engine);
    return CLOCK_NEVER;
}

static void begin_epoch(struct engine *engine, uint64_t id, int64_t age_ms, int64_t began_ms)
{
    struct epoch *epoch = &engine->epoch;
    if (epoch->id) {
        if (!engine->settlement.restoring)
            log_warn("Redis has lost data (restarted, failed over, flushed or evicting): "
                     "restoring what this node saw");
        epoch->losses++;
        epoch->quiet_until_ms = engine_moment(engine).node_ms - age_ms + QUIET_MS;
        engine->settlement.restoring = true;
        settle_review_all(engine);
    } else {
        epoch->restored = id;
    }
    epoch->id = id;
    engine->ledger.node_unsaved = true;
    roster_begin_epoch(&engine->roster, id, began_ms);
}

static void learn_eviction_policy(struct sync *sync, struct str policy)
{
    if (str_equal(policy, str_from(sync->eviction_policy)))
        return;
    (void)snprintf(sync->eviction_policy, sizeof sync->eviction_policy, "%.*s", STR_ARG(policy));
    bool unknown = str_equal(policy, STR("unknown"));
    sync->evicts = !unknown && !str_equal(policy, STR("noeviction"));
    if (sync->evicts)
        log_warn("Redis may evict counters (maxmemory-policy %s): set it to noeviction",
                 sync->eviction_policy);
    else if (unknown)
        log_warn("this Redis user may not run INFO, so evictions go unseen, and every "
                 "reconnection is treated as a loss of data");
}

bool sync_apply(struct engine *engine, struct outcome *outcome)
{
    struct sync *sync = &engine->sync;
    uint64_t id = bytes_read(&outcome->heading, 8);
    int64_t began_ms = (int64_t)bytes_read(&outcome->heading, COUNTER_FIELD_SIZE);
    struct str policy = outcome->heading.rest;
    if (outcome->heading.failed || !id || policy.len >= sizeof sync->eviction_policy)
        return false;

    sync->returning = false;
    learn_eviction_policy(sync, policy);
    roster_offers_taken(&engine->roster);
    if (id != engine->epoch.id)
        begin_epoch(engine, id, MAX(outcome->redis_ms - began_ms, 0), began_ms);
    if (sync->reading)
        roster_read(&engine->roster, outcome->items, outcome->item_count, outcome->redis_ms);
    engine->has_left |= sync->signing_off;
    return true;
}

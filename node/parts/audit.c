#include "node/parts/audit.h"

#include <inttypes.h>

#include "audit/journal.h"
#include "audit/key_hash.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "node/http/json.h"
#include "node/monitor/prometheus.h"
#include "node/parts/supervisor.h"

_Static_assert((int)DECISION_ID_SIZE == RECORD_ID_SIZE, "ids are recorded whole");
_Static_assert((int)POLICY_UNITS_MAX <= RECORD_UNITS_MAX, "every unit is recorded");

struct audit {
    uv_timer_t tick;
    struct journal *journal;
    struct supervisor *supervisor; /* NULL if the worker is run by someone else */
    struct key_hasher hasher;
    uint64_t pending;
};

static struct journal_status read_status(struct audit *audit)
{
    struct journal_status status = journal_status(audit->journal, clock_wall_ms());
    audit->pending = status.pending;
    return status;
}

static void on_tick(uv_timer_t *tick)
{
    struct audit *audit = CONTAINER_OF(tick, struct audit, tick);
    journal_tick(audit->journal, clock_wall_ms());
    (void)read_status(audit);
}

struct audit *audit_open(uv_loop_t *loop, const struct audit_options *options, struct error *error)
{
    struct journal *journal = journal_open(
        &(struct journal_options){options->state_dir, options->node_name, options->journal_max},
        clock_wall_ms(), error);
    if (!journal)
        return NULL;
    struct audit *audit = mem_alloc(sizeof *audit);
    audit->journal = journal;
    audit->hasher = key_hasher_make(options->key_secret);
    uv_timer_init(loop, &audit->tick);
    uv_timer_start(&audit->tick, on_tick, JOURNAL_TICK_MS, JOURNAL_TICK_MS);
    if (!options->no_worker)
        audit->supervisor =
            supervisor_open(loop, &(struct worker_options){.postgres_url = options->postgres_url,
                                                           .state_dir = options->state_dir,
                                                           .retention = options->retention});
    return audit;
}

void audit_record(struct audit *audit, const struct decision *decision)
{
    if (decision->peek)
        return;
    const struct client *client = decision->client;
    struct key_hash room;
    struct record record = {
        .id = decision->id,
        .at_ms = decision->at_ms,
        .labels = {client->name, decision->caller, source_name(decision->source), client->units,
                   client->unit_count},
        .key = key_hasher_apply(&audit->hasher, decision->key, &room),
        .request_id = decision->request_id,
        .costs = decision->costs,
        .allowed = decision->allowed,
        .reason = reason_name(decision->reason),
        .waited_ms = (uint32_t)decision->waited_ms,
    };
    if (client->audits_decisions)
        journal_append(audit->journal, &record);
    else
        journal_count(audit->journal, &record);
}

void audit_record_amendment(struct audit *audit, const struct amendment *amendment)
{
    const struct client *client = amendment->client;
    struct event event = {.at_ms = clock_wall_ms(),
                          .id = amendment->id,
                          .labels = {.client = client->name, .caller = amendment->caller}};
    if (!amendment->renew) {
        event.kind = EVENT_SETTLEMENT;
        event.labels.source = source_name(amendment->source);
        event.labels.units = client->units;
        event.labels.unit_count = client->unit_count;
        event.decided_ms = amendment->decided_ms;
        event.reserved = amendment->reserved;
        event.costs = amendment->costs;
        journal_note(audit->journal, &event);
    } else if (amendment->ticket.len && client->audits_decisions) {
        event.kind = EVENT_RENEWAL;
        event.until_ms = event.at_ms + amendment->lease_ms;
        journal_note(audit->journal, &event);
    }
}

void audit_record_pause(struct audit *audit, const struct client *client, struct str key,
                        struct str caller, struct str author, int64_t for_ms)
{
    struct key_hash room;
    int64_t now_ms = clock_wall_ms();
    struct event event = {
        .kind = EVENT_PAUSE,
        .at_ms = now_ms,
        .labels = {.client = client->name, .caller = caller},
        .until_ms = now_ms + for_ms,
        .key = key_hasher_apply(&audit->hasher, key, &room),
        .author = author,
    };
    journal_note(audit->journal, &event);
}

void audit_flush(struct audit *audit)
{
    journal_flush(audit->journal);
}

uint64_t audit_pending(const struct audit *audit)
{
    return audit->pending;
}

static json_t *problem(const char *message)
{
    return *message ? http_json_text(message) : json_null();
}

static json_t *worker_status(const struct supervisor *supervisor)
{
    if (!supervisor)
        return json_null();
    int pid = supervisor_pid(supervisor);
    return json_pack("{s:o, s:I}", "pid", pid ? json_integer(pid) : json_null(), "restarts",
                     (json_int_t)supervisor_restarts(supervisor));
}

json_t *audit_status(struct audit *audit)
{
    static const char *const details[] = {
        [DETAIL_ALL] = "all", [DETAIL_ALLOWED] = "allowed", [DETAIL_COUNTS] = "none"};
    struct journal_status status = read_status(audit);
    /* clang-format off */
    return json_pack("{s:b, s:I, s:I, s:I, s:I, s:s, s:I, s:I, s:o, s:o, s:o}",
        "enabled", true,
        "pending", (json_int_t)status.pending,
        "lag_ms", (json_int_t)status.lag_ms,
        "journal_bytes", (json_int_t)status.bytes,
        "journal_bytes_max", (json_int_t)status.bytes_max,
        "rows", details[status.detail],
        "gap_decisions", (json_int_t)status.gap_decisions,
        "damaged_files", (json_int_t)status.damaged_count,
        "journal_error", problem(status.write_error),
        "worker_error", problem(status.ship_error),
        "worker", worker_status(audit->supervisor));
    /* clang-format on */
}

void audit_metrics(struct audit *audit, struct buf *out)
{
    struct journal_status status = read_status(audit);
    prometheus_gauge(out, "audit_pending_decisions", "Decisions not yet in PostgreSQL.",
                     (double)status.pending);
    prometheus_gauge(out, "audit_lag_seconds", "About how long the oldest of them has waited.",
                     (double)status.lag_ms / 1000);
    prometheus_gauge(out, "audit_journal_bytes", "The journal's size on disk.",
                     (double)status.bytes);
    prometheus_gauge(out, "audit_journal_max_bytes", "The journal's cap.",
                     (double)status.bytes_max);
    prometheus_gauge(out, "audit_journal_writable", "0 while the journal cannot be written.",
                     !*status.write_error);
    prometheus_gauge(out, "audit_damaged_files", "Damaged parts of the journal, set aside.",
                     status.damaged_count);
    prometheus_counter(out, "audit_gap_decisions_total",
                       "Decisions recorded in less detail for lack of room.", status.gap_decisions);
    prometheus_counter(out, "audit_worker_restarts_total", "Times that the worker was restarted.",
                       audit->supervisor ? supervisor_restarts(audit->supervisor) : 0);
}

void audit_leave(struct audit *audit)
{
    uv_timer_stop(&audit->tick);
    journal_finish(audit->journal, clock_wall_ms());
    if (audit->supervisor)
        supervisor_leave(audit->supervisor);
}

bool audit_has_left(const struct audit *audit)
{
    return !audit->supervisor || supervisor_has_left(audit->supervisor);
}

static void free_audit(uv_handle_t *tick)
{
    free(CONTAINER_OF(tick, struct audit, tick));
}

void audit_close(struct audit *audit)
{
    uint64_t pending = read_status(audit).pending;
    if (pending)
        log_warn("audit: %" PRIu64 " decisions are not yet in PostgreSQL: keep the state directory "
                 "until this node or `sentinel worker --once` has shipped them",
                 pending);
    if (audit->supervisor)
        supervisor_close(audit->supervisor);
    journal_close(audit->journal);
    uv_close((uv_handle_t *)&audit->tick, free_audit);
}

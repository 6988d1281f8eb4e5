#include "simulations/provider.h"

#include <inttypes.h>
#include <time.h>

#include "base/mem.h"
#include "base/units.h"
#include "store/counter.h"

enum { ROUND_TRIP_MS = 2 }; /* to Redis, unless it has been slowed */

/* The calls that were charged to one counter, oldest first. */
struct meter_log {
    struct buf name;
    struct buf calls; /* of const struct outcall * */
    double reserved;  /* by them all, which is the most that they can hold */
    int64_t period;   /* of a calendar window; it keeps the calls of one alone */
};

struct halt {
    const struct flow *flow;
    size_t node;
    bool shared;
    int64_t from_ms, until_ms;
};

struct provider {
    struct record *record;
    const struct scenario *scenario;
    const struct judge *judge;
    int64_t origin_ms;
    int64_t doubt_ms; /* from a decision to its answer, at most */
    int64_t lasts_ms; /* the longest that any call renews its lease */
    struct map logs;
    struct list waiting; /* of calls that are unanswered, oldest first */
    struct buf halts;    /* of struct halt */
};

#define VIOLATE(provider, call, now_ms, rule, format, ...)                                         \
    record_violation((provider)->record, now_ms, rule, "n%zu " format, (call)->node + 1,           \
                     __VA_ARGS__)

struct provider *provider_new(struct record *record, const struct judge *judge, int64_t origin_ms)
{
    struct provider *provider = mem_alloc(sizeof *provider);
    const struct scenario *scenario = record->scenario;
    *provider = (struct provider){record, scenario, judge, origin_ms, .doubt_ms = ROUND_TRIP_MS};
    for (size_t i = 0; i < scenario->fault_count; i++)
        if (scenario->faults[i].kind == FAULT_REDIS_SLOW)
            provider->doubt_ms = ROUND_TRIP_MS + scenario->redis_timeout_ms;
    for (size_t i = 0; i < scenario->flow_count; i++)
        provider->lasts_ms = MAX(provider->lasts_ms, scenario->flows[i].lasts_ms);
    list_init(&provider->waiting);
    return provider;
}

static const struct flow *flow_of(const struct provider *provider, const struct outcall *call)
{
    return &provider->scenario->flows[call->arrival.flow];
}

void provider_free(struct provider *provider)
{
    struct meter_log *log;
    for (size_t cursor = 0; (log = map_next(&provider->logs, &cursor)); free(log)) {
        buf_free(&log->name);
        buf_free(&log->calls);
    }
    map_free(&provider->logs);
    buf_free(&provider->halts);
    free(provider);
}

static struct meter_log *open_log(struct provider *provider, const struct check_charge *charge)
{
    struct meter_log *fresh = mem_alloc(sizeof *fresh);
    buf_printf(&fresh->name, "%s%s%.*s", charge->limit->id.data, charge->key.len ? ":" : "",
               STR_ARG(charge->key));
    struct meter_log *log = map_get(&provider->logs, buf_str(&fresh->name));
    if (!log) {
        map_put(&provider->logs, buf_str(&fresh->name), fresh);
        return fresh;
    }
    buf_free(&fresh->name);
    free(fresh);
    return log;
}

/* Which day, week or month it is on the wall. */
static int64_t wall_period(const struct rule *rule, int64_t at_ms)
{
    setenv("TZ", *rule->timezone ? rule->timezone : "UTC0", 1);
    tzset();
    struct tm wall;
    localtime_r(&(time_t){at_ms / MS_PER_SECOND}, &wall);
    int64_t day = (at_ms + wall.tm_gmtoff * MS_PER_SECOND) / MS_PER_DAY;
    if (rule->calendar == CALENDAR_MONTH)
        return day - wall.tm_mday;
    return rule->calendar == CALENDAR_WEEK ? day - (wall.tm_wday + 6) % 7 : day;
}

/* How much of a charge at `at_ms` counts at `now_ms`, both since the epoch. Not for a bucket. */
static double weight(const struct rule *rule, int64_t at_ms, int64_t now_ms)
{
    int64_t window_ms = rule->window_ms;
    if (rule->calendar)
        return 1;
    if (rule->algorithm == ALGORITHM_STRICT)
        return now_ms - at_ms < window_ms;
    int64_t age = now_ms / window_ms - at_ms / window_ms;
    if (age == 1 && rule->algorithm == ALGORITHM_SLIDING)
        return 1 - (double)(now_ms % window_ms) / (double)window_ms;
    return age == 0;
}

/* Which calls a sum takes in, and how fast a bucket of them drains in each window. */
struct view {
    size_t own_node; /* takes those that it decided alone; NODES_MAX for none */
    bool shared, fallback;
    uint64_t refill;
};

static double held(const struct provider *provider, const struct meter_log *log,
                   const struct limit *limit, struct view view, int64_t now_ms)
{
    const struct rule *rule = &limit->rule;
    const struct outcall **calls = (const struct outcall **)log->calls.data;
    int64_t oldest_ms = rule_lifetime_ms(rule) + (rule->concurrent ? provider->lasts_ms : 0);
    double sum = 0;
    double level = 0;
    for (size_t i = log->calls.len / sizeof(void *); i--;) {
        const struct outcall *call = calls[i];
        int64_t age_ms = now_ms - call->began_ms;
        if (age_ms > oldest_ms)
            break;
        if (call->source == SOURCE_SHARED ? !view.shared
                                          : !view.fallback && call->node != view.own_node)
            continue;
        /* An overrun is no fault of ours, and a refund may count from when it was asked for. */
        const struct flow *flow = flow_of(provider, call);
        uint64_t cost = flow->costs[limit->unit];
        if (call->is_settled)
            cost = MIN(cost, flow->settled_costs[limit->unit]);

        if (rule->concurrent)
            sum += !call->is_settled && now_ms - call->leased_ms < rule->window_ms;
        else if (rule->algorithm == ALGORITHM_BUCKET)
            sum += (double)cost;
        else
            sum += (double)cost *
                   weight(rule, provider->origin_ms + call->began_ms, provider->origin_ms + now_ms);
        /* A bucket holds what the worst of the stretches that end now has left in it. */
        level = MAX(level, sum - (double)view.refill * (double)age_ms / (double)rule->window_ms);
    }
    return level;
}

static void charge_call(struct provider *provider, const struct outcall *call,
                        const struct check_charge *charge, int64_t now_ms)
{
    const struct limit *limit = charge->limit;
    struct meter_log *log = open_log(provider, charge);
    if (limit->rule.calendar) {
        int64_t period = wall_period(&limit->rule, provider->origin_ms + now_ms);
        if (period != wall_period(&limit->rule, provider->origin_ms + call->began_ms))
            return; /* it may belong to either */
        if (period != log->period) {
            log->calls.len = 0;
            log->reserved = 0;
            log->period = period;
        }
    }
    buf_add(&log->calls, (struct str){(const char *)&call, sizeof(void *)});
    log->reserved += (double)charge->cost;

    uint64_t size = rule_capacity(&limit->rule, charge->size);
    struct view view = {NODES_MAX, .shared = true};
    view.refill = limit->rule.algorithm == ALGORITHM_BUCKET ? charge->size : 0;
    if (call->source == SOURCE_SHARED) {
        /* A bucket's debt drains by itself, beside what Redis holds, until it is paid. */
        view.fallback = !view.refill && judge_expects_all_paid(provider->judge, call->began_ms);
    } else {
        const struct client *client = flow_of(provider, call)->client;
        size = judge_lone_share(provider->judge, call->node, client, limit, size, now_ms);
        view.own_node = call->node;
        view.shared = false;
        if (view.refill)
            view.refill =
                judge_lone_share(provider->judge, call->node, client, limit, view.refill, now_ms);
    }
    double amount = log->reserved > (double)size ? held(provider, log, limit, view, now_ms) : 0;
    if (amount > (double)size * (1 + 1e-9))
        VIOLATE(provider, call, now_ms, view.shared ? "exact" : "bounded",
                "took %s to %.1f, against a %s of %" PRIu64, log->name.data, amount,
                view.shared ? "limit" : "share", size);
}

static void check_order(struct provider *provider, const struct outcall *call, int64_t now_ms)
{
    const struct flow *flow = flow_of(provider, call);
    const struct client *client = flow->client;
    if (!flow->wait_ms)
        return;
    bool is_divided = false;
    for (size_t i = 0; i < client->limit_count; i++)
        is_divided |= client->limits[i].per.len > 0;
    /* A check that Redis has yet to refuse is in no line, nor is a retry that awaits its twin. */
    int64_t lined_up_ms = call->asked_ms - 2 * provider->scenario->redis_timeout_ms;
    LIST_EACH (link, &provider->waiting) {
        const struct outcall *other = CONTAINER_OF(link, struct outcall, waiting);
        const struct flow *its = flow_of(provider, other);
        if (other->asked_ms >= lined_up_ms)
            return;
        bool shares_key = its == flow && other->arrival.key == call->arrival.key;
        if (its->client == flow->client && other->node == call->node && !other->hung_up_ms &&
            !other->repeats && (!is_divided || shares_key)) {
            VIOLATE(provider, call, now_ms, "in order",
                    "let %s pass %s, which came %" PRId64 " ms before", flow->name.data,
                    its->name.data, call->asked_ms - other->asked_ms);
            return;
        }
    }
}

static void check_halts(struct provider *provider, const struct outcall *call, struct str key,
                        int64_t now_ms)
{
    const struct halt *halts = (const struct halt *)provider->halts.data;
    for (size_t i = 0; i < provider->halts.len / sizeof *halts; i++) {
        const struct halt *halt = &halts[i];
        bool binds = halt->node == call->node || (halt->shared && call->source == SOURCE_SHARED);
        if (binds && halt->flow->client == flow_of(provider, call)->client &&
            (!halt->flow->key.len || str_equal(halt->flow->key, key)) &&
            call->began_ms > halt->from_ms && now_ms < halt->until_ms - provider->doubt_ms)
            VIOLATE(provider, call, now_ms, "paused", "admitted %s during a pause",
                    halt->flow->client->name.data);
    }
}

static void admit(struct provider *provider, struct outcall *call, int64_t now_ms)
{
    const struct flow *flow = flow_of(provider, call);
    struct traffic_request request;
    struct check_terms terms;
    traffic_request(provider->scenario, call->arrival.flow, call->arrival.key, &request);
    if (!check_resolve(flow->client, &request.check, &terms, &(struct error){0}))
        return;
    call->began_ms = call->leased_ms = now_ms - provider->doubt_ms;
    for (size_t i = 0; i < terms.charge_count; i++)
        charge_call(provider, call, &terms.charges[i], now_ms);
    check_order(provider, call, now_ms);
    check_halts(provider, call, terms.key, now_ms);
    if (call->hung_up_ms && now_ms > call->hung_up_ms + provider->scenario->redis_timeout_ms)
        VIOLATE(provider, call, now_ms, "hung up", "charged %s for a caller that had gone",
                flow->name.data);
}

void provider_ask(struct provider *provider, struct outcall *call)
{
    list_push(&provider->waiting, &call->waiting);
}

void provider_lose(struct outcall *call)
{
    list_remove(&call->waiting);
}

/* Only the node that gave the first answer is sure to know it, unless Redis has it. */
static void check_retry(struct provider *provider, const struct outcall *retry,
                        const struct decision *decision, int64_t now_ms)
{
    const struct outcall *first = retry->repeats;
    bool is_known = first->source == SOURCE_SHARED && decision->source == SOURCE_SHARED &&
                    judge_expects_all_paid(provider->judge, first->asked_ms);
    if (decision->replayed ? memcmp(decision->id, first->id, sizeof first->id) != 0 : is_known)
        VIOLATE(provider, retry, now_ms, "charged once", "gave a retry of %s another answer",
                flow_of(provider, retry)->name.data);
}

void provider_answer(struct provider *provider, struct outcall *call,
                     const struct decision *decision, int64_t now_ms)
{
    const struct flow *flow = flow_of(provider, call);
    list_remove(&call->waiting);
    int64_t waited_ms = now_ms - call->asked_ms;
    if (waited_ms > flow->wait_ms + provider->scenario->redis_timeout_ms + ROUND_TRIP_MS)
        VIOLATE(provider, call, now_ms, "answered", "took %" PRId64 " ms to answer", waited_ms);
    if (decision->fault)
        return;
    memcpy(call->id, decision->id, sizeof call->id);
    call->source = decision->source;
    if (call->repeats)
        check_retry(provider, call, decision, now_ms);
    else
        record_answer(provider->record, call->arrival.flow, call->node, call->arrival.at_us / 1000,
                      decision->source, decision->allowed);
    if (decision->reason == REASON_NONE && !decision->replayed)
        admit(provider, call, now_ms);
}

void provider_amend(struct provider *provider, struct outcall *call,
                    const struct amendment *amendment, int64_t asked_ms)
{
    bool is_applied = amendment->result == AMEND_APPLIED;
    if (amendment->renew) {
        /* Once Redis and a node's share have each had a lease, neither count is sure to hold it. */
        call->is_adrift |= amendment->result == AMEND_DEFERRED || call->source == SOURCE_FALLBACK;
        if (is_applied && !call->is_adrift)
            call->leased_ms = asked_ms - provider->doubt_ms;
    } else if (is_applied && call->source != SOURCE_LOCAL && call->settlements++) {
        VIOLATE(provider, call, asked_ms, "charged once",
                "gave a ticket of %s that was settled twice", flow_of(provider, call)->name.data);
    }
}

void provider_pause(struct provider *provider, const struct outcall *order, bool shared,
                    int64_t now_ms, int64_t until_ms)
{
    const struct halt halt = {flow_of(provider, order), order->node, shared, now_ms, until_ms};
    buf_add(&provider->halts, (struct str){(const char *)&halt, sizeof halt});
}

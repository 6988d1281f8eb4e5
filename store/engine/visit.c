#include "store/engine/visit.h"

#include <assert.h>

#include "base/mem.h"

static struct str context_key(const void *const *context)
{
    return (struct str){(const char *)context, sizeof *context};
}

void visits_init(struct visits *visits, struct hash_key secret)
{
    visits->lines.secret = secret;
    list_init(&visits->all);
}

/* Lists the request's strings. Returns how many there are. */
static size_t list_strings(struct check_request *request, struct str **strings)
{
    size_t count = 0;
    strings[count++] = &request->plan;
    strings[count++] = &request->caller;
    strings[count++] = &request->request_id;
    strings[count++] = &request->idempotency_key;
    for (size_t i = 0; i < request->key_count; i++) {
        strings[count++] = &request->keys[i].name;
        strings[count++] = &request->keys[i].value;
    }
    for (size_t i = 0; i < request->cost_count; i++)
        strings[count++] = &request->costs[i].unit;
    return count;
}

static struct visit *copy_request(const struct check_request *request)
{
    struct check_request copy = *request;
    struct str *strings[4 + 2 * CHECK_KEYS_MAX + POLICY_UNITS_MAX];
    size_t count = list_strings(&copy, strings);
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += strings[i]->len;

    struct visit *visit = mem_alloc(sizeof *visit + size);
    char *text = visit->text;
    for (size_t i = 0; i < count; i++) {
        if (strings[i]->len)
            strings[i]->data = memcpy(text, strings[i]->data, strings[i]->len);
        text += strings[i]->len;
    }
    visit->request = copy;
    return visit;
}

void visit_terms(struct engine *engine, struct visit *visit, struct check_terms *terms)
{
    struct error error;
    const struct client *newest = catalog_find(engine->catalog, visit->client->name);
    if (newest && newest != visit->client &&
        check_resolve(newest, &visit->request, terms, &error)) {
        client_release(visit->client);
        visit->client = client_retain(newest);
        return;
    }
    bool resolved = check_resolve(visit->client, &visit->request, terms, &error);
    assert(resolved);
}

void visit_attempt(struct engine *engine, struct visit *visit)
{
    struct check_terms terms;
    visit_terms(engine, visit, &terms);
    visit->busy = true;
    alarm_clear(&engine->alarms, &visit->alarm);
    intake_start(engine, visit->client, &visit->request, &terms, visit, visit->done, visit->context,
                 engine->now_us);
}

static void take_step(struct engine *engine, struct alarm *alarm)
{
    struct visit *visit = CONTAINER_OF(alarm, struct visit, alarm);
    assert(!visit->busy);
    if (visit->cancelled)
        visit_fail(engine, visit, FAULT_CANCELLED);
    else if (visit->once == ONCE_UNCLAIMED || visit->once == ONCE_CLAIMED_HERE)
        once_claim(engine, visit);
    else if (visit->line)
        line_dismiss(engine, visit);
    else if (!visit->request.wait_ms || !line_join(engine, visit))
        visit_attempt(engine, visit);
}

void visit_start(struct engine *engine, const struct client *client,
                 const struct check_request *request, const struct check_terms *terms,
                 decision_fn *done, void *context)
{
    struct visits *visits = &engine->visits;
    struct visit *visit = copy_request(request);
    visit->serial = ++visits->serial;
    visit->done = done;
    visit->context = context;
    visit->client = client_retain(client);
    memcpy(visit->costs, terms->costs, client->unit_count * sizeof *visit->costs);
    visit->arrived_us = engine->now_us;
    visit->wait_until_us = engine->now_us + (visits->stopped ? 0 : request->wait_ms * US_PER_MS);
    /* Its claim and its last attempt share one timeout, beyond the wait. */
    int64_t deadline_ms = (visit->wait_until_us + engine_timeout_us(engine) - 1) / US_PER_MS + 1;
    if (!request->deadline_ms || deadline_ms < request->deadline_ms)
        visit->request.deadline_ms = deadline_ms;
    visit->wait_until_us = MIN(visit->wait_until_us, visit->request.deadline_ms * US_PER_MS);
    visit->alarm.ring = take_step;
    list_init(&visit->in_line);
    if (request->idempotency_key.len)
        once_init(engine, visit, terms);

    list_push(&visits->all, &visit->link);
    visits->count++;
    map_put(&visits->by_context, context_key((const void **)&visit->context), visit);
    take_step(engine, &visit->alarm);
}

bool visit_accepts(struct engine *engine, const struct check *check,
                   const struct decision *decision)
{
    struct visit *visit = check->visit;
    if (!visit->busy)
        return true; /* it is visit_refuse()'s */
    visit->busy = false;
    bool waits = line_hear(engine, check, decision);
    if (visit->cancelled && decision->reason != REASON_NONE) {
        visit_fail(engine, visit, FAULT_CANCELLED);
        return false;
    }
    return !waits;
}

void visit_refuse(struct engine *engine, struct visit *visit, struct decision *decision)
{
    struct check_terms terms;
    visit_terms(engine, visit, &terms);
    struct check check = {
        .done = visit->done,
        .visit = visit,
        .client = visit->client,
        .arrived_us = engine->now_us,
        .key = terms.key,
        .caller = visit->request.caller,
        .request_id = visit->request.request_id,
    };
    memcpy(check.costs, terms.costs, visit->client->unit_count * sizeof *check.costs);
    decide_deliver(engine, &check, decision, 0);
}

void visit_finish(struct engine *engine, struct visit *visit, const struct decision *decision)
{
    struct visits *visits = &engine->visits;
    struct str key = context_key((const void **)&visit->context);
    if (map_get(&visits->by_context, key) == visit)
        map_remove(&visits->by_context, key);
    line_leave(engine, visit);
    once_finish(engine, visit, decision);
    alarm_clear(&engine->alarms, &visit->alarm);
    list_remove(&visit->link);
    visits->count--;

    visit->done(visit->context, decision);
    client_release(visit->client);
    free(visit);
}

void visit_fail(struct engine *engine, struct visit *visit, enum check_fault fault)
{
    visit_finish(engine, visit, &(struct decision){.fault = fault});
}

void engine_cancel(struct engine *engine, const void *context)
{
    struct visit *visit = map_get(&engine->visits.by_context, context_key(&context));
    if (!visit)
        return;
    visit->cancelled = true;
    if (!visit->busy)
        alarm_set(&engine->alarms, &visit->alarm, 0);
}

void engine_stop_waiting(struct engine *engine)
{
    engine->visits.stopped = true;
    LIST_EACH (link, &engine->visits.all) {
        struct visit *visit = CONTAINER_OF(link, struct visit, link);
        visit->wait_until_us = visit->claim_until_us = 0;
        if (!visit->busy)
            alarm_set(&engine->alarms, &visit->alarm, 0);
    }
}

/* With every breaker open, each next step ends its visit. */
void visits_free(struct engine *engine)
{
    engine_stop_waiting(engine);
    alarms_ring(&engine->alarms, engine, engine->now_us);
    assert(!engine->visits.count && !engine->visits.lines.count);
    map_free(&engine->visits.by_context);
    map_free(&engine->visits.lines);
}

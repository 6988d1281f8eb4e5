/* Pauses. Every node holds them all, so a check pays nothing in Redis to look for one.
 *
 * A node tells Redis of a new pause in a sync, which raises a count in the marker. A batch of
 * checks from a node that knows of fewer is turned back until that node has synced, so once Redis
 * has a pause, no shared check passes it. Local counting hears of it within a heartbeat.
 *
 * A subject is "CLIENT:KEY". In Redis's list, a pause is until_ms[6] and its subject as a run. */
#include "base/mem.h"
#include "store/engine/state.h"
#include "store/policy/ip.h"

enum { SUBJECT_MAX = POLICY_NAME_MAX + 1 + POLICY_KEY_MAX, OFFERS_MAX = 512 };

struct pause {
    struct list link;
    struct alarm end;
    uint64_t serial; /* of its last change */
    bool from_redis;
    struct str subject;
    char subject_bytes[];
};

struct pause_request {
    struct list link;
    uint64_t serial;
    int64_t until_ms, deadline_us;
    pause_fn *done;
    void *context;
};

static struct str name_subject(char room[SUBJECT_MAX], struct str client, struct str key)
{
    memcpy(room, client.data, client.len);
    room[client.len] = ':';
    if (key.len)
        memcpy(room + client.len + 1, key.data, key.len);
    return (struct str){room, client.len + 1 + key.len};
}

static int64_t until_ms_of(const struct pause *pause)
{
    return pause ? pause->end.due_us / US_PER_MS : 0;
}

int64_t pause_left_ms(const struct engine *engine, struct str client, struct str key)
{
    const struct map *pauses = &engine->pauses.by_subject;
    if (!pauses->count)
        return 0;
    char room[SUBJECT_MAX];
    int64_t client_ms = until_ms_of(map_get(pauses, name_subject(room, client, STR(""))));
    int64_t key_ms = key.len ? until_ms_of(map_get(pauses, name_subject(room, client, key))) : 0;
    return MAX(MAX(client_ms, key_ms) - engine_now_ms(engine), 0);
}

static void end_pause(struct engine *engine, struct alarm *alarm)
{
    struct pause *pause = CONTAINER_OF(alarm, struct pause, end);
    map_remove(&engine->pauses.by_subject, pause->subject);
    list_remove(&pause->link);
    free(pause);
}

/* NULL if there is no room for a new one. Nodes may together make more than any one would. */
static struct pause *extend(struct engine *engine, struct str subject, int64_t until_ms,
                            bool from_redis)
{
    struct pauses *pauses = &engine->pauses;
    struct pause *pause = map_get(&pauses->by_subject, subject);
    if (!pause) {
        if (pauses->by_subject.count >= (size_t)ENGINE_PAUSES_MAX * (from_redis ? 2 : 1))
            return NULL;
        pause = mem_alloc(sizeof *pause + subject.len);
        pause->subject =
            (struct str){memcpy(pause->subject_bytes, subject.data, subject.len), subject.len};
        pause->end.ring = end_pause;
        pause->from_redis = true;
        list_init(&pause->link);
        map_put(&pauses->by_subject, pause->subject, pause);
    }
    if (until_ms > until_ms_of(pause)) {
        alarm_set(&engine->alarms, &pause->end, until_ms * US_PER_MS);
        pause->serial = ++pauses->serial;
        pause->from_redis = from_redis;
        list_remove(&pause->link);
        list_push(&pauses->by_serial, &pause->link);
    }
    return pause;
}

void pause_learn(struct engine *engine, struct str subject, int64_t until_ms, bool from_redis)
{
    if (until_ms <= engine_now_ms(engine) || !subject.len || subject.len > SUBJECT_MAX)
        return;
    uint64_t serial = engine->pauses.serial;
    extend(engine, subject, until_ms, from_redis);
    if (from_redis && serial != engine->pauses.serial)
        ledger_save_pause(engine, subject, until_ms);
}

/* As a check's key is spelled. */
static bool spell_key(const struct client *client, struct str *key, char *room, struct error *error)
{
    struct ip ip;
    if (key->len > POLICY_KEY_MAX)
        return error_field(error, "key", "is over %d bytes long", POLICY_KEY_MAX);
    for (size_t i = 0; key->len && i < client->limit_count; i++)
        if (client->limits[i].key_type == KEY_IP && ip_parse(&ip, *key))
            *key = ip_spell(&ip, room);
    return true;
}

enum engine_intake engine_pause(struct engine *engine, const struct client *client, struct str key,
                                int64_t for_ms, pause_fn *done, void *context, int64_t now_us,
                                struct error *error)
{
    char spelling[IP_SPELLING_MAX];
    char room[SUBJECT_MAX];
    if (!spell_key(client, &key, spelling, error) ||
        (for_ms < 1 && !error_field(error, "for_ms", "must be at least 1")))
        return ENGINE_INVALID;

    engine->now_us = MAX(engine->now_us, now_us);
    struct pause *pause = extend(engine, name_subject(room, client->name, key),
                                 engine_now_ms(engine) + MIN(for_ms, ENGINE_PAUSE_MAX_MS), false);
    if (!pause) {
        error_set(error, "%d pauses are already running", ENGINE_PAUSES_MAX);
        return ENGINE_OVERLOADED;
    }
    ledger_save_pause(engine, pause->subject, until_ms_of(pause));
    if (!pause->from_redis)
        engine->pauses.own_serial = MAX(engine->pauses.own_serial, pause->serial);
    if (done) {
        struct pause_request *request = mem_alloc(sizeof *request);
        *request = (struct pause_request){
            .serial = pause->from_redis ? 0 : pause->serial,
            .until_ms = until_ms_of(pause),
            .deadline_us = engine->now_us + engine_timeout_us(engine),
            .done = done,
            .context = context,
        };
        list_push(&engine->pauses.requests, &request->link);
    }
    return ENGINE_ACCEPTED;
}

bool pauses_want_sync(const struct lane *lane)
{
    return lane->sync.pauses_taken < MAX(lane->engine->pauses.own_serial, lane->sync.pauses_lost);
}

void pauses_offer(struct lane *lane, struct buf *out)
{
    struct pauses *pauses = &lane->engine->pauses;
    struct sync *sync = &lane->sync;
    struct list *link = &pauses->by_serial;
    while (link->prev != &pauses->by_serial &&
           CONTAINER_OF(link->prev, struct pause, link)->serial > sync->pauses_taken)
        link = link->prev;

    size_t count = 0;
    size_t count_at = out->len;
    bytes_add(out, 2, 0);
    sync->pauses_offered = pauses->serial;
    for (; link != &pauses->by_serial; link = link->next) {
        const struct pause *pause = CONTAINER_OF(link, struct pause, link);
        if (count == OFFERS_MAX) {
            sync->pauses_offered = pause->serial - 1;
            break;
        }
        if (pause->from_redis && pause->serial > sync->pauses_lost)
            continue;
        size_t start = bytes_begin_run(out);
        bytes_add(out, COUNTER_FIELD_SIZE,
                  (uint64_t)(until_ms_of(pause) + lane->link.offset_us / US_PER_MS));
        bytes_add_run(out, pause->subject);
        bytes_end_run(out, start);
        count++;
    }
    bytes_put(out->data + count_at, 2, count);
}

int64_t pauses_tick(struct engine *engine)
{
    LIST_EACH (link, &engine->pauses.requests) {
        struct pause_request *request = CONTAINER_OF(link, struct pause_request, link);
        bool shared = engine->host.lane_count > 0;
        bool awaited = false;
        EACH_LANE (lane, engine) {
            bool taken = lane->sync.pauses_taken >= request->serial;
            shared &= taken;
            awaited |= !taken && !lane->link.breaker_open;
        }
        if (awaited && engine->now_us < request->deadline_us)
            return request->deadline_us;
        list_remove(link);
        request->done(request->context, MAX(request->until_ms - engine_now_ms(engine), 0), shared);
        free(request);
    }
    return CLOCK_NEVER;
}

void pauses_save(struct engine *engine)
{
    LIST_EACH (link, &engine->pauses.by_serial) {
        const struct pause *pause = CONTAINER_OF(link, struct pause, link);
        ledger_save_pause(engine, pause->subject, until_ms_of(pause));
    }
}

void pauses_init(struct pauses *pauses, struct hash_key secret)
{
    pauses->by_subject.secret = secret;
    list_init(&pauses->by_serial);
    list_init(&pauses->requests);
}

/* With every breaker open, no request waits. */
void pauses_free(struct engine *engine)
{
    pauses_tick(engine);
    LIST_EACH (link, &engine->pauses.by_serial)
        free(CONTAINER_OF(link, struct pause, link));
    map_free(&engine->pauses.by_subject);
}

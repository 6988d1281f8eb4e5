/* The lines in which visits wait for room, first come first served.
 *
 * There is one for a client's undivided limits, and one for each key. Limits that share a line are
 * waited for together, so small costs cannot slip past a large one by another limit. Only the head
 * asks Redis: when its refusal said that there would be room, and now and then in case a refund has
 * made room sooner. Once it is allowed, all that fit in what it left go together.
 *
 * A visit stands in one line, though its limits may have several. When its turn comes and an older
 * visit waits in another of them, it moves there. */
#include "base/mem.h"
#include "store/engine/visit.h"

enum {
    POLL_MS = 250,
    HOPEFUL_POLL_MS = 20,   /* for room that a settlement may free at any time */
    POLL_US_PER_LINE = 200, /* however many lines there are, they poll 5,000 times a second */
    RELEASE_MAX = 512,
    RAMP_MS = 1000, /* after a pause, a line is let go over this long */
    NAME_MAX_SIZE = 2 * (POLICY_NAME_MAX + 1) + POLICY_KEY_MAX,
};

struct line {
    struct alarm alarm;
    struct list visits;     /* those that are not busy, oldest first */
    struct visit *last_put; /* NULL once it has left */
    size_t count, busy;
    uint64_t first_busy;              /* the serial of the oldest attempt in this round */
    uint64_t costs[POLICY_UNITS_MAX]; /* of `visits` */
    uint64_t room[POLICY_UNITS_MAX];  /* that the last attempt left */

    /* The last refusal. */
    bool refused;     /* in this round of attempts */
    int64_t ready_us; /* when it said that there would be room */
    int64_t retry_us;
    bool hopeful;
    enum source source;
    enum reason reason;
    struct standing standing;
    int64_t standing_at_us;
    const struct client *client; /* keeps the standing's limit alive */

    bool is_keyed;
    size_t ramp_left;
    int64_t ramp_gap_us;

    struct str name;
    char name_bytes[];
};

static struct visit *visit_of(struct list *link)
{
    return CONTAINER_OF(link, struct visit, in_line);
}

/* "CLIENT:PER:KEY" */
static struct str name_line(char room[NAME_MAX_SIZE], struct str client, struct str per,
                            struct str key)
{
    const struct str parts[] = {client, STR(":"), per, STR(":"), key};
    size_t len = 0;
    for (size_t i = 0; i < COUNT_OF(parts); len += parts[i++].len)
        if (parts[i].len)
            memcpy(room + len, parts[i].data, parts[i].len);
    return (struct str){room, len};
}

static struct line *find(const struct engine *engine, struct str client, struct str per,
                         struct str key)
{
    char room[NAME_MAX_SIZE];
    return map_get(&engine->visits.lines, name_line(room, client, per, key));
}

/* Sets the alarm for the next round of attempts, once this one is over; or frees an empty line. */
static void carry_on(struct engine *engine, struct line *line)
{
    if (line->busy)
        return;
    if (line->count) {
        int64_t due_us = line->refused     ? line->retry_us
                         : line->ramp_left ? engine->now_us + line->ramp_gap_us
                                           : engine->now_us;
        alarm_set(&engine->alarms, &line->alarm, due_us);
        return;
    }
    alarm_clear(&engine->alarms, &line->alarm);
    map_remove(&engine->visits.lines, line->name);
    client_release(line->client);
    free(line);
}

static void take_out(struct line *line, struct visit *visit)
{
    list_remove(&visit->in_line);
    line->count--;
    if (line->last_put == visit)
        line->last_put = NULL;
    for (size_t unit = 0; unit < POLICY_UNITS_MAX; unit++)
        line->costs[unit] -= visit->costs[unit];
}

/* The link that the visit belongs just ahead of. Newcomers belong at the back, those that return
 * from an attempt near the front, and each of a stream from another line soon after the last. */
static struct list *place_of(struct line *line, const struct visit *visit)
{
    if (!line->count || visit->serial > visit_of(line->visits.prev)->serial)
        return &line->visits;
    struct visit *last = line->last_put;
    struct list *place = last && last->serial < visit->serial ? &last->in_line : line->visits.next;
    while (visit_of(place)->serial < visit->serial)
        place = place->next;
    return place;
}

static void put_in(struct engine *engine, struct line *line, struct visit *visit)
{
    list_push(place_of(line, visit), &visit->in_line);
    line->last_put = visit;
    line->count++;
    for (size_t unit = 0; unit < POLICY_UNITS_MAX; unit++)
        line->costs[unit] += visit->costs[unit];
    visit->line = line;
    alarm_set(&engine->alarms, &visit->alarm, visit->cancelled ? 0 : visit->wait_until_us);
}

static bool is_ahead(const struct line *line, const struct visit *visit)
{
    return line && line != visit->line &&
           ((line->busy && line->first_busy < visit->serial) ||
            (line->count && visit_of(line->visits.next)->serial < visit->serial));
}

/* A line other than its own, in which an older visit waits for one of its counters. */
static struct line *find_line_ahead(struct engine *engine, struct visit *visit)
{
    if (engine->visits.lines.count == (visit->line != NULL))
        return NULL;
    struct check_terms terms;
    visit_terms(engine, visit, &terms);
    struct str client = visit->client->name;
    struct line *ahead = NULL;
    bool undivided = false;
    for (size_t i = 0; i < terms.charge_count; i++) {
        const struct check_charge *term = &terms.charges[i];
        if (term->cost > rule_capacity(&term->limit->rule, term->size))
            return NULL; /* no wait can help, as an attempt will say */
        struct line *line =
            term->key.len ? find(engine, client, term->limit->per, term->key) : NULL;
        if (!ahead && is_ahead(line, visit))
            ahead = line;
        undivided |= !term->key.len;
    }
    if (ahead)
        return ahead;
    /* The client's line waits for an undivided limit, or else for what stops every check. */
    struct line *line = find(engine, client, STR(""), STR(""));
    return is_ahead(line, visit) && (undivided || !line->standing.limit) ? line : NULL;
}

/* Lets the line's head go: to Redis, or behind an older visit in another line. */
static void attempt(struct engine *engine, struct line *line, struct visit *visit)
{
    struct line *ahead = find_line_ahead(engine, visit);
    take_out(line, visit);
    if (ahead) {
        put_in(engine, ahead, visit);
        return;
    }
    line->first_busy = MIN(line->first_busy, visit->serial);
    line->busy++;
    visit_attempt(engine, visit);
}

/* Takes the visit's costs out of `room`, if they fit. */
static bool take_room(uint64_t *room, const struct visit *visit)
{
    bool fits = true;
    for (size_t unit = 0; unit < POLICY_UNITS_MAX; unit++) {
        fits &= visit->costs[unit] <= room[unit];
        room[unit] -= MIN(visit->costs[unit], room[unit]);
    }
    return fits;
}

/* Whether it costs no less than `least` in any unit; if so, its costs become that. Other nodes may
 * have taken the room, and then a cheaper one in the same round would pass one that is refused. */
static bool keeps_order(uint64_t *least, const struct visit *visit)
{
    for (size_t unit = 0; unit < POLICY_UNITS_MAX; unit++)
        if (visit->costs[unit] < least[unit])
            return false;
    memcpy(least, visit->costs, sizeof visit->costs);
    return true;
}

static void begin_round(struct engine *engine, struct line *line)
{
    alarm_clear(&engine->alarms, &line->alarm);
    line->refused = false;
    line->first_busy = UINT64_MAX;
    line->busy++; /* a verdict may come at once, and must not end the round */
}

static void end_round(struct engine *engine, struct line *line)
{
    line->busy--;
    carry_on(engine, line);
}

static void release(struct engine *engine, struct alarm *alarm)
{
    struct line *line = CONTAINER_OF(alarm, struct line, alarm);
    if (line->refused && line->reason == REASON_PAUSED) {
        line->ramp_left = line->count;
        line->ramp_gap_us = (int64_t)RAMP_MS * US_PER_MS / (int64_t)line->count;
    }
    /* Alarms ring on whole milliseconds, so a long line's ramp lets go several at each. */
    size_t most = line->ramp_left ? (size_t)(1 + US_PER_MS / (line->ramp_gap_us + 1)) : RELEASE_MAX;
    uint64_t room[POLICY_UNITS_MAX];
    uint64_t least[POLICY_UNITS_MAX] = {0};
    memcpy(room, line->room, sizeof room);

    begin_round(engine, line);
    for (size_t i = 0; i < most && line->count && !line->refused; i++) {
        struct visit *visit = visit_of(line->visits.next);
        if (!keeps_order(least, visit) || (!take_room(room, visit) && i))
            break;
        line->ramp_left -= line->ramp_left > 0;
        attempt(engine, line, visit);
    }
    end_round(engine, line);
}

static struct line *find_or_make(struct engine *engine, const struct client *client, struct str per,
                                 struct str key)
{
    char room[NAME_MAX_SIZE];
    struct str name = name_line(room, client->name, per, key);
    struct line *line = map_get(&engine->visits.lines, name);
    if (line)
        return line;
    line = mem_alloc(sizeof *line + name.len);
    line->alarm.ring = release;
    line->is_keyed = per.len > 0;
    list_init(&line->visits);
    line->client = client_retain(client);
    line->name = (struct str){memcpy(line->name_bytes, name.data, name.len), name.len};
    map_put(&engine->visits.lines, line->name, line);
    return line;
}

/* The earliest that the line's limit could admit the visit, behind the others. */
static int64_t earliest_us(const struct line *line, const struct visit *visit)
{
    const struct standing *standing = &line->standing;
    const struct limit *limit = standing->limit;
    if (!limit || !standing->size || limit->rule.concurrent)
        return line->ready_us;
    uint64_t total = line->costs[limit->unit] + visit->costs[limit->unit];
    uint64_t beyond = total - MIN(total, standing->size);
    double windows = standing->refill
                         ? (double)beyond / (double)standing->refill
                         : (double)(uint64_t)((beyond + standing->size - 1) / standing->size);
    double wait_ms = MIN(windows * (double)limit->rule.window_ms, (double)RULE_WINDOW_MAX_MS);
    return line->ready_us + (int64_t)wait_ms * US_PER_MS;
}

/* Refuses it as the head was last refused. */
static void turn_away(struct engine *engine, const struct line *line, struct visit *visit,
                      int64_t retry_us)
{
    struct decision decision = {
        .source = line->source,
        .reason = line->reason,
        .retry_after_ms = MAX((retry_us - engine->now_us + US_PER_MS - 1) / US_PER_MS, 1),
        .standing_count = line->standing.limit != NULL,
        .standings = {line->standing},
    };
    int64_t age_ms = (engine->now_us - line->standing_at_us) / US_PER_MS;
    decision.standings[0].reset_ms = MAX(line->standing.reset_ms - age_ms, decision.retry_after_ms);
    visit_refuse(engine, visit, &decision);
}

bool line_join(struct engine *engine, struct visit *visit)
{
    struct line *line = find_line_ahead(engine, visit);
    if (!line)
        return false;
    int64_t ready_us = earliest_us(line, visit);
    if (ready_us > visit->wait_until_us && !line->hopeful)
        turn_away(engine, line, visit, ready_us);
    else
        put_in(engine, line, visit);
    return true;
}

static void note_room(struct line *line, const struct decision *decision)
{
    for (size_t unit = 0; unit < POLICY_UNITS_MAX; unit++)
        line->room[unit] = decision->allowed ? UINT64_MAX : 0;
    for (size_t i = 0; i < decision->standing_count; i++) {
        uint64_t *room = &line->room[decision->standings[i].limit->unit];
        *room = MIN(*room, decision->standings[i].remaining);
    }
}

static void note_refusal(struct engine *engine, struct line *line, const struct check *check,
                         const struct decision *decision, bool hopeful)
{
    note_room(line, decision);
    line->refused = true;
    line->hopeful = hopeful;
    line->source = decision->source;
    line->reason = decision->reason;
    line->standing =
        decision->standing_count ? decision->standings[decision->tightest] : (struct standing){0};
    line->standing_at_us = engine->now_us;
    client_retain(check->client);
    client_release(line->client);
    line->client = check->client;

    line->ready_us = engine->now_us + decision->retry_after_ms * US_PER_MS;
    int64_t poll_us = (int64_t)(hopeful ? HOPEFUL_POLL_MS : POLL_MS) * US_PER_MS;
    int64_t crowd_us = (int64_t)engine->visits.lines.count * POLL_US_PER_LINE;
    line->retry_us = MIN(line->ready_us, engine->now_us + MAX(poll_us, crowd_us));
    if (decision->reason != REASON_PAUSED)
        return;
    /* Nothing shortens a pause. After the whole client's, its keys' lines must not go as one. */
    line->retry_us = line->ready_us;
    if (line->is_keyed && pause_left_ms(engine, check->client->name, STR("")))
        line->retry_us += (int64_t)rng_below(&engine->rng, (uint64_t)RAMP_MS * US_PER_MS);
}

static struct line *line_of_charge(struct engine *engine, const struct check *check, size_t index)
{
    const struct charge *charge = &check->charges[index];
    return find_or_make(engine, check->client, charge->limit->per, tally_key(charge->tally));
}

/* The line for whatever refused the check. If that stops all of the client's checks, it stays with
 * those that it must not pass afterwards. */
static struct line *line_for(struct engine *engine, const struct check *check,
                             const struct decision *decision, struct line *old)
{
    const struct client *client = check->client;
    if (decision->standing_count)
        return line_of_charge(engine, check, decision->tightest);
    int64_t client_pause_ms = pause_left_ms(engine, client->name, STR(""));
    if (decision->reason == REASON_PAUSED && client_pause_ms < decision->retry_after_ms)
        return find_or_make(engine, client, STR("key"), check->key);
    if (old)
        return old;
    bool is_divided = check->charge_count > 0;
    for (size_t i = 0; i < check->charge_count; i++)
        is_divided &= check->charges[i].limit->per.len > 0;
    return is_divided ? line_of_charge(engine, check, 0)
                      : find_or_make(engine, client, STR(""), STR(""));
}

bool line_hear(struct engine *engine, const struct check *check, const struct decision *decision)
{
    struct visit *visit = check->visit;
    struct line *old = visit->line;
    visit->line = NULL;

    const struct limit *limit =
        decision->standing_count ? decision->standings[decision->tightest].limit : NULL;
    bool hopeful = limit && (limit->rule.concurrent || (check->reserve && limit->unit));
    int64_t ready_us = engine->now_us + (hopeful ? 1 : decision->retry_after_ms * US_PER_MS);
    bool waits = decision->retry_after_ms && ready_us <= visit->wait_until_us && !visit->cancelled;
    if (waits) {
        struct line *line = line_for(engine, check, decision, old);
        if (!line->refused)
            note_refusal(engine, line, check, decision, hopeful);
        put_in(engine, line, visit);
        if (line != old)
            carry_on(engine, line);
    }
    if (old) {
        if (!old->refused)
            note_room(old, decision);
        end_round(engine, old);
    }
    return waits;
}

void line_dismiss(struct engine *engine, struct visit *visit)
{
    struct line *line = visit->line;
    if (line->busy || &visit->in_line != line->visits.next) {
        turn_away(engine, line, visit, earliest_us(line, visit));
        return;
    }
    begin_round(engine, line);
    attempt(engine, line, visit); /* its last, as nobody is ahead of it */
    end_round(engine, line);
}

void line_leave(struct engine *engine, struct visit *visit)
{
    struct line *line = visit->line;
    if (!line)
        return;
    if (&visit->in_line == line->visits.next && line->reason != REASON_PAUSED)
        line->retry_us = engine->now_us; /* the next may need less */
    take_out(line, visit);
    visit->line = NULL;
    carry_on(engine, line);
}

void line_wake(struct engine *engine, const struct client *client, const struct limit *limit,
               struct str key)
{
    struct line *line = find(engine, client->name, limit->per, key);
    if (line && line->reason != REASON_PAUSED) {
        line->retry_us = engine->now_us;
        carry_on(engine, line);
    }
}

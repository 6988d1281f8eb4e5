#include "simulations/judge.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/mem.h"
#include "simulations/books.h"

enum {
    MEMORY_MS = 100,   /* for which a node may refuse on what Redis last said */
    FADING_SLICES = 2, /* at most, each of which a counter rounds up */
};

/* Against the rounding of doubles. */
#define EPSILON(amount) (1e-9 * (1 + (double)(amount)))

struct judge {
    struct record *record;
    const struct scenario *scenario;
    int64_t origin_ms;
    struct history history;
    struct books books;
    struct list open;
    /* Since Redis lost data, a fail-closed check was admitted by a node that could not know of all
     * that was spent. */
    bool has_amnesia;
};

struct inquiry {
    struct list link;
    size_t flow;
    size_t node;    /* known once it is answered, like each account */
    int64_t due_ms; /* by the scenario, which a real run may lag */
    const struct client *client;
    int64_t arrived_ms, answered_ms;
    bool peek;
    unsigned losses; /* of Redis's data, when it arrived */
    size_t claim_count;
    struct claim {
        struct book *book;
        struct account *account;
        const struct limit *limit;
        uint64_t size, cost;
        double least; /* that Redis must hold when it decides */
    } claims[POLICY_LIMITS_MAX];
};

#define VIOLATE(judge, inquiry, rule, format, ...)                                                 \
    record_violation((judge)->record, (inquiry)->answered_ms - (judge)->origin_ms, rule,           \
                     "n%zu " format, (inquiry)->node + 1, __VA_ARGS__)

struct judge *judge_new(struct record *record, int64_t origin_ms, int64_t slack_ms)
{
    struct judge *judge = mem_alloc(sizeof *judge);
    judge->record = record;
    judge->scenario = record->scenario;
    judge->origin_ms = origin_ms;
    history_init(&judge->history, record->scenario, origin_ms, slack_ms);
    books_init(&judge->books, &judge->history);
    list_init(&judge->open);
    return judge;
}

void judge_free(struct judge *judge)
{
    for (struct list *link; (link = list_pop(&judge->open));) {
        struct inquiry *inquiry = CONTAINER_OF(link, struct inquiry, link);
        record_violation(judge->record, inquiry->due_ms, "answered", "a check of %s got no answer",
                         inquiry->client->name.data);
        free(inquiry);
    }
    books_free(&judge->books);
    free(judge);
}

void judge_fault(struct judge *judge, const struct fault *fault, int64_t now_ms)
{
    books_foresee(&judge->books, fault, judge->origin_ms + now_ms);
    history_apply(&judge->history, fault, judge->origin_ms + now_ms);
}

const struct situation *judge_situation(const struct judge *judge)
{
    return &judge->history.now;
}

/* The longest from a check's arrival until Redis decides it, if it does. */
static int64_t patience_ms(const struct judge *judge)
{
    return judge->scenario->redis_timeout_ms + judge->history.slack_ms + 1;
}

struct inquiry *judge_ask(struct judge *judge, const struct arrival *arrival, bool peek,
                          int64_t now_ms)
{
    struct inquiry *inquiry = mem_resize(NULL, 1, sizeof *inquiry);
    inquiry->flow = arrival->flow;
    inquiry->due_ms = arrival->at_us / 1000;
    inquiry->client = judge->scenario->flows[arrival->flow].client;
    inquiry->arrived_ms = judge->origin_ms + now_ms;
    inquiry->peek = peek;
    inquiry->losses = judge->history.losses;
    list_push(&judge->open, &inquiry->link);

    struct traffic_request request;
    struct check_terms terms;
    struct error error;
    traffic_request(judge->scenario, arrival->flow, arrival->key, &request);
    bool is_valid = check_resolve(inquiry->client, &request.check, &terms, &error);
    inquiry->claim_count = is_valid ? terms.charge_count : 0;
    for (size_t i = 0; i < inquiry->claim_count; i++) {
        const struct check_charge *charge = &terms.charges[i];
        struct book *book = books_open(&judge->books, charge, arrival);
        books_collect(&judge->books, book, inquiry->arrived_ms);
        inquiry->claims[i] = (struct claim){
            book,
            NULL,
            charge->limit,
            charge->size,
            terms.costs[charge->limit->unit],
            spending_held(&book->least, &book->timing, SPAN_ALL,
                          inquiry->arrived_ms + patience_ms(judge)),
        };
        book->in_flight += peek ? 0 : inquiry->claims[i].cost;
    }
    return inquiry;
}

static bool was_struck(const struct judge *judge, const struct inquiry *inquiry, int64_t since_ms)
{
    return judge->history.nodes[inquiry->node].struck_ms + judge->history.slack_ms >= since_ms;
}

/* What the node certainly saw spent, as it counts at `now_ms`. */
static double seen_by(const struct judge *judge, const struct account *account, int64_t now_ms)
{
    if (account->crashes != judge->history.nodes[account->node].crashes)
        return 0;
    return spending_held(&account->book->shared, &account->book->timing, account->seen, now_ms);
}

/* Redis's count must be all that was spent, and nothing twice. `held` is what the answer says it
 * was before the check; if that is the whole limit, it may have been more. */
static void check_count(struct judge *judge, const struct inquiry *inquiry,
                        const struct claim *claim, uint64_t held, bool is_fresh)
{
    const struct book *book = claim->account->book;
    int64_t earliest_ms = inquiry->arrived_ms - patience_ms(judge);
    double most = spending_held(&book->most, &book->timing, SPAN_ALL, earliest_ms) +
                  (double)book->in_flight + (book->timing.fade_ms ? FADING_SLICES : 0);
    if ((double)held > most + EPSILON(held))
        VIOLATE(judge, inquiry, "charged once",
                "found %" PRIu64 " held on %s, where at most %.0f "
                "can have been spent",
                held, book->name.data, floor(most));
    if (!is_fresh || held >= claim->size || inquiry->losses != judge->history.losses)
        return;

    double seen = seen_by(judge, claim->account, inquiry->answered_ms);
    /* A check that waited for a paused node to read it was decided late, when less was held. */
    bool is_timely = inquiry->answered_ms <= inquiry->arrived_ms + patience_ms(judge);
    if (is_timely && (double)held < claim->least - EPSILON(held))
        VIOLATE(judge, inquiry, "exact",
                "found %" PRIu64 " held on %s, where at least %.0f was "
                "spent",
                held, book->name.data, ceil(claim->least));
    else if ((double)held < seen - EPSILON(held))
        VIOLATE(judge, inquiry, "no fresh quota",
                "found %" PRIu64 " held on %s, where it had "
                "seen %.0f spent",
                held, book->name.data, ceil(seen));
}

/* Once Redis has lost data, only fail-closed clients are promised their limit across the loss, and
 * only while the cluster can tell whom to wait for. */
static void check_limit(struct judge *judge, const struct inquiry *inquiry, const struct book *book)
{
    const struct history *history = &judge->history;
    bool spans_losses = inquiry->client->fail_closed && !judge->has_amnesia;
    struct span span = {spans_losses || !history->losses ? 0 : history->lost_ms + 1, INT64_MAX};
    double held = spending_held(&book->shared, &book->timing, span, inquiry->answered_ms);
    if (held > (double)book->size + EPSILON(book->size))
        VIOLATE(judge, inquiry, spans_losses && history->losses ? "no fresh quota" : "exact",
                "took %s to %.0f admitted, against a limit of %" PRIu64, book->name.data,
                ceil(held), book->size);
}

static void judge_shared(struct judge *judge, const struct inquiry *inquiry,
                         const struct claim *claim, uint64_t remaining, bool fits)
{
    const struct history *history = &judge->history;
    struct account *account = claim->account;
    struct book *book = account->book;
    uint64_t spent = fits && !inquiry->peek ? claim->cost : 0;
    /* Any other answer may come from the node's memory, which a pause makes any age. */
    bool is_fresh = fits || inquiry->peek;
    int64_t known_ms = inquiry->arrived_ms - MEMORY_MS - 2 * patience_ms(judge);
    check_count(judge, inquiry, claim, claim->size - remaining - spent, is_fresh);

    if (known_ms > history->lost_ms && (is_fresh || !was_struck(judge, inquiry, known_ms)) &&
        inquiry->losses == history->losses) {
        account->seen = (struct span){history->lost_ms + 1, known_ms};
        account->crashes = history->nodes[inquiry->node].crashes;
    }
    if (!spent)
        return;
    spending_add(&book->shared, inquiry->arrived_ms, spent);
    if (inquiry->losses == history->losses)
        spending_add(&book->least, inquiry->arrived_ms, spent);
    book_add_possible(book, inquiry->answered_ms, spent);
    check_limit(judge, inquiry, book);
}

/* The promised formula, written again so that it can disagree with store/share.c. */
static uint64_t promised_share(const struct judge *judge, const struct client *client,
                               const struct limit *limit, uint64_t size, struct headcount cluster)
{
    uint64_t spread = limit->spread ? limit->spread : UINT32_MAX;
    uint64_t divisor = MAX(2 * MIN(cluster.live, spread), MIN(cluster.roster, spread));
    if (scenario_is_local(judge->scenario, client))
        return (2 * size + divisor - 1) / divisor;
    if (client->fail_closed)
        return 0;
    return MAX(2 * size * client->outage_fraction / POLICY_FRACTION_ONE / divisor, size > 0);
}

uint64_t judge_lone_share(const struct judge *judge, size_t node, const struct client *client,
                          const struct limit *limit, uint64_t size, int64_t now_ms)
{
    uint32_t roster = history_least_roster(&judge->history, node, judge->origin_ms + now_ms);
    return promised_share(judge, client, limit, size, (struct headcount){1, roster});
}

/* seen + roster * own + cost <= limit, with only what it spent since it last reached Redis. */
static void check_seen(struct judge *judge, const struct inquiry *inquiry,
                       const struct claim *claim, uint32_t roster)
{
    const struct account *account = claim->account;
    int64_t skew_ms = judge->scenario->skews_ms[inquiry->node];
    int64_t contact_ms = judge->history.nodes[inquiry->node].contact_ms;
    double own = 0;
    if (contact_ms != CLOCK_NEVER)
        own = spending_held(&account->own, &account->book->timing,
                            (struct span){contact_ms + patience_ms(judge) + skew_ms, INT64_MAX},
                            inquiry->answered_ms + skew_ms);
    roster = claim->limit->spread ? MIN(roster, claim->limit->spread) : roster;
    double seen = seen_by(judge, account, inquiry->answered_ms);
    if (seen + roster * own + (double)claim->cost > (double)claim->size + EPSILON(claim->size))
        VIOLATE(judge, inquiry, "no fresh quota",
                "admitted on %s, where it had seen %.0f of %" PRIu64 " spent, and had spent %.0f "
                "as one of %u",
                account->book->name.data, seen, claim->size, own, roster);
}

static void judge_share(struct judge *judge, const struct inquiry *inquiry,
                        const struct claim *claim, const struct answer *answer, uint64_t share)
{
    struct account *account = claim->account;
    const char *name = account->book->name.data;
    uint64_t promised = share;
    if (answer->cluster.live)
        promised =
            promised_share(judge, inquiry->client, claim->limit, claim->size, answer->cluster);
    if (share != promised)
        VIOLATE(judge, inquiry, "bounded",
                "took a share of %" PRIu64 " of %s, where %u live of %u make it %" PRIu64, share,
                name, answer->cluster.live, answer->cluster.roster, promised);
    if (answer->reason != REASON_NONE || inquiry->peek || !claim->cost)
        return;

    uint32_t roster = history_least_roster(&judge->history, inquiry->node, inquiry->answered_ms);
    int64_t spent_ms = judge->history.slack_ms ? inquiry->arrived_ms : inquiry->answered_ms;
    if (answer->source == SOURCE_FALLBACK) {
        check_seen(judge, inquiry, claim, MAX(roster, answer->cluster.roster));
        books_add_debt(&judge->books, account,
                       (struct debt){inquiry->answered_ms, claim->cost, false});
    }

    /* If no node passes its part of the roster, the cluster stays within the limit. */
    int64_t skew_ms = judge->scenario->skews_ms[inquiry->node];
    uint64_t bound = judge_lone_share(judge, inquiry->node, inquiry->client, claim->limit,
                                      claim->size, inquiry->answered_ms - judge->origin_ms);
    bound = MIN(bound, share);
    spending_add(&account->own, spent_ms + skew_ms, claim->cost);
    double own = spending_held(&account->own, &account->book->timing, SPAN_ALL,
                               inquiry->answered_ms + skew_ms);
    if (own > (double)bound + EPSILON(bound))
        VIOLATE(judge, inquiry, "bounded",
                "has spent %.0f of %s on its own, where its share is at most %" PRIu64, ceil(own),
                name, bound);
}

static void check_source(struct judge *judge, const struct inquiry *inquiry,
                         const struct answer *answer)
{
    const struct client *client = inquiry->client;
    enum source proper =
        scenario_is_local(judge->scenario, inquiry->client) ? SOURCE_LOCAL : SOURCE_SHARED;
    if (!inquiry->claim_count || answer->source == proper)
        return;
    enum source otherwise = client->fail_closed ? SOURCE_NONE : SOURCE_FALLBACK;
    if (proper == SOURCE_LOCAL || answer->source != otherwise ||
        (client->fail_closed && answer->reason == REASON_NONE))
        VIOLATE(judge, inquiry, "bounded", "decided %s against its policy, with source %s",
                client->name.data, source_name(answer->source).data);
    else if (history_has_recovered(&judge->history, inquiry->node, inquiry->arrived_ms) &&
             !(client->fail_closed && history_may_hold(&judge->history, inquiry->arrived_ms)))
        VIOLATE(judge, inquiry, "recovered", "decided %s without Redis, long after its return",
                client->name.data);
}

/* A refusal must have a limit that lacks the room. */
static void check_refusal(struct judge *judge, const struct inquiry *inquiry,
                          const struct answer *answer)
{
    for (size_t i = 0; i < answer->standing_count; i++)
        if (!answer->standings[i].remaining ||
            answer->standings[i].remaining < inquiry->claims[i].cost)
            return;
    VIOLATE(judge, inquiry, "exact", "refused %s, though every limit had room",
            inquiry->client->name.data);
}

static void land(struct judge *judge, struct inquiry *inquiry, bool may_be_charged, int64_t now_ms)
{
    inquiry->answered_ms = judge->origin_ms + now_ms;
    list_remove(&inquiry->link);
    for (size_t i = 0; i < inquiry->claim_count && !inquiry->peek; i++) {
        struct book *book = inquiry->claims[i].book;
        book->in_flight -= inquiry->claims[i].cost;
        if (may_be_charged && !scenario_is_local(judge->scenario, inquiry->client))
            book_add_possible(book,
                              MAX(inquiry->arrived_ms + patience_ms(judge), inquiry->answered_ms),
                              inquiry->claims[i].cost);
    }
}

void judge_answer(struct judge *judge, struct inquiry *inquiry, const struct answer *answer,
                  int64_t now_ms)
{
    inquiry->node = answer->node;
    land(judge, inquiry, answer->source != SOURCE_SHARED && !answer->at_once, now_ms);
    int64_t waited_ms = inquiry->answered_ms - inquiry->arrived_ms;
    if (waited_ms > patience_ms(judge) && !was_struck(judge, inquiry, inquiry->arrived_ms))
        VIOLATE(judge, inquiry, "answered", "took %" PRId64 " ms to answer", waited_ms);
    check_source(judge, inquiry, answer);

    if (answer->source != SOURCE_NONE && answer->standing_count != inquiry->claim_count) {
        VIOLATE(judge, inquiry, "exact", "applied %zu limits of %s, not %zu",
                answer->standing_count, inquiry->client->name.data, inquiry->claim_count);
    } else if (answer->source != SOURCE_NONE) {
        if (answer->reason != REASON_NONE)
            check_refusal(judge, inquiry, answer);
        else if (inquiry->client->fail_closed)
            judge->has_amnesia |=
                history_excuses(&judge->history, answer->node, answer->cluster.live);
        for (size_t i = 0; i < inquiry->claim_count; i++) {
            inquiry->claims[i].account = book_account(inquiry->claims[i].book, inquiry->node);
            if (answer->source == SOURCE_SHARED)
                judge_shared(judge, inquiry, &inquiry->claims[i], answer->standings[i].remaining,
                             answer->reason == REASON_NONE);
            else
                judge_share(judge, inquiry, &inquiry->claims[i], answer, answer->standings[i].size);
        }
    }
    if (!inquiry->peek)
        record_answer(judge->record, inquiry->flow, inquiry->node, inquiry->due_ms, answer->source,
                      answer->allowed);
    free(inquiry);
}

void judge_lose(struct judge *judge, struct inquiry *inquiry, size_t node, int64_t now_ms)
{
    inquiry->node = node;
    land(judge, inquiry, node < NODES_MAX, now_ms);
    if (node < NODES_MAX && !was_struck(judge, inquiry, inquiry->arrived_ms))
        VIOLATE(judge, inquiry, "answered", "dropped a check of %s", inquiry->client->name.data);
    free(inquiry);
}

void judge_sample(struct judge *judge, size_t node, const struct sample *sample, int64_t now_ms)
{
    const struct history *history = &judge->history;
    if (sample->state != NODE_UP)
        return;
    uint32_t roster = history_least_roster(history, node, judge->origin_ms + now_ms);
    if (sample->cluster.roster < MAX(roster, sample->cluster.live))
        record_violation(judge->record, now_ms, "membership", "n%zu has a roster of only %u",
                         node + 1, sample->cluster.roster);
    uint32_t running = nodes_count(history->now.running & ~history->now.paused);
    if (history_is_calm(history, judge->origin_ms + now_ms) && sample->cluster.live != running)
        record_violation(judge->record, now_ms, "membership", "n%zu counts %u live, where %u are",
                         node + 1, sample->cluster.live, running);
}

bool judge_expects_all_paid(const struct judge *judge, int64_t now_ms)
{
    return history_all_recovered(&judge->history, judge->origin_ms + now_ms);
}

bool judge_next_counter(const struct judge *judge, size_t *cursor, struct arrival *arrival)
{
    const struct book *book = map_next(&judge->books.by_name, cursor);
    if (book)
        *arrival = book->example;
    return book;
}

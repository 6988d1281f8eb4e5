/* Small clusters, short windows and small limits make limits bite and windows turn within a run,
 * and faults come in quick bursts, so that they land in the middle of recoveries. */
#include "simulations/explore.h"

#include "base/rng.h"
#include "simulations/virtual/run.h"

#define PICK(rng, ...)                                                                             \
    ((const char *const[]){__VA_ARGS__})[rng_below(                                                \
        rng, sizeof((const char *const[]){__VA_ARGS__}) / sizeof(const char *))]

enum { CLIENTS_MAX = 2 };

struct inventor {
    struct rng rng;
    struct buf *text;
    unsigned nodes, duration_s;
    bool has_redis;
    bool has_calls; /* and so none of the faults through which they cannot be judged */
    bool has_lease[CLIENTS_MAX + 1]; /* by the client's number */
};

static unsigned between(struct inventor *inventor, unsigned low, unsigned high)
{
    return low + (unsigned)rng_below(&inventor->rng, high - low + 1);
}

static bool one_in(struct inventor *inventor, unsigned count)
{
    return rng_below(&inventor->rng, count) == 0;
}

/* Each draw is a statement of its own, since C leaves the order of arguments open. */
static void say(struct inventor *inventor, const char *text)
{
    buf_printf(inventor->text, "%s", text);
}

#define SAY_ONE(inventor, ...) say(inventor, PICK(&(inventor)->rng, __VA_ARGS__))

static void say_number(struct inventor *inventor, const char *before, unsigned low, unsigned high,
                       const char *after)
{
    buf_printf(inventor->text, "%s%u%s", before, between(inventor, low, high), after);
}

static void say_nodes(struct inventor *inventor)
{
    unsigned first = between(inventor, 1, inventor->nodes);
    unsigned last = one_in(inventor, 3) ? between(inventor, first, inventor->nodes) : first;
    buf_printf(inventor->text, " n%u", first);
    if (last > first)
        buf_printf(inventor->text, "..n%u", last);
}

static void invent_settings(struct inventor *inventor)
{
    inventor->nodes = between(inventor, 1, 6);
    inventor->duration_s = one_in(inventor, 200) ? 800 : between(inventor, 10, 45);
    inventor->has_redis = !one_in(inventor, 25);
    buf_printf(inventor->text, "nodes: %u\nduration: %us\n", inventor->nodes, inventor->duration_s);
    if (!inventor->has_redis)
        say(inventor, "redis: false\n");
    if (one_in(inventor, 8))
        say(inventor, "gossip: false\n");
    if (one_in(inventor, 4))
        say_number(inventor, "min_nodes: ", 2, 8, "\n");
    if (one_in(inventor, 4))
        SAY_ONE(inventor, "redis_timeout: 20ms\n", "redis_timeout: 500ms\n");
    if (!inventor->has_calls && one_in(inventor, 4)) {
        say_number(inventor, "clocks: {n", 1, inventor->nodes, ": ");
        SAY_ONE(inventor, "+", "-");
        say_number(inventor, "", 1, 200000, "ms}\n");
    }
}

static void invent_window(struct inventor *inventor)
{
    say(inventor, ", limit: ");
    SAY_ONE(inventor, "3", "20", "50", "100", "300", "5000");
    say(inventor, ", window: ");
    SAY_ONE(inventor, "2s", "5s", "10s", "30s", "1h", "1h");
    if (inventor->has_calls && one_in(inventor, 4)) {
        SAY_ONE(inventor, ", algorithm: bucket", ", burst: 4", ", burst: 40");
        return;
    }
    SAY_ONE(inventor, ", algorithm: sliding", ", algorithm: strict", ", algorithm: fixed");
    if (one_in(inventor, 8))
        say(inventor, ", margin: 700ms");
}

static void invent_client(struct inventor *inventor, unsigned number)
{
    buf_printf(inventor->text, "    c%u:\n", number);
    if (inventor->has_redis)
        SAY_ONE(inventor, "", "", "      outage_fraction: 0.9\n", "      on_outage: closed\n",
                "      on_outage: closed\n", "      on_outage: closed\n",
                "      counting: local\n");
    say(inventor, "      limits:\n");
    for (unsigned i = one_in(inventor, 4) ? 2 : 1; i; i--) {
        buf_printf(inventor->text, "        - {name: l%u", i);
        if (inventor->has_calls && one_in(inventor, 3)) {
            inventor->has_lease[number] = true;
            SAY_ONE(inventor, ", concurrent: 1", ", concurrent: 4", ", concurrent: 20");
            SAY_ONE(inventor, ", lease: 1s", ", lease: 3s", ", lease: 1m");
        } else {
            invent_window(inventor);
        }
        SAY_ONE(inventor, "}\n", "}\n", ", per: key}\n", ", per: key, spread: 2}\n");
    }
}

static void invent_conduct(struct inventor *inventor, unsigned client)
{
    SAY_ONE(inventor, "", "", ", wait: 300ms", ", wait: 5s", ", wait: 5s, hang_up: 700ms");
    SAY_ONE(inventor, "", "", ", settle: 0", ", settle: 1", ", settle: 5");
    SAY_ONE(inventor, "", ", lasts: 200ms", ", lasts: 2s", ", lasts: 4s");
    if (inventor->has_lease[client])
        SAY_ONE(inventor, "", ", renew: 600ms");
    SAY_ONE(inventor, "", "", "", ", crash_percent: 20");
    SAY_ONE(inventor, "", "", ", lost_percent: 40");
}

static void invent_flow(struct inventor *inventor, unsigned number, unsigned clients)
{
    unsigned client = between(inventor, 1, clients);
    buf_printf(inventor->text, "  - {name: t%u, client: c%u", number, client);
    say_number(inventor, ", rate: ", 1, 15, inventor->duration_s > 100 ? "/10s" : "/s");
    SAY_ONE(inventor, "", ", keys: 3", ", keys: 5, balance: sticky", ", key: ann");
    SAY_ONE(inventor, "", "", "", ", cost: 3");
    if (inventor->has_calls)
        invent_conduct(inventor, client);
    if (one_in(inventor, 4)) {
        say(inventor, ", nodes:");
        say_nodes(inventor);
    }
    if (one_in(inventor, 4))
        say_number(inventor, one_in(inventor, 2) ? ", from: " : ", until: ", 1,
                   inventor->duration_s - 1, "s");
    say(inventor, "}\n");
}

static void invent_pauses(struct inventor *inventor, unsigned clients)
{
    say_number(inventor, "  - {name: pauses, client: c", 1, clients, "");
    say_number(inventor, ", rate: 1/", 3, 12, "s");
    say_number(inventor, ", pause: ", 100, 4000, "ms");
    SAY_ONE(inventor, "}\n", "}\n", ", key: ann}\n");
}

static void invent_redis_fault(struct inventor *inventor)
{
    unsigned kind = between(inventor, 0, 9);
    if (kind == 0) {
        say_number(inventor, "slow redis by ", 5, 250, "ms");
    } else if (kind <= 2 && !inventor->has_calls) {
        if (kind == 1)
            say_number(inventor, "rewind redis by ", 1, 15000, "ms");
        else
            say(inventor, "empty redis");
    } else if (kind <= 4) {
        say(inventor, "cut redis from");
        say_nodes(inventor);
    } else {
        SAY_ONE(inventor, "stop redis", "silence redis", "start redis", "start redis", "heal");
    }
}

static void invent_network_fault(struct inventor *inventor)
{
    unsigned kind = between(inventor, 0, 6);
    if (kind <= 1) {
        say(inventor, "split");
        say_nodes(inventor);
    } else if (kind == 2) {
        say(inventor, "cut");
        say_nodes(inventor);
        say(inventor, " ->");
        say_nodes(inventor);
    } else if (kind == 3) {
        say_number(inventor, one_in(inventor, 2) ? "lose " : "duplicate ", 1, 60, "%");
    } else if (kind == 4) {
        say_number(inventor, "delay ", 1, 2000, "ms");
    } else {
        say(inventor, "heal");
    }
}

static void invent_node_fault(struct inventor *inventor)
{
    if (one_in(inventor, 10)) {
        buf_printf(inventor->text, "join n%u", ++inventor->nodes);
    } else if (one_in(inventor, 4)) {
        SAY_ONE(inventor, "start all", "resume all");
    } else {
        if (inventor->has_calls || !one_in(inventor, 3))
            SAY_ONE(inventor, "crash", "crash", "crash", "leave", "restart", "restart", "start");
        else
            SAY_ONE(inventor, "pause", "pause", "resume", "forget");
        say_nodes(inventor);
    }
}

static void invent_timeline(struct inventor *inventor)
{
    unsigned end_ms = inventor->duration_s * 1000;
    unsigned gap_max_ms = end_ms / between(inventor, 1, 8);
    say(inventor, "timeline:\n  - 0s: heal\n");
    for (unsigned at_ms = between(inventor, 0, gap_max_ms); at_ms < end_ms;
         at_ms += between(inventor, 0, one_in(inventor, 2) ? gap_max_ms : 300)) {
        buf_printf(inventor->text, "  - %ums: ", at_ms);
        unsigned kind = between(inventor, inventor->has_redis ? 0 : 5, 9);
        if (kind < 5)
            invent_redis_fault(inventor);
        else if (kind < 7)
            invent_network_fault(inventor);
        else
            invent_node_fault(inventor);
        say(inventor, "\n");
    }
}

void explore_invent(uint32_t seed, struct buf *text)
{
    struct inventor inventor = {.rng = {hash_stable((struct str){(char *)&seed, sizeof seed})},
                                .text = text};
    buf_printf(text, "seed: %u\n", seed);
    inventor.has_calls = seed % 3 == 0;
    invent_settings(&inventor);
    unsigned clients = between(&inventor, 1, CLIENTS_MAX);
    say(&inventor, "policies:\n  clients:\n");
    for (unsigned i = 1; i <= clients; i++)
        invent_client(&inventor, i);
    say(&inventor, "traffic:\n");
    for (unsigned i = 1, flows = between(&inventor, clients, 3); i <= flows; i++)
        invent_flow(&inventor, i, clients);
    if (inventor.has_calls && one_in(&inventor, 3))
        invent_pauses(&inventor, clients);
    invent_timeline(&inventor);
}

const char *explore_try(struct str text)
{
    struct scenario *scenario = scenario_parse("explored", text, &(struct error){0});
    if (!scenario)
        return "valid";
    struct record *record = virtual_run(scenario, VIRTUAL_ORIGIN_MS);
    const char *rule = record->violation_count ? record->violations[0].rule : NULL;
    record_free(record);
    scenario_free(scenario);
    return rule;
}

/* Removes those bytes if the file still breaks the rule without them. Most cannot go, and then it
 * is not valid. */
static bool drop(struct buf *text, size_t start, size_t end, const char *rule)
{
    struct buf shorter = {0};
    buf_add(&shorter, (struct str){text->data, start});
    buf_add(&shorter, str_skip(buf_str(text), end));
    const char *broken = explore_try(buf_str(&shorter));
    bool still_breaks = broken && strcmp(broken, rule) == 0;
    buf_free(still_breaks ? text : &shorter);
    if (still_breaks)
        *text = shorter;
    return still_breaks;
}

/* The first of `marks` after `at`, or else the file's last line end. */
static size_t next_of(const struct buf *text, size_t at, const char *marks)
{
    while (at + 1 < text->len && !strchr(marks, text->data[++at]))
        continue;
    return at;
}

/* Tries without the field that follows a comma, or the lines that follow a line end. A list goes
 * only with its heading, and a client with its limits. */
static bool drop_next(struct buf *text, size_t at, const char *rule)
{
    if (text->data[at] == ',')
        return drop(text, at, next_of(text, at, ",}"), rule);
    for (size_t end = at, lines = 1; lines <= 3 && end + 1 < text->len; lines++) {
        end = next_of(text, end, "\n");
        if (drop(text, at, end, rule))
            return true;
    }
    return false;
}

void explore_shrink(struct buf *text, const char *rule)
{
    for (size_t before = SIZE_MAX; text->len < before;) {
        before = text->len;
        for (size_t at = next_of(text, 0, "\n"); at + 1 < text->len;)
            if (!drop_next(text, at, rule))
                at = next_of(text, at, ",\n");
    }
}

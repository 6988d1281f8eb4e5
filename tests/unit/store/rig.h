/* Engines on a virtual clock, sharing one real Redis, with a ledger in memory. */
#pragma once

#include "base/buf.h"
#include "store/engine_io.h"
#include "store/policy_file.h"
#include "tests/unit/store/timed_redis.h"
#include "tests/unit/unit.h"

enum { RIG_NODES_MAX = 5, RIG_REPLIES_MAX = 64, RIG_TIMEOUT_MS = 100 };

enum rig_path {
    RIG_CLEAR,
    RIG_REFUSED,
    RIG_SILENT,
    RIG_LOSES_RECONCILING, /* such calls run, but get no reply */
    RIG_SKIPS_RECONCILING, /* as a migrating slot can, while other calls run */
};

/* What lasts of a decision. */
struct rig_answer {
    bool given, allowed;
    enum source source;
    enum reason reason;
    int64_t at_ms, retry_after_ms, reset_ms;
    uint64_t size, remaining;
    enum check_fault fault;
    bool replayed;
    uint8_t id[DECISION_ID_SIZE];
    char ticket[512];
};

struct rig_node {
    char name[4];
    struct engine *engine; /* NULL while it is down */
    int64_t skew_ms;       /* its clock less Redis's */
    enum rig_path path;
    size_t calls[SCRIPT_OPERATION_END];

    int64_t due_us;
    bool dialing, stalled, dead;
    redisReply *replies[RIG_REPLIES_MAX]; /* NULL for a skipped call */
    size_t reply_count;
    struct buf ledger;
};

struct rig {
    struct timed_redis redis;
    int64_t now_ms; /* on Redis's clock */
    bool has_redis, joins;
    size_t memory_max;
    struct policy_file policies;
    struct rig_node nodes[RIG_NODES_MAX];
};

extern struct rig rig;

int rig_group_setup(void **state);
int rig_group_teardown(void **state);
/* Leaves no node, an empty Redis, and the clock at TIMED_REDIS_START_MS. */
int rig_reset(void **state);

#define RIG_TEST(name) cmocka_unit_test_setup(name, rig_reset)

/* The `clients` mapping, in YAML. Running nodes take it at once. */
void rig_set_policies(const char *format, ...) PRINTF_LIKE(1);
/* Starts the first `count` nodes, and lets them find each other. */
void rig_start_cluster(size_t count);
void rig_start(struct rig_node *node);
/* As by SIGKILL: nothing more is saved. */
void rig_crash(struct rig_node *node);
/* Tells each running node which others gossip hears. */
void rig_gossip(void);
void rig_set_paths(enum rig_path path);
void rig_flush_redis(void);

/* Ticks, and delivers one event. Returns whether there may be more to do at this instant. */
bool rig_step(struct rig_node *node);
int64_t rig_clock_us(const struct rig_node *node);
/* Runs every node for this long. */
void rig_run(int64_t ms);
/* Moves the clock, with no tick on the way. */
void rig_jump(int64_t ms);

/* For the client named "c". The answer must outlive the check. */
void rig_submit(struct rig_node *node, const char *key, uint64_t cost, bool peek,
                struct rig_answer *answer);
void rig_submit_request(struct rig_node *node, const struct check_request *request,
                        struct rig_answer *answer);
/* These run the nodes until the answer comes. */
struct rig_answer rig_ask(struct rig_node *node, const struct check_request *request);
struct rig_answer rig_check(struct rig_node *node, const char *key, uint64_t cost);
struct rig_answer rig_peek(struct rig_node *node, const char *key);
/* For "tokens"; a negative cost renews instead. */
enum amend_result rig_amend(struct rig_node *node, const char *ticket, int64_t cost);
/* How many of `count` checks are allowed. */
uint64_t rig_spend(struct rig_node *node, const char *key, uint64_t count);

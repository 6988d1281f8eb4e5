/* The faults of a timeline, as sentences such as "crash n3", and the situation they lead to. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum { NODES_MAX = 64, FAULT_TEXT_MAX = 400 };

/* Bit i stands for the node named n(i + 1). */
typedef uint64_t node_set;

static inline node_set node_bit(size_t node)
{
    return (node_set)1 << node;
}

static inline node_set nodes_first(size_t count)
{
    return count < NODES_MAX ? node_bit(count) - 1 : UINT64_MAX;
}

static inline uint32_t nodes_count(node_set nodes)
{
    return (uint32_t)__builtin_popcountll(nodes);
}

struct node_name {
    char text[sizeof "n255"];
};

struct node_name node_name(size_t node);
/* "n1 n2", "n1, n2", "n1..n5" or "all", among the first `count` nodes. */
bool nodes_parse(struct str text, size_t count, node_set *nodes, struct error *error);

/* In order: Redis, PostgreSQL, gossip, and from FAULT_CRASH on, nodes. Users compare them. */
enum fault_kind {
    FAULT_REDIS_STOP,    /* it refuses connections, and keeps its data */
    FAULT_REDIS_START,   /* ends a stop, a silence or a slowness, as any restart does */
    FAULT_REDIS_SILENCE, /* all that is sent to it is lost */
    FAULT_REDIS_SLOW,    /* each round trip takes `amount` ms longer */
    FAULT_REDIS_EMPTY,   /* it restarts at once, without its data */
    FAULT_REDIS_REWIND,  /* the same, losing only the writes of the last `amount` ms */
    FAULT_REDIS_CUT,     /* silent, to `nodes` alone */
    FAULT_POSTGRES_STOP,
    FAULT_POSTGRES_START,
    FAULT_SPLIT,     /* gossip, into `sides`, in place of any earlier split or cut */
    FAULT_CUT,       /* gossip from sides[0] to sides[1], one way */
    FAULT_LOSE,      /* `amount` percent of gossip packets */
    FAULT_DUPLICATE, /* likewise */
    FAULT_DELAY,     /* each gossip packet, by up to `amount` ms */
    FAULT_HEAL,      /* ends every cut, split, loss, duplication and delay */
    FAULT_CRASH,     /* SIGKILL; the state directory stays */
    FAULT_LEAVE,     /* SIGTERM */
    FAULT_START,     /* of nodes that are down, or ("join") have never run */
    FAULT_RESTART,   /* SIGTERM, and a start when it has exited */
    FAULT_PAUSE,     /* SIGSTOP */
    FAULT_RESUME,    /* SIGCONT, which a leave or a restart also brings */
    FAULT_FORGET,    /* `sentinel forget`, on the first node that serves; it may be refused */
};

struct fault {
    int64_t at_ms;
    enum fault_kind kind;
    node_set nodes;
    int64_t amount;
    size_t side_count;
    node_set sides[NODES_MAX]; /* the nodes that a split does not name are one more side */
    char text[FAULT_TEXT_MAX + 1];
};

/* Fills in all but `at_ms`. Only "join" may name a node past `*node_count`, which it raises. */
bool fault_parse(struct fault *fault, struct str text, size_t *node_count, struct error *error);

/* What the faults so far add up to. A fault that is already in force changes nothing. */
struct situation {
    node_set started; /* ever */
    node_set running; /* perhaps paused */
    node_set paused;
    bool redis_stopped, redis_silent, postgres_stopped;
    int64_t redis_delay_ms;
    node_set redis_cut;
    node_set unreachable[NODES_MAX]; /* by sender: where its gossip does not arrive */
    int64_t loss_percent, duplicate_percent, delay_ms;
};

void situation_apply(struct situation *situation, const struct fault *fault);
/* Whether anything can pass between the node and Redis, however slowly. */
bool situation_reaches_redis(const struct situation *situation, size_t node);

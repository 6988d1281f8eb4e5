#include "simulations/fault.h"

#include <stdio.h>

#include "base/buf.h"
#include "base/units.h"

/* A sentence is a verb and its object. The first verb that matches wins. */
static const struct form {
    const char *verb;
    enum fault_kind kind;
    enum { BARE, NODES, NEW_NODES, DURATION, PERCENT, SIDES, ARROW } object;
} forms[] = {
    {"stop redis", FAULT_REDIS_STOP, BARE},
    {"start redis", FAULT_REDIS_START, BARE},
    {"silence redis", FAULT_REDIS_SILENCE, BARE},
    {"slow redis by", FAULT_REDIS_SLOW, DURATION},
    {"empty redis", FAULT_REDIS_EMPTY, BARE},
    {"rewind redis by", FAULT_REDIS_REWIND, DURATION},
    {"cut redis from", FAULT_REDIS_CUT, NODES},
    {"stop postgres", FAULT_POSTGRES_STOP, BARE},
    {"start postgres", FAULT_POSTGRES_START, BARE},
    {"split", FAULT_SPLIT, SIDES},
    {"cut", FAULT_CUT, ARROW},
    {"lose", FAULT_LOSE, PERCENT},
    {"duplicate", FAULT_DUPLICATE, PERCENT},
    {"delay", FAULT_DELAY, DURATION},
    {"heal", FAULT_HEAL, BARE},
    {"crash", FAULT_CRASH, NODES},
    {"leave", FAULT_LEAVE, NODES},
    {"start", FAULT_START, NODES},
    {"join", FAULT_START, NEW_NODES},
    {"restart", FAULT_RESTART, NODES},
    {"pause", FAULT_PAUSE, NODES},
    {"resume", FAULT_RESUME, NODES},
    {"forget", FAULT_FORGET, NODES},
};

struct node_name node_name(size_t node)
{
    struct node_name name;
    (void)snprintf(name.text, sizeof name.text, "n%hhu", (uint8_t)(node + 1));
    return name;
}

static struct str take_word(struct str *rest)
{
    size_t start = 0;
    while (start < rest->len && (rest->data[start] == ' ' || rest->data[start] == ','))
        start++;
    *rest = str_skip(*rest, start);
    struct str word = {rest->data, 0};
    while (word.len < rest->len && word.data[word.len] != ' ' && word.data[word.len] != ',')
        word.len++;
    *rest = str_skip(*rest, word.len);
    return word;
}

static bool parse_number(struct str name, size_t count, uint64_t *number)
{
    return name.len && (name.data[0] == 'n' || name.data[0] == 'N') &&
           str_to_u64(str_skip(name, 1), count, number) && *number;
}

static bool parse_range(struct str word, size_t count, node_set *nodes)
{
    if (str_equal_fold(word, STR("all"))) {
        *nodes |= nodes_first(count);
        return true;
    }
    uint64_t first;
    if (!parse_number(str_split(&word, '.'), count, &first))
        return false;
    uint64_t last = first;
    if (word.len &&
        (word.data[0] != '.' || !parse_number(str_skip(word, 1), count, &last) || last < first))
        return false;
    *nodes |= nodes_first(last) & ~nodes_first(first - 1);
    return true;
}

bool nodes_parse(struct str text, size_t count, node_set *nodes, struct error *error)
{
    *nodes = 0;
    for (struct str word; (word = take_word(&text)).len;)
        if (!parse_range(word, count, nodes))
            return error_set(error, "\"%.*s\" is not among the nodes n1..n%zu", STR_ARG(word),
                             count);
    return *nodes || error_set(error, "name some nodes, such as n1 or n1..n%zu", count);
}

static bool parse_sides(struct fault *fault, struct str rest, size_t count, struct error *error)
{
    while (rest.len) {
        node_set side;
        if (!nodes_parse(str_split(&rest, '|'), count, &side, error))
            return false;
        if (side & fault->nodes)
            return error_set(error, "a node is on two sides");
        fault->nodes |= side;
        fault->sides[fault->side_count++] = side;
    }
    return fault->side_count || error_set(error, "name the sides, as in \"split n1 n2 | n3\"");
}

static bool parse_arrow(struct fault *fault, struct str rest, size_t count, struct error *error)
{
    struct str from = str_split(&rest, '-');
    if (!str_starts_with(rest, STR(">")))
        return error_set(error, "write \"cut n1 -> n2\" for gossip, or \"cut redis from n1\"");
    fault->side_count = 2;
    return nodes_parse(from, count, &fault->sides[0], error) &&
           nodes_parse(str_skip(rest, 1), count, &fault->sides[1], error);
}

static bool parse_object(struct fault *fault, const struct form *form, struct str rest,
                         size_t *node_count, struct error *error)
{
    uint64_t percent;
    switch (form->object) {
    case NODES:
        return nodes_parse(rest, *node_count, &fault->nodes, error);
    case NEW_NODES:
        if (!nodes_parse(rest, NODES_MAX, &fault->nodes, error))
            return false;
        while (fault->nodes & ~nodes_first(*node_count))
            ++*node_count;
        return true;
    case DURATION:
        return units_parse_duration(rest, &fault->amount, error) &&
               (fault->amount <= MS_PER_HOUR || error_set(error, "the most is 1h"));
    case PERCENT:
        if (!rest.len || rest.data[--rest.len] != '%' || !str_to_u64(str_trim(rest), 100, &percent))
            return error_set(error, "give a whole percentage, as in \"%s 10%%\"", form->verb);
        fault->amount = (int64_t)percent;
        return true;
    case SIDES:
        return parse_sides(fault, rest, *node_count, error);
    case ARROW:
        return parse_arrow(fault, rest, *node_count, error);
    default:
        return !rest.len || error_set(error, "nothing may follow \"%s\"", form->verb);
    }
}

static bool take_verb(struct str *rest, struct str verb)
{
    while (verb.len)
        if (!str_equal_fold(take_word(rest), take_word(&verb)))
            return false;
    return true;
}

bool fault_parse(struct fault *fault, struct str text, size_t *node_count, struct error *error)
{
    *fault = (struct fault){0};
    if (text.len > FAULT_TEXT_MAX)
        return error_set(error, "a fault has at most %d characters", FAULT_TEXT_MAX);
    (void)snprintf(fault->text, sizeof fault->text, "%.*s", STR_ARG(text));
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct str rest = text;
        if (take_verb(&rest, str_from(forms[i].verb))) {
            fault->kind = forms[i].kind;
            return parse_object(fault, &forms[i], str_trim(rest), node_count, error);
        }
    }

    struct buf verbs = {0};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        buf_printf(&verbs, "%s%s", i ? ", " : "", forms[i].verb);
    error_set(error, "\"%.64s\" is not a fault, which starts with one of: %s", fault->text,
              verbs.data);
    buf_free(&verbs);
    return false;
}

static void apply_to_network(struct situation *situation, const struct fault *fault)
{
    for (size_t node = 0; node < NODES_MAX; node++) {
        node_set *unreachable = &situation->unreachable[node];
        if (fault->kind == FAULT_CUT) {
            *unreachable |= fault->sides[0] & node_bit(node) ? fault->sides[1] : 0;
            continue;
        }
        /* A heal is a split that names nobody. */
        *unreachable = fault->nodes;
        for (size_t i = 0; i < fault->side_count; i++)
            if (fault->sides[i] & node_bit(node))
                *unreachable = ~fault->sides[i];
    }
    if (fault->kind == FAULT_HEAL) {
        situation->redis_cut = 0;
        situation->loss_percent = situation->duplicate_percent = situation->delay_ms = 0;
    }
}

void situation_apply(struct situation *situation, const struct fault *fault)
{
    switch (fault->kind) {
    case FAULT_REDIS_STOP:
    case FAULT_REDIS_START:
    case FAULT_REDIS_EMPTY:
    case FAULT_REDIS_REWIND:
        situation->redis_stopped = fault->kind == FAULT_REDIS_STOP;
        situation->redis_silent = false;
        situation->redis_delay_ms = 0;
        break;
    case FAULT_REDIS_SILENCE:
        situation->redis_silent = true;
        break;
    case FAULT_REDIS_SLOW:
        situation->redis_delay_ms = fault->amount;
        break;
    case FAULT_REDIS_CUT:
        situation->redis_cut |= fault->nodes;
        break;
    case FAULT_POSTGRES_STOP:
    case FAULT_POSTGRES_START:
        situation->postgres_stopped = fault->kind == FAULT_POSTGRES_STOP;
        break;
    case FAULT_SPLIT:
    case FAULT_CUT:
    case FAULT_HEAL:
        apply_to_network(situation, fault);
        break;
    case FAULT_LOSE:
        situation->loss_percent = fault->amount;
        break;
    case FAULT_DUPLICATE:
        situation->duplicate_percent = fault->amount;
        break;
    case FAULT_DELAY:
        situation->delay_ms = fault->amount;
        break;
    case FAULT_CRASH:
    case FAULT_LEAVE:
        situation->running &= ~fault->nodes;
        situation->paused &= ~fault->nodes;
        break;
    case FAULT_START:
    case FAULT_RESTART:
        situation->started |= fault->nodes;
        situation->running |= fault->nodes;
        situation->paused &= fault->kind == FAULT_RESTART ? ~fault->nodes : UINT64_MAX;
        break;
    case FAULT_PAUSE:
        situation->paused |= fault->nodes & situation->running;
        break;
    case FAULT_RESUME:
        situation->paused &= ~fault->nodes;
        break;
    case FAULT_FORGET:
        break;
    }
}

bool situation_reaches_redis(const struct situation *situation, size_t node)
{
    return !situation->redis_stopped && !situation->redis_silent &&
           !(situation->redis_cut & node_bit(node));
}

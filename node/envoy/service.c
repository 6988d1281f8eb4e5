#include "node/envoy/service.h"

#include "base/units.h"
#include "node/grpc/server.h"
#include "node/node.h"

struct descriptor_entry *question_add(struct question *question, size_t entry_count,
                                      struct error *error)
{
    if (question->count == MATCH_DESCRIPTORS_MAX) {
        error_field(error, "descriptors", "at most %d may be given", MATCH_DESCRIPTORS_MAX);
    } else if (entry_count > MATCH_ENTRIES_MAX - question->entry_count) {
        error_field(error, "descriptors", "may have %d entries in all", MATCH_ENTRIES_MAX);
    } else if (!entry_count) {
        error_field(error, "descriptors", "each needs at least one entry");
    } else {
        struct descriptor_entry *entries = question->entries + question->entry_count;
        question->descriptors[question->count++] =
            (struct descriptor){.entries = entries, .entry_count = entry_count};
        question->entry_count += entry_count;
        return entries;
    }
    return NULL;
}

bool question_override(struct question *question, uint32_t size, uint64_t unit, struct error *error)
{
    if (unit == UNIT_NONE || unit >= UNIT_COUNT)
        return error_field(error, "descriptors", "the limit of one has no known unit");
    question->descriptors[question->count - 1].override_unit = (enum domain_unit)unit;
    question->descriptors[question->count - 1].override_size = size;
    return true;
}

struct status {
    Rls__Status message;
    Rls__Limit limit;
    Rls__Duration reset;
};

/* Envoy drops any fraction of a second. */
static int64_t seconds_up(int64_t ms)
{
    return (ms + MS_PER_SECOND - 1) / MS_PER_SECOND;
}

static void describe_counted(struct status *status, const struct match *match,
                             const struct decision *decision)
{
    status->limit = (Rls__Limit)RLS__LIMIT__INIT;
    status->limit.requests_per_unit = match->size;
    status->limit.unit = (Rls__Unit)match->unit;
    if (match->rule)
        status->limit.name = grpc_bytes(match->rule->name);
    status->reset = (Rls__Duration)RLS__DURATION__INIT;
    status->message.current_limit = &status->limit;
    status->message.duration_until_reset = &status->reset;

    /* With no standings it was paused, or fails closed, and the refusal is every descriptor's. */
    const struct standing *standing =
        decision->standing_count ? &decision->standings[match->charge] : NULL;
    if (!decision->allowed && !match->advisory && (!standing || standing->exceeded))
        status->message.code = RLS__CODE__OVER_LIMIT;
    status->message.limit_remaining = standing ? (uint32_t)standing->remaining : 0;
    status->reset.seconds = seconds_up(standing ? standing->reset_ms : decision->retry_after_ms);
}

/* `decision` is NULL for a domain that is not served. */
static void answer(void *context, const struct decision *decision)
{
    const struct inquiry *inquiry = context;
    struct status statuses[MATCH_DESCRIPTORS_MAX];
    Rls__Status *listed[MATCH_DESCRIPTORS_MAX];
    for (size_t i = 0; i < inquiry->count; i++) {
        const struct match *match = &inquiry->matches[i];
        listed[i] = &statuses[i].message;
        *listed[i] = (Rls__Status)RLS__STATUS__INIT;
        listed[i]->code = RLS__CODE__OK;
        if (decision && match->unit != UNIT_NONE)
            describe_counted(&statuses[i], match, decision);
        else if (decision && match->rule)
            listed[i]->limit_remaining = UINT32_MAX; /* unlimited */
    }
    Rls__Response response = RLS__RESPONSE__INIT;
    response.overall_code = !decision || decision->allowed ? RLS__CODE__OK : RLS__CODE__OVER_LIMIT;
    response.statuses = listed;
    response.n_statuses = inquiry->count;

    Rls__Pair header = RLS__PAIR__INIT;
    Rls__Pair *headers[] = {&header};
    if (decision && decision->retry_after_ms) {
        static struct buf seconds; /* kept, so that a refusal allocates nothing */
        seconds.len = 0;
        buf_add_decimal(&seconds, (uint64_t)seconds_up(decision->retry_after_ms));
        header.key = grpc_bytes(STR("retry-after"));
        header.value = grpc_bytes(buf_str(&seconds));
        response.response_headers_to_add = headers;
        response.n_response_headers_to_add = COUNT_OF(headers);
    }
    inquiry->answered(inquiry->context, &response);
}

static int decide(struct inquiry *inquiry, struct node *node, const struct identity *who,
                  const struct client *client, struct question *question, struct error *error)
{
    static struct buf text; /* kept, so that a check allocates nothing */
    for (size_t i = 0; i < question->count; i++)
        if (!question->descriptors[i].has_own_hits)
            question->descriptors[i].hits = MAX(question->hits, 1);

    struct check_terms terms;
    if (!domain_match(client->domain, question->descriptors, question->count, inquiry->matches,
                      &terms, &text, error))
        return 400;
    const struct check_request request = {.caller = who->caller,
                                          .deadline_ms = question->deadline_ms};
    enum engine_intake intake = engine_submit_terms(node->engine, client, &request, &terms, answer,
                                                    inquiry, question->arrived_us, error);
    return intake == ENGINE_ACCEPTED ? GATE_ACCEPTED : 503;
}

int inquiry_start(struct inquiry *inquiry, struct node *node, const struct identity *who,
                  struct question *question, struct error *error)
{
    if (!question->domain.len || !question->count) {
        error_field(error, question->domain.len ? "descriptors" : "domain", "must not be empty");
        return 400;
    }
    inquiry->count = question->count;
    char room[POLICY_NAME_MAX + 1];
    const struct client *client = NULL;
    int status =
        gate_find_client(node, who, domain_client_name(question->domain, room), &client, error);
    if (status != GATE_ACCEPTED && status != 404)
        return status;
    if (domain_is_served_by(question->domain, client))
        return decide(inquiry, node, who, client, question, error);
    node->metrics.unknown_domains++;
    answer(inquiry, NULL);
    return GATE_ACCEPTED;
}

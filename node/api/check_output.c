#include "node/api/check_output.h"

#include "base/units.h"
#include "node/api/gate.h"

static inline void add_number(struct buf *out, struct str label, uint64_t value)
{
    buf_add(out, label);
    buf_add_decimal(out, value);
}

static inline void add_quoted(struct buf *out, struct str label, struct str text)
{
    buf_add(out, label);
    buf_add_char(out, '"');
    buf_add(out, text);
    buf_add_char(out, '"');
}

static void spell_id(char *text, const uint8_t *id, size_t from)
{
    static const char digits[] = "0123456789abcdef";
    static const uint8_t places[DECISION_ID_SIZE] = {0,  2,  4,  6,  9,  11, 14, 16,
                                                     19, 21, 24, 26, 28, 30, 32, 34};
    for (size_t i = from; i < DECISION_ID_SIZE; i++) {
        text[places[i]] = digits[id[i] >> 4];
        text[places[i] + 1] = digits[id[i] & 0xf];
    }
}

/* Ids count up, so nearly each differs from the one before in its last byte alone. */
void check_output_id(struct buf *out, const uint8_t *id)
{
    static uint8_t stem[DECISION_ID_SIZE - 1];
    static char text[] = "00000000-0000-0000-0000-000000000000";
    if (memcmp(id, stem, sizeof stem) != 0) {
        memcpy(stem, id, sizeof stem);
        spell_id(text, id, 0);
    }
    buf_add(out, (struct str){text, sizeof text - 1});
    spell_id(out->data + out->len - (sizeof text - 1), id, sizeof stem);
}

static void add_id(struct buf *out, struct str label, const uint8_t *id)
{
    buf_add(out, label);
    buf_add_char(out, '"');
    check_output_id(out, id);
    buf_add_char(out, '"');
}

static void add_standing(struct buf *out, const struct standing *standing)
{
    add_number(out, STR(",\"limit\":"), standing->size);
    add_number(out, STR(",\"remaining\":"), standing->remaining);
    add_number(out, STR(",\"reset_ms\":"), (uint64_t)standing->reset_ms);
}

static void add_each_standing(struct buf *out, const struct decision *decision)
{
    buf_add(out, STR(",\"limits\":["));
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct standing *standing = &decision->standings[i];
        add_quoted(out, i ? STR(",{\"name\":") : STR("{\"name\":"), standing->limit->name);
        add_quoted(out, STR(",\"unit\":"), decision->client->units[standing->limit->unit]);
        if (standing->limit->rule.concurrent)
            buf_add(out, STR(",\"concurrent\":true"));
        add_standing(out, standing);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

void check_output_json(struct buf *out, const struct decision *decision)
{
    if (decision->allowed)
        buf_add(out, STR("{\"allowed\":true"));
    else
        buf_add(out, STR("{\"allowed\":false"));
    if (!decision->peek)
        add_id(out, STR(",\"id\":"), decision->id);
    add_quoted(out, STR(",\"source\":"), source_name(decision->source));
    if (decision->reason != REASON_NONE) {
        if (decision->allowed)
            buf_add(out, STR(",\"shadow\":true"));
        add_quoted(out, STR(",\"reason\":"), reason_name(decision->reason));
    }
    if (decision->retry_after_ms)
        add_number(out, STR(",\"retry_after_ms\":"), (uint64_t)decision->retry_after_ms);
    if (decision->waited_ms)
        add_number(out, STR(",\"waited_ms\":"), (uint64_t)decision->waited_ms);
    if (decision->ticket.len)
        add_quoted(out, STR(",\"ticket\":"), decision->ticket);
    if (decision->standing_count) {
        add_standing(out, &decision->standings[decision->tightest]);
        if (decision->client->limit_count > 1)
            add_each_standing(out, decision);
    }
    buf_add_char(out, '}');
}

void check_output_amendment(struct buf *out, const struct amendment *amendment)
{
    add_id(out, STR("{\"id\":"), amendment->id);
    add_quoted(out, STR(",\"result\":"), str_from(gate_result_name(amendment->result)));
    if (amendment->renew) {
        add_quoted(out, STR(",\"ticket\":"), amendment->ticket);
        add_number(out, STR(",\"lease_ms\":"), (uint64_t)amendment->lease_ms);
    } else {
        for (size_t i = 0; i < amendment->client->unit_count; i++) {
            add_quoted(out, i ? STR(",") : STR(",\"cost\":{"), amendment->client->units[i]);
            add_number(out, STR(":"), amendment->costs[i]);
        }
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

static uint64_t seconds_up(int64_t ms)
{
    return ((uint64_t)ms + MS_PER_SECOND - 1) / MS_PER_SECOND;
}

static void add_quota(struct buf *out, const struct standing *standing)
{
    const struct rule *rule = &standing->limit->rule;
    add_number(out, STR(";q="), standing->refill ? standing->refill : standing->size);
    /* The window has whole seconds only, and one that is rounded would misstate the rate. So would
     * any one length for a calendar period. */
    if (rule->concurrent)
        buf_add(out, STR(";qu=\"concurrent-requests\""));
    else if (rule->calendar != CALENDAR_NONE)
        add_quoted(out, STR(";sentinel-period="), str_from(calendar_unit_name(rule->calendar)));
    else if (rule->window_ms % MS_PER_SECOND == 0)
        add_number(out, STR(";w="), seconds_up(rule->window_ms));
    if (standing->refill)
        add_number(out, STR(";sentinel-burst="), standing->size);
}

static void add_policy_header(struct buf *out, const struct decision *decision)
{
    buf_add(out, STR("RateLimit-Policy: "));
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct limit *limit = decision->standings[i].limit;
        add_quoted(out, i ? STR(", ") : STR(""), limit->name);
        add_quota(out, &decision->standings[i]);
        /* The standard parameter, qu, admits only registered units. */
        if (limit->unit)
            add_quoted(out, STR(";sentinel-unit="), decision->client->units[limit->unit]);
    }
    buf_add(out, STR("\r\n"));
}

/* A caller that obeys `t` must not wait longer than Retry-After says. */
static void add_state_header(struct buf *out, const struct decision *decision)
{
    int64_t latest_ms = decision->retry_after_ms ? decision->retry_after_ms : INT64_MAX;
    buf_add(out, STR("RateLimit: "));
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct standing *standing = &decision->standings[i];
        add_quoted(out, i ? STR(", ") : STR(""), standing->limit->name);
        add_number(out, STR(";r="), standing->remaining);
        /* A lease is free when its holder settles, and nobody knows when that is. */
        if (!standing->limit->rule.concurrent)
            add_number(out, STR(";t="), seconds_up(MIN(standing->reset_ms, latest_ms)));
    }
    buf_add(out, STR("\r\n"));
}

void check_output_headers(struct buf *out, const struct decision *decision)
{
    if (decision->standing_count) {
        add_policy_header(out, decision);
        add_state_header(out, decision);
    }
    if (decision->retry_after_ms) {
        add_number(out, STR("Retry-After: "), seconds_up(decision->retry_after_ms));
        buf_add(out, STR("\r\n"));
    }
    if (decision->replayed)
        buf_add(out, STR("Idempotent-Replayed: true\r\n"));
}

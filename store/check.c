#include "store/check.h"

#include <inttypes.h>

#include "store/policy/fields.h"
#include "store/policy/overrides.h"
#include "store/policy/text.h"

_Static_assert(sizeof((struct check_terms *)0)->spellings[0] >= IP_SPELLING_MAX, "room to spell");

struct str source_name(enum source source)
{
    const struct str names[] = {STR("shared"), STR("fallback"), STR("local"), STR("none")};
    _Static_assert(COUNT_OF(names) == SOURCE_COUNT, "a name for each");
    return names[source];
}

struct str reason_name(enum reason reason)
{
    const struct str names[] = {STR(""), STR("over_limit"), STR("cost_exceeds_limit"),
                                STR("store_unavailable"), STR("paused")};
    _Static_assert(COUNT_OF(names) == REASON_COUNT, "a name for each");
    return names[reason];
}

static bool judge_text(struct str text, size_t size_max, struct error *error)
{
    if (text.len > size_max)
        return error_set(error, "is over %zu bytes long", size_max);
    return text_is_valid(text) || error_set(error, "must be UTF-8 text without NUL");
}

bool check_text(const char *field, struct str text, size_t size_max, struct error *error)
{
    return !text.len || judge_text(text, size_max, error) || error_within(error, str_from(field));
}

/* The key named "key" is a field of its own in a request. */
static bool blame_key(struct str name, struct error *error)
{
    error_within(error, name);
    return !str_equal(name, STR("key")) && error_within(error, STR("keys"));
}

static bool blame_cost(struct str unit, struct error *error)
{
    error_within(error, unit);
    return error_within(error, STR("cost"));
}

static bool check_keys(const struct check_request *request, struct error *error)
{
    for (size_t i = 0; i < request->key_count; i++) {
        const struct check_key *key = &request->keys[i];
        if (!str_equal(key->name, STR("key")) && !policy_check_name(key->name, error))
            return error_within(error, STR("keys"));
        if (!judge_text(key->value, POLICY_KEY_MAX, error))
            return blame_key(key->name, error);
        for (size_t j = 0; j < i; j++) {
            if (str_equal(request->keys[j].name, key->name)) {
                error_set(error, "is given twice");
                return blame_key(key->name, error);
            }
        }
    }
    return true;
}

/* NULL if it is absent or empty. */
static const struct check_key *find_key(const struct check_request *request, struct str name)
{
    for (size_t i = 0; i < request->key_count; i++)
        if (request->keys[i].value.len && str_equal(request->keys[i].name, name))
            return &request->keys[i];
    return NULL;
}

static const struct check_key *audited_key(const struct check_request *request)
{
    const struct check_key *key = find_key(request, STR("key"));
    for (size_t i = 0; !key && i < request->key_count; i++)
        if (request->keys[i].value.len)
            key = &request->keys[i];
    return key;
}

/* Sets a bit of `*given` for each unit that it sets the cost of. */
static bool read_costs(const struct client *client, const struct check_cost *listed, size_t count,
                       uint64_t *costs, unsigned *given, struct error *error)
{
    for (const struct check_cost *cost = listed; cost < listed + count; cost++) {
        size_t unit = client_unit(client, cost->unit);
        if (unit == client->unit_count)
            error_set(error, "is not a unit of the client \"%s\"", client->name.data);
        else if (*given & 1U << unit)
            error_set(error, "is given twice");
        else if (cost->amount > RULE_LIMIT_MAX)
            error_set(error, "must be at most %" PRIu64, RULE_LIMIT_MAX);
        else {
            *given |= 1U << unit;
            costs[unit] = cost->amount;
            continue;
        }
        return blame_cost(cost->unit, error);
    }
    return true;
}

bool amend_resolve(const struct client *client, const struct amend_request *request,
                   uint64_t *costs, struct error *error)
{
    if (request->renew && request->cost_count)
        return error_field(error, "cost", "is given when settling, not when renewing");
    return read_costs(client, request->costs, request->cost_count, costs, &(unsigned){0}, error);
}

static bool resolve_costs(const struct client *client, const struct check_request *request,
                          uint64_t *costs, struct error *error)
{
    unsigned given = 0;
    costs[0] = 1;
    if (!read_costs(client, request->costs, request->cost_count, costs, &given, error))
        return false;
    for (size_t unit = 1; unit < client->unit_count; unit++) {
        if (!(given & 1U << unit)) {
            error_set(error, "is missing: the client \"%s\" limits it", client->name.data);
            return blame_cost(client->units[unit], error);
        }
    }
    return true;
}

/* Narrows a charge to the counter of one key, whose override wins over the size so far. */
static bool divide(struct check_charge *charge, struct str value, char *room, struct error *error)
{
    const struct limit *limit = charge->limit;
    if (limit->key_type == KEY_TEXT) {
        charge->key = value;
        if (limit->overrides)
            charge->size = overrides_for_key(limit->overrides, value, charge->size);
        return true;
    }
    struct ip ip;
    if (!ip_parse(&ip, value))
        return error_set(error, "must be an IP address for the limit \"%s\"", limit->name.data);
    charge->key = ip_spell(&ip, room);
    if (limit->overrides)
        charge->size = overrides_for_ip(limit->overrides, &ip, charge->size);
    return true;
}

static bool resolve_charges(const struct client *client, const struct check_request *request,
                            const struct plan *plan, struct check_terms *terms, struct error *error)
{
    const struct check_key *audited = audited_key(request);
    terms->key = audited ? audited->value : (struct str){0};
    terms->charge_count = 0;
    for (size_t i = 0; i < client->limit_count; i++) {
        const struct limit *limit = &client->limits[i];
        struct check_charge charge = {.limit = limit, .size = plan ? plan->sizes[i] : limit->size};
        if (limit->per.len) {
            const struct check_key *key = find_key(request, limit->per);
            if (!key && limit->optional)
                continue;
            if (!key)
                error_set(error, "is missing: it divides the limit \"%s\"", limit->name.data);
            if (!key || !divide(&charge, key->value, terms->spellings[i], error))
                return blame_key(limit->per, error);
            if (key == audited && limit->key_type == KEY_IP)
                terms->key = charge.key;
        }
        charge.cost = limit->rule.concurrent ? 1 : terms->costs[limit->unit];
        if (charge.size != POLICY_UNLIMITED)
            terms->charges[terms->charge_count++] = charge;
    }
    return true;
}

bool check_resolve(const struct client *client, const struct check_request *request,
                   struct check_terms *terms, struct error *error)
{
    if (client->domain)
        return error_field(error, "client",
                           "\"%s\" is an Envoy domain, which is asked with descriptors: use "
                           "ShouldRateLimit or POST /json",
                           client->name.data);
    const struct plan *plan = NULL;
    if (request->plan.len && !(plan = map_get(&client->plans, request->plan)))
        return error_field(error, "plan", "is not a plan of the client \"%s\"", client->name.data);
    if (request->wait_ms < 0 || request->wait_ms > CHECK_WAIT_MAX_MS)
        return error_field(error, "wait_ms", "must be from 0 to %d", CHECK_WAIT_MAX_MS);
    if (request->peek && (request->wait_ms || request->reserve))
        return error_field(error, "peek", "cannot be combined with wait_ms or reserve");
    return check_text("idempotency_key", request->idempotency_key, CHECK_LABEL_MAX, error) &&
           check_text("caller", request->caller, CHECK_LABEL_MAX, error) &&
           check_text("request_id", request->request_id, CHECK_LABEL_MAX, error) &&
           check_keys(request, error) && resolve_costs(client, request, terms->costs, error) &&
           resolve_charges(client, request, plan, terms, error);
}

#include "node/api/usage/common.h"

#include "audit/schema.h"
#include "base/mem.h"
#include "base/units.h"
#include "store/counter.h"
#include "store/envoy/domain.h"

enum { POSTGRES_THREADS = 2, POSTGRES_TIMEOUT_MS = 5000 };

struct usage *usage_open(uv_loop_t *loop, const struct usage_options *options, struct error *error)
{
    struct postgres_pool *pool = NULL;
    if (options->postgres_url) {
        struct postgres_options postgres = {options->postgres_url, POSTGRES_TIMEOUT_MS,
                                            schema_prepare};
        pool = postgres_pool_open(loop, &postgres, POSTGRES_THREADS, error);
        if (!pool)
            return NULL;
    }
    struct usage *usage = mem_alloc(sizeof *usage);
    usage->engine = options->engine;
    usage->policies = options->policies;
    usage->pool = pool;
    usage->hasher = key_hasher_make(options->key_secret);
    usage->survey = survey_open(loop, usage);
    return usage;
}

void usage_close(struct usage *usage)
{
    survey_close(usage->survey);
    if (usage->pool)
        postgres_pool_close(usage->pool);
    free(usage);
}

const struct client *usage_find_client(const struct usage *usage, const struct route_call *call)
{
    struct str name = call->segments[0];
    const struct client *client = catalog_find(policies_catalog(usage->policies), name);
    if (!client)
        http_reply_fail(call->reply, 404, "there is no client \"%.*s\"", STR_ARG(name));
    return client;
}

enum source usage_domain_source(const struct usage *usage, const struct client *client)
{
    enum engine_mode mode = engine_status(usage->engine).mode;
    if (client->counts_locally || mode == MODE_LOCAL)
        return SOURCE_LOCAL;
    if (mode == MODE_SHARED)
        return SOURCE_SHARED;
    return client->fail_closed ? SOURCE_NONE : SOURCE_FALLBACK;
}

static bool has_key(const struct check_request *request, size_t count, struct str name)
{
    for (size_t i = 0; i < count; i++)
        if (str_equal(request->keys[i].name, name))
            return true;
    return false;
}

unsigned usage_complete_peek(const struct client *client, struct check_request *request)
{
    request->peek = true;
    request->cost_count = client->unit_count;
    for (size_t i = 0; i < client->unit_count; i++)
        request->costs[i] = (struct check_cost){client->units[i], 0};

    unsigned unknown = 0;
    size_t given = request->key_count;
    for (size_t i = 0; i < client->limit_count; i++) {
        struct str name = client->limits[i].per;
        if (!name.len || has_key(request, given, name))
            continue;
        unknown |= 1U << i;
        /* An address is a valid key of either type. */
        if (!has_key(request, request->key_count, name) && request->key_count < CHECK_KEYS_MAX)
            request->keys[request->key_count++] = (struct check_key){name, STR("0.0.0.0")};
    }
    return unknown;
}

struct reading usage_unread(const struct limit *limit)
{
    return (struct reading){
        .limit = limit, .size = rule_capacity(&limit->rule, limit->size), .refill = limit->size};
}

struct reading usage_read(const struct decision *decision, size_t index, unsigned unknown)
{
    const struct limit *limit = &decision->client->limits[index];
    if (unknown & 1U << index || decision->source == SOURCE_NONE)
        return usage_unread(limit);
    for (size_t i = 0; i < decision->standing_count; i++) {
        const struct standing *standing = &decision->standings[i];
        if (standing->limit == limit)
            return (struct reading){limit,
                                    true,
                                    standing->size,
                                    standing->refill,
                                    standing->remaining,
                                    standing->reset_ms};
    }
    return (struct reading){.limit = limit, .size = POLICY_UNLIMITED};
}

static json_t *integer_if(bool is_known, uint64_t value)
{
    return is_known ? json_integer((json_int_t)value) : json_null();
}

json_t *usage_describe_reading(const struct client *client, const struct reading *reading)
{
    const struct limit *limit = reading->limit;
    const struct rule *rule = &limit->rule;
    struct duration_text window = units_format_duration(rule->window_ms);
    bool applies = reading->size != POLICY_UNLIMITED;
    bool is_known = reading->is_known;
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:b, s:s, s:I, s:o, s:o, s:o, s:o, s:o}",
        "name", limit->name.data,
        "unit", client->units[limit->unit].data,
        "per", limit->per.len ? limit->per.data : "client",
        "concurrent", rule->concurrent,
        "window", rule->calendar ? calendar_unit_name(rule->calendar) : window.text,
        "window_ms", (json_int_t)rule->window_ms,
        "limit", integer_if(applies, reading->size),
        "refill", integer_if(applies && rule->algorithm == ALGORITHM_BUCKET, reading->refill),
        "used", integer_if(is_known, reading->size - reading->remaining),
        "remaining", integer_if(is_known, reading->remaining),
        "reset_ms", integer_if(is_known, (uint64_t)reading->reset_ms));
    /* clang-format on */
}

json_t *usage_describe_client(const struct client *client, enum source source)
{
    return json_pack("{s:s, s:s, s:s, s:b, s:s, s:o*}", "client", client->name.data, "source",
                     source_name(source).data, "on_outage", client->fail_closed ? "closed" : "open",
                     "shadow", client->shadow, "audit",
                     client->audits_decisions ? "decisions" : "counts", "domain",
                     domain_describe(client->domain));
}

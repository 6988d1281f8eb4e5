#include "store/policy/sizes.h"

#include "base/mem.h"
#include "store/policy/fields.h"
#include "store/policy/overrides.h"

/* One plan or override, read. */
struct sizes {
    bool for_all; /* it is one size, rather than a mapping of limits to sizes */
    bool given[POLICY_LIMITS_MAX];
    uint64_t of[POLICY_LIMITS_MAX];
};

typedef bool add_fn(struct client *client, struct str name, const struct sizes *sizes,
                    struct error *error);

/* This and the next return what they read in its one spelling. */
static json_t *read_size(const json_t *value, uint64_t *size, struct error *error)
{
    if (str_equal_fold(str_trim(value_text(value)), STR("unlimited"))) {
        *size = POLICY_UNLIMITED;
        return json_string("unlimited");
    }
    return value_number(value, 0, RULE_LIMIT_MAX, size, error) ? json_integer((json_int_t)*size)
                                                               : NULL;
}

static json_t *read_sizes_by_limit(const struct client *client, json_t *mapping,
                                   struct sizes *sizes, struct error *error)
{
    json_t *spelled = mem_check(json_object());
    const char *name;
    json_t *value;
    json_object_foreach (mapping, name, value) {
        const struct limit *limit = client_limit(client, str_from(name));
        json_t *size = NULL;
        if (limit)
            size = read_size(value, &sizes->of[limit - client->limits], error);
        else
            error_set(error, "the client has no limit of that name; its first is \"%s\"",
                      client->limits[0].name.data);
        if (!size) {
            error_within(error, str_from(name));
            json_decref(spelled);
            return NULL;
        }
        sizes->given[limit - client->limits] = true;
        json_object_set_new_nocheck(spelled, name, size);
    }
    return spelled;
}

static json_t *read_sizes(const struct client *client, json_t *value, struct sizes *sizes,
                          struct error *error)
{
    *sizes = (struct sizes){.for_all = !json_is_object(value)};
    if (!sizes->for_all)
        return read_sizes_by_limit(client, value, sizes, error);

    uint64_t size = 0;
    json_t *spelled = read_size(value, &size, error);
    if (size != POLICY_UNLIMITED && client->limit_count > 1) {
        error_set(error, "must be \"unlimited\", or sizes by limit such as {%s: 100}",
                  client->limits[0].name.data);
        json_decref(spelled);
        return NULL;
    }
    for (size_t i = 0; i < client->limit_count; i++) {
        sizes->given[i] = true;
        sizes->of[i] = size;
    }
    return spelled;
}

static bool add_plan(struct client *client, struct str name, const struct sizes *sizes,
                     struct error *error)
{
    if (!policy_check_name(name, error))
        return false;
    struct plan *plan = mem_alloc(sizeof *plan);
    memcpy(plan->name, name.data, name.len);
    for (size_t i = 0; i < client->limit_count; i++)
        plan->sizes[i] = sizes->given[i] ? sizes->of[i] : client->limits[i].size;
    map_put(&client->plans, str_from(plan->name), plan);
    return true;
}

/* Whether `key` can be one of the limit's keys. Fills `network` for a limit on addresses. */
static bool key_suits(const struct limit *limit, struct str key, struct ip_network *network,
                      struct error *error)
{
    if (!limit->per.len)
        return error_set(error, "the limit \"%s\" is on the whole client, so no key overrides it",
                         limit->name.data);
    return limit->key_type == KEY_TEXT || ip_parse_network(network, key, error);
}

/* A bare "unlimited" covers the limits that the key suits, so it never lifts one that the whole
 * client shares. */
static bool add_override(struct client *client, struct str key, const struct sizes *sizes,
                         struct error *error)
{
    if (!key.len || key.len > POLICY_KEY_MAX)
        return error_set(error, "a key must be 1 to %d bytes long", POLICY_KEY_MAX);
    bool added = false;
    for (size_t i = 0; i < client->limit_count; i++) {
        struct limit *limit = &client->limits[i];
        struct ip_network network;
        if (!sizes->given[i])
            continue;
        if (!key_suits(limit, key, &network, error)) {
            if (sizes->for_all)
                continue;
            return false;
        }
        if (!limit->overrides)
            limit->overrides = overrides_new();
        added = limit->key_type == KEY_IP
                    ? overrides_add_network(limit->overrides, &network, sizes->of[i])
                    : overrides_add_key(limit->overrides, key, sizes->of[i]);
        if (!added)
            return error_set(error, "is given twice, in different spellings");
    }
    return added || !sizes->for_all;
}

static bool read_table(struct client *client, json_t *fields, const char *field, size_t count_max,
                       add_fn *add, struct error *error)
{
    json_t *table = json_object_get(fields, field);
    if (!table)
        return true;
    if (!value_is_mapping(table, count_max, error))
        return error_within(error, str_from(field));

    json_t *spelled = mem_check(json_object());
    const char *name;
    json_t *value;
    json_object_foreach (table, name, value) {
        struct sizes sizes;
        json_t *entry = read_sizes(client, value, &sizes, error);
        if (entry)
            json_object_set_new_nocheck(spelled, name, entry);
        if (!entry || !add(client, str_from(name), &sizes, error)) {
            error_within(error, str_from(name));
            json_decref(spelled);
            return error_within(error, str_from(field));
        }
    }
    json_object_set_new(fields, field, spelled);
    return true;
}

bool sizes_compile(struct client *client, json_t *fields, struct error *error)
{
    return read_table(client, fields, "plans", POLICY_PLANS_MAX, add_plan, error) &&
           read_table(client, fields, "overrides", POLICY_OVERRIDES_MAX, add_override, error);
}

#include "store/policy.h"

#include <assert.h>
#include <ctype.h>

#include "base/buf.h"
#include "base/mem.h"
#include "store/envoy/domain.h"
#include "store/policy/fields.h"
#include "store/policy/overrides.h"
#include "store/policy/rules.h"
#include "store/policy/sizes.h"
#include "store/roster.h"

bool policy_check_name(struct str name, struct error *error)
{
    /* Starting with '.' or '-', it could be taken for a path such as "..", or for an option. */
    bool ok = name.len >= 1 && name.len <= POLICY_NAME_MAX && !strchr(".-", name.data[0]);
    for (size_t i = 0; ok && i < name.len; i++)
        ok = isalnum((unsigned char)name.data[i]) || (name.data[i] && strchr("_-.", name.data[i]));
    return ok ||
           error_set(error,
                     "a name is 1 to %d ASCII letters, digits, '_', '-' and '.', and does not "
                     "start with '-' or '.'",
                     POLICY_NAME_MAX);
}

static struct str own(struct str text)
{
    return (struct str){str_copy(text), text.len};
}

static bool read_identity(const struct client *client, struct limit *limit, json_t *fields,
                          struct error *error)
{
    struct str name = STR("default");
    if (!fields_name(fields, "name", &name, error))
        return false;
    if (client_limit(client, name))
        return error_field(error, "name", "several limits need distinct names, but two are \"%s\"",
                           name.data);
    struct buf id = {0};
    buf_printf(&id, "%s:%s", client->name.data, name.data);
    limit->id = own(buf_str(&id));
    limit->name = str_skip(limit->id, client->name.len + 1);
    buf_free(&id);
    return true;
}

static bool read_division(struct limit *limit, json_t *fields, struct error *error)
{
    static const char *const key_types[] = {[KEY_TEXT] = "text", [KEY_IP] = "ip", NULL};
    struct str per = {0};
    size_t key_type = KEY_TEXT;
    uint64_t spread = 0;
    if (fields_is(fields, "per", "key"))
        per = STR("key");
    else if (!fields_is(fields, "per", "client") && !fields_name(fields, "per", &per, error))
        return false;
    if (!fields_choice(fields, "key_type", key_types, &key_type, error) ||
        !fields_flag(fields, "optional", &limit->optional, error))
        return false;
    if (!fields_is(fields, "spread", "all") &&
        !fields_number(fields, "spread", 1, ROSTER_PEERS_MAX, &spread, error))
        return false;
    if (!per.len && (key_type == KEY_IP || limit->optional))
        return error_field(error, limit->optional ? "optional" : "key_type",
                           "needs a key that divides the limit: add \"per: key\"");
    limit->per = own(per);
    limit->key_type = (enum key_type)key_type;
    limit->spread = (uint32_t)spread;
    return true;
}

static bool read_unit(struct client *client, struct limit *limit, json_t *fields,
                      struct error *error)
{
    struct str unit = client->units[0];
    if (!fields_is(fields, "unit", unit.data) && !fields_name(fields, "unit", &unit, error))
        return false;
    limit->unit = client_unit(client, unit);
    if (limit->unit == client->unit_count)
        client->units[client->unit_count++] = own(unit);
    return true;
}

/* Adds a limit to the client, and its fields to the list `spelled`. */
static bool read_limit(struct client *client, json_t *mapping, json_t *spelled, struct error *error)
{
    static const char *const known[] = {
        "limit",     "window", "name",  "per",      "key_type",   "optional", "spread", "unit",
        "algorithm", "margin", "burst", "timezone", "concurrent", "lease",    NULL};
    json_t *fields = fields_open(mapping, known, error);
    if (!fields)
        return false;
    json_array_append_new(spelled, fields);
    struct limit *limit = &client->limits[client->limit_count];
    if (!read_identity(client, limit, fields, error))
        return false;
    client->limit_count++;
    return rules_read(fields, client->fail_closed, &limit->size, &limit->rule, error) &&
           read_division(limit, fields, error) && read_unit(client, limit, fields, error);
}

static bool read_limits(struct client *client, json_t *fields, struct error *error)
{
    if (!fields_require(fields, "limits", error))
        return false;
    json_t *list = json_object_get(fields, "limits");
    if (json_array_size(list) < 1 || json_array_size(list) > POLICY_LIMITS_MAX)
        return error_field(error, "limits",
                           "must be a list of 1 to %d limits, such as [{limit: 100, window: 1m}]",
                           POLICY_LIMITS_MAX);
    json_t *spelled = mem_check(json_array());
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read_limit(client, json_array_get(list, i), spelled, error) ||
             error_within_item(error, "limits", i);
    json_object_set_new(fields, "limits", spelled);
    return ok;
}

/* A choice between two words, of which the second means true. */
static bool read_either(json_t *fields, const char *name, const char *no, const char *yes,
                        bool *value, struct error *error)
{
    size_t choice = *value;
    bool ok = fields_choice(fields, name, (const char *const[]){no, yes, NULL}, &choice, error);
    *value = choice;
    return ok;
}

static bool read_options(struct client *client, json_t *fields, struct error *error)
{
    if (!read_either(fields, "on_outage", "open", "closed", &client->fail_closed, error) ||
        !read_either(fields, "counting", "shared", "local", &client->counts_locally, error))
        return false;
    if (client->fail_closed && client->counts_locally)
        return error_field(error, "on_outage",
                           "cannot be \"closed\" with \"counting: local\", which never asks Redis");
    client->audits_decisions = !client->counts_locally;
    client->outage_fraction = POLICY_FRACTION_ONE / 2;
    return read_either(fields, "audit", "counts", "decisions", &client->audits_decisions, error) &&
           fields_flag(fields, "shadow", &client->shadow, error) &&
           fields_fraction(fields, "outage_fraction", POLICY_FRACTION_ONE, &client->outage_fraction,
                           error);
}

static struct client *client_new(struct str name)
{
    struct client *client = mem_alloc(sizeof *client);
    client->references = 1;
    client->name = own(name);
    client->units[client->unit_count++] = STR("requests");
    return client;
}

/* Consumes `fields`; and the client too, unless they `were_read`. */
static const struct client *client_finish(struct client *client, json_t *fields, bool were_read)
{
    if (were_read)
        client->document = value_dump(fields);
    else
        client_release(client);
    json_decref(fields);
    return were_read ? client : NULL;
}

const struct client *client_compile(struct str name, json_t *mapping, struct error *error)
{
    static const char *const known[] = {"limits",   "on_outage", "outage_fraction",
                                        "counting", "audit",     "shadow",
                                        "plans",    "overrides", NULL};
    json_t *fields = policy_check_name(name, error) ? fields_open(mapping, known, error) : NULL;
    if (!fields)
        return NULL;
    struct client *client = client_new(name);
    return client_finish(client, fields,
                         read_options(client, fields, error) &&
                             read_limits(client, fields, error) &&
                             sizes_compile(client, fields, error));
}

const struct client *client_compile_domain(struct str domain, json_t *settings, struct error *error)
{
    static const char *const known[] = {"on_outage", "outage_fraction", "counting",        "audit",
                                        "shadow",    "algorithm",       "descriptor_hits", NULL};
    static const char *const hits_names[] = {
        [HITS_COUNTED] = "counted", [HITS_ASKED] = "asked", [HITS_SPENT] = "spent", NULL};
    json_t *fields = settings ? fields_open(settings, known, error) : mem_check(json_object());
    if (!fields)
        return NULL;
    char room[POLICY_NAME_MAX + 1];
    struct client *client = client_new(domain_client_name(domain, room));
    enum algorithm algorithm = ALGORITHM_FIXED;
    size_t hits = HITS_COUNTED;
    bool ok = read_options(client, fields, error) &&
              rules_read_algorithm(fields, &algorithm, error) &&
              fields_choice(fields, "descriptor_hits", hits_names, &hits, error);
    client->domain = domain_new(domain, client->name, algorithm);
    client->domain->hits = (enum domain_hits)hits;
    json_object_set_new(fields, "domain", json_stringn(domain.data, domain.len));
    return client_finish(client, fields, ok);
}

const struct client *client_parse(struct str name, struct str json, struct error *error)
{
    json_t *mapping = value_parse(json, error);
    const struct client *client = mapping ? client_compile(name, mapping, error) : NULL;
    json_decref(mapping);
    return client;
}

const struct client *client_retain(const struct client *client)
{
    ((struct client *)client)->references++;
    return client;
}

void client_release(const struct client *client)
{
    struct client *owned = (struct client *)client;
    assert(owned->references);
    if (--owned->references)
        return;
    for (size_t i = 0; i < owned->limit_count; i++) {
        free((char *)owned->limits[i].id.data);
        free((char *)owned->limits[i].per.data);
        overrides_free(owned->limits[i].overrides);
    }
    for (size_t i = 1; i < owned->unit_count; i++)
        free((char *)owned->units[i].data);
    size_t cursor = 0;
    for (struct plan *plan; (plan = map_next(&owned->plans, &cursor));)
        free(plan);
    map_free(&owned->plans);
    domain_free(owned->domain);
    free((char *)owned->name.data);
    free((char *)owned->document.data);
    free(owned);
}

bool client_works_without_redis(const struct client *client, struct error *error)
{
    return !client->fail_closed ||
           error_field(error, "on_outage",
                       "\"closed\" refuses every check without Redis, and there is no --redis");
}

const struct limit *client_limit(const struct client *client, struct str name)
{
    for (size_t i = 0; i < client->limit_count; i++)
        if (str_equal(client->limits[i].name, name))
            return &client->limits[i];
    return NULL;
}

size_t client_unit(const struct client *client, struct str name)
{
    size_t unit = 0;
    while (unit < client->unit_count && !str_equal(client->units[unit], name))
        unit++;
    return unit;
}

#include "store/envoy/domain.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/units.h"
#include "store/envoy/fork.h"
#include "store/policy/fields.h"

enum { NAME_KEPT = POLICY_NAME_MAX - (sizeof "-0123456789abcdef" - 1) };

/* From UNIT_SECOND on. A month and a year are spans, as they are to envoyproxy/ratelimit. */
static const char *const unit_names[] = {"second", "minute", "hour", "day",
                                         "month",  "year",   "week", NULL};
static const int64_t unit_ms[UNIT_COUNT] = {[UNIT_SECOND] = MS_PER_SECOND,
                                            [UNIT_MINUTE] = MS_PER_MINUTE,
                                            [UNIT_HOUR] = MS_PER_HOUR,
                                            [UNIT_DAY] = MS_PER_DAY,
                                            [UNIT_WEEK] = INT64_C(7) * MS_PER_DAY,
                                            [UNIT_MONTH] = INT64_C(30) * MS_PER_DAY,
                                            [UNIT_YEAR] = INT64_C(365) * MS_PER_DAY};

struct str domain_client_name(struct str domain, char room[POLICY_NAME_MAX + 1])
{
    size_t len = MIN(domain.len, POLICY_NAME_MAX);
    for (size_t i = 0; i < len; i++) {
        char each = domain.data[i];
        room[i] = isalnum((unsigned char)each) || (i && (each == '-' || each == '.')) ? each : '_';
    }
    room[len] = '\0';
    if (domain.len > POLICY_NAME_MAX)
        (void)snprintf(room + NAME_KEPT, POLICY_NAME_MAX + 1 - NAME_KEPT, "-%016" PRIx64,
                       hash_stable(domain));
    return (struct str){room, len};
}

struct domain *domain_new(struct str name, struct str client, enum algorithm algorithm)
{
    struct domain *domain = mem_alloc(sizeof *domain);
    domain->name = arena_copy(&domain->arena, name);
    domain->algorithm = algorithm;
    for (enum domain_unit unit = UNIT_SECOND; unit < UNIT_COUNT; unit++) {
        char id[POLICY_NAME_MAX + sizeof ":second"];
        (void)snprintf(id, sizeof id, "%.*s:%s", STR_ARG(client), unit_names[unit - UNIT_SECOND]);
        struct limit *limit = &domain->limits[unit];
        limit->id = arena_copy(&domain->arena, str_from(id));
        limit->name = str_skip(limit->id, client.len + 1);
        limit->rule = (struct rule){.algorithm = algorithm, .window_ms = unit_ms[unit]};
    }
    return domain;
}

void domain_free(struct domain *domain)
{
    if (!domain)
        return;
    branch_free_tables(&domain->root);
    arena_free(&domain->arena);
    free(domain);
}

static bool is_blank(const json_t *value)
{
    return json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

json_t *domain_open_fields(json_t *mapping, const char *const *known, struct error *error)
{
    if (!value_is_mapping(mapping, SIZE_MAX, error))
        return NULL;
    json_t *given = mem_check(json_object());
    const char *name;
    json_t *value;
    json_object_foreach (mapping, name, value) {
        if (!is_blank(value))
            json_object_set_nocheck(given, name, value);
    }
    json_t *fields = fields_open(given, known, error);
    json_decref(given);
    return fields;
}

static bool read_text(struct domain *domain, json_t *fields, const char *name, struct str *text,
                      struct error *error)
{
    struct str given = {0};
    bool ok = fields_text(fields, name, DOMAIN_TEXT_MAX, &given, error);
    *text = arena_copy(&domain->arena, given);
    return ok;
}

static bool is_list(const json_t *fields, const char *name, struct error *error)
{
    const json_t *list = json_object_get(fields, name);
    return !list || json_is_array(list) ||
           error_field(error, name, "must be a list: start each item with \"- \"");
}

static bool read_replaced(struct domain *domain, struct domain_rule *rule, json_t *mapping,
                          struct error *error)
{
    struct str *name = &rule->replaces[rule->replaces_count++];
    json_t *fields = domain_open_fields(mapping, (const char *const[]){"name", NULL}, error);
    bool ok = fields && fields_require(fields, "name", error) &&
              read_text(domain, fields, "name", name, error);
    json_decref(fields);
    return ok && (!str_equal(*name, rule->name) ||
                  error_field(error, "name", "a rule cannot replace itself"));
}

static bool read_replaces(struct domain *domain, struct domain_rule *rule, json_t *fields,
                          struct error *error)
{
    const json_t *list = json_object_get(fields, "replaces");
    if (json_array_size(list))
        rule->replaces = arena_take(&domain->arena, json_array_size(list) * sizeof *rule->replaces);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_replaced(domain, rule, json_array_get(list, i), error))
            return error_within_item(error, "replaces", i);
    return is_list(fields, "replaces", error);
}

static bool read_quota(struct domain_rule *rule, json_t *fields, struct error *error)
{
    bool unlimited = false;
    uint64_t size = 0;
    if (!fields_flag(fields, "unlimited", &unlimited, error) ||
        !fields_number(fields, "requests_per_unit", 0, UINT32_MAX, &size, error))
        return false;
    rule->size = (uint32_t)size;
    if (unlimited)
        return !json_object_get(fields, "unit") || fields_is(fields, "unit", "unknown") ||
               error_field(error, "unit", "does not go with \"unlimited\"");
    size_t unit = 0;
    bool ok = fields_require(fields, "unit", error) &&
              fields_choice(fields, "unit", unit_names, &unit, error);
    rule->unit = (enum domain_unit)(UNIT_SECOND + unit);
    return ok;
}

static bool read_rule(struct domain *domain, struct branch *branch, json_t *mapping, bool shadow,
                      struct error *error)
{
    static const char *const known[] = {"unit", "requests_per_unit", "unlimited",
                                        "name", "replaces",          NULL};
    struct domain_rule *rule = branch->rule = arena_take(&domain->arena, sizeof *rule);
    json_t *fields = domain_open_fields(mapping, known, error);
    bool ok = fields && read_quota(rule, fields, error) &&
              read_text(domain, fields, "name", &rule->name, error) &&
              read_replaces(domain, rule, fields, error);
    json_decref(fields);
    rule->shadow = shadow;
    domain->rule_count++;
    return ok || error_within(error, STR("rate_limit"));
}

/* Reads what a descriptor matches, and puts it in the tree. */
static bool read_place(struct domain *domain, struct branch *parent, struct branch *branch,
                       json_t *fields, struct error *error)
{
    struct str key;
    if (!fields_require(fields, "key", error) || !read_text(domain, fields, "key", &key, error) ||
        !read_text(domain, fields, "value", &branch->value, error) ||
        !fields_flag(fields, "share_threshold", &branch->shared, error))
        return false;
    if (memchr(key.data, '*', key.len))
        return error_field(error, "key", "a wildcard is supported in a value, but not in a key");
    if (branch->shared && !branch_is_wildcard(branch))
        return error_field(error, "share_threshold", "needs a value with a wildcard, '*'");
    return branch_attach(parent, key, branch, &domain->arena) ||
           error_set(error, "an earlier descriptor has the same key and value");
}

/* The names of metrics do not depend on descriptors here, so the fields that shape them are moot.
 */
static bool read_modes(json_t *fields, bool *shadow, struct error *error)
{
    bool moot;
    bool quota_mode = false;
    return fields_flag(fields, "shadow_mode", shadow, error) &&
           fields_flag(fields, "detailed_metric", &moot, error) &&
           fields_flag(fields, "value_to_metric", &moot, error) &&
           fields_flag(fields, "quota_mode", &quota_mode, error) &&
           (!quota_mode || error_field(error, "quota_mode", "is not supported"));
}

static bool read_descriptors(struct domain *domain, struct branch *parent, json_t *fields,
                             struct error *error);

static bool read_descriptor(struct domain *domain, struct branch *parent, json_t *mapping,
                            struct error *error)
{
    static const char *const known[] = {
        "key",        "value",           "rate_limit",      "descriptors",     "shadow_mode",
        "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", NULL};
    if (domain->descriptor_count == DOMAIN_DESCRIPTORS_MAX)
        return error_set(error, "a domain may have %d descriptors", DOMAIN_DESCRIPTORS_MAX);
    struct branch *branch = arena_take(&domain->arena, sizeof *branch);
    branch->order = domain->descriptor_count++;

    bool shadow = false;
    json_t *fields = domain_open_fields(mapping, known, error);
    json_t *rule = json_object_get(fields, "rate_limit");
    bool ok = fields && read_place(domain, parent, branch, fields, error) &&
              read_modes(fields, &shadow, error) &&
              (!rule || read_rule(domain, branch, rule, shadow, error)) &&
              read_descriptors(domain, branch, fields, error);
    json_decref(fields);
    return ok;
}

static bool read_descriptors(struct domain *domain, struct branch *parent, json_t *fields,
                             struct error *error)
{
    const json_t *list = json_object_get(fields, "descriptors");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_descriptor(domain, parent, json_array_get(list, i), error))
            return error_within_item(error, "descriptors", i);
    return is_list(fields, "descriptors", error);
}

bool domain_add(struct domain *domain, json_t *fields, struct error *error)
{
    return read_descriptors(domain, &domain->root, fields, error);
}

json_t *domain_describe(const struct domain *domain)
{
    if (!domain)
        return NULL;
    return json_pack("{s:s, s:I, s:s}", "name", domain->name.data, "rules",
                     (json_int_t)domain->rule_count, "algorithm",
                     algorithm_name(domain->algorithm));
}

static json_t *text_or_absent(struct str text)
{
    return text.len ? json_stringn(text.data, text.len) : NULL;
}

static json_t *spell_rule(const struct domain_rule *rule)
{
    json_t *replaces = rule->replaces_count ? json_array() : NULL;
    for (size_t i = 0; i < rule->replaces_count; i++)
        json_array_append_new(replaces, json_pack("{s:s}", "name", rule->replaces[i].data));
    json_t *fields = rule->unit == UNIT_NONE
                         ? json_pack("{s:b}", "unlimited", true)
                         : json_pack("{s:s, s:I}", "unit", unit_names[rule->unit - UNIT_SECOND],
                                     "requests_per_unit", (json_int_t)rule->size);
    json_object_update_new(fields, json_pack("{s:o*, s:o*}", "name", text_or_absent(rule->name),
                                             "replaces", replaces));
    return fields;
}

/* NULL if there are none. */
static json_t *spell_descriptors(const struct branch *parent)
{
    size_t count;
    struct keyed_branch *children = branch_children(parent, &count);
    json_t *list = count ? json_array() : NULL;
    for (size_t i = 0; i < count; i++) {
        const struct branch *branch = children[i].branch;
        const struct domain_rule *rule = branch->rule;
        /* clang-format off */
        json_array_append_new(list, json_pack("{s:s, s:o*, s:o*, s:o*, s:o*, s:o*}",
            "key", children[i].key.data,
            "value", text_or_absent(branch->value),
            "share_threshold", branch->shared ? json_true() : NULL,
            "shadow_mode", rule && rule->shadow ? json_true() : NULL,
            "rate_limit", rule ? spell_rule(rule) : NULL,
            "descriptors", spell_descriptors(branch)));
        /* clang-format on */
    }
    free(children);
    return list;
}

json_t *domain_spell(const struct domain *domain)
{
    return json_pack("{s:s, s:o*}", "domain", domain->name.data, "descriptors",
                     spell_descriptors(&domain->root));
}

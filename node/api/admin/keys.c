/* /v1/keys. */
#include <stdio.h>
#include <stdlib.h>

#include "node/api/admin/change.h"
#include "node/api/admin/page.h"
#include "store/policy/fields.h"

enum { NAME_DIGITS = 12 }; /* of the hash, in a name that we choose */

static json_t *describe_key(const void *file_keys, const void *value)
{
    const struct api_key *key = value;
    return json_pack("{ssssss?ss?ss}", "name", key->name.data, "role", role_name(key->role),
                     "client", key->client.len ? key->client.data : NULL, "caller",
                     key->caller.len ? key->caller.data : NULL, "owner",
                     keyring_named(file_keys, key->name) ? "file" : "postgres");
}

static void offer_keys(struct page *page, const struct keyring *keys, const struct keyring *hiding,
                       struct str client)
{
    size_t cursor = 0;
    for (const struct api_key *key; (key = keyring_next(keys, &cursor));)
        if ((!client.data || str_equal(key->client, client)) && !keyring_named(hiding, key->name))
            page_offer(page, key->name, key);
}

void admin_list_keys(void *context, const struct route_call *call)
{
    const struct admin *admin = context;
    struct page page;
    if (!page_begin(&page, call, "client"))
        return;
    const struct keyring *file_keys = &policies_file(admin->policies)->keys;
    struct str client = http_query_get(&page.query, "client");
    offer_keys(&page, file_keys, &(struct keyring){0}, client);
    offer_keys(&page, &policies_stored(admin->policies)->keys, file_keys, client);
    http_reply_json(call->reply, 200, page_finish(&page, "keys", describe_key, file_keys));
}

static struct api_key *make_key(json_t *fields, const struct api_key_secret *secret,
                                struct error *error)
{
    struct api_key_hash_text hash = api_key_format_hash(api_key_hash(str_from(secret->text)));
    char chosen[POLICY_NAME_MAX + 1];
    (void)snprintf(chosen, sizeof chosen, "key-%.*s", NAME_DIGITS, strchr(hash.text, ':') + 1);
    struct str name = str_from(chosen);
    if (!fields_name(fields, "name", &name, error))
        return NULL;
    json_t *rights = json_copy(fields);
    json_object_del(rights, "name");
    json_object_set_new(rights, "hash", json_string(hash.text));
    struct api_key *key = api_key_compile(name, rights, error);
    json_decref(rights);
    return key;
}

void admin_create_key(void *context, const struct route_call *call)
{
    static const char *const known[] = {"name", "role", "client", "caller", NULL};
    struct admin *admin = context;
    json_t *fields = admin_read_fields(call, known);
    if (!fields)
        return;
    struct error error;
    struct api_key_secret secret = api_key_generate();
    struct api_key *key = make_key(fields, &secret, &error);
    json_decref(fields);
    if (!key) {
        http_reply_problem(call->reply, 400, &error);
        return;
    }
    struct change *change = change_begin(admin, call, CHANGE_PLAIN);
    if (!change) {
        free(key);
        return;
    }
    keyring_put(&change->wanted.keys, key);
    if (key->client.len && !catalog_find(policies_catalog(admin->policies), key->client)) {
        error_field(&error, "client", "there is no client called \"%s\"", key->client.data);
        change_refuse(change, 400, &error);
        return;
    }
    change_set_subject(change, key->name);
    change->must_be_new = true;
    change->answer = describe_key(&(struct keyring){0}, key);
    json_object_set_new(change->answer, "key", json_string(secret.text));
    change_submit(change);
}

void admin_delete_key(void *context, const struct route_call *call)
{
    change_remove(context, call, ENTRY_KEY);
}

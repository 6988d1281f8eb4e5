#include "node/api/admin/change.h"

#include "base/mem.h"
#include "node/http/json.h"
#include "store/policy/fields.h"
#include "store/policy/text.h"

enum { AUTHOR_MAX = 128 };

static void free_change(struct change *change)
{
    policy_file_free(&change->wanted);
    json_decref(change->answer);
    struct buf *buffers[] = {&change->body, &change->edits, &change->file_clients, &change->headers,
                             &change->write.changes};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buf_free(buffers[i]);
    free(change->name);
    free(change->author);
    free(change->if_match);
    free(change->if_none_match);
    free(change);
}

void change_refuse(struct change *change, int status, const struct error *error)
{
    http_reply_problem(change->reply, status, error);
    free_change(change);
}

static char *copy_header(const struct route_call *call, struct str name)
{
    struct str value = http_header(call->request, name);
    return value.data ? str_copy(value) : NULL;
}

/* A parameter without a value is on. */
static bool read_switch(const struct http_query *query, const char *name, bool *on,
                        struct error *error)
{
    struct str text = http_query_get(query, name);
    *on = text.data && !str_equal_fold(text, STR("false"));
    return !*on || !text.len || str_equal_fold(text, STR("true")) ||
           error_field(error, name, "must be true or false");
}

static bool read_request(struct change *change, const struct route_call *call,
                         enum change_parameters parameters, struct error *error)
{
    const char *known[] = {"dry_run", "prune", NULL};
    known[parameters] = NULL;
    struct http_query query;
    if (!http_query_parse(&query, call->request->query, known, error) ||
        !read_switch(&query, "dry_run", &change->write.dry_run, error) ||
        !read_switch(&query, "prune", &change->write.prune_clients, error))
        return false;

    /* There is one admin token, so only its holders can tell us which of them this is. */
    struct str author = http_header(call->request, STR("sentinel-author"));
    if (author.len > AUTHOR_MAX || !text_is_valid(author))
        return error_field(error, "Sentinel-Author", "must be at most %d bytes of UTF-8",
                           AUTHOR_MAX);
    change->author = str_copy(author.len ? author : call->who->name);
    change->if_match = copy_header(call, STR("if-match"));
    change->if_none_match = copy_header(call, STR("if-none-match"));
    buf_add(&change->body, call->request->body);
    return true;
}

struct change *change_begin(struct admin *admin, const struct route_call *call,
                            enum change_parameters parameters)
{
    if (!admin->pool) {
        http_reply_fail(call->reply, 409,
                        "this node has no --postgres to store changes in: edit %s instead",
                        admin->options.file ? admin->options.file : admin->options.envoy_config);
        return NULL;
    }
    struct change *change = mem_alloc(sizeof *change);
    change->admin = admin;
    change->reply = call->reply;
    change->status = 200;
    struct error error;
    if (read_request(change, call, parameters, &error))
        return change;
    change_refuse(change, 400, &error);
    return NULL;
}

/* Proxies that compress make a tag weak, and people leave its quotes out. */
static bool etag_is_listed(const char *list, struct str document)
{
    struct etag etag = admin_etag(document);
    etag.text[sizeof etag.text - 2] = '\0';
    return document.len && (strcmp(list, "*") == 0 || strstr(list, etag.text + 1));
}

static bool check_subject(struct tables_write *write, struct str current, struct error *error)
{
    struct change *change = CONTAINER_OF(write, struct change, write);
    if (change->must_exist && !current.len) {
        change->status = 404;
        return error_set(error, "there is nothing called \"%s\" to remove", change->name);
    }
    if (change->must_be_new && current.len) {
        change->status = 409;
        return error_field(error, "name", "\"%s\" is taken", change->name);
    }
    if ((change->if_match && !etag_is_listed(change->if_match, current)) ||
        (change->if_none_match && etag_is_listed(change->if_none_match, current))) {
        change->status = 412;
        return error_set(error, "\"%s\" has been created, changed or removed since it was read",
                         change->name);
    }
    change->status = current.len || write->dry_run ? 200 : 201;
    return true;
}

void change_set_subject(struct change *change, struct str name)
{
    change->name = str_copy(name);
    change->write.precondition = check_subject;
}

void change_add_edit(struct change *change, enum entry_kind kind, struct str name,
                     struct str document)
{
    buf_printf(&change->edits,
               "%c{\"kind\":\"%s\",\"name\":\"%.*s\",\"document\":", change->edits.len ? ',' : '[',
               entry_kind_name(kind), STR_ARG(name));
    buf_add(&change->edits, document.len ? document : STR("null"));
    buf_add_char(&change->edits, '}');
}

/* Ends a JSON list whose first item brought the opening bracket. */
static const char *end_list(struct buf *list)
{
    buf_printf(list, "%s]", list->len ? "" : "[");
    return list->data;
}

/* The list of changes can be long, so it is passed on as PostgreSQL wrote it. */
static void answer(struct change *change, json_t *nodes)
{
    json_t *fields =
        json_pack("{sIso*}", "version", (json_int_t)change->write.version, "nodes", nodes);
    json_object_update(fields, change->answer);
    struct buf text = {0};
    http_json_add(&text, fields);
    text.len--;
    buf_add(&text, STR(",\"changes\":"));
    buf_add(&text, buf_str(&change->write.changes));
    buf_add_char(&text, '}');
    admin_reply_text(change->reply, change->status, buf_str(&change->headers), buf_str(&text));
    buf_free(&text);
    json_decref(fields);
    free_change(change);
}

static void on_confirmed(struct confirmation *confirmation, json_t *nodes)
{
    answer(CONTAINER_OF(confirmation, struct change, confirmation), nodes);
}

static void fail_to_store(struct change *change, const struct error *cause)
{
    struct error error = *cause;
    if (change->write.conflicts || change->status >= 400) {
        change_refuse(change, change->write.conflicts ? 409 : change->status, &error);
        return;
    }
    error_wrap(&error, "%s",
               change->if_unstored ? change->if_unstored
                                   : "the change may not have been stored, and can be sent again");
    change_refuse(change, 503, &error);
}

static void on_stored(struct postgres_job *job, const struct error *error)
{
    struct change *change = CONTAINER_OF(job, struct change, job);
    if (error) {
        fail_to_store(change, error);
    } else if (change->write.dry_run) {
        answer(change, NULL);
    } else {
        /* Even if nothing changed: this may repeat a write whose answer was lost. */
        change->confirmation.version = change->write.version;
        change->confirmation.done = on_confirmed;
        follower_confirm(policies_follower(change->admin->policies), &change->confirmation);
    }
}

static bool run_store(struct postgres_job *job, struct postgres *postgres, struct error *error)
{
    struct change *change = CONTAINER_OF(job, struct change, job);
    size_t cursor = 0;
    for (const struct client *client;
         change->wanted.clients && (client = catalog_next(change->wanted.clients, &cursor));)
        change_add_edit(change, ENTRY_CLIENT, client->name, client->document);
    cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&change->wanted.keys, &cursor));)
        change_add_edit(change, ENTRY_KEY, key->name, key->document);
    policy_file_free(&change->wanted);

    change->write.author = change->author;
    change->write.node = change->admin->options.node;
    change->write.edits = end_list(&change->edits);
    change->write.file_clients = end_list(&change->file_clients);
    if (!tables_write(postgres, &change->write, error))
        return false;
    if (change->write.dry_run)
        return true;
    change->confirmation.reports = tables_nodes(postgres, error);
    return change->confirmation.reports != NULL;
}

static void start_job(struct change *change, struct postgres_job job)
{
    struct error error;
    change->job = job;
    if (!postgres_pool_submit(change->admin->pool, &change->job, &error))
        fail_to_store(change, &error);
}

static bool may_store_wanted(const struct change *change, struct error *error)
{
    size_t cursor = 0;
    for (const struct client *client;
         change->wanted.clients && (client = catalog_next(change->wanted.clients, &cursor));)
        if (!admin_may_change(change->admin, ENTRY_CLIENT, client->name, error))
            return false;
    cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&change->wanted.keys, &cursor));)
        if (!admin_may_change(change->admin, ENTRY_KEY, key->name, error))
            return false;
    return true;
}

static void store(struct change *change)
{
    struct error error;
    if (!may_store_wanted(change, &error)) {
        change_refuse(change, 409, &error);
        return;
    }
    /* Pruning a client that has moved into the file must not revoke its keys. */
    const struct catalog *file = policies_file(change->admin->policies)->clients;
    size_t cursor = 0;
    for (const struct client *client;
         change->write.prune_clients && (client = catalog_next(file, &cursor));)
        buf_printf(&change->file_clients, "%c\"%s\"", change->file_clients.len ? ',' : '[',
                   client->name.data);
    start_job(change, (struct postgres_job){.run = run_store, .done = on_stored});
}

static bool run_compile(struct postgres_job *job, struct postgres *postgres, struct error *error)
{
    (void)postgres;
    struct change *change = CONTAINER_OF(job, struct change, job);
    json_t *body = value_parse(buf_str(&change->body), error);
    bool ok = body && change->compile(change, body, error);
    json_decref(body);
    buf_free(&change->body);
    if (!ok)
        change->status = 400;
    return ok;
}

static void on_compiled(struct postgres_job *job, const struct error *error)
{
    struct change *change = CONTAINER_OF(job, struct change, job);
    if (error)
        fail_to_store(change, error);
    else
        store(change);
}

void change_submit(struct change *change)
{
    if (change->compile)
        start_job(change, (struct postgres_job){.run = run_compile, .done = on_compiled});
    else
        store(change);
}

void change_remove(struct admin *admin, const struct route_call *call, enum entry_kind kind)
{
    struct str name = call->segments[0];
    struct error error;
    if (!policy_check_name(name, &error)) {
        http_reply_problem(call->reply, 404, &error);
    } else if (!admin_may_change(admin, kind, name, &error)) {
        http_reply_problem(call->reply, 409, &error);
    } else {
        struct change *change = change_begin(admin, call, CHANGE_DRY_RUN);
        if (!change)
            return;
        change_set_subject(change, name);
        change->must_exist = true;
        change_add_edit(change, kind, name, STR(""));
        change_submit(change);
    }
}

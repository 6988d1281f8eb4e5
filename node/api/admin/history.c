/* GET /v1/history. */
#include "base/mem.h"
#include "node/api/admin/common.h"
#include "node/api/admin/page.h"
#include "store/policy/fields.h"

struct lookup {
    struct postgres_job job;
    struct http_reply *reply;
    struct tables_history query;
    char name[POLICY_NAME_MAX + 1];
    struct buf found;
};

static bool run_lookup(struct postgres_job *job, struct postgres *postgres, struct error *error)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    return tables_history(postgres, &lookup->query, &lookup->found, error);
}

static void finish_lookup(struct postgres_job *job, const struct error *error)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, job);
    if (error)
        http_reply_problem(lookup->reply, 503, error);
    else
        admin_reply_text(lookup->reply, 200, STR(""), buf_str(&lookup->found));
    buf_free(&lookup->found);
    free(lookup);
}

static bool read_subject(struct lookup *lookup, const struct http_query *query, const char *kind,
                         struct error *error)
{
    struct str name = http_query_get(query, kind);
    if (!name.data)
        return true;
    if (lookup->query.kind)
        return error_field(error, kind, "cannot be combined with \"%s\"", lookup->query.kind);
    if (!policy_check_name(name, error))
        return error_within(error, str_from(kind));
    memcpy(lookup->name, name.data, name.len);
    lookup->query.kind = kind;
    lookup->query.name = lookup->name;
    return true;
}

static bool read_query(struct lookup *lookup, struct str text, struct error *error)
{
    static const char *const known[] = {"client", "key", "before", "limit", NULL};
    struct http_query query;
    size_t count;
    if (!http_query_parse(&query, text, known, error) || !page_read_size(&query, &count, error))
        return false;
    struct str before = http_query_get(&query, "before");
    uint64_t before_id = INT64_MAX;
    if (before.data && !str_to_u64(before, INT64_MAX, &before_id))
        return error_field(error, "before", "must be the \"next\" of an earlier page");
    lookup->query =
        (struct tables_history){.before_id = (int64_t)before_id, .count = (int64_t)count};
    return read_subject(lookup, &query, "client", error) &&
           read_subject(lookup, &query, "key", error);
}

void admin_history(void *context, const struct route_call *call)
{
    const struct admin *admin = context;
    if (!admin->pool) {
        http_reply_fail(call->reply, 404, "this node has no --postgres, and so no history");
        return;
    }
    struct lookup *lookup = mem_alloc(sizeof *lookup);
    lookup->job = (struct postgres_job){.run = run_lookup, .done = finish_lookup};
    lookup->reply = call->reply;
    struct error error;
    if (!read_query(lookup, call->request->query, &error)) {
        http_reply_problem(call->reply, 400, &error);
        free(lookup);
    } else if (!postgres_pool_submit(admin->pool, &lookup->job, &error)) {
        finish_lookup(&lookup->job, &error);
    }
}

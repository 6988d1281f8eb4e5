/* The routes that read PostgreSQL: each hands its parameters to a report on a pool thread. */
#include "audit/export.h"
#include "base/mem.h"
#include "node/api/usage/common.h"
#include "store/policy/text.h"

struct job {
    struct postgres_job job;
    struct http_reply *reply;
    bool is_operator; /* the caller may learn where PostgreSQL is, and what ails it */
    report_fn *report;
    struct report_request request;
    char *texts[HTTP_PARAMETERS_MAX]; /* what the request points to */
    size_t text_count;
    struct buf body;
};

static void job_free(struct job *job)
{
    for (size_t i = 0; i < job->text_count; i++)
        free(job->texts[i]);
    buf_free(&job->body);
    free(job);
}

static const char *keep(struct job *job, struct str text)
{
    job->texts[job->text_count] = str_copy(text);
    return job->texts[job->text_count++];
}

/* A hashed key can be asked for as itself, or as the hash that other reports show. */
static void hash_key(struct job *job, const struct key_hasher *hasher)
{
    struct key_hash room;
    const char *key = job->request.key;
    if (strlen(key) == sizeof room.digits && strspn(key, "0123456789abcdef") == sizeof room.digits)
        job->request.key_alias = key;
    job->request.key = keep(job, key_hasher_apply(hasher, str_from(key), &room));
}

/* An empty value counts as none, as a form sends it. */
static bool read_request(struct job *job, struct str text, const char *const *known,
                         struct error *error)
{
    struct report_request *request = &job->request;
    const struct {
        const char *name;
        const char **value;
    } fields[] = {
        {"days", &request->period.days},
        {"month", &request->period.month},
        {"timezone", &request->period.timezone},
        {"step", &request->step},
        {"limit", &request->limit},
        {"caller", &request->caller},
        {"source", &request->source},
        {"reason", &request->reason},
        {"allowed", &request->allowed},
        {"key", &request->key},
        {"request_id", &request->request_id},
        {"id", &request->id},
        {"from", &request->from},
        {"to", &request->to},
        {"cursor", &request->cursor},
        {"by", &request->by},
        {"format", &request->format},
    };
    struct http_query query;
    if (!http_query_parse(&query, text, known, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct str value = http_query_get(&query, fields[i].name);
        if (!value.len)
            continue;
        if (!text_is_valid(value))
            return error_field(error, fields[i].name, "must be UTF-8 text without NUL");
        *fields[i].value = keep(job, value);
    }
    return true;
}

/* A misspelt filter would otherwise look like a period without traffic. */
static bool check_names(const struct report_request *request, struct error *error)
{
    bool is_source = !request->source;
    for (enum source source = 0; !is_source && source < SOURCE_COUNT; source++)
        is_source = str_equal(source_name(source), str_from(request->source));
    bool is_reason = !request->reason;
    for (enum reason reason = 0; !is_reason && reason < REASON_COUNT; reason++)
        is_reason = str_equal(reason_name(reason), str_from(request->reason));
    if (!is_source)
        return error_field(error, "source", "must be shared, fallback, local or none");
    return is_reason || error_field(error, "reason", "is not a reason that a check is refused for");
}

static bool work(struct postgres *postgres, void *context, struct error *error)
{
    struct job *job = context;
    return job->report(postgres, &job->request, &job->body, error);
}

static bool run(struct postgres_job *job, struct postgres *postgres, struct error *error)
{
    return postgres_transaction(postgres, work, CONTAINER_OF(job, struct job, job), error);
}

static void done(struct postgres_job *finished, const struct error *error)
{
    struct job *job = CONTAINER_OF(finished, struct job, job);
    if (error && !*error->field && !job->is_operator) {
        http_reply_fail(job->reply, 503, "the history cannot be read just now");
    } else if (error) {
        http_reply_problem(job->reply, *error->field ? 400 : 503, error);
    } else {
        bool is_csv = job->report == export_report && !export_is_json(&job->request);
        struct buf *headers = http_reply_begin(job->reply, 200);
        if (is_csv)
            buf_printf(headers, "Content-Disposition: attachment; filename=\"%s-usage.csv\"\r\n",
                       job->request.client);
        http_reply_end(job->reply,
                       is_csv ? STR("text/csv; charset=utf-8") : STR("application/json"),
                       buf_str(&job->body));
    }
    job_free(job);
}

static void serve(struct usage *usage, const struct route_call *call, report_fn *report,
                  const char *const *known)
{
    const struct client *client = usage_find_client(usage, call);
    if (!client)
        return;
    if (!usage->pool) {
        http_reply_fail(call->reply, 501, "there is no history: this node has no --postgres");
        return;
    }
    struct job *job = mem_alloc(sizeof *job);
    struct error error;
    *job = (struct job){.job = {.run = run, .done = done}, .reply = call->reply, .report = report};
    job->is_operator = !call->who->client.len;
    job->request.client = keep(job, client->name);
    if (!read_request(job, call->request->query, known, &error) ||
        !check_names(&job->request, &error)) {
        http_reply_problem(call->reply, 400, &error);
        job_free(job);
        return;
    }
    if (job->request.key)
        hash_key(job, &usage->hasher);
    if (!postgres_pool_submit(usage->pool, &job->job, &error))
        done(&job->job, &error);
}

#define PARAMETERS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PERIOD "days", "month", "timezone"

void usage_trend(void *context, const struct route_call *call)
{
    serve(context, call, report_trend, PARAMETERS(PERIOD, "step", "caller", "source", "limit"));
}

void usage_refused(void *context, const struct route_call *call)
{
    serve(context, call, report_refused, PARAMETERS(PERIOD, "limit"));
}

void usage_outages(void *context, const struct route_call *call)
{
    serve(context, call, report_outages, PARAMETERS(PERIOD, "limit"));
}

void usage_decisions(void *context, const struct route_call *call)
{
    serve(context, call, report_decisions,
          PARAMETERS("allowed", "caller", "key", "source", "reason", "request_id", "id", "from",
                     "to", "limit", "cursor"));
}

void usage_export(void *context, const struct route_call *call)
{
    serve(context, call, export_report, PARAMETERS(PERIOD, "by", "caller", "source", "format"));
}

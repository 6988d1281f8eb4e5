/* All clients, each with its fullest limit. One sweep of peeks serves every caller for a while, and
 * it goes a few hundred clients at a time, so that checks never queue behind much of it. */
#include <assert.h>

#include "base/clock.h"
#include "base/mem.h"
#include "node/api/admin/page.h"
#include "node/api/usage/common.h"

enum {
    FRESH_MIN_MS = 5000,
    FRESH_MS_PER_CLIENT = 1, /* so that sweeps cost a thousand peeks a second at most */
    PEEKS_AT_ONCE = 250,
};

struct gauge {
    struct survey *survey;
    const struct client *client;
    unsigned unknown;
    enum source source;
    struct reading fullest;
    double fullness; /* from 0 to 1; -1 if no limit could be read */
};

/* A caller that waits for the sweep. There are no more than there are requests in progress. */
struct question {
    struct list link;
    struct http_reply *reply;
    char *search;
    bool by_name;
    uint64_t offset;
    size_t size;
};

struct survey {
    uv_idle_t idle; /* runs when the next peeks are due */
    struct usage *usage;
    struct list questions; /* empty unless a sweep is under way */

    struct gauge *gauges;    /* by name */
    struct gauge **by_usage; /* the fullest first */
    size_t count, submitted, answered;
    int64_t stale_ms;
    uint64_t policies_version;
};

static json_t *describe(const struct gauge *gauge)
{
    json_t *json = usage_describe_client(gauge->client, gauge->source);
    json_object_set_new(json, "fullest",
                        gauge->fullest.limit
                            ? usage_describe_reading(gauge->client, &gauge->fullest)
                            : json_null());
    return json;
}

static void answer(const struct survey *survey, struct question *question)
{
    json_t *clients = json_array();
    size_t total = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct gauge *gauge = question->by_name ? &survey->gauges[i] : survey->by_usage[i];
        if (strcasestr(gauge->client->name.data, question->search) && total++ >= question->offset &&
            json_array_size(clients) < question->size)
            json_array_append_new(clients, describe(gauge));
    }
    http_reply_json(question->reply, 200,
                    json_pack("{s:o, s:I}", "clients", clients, "total", (json_int_t)total));
}

static void question_free(struct question *question)
{
    free(question->search);
    free(question);
}

static int compare_fullness(const void *a, const void *b)
{
    const struct gauge *first = *(struct gauge *const *)a;
    const struct gauge *second = *(struct gauge *const *)b;
    if (first->fullness != second->fullness)
        return first->fullness > second->fullness ? -1 : 1;
    return (first > second) - (first < second);
}

static void finish_sweep(struct survey *survey)
{
    qsort(survey->by_usage, survey->count, sizeof(struct gauge *), compare_fullness);
    survey->stale_ms =
        clock_now_ms() + MAX(FRESH_MIN_MS, (int64_t)survey->count * FRESH_MS_PER_CLIENT);
    for (struct list *link; (link = list_pop(&survey->questions));) {
        struct question *question = CONTAINER_OF(link, struct question, link);
        answer(survey, question);
        question_free(question);
    }
}

static void on_idle(uv_idle_t *idle);

static void count_answer(struct survey *survey)
{
    if (++survey->answered == survey->submitted)
        uv_idle_start(&survey->idle, on_idle);
}

static void on_decision(void *context, const struct decision *decision)
{
    struct gauge *gauge = context;
    gauge->source = decision->source;
    for (size_t i = 0; i < gauge->client->limit_count; i++) {
        struct reading reading = usage_read(decision, i, gauge->unknown);
        double fullness = reading.size ? 1 - (double)reading.remaining / (double)reading.size : 1;
        if (reading.is_known && fullness > gauge->fullness) {
            gauge->fullest = reading;
            gauge->fullness = fullness;
        }
    }
    count_answer(gauge->survey);
}

static void on_idle(uv_idle_t *idle)
{
    struct survey *survey = CONTAINER_OF(idle, struct survey, idle);
    uv_idle_stop(idle);
    size_t first = survey->submitted;
    if (first == survey->count) {
        finish_sweep(survey);
        return;
    }
    survey->submitted = MIN(first + PEEKS_AT_ONCE, survey->count);
    int64_t now_us = clock_now_us();
    for (size_t i = first; i < survey->submitted; i++) {
        struct gauge *gauge = &survey->gauges[i];
        struct check_request request = {0};
        struct error error;
        gauge->unknown = usage_complete_peek(gauge->client, &request);
        if (gauge->client->domain ||
            engine_submit(survey->usage->engine, gauge->client, &request, on_decision, gauge,
                          now_us, &error) != ENGINE_ACCEPTED)
            count_answer(survey);
    }
}

static void drop_gauges(struct survey *survey)
{
    assert(survey->answered == survey->submitted);
    for (size_t i = 0; i < survey->count; i++)
        client_release(survey->gauges[i].client);
    free(survey->gauges);
    free(survey->by_usage);
}

static void start_sweep(struct survey *survey)
{
    drop_gauges(survey);
    const struct catalog *catalog = policies_catalog(survey->usage->policies);
    survey->policies_version = policies_version(survey->usage->policies);
    survey->count = catalog_count(catalog);
    survey->submitted = survey->answered = 0;
    survey->gauges = mem_alloc((survey->count + 1) * sizeof *survey->gauges);
    survey->by_usage = mem_alloc((survey->count + 1) * sizeof(struct gauge *));

    const struct client **clients = catalog_sorted(catalog);
    for (size_t i = 0; i < survey->count; i++) {
        survey->by_usage[i] = &survey->gauges[i];
        survey->gauges[i] = (struct gauge){
            .survey = survey,
            .client = client_retain(clients[i]),
            .source = SOURCE_NONE,
            .fullness = -1,
        };
        if (clients[i]->domain)
            survey->gauges[i].source = usage_domain_source(survey->usage, clients[i]);
        else
            survey->gauges[i].fullest = usage_unread(&clients[i]->limits[0]);
    }
    free(clients);
    uv_idle_start(&survey->idle, on_idle);
}

static bool read_question(struct str text, struct question *question, struct error *error)
{
    static const char *const known[] = {"search", "sort", "offset", "limit", NULL};
    struct http_query query;
    if (!http_query_parse(&query, text, known, error) ||
        !page_read_size(&query, &question->size, error))
        return false;
    question->search = str_copy(http_query_get(&query, "search"));
    struct str sort = http_query_get(&query, "sort");
    question->by_name = str_equal(sort, STR("name"));
    if (sort.len && !question->by_name && !str_equal(sort, STR("nearest")))
        return error_field(error, "sort", "must be nearest or name");
    struct str offset = http_query_get(&query, "offset");
    return !offset.len || str_to_u64(offset, UINT32_MAX, &question->offset) ||
           error_field(error, "offset", "must be a whole number");
}

void usage_of_all(void *context, const struct route_call *call)
{
    struct usage *usage = context;
    struct survey *survey = usage->survey;
    struct question *question = mem_alloc(sizeof *question);
    struct error error;
    question->reply = call->reply;
    bool is_sweeping = !list_is_empty(&survey->questions);

    if (!read_question(call->request->query, question, &error)) {
        http_reply_problem(call->reply, 400, &error);
        question_free(question);
    } else if (!is_sweeping && clock_now_ms() < survey->stale_ms &&
               survey->policies_version == policies_version(usage->policies)) {
        answer(survey, question);
        question_free(question);
    } else {
        list_push(&survey->questions, &question->link);
        if (!is_sweeping)
            start_sweep(survey);
    }
}

struct survey *survey_open(uv_loop_t *loop, struct usage *usage)
{
    struct survey *survey = mem_alloc(sizeof *survey);
    survey->usage = usage;
    list_init(&survey->questions);
    uv_idle_init(loop, &survey->idle);
    return survey;
}

static void free_survey(uv_handle_t *idle)
{
    free(CONTAINER_OF(idle, struct survey, idle));
}

void survey_close(struct survey *survey)
{
    for (struct list *link; (link = list_pop(&survey->questions));) {
        struct question *question = CONTAINER_OF(link, struct question, link);
        http_reply_fail(question->reply, 503, "the node is stopping");
        question_free(question);
    }
    drop_gauges(survey);
    uv_close((uv_handle_t *)&survey->idle, free_survey);
}

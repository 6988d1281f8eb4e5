#include "simulations/real/run.h"

#include <signal.h>

#include "base/clock.h"
#include "base/mem.h"
#include "node/cli/remote.h"
#include "simulations/real/audit.h"
#include "simulations/real/sandbox.h"
#include "simulations/real/servers.h"
#include "simulations/stage.h"

enum {
    SLACK_MS = 1000, /* for processes to start, and for a busy machine */
    PATIENCE_MS = 60000,
    POLL_US = 200000,
    BALANCER_LAG_US = 500000,
    TEND_MS = 20,
};

struct site {
    struct stage stage;
    uv_loop_t loop;
    uv_timer_t timer;
    struct servers servers;
    struct callers callers; /* whose origin is the scenario's clock */
    int64_t tended_ms;
    struct error *error; /* why the stage broke */
};

static struct site *site_of(const struct stage *stage)
{
    return CONTAINER_OF(stage, struct site, stage);
}

static int64_t now_us(const struct stage *stage)
{
    return clock_now_us() - site_of(stage)->callers.origin_ms * 1000;
}

static void on_timer(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static void wait_until(struct stage *stage, int64_t until_us)
{
    struct site *site = site_of(stage);
    do {
        if (!stage->is_broken && clock_now_ms() - site->tended_ms >= TEND_MS) {
            site->tended_ms = clock_now_ms();
            stage->is_broken = !servers_tend(&site->servers, site->error);
        }
        int64_t left_ms = (until_us - now_us(stage) + 999) / 1000;
        uv_update_time(&site->loop);
        uv_timer_start(&site->timer, on_timer, (uint64_t)MAX(MIN(left_ms, TEND_MS), 0), 0);
        uv_run(&site->loop, UV_RUN_DEFAULT);
    } while (now_us(stage) < until_us);
}

static json_t *ask_admin(size_t node, const char *method, const char *target)
{
    struct buf address = {0};
    buf_printf(&address, NODE_HOST ":" ADMIN_PORT, node + 1);
    const struct remote remote = {
        .address = address.data, .token = ADMIN_TOKEN, .timeout_ms = SLACK_MS};
    json_t *reply = remote_call(&remote, &(struct remote_call){.method = method, .target = target},
                                &(struct error){0});
    buf_free(&address);
    return reply;
}

static struct sample look(struct stage *stage, size_t node)
{
    const struct node_process *process = &site_of(stage)->servers.nodes[node];
    if (stage->judge && (judge_situation(stage->judge)->paused & node_bit(node)))
        return (struct sample){.state = NODE_PAUSED};
    json_t *status = process->pid && !process->is_leaving ? ask_admin(node, NULL, "/status") : NULL;
    struct sample sample = {0};
    const char *mode;
    int live;
    int roster;
    int owed;
    int restoring;
    int holding;
    if (status && json_unpack(status, "{s:s, s:{s:i, s:i}, s:{s:i, s:b, s:b}}", "mode", &mode,
                              "cluster", "live", &live, "roster", &roster, "recovery", "owed",
                              &owed, "restoring", &restoring, "holding_closed", &holding) == 0) {
        sample = (struct sample){
            NODE_UP, MODE_SHARED, {(uint32_t)live, (uint32_t)roster}, owed || restoring || holding};
        while (sample.mode < MODE_LOCAL && strcmp(mode, engine_mode_name(sample.mode)) != 0)
            sample.mode++;
    }
    json_decref(status);
    return sample;
}

static void forget(struct stage *stage, node_set nodes)
{
    size_t asked = 0;
    while (asked < stage->scenario->node_count && look(stage, asked).state != NODE_UP)
        asked++;
    for (size_t node = 0; asked < stage->scenario->node_count && node < NODES_MAX; node++) {
        if (nodes & node_bit(node)) {
            struct buf target = {0};
            buf_printf(&target, "/v1/members/%s", node_name(node).text);
            json_decref(ask_admin(asked, "DELETE", target.data));
            buf_free(&target);
        }
    }
}

static void strike(struct stage *stage, const struct fault *fault)
{
    struct site *site = site_of(stage);
    if (fault->kind == FAULT_FORGET)
        forget(stage, fault->nodes);
    stage->is_broken =
        stage->is_broken || !servers_strike(&site->servers, fault, site->error) ||
        (fault->kind < FAULT_CRASH &&
         !network_impose(judge_situation(stage->judge), stage->scenario->node_count, site->error));
}

static void check(struct stage *stage, const struct arrival *arrival, bool peek)
{
    callers_send(&site_of(stage)->callers, arrival, peek);
}

static bool can_produce(const struct scenario *scenario, struct error *error)
{
    for (size_t i = 0; i < scenario->fault_count; i++) {
        const struct fault *fault = &scenario->faults[i];
        if (fault->amount && (fault->kind == FAULT_REDIS_SLOW || fault->kind == FAULT_DELAY ||
                              fault->kind == FAULT_DUPLICATE))
            return error_set(error, "--real cannot produce \"%s\": it can only drop packets",
                             fault->text);
    }
    for (size_t node = 0; node < scenario->node_count; node++)
        if (scenario->skews_ms[node])
            return error_set(error, "--real cannot produce \"clocks\": its nodes share the "
                                    "machine's clock");
    if (scenario->has_calls || scenario->starts_ms)
        return error_set(error, "--real cannot produce %s: only a virtual run can",
                         scenario->has_calls ? "calls" : "\"starts\"");
    return true;
}

/* Returns false when it is time to give up. */
static bool wait_more(struct stage *stage, int64_t since_us)
{
    wait_until(stage, now_us(stage) + POLL_US);
    return !stage->is_broken && now_us(stage) - since_us < PATIENCE_MS * INT64_C(1000);
}

static void check_audit(struct site *site)
{
    struct stage *stage = &site->stage;
    int64_t since_us = now_us(stage);
    while (site->callers.open_count && wait_more(stage, since_us))
        continue;

    struct error error;
    const struct postgres_options options = {.url = POSTGRES_URL, .timeout_ms = PATIENCE_MS};
    struct postgres *postgres = postgres_open(&options, &error);
    int64_t answers = -1;
    bool matches = false;
    for (since_us = now_us(stage); postgres && !matches && wait_more(stage, since_us);) {
        if (answers < 0)
            answers = audit_load_answers(postgres, &site->callers, &error);
        matches = answers >= 0 && audit_matches(postgres, &site->callers, &error);
    }
    postgres_close(postgres);
    if (matches)
        stage->record->audited = (uint64_t)answers;
    else if (!stage->is_broken)
        record_violation(stage->record, now_us(stage) / 1000, "audited once", "%s", error.message);
}

/* NULL if the stage breaks. */
static struct record *perform(struct site *site)
{
    struct stage *stage = &site->stage;
    const struct scenario *scenario = stage->scenario;
    struct error lingering;
    if (!network_build(scenario->node_count, site->error) ||
        !servers_open(&site->servers, scenario, site->error))
        return NULL;
    if (stage_converge(stage, nodes_first(scenario->founders), PATIENCE_MS, &lingering) < 0) {
        if (!stage->is_broken)
            error_set(site->error, "the cluster did not form: %s", lingering.message);
        return NULL;
    }
    wait_until(stage, now_us(stage) + BALANCER_LAG_US);

    site->callers.origin_ms = clock_now_ms();
    stage_open(stage, site->callers.origin_ms, SLACK_MS);
    site->callers.judge = stage->judge;
    stage_play(stage);
    if (!stage->is_broken)
        check_audit(site);
    struct record *record = stage_close(stage);
    if (!stage->is_broken)
        return record;
    record_free(record);
    return NULL;
}

struct record *real_run(const struct scenario *scenario, int64_t *origin_ms, struct error *error)
{
    static const struct stage_hooks hooks = {now_us, wait_until, strike, check, look};
    if (!can_produce(scenario, error) || !sandbox_enter(error))
        return NULL;
    (void)signal(SIGPIPE, SIG_IGN);
    struct site *site = mem_alloc(sizeof *site);
    site->stage = (struct stage){.hooks = &hooks, .scenario = scenario};
    site->error = error;
    site->callers = (struct callers){.loop = &site->loop, .scenario = scenario};
    list_init(&site->callers.open);
    uv_loop_init(&site->loop);
    uv_timer_init(&site->loop, &site->timer);

    struct record *record = perform(site);
    *origin_ms = site->callers.origin_ms;
    callers_close(&site->callers);
    servers_close(&site->servers);
    uv_close((uv_handle_t *)&site->timer, NULL);
    uv_run(&site->loop, UV_RUN_DEFAULT);
    uv_loop_close(&site->loop);
    free(site);
    return record;
}

#include "simulations/stage.h"

enum {
    CONVERGENCE_MAX_MS = 30000,
    CONVERGENCE_STEP_US = 100000,
    PEEK_GAP_US = 500,
};

static int64_t now_ms(const struct stage *stage)
{
    return stage->hooks->now_us(stage) / 1000;
}

static void pass(struct stage *stage, int64_t duration_us)
{
    stage->hooks->wait(stage, stage->hooks->now_us(stage) + duration_us);
}

void stage_open(struct stage *stage, int64_t origin_ms, int64_t slack_ms)
{
    stage->record = record_new(stage->scenario);
    stage->judge = judge_new(stage->record, origin_ms, slack_ms);
}

struct record *stage_close(struct stage *stage)
{
    judge_free(stage->judge);
    stage->judge = NULL;
    return stage->record;
}

static void strike(struct stage *stage, const struct fault *fault)
{
    judge_fault(stage->judge, fault, now_ms(stage));
    stage->hooks->strike(stage, fault);
}

static void take_samples(struct stage *stage, size_t step)
{
    for (size_t node = 0; node < stage->scenario->node_count; node++) {
        struct sample *sample = record_sample(stage->record, step, node);
        *sample = stage->hooks->look(stage, node);
        judge_sample(stage->judge, node, sample, now_ms(stage));
    }
}

static void play_timeline(struct stage *stage)
{
    const struct fault *fault = stage->scenario->faults;
    const struct fault *end = fault + stage->scenario->fault_count;
    struct traffic traffic;
    struct arrival arrival;
    traffic_init(&traffic, stage->scenario);
    traffic_next(&traffic, &arrival);
    for (size_t step = 0; (step < stage->record->step_count || fault < end) && !stage->is_broken;) {
        int64_t step_ms = (int64_t)step * stage->record->step_ms;
        bool is_fault_next = fault < end && fault->at_ms < step_ms;
        int64_t next_us = (is_fault_next ? fault->at_ms : step_ms) * 1000;
        for (; arrival.at_us < next_us; traffic_next(&traffic, &arrival)) {
            stage->hooks->wait(stage, arrival.at_us);
            record_offer(stage->record, arrival.flow, arrival.at_us / 1000);
            stage->hooks->check(stage, &arrival, false);
        }
        stage->hooks->wait(stage, next_us);
        if (is_fault_next)
            strike(stage, fault++);
        else
            take_samples(stage, step++);
    }
}

static bool has_converged(struct stage *stage, node_set nodes, struct error *error)
{
    const struct scenario *scenario = stage->scenario;
    uint32_t heard = scenario->has_gossip || scenario->has_redis ? nodes_count(nodes) : 1;
    for (size_t node = 0; node < scenario->node_count; node++) {
        if (!(nodes & node_bit(node)))
            continue;
        const struct sample sample = stage->hooks->look(stage, node);
        if (sample.state != NODE_UP)
            return error_set(error, "n%zu is not serving", node + 1);
        if (sample.mode == MODE_FALLBACK)
            return error_set(error, "n%zu is in fallback", node + 1);
        if (sample.cluster.live != heard ||
            sample.cluster.roster != MAX(heard, scenario->min_nodes))
            return error_set(error, "n%zu counts %u live on a roster of %u", node + 1,
                             sample.cluster.live, sample.cluster.roster);
        if (sample.is_recovering)
            return error_set(error, "n%zu is still recovering", node + 1);
    }
    return true;
}

int64_t stage_converge(struct stage *stage, node_set nodes, int64_t limit_ms, struct error *error)
{
    int64_t start_ms = now_ms(stage);
    while (!has_converged(stage, nodes, error)) {
        if (now_ms(stage) - start_ms >= limit_ms || stage->is_broken)
            return -1;
        pass(stage, CONVERGENCE_STEP_US);
    }
    return now_ms(stage) - start_ms;
}

static void heal(struct stage *stage)
{
    const struct situation *situation = judge_situation(stage->judge);
    strike(stage, &(struct fault){.kind = FAULT_HEAL});
    if (situation->redis_stopped || situation->redis_silent || situation->redis_delay_ms)
        strike(stage, &(struct fault){.kind = FAULT_REDIS_START});
    strike(stage, &(struct fault){.kind = FAULT_POSTGRES_START});
    strike(stage, &(struct fault){.kind = FAULT_RESUME, .nodes = situation->paused});
    strike(stage,
           &(struct fault){.kind = FAULT_START, .nodes = situation->started & ~situation->running});
}

void stage_play(struct stage *stage)
{
    play_timeline(stage);
    if (stage->is_broken)
        return;
    heal(stage);
    struct error error;
    stage->record->converged_ms =
        stage_converge(stage, judge_situation(stage->judge)->started, CONVERGENCE_MAX_MS, &error);
    if (stage->record->converged_ms < 0) {
        record_violation(stage->record, now_ms(stage), "converged", "%s, %d s after all was healed",
                         error.message, CONVERGENCE_MAX_MS / 1000);
        return;
    }

    while (!judge_expects_all_paid(stage->judge, now_ms(stage)))
        pass(stage, CONVERGENCE_STEP_US);
    struct arrival arrival;
    for (size_t cursor = 0; judge_next_counter(stage->judge, &cursor, &arrival);) {
        stage->hooks->check(stage, &arrival, true);
        pass(stage, PEEK_GAP_US);
    }
}

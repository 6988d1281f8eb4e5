#include "simulations/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "node/cli/flags.h"
#include "simulations/explore.h"
#include "simulations/real/run.h"
#include "simulations/report.h"
#include "simulations/virtual/run.h"
#include "simulations/virtual/scale.h"

enum { PROGRESS_GAP_MS = 2000 };

static void print(struct buf *text)
{
    (void)fwrite(text->data, 1, text->len, stdout);
    buf_free(text);
}

static bool write_page(const struct report *report, const char *path)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    struct buf page = {0};
    report_html(report, &page);
    bool ok = fwrite(page.data, 1, page.len, file) == page.len;
    buf_free(&page);
    return fclose(file) == 0 && ok;
}

static int present(const struct report *report, bool as_json, const char *page)
{
    struct buf text = {0};
    (as_json ? report_json : report_text)(report, &text);
    print(&text);
    if (page && !write_page(report, page))
        return command_fail(EXIT_USAGE, "cannot write %s: %s", page, strerror(errno));
    return record_passed(report->record) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_run(int argc, char **argv)
{
    const char *seed;
    const char *page;
    bool as_json;
    bool is_real;
    struct command_line line = {
        .usage = "run [OPTIONS] FILE",
        .about = "Plays a scenario in virtual time, holds every answer against the promises, then\n"
                 "heals everything and demands that the cluster converge.",
        .flags =
            (const struct flag[]){
                {"seed", "N", "in place of the file's", .text = &seed},
                {"real", NULL,
                 "on real nodes, Redis, PostgreSQL and HAProxy, in namespaces of their own",
                 .on = &is_real},
                {"json", NULL, "print the whole record as JSON", .on = &as_json},
                {"report", "FILE.html", "also write a page of charts", .text = &page},
                {0},
            },
        .operands_min = 1,
        .operands_max = 1,
    };
    flags_parse(&line, argc, argv);
    uint64_t number = 0;
    if (seed && !str_to_u64(str_from(seed), UINT32_MAX, &number))
        flags_reject(&line, "--seed must be a whole number up to %" PRIu32, UINT32_MAX);

    struct error error;
    struct scenario *scenario = scenario_load(line.operands[0], &error);
    if (!scenario)
        return command_fail(EXIT_USAGE, "%s", error.message);
    if (seed)
        scenario->seed = number;
    int64_t origin_ms = scenario->starts_ms ? scenario->starts_ms : VIRTUAL_ORIGIN_MS;
    struct record *real = is_real ? real_run(scenario, &origin_ms, &error) : NULL;
    if (is_real && !real) {
        scenario_free(scenario);
        return command_fail(EXIT_USAGE, "%s", error.message);
    }
    struct record *virtual = virtual_run(scenario, origin_ms);
    const struct report report = {line.operands[0], real ? real : virtual, real ? virtual : NULL};
    int status = present(&report, as_json, page);
    record_free(real);
    record_free(virtual);
    scenario_free(scenario);
    return status;
}

/* Prints the seed's scenario if it fails. */
static bool explore_seed(uint32_t seed)
{
    struct buf text = {0};
    explore_invent(seed, &text);
    const char *rule = explore_try(buf_str(&text));
    if (rule) {
        (void)fprintf(stderr, "seed %" PRIu32 " breaks the rule \"%s\"\n", seed, rule);
        explore_shrink(&text, rule);
        (void)printf("---\n# Breaks the rule \"%s\".\n%.*s", rule, STR_ARG(text));
    }
    buf_free(&text);
    return !rule;
}

int command_explore(int argc, char **argv)
{
    uint64_t first;
    uint64_t count;
    bool keeps_going;
    bool shows;
    struct command_line line = {
        .usage = "explore [OPTIONS]",
        .about =
            "Runs a random scenario for each seed. One that fails is cut down, and printed as\n"
            "a scenario file.\n\n"
            "  sentinel-sim explore > failure.yaml || sentinel-sim run failure.yaml",
        .flags =
            (const struct flag[]){
                {"seed", "N", "the first seed", "1", .number = &first},
                {"count", "N", "how many seeds", "1000", .number = &count},
                {"keep-going", NULL, "do not stop at the first failure", .on = &keeps_going},
                {"show", NULL, "print the first seed's scenario, and run nothing", .on = &shows},
                {0},
            },
    };
    flags_parse(&line, argc, argv);
    if (!count || first > UINT32_MAX || count > UINT32_MAX - first + 1)
        flags_reject(&line, "give at least one seed, and none past %" PRIu32, UINT32_MAX);
    if (shows) {
        struct buf text = {0};
        explore_invent((uint32_t)first, &text);
        print(&text);
        return EXIT_SUCCESS;
    }

    uint64_t done = 0;
    uint64_t failed = 0;
    int64_t reported_ms = clock_now_ms();
    for (bool is_last = false; !is_last;) {
        failed += !explore_seed((uint32_t)(first + done++));
        is_last = done == count || (failed && !keeps_going);
        if (is_last || clock_now_ms() - reported_ms >= PROGRESS_GAP_MS) {
            reported_ms = clock_now_ms();
            (void)fprintf(stderr, "%" PRIu64 " of %" PRIu64 " seeds run, %" PRIu64 " failed\n",
                          done, count, failed);
        }
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void print_time(const char *what, int64_t ms)
{
    if (ms < 0)
        (void)printf("%-32snever\n", what);
    else
        (void)printf("%-32s%.1f s\n", what, (double)ms / MS_PER_SECOND);
}

int command_gossip(int argc, char **argv)
{
    uint64_t nodes;
    uint64_t seed;
    uint64_t loss;
    int64_t lossy_ms;
    struct command_line line = {
        .usage = "gossip [OPTIONS]",
        .about = "Measures gossip alone in virtual time: forming a cluster, calm, packet loss, a\n"
                 "crash, and a split in halves. Fails on a false death. Memory grows with the\n"
                 "square of the nodes, to about 700 MB for 1,000.",
        .flags =
            (const struct flag[]){
                {"nodes", "N", "the cluster's size", "50", .number = &nodes},
                {"loss", "PERCENT", "of packets, in the lossy phase", "10", .number = &loss},
                {"duration", "TIME", "of the lossy phase", "10m", .duration_ms = &lossy_ms},
                {"seed", "N", "the same one gives the same figures", "1", .number = &seed},
                {0},
            },
    };
    flags_parse(&line, argc, argv);
    if (nodes < SCALE_NODES_MIN || nodes > SCALE_NODES_MAX)
        flags_reject(&line, "--nodes must be from %d to %d", SCALE_NODES_MIN, SCALE_NODES_MAX);
    if (loss > 100 || lossy_ms <= 0 || lossy_ms > MS_PER_DAY)
        flags_reject(&line, "--loss is at most 100, and --duration from 1ms to 1d");

    const struct scale_figures figures = scale_measure(nodes, seed, (unsigned)loss, lossy_ms);
    print_time("time to form", figures.formed_ms);
    print_time("time to detect a death", figures.detected_ms);
    print_time("time to heal a split", figures.healed_ms);
    (void)printf("%-32s%.0f\n", "bytes/node/s, calm", figures.calm_bytes);
    (void)printf("%-32s%.0f\n", "bytes/node/s, under loss", figures.lossy_bytes);
    (void)printf("%-32s%" PRIu64 "\n", "suspicions under loss", figures.suspicions);
    (void)printf("%-32s%" PRIu64 "\n", "false deaths under loss", figures.false_deaths);
    bool passed = !figures.false_deaths && figures.formed_ms >= 0 && figures.detected_ms >= 0 &&
                  figures.healed_ms >= 0;
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

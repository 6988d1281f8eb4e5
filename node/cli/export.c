#include "audit/export.h"

#include <stdio.h>
#include <stdlib.h>

#include "audit/schema.h"
#include "base/clock.h"
#include "base/units.h"
#include "node/cli/commands.h"
#include "node/cli/flags.h"

enum { PROGRESS_INTERVAL_MS = 2000, EXIT_INCOMPLETE = 3 };

struct printer {
    struct export_sink sink;
    struct report_request request;
    int64_t progress_due_ms;
    bool warned;
};

static bool print(struct export_sink *sink, struct str text, size_t clients_done,
                  size_t client_count, struct error *error)
{
    struct printer *printer = CONTAINER_OF(sink, struct printer, sink);
    if (fwrite(text.data, 1, text.len, stdout) < text.len || fflush(stdout) != 0)
        return error_system(error, "cannot write to standard output");
    if (clients_done < client_count && clock_now_ms() >= printer->progress_due_ms) {
        (void)fprintf(stderr, "exported %zu of %zu clients\n", clients_done, client_count);
        printer->progress_due_ms = clock_now_ms() + PROGRESS_INTERVAL_MS;
    }
    return true;
}

static void print_warning(struct export_sink *sink, const char *warning)
{
    CONTAINER_OF(sink, struct printer, sink)->warned = true;
    (void)fprintf(stderr, "warning: %s\n", warning);
}

static bool run(struct postgres *postgres, void *context, struct error *error)
{
    struct printer *printer = context;
    printer->progress_due_ms = clock_now_ms() + PROGRESS_INTERVAL_MS;
    return export_run(postgres, &printer->request, &printer->sink, error);
}

int command_export(int argc, char **argv)
{
    struct printer printer = {.sink = {.write = print, .warn = print_warning}};
    struct report_request *request = &printer.request;
    struct postgres_options options = {.prepare = schema_prepare};
    bool strict = false;
    const struct flag flags[] = {
        {"postgres", "URL", "the database", .secret = &options.url},
        {"month", "YYYY-MM", "the month to export", .text = &request->period.month},
        {"days", "N", "or else today and the days before it", .text = &request->period.days},
        {"timezone", "NAME", "where days begin", "UTC", .text = &request->period.timezone},
        {"by", "LIST", "divide each client by any of day,caller,source", .text = &request->by},
        {"client", "NAME", "only this client", .text = &request->client},
        {"format", "FORMAT", "csv or json", "csv", .text = &request->format},
        {"strict", NULL, "exit with 3 after any warning", .on = &strict},
        {"timeout", "DURATION", "for each query", "10m", .duration_ms = &options.timeout_ms},
        {0},
    };
    struct command_line line = {
        .usage = "export --postgres URL --month YYYY-MM [OPTIONS]",
        .about = "Writes what each client was allowed, refused and charged to standard output.\n"
                 "It warns if a node may have records unshipped, or recorded a gap.\n\n"
                 "  sentinel export --month 2026-12 --timezone Europe/London --by caller",
        .flags = flags,
    };
    flags_parse(&line, argc, argv);
    if (!options.url)
        flags_reject(&line, "--postgres or SENTINEL_POSTGRES is required");
    if (!request->period.month && !request->period.days)
        flags_reject(&line, "--month or --days is required");
    if (options.timeout_ms < 1 || options.timeout_ms > MS_PER_DAY)
        flags_reject(&line, "--timeout must be from 1ms to 1d");

    struct error error;
    struct postgres *postgres = postgres_open(&options, &error);
    bool ok = postgres && postgres_transaction(postgres, run, &printer, &error);
    postgres_close(postgres);
    if (!ok && *error.field)
        flags_reject(&line, "--%s", error.message);
    if (!ok)
        return command_fail(EXIT_FAILURE, "%s", error.message);
    return strict && printer.warned ? EXIT_INCOMPLETE : EXIT_SUCCESS;
}

/* Counts for billing, as CSV or JSON: a row for each client, and within it for each of `by`. */
#pragma once

#include "audit/report.h"

struct export_sink {
    /* Takes the next part of the text. `clients_done` of `client_count` are then complete. */
    bool (*write)(struct export_sink *sink, struct str text, size_t clients_done,
                  size_t client_count, struct error *error);
    /* A reason why the figures may fall short. May be NULL. */
    void (*warn)(struct export_sink *sink, const char *warning);
    size_t rows_max; /* for one call of `write`; 0 for any number */
};

/* Of the request it reads `client` (NULL for all), `period`, `caller`, `source`, `format` ("csv" by
 * default, or "json") and `by` (any of "day", "caller" and "source", with commas). Call it first in
 * a transaction, which it makes one snapshot. An error has a `field` if the request is at fault. */
bool export_run(struct postgres *postgres, const struct report_request *request,
                struct export_sink *sink, struct error *error);
bool export_is_json(const struct report_request *request);

/* The whole export of one client, up to 100,000 rows. */
report_fn export_report;

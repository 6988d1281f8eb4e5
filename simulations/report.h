/* A run's record, for people and for programs. Each appends to `out`. */
#pragma once

#include "simulations/record.h"

struct report {
    const char *title; /* the scenario's path */
    const struct record *record;
    const struct record *twin; /* for a real run, the same scenario in virtual time; else NULL */
};

/* A timeline with a line for each stretch in which little changed, then the verdict. */
void report_text(const struct report *report, struct buf *out);
void report_json(const struct report *report, struct buf *out);
/* One page that needs nothing else. */
void report_html(const struct report *report, struct buf *out);

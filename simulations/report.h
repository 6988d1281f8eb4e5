/* A run's record, for people and for programs. Each appends to `out`. */
#pragma once

#include "simulations/record.h"

/* `title` is the scenario's path, and `is_real` how it was run. */
struct report {
    const struct record *record;
    const char *title;
    bool is_real;
};

/* A timeline with a line for each stretch in which little changed, then the verdict. */
void report_text(const struct report *report, struct buf *out);
void report_json(const struct report *report, struct buf *out);
/* One page that needs nothing else. */
void report_html(const struct report *report, struct buf *out);

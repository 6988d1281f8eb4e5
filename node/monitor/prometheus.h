/* Prometheus's text format. Names are given without their prefix, "sentinel_". Labels are ours,
 * never a caller's: they are not escaped, and each must have few values. */
#pragma once

#include "base/buf.h"

/* A metric with one series. A counter's name ends in "_total". */
void prometheus_gauge(struct buf *out, const char *name, const char *help, double value);
void prometheus_counter(struct buf *out, const char *name, const char *help, uint64_t value);

/* A metric with several: describe it, as a "gauge", "counter" or "histogram", then add each series
 * with its labels, such as: source="shared",reason="over_limit". */
void prometheus_describe(struct buf *out, const char *name, const char *type, const char *help);
void prometheus_series(struct buf *out, const char *name, double value, const char *labels, ...)
    PRINTF_LIKE(4);

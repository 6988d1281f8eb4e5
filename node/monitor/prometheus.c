#include "node/monitor/prometheus.h"

#include <stdarg.h>
#include <stdio.h>

enum { LABELS_MAX = 512 }; /* the longest hold a host's name */

void prometheus_describe(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP sentinel_%s %s\n# TYPE sentinel_%s %s\n", name, help, name, type);
}

void prometheus_series(struct buf *out, const char *name, double value, const char *labels, ...)
{
    char text[LABELS_MAX];
    va_list args;
    va_start(args, labels);
    (void)vsnprintf(text, sizeof text, labels, args);
    va_end(args);
    buf_printf(out, "sentinel_%s{%s} %.15g\n", name, text, value);
}

static void add_single(struct buf *out, const char *name, const char *type, const char *help,
                       double value)
{
    prometheus_describe(out, name, type, help);
    buf_printf(out, "sentinel_%s %.15g\n", name, value);
}

void prometheus_gauge(struct buf *out, const char *name, const char *help, double value)
{
    add_single(out, name, "gauge", help, value);
}

void prometheus_counter(struct buf *out, const char *name, const char *help, uint64_t value)
{
    add_single(out, name, "counter", help, (double)value);
}

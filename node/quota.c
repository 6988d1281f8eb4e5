#include "node/quota.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buf.h"
#include "base/units.h"
#include "store/counter.h"

struct quota_text quota_window(const struct rule *rule)
{
    struct quota_text window;
    (void)snprintf(window.text, sizeof window.text, "%s",
                   rule->calendar ? calendar_unit_name(rule->calendar)
                                  : units_format_duration(rule->window_ms).text);
    return window;
}

struct quota_text quota_describe(const struct client *client, const struct limit *limit,
                                 uint64_t size)
{
    const struct rule *rule = &limit->rule;
    struct buf words = {0};
    if (rule->concurrent)
        buf_printf(&words, "%" PRIu64 " at once", size);
    else
        buf_printf(&words, "%" PRIu64 " %s %s %s", size, client->units[limit->unit].data,
                   rule->calendar ? "a" : "in", quota_window(rule).text);
    if (rule->calendar)
        buf_printf(&words, " (%s)", *rule->timezone ? rule->timezone : "UTC");
    if (limit->per.len)
        buf_printf(&words, " per %s", limit->per.data);
    if (rule->concurrent)
        buf_printf(&words, ", leased for %s", quota_window(rule).text);
    if (rule->algorithm == ALGORITHM_BUCKET)
        buf_printf(&words, ", %" PRIu64 " at a burst", rule_capacity(rule, size));

    struct quota_text quota;
    (void)snprintf(quota.text, sizeof quota.text, "%s", words.data);
    buf_free(&words);
    return quota;
}

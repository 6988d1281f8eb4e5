/* Durations and sizes as people write them. Letter case and a space before the unit are free. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum { MS_PER_SECOND = 1000, MS_PER_MINUTE = 60000, MS_PER_HOUR = 3600000, MS_PER_DAY = 86400000 };

/* "500ms", "1.5s", "1 minute", "1h30m", "30 days", "2w". A bare number other than 0 is ambiguous,
 * as is "1M", and the error says so. */
bool units_parse_duration(struct str text, int64_t *ms, struct error *error);
/* "4GiB", "500 MB", "64k" (binary), or a bare number of bytes. */
bool units_parse_size(struct str text, uint64_t *bytes, struct error *error);

struct duration_text {
    char text[24];
};

/* In the largest unit that is exact, such as "90s" or "1h". */
struct duration_text units_format_duration(int64_t ms);

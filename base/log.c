#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/buf.h"

enum { TEXT_MAX = 1024 };

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

static void add_timestamp(struct buf *line)
{
    struct timespec now;
    struct tm utc;
    char seconds[sizeof "2000-01-01T00:00:00"];
    clock_gettime(CLOCK_REALTIME, &now);
    (void)strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    buf_printf(line, "%s.%03ldZ", seconds, now.tv_nsec / 1000000);
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"info", "warn", "error"};
    if (level < threshold)
        return;

    char text[TEXT_MAX];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);

    struct buf line = {0};
    add_timestamp(&line);
    buf_printf(&line, " %s ", names[level]);
    for (const char *c = text; *c; c++) {
        if (iscntrl((unsigned char)*c))
            buf_printf(&line, "\\x%02x", (unsigned)*c);
        else
            buf_add_char(&line, *c);
    }
    buf_add_char(&line, '\n');
    (void)fwrite(line.data, 1, line.len, stderr);
    buf_free(&line);
}

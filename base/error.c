#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Replaces the message with "HEAD: TAIL", cut to fit. Either part may be the message itself. */
static void join(struct error *error, const char *head, const char *tail)
{
    char joined[2 * sizeof error->message + 2];
    (void)snprintf(joined, sizeof joined, "%s: %s", head, tail);
    size_t len = strnlen(joined, sizeof error->message - 1);
    memcpy(error->message, joined, len);
    error->message[len] = '\0';
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
    error->field[0] = '\0';
    return false;
}

bool error_field(struct error *error, const char *field, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
    (void)snprintf(error->field, sizeof error->field, "%s", field);
    join(error, error->field, error->message);
    return false;
}

bool error_system(struct error *error, const char *format, ...)
{
    int code = errno;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
    error->field[0] = '\0';
    join(error, error->message, strerror(code));
    return false;
}

bool error_wrap(struct error *error, const char *format, ...)
{
    char context[sizeof error->message];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(context, sizeof context, format, args);
    va_end(args);
    join(error, context, error->message);
    return false;
}

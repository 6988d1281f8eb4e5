/* The one error convention: a function that can fail takes a `struct error *` last, and returns
 * false or NULL after filling it in. The message is for the person who has to mend the cause. */
#pragma once

#include <stdbool.h>

#include "base/util.h"

struct error {
    char field[192];   /* the input at fault, such as "limits[0].window"; may be empty */
    char message[512]; /* complete without `field`; may quote untrusted text, so escape it */
};

/* These return false, so that a failing function can end with `return error_set(...)`. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Sets `field`, and the message to "FIELD: TEXT". */
bool error_field(struct error *error, const char *field, const char *format, ...) PRINTF_LIKE(3);
/* Sets the message to "TEXT: " and the description of errno. */
bool error_system(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Puts "TEXT: " before the message that is already there. */
bool error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2);

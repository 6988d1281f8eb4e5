/* Descriptors as the text that names counters, such as "path=/a,user=ann". Different
 * descriptors never get the same text, and it is UTF-8 with no control character. */
#pragma once

#include "base/buf.h"

/* Appends a key or a value, with "%XX" for ',', '=', ';', '%' and what is not text. */
void spelling_add(struct buf *out, struct str text);
/* If over `size_max` bytes follow `start`, replaces their end with a hash of them all. */
void spelling_shorten(struct buf *out, size_t start, size_t size_max);

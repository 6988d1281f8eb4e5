/* A borrowed run of bytes. It need not end in NUL and may hold any byte. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct str {
    const char *data; /* may be NULL when `len` is 0 */
    size_t len;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})
/* The two arguments of a "%.*s" conversion. */
#define STR_ARG(s) (int)(s).len, (s).len ? (s).data : ""

static inline struct str str_from(const char *text)
{
    return (struct str){text, strlen(text)};
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

/* What follows the first `count` bytes, which must exist. */
static inline struct str str_skip(struct str s, size_t count)
{
    return count ? (struct str){s.data + count, s.len - count} : s;
}

/* Equality that ignores ASCII letter case. */
bool str_equal_fold(struct str a, struct str b);
bool str_starts_with(struct str s, struct str prefix);
/* Without leading and trailing ASCII white space. */
struct str str_trim(struct str s);
/* Without the byte order mark that an editor may have put first. */
struct str str_skip_bom(struct str s);
/* Returns what precedes the first `separator` (or all of `*rest`) and leaves what follows it. */
struct str str_split(struct str *rest, char separator);
/* Parses decimal digits and nothing else. False if there are none, or the value passes `max`. */
bool str_to_u64(struct str s, uint64_t max, uint64_t *value);
/* A NUL-terminated copy, for the caller to free(). */
char *str_copy(struct str s);

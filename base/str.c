#include "base/str.h"

#include <ctype.h>

#include "base/mem.h"

bool str_equal_fold(struct str a, struct str b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (tolower((unsigned char)a.data[i]) != tolower((unsigned char)b.data[i]))
            return false;
    return true;
}

bool str_starts_with(struct str s, struct str prefix)
{
    return s.len >= prefix.len && str_equal((struct str){s.data, prefix.len}, prefix);
}

struct str str_trim(struct str s)
{
    while (s.len && isspace((unsigned char)s.data[0]))
        s = str_skip(s, 1);
    while (s.len && isspace((unsigned char)s.data[s.len - 1]))
        s.len--;
    return s;
}

struct str str_skip_bom(struct str s)
{
    const struct str mark = STR("\xef\xbb\xbf");
    return str_starts_with(s, mark) ? str_skip(s, mark.len) : s;
}

struct str str_split(struct str *rest, char separator)
{
    struct str head = *rest;
    const char *found = head.len ? memchr(head.data, separator, head.len) : NULL;
    if (found)
        head.len = (size_t)(found - head.data);
    *rest = str_skip(*rest, head.len + (found ? 1 : 0));
    return head;
}

bool str_to_u64(struct str s, uint64_t max, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < s.len; i++) {
        unsigned digit = (unsigned)(s.data[i] - '0');
        if (digit > 9 || digit > max || sum > (max - digit) / 10)
            return false;
        sum = sum * 10 + digit;
    }
    *value = sum;
    return s.len > 0;
}

char *str_copy(struct str s)
{
    char *copy = mem_alloc(s.len + 1);
    if (s.len)
        memcpy(copy, s.data, s.len);
    return copy;
}

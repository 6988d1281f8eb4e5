#include "store/redis_url.h"

#include <sodium.h>

enum { DEFAULT_PORT = 6379, DATABASE_MAX = INT32_MAX };

static bool decode(struct str text, struct buf *out)
{
    while (text.len) {
        unsigned char byte = (unsigned char)text.data[0];
        size_t width = byte == '%' ? 3 : 1;
        if (width > text.len ||
            (byte == '%' && sodium_hex2bin(&byte, 1, text.data + 1, 2, NULL, NULL, NULL) != 0))
            return false;
        buf_add_char(out, (char)byte);
        text = str_skip(text, width);
    }
    return true;
}

bool redis_url_parse(struct redis_url *url, const char *text, struct error *error)
{
    *url = (struct redis_url){0};
    struct str rest = str_trim(str_from(text));
    struct str scheme = str_split(&rest, ':');
    if (!str_equal_fold(scheme, STR("redis")) || !str_starts_with(rest, STR("//")))
        return error_set(error, "the Redis URL must start with redis://");
    rest = str_skip(rest, 2);

    const char *at = memrchr(rest.data, '@', rest.len);
    if (at) {
        struct str password = {rest.data, (size_t)(at - rest.data)};
        rest = str_skip(rest, password.len + 1);
        struct str user = str_split(&password, ':');
        if (!decode(user, &url->user) || !decode(password, &url->password))
            return error_set(error, "in the Redis URL's user or password, write %% as %%25");
    }

    uint64_t database;
    if (!endpoint_parse(&url->endpoint, str_split(&rest, '/'), DEFAULT_PORT, error))
        return error_set(error,
                         "the Redis URL needs HOST or HOST:PORT, as in redis://10.0.0.5:6379");
    if (rest.len && !str_to_u64(rest, DATABASE_MAX, &database))
        return error_set(error, "only a database number may follow the host in the Redis URL");
    if (rest.len && database)
        buf_add_decimal(&url->database, database);
    return true;
}

void redis_url_free(struct redis_url *url)
{
    buf_free(&url->user);
    buf_free(&url->password);
    buf_free(&url->database);
}

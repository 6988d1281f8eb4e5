#include "node/http/request.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>

/* Among the characters that a header's name may hold, this bit tells only a letter's case. */
enum { LOWER_CASE_BIT = 0x20 };

bool http_field_is(const struct http_field *header, struct str name)
{
    if (header->name.len != name.len)
        return false;
    for (size_t i = 0; i < name.len; i++)
        if ((header->name.data[i] | LOWER_CASE_BIT) != (name.data[i] | LOWER_CASE_BIT))
            return false;
    return true;
}

struct str http_header(const struct http_request *request, struct str name)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (http_field_is(&request->headers[i], name))
            return request->headers[i].value;
    return (struct str){0};
}

static int hex_value(char digit)
{
    if (!isxdigit((unsigned char)digit))
        return -1;
    return digit <= '9' ? digit - '0' : (digit | LOWER_CASE_BIT) - 'a' + 10;
}

/* Decodes `*text` into `*room`, and moves that on. False at a bad escape. */
static bool decode(struct str *text, char **room)
{
    char *out = *room;
    for (size_t i = 0; i < text->len; i++) {
        char byte = text->data[i];
        if (byte == '%') {
            int high = i + 2 < text->len ? hex_value(text->data[i + 1]) : -1;
            int low = high >= 0 ? hex_value(text->data[i + 2]) : -1;
            if (low < 0)
                return false;
            byte = (char)(high * 16 + low);
            i += 2;
        } else if (byte == '+') {
            byte = ' ';
        }
        *out++ = byte;
    }
    *text = (struct str){*room, (size_t)(out - *room)};
    *room = out;
    return true;
}

bool http_refuse_field(struct error *error, struct str name, const char *complaint)
{
    char field[sizeof error->field];
    (void)snprintf(field, sizeof field, "%.*s", STR_ARG(name));
    return error_field(error, field, "%s", complaint);
}

static struct str find(const struct http_query *query, struct str name)
{
    for (size_t i = 0; i < query->count; i++)
        if (str_equal(query->parameters[i].name, name))
            return query->parameters[i].value;
    return (struct str){0};
}

static bool is_listed(const char *const *names, struct str name)
{
    while (*names && !str_equal(str_from(*names), name))
        names++;
    return *names != NULL;
}

static bool parse_fields(struct http_query *query, struct str text, char separator,
                         const char *const *known, struct error *error)
{
    assert(text.len <= sizeof query->decoded);
    bool is_encoded =
        text.len && (memchr(text.data, '%', text.len) || memchr(text.data, '+', text.len));
    char *room = query->decoded;
    query->count = 0;
    while (text.len) {
        struct str value = str_split(&text, separator);
        if (!value.len)
            continue;
        struct str name = str_split(&value, '=');
        if (is_encoded && (!decode(&name, &room) || !decode(&value, &room)))
            return http_refuse_field(error, name, "a % must be followed by two hexadecimal digits");
        if (known && !is_listed(known, name))
            return http_refuse_field(error, name, "unknown query parameter");
        if (find(query, name).data)
            return http_refuse_field(error, name, "given twice");
        if (query->count == HTTP_PARAMETERS_MAX)
            return error_set(error, "the query has more than %d parameters", HTTP_PARAMETERS_MAX);
        query->parameters[query->count++] = (struct http_field){name, value};
    }
    return true;
}

bool http_query_parse(struct http_query *query, struct str text, const char *const *known,
                      struct error *error)
{
    return parse_fields(query, text, '&', known, error);
}

bool http_query_parse_path(struct http_query *query, struct str path, struct error *error)
{
    return parse_fields(query, path, '/', NULL, error);
}

struct str http_query_get(const struct http_query *query, const char *name)
{
    return find(query, str_from(name));
}

void http_add_escaped(struct buf *out, struct str text)
{
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (isalnum(byte) || (byte && strchr("-._~", byte)))
            buf_add_char(out, (char)byte);
        else
            buf_printf(out, "%%%02X", byte);
    }
}

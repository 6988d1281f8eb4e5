#include "node/api/admin/page.h"

bool page_read_size(const struct http_query *query, size_t *size, struct error *error)
{
    struct str text = http_query_get(query, "limit");
    uint64_t number = PAGE_SIZE_DEFAULT;
    if (text.data && (!str_to_u64(text, PAGE_SIZE_MAX, &number) || !number))
        return error_field(error, "limit", "must be from 1 to %d", PAGE_SIZE_MAX);
    *size = number;
    return true;
}

bool page_begin(struct page *page, const struct route_call *call, const char *filter)
{
    const char *const known[] = {"search", "after", "limit", filter, NULL};
    struct error error;
    if (!http_query_parse(&page->query, call->request->query, known, &error) ||
        !page_read_size(&page->query, &page->size, &error)) {
        http_reply_problem(call->reply, 400, &error);
        return false;
    }
    page->search = http_query_get(&page->query, "search");
    page->after = http_query_get(&page->query, "after");
    page->total = page->count = 0;
    return true;
}

static bool contains_fold(struct str text, struct str part)
{
    for (size_t at = 0; at + part.len <= text.len; at++)
        if (str_equal_fold((struct str){text.data + at, part.len}, part))
            return true;
    return false;
}

static bool follows(struct str a, struct str b)
{
    int order = b.len ? memcmp(a.data, b.data, MIN(a.len, b.len)) : 0;
    return order ? order > 0 : a.len > b.len;
}

void page_offer(struct page *page, struct str name, const void *value)
{
    if (!contains_fold(name, page->search))
        return;
    page->total++;
    if (!follows(name, page->after))
        return;
    if (page->count > page->size) {
        if (strcmp(name.data, page->items[page->size].name) > 0)
            return;
        page->count--;
    }
    size_t low = 0;
    for (size_t high = page->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(page->items[middle].name, name.data) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    memmove(&page->items[low + 1], &page->items[low], (page->count++ - low) * sizeof *page->items);
    page->items[low] = (struct page_item){name.data, value};
}

json_t *page_finish(const struct page *page, const char *field,
                    json_t *(*describe)(const void *context, const void *value),
                    const void *context)
{
    json_t *list = json_array();
    for (size_t i = 0; i < MIN(page->count, page->size); i++)
        json_array_append_new(list, describe(context, page->items[i].value));
    return json_pack("{sosIss?}", field, list, "total", (json_int_t)page->total, "next",
                     page->count > page->size ? page->items[page->size - 1].name : NULL);
}

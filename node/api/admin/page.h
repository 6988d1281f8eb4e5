/* One page of a list in order of name, picked in a single pass over an unordered table. */
#pragma once

#include <jansson.h>

#include "node/api/route.h"

enum { PAGE_SIZE_DEFAULT = 100, PAGE_SIZE_MAX = 1000 };

struct page {
    struct http_query query;
    struct str search, after; /* borrowed from it */
    size_t size;
    size_t total; /* that match the search, on any page */
    size_t count;
    struct page_item {
        const char *name;
        const void *value;
    } items[PAGE_SIZE_MAX + 1]; /* one more than `size` shows that another page follows */
};

/* The parameter "limit", or its default. */
bool page_read_size(const struct http_query *query, size_t *size, struct error *error);
/* Reads the parameters "search", "after" and "limit", and lets `filter` by, unless that is NULL.
 * False, after answering, if the query is wrong. */
bool page_begin(struct page *page, const struct route_call *call, const char *filter);
/* `name` is NUL-terminated, and lasts as long as the page. */
void page_offer(struct page *page, struct str name, const void *value);
/* {FIELD: [each value described], "total": N, "next": the name to continue after, or null} */
json_t *page_finish(const struct page *page, const char *field,
                    json_t *(*describe)(const void *context, const void *value),
                    const void *context);

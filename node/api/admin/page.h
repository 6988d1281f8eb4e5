/* One page of a list in order of name, picked in a single pass over an unordered table. */
#pragma once

#include <jansson.h>

#include "node/http/request.h"

enum { PAGE_SIZE_DEFAULT = 100, PAGE_SIZE_MAX = 1000 };

struct page {
    struct str search, after; /* borrowed from the query */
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
/* Reads "search", "after" and "limit". */
bool page_begin(struct page *page, const struct http_query *query, struct error *error);
/* `name` is NUL-terminated, and lasts as long as the page. */
void page_offer(struct page *page, struct str name, const void *value);
/* {FIELD: [each value described], "total": N, "next": the name to continue after, or null} */
json_t *page_finish(const struct page *page, const char *field,
                    json_t *(*describe)(const void *context, const void *value),
                    const void *context);

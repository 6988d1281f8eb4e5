#include "store/catalog.h"

#include "base/mem.h"
#include "store/policy/fields.h"

struct catalog {
    struct map by_name;
};

struct catalog *catalog_new(void)
{
    return mem_alloc(sizeof(struct catalog));
}

static bool compile_all(struct catalog *catalog, json_t *clients, struct error *error)
{
    if (!value_is_mapping(clients, CATALOG_CLIENTS_MAX, error))
        return false;
    const char *name;
    json_t *fields;
    json_object_foreach (clients, name, fields) {
        const struct client *client = client_compile(str_from(name), fields, error);
        if (!client)
            return error_within(error, str_from(name));
        catalog_put(catalog, client);
    }
    return true;
}

struct catalog *catalog_compile(json_t *clients, struct error *error)
{
    struct catalog *catalog = catalog_new();
    if (compile_all(catalog, clients, error))
        return catalog;
    error_within(error, STR("clients"));
    catalog_free(catalog);
    return NULL;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(catalog, &cursor));)
        client_release(client);
    map_free(&catalog->by_name);
    free(catalog);
}

void catalog_put(struct catalog *catalog, const struct client *client)
{
    const struct client *replaced = map_put(&catalog->by_name, client->name, (void *)client);
    if (replaced)
        client_release(replaced);
}

void catalog_remove(struct catalog *catalog, struct str name)
{
    const struct client *removed = map_remove(&catalog->by_name, name);
    if (removed)
        client_release(removed);
}

size_t catalog_count(const struct catalog *catalog)
{
    return catalog->by_name.count;
}

const struct client *catalog_find(const struct catalog *catalog, struct str name)
{
    return map_get(&catalog->by_name, name);
}

const struct client *catalog_next(const struct catalog *catalog, size_t *cursor)
{
    return map_next(&catalog->by_name, cursor);
}

static int compare_names(const void *a, const void *b)
{
    const struct client *const *left = a;
    const struct client *const *right = b;
    return strcmp((*left)->name.data, (*right)->name.data);
}

const struct client **catalog_sorted(const struct catalog *catalog)
{
    size_t count = catalog_count(catalog);
    const struct client **clients = mem_resize(NULL, count + 1, sizeof(void *));
    size_t cursor = 0;
    for (size_t i = 0; i <= count; i++)
        clients[i] = catalog_next(catalog, &cursor);
    qsort(clients, count, sizeof(void *), compare_names);
    return clients;
}
